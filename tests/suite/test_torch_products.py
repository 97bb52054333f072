"""Which kinds of product the back end takes, and what its log says of the others."""

import pytest

import tilewright as tw
from support.pytorch import Interpreter, assert_close, check, launches, torch

F = torch.nn.functional

M, K, N = 32, 128, 48
BF16 = torch.bfloat16
FP8 = torch.float8_e4m3fn


@pytest.fixture
def log(caplog):
    caplog.set_level("INFO", "tilewright.torch")
    return caplog


@pytest.mark.parametrize("recipe", ["TensorWise", "RowWise"])
def test_scaled_mm_by_recipe(randn, recipe):
    kind = getattr(F.ScalingType, recipe)
    if torch.__version__ < "2.16":
        torch.compiler.allow_in_graph(torch._scaled_mm_v2)

    def function(a, b, scale_a, scale_b, bias):
        return F.scaled_mm(a, b, scale_a, kind, scale_b, kind, bias=bias).relu()

    shapes = ((M, 1), (1, N)) if recipe == "RowWise" else ((), ())
    a, b, bias = randn(M, K, dtype=FP8), randn(N, K, dtype=FP8).T, randn(N, dtype=BF16)
    scale_a, scale_b = (randn(*shape).abs() for shape in shapes)
    fast = torch.compile(function, backend="tilewright", fullgraph=True)
    before = launches()
    result = fast(a, b, scale_a, scale_b, bias)
    assert launches() == before + 1
    assert_close(result, (a.float() @ b.float() * scale_a * scale_b + bias).relu().to(BF16))


@pytest.fixture
def int8_factors(device):
    """Their sums are past 2^24, where f32 no longer holds every integer."""
    a, b = (torch.randint(100, 128, (size, 2048), dtype=torch.int8) for size in (M, N))
    return a.to(device), b.to(device).T


def test_int_mm_is_exact(int8_factors):
    a, b = int8_factors
    options = {"tilewright.always": True}
    fast = torch.compile(lambda a, b: torch._int_mm(a, b), backend="tilewright", options=options)
    before = launches()
    assert fast(a, b).cpu().equal((a.cpu().long() @ b.cpu().long()).int())
    assert launches() == before + 1


@pytest.mark.parametrize(
    ("after", "epilogue"),
    [
        (lambda x, rows, columns: (x * rows * columns).to(BF16), "acc * x0[m] * x1[n]"),
        (lambda x, rows, _: (x, x * rows), "acc"),
        (lambda x, *_: x + 1, "acc"),
        (lambda x, *_: x.double(), "acc"),
    ],
)
def test_int_mm_is_dequantised_but_its_integers_are_not_rounded(
    int8_factors, randn, after, epilogue
):
    def function(a, b, *scales):
        return after(torch._int_mm(a, b), *scales)

    assert check(function, *int8_factors, randn(M, 1), randn(N), always=True).epilogues == [
        epilogue
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b: F.linear(x, w[None], b[None]),
        lambda x, w, _: x @ w[:, None],
        lambda x, w, _: x @ w,
        lambda x, w, b: torch.addmv(b, x, w, beta=0.5, alpha=2),
        lambda x, w, _: torch.bmm(x[:, None], w[:, None].expand(len(x), -1, 1)),
    ],
    ids=["linear", "mm", "mv", "addmv", "bmm"],
)
def test_batch_invariance_with_one_column(randn, function):
    options = {"tilewright.batch_invariant": True, "coordinate_descent_tuning": True}
    fast = torch.compile(function, backend="tilewright", dynamic=False, options=options)
    x, weight, bias = randn(9, 1000), randn(1000), randn()
    before = launches()
    whole = fast(x, weight, bias)
    rows = [fast(row.clone(), weight, bias) for row in x.split(1)]
    assert launches() == before + 10
    assert whole.equal(torch.cat(rows))
    assert_close(whole, function(x, weight, bias))


def traced_with_pass(function, *arguments):
    """The pass alone, on products that PyTorch itself may have no kernel for on this device."""
    from torch.fx.experimental.proxy_tensor import make_fx

    from tilewright.torch._passes import fuse_products

    fuse_products(make_fx(function, tracing_mode="fake")(*arguments).graph, {})


@pytest.mark.host
def test_the_log_says_why_each_product_is_left(log):
    def function(x, experts, ends, a, b, scale_a, scale_b):
        scaled = torch._scaled_mm(a, b, scale_a, scale_b)
        return scaled, torch._grouped_mm(x, experts[:0], ends[:0]), x @ experts[0]

    grouped = torch.ones(M, K, dtype=BF16), torch.ones(2, K, N, dtype=BF16), torch.ones(2).int()
    scaled = (
        torch.ones(M, K).to(FP8),
        torch.ones(N, K).to(FP8).T,
        torch.ones(M, 1),
        torch.ones(1, N),
    )
    traced_with_pass(function, *grouped, *scaled)
    assert log.messages[0].startswith("_scaled_mm stays with Inductor: its result is fp8")
    assert "_grouped_mm stays with Inductor: it has 0 groups" in log.messages
    assert log.messages[-1] == "products in this graph: 1 taken, 2 left to Inductor"


def test_the_log_names_a_product_that_inductor_took_apart(log, randn):
    torch.compile(lambda x, v: x @ v, backend=Interpreter())(randn(M, K), randn(K))
    assert "thin product" in log.messages[0]
    assert log.messages[1:] == ["products in this graph: 0 taken, 1 left to Inductor"]


@pytest.mark.host
def test_a_gpu_that_the_library_cannot_use_is_found_once(log):
    from tilewright.torch._kernels import reason_not_to_use

    absent = torch.device("cuda", 63)
    reason_not_to_use.cache_clear()
    reason, again = reason_not_to_use(absent), reason_not_to_use(absent)
    assert reason == again is not None
    assert log.messages == [f"all products on cuda:63 stay with Inductor: {reason}"]


@pytest.mark.real_gpu
def test_an_old_driver_leaves_products_to_inductor(log, randn, monkeypatch, request):
    from tilewright.torch import _kernels

    def explain(*_arguments, **_keywords):
        raise tw.MissingDependencyError("the driver is too old")

    monkeypatch.setattr(_kernels, "explain", explain)
    _kernels.reason_not_to_use.cache_clear()
    request.addfinalizer(_kernels.reason_not_to_use.cache_clear)
    a = randn(M, M, dtype=BF16)
    before = launches()
    assert_close(torch.compile(lambda a: (a @ a).relu(), backend="tilewright")(a), (a @ a).relu())
    assert launches() == before
    assert "stay with Inductor: the driver is too old" in log.text
