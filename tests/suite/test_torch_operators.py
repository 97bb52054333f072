"""tilewright.torch's operators, beside PyTorch's own."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright as tw
from support.pytorch import assert_close, launches, torch, with_gradients

twt = pytest.importorskip("tilewright.torch")
F = torch.nn.functional

M, N, K, BATCH = 24, 40, 32, 3
FP8 = torch.float8_e4m3fn
SHAPES = {
    "mm": [(M, K), (K, N)],
    "bmm": [(BATCH, M, K), (BATCH, K, N)],
    "addmm": [(N,), (M, K), (K, N)],
    "baddbmm": [(M, 1), (BATCH, M, K), (BATCH, K, N)],
    "linear": [(BATCH, M, K), (N, K), (N,)],
}
ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
ADDENDS = [(), (1,), (N,), (1, 1), (1, N), (M, 1), (M, N)]
BATCH_ADDENDS = [(1, 1, 1), (1, M, N), (BATCH, 1, 1), (BATCH, 1, N), (BATCH, M, 1), (BATCH, M, N)]
ADDEND_CASES = [("addmm", x) for x in ADDENDS] + [("baddbmm", x) for x in ADDENDS + BATCH_ADDENDS]


def theirs(name):
    return F.linear if name == "linear" else getattr(torch, name)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", SHAPES)
def test_results_and_gradients(randn, name, dtype):
    arguments = [randn(*shape, dtype=dtype, grad=True) for shape in SHAPES[name]]
    before = launches()
    results = with_gradients(getattr(twt, name), *arguments)
    assert launches() == before + 3
    assert_close(results, with_gradients(theirs(name), *arguments))


@pytest.mark.parametrize(("name", "shape"), ADDEND_CASES)
def test_addends_of_every_shape(randn, name, shape):
    factors = [randn(*size, grad=True) for size in SHAPES[name][1:]]
    addend = randn(*shape, grad=True)
    for keywords in ({}, {"beta": 0.5, "alpha": -2}):
        ours, torchs = (
            functools.partial(f, **keywords) for f in (getattr(twt, name), theirs(name))
        )
        assert_close(*(with_gradients(f, addend, *factors) for f in (ours, torchs)))

    a, b = (x.detach() for x in factors)
    nan = functools.partial(torch.full_like, fill_value=torch.nan)
    assert_close(getattr(twt, name)(nan(addend), a, b, beta=0, alpha=2), 2 * a @ b)
    without_product = getattr(twt, name)(addend, nan(a), nan(b), beta=2, alpha=0)
    assert without_product.equal((2 * addend).expand_as(without_product))


def test_empty_products(randn):
    ones = torch.ones_like(randn(2, 1, 1))
    assert twt.baddbmm(ones, randn(2, 1, 0), randn(2, 0, 1)).equal(ones)
    assert twt.addmm(randn(0, N), randn(0, K), randn(K, N)).shape == (0, N)
    assert twt.linear(randn(2, 0, K), randn(N, K), activation="relu").shape == (2, 0, N)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_with_an_activation(randn, activation):
    x, weight, bias = (randn(*shape, grad=True) for shape in SHAPES["linear"])
    for arguments in ((x, weight, bias), (x, weight)):
        ours = functools.partial(twt.linear, activation=activation)
        expected = with_gradients(lambda *a: ACTIVATIONS[activation](F.linear(*a)), *arguments)
        assert_close(with_gradients(ours, *arguments), expected, 1e-4)
        with torch.inference_mode():
            before = launches()
            assert_close(ours(*arguments), expected[0])
            assert launches() == before + 1


def test_linear_takes_every_rank(randn):
    for shapes in (
        [(K,), (N, K), (N,)],
        [(2, 3, 4, K), (N, K), ()],
        [(M, K), (N, K), (M, N)],
        [(M, K), (K,)],
        [(K,), (K,)],
    ):
        arguments = [randn(*shape, grad=True) for shape in shapes]
        assert_close(with_gradients(twt.linear, *arguments), with_gradients(F.linear, *arguments))


def test_a_gradient_has_its_weights_layout(randn):
    weight = randn(N, K, grad=True)
    assert with_gradients(twt.linear, randn(M, K), weight)[1].is_contiguous()


@pytest.mark.parametrize("name", [*SHAPES, *ACTIVATIONS])
def test_gradcheck(randn, name):
    small = {M: 2, N: 4, K: 3, BATCH: 2, 1: 1}
    shapes = [[small[size] for size in shape] for shape in SHAPES.get(name, SHAPES["linear"])]
    arguments = [randn(*shape, dtype=torch.float64, grad=True) for shape in shapes]
    keywords = {"beta": 0.5, "alpha": 3} if "add" in name else {}
    keywords |= {"activation": name} if name in ACTIVATIONS else {}
    function = functools.partial(getattr(twt, name, twt.linear), **keywords)
    assert torch.autograd.gradcheck(function, arguments)
    assert torch.autograd.gradgradcheck(function, arguments)


@pytest.mark.parametrize("name", [*SHAPES, "activated", "scaled_mm"])
def test_opcheck(randn, name):
    if name == "scaled_mm":
        factors = randn(M, K, dtype=FP8), randn(N, K, dtype=FP8).T
        arguments = [*factors, randn(M, 1), randn(1, N), None, None, torch.float32]
        # The schema's check compares inputs with allclose, which PyTorch lacks for fp8.
        checks = ("test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic")
        torch.library.opcheck(torch.ops.tilewright.scaled_mm.default, arguments, test_utils=checks)
        return
    arguments = [randn(*shape, grad=True) for shape in SHAPES.get(name, SHAPES["linear"])]
    arguments += ["gelu"] if name == "activated" else []
    operator = getattr(torch.ops.tilewright, name if name in SHAPES else "linear")
    torch.library.opcheck(operator.default, arguments)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", SHAPES)
def test_autocast(randn, device, name, dtype):
    arguments = [randn(*shape, grad=True) for shape in SHAPES[name]]
    with torch.autocast(device, dtype):
        results, expected = (
            with_gradients(f, *arguments) for f in (getattr(twt, name), theirs(name))
        )
        assert getattr(twt, name)(*(x.double() for x in arguments)).dtype == torch.float64
        assert twt.linear(randn(M, K), randn(N, K), activation="gelu").dtype == dtype
    assert results[0].dtype == dtype
    assert_close(results, expected, 2e-2)


def test_f32_is_f32_unless_pytorch_allows_tf32(device):
    a = torch.eye(64, device=device) * 1024.25
    b = torch.eye(64, device=device).T
    assert twt.mm(a, b)[0, 0] == 1024.25
    torch.set_float32_matmul_precision("high")
    try:
        assert twt.mm(a, b)[0, 0] == (1024 if device == "cuda" else 1024.25)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_out_and_out_dtype(randn):
    a, b = randn(M, K, dtype=torch.bfloat16, grad=True), randn(K, N, dtype=torch.bfloat16)
    wide, gradient = with_gradients(twt.mm, a, b, torch.float32)
    assert_close(wide, a.float() @ b.float())
    assert gradient.dtype == torch.bfloat16
    out = randn(0)
    with pytest.raises(tw.ArgumentValueError, match="'out'"):
        twt.mm(a, b, torch.float32, out=out)
    assert twt.mm(a.detach(), b, torch.float32, out=out) is out
    assert_close(twt.addmm(out, a.detach(), b, torch.float32, out=out), 2 * wide)


@pytest.mark.parametrize("scales", [[(), ()], [(M, 1), (1, N)], [(1,), (1, N)]])
def test_scaled_mm(randn, scales):
    a, b = randn(M, K, dtype=FP8), randn(N, K, dtype=torch.float8_e5m2).T
    scale_a, scale_b = (randn(*shape) for shape in scales)
    bias = randn(N, dtype=torch.bfloat16)
    exact = (a.float() @ b.float()) * scale_a * scale_b
    assert_close(twt.scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.float32), exact, 2e-3)
    result = twt.scaled_mm(a, b, scale_a, scale_b, bias, None, torch.bfloat16, use_fast_accum=True)
    assert_close(result, (exact + bias).bfloat16())
    assert_close(twt.scaled_mm(a, b, scale_a, scale_b), exact.to(FP8), 0.13)


def test_wrong_calls_get_the_same_message_when_traced(randn):
    a, b, eights = randn(M, K), randn(K, N), randn(K, K, dtype=FP8)
    one = randn()
    for function, arguments, message in (
        (twt.mm, (a, a), "cannot be multiplied"),
        (twt.mm, (a[0], b), "2 dimensions"),
        (twt.bmm, (a[None], b.expand(2, K, N)), "cannot be multiplied"),
        (twt.mm, (a, b.double()), "float32 and torch.float64"),
        (twt.mm, (a.int(), b.int()), "int32"),
        (twt.mm, (a, b, torch.float16), "'out_dtype'"),
        (twt.addmm, (randn(M), a, b), "does not broadcast"),
        (twt.addmm, (randn(N).half(), a, b), "addend must be"),
        (twt.linear, (a, b.T, None, "gleu"), "'activation' takes one of"),
        (twt.scaled_mm, (a, b, one, one), "float8"),
        (twt.scaled_mm, (eights, eights, randn(2, 2), one), "'scale_a'"),
        (twt.scaled_mm, (eights, eights, one, one, None, one), "'scale_result'"),
    ):
        on_meta = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in arguments]
        for each in (arguments, on_meta):
            with pytest.raises(tw.Error, match=message):
                function(*each)
    with pytest.raises(tw.UnsupportedError, match="no gradient"):
        twt.scaled_mm(
            eights, eights, randn(grad=True), one, out_dtype=torch.float32
        ).sum().backward()


def test_threads_train_at_once(randn):
    problems = [[randn(*shape, grad=True) for shape in SHAPES["linear"]] for _ in range(16)]

    def run(arguments):
        return with_gradients(twt.linear, *arguments, "gelu")

    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(run, problems)), list(map(run, problems)), 0)
