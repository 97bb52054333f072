"""Indices as values, the reductions that keep two numbers, and epilogues with no main result."""

import numpy as np
import pytest

import tilewright as tw
from support import data, forcing
from support.data import ones

# Each reduces c alone, so a test chooses the terms.
BY_ROW = "best[m] = argmax(c[m,n]); lse[m] = logsumexp(c[m,n]); least[m] = min(c[m,n])"
BY_COLUMN = BY_ROW.replace("[m] =", "[n] =")
INDICES = "where(n <= m, acc, 1000 * m + n)"


def reduce(backend, text, c, **keywords):
    m, n = c.shape
    dtype = data.NAMES[c.dtype]
    return backend.run(ones(m, 8, dtype=dtype), ones(8, n, dtype=dtype), text, c=c, **keywords)


def exact_logsumexp(x, axis):
    with np.errstate(invalid="ignore"):
        return np.logaddexp.reduce(x.astype(np.float64), axis, initial=-np.inf)


# ---- Indices ----


@pytest.mark.parametrize(
    "schedule",
    [None, "tile=128x192", "tile=64x24,swap=1", "kernel=portable,split=2,fixup=kernel"],
)
def test_indices_count_within_a_batch_entry(backend, rng, schedule):
    if schedule and not (backend.on_gpu and forcing.allows(schedule)):
        pytest.skip("a schedule is for a GPU")
    # With one B for all, this batch would otherwise run as one tall matrix.
    a, b = data.factors(rng, 130, 300, 256, batch=(2,), values=data.integers)
    result = backend.run(a, b[0], INDICES, out_dtype="f32", schedule=schedule)
    m, n = np.ogrid[:130, :300]
    assert np.array_equal(result, np.where(n <= m, a.astype("f") @ b[0].astype("f"), 1000 * m + n))


@pytest.mark.host
@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize(("m", "n", "letter"), [(700, 900, "n"), (900, 3, "n"), (300, 200, "t")])
def test_indices_and_choices_across_the_cpus_blocks(rng, dtype, m, n, letter):
    a, b = data.factors(rng, m, n, 40, dtype, values=data.integers)
    text = f"row[m] = argmax(acc); column[n] = argmax(acc); all[] = logsumexp(acc); {INDICES}"
    out = data.output((m, n), dtype, letter)
    _, row, column, total = tw.matmul(a, b, text, out=out, threads=3)
    acc, (rows, columns) = a @ b, np.ogrid[:m, :n]
    assert np.array_equal(out, np.where(columns <= rows, acc, 1000 * rows + columns))
    assert np.array_equal(row, acc.argmax(1)) and np.array_equal(column, acc.argmax(0))
    np.testing.assert_allclose(total, exact_logsumexp(acc, None), 1e-7 if dtype == "f32" else 1e-12)


def test_m_counts_over_all_groups(backend, rng):
    a, b = data.factors(rng, 70, 24, 32, batch=(4,), values=data.integers)
    ends = np.int32([5, 5, 41, 66])
    text = "first[n] = argmax(acc); best[m] = argmax(acc); lse[n] = logsumexp(acc); m + 0 * acc"
    rows, first, best, lse = backend.run(a[0], b, text, offsets=ends, out_dtype="f32")
    assert np.array_equal(rows[:, 0], [*range(66), 0, 0, 0, 0])
    assert np.all(first[1] == -1) and np.all(lse[1] == -np.inf)
    for group, start in ((0, 0), (2, 5), (3, 41)):
        acc = a[0, start : ends[group]].astype("f") @ b[group].astype("f")
        assert np.array_equal(first[group], start + acc.argmax(0))
        assert np.array_equal(best[start : ends[group]], acc.argmax(1))
        np.testing.assert_allclose(lse[group], exact_logsumexp(acc, 0), 1e-6, 1e-6)


@pytest.mark.host
@pytest.mark.parametrize(
    ("text", "size"), [("acc + m", "m"), ("acc + n", "n"), ("r[m] = argmax(acc)", "n")]
)
def test_an_index_that_f32_cannot_hold_is_refused(text, size):
    def explain(m=1, n=1):
        a, b = (np.broadcast_to(np.float32(1), shape) for shape in ((m, 1), (1, n)))
        return tw.explain(a, b, text)

    explain(**{size: 2**24, "mn".replace(size, ""): 2**24 + 1})
    message = rf"{size.upper()} is 16777217, but may be 2\^24 at most"
    with pytest.raises(tw.ArgumentValueError, match=message):
        explain(**{size: 2**24 + 1})
    with pytest.raises(tw.ArgumentValueError, match=message):
        tw.compile(np.ones((1, 1), "f"), np.ones((1, 1), "f"), text, dynamic={size: (1, 2**24 + 1)})


# ---- Reductions ----


def hard_rows(rng, n, dtype):
    """Ties and special values, far enough apart to lie in other lanes, slabs and tiles."""
    c = rng.integers(-3, 4, (12, n)).astype(np.float64)
    c[1] = -np.inf
    c[2] = -5 - np.arange(n) % 7  # a zero from past the edge would win
    c[3] = 5 + np.arange(n) % 7  # or would be the least
    c[4, [n - 1, 70, 71]] = np.nan
    c[5, [n - 1, 9]] = np.inf
    c[6, 3], c[6, n - 2] = np.inf, np.nan
    c[7, :-1] = -np.inf
    c[8] += 30000  # exp would overflow
    c[9] -= 30000  # or give 0
    c[10] = 0.0
    c[10, :2] = -0.0
    return c.astype(data.DTYPES[dtype])


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("axis", [1, 0], ids=["rows", "columns"])
def test_ties_and_special_values(backend, rng, dtype, axis):
    c = hard_rows(rng, backend.pick(333, 70001), dtype)
    c = c if axis == 1 else np.ascontiguousarray(c.T)
    best, lse, least = reduce(backend, BY_ROW if axis == 1 else BY_COLUMN, c)
    assert (best.dtype, lse.dtype, least.dtype) == (np.int32, c.dtype, c.dtype)
    assert np.array_equal(best, c.argmax(axis))
    assert np.array_equal(least, c.min(axis), equal_nan=True)
    np.testing.assert_allclose(lse, exact_logsumexp(c, axis), 4e-7 if dtype == "f32" else 1e-12)


def test_reductions_of_nothing(backend):
    best, lse, least = reduce(backend, BY_ROW, np.ones((3, 0), "f"))
    assert (best.tolist(), lse.tolist(), least.tolist()) == ([-1] * 3, [-np.inf] * 3, [np.inf] * 3)


def test_logsumexp_and_min_may_run_over_a_batch(backend, rng):
    a, b = data.factors(rng, 40, 50, 32, batch=(3,))
    text = "lse[m] = logsumexp(acc); all[] = logsumexp(acc); least[n] = min(acc)"
    backend.check(a, b, text, lse=data.poisoned((40,), "f32"), least=data.poisoned((1, 50), "bf16"))


@pytest.mark.host
@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("r[] = argmax(acc)", {}, r"column 7: .* store it as 'r\[m\]' or 'r\[n\]'"),
        ("r[m] = bf16(argmax(acc))", {}, "'r' is bf16, but an argmax is stored as s32"),
        ("r[m] = argmax(acc)", {"r": np.zeros(4, "i")}, r"must have shape \(2, 4\)$"),
        ("r[m] = min(acc)", {"out_dtype": "f32"}, "'out_dtype' is for the main result"),
        ("r[m] = min(acc)", {"out": np.zeros((2, 4, 4), "f")}, "'out' is for the main result"),
        ("r[m] = min(acc); t = 1", {}, "there is no main result"),
        ("m = 1; acc", {}, "'m' is reserved"),
        ("n[m]", {}, "'n' takes no indices"),
    ],
)
def test_mistakes(text, keywords, message):
    with pytest.raises(tw.Error, match=message):
        tw.matmul(np.ones((2, 4, 4), "f"), np.ones((4, 4), "f"), text, **keywords)


# ---- No main result ----


@pytest.mark.parametrize("k", [48, 0])
def test_stored_matrices_alone_come_in_a_tuple(backend, rng, k):
    a, b = data.factors(rng, 40, 56, k)
    (y,) = backend.check(a, b, "y[m,n] = acc + n")
    assert y.dtype == a.dtype


def test_one_set_of_kernels_chooses_at_every_size(backend, rng):
    text, (a, b) = "best[m] = argmax(acc)", data.factors(rng, 90, 200, 32, values=data.integers)
    kernels = backend.call(tw.compile, a, b, text, dynamic={"m": (0, 90)}, max_kernels=1)
    for m in (0, 1, 90):
        (best,) = backend.run(a[:m], b, text, kernels=kernels, best=data.poisoned((m,), "s32"))
        assert np.array_equal(best, (a[:m].astype("f") @ b.astype("f")).argmax(1))


@pytest.mark.host
def test_explain_shows_no_main_result():
    arguments = ones(4096, 64), ones(64, 4096), "lse[m] = logsumexp(acc + n)"
    assert tw.explain(*arguments, format="ir").endswith("store:\n  lse[m] = logsumexp(%2)\n")
    text = tw.explain(*arguments, arch="sm_90a")
    assert "bf16 to no main result" in text and "only reductions" in text
