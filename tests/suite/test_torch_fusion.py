"""What the fusion pass takes and leaves, and that results and gradients stay the same."""

import logging
import math
import random

import pytest

from support.pytorch import Interpreter, assert_close, check, free_arithmetic, torch

twt = pytest.importorskip("tilewright.torch")
F = torch.nn.functional

B, T, K, N = 2, 12, 32, 48
BF16 = torch.bfloat16
FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def real_costs_only_where_named(monkeypatch, request):
    if "costs" not in request.node.name:
        free_arithmetic(monkeypatch)


def gpt2_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * x.pow(3.0))))


ACTIVATIONS = [
    ("gelu", F.gelu),
    ("gelu", lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))),
    ("gelu_tanh", lambda x: F.gelu(x, approximate="tanh")),
    ("gelu_tanh", gpt2_gelu),
    ("gelu_tanh", lambda x: x * 0.5 * (1 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x)))),
    ("silu", F.silu),
    ("silu", lambda x: torch.sigmoid(x) * x),
    ("sigmoid", lambda x: (1 + torch.exp(-x)).reciprocal()),
    ("relu", F.relu),
]


@pytest.mark.parametrize(("name", "activation"), ACTIVATIONS)
def test_activations_become_built_ins(randn, name, activation):
    arguments = (randn(*shape, dtype=BF16) for shape in ((B, T, K), (N, K), (N,)))
    fused = check(lambda *a: activation(F.linear(*a)), *arguments)
    assert (fused.epilogues, fused.left) == ([f"{name}(acc + x0[n])"], [])


@pytest.mark.parametrize(
    "lookalike",
    [
        lambda x: 0.5 * x * (1 + torch.erf(0.707 * x)),
        lambda x: 0.5 * x * (2 + torch.erf(x * math.sqrt(0.5))),
        lambda x: 0.5 * x * (1 + torch.tanh(0.79788456 * (x + 0.044715 * x * x))),
        lambda x: x * torch.sigmoid(1.702 * x),
    ],
)
def test_lookalikes_are_translated_as_they_are(randn, lookalike):
    fused = check(lambda a, b: lookalike(a @ b), randn(T, K) / 4, randn(K, N))
    assert not fused.left
    assert "gelu" not in fused.epilogues[0]
    assert "silu" not in fused.epilogues[0]


UNARY = [
    torch.neg,
    torch.abs,
    torch.tanh,
    torch.erf,
    torch.sigmoid,
    torch.relu,
    torch.square,
    F.leaky_relu,
    F.hardswish,
    lambda x: x.clamp(-1, 2),
    lambda x: (-x.abs()).exp(),
    lambda x: (x * x + 1).log(),
    lambda x: (x * x + 1).sqrt(),
    lambda x: (x * x + 1).rsqrt(),
    lambda x: 3 / (x * x + 2),
    lambda x: 1 - x,
    lambda x: x.reshape(-1, N).clone().view(B, T, N),
]
BINARY = [
    torch.add,
    torch.mul,
    torch.maximum,
    torch.minimum,
    lambda x, y: torch.sub(y, x, alpha=2),
    lambda x, y: x - (y - x),
    lambda x, y: x / (y * y + 1),
    lambda x, y: torch.where((x > y) & ~(x >= 3), x, y),
    lambda x, y: x * ((x < 0) | (y <= 0)),
]


@pytest.mark.parametrize("case", range(6))
def test_random_graphs(randn, seed, case):
    chooser = random.Random(seed)
    steps = [
        (chooser.choice(UNARY), chooser.choice(BINARY), chooser.randrange(-2, 4)) for _ in range(4)
    ]
    returned = chooser.randrange(4)

    def function(x, weight, *operands):
        values = [F.linear(x, weight) / 8]
        for unary, binary, other in steps:
            partner = operands[other] if other >= 0 else values[max(other, -len(values))]
            values.append(binary(unary(values[-1]), partner))
        return values[-1], values[returned]

    shapes = (B, T, K), (N, K), (N,), (B, T, 1), (B, T, N), ()
    arguments = [randn(*shape, dtype=torch.float64, grad=case % 2 == 1) for shape in shapes]
    fused = check(function, *arguments, tolerance=1e-9)
    assert "mm" not in fused.left
    assert case % 2 or not fused.left


def test_nan_and_infinity_pass_as_in_pytorch(randn):
    special = torch.tensor([math.nan, math.inf, -math.inf, 0] * (N // 4)).to(randn().device)

    def function(a, b, bias):
        x = a @ b + bias
        return x.relu(), x.clamp(-1, 1), x.masked_fill(x != x, -math.inf), torch.minimum(x, -x)

    assert len(check(function, randn(T, K), randn(K, N), special).epilogues) == 1


@pytest.mark.parametrize(
    ("shape", "term"),
    [
        ((), "x0"),
        ((1, 1, N), "x0[n]"),
        ((T, 1), "x0[m]"),
        ((T, N), "x0[m,n]"),
        ((B, 1, 1), "x0[m]"),
        ((B, 1, N), "x0[n]"),
        ((B, T, 1), "x0[m]"),
        ((B, T, N), "x0[m,n]"),
    ],
)
def test_addends_of_every_shape(randn, shape, term):
    def function(c, a, b):
        return torch.baddbmm(c, a, b, beta=0.5, alpha=2)

    fused = check(function, randn(*shape), randn(B, T, K), randn(B, K, N))
    assert (fused.epilogues, fused.left) == ([f"2.0 * acc + 0.5 * {term}"], [])


def test_a_zero_factor_keeps_nan_out(randn):
    def function(c, a, b, nan):
        no_addend = torch.addmm(nan[:T], a, b, beta=0).relu()
        return no_addend, torch.addmm(c, a, nan, alpha=0)

    c, a, b = randn(T, N), randn(T, K), randn(K, N)
    results = torch.compile(function, backend=Interpreter())(c, a, b, b * math.nan)
    assert_close(results, ((a @ b).relu(), c))


def test_a_layer_saves_what_its_backward_needs_and_fuses_that_too(randn):
    def function(x, up, bias, down):
        return F.linear(F.gelu(F.linear(x, up, bias)), down)

    shapes = (B, T, K), (N, K), (N,), (K, N)
    fused = check(function, *(randn(*shape, dtype=BF16, grad=True) for shape in shapes))
    assert fused.epilogues[0] == "t0 = bf16(acc + x0[n]); y0[m,n] = t0; gelu(t0)"
    assert len(fused.epilogues) == 6
    assert sum("erf(" in epilogue for epilogue in fused.epilogues) == 1
    assert fused.left == ["sum"]


@pytest.mark.parametrize("grad", [False, True])
def test_a_gated_pair_is_one_call(randn, grad):
    def function(x, gate, up, down):
        return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)

    shapes = (B, T, K), (N, K), (N, K), (K, N)
    fused = check(function, *(randn(*shape, grad=grad) for shape in shapes))
    assert fused.epilogues[0].endswith("silu(acc) * acc2")
    assert fused.epilogues[0].count("[m,n] =") == 2 * grad
    assert not fused.left


def test_products_that_only_look_gated(randn):
    def function(x, q, k):
        first = x @ q
        return first.relu(), (x @ k).tanh(), first * (x @ (k * first.mean()))

    fused = check(function, randn(T, K), randn(K, N), randn(K, N), tolerance=1e-4)
    assert len(fused.epilogues) == 3
    assert not any("acc2" in epilogue for epilogue in fused.epilogues)


def test_masks_are_read_but_never_stored(randn):
    def function(a, b, keep):
        x = a @ b
        return x > 0, x.masked_fill(keep, 0.0) * 2

    fused = check(function, randn(T, K), randn(K, N), randn(T, N) > 0)
    assert fused.left == ["gt"]


def test_a_comparison_sees_rounded_values(device):
    a = torch.tensor([[1, 2**-10]], device=device, dtype=BF16).repeat(T, 1)
    b = torch.ones(2, N, device=device, dtype=BF16)

    def function(a, b):
        x = a @ b
        return torch.where(x > 1, x, -x), x.float()

    assert not check(function, a, b, tolerance=0).left


@pytest.mark.parametrize(
    ("after", "left", "reason"),
    [
        (lambda x, _: x.to(torch.int32), "convert_element_type", "round it differently"),
        (lambda x, _: x.to(FP8), "convert_element_type", "do not saturate"),
        (lambda x, _: x.double() / 3, "convert_element_type", "float64"),
        (lambda x, _: x.sin(), "sin", "the language lacks it"),
        (lambda x, c: x + c[0], "add", "only part of an axis"),
        (lambda x, c: x * torch.stack([c, c]), "mul", "broadcasts the product"),
        (lambda x, c: x + c.long(), "add", "int64"),
        (lambda x, _: x - x.amax(-1, keepdim=True), "sub", ""),
    ],
)
def test_what_means_something_else_stays(randn, caplog, after, left, reason):
    x, weight = randn(B, T, K).round() / 4, randn(N, K).round()
    with caplog.at_level(logging.INFO, "tilewright.torch"):
        fused = check(lambda x, w, c: after(F.linear(x, w), c), x, weight, randn(B, T, N))
    assert len(fused.epilogues) == 1
    assert left in fused.left
    assert "fused mm" in caplog.text
    assert reason in caplog.text


def test_fp8_in_and_out(randn):
    def function(a, b, scale_a, scale_b, bias):
        x = torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=BF16)
        return (x.relu().float() * 8).clamp(-448, 448).to(FP8)

    a, b = randn(16, K, dtype=FP8), randn(N, K, dtype=FP8).T
    fused = check(
        function, a, b, randn().abs(), randn().abs(), randn(N).round().to(BF16), tolerance=0.13
    )
    assert not fused.left


@pytest.mark.usefixtures("device")
def test_integer_products_stay():
    a = torch.arange(32 * 32).view(32, 32)
    assert check(lambda a: a @ a, a).left == ["mm"]


def test_our_own_operators_fuse_further(randn):
    def function(x, weight, bias, residual):
        return twt.linear(x, weight, bias, "silu") + residual

    fused = check(function, randn(B, T, K), randn(N, K), randn(N), randn(B, T, N))
    assert (fused.epilogues, fused.left) == (["silu(acc + x0[n]) + x1[m,n]"], [])


def test_an_input_that_is_updated_in_place(randn):
    def function(state, a, b):
        result = (a @ b + state).relu()
        state.add_(result)
        return result

    state, a, b = randn(T, N), randn(T, K), randn(K, N)
    expected = state.clone()
    assert_close(
        torch.compile(function, backend=Interpreter())(state, a, b), function(expected, a, b)
    )
    assert_close(state, expected)


def test_a_long_chain_is_cut_within_the_languages_limits(randn):
    def function(a, b, *operands):
        x = a @ b
        for operand in operands:
            x = (x + operand).tanh() * 2 - 0.5
        return x

    fused = check(
        function, *(randn(*x).double() for x in [(T, K), (K, N), *[(N,)] * 30]), tolerance=1e-6
    )
    assert fused.left
    assert len(fused.epilogues) == 1


def test_costs_leave_a_norms_arithmetic_to_its_own_kernel(randn):
    def function(x, weight, residual):
        h = (F.linear(x, weight) + residual).float()
        return h * h.pow(2).mean(-1, keepdim=True).rsqrt()

    shapes = (B, T, 512), (N, 512), (B, T, N)
    fused = check(function, *(randn(*shape, dtype=BF16) for shape in shapes), tolerance=2e-2)
    assert fused.epilogues == ["acc + x0[m,n]"]


def test_costs_never_widen_a_gradient_for_a_norms_backward(randn):
    def function(x, gain, weight):
        return F.linear(F.layer_norm(x, (K,), gain), weight)

    shapes = (B, T, K), (K,), (N, K)
    arguments = (randn(*shape, dtype=BF16, grad=True) for shape in shapes)
    assert check(function, *arguments, tolerance=4e-2).epilogues == ["acc"] * 3


def plan_for_gpu(monkeypatch, function, capability, dtype, m, n, k, **options):
    """The epilogues for a GPU that need not be there."""
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    from tilewright.torch import _passes, _products

    monkeypatch.setattr(_products, "reason_not_to_use", lambda _: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    factors = [torch.empty(shape, dtype=dtype, device="meta") for shape in ((m, k), (k, n))]
    graph = make_fx(function, tracing_mode="fake")(*factors).graph
    with FakeTensorMode():
        for node in graph.nodes:
            if node.op != "output":
                old = node.meta["val"]
                node.meta["val"] = torch.empty(old.shape, dtype=old.dtype, device="cuda:0")
        _passes.fuse_products(graph, options)
    return [node.args[3] for node in graph.nodes if node.target is _passes.FUSED]


@pytest.mark.host
def test_costs_on_a_gpu(monkeypatch):
    def plan(function, dtype, k, capability=(9, 0), **options):
        return plan_for_gpu(monkeypatch, function, capability, dtype, 4096, 4096, k, **options)

    def heavy(a, b):
        return (a @ b).erf().tanh().erf().sigmoid().erf().tanh()

    assert plan(heavy, BF16, 4096) == ["tanh(erf(sigmoid(erf(tanh(erf(acc))))))"]
    assert plan(heavy, BF16, 64) == ["acc"]
    assert plan(lambda a, b: (a @ b).relu(), torch.float32, 64) == ["relu(acc)"]
    assert plan(lambda a, b: (a @ b).erf().erf(), torch.float32, 16) == []
    assert plan(torch.mm, torch.float32, 4096) == []
    assert plan(torch.mm, BF16, 4096, capability=(10, 0)) == []
    assert plan(torch.mm, BF16, 16, capability=(7, 5), always=True) == []
    assert plan(torch.mm, torch.float32, 4096, always=True) == ["acc"]
    assert plan(torch.mm, torch.float32, 4096, batch_invariant=True) == ["acc"]


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
@pytest.mark.parametrize("dynamic", [False, True])
def test_widened_factors_are_read_as_they_were(randn, dtype, dynamic):
    def scores(packed):
        q, k = (x.unflatten(-1, (2, -1)).transpose(1, 2).float() for x in packed.chunk(2, -1))
        return (q * 0.5) @ (k.mT * 0.75)

    fused = check(scores, randn(3, T, 4 * K, dtype=dtype), dynamic=dynamic)
    assert fused.epilogues == ["0.375 * acc"]
    assert not {"convert_element_type", "mul"} & set(fused.left)


def test_a_widened_factor_with_other_readers(randn):
    def function(x):
        wide = x.float()
        return wide @ wide + wide

    fused = check(function, randn(K, K, dtype=BF16))
    assert (fused.epilogues, fused.left) == (["acc + x0[m,n]"], [])
    check(function, randn(K, K, dtype=BF16, grad=True))


@pytest.mark.parametrize(
    ("widen", "dtype"),
    [
        (lambda b: b.float(), torch.float16),
        (lambda b: b.float() + 0.001, BF16),
        (lambda b: b.float() * b.float(), BF16),
        (lambda b: b.float() * 1e-30, BF16),
    ],
)
def test_factors_that_need_f32_keep_it(randn, widen, dtype):
    arguments = randn(T, K, dtype=BF16), randn(K, N, dtype=dtype)
    fused = check(lambda a, b: a.float() @ widen(b), *arguments)
    assert fused.epilogues == ["acc"]
    assert "convert_element_type" in fused.left
