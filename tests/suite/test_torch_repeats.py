"""A value that a graph computes twice has the same bits both times, and an explicit cast rounds."""

import functools

import pytest

from support.pytorch import QUICK_CPP, assert_close, check, free_arithmetic, torch, with_gradients

checkpoints = pytest.importorskip("torch.utils.checkpoint")
F = torch.nn.functional

fusing_everywhere = pytest.fixture(autouse=True)(free_arithmetic)

B, T, K, N = 2, 20, 24, 28
BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64


def checkpointed(function, **keywords):
    return functools.partial(checkpoints.checkpoint, function, use_reentrant=False, **keywords)


@pytest.fixture
def layer_arguments(randn):
    def make(dtype=F32):
        x, weight, bias = randn(B, T, K), randn(N, K) / 8, randn(N)
        return [each.to(dtype).requires_grad_() for each in (x, weight, bias)]

    return make


LAYERS = {
    "gelu": lambda x, w, b: F.gelu(F.linear(x, w, b)),
    "silu": lambda x, w, b: F.silu(F.linear(x, w, b)),
    "tanh": lambda x, w, b: F.linear(x, w, b).tanh() * 3,
    "swiglu": lambda x, w, b: F.silu(F.linear(x, w, b)) * F.linear(x, w.flip(0)),
}


def scattered_maximum(h):
    groups = (torch.arange(T, device=h.device) % 4)[:, None].expand(B, T, N)
    return h.new_zeros(B, 4, N).scatter_reduce(1, groups, h, "amax", include_self=False)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("wrap", "reduce", "dtype"),
    [
        (lambda layer: layer, lambda h: h.amax(1), F32),
        (lambda layer: layer, scattered_maximum, F32),
        (checkpointed, lambda h: h.amax(1), F64),
    ],
    ids=["amax", "scatter", "checkpoint"],
)
def test_the_backward_finds_the_forwards_maximum(layer_arguments, name, wrap, reduce, dtype):
    layer = wrap(LAYERS[name])
    fused = check(lambda *arguments: reduce(layer(*arguments)), *layer_arguments(dtype))
    assert "mm" not in fused.left


def test_a_checkpointed_logsumexp_of_large_logits(randn):
    def function(x, weight):
        return checkpointed(lambda x: (x @ weight.T).float())(x).logsumexp(1)

    x, weight = (randn(T, K) * 6).round(), (randn(N, K) * 8).round() / 8
    arguments = [each.to(BF16).requires_grad_() for each in (x, weight)]
    fast = torch.compile(function, backend="tilewright", options=QUICK_CPP)
    assert_close(with_gradients(fast, *arguments), with_gradients(function, *arguments), 2**-7)


class Reveal(torch.autograd.Function):
    """Its argument's value in the backward graph is the gradient of `probe`."""

    @staticmethod
    def forward(ctx, value, probe):
        ctx.save_for_backward(value)
        return (value * probe).sum()

    @staticmethod
    def backward(ctx, grad):
        (value,) = ctx.saved_tensors
        return grad.expand_as(value), grad * value


def save_products(_context, operator, *_arguments, **_keywords):
    policy = checkpoints.CheckpointPolicy
    return policy.MUST_SAVE if "mm" in str(operator) else policy.PREFER_RECOMPUTE


@pytest.mark.parametrize("name", ["gelu", "swiglu"])
@pytest.mark.parametrize("way", ["checkpoint", "selective", "budget"])
def test_a_recomputed_layer_has_the_same_bits(layer_arguments, randn, name, way):
    contexts = functools.partial(checkpoints.create_selective_checkpoint_contexts, save_products)

    def layer(probe, *arguments):
        value = LAYERS[name](*arguments)
        return value, Reveal.apply(value, probe)

    function = {
        "checkpoint": checkpointed(layer),
        "selective": checkpointed(layer, context_fn=contexts),
        "budget": layer,
    }[way]
    options = {"fallback_by_default": True, "tilewright.always": True}
    probe = randn(B, T, N, grad=True)
    with torch._functorch.config.patch(activation_memory_budget=0.0 if way == "budget" else 1.0):
        fast = torch.compile(lambda *a: function(*a), backend="tilewright", options=options)
        first, total = fast(probe, *layer_arguments())
        (second,) = torch.autograd.grad(total, probe)
    assert first.equal(second)


def test_a_value_that_the_program_itself_computes_twice(randn):
    def function(a, b):
        return (F.gelu(a @ b) == F.gelu(a @ b).amax(1, keepdim=True)).sum(1)

    check(function, randn(T, K), randn(K, N))


def test_inductors_cache_tells_apart_what_the_backward_recomputes(randn, caplog):
    def gelu_with(backward_argument):
        class Gelu(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return F.gelu(x)

            @staticmethod
            def backward(ctx, grad):
                return grad * backward_argument(*ctx.saved_tensors).sin()

        return lambda a, b: Gelu.apply(a @ b)

    options = {"fallback_by_default": True, "tilewright.always": True}
    for backward_argument, expected in ((torch.sigmoid, "gelu(acc)"), (F.gelu, "computed twice")):
        torch.compiler.reset()
        caplog.clear()
        with caplog.at_level("INFO", "tilewright.torch"):
            function = gelu_with(backward_argument)
            fast = torch.compile(function, backend="tilewright", options=options)
            with_gradients(fast, randn(T, K, grad=True), randn(K, N, grad=True))
        assert expected in caplog.text
        assert caplog.text.count("products in this graph") == 2, "neither came from the cache"


@pytest.mark.parametrize(
    ("activation", "text"),
    [
        (lambda h: 0.5 * h * (1 + (0.79788456 * (h + 0.044715 * h**3)).tanh()), "gelu_tanh(t0)"),
        (F.silu, "silu(t0)"),
        (F.gelu, "gelu(t0)"),
        (lambda h: h.relu().square(), "relu("),
    ],
)
@pytest.mark.parametrize("recomputes", [False, True])
def test_layers_stay_fused_in_training(layer_arguments, activation, text, recomputes):
    def layer(x, weight, bias):
        return activation(F.linear(x, weight, bias)) @ weight

    function = checkpointed(layer) if recomputes else layer
    epilogues = check(lambda *a: function(*a), *layer_arguments(BF16), tolerance=4e-2).epilogues
    assert text in epilogues[0]
    assert epilogues.count(epilogues[0]) == 1 + recomputes


@pytest.mark.parametrize(
    ("dtype", "small", "after"),
    [
        (BF16, 2**-10, lambda x: x.float() - 1),
        (BF16, 2**-10, lambda x: x.half() - 1),
        (F32, 2**-10, lambda x: x.bfloat16() - 1),
        (F64, 2**-30, lambda x: x.float() - 1),
        (F16, 0, lambda x: torch.where((x * 2**-14 * 2**-14).bool(), x, -x)),
        (BF16, 2**-10, lambda x: torch.where(x > torch.ones(N, device=x.device), x, -x)),
        (BF16, 2**-10, lambda x: (x, x - 1)),
    ],
    ids=["float", "half", "bfloat16", "from f64", "bool", "promoted comparison", "stored"],
)
def test_casts_comparisons_and_stores_round(device, dtype, small, after):
    a = torch.tensor([[1, small]], device=device, dtype=dtype).repeat(T, 1)
    b = torch.ones(2, N, device=device, dtype=dtype)
    assert not check(lambda a, b: after(a @ b), a, b, tolerance=0).left


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(
    ("start", "step", "wide"),
    [(1.7e9, 1, F64), (0, 1e-60, F64), (2**24, 1, torch.int32), (2**60, 1, torch.int64)],
)
def test_wide_operands_keep_their_bits(randn, device, dtype, start, step, wide):
    def function(a, b, t, s):
        x = (a @ b).masked_fill(t[:, None] < s, 0)
        return torch.where(s.bool(), x, -x) + (s.float() - start).to(x.dtype)

    t, s = (start + step * torch.arange(size, dtype=wide, device=device) for size in (T, N))
    check(function, randn(T, K, dtype=dtype), randn(K, N, dtype=dtype), t, s)
