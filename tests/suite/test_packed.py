"""Packed weights."""

import pickle

import numpy as np
import pytest

import tilewright as tw
from support import data, grouped, packed, scaled
from support.backend import output_of
from support.packed import FORMATS, Weights, draw, filled
from support.paths import GATED, REDUCTIONS
from tilewright import _core

KERNELS = {"hopper": "kernel=hopper,tile=64x16", "portable": "kernel=portable,tile=16x32"}
# On the CPU a few rows have a kernel of their own.
ROWS = (3, 9)


@pytest.fixture(params=KERNELS)
def run(request, backend):
    """backend.run on each of the back end's two kernels in turn, with an f32 result."""

    def run(a, b, epilogue=None, **keywords):
        schedule = ",".join([KERNELS[request.param], keywords.pop("schedule", "split=none")])
        pieces = [a] if backend.on_gpu or request.param == "hopper" else np.split(a, len(a) // 2)
        keywords |= {"schedule": schedule, "out_dtype": "f32"}
        keywords |= {"batch_invariant": not backend.on_gpu and request.param == "hopper"}
        return np.concatenate([backend.run(x, b, epilogue, **keywords) for x in pieces])

    return run


def activations(rng, m, k, dtype="bf16"):
    return data.laid_out(data.normal(rng, (m, k), dtype), multiple=16)


def identity(k, dtype):
    return data.laid_out(np.eye(k).astype(data.DTYPES[dtype]), multiple=16)


# ---- Values ----


def test_a_zero_point_is_subtracted_as_it_is_given(run):
    weights = filled(3, "u4", 128, 3, [0.5], np.uint8([[0, 8, 15]]))
    assert run(data.ones(2, 128), weights).tolist() == [[192, -320, -768]] * 2


@pytest.mark.parametrize("split", ["none", 2])
def test_a_partial_block_gets_its_scale(run, split):
    y = run(data.ones(2, 200), filled(1, "u4", 200, 5, [1, 2]), schedule=f"split={split}")
    assert y.tolist() == [[272] * 5] * 2


@pytest.mark.parametrize(
    ("dtype", "x", "scale"),
    [
        ("f16", -10, 20),
        ("f16", 15, -100),
        ("bf16", -100, 127),
        ("bf16", 126, -127),
        ("bf16", 120, -20),
    ],
)
def test_a_scale_causes_no_overflow_or_underflow(run, dtype, x, scale):
    weights = filled(7, "e2m1", 32, 3)
    weights.scale = np.full((1, 3), 2.0**scale).astype(scaled.SCALE_DTYPES["e8m0"])
    a = data.laid_out(np.full((2, 32), 2.0**x).astype(data.DTYPES[dtype]))
    assert run(a, weights).tolist() == [[6 * 32 * 2.0 ** (x + scale)] * 3] * 2


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("format", "zero"), [("u4", 8), ("u4", 7.3), ("e2m1", 0), ("s8", -128), ("e4m3", 0)]
)
def test_each_weight_is_within_two_roundings(run, backend, rng, dtype, format, zero):
    codes = packed.random_codes(rng, (96, 24), format)
    # Columns lie far apart, and so do the blocks of one. The last block's weights are all zero.
    exponents = rng.uniform(-60, 60, 24) - np.array([[0], [22], [-30]]) * rng.random(24)
    has_no_zero_code = zero % 1 != 0
    codes[64:] = codes[:32] if has_no_zero_code else zero
    weights = Weights(codes, format, np.float32(2**exponents), zero)
    weights.zero = float(np.float32(zero))
    right = weights.values()
    error = abs(run(identity(96, dtype), weights) - right)
    rounding = {"f16": 2**-11, "bf16": 2**-8}[dtype] if backend.on_gpu else 2**-24
    least = 2**-24 * abs(right).max(0)
    assert (error <= 2.01 * rounding * np.maximum(abs(right), least)).all()


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_code_has_its_value(run, dtype, format):
    codes = np.arange(256, dtype=np.uint8) & (15 if format in ("u4", "e2m1") else 255)
    codes = codes.view(packed.CODE_DTYPES[format])
    codes[np.isnan(codes)] = 0
    weights = Weights(np.stack([np.roll(codes, 5 * i)[:128] for i in range(40)], 1), format)
    assert np.array_equal(run(identity(128, dtype), weights), weights.values())


def test_what_is_not_finite_spoils_its_own_column_alone(run):
    weights = filled(1, "e4m3", 256, 4, [1, 1])
    weights.codes[200, 0] = np.nan
    weights.scale[1, 1:3] = np.nan, np.inf
    y = run(data.ones(2, 256), weights)
    assert np.isnan(y[:, :3]).all() and (y[:, 3] == 256).all()


@pytest.mark.parametrize(
    "packing",
    [
        ("u4", (16, 1), "f32", "s64"),
        ("u4", (64, 8), "f64", "bf16"),
        ("u4", (512, 256), "e5m2", -3),
        ("e2m1", (16, 1), "e4m3", "u8"),
        ("s8", (32, 2), "f16", "s8"),
        ("e4m3", (64, 128), "e8m0", 0),
    ],
    ids=str,
)
@pytest.mark.parametrize("kernel", KERNELS)
def test_any_blocks_and_dtypes(backend, rng, packing, kernel):
    k, n = backend.pick((333, 70), (2333, 1070))
    weights = draw(rng, (k, n), *packing, letter=rng.choice(["n", "t"]))
    for m in ROWS:
        backend.check(activations(rng, m, k), weights, schedule=KERNELS[kernel])


@pytest.mark.parametrize(("k", "n"), [(0, 5), (1, 1), (7, 0), (129, 65)])
def test_any_size(backend, rng, k, n):
    weights = draw(rng, (k, n), zero=8)
    for m in (0, 1, 30):
        backend.check(activations(rng, m, k), weights, "acc + 1")
    backend.check(data.normal(rng, k), weights)


@pytest.mark.host
@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_each_instruction_set(backend, isa):
    code = """
        from support import packed
        for format in packed.FORMATS:
            for block, zero in (((16, 1), "u8"), ((128, 2), 0)):
                weights = packed.draw(rng, (2100, 150), format, block, "f32", zero, whole=True)
                for m in (1, 4, 40):
                    a = data.integers(rng, (m, 2100), "f32")
                    assert np.array_equal(backend.run(a, weights, threads=2), a @ weights.values())
    """
    output_of(backend.start_python(code, TILEWRIGHT_CPU_ISA=isa))


# ---- With other features ----


@pytest.mark.parametrize("m", ROWS)
def test_two_bs_with_groups_a_gather_and_reductions(backend, rng, m):
    bs = tuple(draw(rng, (3, 200, 70), "e2m1", (32, 1), "e8m0") for _ in range(2))
    routing = {"offsets": grouped.uneven_ends(rng, 3, 3 * m), "rows": rng.integers(0, 5, 3 * m)}
    backend.check(activations(rng, 5, 200), bs, f"top[n] = max(acc2); {GATED}", **routing)


def test_a_batch_may_share_its_weights_or_its_scales(backend, rng):
    a = data.laid_out(data.normal(rng, (2, 5, 160)), multiple=16)
    backend.check(a, draw(rng, (160, 24)), REDUCTIONS)
    weights = draw(rng, (2, 160, 24))
    weights.scale = weights.scale[:1]
    backend.check(a, weights)


def test_batch_invariance(backend, rng):
    a, weights = activations(rng, 70, 300), draw(rng, (300, 70), zero=8)
    weights.scale = scaled.scales(rng, weights.codes, (128, 1))
    text = "each[m] = sum(acc); acc"
    whole = backend.run(a, weights, text, batch_invariant=True)
    part = backend.run(a[:2], weights, text, batch_invariant=True)
    assert all(data.same_bits(x[:2], y) for x, y in zip(whole, part, strict=True))


def test_a_set_serves_every_size_of_its_coding(backend, rng):
    ranges = {"m": (1, 100), "n": (1, 200), "k": (1, 600)}
    example = activations(rng, 1, 256), draw(rng, (256, 64))
    kernels = backend.call(tw.compile, *example, dynamic=ranges, max_kernels=2)
    for m, n, k in [(100, 200, 512), (1, 3, 77)]:
        backend.check(activations(rng, m, k), draw(rng, (k, n)), kernels=kernels)
    with pytest.raises(tw.ArgumentTypeError, match=r"each 32x1.*compiled for u4.*each 128x1"):
        backend.run(example[0], draw(rng, (256, 64), block=(32, 1)), kernels=kernels)
    with pytest.raises(tw.ArgumentTypeError, match="'b' is not packed"):
        backend.run(example[0], data.ones(256, 64), kernels=kernels)


# ---- Packing and unpacking ----


@pytest.mark.parametrize(
    "packing",
    [
        ("u4", (32, 1), "f16", "u8"),
        ("e2m1", (16, 8), "e8m0", 0),
        ("s8", (512, 1), "f32", "s8"),
        ("e4m3", (128, 128), "bf16", "f32"),
    ],
    ids=str,
)
def test_all_that_was_packed_comes_back(backend, rng, packing):
    weights = draw(rng, (2, 300, 150), *packing)
    weights.scale = scaled.scales(rng, weights.codes, *packing[1:3])
    there = backend.upload(weights)
    right = weights.values().astype(np.float32)
    assert there.shape == right.shape
    assert np.array_equal(there.unpack().fetch(), right)
    assert np.array_equal(there.unpack("bf16").fetch(), right.astype(data.DTYPES["bf16"]))
    for part, given in enumerate((weights.codes, weights.scale, weights.zero), 1):
        if isinstance(given, np.ndarray):
            back = _core.unpack(there, part, given.dtype, given.shape).fetch()
            assert data.same_bits(back, np.ascontiguousarray(given))


@pytest.mark.device
def test_the_cpu_and_the_gpu_pack_alike(backend, rng):
    weights = draw(rng, (200, 70), "u4", (32, 2), "f64", "s32")
    here = tw.pack(weights.codes, "u4", **weights.keywords())
    assert np.array_equal(backend.upload(weights).data.fetch(), here.data)


@pytest.mark.host
@pytest.mark.parametrize("k", [128, 1024])
@pytest.mark.parametrize("block", [(16, 1), (32, 32), (128, 1), (128, 128), (1024, 1)], ids=str)
def test_it_takes_little_more_than_its_bits_and_scales(rng, k, block):
    for format, scale, zero in [
        ("u4", "f16", "u8"),
        ("u4", "f32", 7.5),
        ("e2m1", "e4m3", 0),
        ("s8", "f32", 0),
    ]:
        w = draw(rng, (k, 256), format, block, scale, zero)
        needed = (
            w.codes.size // (1 if format == "s8" else 2)
            + w.scale.nbytes
            + getattr(w.zero, "nbytes", 0)
        )
        assert tw.pack(w.codes, format, **w.keywords()).nbytes <= 1.1 * needed


# ---- Wrong calls ----

CODES = np.zeros((256, 6), np.uint8)
SCALE = np.ones((2, 6), np.float32)


def with_one(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        (
            Weights(CODES, "int3"),
            ValueError,
            "'format' is 'int3', but must be u4, e2m1, s8 or e4m3",
        ),
        (Weights(CODES, "s8"), TypeError, "'codes' is u8, but for the format s8 it must be s8"),
        (Weights(CODES[0], "u4"), ValueError, r"'codes' has shape \(6,\), but must be \(K, N\)"),
        (Weights(with_one(CODES, (130, 4), 16), "u4"), ValueError, "'codes'.* range, in column 4"),
        (Weights(CODES, "u4", CODES[:2]), TypeError, "'scale' is u8, but a scale has a float"),
        (Weights(CODES, "u4", np.ones((32, 6))), ValueError, r"shape \(2, 6\).* 16 or more along"),
        (Weights(CODES, "u4", SCALE, block=(8, 1)), ValueError, r"'block' is \(8, 1\)"),
        (Weights(CODES, "u4", SCALE, block=(64, 1)), ValueError, r"need the shape \(4, 6\)"),
        (Weights(CODES, "u4", SCALE, CODES[:1]), ValueError, "'zero' has shape.*of 'scale'"),
        (Weights(CODES, "u4", SCALE, np.full((2, 6), -1)), ValueError, "'zero'.*from 0 to 255"),
        (Weights(CODES, "u4", None, CODES[:2]), TypeError, "'scale' is missing"),
        (Weights(CODES, "u4", SCALE, "eight"), TypeError, "'zero' must be a number or an array"),
    ],
)
def test_wrong_weights_are_named(backend, weights, error, message):
    with pytest.raises(error, match=message) as raised:
        backend.upload(weights)
    assert isinstance(raised.value, tw.Error)


def test_what_does_not_go_with_packed_weights(backend):
    x, weights = data.ones(4, 256), Weights(CODES, "u4", SCALE)
    for a, b, keywords, message in [
        (
            data.ones(4, 256, dtype="e4m3"),
            weights,
            {},
            "beside a packed 'b' it must be f16 or bf16",
        ),
        (x[:, :100], weights, {}, r"'b' has shape \(256, 6\): their inner sizes"),
        (weights, data.ones(6, 4), {}, "'a' is a packed weight, which only a B can be"),
        (x, (weights, data.ones(256, 6)), {"epilogue": GATED}, "both must be packed"),
        (x, weights, {"b_scale": SCALE}, "'b' is packed with its own scales"),
        (x, weights, {"a_scale": SCALE[:1, :1]}, "'a_scale' cannot go with a packed 'b'"),
        (x, weights, {"offsets": np.int32([256])}, "'offsets' would cut its K"),
    ]:
        with pytest.raises(tw.Error, match=message):
            backend.run(a, b, keywords.pop("epilogue", None), **keywords)
    with pytest.raises(tw.ArgumentTypeError, match="on a GPU a packed 'b' needs it to be f16"):
        backend.call(tw.explain, data.ones(4, 256, dtype="f32"), weights, arch="sm_90a")


@pytest.mark.host
def test_a_packed_weight_cannot_be_forged_or_stored():
    x, weights = np.ones((1, 256), np.float32), tw.pack(CODES, "u4", scale=SCALE)
    for forged in [
        tw.Packed(weights.data[:-16], weights.coding, weights.shape),
        tw.Packed(weights.data, weights.coding, (256, 65)),
        tw.Packed(weights.data, weights.coding & ~(31 << 2), weights.shape),
        tw.Packed(weights, weights.coding, weights.shape),
    ]:
        with pytest.raises(tw.Error, match=r"'b' (is not a packed|must hold)"):
            tw.matmul(x, forged)
    shifted = data.laid_out(weights.data, offset=8)
    with pytest.raises(tw.ArgumentValueError, match="aligned to 16 bytes"):
        tw.matmul(x, tw.Packed(shifted, weights.coding, weights.shape))
    with pytest.raises(TypeError, match="private to this version"):
        pickle.dumps(weights)
