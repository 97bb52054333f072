"""Plain products: every dtype and layout, edges, batches and broadcasting."""

import numpy as np
import pytest

from support import data, generate


@pytest.mark.parametrize("layout", data.LAYOUTS)
@pytest.mark.parametrize("dtype", data.INPUT_DTYPES)
def test_dtypes_and_layouts(backend, rng, dtype, layout):
    backend.check(*data.factors(rng, 200, 176, 328, dtype, layout))


@pytest.mark.parametrize("out_dtype", data.DTYPES)
def test_result_dtypes(backend, rng, out_dtype):
    backend.check(*data.factors(rng, 200, 176, 328), out_dtype=out_dtype)


@pytest.mark.parametrize(("a_dtype", "b_dtype"), [("e4m3", "e5m2"), ("e5m2", "e4m3")])
def test_mixed_fp8(backend, rng, a_dtype, b_dtype):
    a = data.normal(rng, (200, 320), a_dtype)
    w = data.normal(rng, (176, 320), b_dtype)
    backend.check(a, w.T)


@pytest.mark.parametrize("fast_accum", [False, True])
def test_deep_fp8(backend, rng, fast_accum):
    backend.check(*data.factors(rng, 64, 96, 4096, "e4m3"), out_dtype="f32", fast_accum=fast_accum)


@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_tf32(backend, rng, layout):
    backend.check(*data.factors(rng, 200, 176, 328, "f32", layout), precision="tf32")


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_column_major_result(backend, rng, dtype):
    backend.check(*data.factors(rng, 200, 176, 328), out=data.output((200, 176), dtype, "t"))


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (1, 300, 520), (300, 1, 520), (9, 1000, 72), (257, 255, 1), (64, 64, 9000)]
)
def test_extreme_proportions(backend, rng, sizes):
    backend.check(*data.factors(rng, *sizes))


def test_random_shapes_with_the_planner(backend, rng):
    for _ in range(backend.pick(6, 24)):
        m, n, k = (generate.size(rng, backend.pick(400, 1200)) for _ in range(3))
        backend.check(*data.factors(rng, m, n, k))


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64", "e4m3", "s8"])
def test_unaligned_dtypes(backend, rng, dtype):
    backend.check(*data.factors(rng, 67, 131, 93, dtype, "nn", multiple=1))


BROADCASTS = [
    ((3,), (3,)),
    ((3,), ()),
    ((), (3,)),
    ((1,), (3,)),
    ((2, 3), (2, 3)),
    ((2, 1), (1, 3)),
    ((2, 1, 3), (2, 1)),
    ((2, 1, 2, 1, 2), (1, 2, 1, 2, 1)),
    ((1, 1), (1,)),
]


def test_batches_broadcast_as_in_numpy(backend, rng):
    for a_batch, b_batch in BROADCASTS:
        a = data.normal(rng, (*a_batch, 72, 40))
        w = data.normal(rng, (*b_batch, 56, 40))
        backend.check(a, w.swapaxes(-1, -2))


def test_vectors_lose_their_dimension(backend, rng):
    for a_shape, b_shape in [((40,), (40, 24)), ((24, 40), (40,)), ((40,), (40,))]:
        backend.check(data.normal(rng, a_shape), data.normal(rng, b_shape))
    backend.check(data.normal(rng, (40,)), data.normal(rng, (3, 40, 24)))


def test_attention_views(backend, rng):
    q, k = (data.normal(rng, (2, 72, 3, 64)).transpose(0, 2, 1, 3) for _ in range(2))
    scores = backend.check(q, k.swapaxes(-1, -2))
    out = data.poisoned((2, 72, 3, 64), "bf16").transpose(0, 2, 1, 3)
    backend.check(scores, k, out=out)


def test_many_small_matrices(backend, rng):
    backend.check(*data.factors(rng, 32, 32, 32, layout="nn", batch=(backend.pick(100, 3000),)))


def test_more_batches_than_a_grid_dimension_holds(backend, rng):
    count = 300 if backend.name == "emulator" else 65536
    backend.check(*data.factors(rng, 2, 2, 2, layout="nn", batch=(count,), multiple=1))


def test_integer_sums_are_exact_beyond_f32(backend):
    a = np.full((200, 2064), 127, np.int8)
    w = np.full((176, 2064), -127, np.int8)
    w[:, 0] = 2
    exact = -127 * 127 * 2063 + 254
    assert exact != int(np.float32(exact))
    assert (backend.run(a, w.T) == exact).all()
