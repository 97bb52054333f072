"""precision="split": f32 products on the tensor cores, with about f32's error."""

import json

import numpy as np
import pytest

import tilewright as tw
from support import data, grouped

pytestmark = pytest.mark.unforced

SHORTEST_K = 192


def product(backend, a, b, epilogue=None, **keywords):
    """On a GPU, by limbs even where true f32 would be quicker."""
    forced = {} if backend.name == "cpu" else {"schedule": "kernel=hopper"}
    return backend.run(a, b, epilogue, precision="split", **forced | keywords)


def draw(rng, kind, shape, is_a):
    x = rng.standard_normal(shape)
    if kind == "positive":
        x = 1 + rng.random(shape)
    elif kind == "cancelling":
        signs = 1 if is_a else (-1) ** np.arange(shape[0])[:, None]
        x = (1 + x / 1000) * signs
    elif kind == "wide":
        x = np.sign(x) * 2.0 ** rng.uniform(-40, 40, shape) * 2.0 ** (60 if is_a else -60)
    return x.astype(np.float32)


@pytest.mark.parametrize("kind", ["normal", "positive", "cancelling", "wide"])
@pytest.mark.parametrize(("layout", "k"), [("nt", SHORTEST_K), ("tn", 1001)])
def test_the_error_is_within_its_bound(backend, rng, kind, layout, k):
    a = data.laid_out(draw(rng, kind, (70, k), True), layout[0])
    b = data.laid_out(draw(rng, kind, (k, 37), False), layout[1])
    x, y = a.astype(np.float64), b.astype(np.float64)
    assert (abs(product(backend, a, b) - x @ y) < 4 * k**0.5 * 2**-24 * abs(x) @ abs(y)).all()


@pytest.mark.real_gpu
@pytest.mark.parametrize("kind", ["normal", "positive", "cancelling", "wide"])
def test_the_error_is_no_larger_than_that_of_true_f32(backend, rng, kind):
    """The emulator does not cut sums short as the tensor cores do. `-s` prints the errors."""
    for k in (SHORTEST_K, 768, 4096):
        a, b = draw(rng, kind, (1024, k), True), draw(rng, kind, (k, 1024), False)
        x, y = a.astype(np.float64), b.astype(np.float64)
        results = product(backend, a, b), backend.run(a, b, schedule="split=none,groups=1")
        errors = (np.array(results) - x @ y) / (abs(x) @ abs(y)) * 2**24
        ours, true = np.sqrt(np.mean(errors**2, (1, 2)))
        print(f"{kind}, K = {k}: {ours:.3f}, and {true:.3f} in true f32")
        assert ours < true


def test_each_of_the_six_products_counts(backend, rng):
    full = rng.integers(2**23, 2**24, 40)
    half = rng.integers(2**11, 2**12, 40)
    for x, y in ((full, np.ones(40)), (np.ones(40), full), (half, half)):
        a, b = np.zeros((40, SHORTEST_K), np.float32), np.zeros((SHORTEST_K, 40), np.float32)
        a[:, 37], b[37] = x, y
        assert np.array_equal(product(backend, a, b), np.outer(x, y))


def test_special_values_come_out_as_in_f32(backend):
    bits = np.array([0x7F800001, 0xFFFFFFFF, 1], np.uint32).view(np.float32)
    values = [0, 1, -2, 1 + 2**-20, 1 - 2**-20, np.inf, -np.inf, *bits]
    a = np.zeros((len(values) + 1, SHORTEST_K), np.float32)
    a[:, 5] = np.array([*values, np.finfo(np.float32).max], np.float32)
    b = a[:-1].T.copy()
    b[5, 1:4] /= 4
    with np.errstate(all="ignore"):
        expected = a[:, 5:6] * b[5]
    actual = product(backend, a, b)
    # The least subnormal is outside the bound, so only infinity's product with it must be right.
    is_promised = ~np.isfinite(expected) | ((a[:, 5:6] != bits[2]) & (b[5] != bits[2]))
    np.testing.assert_allclose(actual[is_promised], expected[is_promised], 2**-21)


def test_two_bs_a_batch_and_groups(backend, rng):
    def needs_two_limbs(*shape):
        return rng.integers(-(2**13), 2**13, shape).astype(np.float32)

    b, b2 = (data.integers(rng, (3, 194, 40), "f32") for _ in range(2))
    a = needs_two_limbs(3, 50, 194)
    assert np.array_equal(product(backend, a, (b, b2), "acc - acc2"), a @ b - a @ b2)
    offsets = np.array([20, 20, 150], np.int32)
    rows = a.reshape(150, 194)
    expected = [rows[start:end] @ b[i] for i, (start, end) in enumerate(grouped.spans(offsets))]
    assert np.array_equal(product(backend, rows, b, offsets=offsets), np.concatenate(expected))


@pytest.mark.host
@pytest.mark.parametrize(
    ("k", "keywords", "splits"),
    [
        (2048, {}, True),
        (SHORTEST_K, {}, True),
        (SHORTEST_K - 1, {}, False),
        (2048, {"workspace_limit": 0}, False),
        (2048, {"batch_invariant": True}, False),
        (2048, {"arch": "sm_80"}, False),
        (2048, {"precision": "f32"}, False),
    ],
)
def test_elsewhere_it_is_true_f32(k, keywords, splits):
    a = np.empty((2048, k), np.float32)
    options = {"precision": "split", "arch": "sm_90a", "format": "json"} | keywords
    kernel = json.loads(tw.explain(a, a.T, **options))["kernel"]
    assert ("_bf16x6_" if splits else "_f32_") in kernel
