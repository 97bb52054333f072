"""tilewright's kernels as candidates in Inductor's max-autotune."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.pytorch import assert_close, launches, torch

twt = pytest.importorskip("tilewright.torch")

M, N, K, BATCH = 48, 80, 256, 3
BF16 = torch.bfloat16
FP8 = torch.float8_e4m3fn
# Triton's and C++'s candidates would only add compile time.
TUNING = {"max_autotune": True, "max_autotune_gemm_backends": "ATEN", "shape_padding": False}


@pytest.fixture
def timed(device, monkeypatch):
    """The candidates that Inductor times. Each really runs, and then the last of ours wins."""
    from torch._inductor import config, select_algorithm
    from torch._inductor.choices import InductorChoices
    from torch._inductor.virtualized import V

    names = []
    selector = select_algorithm.AlgorithmSelectorCache

    def benchmark_choice(choice, arguments):
        tensors = arguments.get_benchmark_tensors(True)
        inputs, out = tensors.unpack()
        choice.to_callable()(*inputs, out=out)
        names.append(choice.name)
        return 1 / len(names) if "tilewright" in choice.name else 2

    monkeypatch.setattr(selector, "benchmark_choice", staticmethod(benchmark_choice))
    twt.enable_autotune()
    twt.enable_autotune()
    yield names
    config.inductor_choices_class = config._config["inductor_choices_class"].default = None
    V.set_choices_handler(InductorChoices())


def problem(name, randn, m=M, n=N, k=K):
    batch = (BATCH,) if name.startswith("b") else ()
    if name == "scaled_mm":
        factors = randn(m, k, dtype=FP8), randn(n, k, dtype=FP8).T
        arguments = *factors, randn().abs(), randn().abs(), randn(n, dtype=BF16)
        return lambda *x: torch._scaled_mm(*x, out_dtype=BF16), arguments
    factors = randn(*batch, m, k, dtype=BF16), randn(*batch, k, n, dtype=BF16)
    if "add" not in name:
        return lambda a, b: getattr(torch, name)(a, b), factors
    addend = randn(*((m, 1) if batch else (n,)), dtype=BF16)
    return lambda *x: getattr(torch, name)(*x, beta=0.5, alpha=2), (addend, *factors)


@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm", "scaled_mm"])
def test_candidates_are_timed_and_can_win(timed, randn, device, name):
    function, arguments = problem(name, randn)
    fast = torch.compile(function, options=TUNING)
    fast(*arguments)
    assert sum("tilewright" in each for each in timed) == (3 if device == "cuda" else 1)
    assert any("tilewright" not in each for each in timed)
    before = launches()
    assert_close(fast(*arguments), function(*arguments))
    assert launches() == before + 1


def test_the_winner_serves_every_dynamic_shape_from_any_thread(timed, randn):
    function, arguments = problem("mm", randn, 40, 64, 48)
    fast = torch.compile(function, dynamic=True, options=TUNING)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fast, *arguments).result()
    for sizes in ((33, 17, 129), (1024, 1024, 256)):
        _, arguments = problem("mm", randn, *sizes)
        before = launches()
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_close(fast(*arguments), function(*arguments))
        assert launches() == before + 1


def test_nothing_changes_without_max_autotune(timed, randn):
    function, arguments = problem("mm", randn)
    before = launches()
    torch.compile(function, options={"shape_padding": False})(*arguments)
    assert (timed, launches()) == ([], before)


def test_a_graph_cached_before_is_not_reused(request, randn):
    function, arguments = problem("mm", randn, k=72)
    torch.compile(function, options=TUNING)(*arguments)
    torch.compiler.reset()
    timed = request.getfixturevalue("timed")
    torch.compile(function, options=TUNING)(*arguments)
    assert any("tilewright" in each for each in timed)
