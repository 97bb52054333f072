"""PyTorch's fp8 products in each of Hopper's recipes, beside factors that are scaled in f64."""

import functools

import pytest

import tilewright as tw
from support.pytorch import Interpreter, assert_close, free_arithmetic, launches, torch

twt = pytest.importorskip("tilewright.torch")
F = torch.nn.functional

fusing_everywhere = pytest.fixture(autouse=True)(free_arithmetic)

G, M, N, K = 3, 256, 384, 640
BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
# The rows of A and the columns of B in a block.
RECIPES = [(1, 128), (1, 1), (128, 1)]
# Inductor calls ATen for all that we leave, so it has no kernel to compile.
QUICK = {"tilewright.always": True, "fallback_by_default": True}


@pytest.fixture
def factor(randn):
    """Lines of K, their scales, and the values that those stand for."""

    def make(lines, side, k=K):
        codes, scale = randn(lines, k, dtype=FP8), randn(-(-lines // side), -(-k // 128)) / 4
        spread = scale.repeat_interleave(side, 0).repeat_interleave(128, 1)
        return codes, scale, codes.double() * spread[:lines, :k]

    return make


def by_shape(product, sides, a, b, scale_a, scale_b, bias=None):
    return product(a, b.T, scale_a, scale_b.T, bias, out_dtype=BF16)


def by_recipe(sides, a, b, scale_a, scale_b, bias=None):
    kinds = {1: F.ScalingType.BlockWise1x128, 128: F.ScalingType.BlockWise128x128}
    return F.scaled_mm(a, b.T, scale_a, kinds[sides[0]], scale_b, kinds[sides[1]], bias=bias)


def laid_out_by_recipe(scale, side):
    """Square blocks have K first, and padded. Nothing may read the padding."""
    if side == 1:
        return scale.T.contiguous().T
    return F.pad(scale, (0, -scale.shape[1] % 4), value=torch.nan).T


PRODUCTS = {
    "torch": (functools.partial(by_shape, torch._scaled_mm), lambda scale, _: scale),
    "twt": (functools.partial(by_shape, twt.scaled_mm), lambda scale, _: scale),
    "F": (by_recipe, laid_out_by_recipe),
}


@pytest.fixture(params=PRODUCTS)
def spelling(request):
    if torch.__version__ < "2.16":
        torch.compiler.allow_in_graph(torch._scaled_mm_v2)
    return PRODUCTS[request.param]


def through_pass(function, *arguments):
    interpreter = Interpreter(always=True)
    result = torch.compile(function, backend=interpreter, fullgraph=True)(*arguments)
    assert interpreter.left == []
    return result, interpreter.epilogues


@pytest.mark.parametrize("sides", RECIPES, ids=str)
def test_each_block_recipe_takes_what_follows(factor, randn, spelling, sides):
    product, lay_out = spelling
    (a, sa, exact_a), (b, sb, exact_b) = factor(M, sides[0]), factor(N, sides[1])
    bias = randn(N, dtype=BF16)
    arguments = a, b, lay_out(sa, sides[0]), lay_out(sb, sides[1]), bias
    result, epilogues = through_pass(lambda *x: product(sides, *x).relu(), *arguments)
    assert epilogues == ["relu(acc + x0[n])"]
    assert_close(result, (exact_a @ exact_b.T + bias).relu().to(BF16))


def test_gate_and_up_are_one_launch(factor, spelling):
    product, lay_out = spelling

    def function(x, sx, gate, sg, up, su):
        # The second scale is ready only after the first product.
        first = product((1, 128), x, gate, sx, sg)
        return F.silu(first) * product((1, 128), x, up, sx, su.T.T)

    factors = [factor(M, 1), factor(N, 128), factor(N, 128)]
    pairs = zip(factors, (1, 128, 128), strict=True)
    arguments = [y for (x, scale, _), side in pairs for y in (x, lay_out(scale, side))]
    before = launches()
    result = torch.compile(function, backend="tilewright", fullgraph=True, options=QUICK)(
        *arguments
    )
    assert launches() == before + 1
    x, gate, up = (exact for _, _, exact in factors)
    assert_close(result, (F.silu(x @ gate.T) * (x @ up.T)).to(BF16))


def test_products_that_scale_a_differently_are_no_pair(factor):
    def function(x, first, second, w, sw):
        one, other = (by_shape(torch._scaled_mm, None, x, w, s, sw) for s in (first, second))
        return one - other

    (x, sx, exact_x), (w, sw, exact_w) = factor(M, 1), factor(N, 128)
    result, epilogues = through_pass(function, x, 3 * sx, sx, w, sw)
    assert len(epilogues) == 2
    assert_close(result, (2 * exact_x @ exact_w.T).to(BF16))


def test_rows_may_be_dynamic_and_blocks_partial(factor):
    function = functools.partial(by_shape, torch._scaled_mm, None)
    compiled = torch.compile(function, backend="tilewright", fullgraph=True, options=QUICK)
    w, sw, exact_w = factor(144, 128, 176)
    for turn, m in enumerate((5, 131)):
        x, sx, exact_x = factor(m, 1, 176)
        for tensor in (x, sx):
            torch._dynamo.mark_dynamic(tensor, 0)
        before = launches()
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            assert_close(compiled(x, w, sx, sw), (exact_x @ exact_w.T).to(BF16))
        assert launches() == before + 1


@pytest.mark.parametrize("sides", RECIPES, ids=str)
def test_the_operator_takes_blocks(factor, sides):
    (a, sa, exact_a), (b, sb, exact_b) = factor(130, sides[0], 200), factor(150, sides[1], 200)
    result = twt.scaled_mm(a, b.T, sa, sb.T, out_dtype=torch.float32)
    assert_close(result, (exact_a @ exact_b.T).float(), 2e-3)
    fits = r"\(130, 2\) and \(2, 150\), or one of them has \(2, 2\) or \(2, 2\)"
    with pytest.raises(tw.UnsupportedError, match=fits):
        twt.scaled_mm(a, b.T, sa[:, :1], sb.T)


@pytest.mark.host
def test_a_dtensor_with_block_scales_is_never_split():
    """gloo cannot gather fp8, so this asks the rules and runs nothing."""
    from tilewright.torch._sharding import _scaled_mm_rules

    def placements(*scales):
        tensors = map(torch.empty, ((M, K), (K, N), *scales))
        return [inputs for _, inputs in _scaled_mm_rules(*tensors, None, None, BF16)]

    assert len(placements((M, 1), (1, N))) == 4
    (only,) = placements((M, K // 128), (K // 128, N // 128))
    assert all(placement.is_replicate() for placement in only)


# ---- Groups ----

ENDS = [16, 16, 48]


def grouped_exactly(a, b, scale_a, scale_b):
    """Each scale has a row for every group, whether its operator's has or not."""
    starts = [0, *ENDS[:-1]]
    results = []
    for g, span in enumerate(map(slice, starts, ENDS)):
        rows = span if (a.dim(), b.dim()) == (2, 3) else slice(None)
        columns = span if (a.dim(), b.dim()) == (3, 2) else slice(None)
        depth = span if a.dim() == b.dim() == 2 else slice(None)
        left, right = (x.double()[g] if x.dim() == 3 else x.double() for x in (a, b))
        product = left[rows, depth] @ right[depth, columns]
        results.append(product * scale_a[g, rows, None] * scale_b[g, columns])
    if a.dim() == b.dim():
        return torch.stack(results).to(BF16)
    return torch.cat(results, a.dim() - 2).to(BF16)


def grouped_by_recipe(kind, a, b, scale_a, scale_b, ends):
    return F.scaled_grouped_mm(a, b, scale_a, kind, scale_b, kind, offs=ends)


@pytest.mark.parametrize("ranks", [(2, 3), (2, 2), (3, 2), (3, 3)], ids=str)
@pytest.mark.parametrize("recipe", ["by shape", "RowWise", "TensorWise"])
def test_scaled_grouped_mm(randn, device, ranks, recipe):
    if recipe == "by shape":
        product = functools.partial(torch._scaled_grouped_mm, out_dtype=BF16)
    elif torch.__version__ < "2.16":
        pytest.skip("this PyTorch cannot trace F.scaled_grouped_mm")
    else:
        product = functools.partial(grouped_by_recipe, getattr(F.ScalingType, recipe))
    size = ENDS[-1]
    a, b = (randn(*(G, size, size)[-rank:], dtype=FP8) for rank in ranks)
    ends = None if ranks == (3, 3) else torch.tensor(ENDS, device=device).int()
    if recipe == "TensorWise":
        scales = randn(G), randn(1)
        spread = [x[:, None].expand(G, size) for x in scales]
    else:
        # Only the lines that the offsets cut have one scale for all groups.
        scales = [randn(size) if ranks == cut else randn(G, size) for cut in ((2, 3), (3, 2))]
        spread = [x.expand(G, size) for x in scales]
        scales = [x.flatten() if ranks == (2, 2) else x for x in scales]
    expected = grouped_exactly(a, b.mT, *spread)
    # Nothing is fused after groups of columns.
    finish = torch.relu if ranks != (3, 2) else lambda x: x
    result, epilogues = through_pass(lambda *x: finish(product(*x)), a, b.mT, *scales, ends)
    assert len(epilogues) == 1
    assert_close(result, finish(expected))


@pytest.mark.real_gpu
@pytest.mark.parametrize(("m", "k"), [(16, 512), (256, 7168), (2048, 16384)])
def test_the_error_is_no_larger_than_cublass(factor, m, k):
    """Both sum each 128 elements of K on the tensor cores, so they should nearly tie."""
    (a, scale_a, exact_a), (b, scale_b, exact_b) = factor(m, 1, k), factor(1024, 128, k)
    scales = laid_out_by_recipe(scale_a, 1), scale_b.T
    ours = tw.matmul(a, b.T, a_scale=scales[0], b_scale=scales[1], out_dtype=torch.float32)
    theirs = torch._scaled_mm(a, b.T, *scales, out_dtype=torch.float32)
    ours, theirs = (float((x - exact_a @ exact_b.T).norm()) for x in (ours, theirs))
    print(f"M = {m}, K = {k}: {ours / theirs:.4f} of cuBLAS's error")
    assert ours < 1.01 * theirs
