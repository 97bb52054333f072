"""block_sum, block_max, and ports with a value for each block of columns."""

import numpy as np
import pytest

import tilewright as tw
from support import data, forcing, grouped, packed
from support.data import ones

WIDTHS = [2, 4, 8, 16, 32, 64, 128]
QUANTISE = "s[m, n/128] = maximum(block_max(abs(acc), 128), 1e-4) / 448; e4m3(acc / s)"


@pytest.fixture(autouse=True)
def not_the_dot_kernel():
    if forcing.kernel() == "dot":
        pytest.skip("its tiles are narrower than these blocks")


def by_blocks(fold, x, width):
    return fold.reduceat(x, np.arange(0, x.shape[-1], width), -1)


def spread(x, width, n):
    return x.repeat(width, -1)[..., :n]


@pytest.mark.parametrize("width", WIDTHS)
def test_every_width_with_a_partial_last_block(backend, rng, width):
    m, n = 37, 299
    a, b = data.factors(rng, m, n, 40, batch=(2,), values=data.integers)
    given = data.integers(rng, (m, -(-n // width)), "f16")
    text = f"top[m,n/{width}] = block_max(acc - 99, {width}); "
    text += f"block_sum(acc + 1, {width}) + c[m,n/{width}]"
    result, top = backend.run(a, b, text, c=given, out_dtype="f32")
    acc = a.astype("f") @ b.astype("f")
    assert top.dtype == np.float32
    assert np.array_equal(top, by_blocks(np.maximum, acc - 99, width))
    assert np.array_equal(result, spread(by_blocks(np.add, acc + 1, width) + given, width, n))


@pytest.mark.parametrize(
    "schedule",
    [
        None,
        "kernel=hopper,tile=128x256,split=stream-k",
        "kernel=hopper,tile=64x128,teams=2,split=2,fixup=kernel",
        "kernel=portable,split=2,fixup=owner",
        "kernel=portable,tile=32x256,split=3,fixup=kernel",
    ],
)
def test_quantising_for_the_next_product(backend, rng, schedule):
    if schedule and not (backend.on_gpu and forcing.allows(schedule)):
        pytest.skip("a schedule is for a GPU")
    codes, scales = backend.check(*data.factors(rng, 70, 400, 528), QUANTISE, schedule=schedule)
    assert scales.shape == (70, 4)
    assert np.all(by_blocks(np.maximum, abs(codes.astype("f")), 128) == 448)


@pytest.mark.parametrize("dtype", ["f64", "f32", "s8", "e4m3"])
def test_blocks_of_blocks_beside_reductions(backend, rng, dtype):
    a, b = data.factors(rng, 20, 150, 32, dtype)
    text = (
        "e = acc + bias[n] - block_max(acc2, 8); t[m,n/32] = block_sum(e * block_sum(e, 2), 64); "
    )
    backend.check(a, (b, b), text + "r[n] = max(t); e + t", bias=data.normal(rng, (150,)))


def test_special_values_stay_in_their_blocks(backend):
    c = np.float32([[1, np.nan, 2, 3, -np.inf, -np.inf, np.inf, -np.inf, -5]])
    text = "top[m,n/2] = block_max(c[m,n], 2); total[m,n/2] = block_sum(c[m,n], 2); "
    top, total, count = backend.run(
        ones(1, 8), ones(8, 9), text + "i[m,n/4] = block_sum(1, 4)", c=c
    )
    np.testing.assert_array_equal(top, [[np.nan, 3, -np.inf, np.inf, -5]])
    np.testing.assert_array_equal(total, [[np.nan, 5, -np.inf, np.nan, -5]])
    assert count.tolist() == [[4, 4, 1]]


def test_ports_by_block_take_any_strides_and_dtypes(backend, rng):
    a, b = data.factors(rng, 50, 200, 16)
    given = data.laid_out(data.normal(rng, (50, 2), "f32"), "t")
    text = "s[m,n/4] = given[m,n/128] * row[m]; z[m,n/64] = f16(m); acc * s"
    buffer = data.output((50, 50), "bf16", "t")
    backend.check(a, b, text, given=given, row=data.normal(rng, (50,)), s=buffer)


def test_groups_packed_weights_and_a_gate(backend, rng):
    a, ends = data.normal(rng, (45, 128)), grouped.uneven_ends(rng, 3, 40)
    pair = tuple(packed.draw(rng, (3, 128, 136)) for _ in range(2))
    text = "h = silu(acc / 64) * acc2; " + QUANTISE.replace("acc", "h")
    _, scales = backend.check(a, pair, text, offsets=ends)
    assert not scales[40:].any()


def test_vectors_and_empty_products(backend, rng):
    text = "s[m,n/4] = block_sum(acc, 4)"
    for a, b, shape in [((8,), (8, 9), (3,)), ((5, 8), (8,), (5,)), ((5, 8), (8, 0), (5, 0))]:
        (sums,) = backend.run(ones(*a), ones(*b), text)
        assert (sums.shape, sums.sum()) == (shape, (ones(*a) @ ones(*b)).astype("f").sum())


@pytest.mark.host
@pytest.mark.parametrize(("m", "n", "k"), [(700, 3000, 8), (3, 9000, 700), (900, 130, 3000)])
@pytest.mark.parametrize("layout", ["nn", "nt", "tn"])
def test_the_cpu_cuts_no_block(rng, m, n, k, layout):
    a, b = data.factors(rng, m, n, k, "f32", layout, values=data.integers)
    for threads, letter in ((1, "n"), (3, "t")):
        out = tw.matmul(
            a, b, "block_sum(acc, 128)", threads=threads, out=data.output((m, n), "f32", letter)
        )
        assert np.array_equal(out, spread(by_blocks(np.add, a @ b, 128), 128, n))


@pytest.mark.host
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("block_sum(acc, 3)", "column 16: a block's columns must be written as 2, 4"),
        ("block_max(acc, 256)", "column 16: a block's columns"),
        ("block_max(acc, width)", "column 16: a block's columns"),
        ("acc * s[m, n/1]", "column 14: a block's columns"),
        ("acc * s[n/2]", "column 10: expected the indices"),
        ("block_max(acc)", "takes 2 arguments, not 1"),
        ("blockmax(acc, 2)", "did you mean 'block_max'"),
        ("r[m] = block_sum(sum(acc), 2)", "a reduction can only be stored"),
        ("s[m,n/8] = sum(acc)", "a reduction can only be stored"),
        ("s[m,n/8] = acc", r"column 1: 's\[m,n/8\]' has one value for each block, but"),
        ("s[m,n/8] = block_max(acc, 4)", "can vary within a block"),
        ("s[m,n/8] = block_max(acc, 8) + n", "can vary within a block"),
        ("s[m,n/2] + s[m,n/4]", r"'s' is s\[m,n/2\] earlier"),
        ("block_sum(" * 17 + "acc" + ", 2)" * 17, "the limit is 16"),
    ],
)
def test_mistakes_in_the_text(text, message):
    with pytest.raises(tw.ArgumentValueError, match=message):
        tw.matmul(ones(2, 8), ones(8, 8), text)


@pytest.mark.host
def test_mistakes_in_a_call():
    a, b, s = ones(2, 8), ones(8, 9), np.ones((2, 5), np.float32)
    with pytest.raises(ValueError, match=r"as s\[m,n/4\] it must broadcast to \(2, 3\)"):
        tw.matmul(a, b, "acc * s[m,n/4]", s=s)
    with pytest.raises(ValueError, match="overlap"):
        tw.matmul(a, b, "t[m,n/2] = s[m,n/2] + 1", s=s, t=s)
    for schedule, message in {"swap=1": "blocks of columns", "tile=64x64": "block"}.items():
        with pytest.raises(ValueError, match=message):
            tw.explain(a, b, QUANTISE, arch="sm_90a", schedule=schedule)


@pytest.mark.host
@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90a", "sm_120"])
@pytest.mark.parametrize("dtype", ["f64", "f32", "bf16", "s8"])
def test_every_gpu_has_a_kernel_for_the_widest_blocks(arch, dtype):
    a, b = ones(300, 64, dtype=dtype), ones(64, 300, dtype=dtype)
    for options in ({}, {"batch_invariant": True}):
        text = "r[m] = sum(acc); gelu(acc) / block_sum(acc2, 128)"
        assert "#define SLAB_N 128" in tw.explain(
            a, (b, b), text, arch=arch, format="cuda", **options
        )
