"""torch.compile(backend="tilewright") from end to end.

Inductor takes seconds for each C++ kernel, so all but one of these graphs leave it none to write.
"""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright as tw
from support.backend import output_of, start_python
from support.pytorch import QUICK_CPP, assert_close, launches, torch, with_gradients

F = torch.nn.functional

B, T, K, N = 2, 24, 1024, 1024
BF16 = torch.bfloat16


def compiled(function, **keywords):
    return torch.compile(function, backend="tilewright", fullgraph=True, **keywords)


def gated(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down) + x


@pytest.fixture
def gated_arguments(randn):
    def make(batch=B, length=T, grad=False):
        weights = [(randn(*shape) / 32).to(BF16) for shape in ((N, K), (N, K), (K, N))]
        return [x.requires_grad_(grad) for x in (randn(batch, length, K, dtype=BF16), *weights)]

    return make


def test_generated_code_calls_the_library_directly(gated_arguments):
    from torch._inductor.utils import run_and_get_code

    arguments = gated_arguments()
    before = launches()
    result, (code,) = run_and_get_code(compiled(gated), *arguments)
    assert launches() == before + 2
    assert_close(result, gated(*arguments))
    assert code.count("extern_kernels.tilewright_matmul(") == 2
    assert "torch.ops.tilewright._fused.default(" not in code.rpartition("def call")[2]
    assert "async_compile.triton(" not in code
    assert "async_compile.cpp" not in code


def test_calls_between_inductors_own_kernels(randn):
    def function(x, weight, bias):
        hidden = F.linear(x.sin().transpose(0, 1), weight, bias)
        return hidden, F.gelu(hidden) * (x[..., :1] > 0).transpose(0, 1).roll(1, 0)

    arguments = randn(B, T, 64), randn(48, 64), randn(48)
    before = launches()
    assert_close(compiled(function, options=QUICK_CPP)(*arguments), function(*arguments))
    assert launches() == before + 1


@pytest.mark.real_gpu
def test_a_transformer_block_trains(randn, device):
    block = torch.nn.TransformerEncoderLayer(64, 2, 128, 0.0, "gelu", batch_first=True).to(device)

    def function(x, *_weights):
        return block(x)

    arguments = randn(B, T, 64, grad=True), *block.parameters()
    before = launches()
    results = with_gradients(compiled(function), *arguments)
    assert launches() >= before + 12
    assert_close(results, with_gradients(function, *arguments), 1e-3)


def test_dynamic_shapes_compile_once(gated_arguments):
    function = compiled(gated, dynamic=True)
    with_gradients(function, *gated_arguments(grad=True))
    compiles = tw.stats()["compiles"]
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length in ((3, 7), (2, 129), (5, 2)):
            arguments = gated_arguments(batch, length, grad=True)
            before = launches()
            results = with_gradients(function, *arguments)
            assert launches() == before + 8
            assert_close(results, with_gradients(gated, *arguments), 4e-2)
    assert tw.stats()["compiles"] == compiles


def test_dynamic_stream_k_in_and_out_of_range(randn):
    def function(a, b, keep):
        return torch.where(keep, a @ b, 0.0)

    fast = compiled(function, dynamic=True, options={"tilewright.schedule": "split=stream-k"})
    for index, (m, n, k) in enumerate(
        ((128, 136, 16), (1024, 1024, 256), (33, 17, 129), (17000, 8, 24))
    ):
        arguments = randn(m, k, dtype=BF16), randn(k, n, dtype=BF16), randn(m, n) > 0
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_close(fast(*arguments), function(*arguments))


def test_sizes_that_depend_on_data(randn):
    def function(x, weight):
        return (x[: x[:, 0].nonzero().shape[0]] @ weight).relu()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast = compiled(function)
        for kept in (5, 0, 1, 24):
            x, weight = randn(T, 32), randn(32, 48)
            x[kept:, 0] = 0
            assert_close(fast(x, weight), function(x, weight))


def test_batch_invariance_is_passed_on(gated_arguments):
    x, *weights = gated_arguments(1, 50)
    fast = compiled(gated, dynamic=False, options={"tilewright.batch_invariant": True})
    assert fast(x, *weights)[:, :2].equal(fast(x[:, :2].clone(), *weights))


def test_wrong_options_are_named(randn):
    for options, message in (
        ({"tilewright.batch_invariance": True}, "the options are.*tilewright.batch_invariant"),
        ({"tilewright.max_sms": "8"}, "must be of type int"),
        ({"tilewright.schedule": "tile=wide"}, "tile"),
        ({"no_such_option": 1}, "no_such_option"),
    ):
        with pytest.raises((RuntimeError, tw.Error), match=message):
            compiled(lambda a: a @ a, options=options)(randn(32, 32))


def test_inductors_cache_and_a_users_own_pass(randn, caplog):
    from torch._inductor.custom_graph_pass import CustomGraphPass

    class Counting(CustomGraphPass):
        calls = 0

        def __call__(self, graph):
            Counting.calls += 1

        def uuid(self):
            return "counting"

    a = randn(40, 40)

    def ran_the_pass(**options):
        torch.compiler.reset()
        caplog.clear()
        options["post_grad_custom_pre_pass"] = Counting()
        before = launches()
        with caplog.at_level(logging.INFO, "tilewright.torch"):
            assert_close(compiled(lambda a: (a @ a).abs(), options=options)(a), (a @ a).abs())
        assert launches() == before + 1
        return "abs(acc)" in caplog.text

    assert ran_the_pass()
    assert not ran_the_pass()
    assert ran_the_pass(**{"tilewright.max_sms": 8})
    assert Counting.calls == 2


def test_a_new_process_needs_no_import_and_finds_the_cache(randn, device):
    text = "lambda a, b: (a @ b + 3).relu()"
    compiled(eval(text))(randn(8, 32), randn(32, 24))
    code = f"""
        import sys, torch
        torch.set_num_threads({torch.get_num_threads()})
        a, b = torch.ones(8, 32, device="{device}"), torch.ones(32, 24, device="{device}")
        assert torch.compile({text}, backend="tilewright", fullgraph=True)(a, b).eq(35).all()
        hits = torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]
        print(hits, sys.modules["tilewright"].stats()["launches"])
    """
    assert output_of(start_python(code)) == "1 1\n"


@pytest.mark.skipif(torch.__version__ < "2.16", reason="saving is supported from PyTorch 2.16")
def test_a_saved_function_runs_in_a_new_process(device, tmp_path):
    start = f"""
        import torch
        path = "{tmp_path / "saved"}"
        a, b = torch.ones(8, 32, device="{device}"), torch.ones(32, 24, device="{device}")
    """
    save = """
        def function(a, b):
            return (a @ b + 3).relu()
        fast = torch.compile(function, backend="tilewright", fullgraph=True)
        fast.aot_compile(((a, b), {})).save_compiled_function(path)
    """
    load = """
        with open(path, "rb") as file:
            assert torch.compiler.load_compiled_function(file)(a, b).eq(35).all()
        import tilewright
        print(tilewright.stats()["launches"])
    """
    output_of(start_python(start + save))
    assert output_of(start_python(start + load, TORCHINDUCTOR_CACHE_DIR=tmp_path)) == "1\n"


def test_threads_share_a_compiled_function(gated_arguments):
    fast = compiled(gated)
    problems = [gated_arguments() for _ in range(8)]
    expected = [fast(*arguments) for arguments in problems]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda arguments: fast(*arguments), problems)), expected, 0)


def test_an_unsupported_pytorch_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "tilewright.torch._private", raising=False)
    monkeypatch.setitem(sys.modules, "torch._inductor.choices", None)
    with pytest.raises(tw.UnsupportedError, match=r"supports PyTorch 2\.10"):
        __import__("tilewright.torch._private")


@pytest.mark.real_gpu
@pytest.mark.parametrize("grad", [False, True])
def test_cuda_graphs(gated_arguments, grad):
    fast = compiled(gated, mode="reduce-overhead")
    for step in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        arguments = gated_arguments(grad=grad)
        before = launches()
        results = [x.detach().clone() for x in with_gradients(fast, *arguments)]
        assert step < 3 or launches() == before, "a replay never enters the library"
        assert_close(results, with_gradients(gated, *arguments), 4e-2)


@pytest.mark.real_gpu
def test_cuda_graphs_with_a_workspace_and_dynamic_shapes(randn):
    options = {"triton.cudagraphs": True, "tilewright.schedule": "split=stream-k"}
    fast = compiled(lambda a, b: (a @ b).relu(), dynamic=True, options=options)
    for m in (16, 200) * 4:
        a, b = randn(m, 7168, dtype=BF16), randn(7168, 1024, dtype=BF16)
        before = launches()
        assert_close(fast(a, b).clone(), (a @ b).relu())
    assert launches() == before


@pytest.mark.real_gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_kernels_compile_ahead_of_the_first_run(randn, monkeypatch, dynamic):
    from tilewright.torch import _kernels

    counts = []

    def compile_now(*arguments, submit=_kernels._pool.submit, **keywords):
        done = submit(*arguments, **keywords)
        done.result()
        counts.append(tw.stats()["compiles"])
        return done

    monkeypatch.setattr(_kernels._pool, "submit", compile_now)
    fast = compiled(lambda a, c: (a @ a.T + c) * 0.8125, dynamic=dynamic)
    fast(randn(264, K, dtype=BF16), randn(264, dtype=BF16))
    assert counts == [tw.stats()["compiles"]]


@pytest.mark.parametrize(("ahead_k", "compiles"), [(32, 1), (31, 2)])
def test_a_set_from_ahead_is_used_unless_it_failed(randn, monkeypatch, ahead_k, compiles):
    from tilewright.torch import _kernels

    calls = []

    def counted(*arguments, **keywords):
        calls.append(arguments)
        return tw.compile(*arguments, **keywords)

    monkeypatch.setattr(_kernels, "compile", counted)
    site = ("relu(acc)", ("m",), (), f"a K of {ahead_k}")
    b = randn(32, 24)
    _kernels.compile_set_ahead(randn(8, ahead_k), b, site, {})
    for a in (randn(8, 32), randn(50, 32)):
        assert_close(_kernels.dynamic_matmul(a, b, site), (a @ b).relu())
    assert len(calls) == compiles


def test_split_precision_reaches_the_library(randn, device):
    from torch._inductor.utils import run_and_get_code

    def function(x, w):
        return torch.relu(x @ w)

    x, w = randn(512, 1024), randn(1024, 512)
    options = {"tilewright.precision": "split", "tilewright.always": device == "cpu"}
    fast = torch.compile(function, backend="tilewright", options=options)
    result, (code,) = run_and_get_code(fast, x, w)
    assert "precision" in code and "split" in code
    assert_close(result, function(x, w), 1e-5)
    wrong = torch.compile(function, backend="tilewright", options={"tilewright.precision": "tf32"})
    with pytest.raises(Exception, match="takes only 'split'"):
        wrong(x, w)
