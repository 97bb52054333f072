"""The suite's own equipment must catch what it is there to catch."""

import numpy as np
import pytest

from support import data, intervals, reference

pytestmark = pytest.mark.host


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "e4m3", "e5m2"])
def test_rounding_agrees_with_numpy_in_range(rng, dtype):
    ties = np.arange(-4096, 4096) / 512
    values = np.concatenate([ties, rng.standard_normal(4096) * np.geomspace(1e-9, 50, 4096)])
    values = values.astype(np.float32)
    expected = values.astype(data.DTYPES[dtype]).astype(np.float64)
    assert np.array_equal(intervals.rounded(values, dtype), expected)


def test_subtle_faults_are_outside_the_bounds(rng):
    a, b = data.factors(rng, 64, 64, 4096)
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    exact = wide_a @ wide_b
    half = wide_a[:, :2048] @ wide_b[:2048]
    reference.assert_matches(exact.astype(a.dtype), a, b)
    faults = {
        "a lost term": exact - np.outer(wide_a[:, 0], wide_b[0]),
        "a rounded partial sum": exact - half + intervals.rounded(half, "bf16"),
        "truncation": (exact.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32),
        "one NaN": np.where(exact == exact.max(), np.nan, exact),
    }
    for fault in faults.values():
        with pytest.raises(AssertionError, match="wrong"):
            reference.assert_matches(fault.astype(a.dtype), a, b)


def test_the_two_gelus_are_told_apart(backend, rng):
    a, b = data.factors(rng, 64, 64, 8)
    with pytest.raises(AssertionError, match="wrong"):
        reference.assert_matches(backend.run(a, b, "gelu_tanh(acc)"), a, b, "gelu(acc)")


@pytest.mark.parametrize("offset", [-1, 10, 3 * 32 + 10])
def test_a_stray_byte_is_noticed(backend, offset):
    out = backend.upload(data.output((4, 5)), guarded=True)
    backend.arrays.memory.write(out.address + out.start + offset, np.zeros(1, np.uint8))
    with pytest.raises(AssertionError, match="outside"):
        out.fetch()
