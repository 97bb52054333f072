"""tilewright.torch's operators, beside PyTorch's own."""

import functools
import importlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright as tw
from support.pytorch import assert_close, launches, torch, with_gradients
from support.transforms import TRANSFORMS, summed

twt = pytest.importorskip("tilewright.torch")
F, func = torch.nn.functional, torch.func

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


def small_problem(randn, name, grad=False):
    """Our function, PyTorch's, and small f64 arguments for them."""
    small = {M: 2, N: 4, K: 3, BATCH: 2, 1: 1}
    shapes = [[small[size] for size in shape] for shape in SHAPES.get(name, SHAPES["linear"])]
    arguments = tuple(randn(*shape, dtype=torch.float64, grad=grad) for shape in shapes)
    if name in ACTIVATIONS:
        ours = functools.partial(twt.linear, activation=name)
        return ours, lambda *x: ACTIVATIONS[name](F.linear(*x)), arguments
    keywords = {"beta": 0.5, "alpha": 3} if "add" in name else {}
    return *(
        functools.partial(f, **keywords) for f in (getattr(twt, name), theirs(name))
    ), arguments


@pytest.mark.parametrize("name", [*SHAPES, *ACTIVATIONS])
def test_gradcheck(randn, name):
    function, _, arguments = small_problem(randn, name, grad=True)
    assert torch.autograd.gradcheck(function, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, arguments, check_fwd_over_rev=True)


@pytest.mark.filterwarnings("error:.*batching rule for tilewright")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", [*SHAPES, "gelu", "silu"])
def test_torch_func(randn, name, transform):
    *functions, arguments = small_problem(randn, name)
    argnums = tuple(range(len(arguments)))
    assert_close(*(TRANSFORMS[transform](f, argnums)(*arguments) for f in functions), 1e-11)


@pytest.mark.parametrize("name", [*SHAPES, *ACTIVATIONS])
def test_vmap_is_one_product_and_autograd_sees_through_it(randn, name):
    ours, torchs, arguments = small_problem(randn, name)
    for dims in itertools.product((None, 0, -1), repeat=len(arguments)):
        if set(dims) == {None}:
            continue
        mapped = [
            (x if dim is None else torch.stack([x, x.cos(), -x], dim)).clone().requires_grad_()
            for x, dim in zip(arguments, dims, strict=True)
        ]
        before = launches()
        results = with_gradients(func.vmap(ours, dims), *mapped)
        assert launches() == before + 3
        assert_close(results, with_gradients(func.vmap(torchs, dims), *mapped))
        per_sample = (func.vmap(func.grad(summed(f)), dims) for f in (ours, torchs))
        assert_close(*(with_gradients(f, *mapped) for f in per_sample), 1e-11)


def test_tangents_keep_out_dtype_and_leave_out_a_term_whose_factor_is_zero(randn):
    c, a, b = (randn(*shape, dtype=torch.bfloat16) for shape in SHAPES["addmm"])
    nan = functools.partial(torch.full_like, fill_value=torch.nan)

    def tangent(function, primals, tangents):
        return func.jvp(function, primals, tangents)[1]

    wide = functools.partial(twt.addmm, out_dtype=torch.float32)
    product = a.float() @ b.float()
    assert_close(tangent(wide, (c, a, b), (c, a, b)), c + 2 * product)
    assert_close(tangent(functools.partial(wide, beta=0), (c, a, b), (nan(c), a, b)), 2 * product)
    only_addend = tangent(functools.partial(wide, alpha=0), (c, a, b), (c, nan(a), nan(b)))
    assert only_addend.equal(c.float().expand(M, N))
    assert not tangent(lambda c: wide(c, a, b, beta=0), (c,), (nan(c),)).any()


@pytest.mark.parametrize("transform", ["jvp", "grad", "duals"])
def test_a_transform_inside_torch_compile(randn, transform):
    ours, torchs, arguments = small_problem(randn, "gelu")
    ours, torchs = (TRANSFORMS[transform](f, (0, 1, 2)) for f in (ours, torchs))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_close(compiled(*arguments), torchs(*arguments))


def test_a_graph_that_was_exported_without_gradients_has_them(randn):
    class Layer(torch.nn.Module):
        def forward(self, x, weight):
            return twt.linear(x, weight, None, "gelu")

    arguments = randn(M, K), randn(N, K)
    exported = torch.export.export(Layer(), arguments).run_decompositions().module()
    assert "_activated_mm.default" in exported.code
    arguments = [x.requires_grad_() for x in arguments]
    expected = with_gradients(lambda *x: F.gelu(F.linear(*x)), *arguments)
    assert_close(with_gradients(exported, *arguments), expected, 1e-4)


def test_scaled_mm_has_no_derivative(randn):
    eights, one = randn(K, K, dtype=FP8), randn()

    def function(scale):
        return twt.scaled_mm(eights, eights, scale, one, out_dtype=torch.float32)

    for transform in ("duals", "jvp", "grad"):
        with pytest.raises(tw.UnsupportedError, match="no gradient and no tangent"):
            TRANSFORMS[transform](function, 0)(one)


def samples_for_opcheck(randn):
    samples = {name: [randn(*x, grad=True) for x in shapes] for name, shapes in SHAPES.items()}
    bias, a, b = samples["addmm"]
    eights = randn(M, K, dtype=FP8), randn(N, K, dtype=FP8).T
    samples["linear"].append("gelu")
    samples["_activated_mm"] = samples["_activated_mm_saving"] = [a, b, bias, "gelu"]
    samples["scaled_mm"] = [*eights, randn(M, 1), randn(1, N), None, None, torch.float32]
    tensors = a.detach(), [b.detach()], [bias.detach()]
    samples["_fused"] = [*tensors, "acc + x0[n]", ["f32"], "{}", [], [], []]
    ends, rows = (torch.tensor(x, device=a.device) for x in ([2, 2, M - 1], range(M)))
    samples["grouped_mm"] = [a, randn(BATCH, K, N - 1, grad=True), ends]
    routed = [a.detach(), randn(BATCH, K, N), ends, rows.flip(0), randn(BATCH, N)]
    samples["_gathered_mm"] = samples["_gathered_mm_saving"] = [*routed, "silu"]
    samples["_scattered_mm"] = [*routed, randn(M), True]
    weight, target = randn(N, K, grad=True), rows % N
    samples["_token_losses"] = [a, weight, target, 1, 0.1, 2.0]
    samples["_summed_loss"] = [a, weight, target, True, 1, 0.1, 2.0, [True, True]]
    tensors = a.detach(), weight.detach(), target, randn(M), randn(M)
    samples["_loss_gradients"] = [*tensors, 0.1, 2.0, [True, True]]
    one, many = (tw.pack(randn(*x, K, N).to(torch.int8), "s8") for x in ((), (BATCH,)))
    one, many = ([x.data, [x.coding, *x.shape]] for x in (one, many))
    x, y = (randn(M, size, dtype=torch.bfloat16, grad=True) for size in (K, N))
    samples["_packed_mm"] = [x, *one, randn(N), None, randn(N, grad=True)]
    samples["_packed_transposed_mm"] = [y, *many, randn(BATCH, N), ends]
    call = [x.detach(), many[:1], many[1], "acc * x0[m]", [randn(M)]]
    samples["_packed_routed_mm"] = [*call, ends, rows.flip(0), True, True]
    keywords = '[["_a", "_b", "c"], [["s", 0.5]]]'
    samples["_matmul"] = ["r[m] = sum(acc); gelu(acc * s + c[n])", keywords, [a, b, bias]]
    return samples


def test_every_operator_passes_opcheck(randn, monkeypatch):
    importlib.import_module("tilewright.torch._lowering")
    # The schema's check compares inputs with allclose, which PyTorch lacks for fp8.
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda x, y, **k: allclose(x.double(), y.double(), **k))
    samples = samples_for_opcheck(randn)
    names = [x for x in torch._C._dispatch_get_all_op_names() if x.startswith("tilewright::")]
    assert sorted(names) == sorted(f"tilewright::{name}" for name in samples)
    for name, arguments in samples.items():
        torch.library.opcheck(getattr(torch.ops.tilewright, name).default, arguments)


def test_every_operator_counts_its_flops(randn):
    from torch.utils.flop_counter import FlopCounterMode

    samples = samples_for_opcheck(randn)
    del samples["_fused"]
    for name, arguments in samples.items():
        with FlopCounterMode(display=False) as counter:
            getattr(torch.ops.tilewright, name)(*arguments)
        batch = BATCH if name in ("bmm", "baddbmm", "linear") else 1
        batch *= 3 if name in ("_loss_gradients", "_summed_loss") else 1
        assert counter.get_total_flops() == 2 * batch * M * (N - (name == "grouped_mm")) * K, name
    with FlopCounterMode(display=False) as counter:
        with_gradients(twt.grouped_mm, *samples["grouped_mm"])
    assert counter.get_total_flops() == 6 * M * (N - 1) * K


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


@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_out_under_autocast(randn, device, name):
    arguments = [randn(*shape) for shape in SHAPES[name]]
    with torch.autocast(device, torch.bfloat16):
        assert_close(*(f(*arguments, out=randn(0)) for f in (getattr(twt, name), theirs(name))))
        narrow = getattr(twt, name)(*arguments, out=randn(0, dtype=torch.bfloat16))
        assert narrow.equal(getattr(twt, name)(*arguments))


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
