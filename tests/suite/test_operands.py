"""Any pointer and any strides work, and nothing outside an operand is touched."""

import numpy as np
import pytest

import tilewright as tw
from support import data, generate

EVERY_KIND = "acc + row[m] + col[n] + c[m,n]"


def test_rows_of_odd_length(backend, rng):
    backend.check(*data.factors(rng, 130, 511, 511, multiple=1))


def test_a_corner_of_a_larger_buffer(backend, rng):
    size = backend.pick(256, 512)
    a, b = (data.normal(rng, (2 * size, 2 * size))[size:, size:] for _ in range(2))
    backend.check(a, b, out=data.poisoned((2 * size, 2 * size), "bf16")[size:, size:])


def test_a_bias_one_element_into_its_buffer(backend, rng):
    bias = data.laid_out(data.normal(rng, (176,)), offset=1)
    backend.check(*data.factors(rng, 200, 176, 72), "acc + bias[n]", bias=bias)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "e4m3"])
def test_padding_after_each_row_keeps_its_values(backend, rng, dtype):
    a, b = data.factors(rng, 200, 100, 72)
    backend.check(a, b, out=data.output((200, 100), dtype, multiple=128))


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("realign", ["realign=0", "realign=1"])
def test_unaligned_results(backend, rng, dtype, realign):
    for n, offset in [(131, 0), (131, 1), (130, 3), (128, 1), (133, 7)]:
        a, b = data.factors(rng, 140, n, 72)
        out = data.output((140, n), dtype, multiple=1, offset=offset)
        backend.check(a, b, out=out, schedule=realign)
    # Rows that end near the end of a slab, in the middle of a tile.
    for n in (61, 63, 191):
        a, b = data.factors(rng, 40, n, 72)
        out = data.output((40, n), dtype, multiple=1)
        backend.check(a, b, out=out, schedule=f"tile=64x128,swap=0,store=smem,{realign}")


@pytest.mark.parametrize("dtype", ["bf16", "f32", "e4m3"])
def test_rows_of_whole_vectors_that_start_inside_sectors(backend, rng, dtype):
    vector = 16 // np.dtype(data.DTYPES[dtype]).itemsize
    for vectors, offset in [(1, 0), (7, 0), (9, 1), (16, 1), (17, 0), (41, 3)]:
        a, b = data.factors(rng, 70, vectors * vector, 24)
        out = data.output((70, vectors * vector), dtype, multiple=1, offset=offset * vector)
        backend.check(a, b, out=out, schedule="tile=64x128,swap=0,realign=1")


def test_an_odd_extent_with_a_padded_stride(backend, rng):
    m = backend.pick(1105, 50257)
    a = data.laid_out(data.normal(rng, (m, 72)), "t", multiple=64)
    backend.check(a, data.normal(rng, (72, 48)))


def test_overlapping_and_repeated_inputs(backend, rng):
    signal = data.normal(rng, (400,))
    windows = np.lib.stride_tricks.sliding_window_view(signal, 72)
    repeated = np.broadcast_to(data.normal(rng, (72, 1)), (72, 48))
    backend.check(windows, data.normal(rng, (72, 48)))
    backend.check(windows[::8], repeated)
    backend.check(repeated.T, windows.T)


def test_negative_strides(backend, rng):
    a, b = data.factors(rng, 140, 136, 72)
    backend.check(a[::-1], b[:, ::-1])
    backend.check(a[:, ::-1], b[::-1], out=data.output((140, 136))[::-1, ::-1])


def test_a_dimension_of_one_may_have_any_stride(backend, rng):
    for stride in (0, 1, -7, 2**40 + 1):
        a = data.strided(data.normal(rng, (1, 1, 72)), (stride, stride, 1))
        out = data.strided(data.poisoned((1, 1, 48), "bf16"), (stride, stride, 1))
        backend.check(a, data.normal(rng, (72, 48)), out=out)


@pytest.mark.parametrize("trial", range(4))
def test_random_strides(backend, rng, trial):
    for _ in range(40 if backend.name == "cpu" else backend.pick(2, 8)):
        m, n, k = (generate.size(rng, 140) for _ in range(3))
        batch = generate.choose(rng, [(), (2,), (2, 3)])
        shapes = {"a": (m, k), "b": (k, n), "row": (m,), "col": (n,), "c": (m, n)}
        inputs = {
            name: generate.restrided(rng, data.normal(rng, (*batch, *shape)))
            for name, shape in shapes.items()
        }
        out = generate.restrided(rng, data.poisoned((*batch, m, n), "bf16"), is_output=True)
        backend.check(inputs.pop("a"), inputs.pop("b"), EVERY_KIND, out=out, **inputs)


@pytest.mark.parametrize(
    ("dtype", "out", "batch"),
    [("bf16", "bf16", (16,)), ("s8", "s8", (2, 17)), ("f16", "f32", (9,)), ("f64", "f64", (16,))],
)
def test_a_result_whose_batch_is_innermost(backend, rng, dtype, out, batch):
    m, n = backend.pick((70, 61), (210, 301))
    a, b = data.integers(rng, (*batch, m, 16), dtype), data.integers(rng, (16, n), dtype)
    c = data.batch_innermost(data.integers(rng, (*batch, m, n), out))
    call = a, b, "rows[m] = sum(acc); acc + c[m,n]"
    backend.check(*call, c=c, out=c)
    if backend.on_gpu:
        plan = backend.plan(*call, c=c, out=c)
        assert plan["drafts"] and plan["workspace"] > c.nbytes
        backend.check(a, b, out=c, workspace_limit=0)


@pytest.mark.device
@pytest.mark.parametrize("layout", ["nn", "nt", "tn"])
def test_unaligned_f32_is_repacked_if_that_pays(backend, rng, layout):
    m, n, k = backend.pick((257, 515, 203), (1847, 1325, 1203))
    shapes = zip([(m, k), (k, n)], layout, strict=True)
    a, b = (data.laid_out(data.normal(rng, x, "f32"), letter, 1) for x, letter in shapes)
    assert backend.plan(a, b, max_sms=1)["repacks"]
    backend.check(a, b, max_sms=1)
    assert not backend.plan(a[:3], b)["repacks"]


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("schedule", [None, "tile=128x128,split=3"])
def test_accumulating_in_place(backend, rng, dtype, schedule):
    c = data.normal(rng, (200, 176), dtype)
    backend.check(*data.factors(rng, 200, 176, 520), "acc + c[m,n]", c=c, out=c, schedule=schedule)


def test_any_other_overlap_is_refused_before_a_write(backend, rng):
    a, b, c = (backend.upload(data.normal(rng, (64, 64)), guarded=True) for _ in range(3))
    images = [x.image() for x in (a, b, c)]
    calls = [
        lambda: tw.matmul(a, b, out=a),
        lambda: tw.matmul(a, b, out=b.view(strides=(1, 64))),
        lambda: tw.matmul(a, b, "acc + c[m,n]", c=c, out=c.view(strides=(1, 64))),
        lambda: tw.matmul(a, b, "acc + c[m,n]", c=c, out=c.view(start=c.start + 2)),
        lambda: tw.matmul(a, b, "acc + v[n]", v=c.view(shape=(64,), strides=(1,)), out=c),
        lambda: tw.matmul(a, b, "pre[m,n] = acc; relu(pre)", pre=c, out=c),
        lambda: tw.matmul(a, b, out=c.view(strides=(0, 1))),
        lambda: tw.matmul(a, b, out=c.view(strides=(32, 1))),
    ]
    for call in calls:
        with pytest.raises(tw.ArgumentValueError, match=r"\bout\b"):
            call()
    assert all(map(np.array_equal, images, (x.image() for x in (a, b, c))))


def test_disjoint_columns_of_one_buffer_do_not_overlap(backend, rng):
    values = data.integers(rng, (72, 128))
    w = data.integers(rng, (64, 64))
    both = backend.upload(values, guarded=True)
    left = both.view(shape=(72, 64))
    tw.matmul(left, backend.upload(w), out=left.view(start=both.start + 128))
    values[:, 64:] = values[:, :64].astype(np.float32) @ w.astype(np.float32)
    assert np.array_equal(both.fetch(), values)


@pytest.mark.parametrize("dtype", ["bf16", "f64"])
def test_operands_of_the_dtypes_that_can_only_be_read(backend, rng, dtype):
    a, b = data.factors(rng, 35, 256, 8, dtype)
    every_byte = np.arange(256, dtype=np.uint8)
    operands = {
        "big": np.array([-(2**63), 2**62, 2**53 + 2**29, -1, *range(31)]),
        "byte": every_byte,
        "mask": rng.integers(0, 3, (35, 256), np.uint8).view(np.bool_),
        "power": every_byte.view(data.READ_ONLY_DTYPES["e8m0"]),
    }
    text = "p[m,n] = big[m]; q[m,n] = byte[n]; r[m,n] = mask[m,n]; power[n]"
    wide = "f64" if dtype == "f64" else "f32"
    power, big, byte, mask = backend.run(a, b, text, out_dtype=wide, **operands)
    np.testing.assert_array_equal(power[3], [*(2.0 ** np.arange(-127, 128)), np.nan])
    np.testing.assert_array_equal(big[:, 9], operands["big"].astype(big.dtype))
    np.testing.assert_array_equal(byte[34], every_byte)
    np.testing.assert_array_equal(mask, operands["mask"].view(np.uint8) != 0)
    with pytest.raises(
        tw.ArgumentTypeError, match="'out' is u8, which can be read but not written"
    ):
        backend.run(a, b, out_dtype="u8")
    with pytest.raises(tw.ArgumentValueError, match="nothing can be cast to it"):
        backend.run(a, b, "s64(acc)")
