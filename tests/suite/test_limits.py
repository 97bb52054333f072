"""The largest legal epilogues give right answers. bench.compile_time says how soon they compile."""

import numpy as np
import pytest

import tilewright as tw
from bench import recipes
from support import data, reference

M, N, K = 20, 24, 8
TEXTS = {
    "deep": recipes.deepest_text(),
    "deep-in-a-row": recipes.deepest_text("x0[m]"),
    "deep-in-a-column": recipes.deepest_text("x0[n]"),
    "deep-in-a-scalar": recipes.deepest_text("x0"),
    "wide": recipes.widest_text(),
}
# What 1,024 functions may add up to, where each is approximated for a 16-bit output.
NARROW_ERROR = 2.0**-9


def check(backend, rng, name, dtype, out_dtype, **options):
    low, high = (-1, 1) if name == "wide" else (8, 20)

    def new(shape, dtype):
        return rng.uniform(low, high, shape).astype(data.DTYPES[dtype])

    a, b = (rng.uniform(1, 1.5, shape).astype(data.DTYPES[dtype]) for shape in ((M, K), (K, N)))
    operands = recipes.operands_of(TEXTS[name], new, M, N)
    results = backend.run(a, b, TEXTS[name], out_dtype=out_dtype, **operands, **options)
    results = results if isinstance(results, tuple) else (results,)
    # A last place of bf16 for each function would add up to anything, so this asks for far less.
    wanted = reference.expected(
        a, b, TEXTS[name], **operands, out_dtype=dtype.replace("bf16", "f32")
    )
    for actual, (output, _, bounds) in zip(results, wanted, strict=True):
        assert np.all(bounds.high - bounds.low < 0.01 * (1 + bounds.magnitude()))
        if out_dtype == "bf16":
            bounds = bounds.widened(NARROW_ERROR, NARROW_ERROR)
        stored = data.NAMES[actual.dtype]
        reference.assert_within(output, actual, stored, bounds.cast(stored))


@pytest.mark.host
@pytest.mark.parametrize("name", ["deep", "wide"])
def test_one_more_operation_is_refused(name):
    a = np.ones((2, 2), np.float32)
    with pytest.raises(tw.ArgumentValueError, match="too many operations"):
        tw.matmul(a, a, f"{TEXTS[name]} * 3")


@pytest.mark.parametrize(("dtype", "out"), [("bf16", "bf16"), ("bf16", "f32"), ("f64", "f64")])
def test_every_limit_at_once(backend, rng, dtype, out):
    for schedule in backend.pick([None], [None, "kernel=portable", "tile=64x64,swap=0"]):
        check(backend, rng, "wide", dtype, out, schedule=schedule)


@pytest.mark.parametrize(
    ("name", "out"),
    [
        ("deep", "bf16"),
        ("deep-in-a-row", "f32"),
        ("deep-in-a-column", "bf16"),
        ("deep-in-a-scalar", "f32"),
    ],
)
def test_the_longest_chain(backend, rng, name, out):
    for schedule in backend.pick([None], [None, "tile=128x256,swap=0"]):
        check(backend, rng, name, "bf16", out, schedule=schedule)
