"""Seeded random graphs through the back end, forward and backward, against eager and Inductor.

TILEWRIGHT_TEST_GRAPHS=N runs N graphs of each kind, and TILEWRIGHT_TEST_SEED draws others.
"""

import os
import random

import pytest

from support.pytorch import QUICK_CPP, free_arithmetic, launches, torch

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
twt = pytest.importorskip("tilewright.torch")

fusing_everywhere = pytest.fixture(autouse=True)(free_arithmetic)

# No graph mixes its S samples, so one that rounding sends down another branch can be set aside.
S, T, K, N = 16, 3, 16, 24
BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
TOLERANCES = {F64: 1e-9, F32: 2e-4, F16: 6e-3, BF16: 4e-2}

PRODUCTS = (
    "F.linear(x, w)",
    "F.linear(x, w, bias)",
    "torch.baddbmm(residual, x, w.T.expand(S, K, N), beta=0.5)",
    "F.silu(F.linear(x, w)) * F.linear(x, w2)",
    "F.linear(F.gelu(F.linear(x, w2)), square)",
    "grouped(x, experts)",
    "F.silu(grouped(x, experts)) * grouped(x, experts2)",
    "twt.grouped_mm(x.flatten(0, 1), experts.mT, early_ends).unflatten(0, (-1, T))",
    "torch.where(is_routed, grouped(x, experts, early_ends), residual)",
    "torch.einsum('stk,nk->stn', x, w)",
    "torch.mul(*F.linear(x, torch.cat([w, w2]), torch.cat([bias, -bias])).chunk(2, -1))",
    "F.linear(x, w, bias) * residual[:, :1] + residual[0].detach()",
    "F.conv1d(x.view(-1, 1, T * K), w[:, None], bias, stride=K).mT.contiguous()",
    "F.linear(F.rms_norm(residual + F.linear(x, w), (N,), bias, 1e-5), square)",
    "F.layer_norm(F.linear(x, w).repeat(1, 1, 48), (48 * N,))[..., :N]",
    "attention(F.linear(x, w), F.linear(x, w2))",
    "F.linear(x, w, bias) + F.linear(F.linear(x, w2[:4]), square[:, :4]) * 2",
    "F.linear(x, wide)[..., :N] - F.linear(x, wide2)[..., -N:]",
)
# Whatever follows can see the rows past `early_ends`, unless PyTorch's product left them undefined.
GROUPED = """
def grouped(x, experts, ends=ends):
    if not (x.dtype == torch.bfloat16 or (x.dtype != torch.float64 and compiles_every_dtype)):
        return twt.grouped_mm(x.flatten(0, 1), experts.mT, ends).unflatten(0, (-1, T))
    x = x if ends is not early_ends else torch.where(is_routed, x, 0)
    return torch._grouped_mm(x.flatten(0, 1), experts.mT, ends).unflatten(0, (-1, T))
"""
ATTENTION = """
def attention(q, kv):
    places = torch.arange(T, device=q.device)
    kv = kv[:, None, None, :, :8].expand(-1, 1, 3, T, 8).reshape(-1, 3, T, 8)
    q = q.unflatten(2, (3, 8)).transpose(1, 2)
    mixed = F.scaled_dot_product_attention(q, kv, kv, places[:, None] >= places)
    return mixed.transpose(1, 2).flatten(2)
"""
FUNCTIONS = (
    "F.gelu(h)",
    "F.gelu(h, approximate='tanh')",
    "0.5 * h * (1 + torch.tanh(0.79788456 * (h + 0.044715 * h**3)))",
    "F.silu(h)",
    "(h / 2).tanh()",
    "h.sigmoid() * h.erf()",
    "(h * h + 1).log()",
    "h.relu().square() / 2",
    "F.leaky_relu(h, 0.3)",
    "h * 0.7 + bias",
    "h + residual",
    "h * F.gelu(residual)",
    "torch.maximum(h, residual.tanh())",
    "F.linear(h.to(square.dtype), square)",
)
# Each of these operands holds numbers that a narrower dtype would not tell apart.
OTHER_DTYPES = (
    "h.masked_fill(times[..., None] < deadlines, 0.25)",
    "torch.where(tiny.bool(), h, -h)",
    "torch.where(counts > 2**24, h, h / 2)",
    "torch.where(positions[..., None] == 2**40 + 1, h / 2, h)",
    "h * (counts.float() - 2**24).to(h.dtype)",
    "h * (deadlines - 1.7e9).to(h.dtype) / 8",
    "h * steps",
    "h * keep",
    "h + halves",
    "h * half",
)
CASTS = ("h.float()", "h.double()", "h.bfloat16()", "h.half()", "h.to(x.dtype)")
ENDS = (
    "h",
    "h.amax(1)",
    "h.amax(-1)",
    "h.amin((1, 2))",
    "h.logsumexp(-1)",
    "h.float().logsumexp(1)",
    "h.softmax(-1)",
    "h.log_softmax(-1)",
    "F.layer_norm(h, (N,))",
    "h * (h == h.amax(-1, keepdim=True))",
    "h[:, :2].scatter_reduce(1, (h.detach() * 0).long(), h, 'amax', include_self=False)",
    "F.linear(h.to(square.dtype), square)",
)
# Large logits turn one missed rounding into a wrong gradient.
LOGITS = ("F.linear(x * 32, w).float()", "F.linear(x * 32, w, bias).float()")
LOGIT_ENDS = ("h.logsumexp(-1)", "h.logsumexp(1)", "h.log_softmax(-1)")


def draw_program(chooser):
    """The source of `graph`, which finds its tensors among its globals."""
    if chooser.random() < 0.15:
        lines = [chooser.choice(LOGITS), chooser.choice(LOGIT_ENDS)]
    else:
        kinds = chooser.choices(
            (FUNCTIONS, OTHER_DTYPES, CASTS), (3, 2, 1), k=chooser.randint(1, 3)
        )
        lines = [chooser.choice(kind) for kind in (PRODUCTS, *kinds, ENDS)]
    if chooser.random() < 0.4:
        end = chooser.randint(1, len(lines))
        start = chooser.choice((0, chooser.randrange(end)))
        inside = "".join(f"h := {line}, " for line in lines[start:end])
        lines[start:end] = [f"checkpoint(lambda h: ({inside})[-1], h, use_reentrant=False)"]
    names = [f"h{index}" for index in range(len(lines))]
    body = "".join(f"    h = {name} = {line}\n" for name, line in zip(names, lines, strict=True))
    returned = dict.fromkeys(("h", chooser.choice(("h", "h", *names[:-1]))))
    return f"def graph(x):\n    h = x\n{body}    return [{', '.join(returned)}]\n"


def draw_tensors(dtype, device, trains):
    def normal(*shape, scale=1):
        return (torch.randn(shape) * scale).to(device, dtype).requires_grad_(trains)

    def whole(high, *shape, dtype=torch.int64):
        return torch.randint(high, shape).to(device, dtype)

    return {
        "x": normal(S, T, K),
        "w": normal(N, K, scale=K**-0.5),
        "w2": normal(N, K, scale=K**-0.5),
        "wide": normal(64, K, scale=K**-0.5),
        "wide2": normal(128, K, scale=K**-0.5),
        "square": normal(N, N, scale=N**-0.5),
        "experts": normal(3, N, K, scale=K**-0.5),
        "experts2": normal(3, N, K, scale=K**-0.5),
        "ends": torch.tensor([7, 7, S * T], dtype=torch.int32, device=device),
        "early_ends": torch.tensor([0, 20, 37], dtype=torch.int32, device=device),
        "is_routed": torch.arange(S * T, device=device).view(S, T, 1) < 37,
        "bias": normal(N),
        "residual": normal(S, T, N),
        "times": 1.7e9 + whole(8, S, T, dtype=F64),
        "deadlines": 1.7e9 + whole(8, N, dtype=F64),
        "tiny": 1e-60 * whole(2, S, T, N, dtype=F64),
        "counts": 2**24 + whole(3, N, dtype=torch.int32),
        "positions": 2**40 + whole(3, S, T),
        "steps": whole(3, N, dtype=torch.int8),
        "keep": whole(4, S, T, N, dtype=torch.bool),
        "halves": whole(4, N, dtype=F16) / 4,
        "half": torch.tensor(0.5, dtype=F64, device=device),
    }


def run(function, tensors, kept):
    """The results and x's gradient, then all gradients. Only `kept` samples add to gradients."""
    results = function(tensors["x"])
    leaves = [x for x in tensors.values() if x.requires_grad]
    gradients = []
    if leaves:
        generator = torch.Generator().manual_seed(1)
        weights = [torch.randn(x.shape, generator=generator) for x in results]
        weights = [(x.transpose(0, -1) * kept).transpose(0, -1) for x in weights]
        weights = [x.to(result) for x, result in zip(weights, results, strict=True)]
        gradients = torch.autograd.grad(results, leaves, weights, materialize_grads=True)
    return [[x.detach().cpu() for x in each] for each in ([*results, *gradients[:1]], gradients)]


def rows_are_close(actual, expected, rows, tolerance):
    actual, expected = (x.double().reshape(rows, -1) for x in (actual, expected))
    sizes = expected.norm(dim=1)
    return (actual - expected).norm(dim=1) <= tolerance * (sizes + sizes.mean())


def disagreement(function, reference, tensors, tolerance):
    """How `function` differs from `reference` by more than rounding explains, if it does."""
    kept = torch.ones(S, dtype=torch.bool)
    (actual, _), (expected, _) = (run(each, tensors, kept) for each in (function, reference))
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if not ours.isfinite().equal(theirs.isfinite()):
            return f"tensor {index} is finite in other places"
        kept &= rows_are_close(ours.nan_to_num(0, 0, 0), theirs.nan_to_num(0, 0, 0), S, tolerance)
    # 16-bit numbers often tie, or fall within a rounding of a threshold.
    if (~kept).sum() > (S // 2 if tolerance > TOLERANCES[F32] else 1):
        return f"{(~kept).sum()} of {S} samples differ"
    (_, actual), (_, expected) = (run(each, tensors, kept) for each in (function, reference))
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        if not rows_are_close(*(x.nan_to_num(0, 0, 0) for x in pair), 1, tolerance):
            return f"gradient {index} differs"
    return None


def check_a_graph(seed, device, options):
    chooser = random.Random(seed)
    source = draw_program(chooser)
    dtype = BF16 if "x * 32" in source else chooser.choice((F64, F32, F32, BF16, BF16, F16))
    if dtype == F32 and "conv1d" in source and device != "cpu":
        dtype = F16  # A GPU leaves this f32 product to PyTorch, so there would be nothing to check.
    trains, dynamic = chooser.random() < 0.7, chooser.random() < 0.15
    print(f"{dtype}, gradients {trains}, dynamic {dynamic}\n{source}")
    tensors = draw_tensors(dtype, device, trains)
    names = {"torch": torch, "F": torch.nn.functional, "checkpoint": checkpoint}
    names |= {"S": S, "T": T, "K": K, "N": N, "twt": twt, **tensors}
    names["compiles_every_dtype"] = torch.__version__ >= "2.16"
    exec(GROUPED + ATTENTION + source, names)
    eager = names["graph"]
    if dynamic:
        torch._dynamo.maybe_mark_dynamic(tensors["x"], 0)
    casts = {".float()": F32, ".half()": F16, ".bfloat16()": BF16}
    tolerance = max(TOLERANCES[x] for x in (dtype, *(casts[c] for c in casts if c in source)))

    always = {"tilewright.always": True}
    ours = torch.compile(eager, backend="tilewright", fullgraph=True, options=options | always)
    before = launches()
    from_eager = disagreement(ours, eager, tensors, tolerance)
    assert launches() > before
    if from_eager:
        # Inductor's own kernels skip roundings, which may break a tie that eager has.
        inductor = torch.compile(eager, fullgraph=True, options=options)
        from_inductor = disagreement(ours, inductor, tensors, tolerance)
        assert not from_inductor, f"from eager, {from_eager}; from Inductor, {from_inductor}"


def cases(usual):
    return pytest.mark.parametrize("case", range(int(os.getenv("TILEWRIGHT_TEST_GRAPHS", usual))))


@cases(6)
def test_random_graphs_with_inductors_own_kernels(device, seed, case):
    check_a_graph(seed, device, QUICK_CPP)


@cases(40)
def test_random_graphs_with_eager_kernels(device, seed, case):
    """Inductor calls ATen for all that we leave, so it has no kernel to compile."""
    check_a_graph(seed, device, {"fallback_by_default": True})
