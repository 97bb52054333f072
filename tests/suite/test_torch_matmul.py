"""twt.matmul: any epilogue as an operator."""

import re
from pathlib import Path

import pytest

import tilewright as tw
from support.pytorch import QUICK_CPP, assert_close, check, launches, torch, with_gradients

twt = pytest.importorskip("tilewright.torch")
F = torch.nn.functional

M, N, K = 5, 7, 3
F64, BF16 = torch.float64, torch.bfloat16
OPS = Path(__file__).parents[2] / "src" / "expr" / "ops.h"
# Every operator in the library's table, with its arguments.
OPERATORS = re.findall(r'[XF]\(\w+, (\w+), (?:"(.+?)"|NULL), (\d)', OPS.read_text())


def gradcheck(text, a, b, second=False, **operands):
    factors = b if isinstance(b, tuple) else (b,)

    def call(a, *rest):
        b = rest[0] if len(factors) == 1 else rest[:2]
        return twt.matmul(a, b, text, **dict(zip(operands, rest[len(factors) :], strict=True)))

    checker = torch.autograd.gradgradcheck if second else torch.autograd.gradcheck
    assert checker(call, (a, *factors, *operands.values()), fast_mode=True)


@pytest.fixture
def leaf(randn):
    return lambda *shape: randn(*shape, dtype=F64, grad=True)


# ---- Derivatives ----


@pytest.mark.parametrize(("name", "symbol", "arity"), OPERATORS, ids=[x[0] for x in OPERATORS])
def test_each_operators_derivative(leaf, name, symbol, arity):
    assert len(OPERATORS) > 25
    first = {"scale_or_zero": "s", "where": "acc > 0"}.get(name, "acc")
    first = "acc * acc + 0.5" if name in ("log", "sqrt", "rsqrt") else first
    x, y, z = f"({first})", "c[m,n]", "bias[n]"
    texts = {"1": f"{symbol}{x}", "2": f"{x} {symbol} {y}"}
    text = texts[arity] if symbol else f"{name}({', '.join([x, y, z][: int(arity)])})"
    operands = {"s": leaf(), "c": leaf(M, N), "bias": leaf(N)}
    operands = {key: value for key, value in operands.items() if re.search(rf"\b{key}\b", text)}
    for second in (False, True):
        gradcheck(f"acc * ({text})", leaf(M, K), leaf(K, N), second, **operands)


@pytest.mark.parametrize("indices", ["m", "n", ""])
@pytest.mark.parametrize("reduction", ["sum", "max", "min", "logsumexp"])
def test_each_reductions_derivative(leaf, reduction, indices):
    text = f"r[{indices}] = {reduction}(acc * row[m])"
    gradcheck(text, leaf(2, M, K), leaf(K, N), row=leaf(M))
    gradcheck(text + "; tanh(acc)", leaf(M, K), leaf(K, N), True, row=leaf(M))


@pytest.mark.parametrize(
    "text",
    [
        "acc * rsqrt(block_sum(acc * acc, 4) + s[m,n/2] * s[m,n/2])",
        "top[m,n/2] = block_max(acc, 4) * s[m,n/2]; acc / block_max(abs(acc), 2)",
    ],
)
def test_blocks_derivatives(leaf, text):
    gradcheck(text, leaf(M, K), leaf(K, N), s=leaf(M, 4))


@pytest.mark.parametrize(
    ("a", "b", "c", "bias"),
    [
        ((2, 1, M, K), (3, K, N), (M, 1), (3, N)),
        ((M, K), (2, K, N), (N,), (1,)),
        ((2, M, K), (K, N), (1, 1, 2, M, N), (N,)),
        ((K,), (2, K, N), (N,), (2, N)),
        ((2, M, K), (K,), (M,), (2,)),
        ((K,), (K,), (), ()),
        ((0, K), (K, N), (N,), (N,)),
    ],
    ids=str,
)
def test_broadcasts_vectors_and_two_bs(leaf, a, b, c, bias):
    text = "pre[m,n] = acc + bias[n]; all[] = sum(acc2); top[m] = max(pre); "
    text += "silu(pre) * acc2 * c[m,n] * alpha"
    operands = {"c": leaf(*c), "bias": leaf(*bias), "alpha": leaf(1, 1)}
    gradcheck(text, leaf(*a), (leaf(*b), leaf(*b)), **operands)


@pytest.mark.parametrize("b", [(3, K, N), (K, N)], ids=["rows", "along K"])
def test_groups(leaf, device, b):
    ends = torch.tensor([2, 2, 4 if len(b) == 3 else K], device=device)
    text = "total[n] = sum(acc); gelu(acc + bias[n]) * p[m]"
    gradcheck(text, leaf(M, K), leaf(*b), bias=leaf(3, N), p=leaf(M), offsets=ends)


def test_more_gradients_than_a_call_can_store(leaf):
    operands = {f"x{i}": leaf(N) for i in range(10)}
    gradcheck(
        " * ".join(["acc", *(f"{x}[n]" for x in operands)]), leaf(M, K), leaf(K, N), **operands
    )


def test_corners_and_ties_are_pytorchs(device):
    a = torch.tensor([[-1.0, 0, 1, 1, 2, 2]], device=device, requires_grad=True)
    b, one = torch.eye(6, device=device), torch.ones((), device=device)
    for text, theirs in {
        "relu(acc) + abs(acc)": lambda x: x.relu() + x.abs(),
        "maximum(acc, 1) + 3 * minimum(acc, 1)": lambda x: x.maximum(one) + 3 * x.minimum(one),
        "clamp(acc, 0, 1)": lambda x: x.where((x >= 0) & (x <= 1), (x > 1).float()),
        "r[m] = max(acc)": lambda x: x.amax(1),
        "r[m,n/2] = block_max(acc, 2)": lambda x: x.view(1, 3, 2).amax(2),
    }.items():
        ours = with_gradients(lambda x, text=text: twt.matmul(x, b, text), a)
        assert_close(ours, with_gradients(theirs, a))


def test_a_layer_in_bf16_takes_three_launches_backward(randn):
    x, w = randn(2, 40, 64, dtype=BF16, grad=True), randn(48, 64, dtype=BF16, grad=True)
    arguments = x, w, randn(48, dtype=BF16, grad=True), randn(2, 40, 48, grad=True)

    def ours(x, w, bias, c):
        return twt.matmul(x, w.T, "gelu(acc * s + bias[n]) * c[m,n]", s=0.125, bias=bias, c=c)

    def theirs(x, w, bias, c):
        return (F.gelu(x.float() @ w.float().T / 8 + bias) * c).bfloat16()

    before = launches()
    results = with_gradients(ours, *arguments)
    assert launches() == before + 4
    assert results[2].is_contiguous()
    assert_close(results, with_gradients(theirs, *arguments), 2e-2)


def test_packed_weights_pass_gradients_to_a(randn):
    w = tw.pack((randn(64, 24) * 9).to(torch.int8), "s8", scale=randn(1, 24) / 64)
    x = randn(2, M, 64, dtype=BF16, grad=True)
    theirs = with_gradients(lambda x: (x.float() @ w.unpack()).tanh().bfloat16(), x)
    assert_close(with_gradients(lambda x: twt.matmul(x, w, "tanh(acc)"), x), theirs)


def assert_same_gradients(ours, theirs, arguments, tolerance=2e-2):
    right = with_gradients(theirs, *arguments)
    traced = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for function in (ours, traced):
        assert_close(with_gradients(function, *arguments), right, tolerance)


@pytest.mark.parametrize("squares", [False, True])
@pytest.mark.parametrize(
    ("a", "b", "u", "v"),
    [
        ((M, K), (K, N), (M, 8), (8, N)),
        ((2, M, K), (K, N), (2, M, 8), (8, N)),
        ((2, M, K), (2, K, N), (M, 8), (8, N)),
        ((M, K), (2, K, N), (M, 8), (2, 8, N)),
    ],
    ids=str,
)
def test_an_update_has_gradients(randn, squares, a, b, u, v):
    arguments = [randn(*x, grad=True) for x in (a, b, (N,))]
    arguments += [randn(*x, dtype=BF16, grad=True) for x in (u, v)]
    text = "acc * acc + bias[n]" if squares else "acc + bias[n]"

    def ours(a, b, bias, u, v):
        return twt.matmul(a, b, text, bias=bias, a_update=u, b_update=v)

    def theirs(a, b, bias, u, v):
        return (a @ b + u.float() @ v.float()) ** (1 + squares) + bias

    assert_same_gradients(ours, theirs, arguments)


@pytest.mark.parametrize("own", [(), (3,)], ids=["shared", "own"])
@pytest.mark.parametrize("cuts", ["rows", "k"])
def test_an_update_of_groups_has_gradients(randn, device, cuts, own):
    ends = torch.tensor([2, 2, 4], device=device)
    member = torch.tensor([[1, 1, 0, 0, 0], [0] * 5, [0, 0, 1, 1, 0]], device=device).float()
    shapes = (M, M), (3, M, N) if cuts == "rows" else (M, N), (M, 8), (*own, 8, N)
    arguments = [randn(*x, dtype=BF16, grad=True) for x in shapes]

    def ours(a, b, u, v):
        return twt.matmul(a, b, "tanh(acc / 8)", offsets=ends, a_update=u, b_update=v)

    def theirs(*factors):
        a, b, u, v = (x.float() for x in factors)
        if cuts == "k":
            return (((a * member[:, None]) @ b + u @ v) / 8).tanh().bfloat16()
        return (((a @ b + u @ v) / 8).tanh() * member[..., None]).sum(0).bfloat16()

    assert_same_gradients(ours, theirs, arguments)


@pytest.mark.parametrize("main", ["packed", "fp8"])
def test_an_update_is_trained_beside_narrow_weights(randn, device, main):
    codes, x = (randn(64, 24) * 3).round(), randn(M, 64, dtype=BF16)
    if main == "packed":
        w = tw.pack(codes.to(torch.int8), "s8")
    else:
        x, w = x.to(torch.float8_e4m3fn), codes.T.contiguous().to(torch.float8_e4m3fn).T

    def ours(u, v):
        return twt.matmul(x, w, "tanh(acc / 32)", a_update=u, b_update=v, out_dtype=BF16)

    def theirs(u, v):
        return ((x.float() @ codes + u.float() @ v.float()) / 32).tanh().bfloat16()

    arguments = [randn(*x, dtype=BF16, grad=True) for x in ((M, 8), (8, 24))]
    assert_close(with_gradients(ours, *arguments), with_gradients(theirs, *arguments), 2e-2)


@pytest.mark.parametrize("text", ["acc + bias[n]", "tanh(acc + bias[n])"])
@pytest.mark.parametrize("widths", [(64, 128), (128, 64, 64)], ids=str)
def test_each_part_of_b_has_its_gradient(randn, widths, text):
    shapes = (2, M, K), (sum(widths),), *((n, K) for n in widths)

    def ours(x, bias, first, *more):
        return twt.matmul(x, first.T, text, bias=bias, b_more=[w.T for w in more])

    def theirs(x, bias, *weights):
        y = F.linear(x, torch.cat(weights), bias)
        return y.tanh() if "tanh" in text else y

    assert_same_gradients(ours, theirs, [randn(*x, grad=True) for x in shapes], 1e-4)


def test_packed_parts_pass_gradients_to_a(randn):
    first, *more = parts = [tw.pack((randn(32, n) * 9).to(torch.int8), "s8") for n in (128, 64, 64)]
    whole = torch.cat([w.unpack() for w in parts], 1)
    assert_same_gradients(
        lambda x: twt.matmul(x, first, "tanh(acc / 64)", b_more=more),
        lambda x: (x.float() @ whole / 64).tanh().bfloat16(),
        [randn(M, 32, dtype=BF16, grad=True)],
    )


def test_what_has_no_derivative_is_an_error(randn, device):
    a, b, bias = randn(M, 32, grad=True), randn(32, N), randn(N, grad=True)
    rows, scale = torch.arange(M, device=device), randn(M, 1, grad=True)
    for message, result in {
        "cast to s8": twt.matmul(a, b, "2 * s8(acc)"),
        "with rows": twt.matmul(a, b, rows=rows),
        "'a_scale' has no": twt.matmul(a.detach(), b, a_scale=scale),
    }.items():
        with pytest.raises(tw.UnsupportedError, match=message):
            result.sum().backward()
    with pytest.raises(tw.UnsupportedError, match="no tangent"):
        torch.func.jvp(lambda x: twt.matmul(x, b), (a,), (a,))
    result, best = twt.matmul(a.detach(), b, "i[m] = argmax(acc); s8(acc) + bias[n]", bias=bias)
    assert not best.requires_grad
    assert torch.autograd.grad(result.sum(), bias)[0].tolist() == [M] * N


def test_wrong_calls(randn):
    a, b = randn(M, K), randn(K, N)
    for message, call in {
        "takes no 'out'": lambda: twt.matmul(a, b, out=randn(M, N)),
        "takes no 'pre'": lambda: twt.matmul(a, b, "pre[m,n] = acc", pre=randn(M, N)),
        "'b_more' two at most": lambda: twt.matmul(a, b, b_more=(b, b, b)),
        "all tensors or all packed": lambda: twt.matmul(a, b, b_more=(1,)),
        "missing operand 'bias'": lambda: twt.matmul(a, b, "acc + bias[n]"),
        "column 1: unknown function": lambda: twt.matmul(a, b, "gleu(acc)"),
        "one or two tensors": lambda: twt.matmul(a, (b, b, b)),
        "a keyword must be": lambda: twt.matmul(a, b, "acc * s", s=object()),
    }.items():
        with pytest.raises(tw.Error, match=message):
            call()


# ---- With the rest of PyTorch ----

TEXT = "pre[m,n] = acc + bias[n]; lse[m] = logsumexp(pre); s[m,n/4] = block_max(pre, 4); pre * g"


def layer(x, w, bias, g=0.5):
    return twt.matmul(x, w.T, TEXT, bias=bias, g=g, batch_invariant=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_is_traced_whole(randn, dynamic):
    arguments = (randn(*x, grad=True) for x in ((2, M, K), (N, K), (N,)))
    assert check(layer, *arguments, dynamic=dynamic).left.count("_matmul") == 4


def test_inductor_takes_new_sizes_and_scalars(randn, device):
    options = QUICK_CPP | {"fallback_by_default": device == "cpu"}
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, options=options)
    w, bias = randn(N, K), randn(N)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for x, g in ((randn(M, K), 0.5), (randn(9, K), 2.5)):
            assert_close(compiled(x, w, bias, g), layer(x, w, bias, g))


def test_it_is_exported_with_no_main_result(randn):
    class Greedy(torch.nn.Module):
        def forward(self, x, w):
            return twt.matmul(x, w.T, "best[m] = argmax(acc * s)", s=-1.0)

    x, w = randn(M, K), randn(N, K)
    (best,) = torch.export.export(Greedy(), (x, w)).module()(x, w)
    assert best.equal((x @ w.T).argmin(1).int())


def test_autocast_lowers_only_the_factors(randn, device):
    x, w = randn(M, K, grad=True), randn(N, K)
    with torch.autocast(device, BF16):
        result = twt.matmul(x, w.T, "acc * 0 + (c[n] - 1) * 1024", c=randn(N) * 0 + 1 + 2**-10)
    assert (result.dtype, result.unique().tolist()) == (BF16, [1])
    assert torch.autograd.grad(result.sum(), x)[0].dtype == torch.float32


def test_autocast_lowers_an_update(randn, device):
    a, b, u, v = (torch.ones(x, device=device) for x in ((M, K), (K, N), (M, 8), (8, N)))
    with torch.autocast(device, BF16):
        assert twt.matmul(a, b, a_update=u, b_update=v).unique().tolist() == [K + 8]


def test_gradients_for_each_sample(randn):
    def loss(w, x):
        return layer(x, w, w[:, 0])[2].sum()

    w, x = randn(N, K), randn(3, M, K)
    theirs = torch.func.vmap(
        torch.func.grad(lambda w, x: F.linear(x, w, w[:, 0]).logsumexp(1).sum()), (None, 0)
    )
    assert_close(torch.func.vmap(torch.func.grad(loss), (None, 0))(w, x), theirs(w, x))
