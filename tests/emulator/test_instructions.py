"""Instructions give the values that PTX defines, computed here another way with NumPy."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from standin import MAP_TFLOAT32, Buffer, enter_context, run, tensor_map

DTYPES = {
    "BF16": ml_dtypes.bfloat16,
    "F16": np.float16,
    "F32": np.float32,
    "E4M3": ml_dtypes.float8_e4m3fn,
    "E5M2": ml_dtypes.float8_e5m2,
    "S8": np.int8,
}
SPANS = [16, 32, 64, 128]
DESCRIPTOR_SWIZZLES = {16: 0, 128: 1, 64: 2, 32: 3}

COPY_IN = """
    for (u32 i = t; i < {bytes}; i += {threads}) shared_store(s + i, global_load(p->in + i, 1), 1);
    fence_async_proxy();
    sync_block();"""
LOAD_AND_COPY_OUT = """
    if (t == 0) {{
        barrier_init(s + 16376, 1);
        fence_barrier_init();
        barrier_arrive_expect(s + 16376, {bytes});
    }}
    sync_cluster();
    if (t == 0 && cta == 0) tma_multicast(s, &p->map, {start}, s + 16376, 0, {ranks});
    barrier_wait(s + 16376, 0);
    for (u32 i = t; i < {bytes}; i += 32)
        global_store(p->out + cta * {bytes} + i, shared_load(s + i, 1), 1);"""


def swizzle(offsets, span):
    return offsets ^ (offsets >> 7 & span // 16 - 1) << 4


def swizzled_image(box, span):
    flat = np.ascontiguousarray(box).view(np.uint8).ravel()
    return flat[swizzle(np.arange(flat.size), span)]


def load_box(encoded, start, size, ctas=1):
    out = Buffer(np.zeros((ctas, size), np.uint8))
    body = LOAD_AND_COPY_OUT.format(bytes=size, start=start, ranks=2**ctas - 1)
    run(body, encoded=encoded, out=out, ctas=ctas, cluster=ctas)
    return out.get()


@pytest.mark.parametrize("span", SPANS)
def test_load_swizzles_fills_and_multicasts(span):
    matrix = np.arange(1, 12 * 16 + 1, dtype=np.uint16).reshape(12, 16)
    buffer = Buffer(matrix)
    encoded = tensor_map(buffer, (span // 2, 16), span=span, extents=(13, 12))
    box = np.pad(matrix[:, 8:13], ((2, 2), (0, span // 2 - 5)))
    for image in load_box(encoded, "8, -2, 0", box.nbytes, ctas=2):
        np.testing.assert_array_equal(image, swizzled_image(box, span))


def test_load_of_rank_five():
    tensor = np.arange(2 * 3 * 4 * 5 * 4, dtype=np.uint32).reshape(2, 3, 4, 5, 4)
    buffer = Buffer(tensor)
    image = load_box(tensor_map(buffer, (4, 2, 2, 1, 1)), "0, 3, (int[]){1, 2, 1}", 64)
    np.testing.assert_array_equal(image.view(np.uint32).ravel(), tensor[1, 2, 1:3, 3:5].ravel())


def test_load_rounds_to_tf32():
    buffer = Buffer(np.array([[1024.25, 1024.75, -1025.75, np.inf]], np.float32))
    image = load_box(tensor_map(buffer, (4, 1), kind=MAP_TFLOAT32), "0, 0, 0", 16)
    assert image.view(np.float32).tolist() == [[1024, 1025, -1026, np.inf]]


def test_store_clips_in_units_of_16_bytes():
    box = np.arange(1, 8 * 32 + 1, dtype=np.uint16).reshape(8, 32)
    out = Buffer(np.zeros((8, 32), np.uint16))
    store = """if (t == 0) {
        tma_store(&p->map, 0, 1, 0, s, 0); tma_store_commit(); tma_store_wait(0);
    }"""
    run(
        COPY_IN.format(bytes=box.nbytes, threads=32) + store,
        encoded=tensor_map(out, (32, 8), span=64, extents=(11, 6)),
        inputs=Buffer(swizzled_image(box, 64)),
        out=out,
    )
    np.testing.assert_array_equal(out.get(), np.pad(box[:5, :16], ((1, 2), (0, 16))))


def place_operand(image, start, matrix, mn_major, span):
    """Lays out a matrix of (M or N, K) in `image`, and returns its descriptor."""
    size = matrix.itemsize
    r, k = np.indices(matrix.shape)
    if span == 16:
        leading, stride = 128, 256
        along, across = (r, k) if mn_major else (k, r)
        k_block = k // 8 if mn_major else k * size // 16
        offsets = along * size % 16 + across % 8 * 16 + r // 8 * stride + k_block * leading
    elif mn_major:
        leading, stride = 16 * span, 8 * span
        offsets = r * size % span + r * size // span * leading + k * span
    else:
        leading, stride = 16, 8 * span
        offsets = r * span + k * size
    image.view(matrix.dtype)[swizzle(start + offsets, span) // size] = matrix
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | DESCRIPTOR_SWIZZLES[span] << 62


def multiply_twice(a, b, names, mn_major=(0, 0), span=128, wait=0):
    n = len(b)
    image = np.zeros(16384, np.uint8)
    a_descriptor = place_operand(image, 0, a, mn_major[0], span)
    b_descriptor = place_operand(image, 8192, b, mn_major[1], span)
    constants = f"""enum {{ LIMBS = 0, MMA_N = {n}, A_DTYPE = {names[0]}, B_DTYPE = {names[1]},
                            A_MN_MAJOR = {mn_major[0]}, B_MN_MAJOR = {mn_major[1]} }};"""
    body = f"""
        u32 acc[MMA_N / 2];
        wgmma_fence();
        for (int i = 0; i < 2; i++)
            wgmma(acc, {a_descriptor}U + s / 16, {b_descriptor}U + s / 16, i);
        wgmma_commit();
        wgmma_wait({wait});
        for (u32 i = 0; i < MMA_N / 2; i++) {{
            u32 row = t / 32 * 16 + t % 32 / 4 + (i & 2) * 4;
            u32 column = i / 4 * 8 + t % 4 * 2 + i % 2;
            global_store(p->out + 4 * (row * MMA_N + column), acc[i], 4);
        }}
        wgmma_wait(0);"""
    out = Buffer(np.zeros((64, n), np.int32 if names[0] == "S8" else np.float32))
    body = COPY_IN.format(bytes=image.size, threads=128) + body
    run(body, threads=128, constants=constants, inputs=Buffer(image), out=out)
    return out.get()


def small_integers(rows, name):
    dtype = np.dtype(DTYPES[name])
    return np.random.default_rng(rows).integers(-4, 5, (rows, 32 // dtype.itemsize)).astype(dtype)


@pytest.mark.parametrize(
    ("names", "mn_major", "span"),
    [(("BF16", "BF16"), major, span) for major in [(0, 1), (1, 0)] for span in SPANS]
    + [((name, name), (0, 0), 128) for name in ["F16", "F32", "S8"]]
    + [(("E4M3", "E5M2"), (0, 0), 64)],
)
def test_wgmma(names, mn_major, span):
    a = small_integers(64, names[0])
    b = small_integers(48, names[1])
    expected = 2 * a.astype(float) @ b.astype(float).T
    np.testing.assert_array_equal(multiply_twice(a, b, names, mn_major, span), expected)


def test_accumulators_in_flight_are_poison():
    a = small_integers(64, "BF16")
    assert np.isnan(multiply_twice(a, a[:8], ("BF16", "BF16"), wait=1)).all()


def test_wgmma_truncates_to_tf32():
    a = np.full((64, 8), 1024.75, np.float32)
    assert (multiply_twice(a, np.eye(8, dtype=np.float32), ("F32", "F32")) == 2048).all()


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("count", [2, 4])
def test_stmatrix(count, transposed):
    body = f"""
        u32 pairs[4];
        for (u32 j = 0; j < 4; j++) pairs[j] = (64 * j + 2 * t) * 0x10001 + 0x10000;
        store_matrices(s + 16 * t, pairs, {count}, {transposed});
        sync_warp();
        for (u32 i = 8 * t; i < 512; i += 256)
            global_store(p->out + i, shared_load(s + i, 8), 8);"""
    out = Buffer(np.zeros((4, 8, 8), np.uint16))
    run(body, out=out)
    expected = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    expected[count:] = 0xFFFF  # poison
    np.testing.assert_array_equal(out.get(), expected.swapaxes(1, 2) if transposed else expected)


def apply(expression, values):
    """Evaluates an expression of the float `x` that gives 32 bits."""
    body = f"""
        for (u32 i = 4 * t; i < {values.nbytes}; i += 128) {{
            float x = f32_from_bits((u32)global_load(p->in + i, 4));
            global_store(p->out + i, {expression}, 4);
        }}"""
    out = Buffer(np.zeros(values.size, np.uint32))
    run(body, inputs=Buffer(values), out=out)
    return out.get()


@pytest.mark.parametrize("name", ["BF16", "F16", "E4M3", "E5M2"])
def test_conversions(name):
    dtype = np.dtype(DTYPES[name])
    ties = np.arange(1 << 20, dtype=np.uint32)[::2] << 12
    values = np.concatenate([ties, ties + 1, ties + 0x1000]).view(np.float32)
    limit = float(ml_dtypes.finfo(dtype).max) if dtype.itemsize == 1 else np.inf
    packed = apply(f"pack_{name.lower()}(x, 0)", values).astype(f"u{dtype.itemsize}")
    with np.errstate(all="ignore"):
        expected = np.clip(values, -limit, limit).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(packed.view(dtype).astype(np.float32), expected)


def test_every_f16_decodes():
    codes = np.arange(1 << 16, dtype=np.uint32)
    values = apply("f32_bits(f16_value(f32_bits(x)))", codes.view(np.float32)).view(np.float32)
    np.testing.assert_array_equal(values, codes.astype(np.uint16).view(np.float16))


@pytest.mark.parametrize(
    ("call", "exact", "ulps"),
    [
        ("approx_exp2(x)", np.exp2, 2),
        ("approx_reciprocal(x)", np.reciprocal, 1),
        ("approx_log2(x)", np.log2, 2),
        ("approx_sqrt(x)", np.sqrt, 1),
        ("approx_rsqrt(x)", lambda x: x**-0.5, 1),
        ("approx_divide(x, 3)", lambda x: x / 3, 2),
    ],
)
def test_approximations_use_up_their_error(call, exact, ulps):
    values = np.linspace(2, 60, 4096, dtype=np.float32)
    results = apply(f"f32_bits({call})", values).view(np.float32)
    errors = abs(results - exact(values.astype(float))) / np.spacing(results)
    assert 0.75 * ulps < errors.max() <= ulps


def order_of_threads():
    body = """
        if (t == 0) shared_store(s, 0, 4);
        sync_block();
        u64 turn = shared_load(s, 4);
        shared_store(s, turn + 1, 4);
        global_store(p->out + turn, t, 1);"""
    out = Buffer(np.zeros(128, np.uint8))
    run(body, threads=128, out=out)
    return tuple(out.get())


def test_the_seed_decides_the_order(monkeypatch):
    orders = []
    for seed in "121":
        monkeypatch.setenv("TILEWRIGHT_EMULATOR_SEED", seed)
        orders.append(order_of_threads())
    assert orders[0] == orders[2] != orders[1]


def test_any_host_thread_may_launch():
    def launch(_):
        enter_context()
        return sorted(order_of_threads())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch, range(16))) == [list(range(128))] * 16
