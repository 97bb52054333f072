"""twt.grouped_mm, and grouped products in the back end, beside a loop over the groups."""

import functools
import itertools

import pytest

import tilewright as tw
from support.pytorch import (
    Interpreter,
    assert_close,
    free_arithmetic,
    launches,
    torch,
    with_gradients,
)
from support.transforms import TRANSFORMS

twt = pytest.importorskip("tilewright.torch")
F = torch.nn.functional

fusing_everywhere = pytest.fixture(autouse=True)(free_arithmetic)

G, M, N, K = 3, 40, 16, 32
BF16, F32, F64 = torch.bfloat16, torch.float32, torch.float64
# By the size that is cut into groups.
RANKS = {"m": (2, 3), "k": (2, 2), "n": (3, 2), "none": (3, 3)}
# Inductor calls ATen for all that we leave, so it has no kernel to compile.
QUICK = {"tilewright.always": True, "fallback_by_default": True}


def looped(a, b, ends=None):
    """Dense products and masks, which every transform of PyTorch's can take."""
    if ends is None:
        return a @ b
    length = b.shape[-1] if a.dim() == 3 else a.shape[b.dim() == 2]
    places = torch.arange(length, device=a.device)
    masks = (places >= F.pad(ends, (1, -1))[:, None]) & (places < ends[:, None])
    if a.dim() == b.dim():
        return (a * masks[:, None]) @ b
    return ((a @ b) * (masks[:, None] if a.dim() == 3 else masks[..., None])).sum(0)


@pytest.fixture
def problem(randn, device):
    def make(form, dtype=F32, grad=True, sizes=(M, N, K), ends=(3, 3, 13)):
        m, n, k = sizes
        shapes = zip(((G, m, k), (G, k, n)), RANKS[form], strict=True)
        a, b = (randn(*shape[-rank:], dtype=dtype, grad=grad) for shape, rank in shapes)
        return a, b, None if form == "none" else torch.tensor(ends, device=device).int()

    return make


# ---- The operator ----


@pytest.mark.parametrize("dtype", [F64, F32, torch.float16, BF16])
@pytest.mark.parametrize("form", RANKS)
def test_results_and_gradients(problem, form, dtype):
    for sizes, by_columns in itertools.product(((M, N, K), (15, 13, 17)), (False, True)):
        a, b, ends = problem(form, dtype, sizes=sizes)
        if by_columns:
            a, b = (x.mT.contiguous().mT for x in (a, b))
        before = launches()
        results = with_gradients(twt.grouped_mm, a, b, ends)
        assert launches() == before + 3
        assert_close(results, with_gradients(looped, a, b, ends))
        assert (results[2].stride(-2) == 1) == by_columns


# On a GPU, PyTorch's own kernel asserts that these groups are aligned.
@pytest.mark.host
@pytest.mark.parametrize("form", RANKS)
def test_the_result_has_pytorchs_strides(problem, form):
    a, b, ends = problem(form, BF16, False, (M, 21, K), (8, 8, 21 if form == "n" else 32))
    b = b.mT.contiguous().mT
    ours, theirs = twt.grouped_mm(a, b, ends), torch._grouped_mm(a, b, ends)
    assert ours.stride() == theirs.stride()
    assert_close(*(x[..., :32, :] for x in (ours, theirs)))


def ones_with_gradients(device, rows, ends, function=twt.grouped_mm):
    """The result, and the gradients of its sum. A is NaN past the last end, and B[g] is g + 1."""
    a = torch.ones(rows, K, device=device)
    a[ends[-1] :] = torch.nan
    b = torch.arange(1.0, len(ends) + 1, device=device)[:, None, None].repeat(1, K, N)
    result = function(a.requires_grad_(), b.requires_grad_(), torch.tensor(ends, device=device))
    result.sum().backward()
    return [[x.unique().tolist() for x in each] for each in (result, a.grad, b.grad)]


@pytest.mark.parametrize("compiles", [False, True])
def test_rows_past_the_last_end_are_zero(device, compiles):
    function = twt.grouped_mm
    if compiles:
        function = torch.compile(function, backend="tilewright", fullgraph=True, options=QUICK)
    result, of_a, of_b = ones_with_gradients(device, 40, [8, 8, 24], function)
    assert result == [[32]] * 8 + [[96]] * 16 + [[0]] * 16
    assert of_a == [[16]] * 8 + [[48]] * 16 + [[0]] * 16
    assert of_b == [[8], [0], [16]]


@pytest.mark.parametrize("sizes", [[0, 16, 0, 0], [0, 0, 0, 0], [3, 1, 13, 130]])
def test_groups_of_any_size(device, sizes):
    ends = list(itertools.accumulate(sizes))
    for rows in (ends[-1], ends[-1] + 16):
        assert ones_with_gradients(device, rows, ends)[2] == [[size] for size in sizes]


def small_problem(problem, form, grad=False):
    a, b, ends = problem(form, F64, grad, (4, 3, 3), (1, 1, 2))
    return *(lambda a, b, f=f: f(a, b, ends) for f in (twt.grouped_mm, looped)), (a, b)


@pytest.mark.filterwarnings("error:.*batching rule for tilewright")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("form", RANKS)
def test_torch_func(problem, form, transform):
    *functions, arguments = small_problem(problem, form)
    assert_close(*(TRANSFORMS[transform](f, (0, 1))(*arguments) for f in functions), 1e-11)


@pytest.mark.parametrize("form", ["m", "k", "n"])
def test_vmap(problem, form):
    arguments = problem(form, F64, False, (4, 3, 3), (1, 1, 2))
    for dims in list(itertools.product((None, 0, -1), repeat=3))[1:]:
        mapped = [
            x if dim is None else torch.stack([x, x + 1], dim).requires_grad_(x.dtype == F64)
            for x, dim in zip(arguments, dims, strict=True)
        ]
        before = launches()
        results = with_gradients(torch.func.vmap(twt.grouped_mm, dims), *mapped)
        if dims[2] is None and None in dims[:2]:
            assert launches() == before + 2
        assert_close(results, with_gradients(torch.func.vmap(looped, dims), *mapped))


def test_autocast_and_out_dtype(problem, device):
    a, b, ends = problem("m")
    b = b.to(BF16)
    with torch.autocast(device, BF16):
        results = with_gradients(twt.grouped_mm, a, b, ends)
    assert_close(results, with_gradients(lambda a, b: looped(a.to(BF16), b, ends), a, b), 2e-2)
    wide = twt.grouped_mm(a.to(BF16), b, ends.long(), out_dtype=F32)
    assert_close(wide, looped(a.to(BF16).float(), b.float(), ends))


def test_an_export_follows_new_offsets_and_rows(problem):
    class Layer(torch.nn.Module):
        def forward(self, a, b, ends):
            return twt.grouped_mm(a, b, ends)

    rows = {0: torch.export.Dim("rows")}, None, None
    exported = torch.export.export(Layer(), problem("m", grad=False), dynamic_shapes=rows).module()
    arguments = problem("m", sizes=(25, N, K), ends=(0, 1, 25))
    assert_close(with_gradients(exported, *arguments), with_gradients(looped, *arguments))


def test_wrong_calls_get_the_same_message_when_traced(problem, device):
    a, b, ends = problem("m", grad=False)
    for arguments, message in (
        ((a[0], b, ends), "2 or 3 dimensions"),
        ((a.T, b, ends), "cannot be multiplied"),
        ((a[None], b), "cannot be multiplied"),
        ((a, b), "'offs' must be given"),
        ((b.mT, b, ends), "'offs' must be given"),
        ((a, b, ends.float()), "int32 or int64"),
        ((a, b, ends[:2]), "the end of each group"),
        ((a, b[0], ends[:0]), "one group or more"),
        ((a, b.half(), ends), "float32 and torch.float16"),
    ):
        for each in (arguments, [x.to("meta") for x in arguments]):
            with pytest.raises(tw.Error, match=message):
                twt.grouped_mm(*each)
    if device == "cpu":
        with pytest.raises(tw.ArgumentValueError, match="offsets"):
            twt.grouped_mm(a, b, ends.flip(0))


# ---- The back end ----


def fused(function, product, *arguments, has_gradients=True):
    """Check `function(product, ...)` through the pass, and return the epilogues."""
    interpreter = Interpreter(always=True)
    compiled = torch.compile(function, backend=interpreter, fullgraph=True)
    with torch.set_grad_enabled(has_gradients):
        arguments = [x if has_gradients or x is None else x.detach() for x in arguments]
        expected = with_gradients(function, looped, *arguments)
        assert_close(with_gradients(compiled, product, *arguments), expected, 3e-2)
    assert not {"_grouped_mm", "grouped_mm"} & set(interpreter.left)
    return interpreter.epilogues


@pytest.mark.parametrize("product", [torch._grouped_mm, twt.grouped_mm], ids=["torch", "twt"])
def test_an_expert_layer_is_fused_forward_and_backward(problem, randn, product):
    def layer(product, x, gate, up, down, p, ends):
        h = F.silu(product(x, gate, ends)) * product(x, up, ends)
        return product(h, down.mT, ends) * p

    x, gate, ends = problem("m", BF16, ends=(8, 8, M))
    rest = randn(G, K, N, dtype=BF16, grad=True), randn(G, K, N, dtype=BF16, grad=True)
    arguments = x / 4, gate, *rest, randn(M, 1, dtype=BF16), ends
    inference = fused(layer, product, *arguments, has_gradients=False)
    assert inference == ["bf16(silu(acc)) * acc2", "acc * x0[m]"]
    training = fused(layer, product, *arguments)
    assert "acc2" in training[0]
    assert any("sigmoid" in epilogue for epilogue in training[2:])


def test_products_with_other_offsets_are_no_pair(problem, randn):
    def function(product, x, gate, up, ends, other_ends):
        return product(x, gate, ends) * product(x, up, other_ends)

    x, gate, ends = problem("m", grad=False)
    epilogues = fused(function, twt.grouped_mm, x, gate, randn(G, K, N), ends, ends + 5)
    assert len(epilogues) == 2


def test_groups_along_k_are_a_batch(problem, randn):
    def function(product, a, b, ends, scale, bias, old):
        return product(a, b, ends) * scale + bias + old

    operands = (randn(*shape, dtype=BF16) for shape in ((G, 1, 1), (G, 1, N), (M, N)))
    epilogues = fused(function, torch._grouped_mm, *problem("k", BF16, False), *operands)
    assert epilogues == ["acc * x0[m] + x1[n] + x2[m,n]"]


@pytest.mark.parametrize(
    ("product", "text", "epilogue"),
    [
        (twt.grouped_mm, "y + r", "acc"),
        (twt.grouped_mm, "y.relu().sigmoid().sum(0)", "relu(acc)"),
        (twt.grouped_mm, "y.clamp(min=1)", "acc"),
        (twt.grouped_mm, "y.clamp(-2, 2) * r", "bf16(minimum(maximum(acc, -2.0), 2.0)) * x0[m,n]"),
        (torch._grouped_mm, "torch.where(is_routed, y.exp(), r)", "exp(acc)"),
        (torch._grouped_mm, "torch.where(is_routed, y, 0) + r", "where(x0[m], acc, bf16(0.0))"),
        (
            torch._grouped_mm,
            "torch.where(is_routed, y + r, 0)",
            "where(x0[m], acc + x1[m,n], bf16(0.0))",
        ),
    ],
)
def test_an_epilogue_leaves_alone_what_is_not_zero_past_the_last_end(
    problem, randn, product, text, epilogue
):
    function = eval(f"lambda f, a, b, ends, r, is_routed: (y := f(a, b, ends), {text})[1]")
    a, b, ends = problem("m", BF16, False)
    is_routed = torch.arange(M, device=a.device)[:, None] < ends[-1]
    epilogues = fused(function, product, a / 8, b, ends, randn(M, N, dtype=BF16), is_routed)
    assert epilogues == [epilogue]


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_form_through_inductor_keeps_its_strides(problem, dynamic):
    def function(product, *problems):
        results = [product(*each) for each in problems]
        return [*results, product(*problems[0]).relu(), product(*problems[-1]).float()]

    compiled = torch.compile(
        functools.partial(function, torch._grouped_mm),
        backend="tilewright",
        fullgraph=True,
        options=QUICK,
    )
    for m in (M, 24) if dynamic else (M,):
        problems = [problem(form, BF16, False, (m, 21, K)) for form in RANKS]
        problems = [(a, b.mT.contiguous().mT, ends) for a, b, ends in problems]
        problems.append(problem("m", BF16, False, (m, N, K)))
        for a, _, _ in problems if dynamic else ():
            torch._dynamo.mark_dynamic(a, a.dim() - 2)
        before = launches()
        results = compiled(*problems)
        assert launches() >= before + len(problems)
        assert_close(results, function(looped, *problems))
        on_meta = [[x if x is None else x.to("meta") for x in each] for each in problems]
        expected = function(torch._grouped_mm, *on_meta)
        assert [x.stride() for x in results] == [x.stride() for x in expected]
