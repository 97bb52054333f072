"""What is promised about values: BLAS's zeros, empty sizes, precision, and equal bits."""

import numpy as np
import pytest

import tilewright as tw
from support import data
from support.backend import output_of

BLAS = "scale_or_zero(alpha, acc) + scale_or_zero(beta, c[m,n])"


@pytest.mark.parametrize(("dtype", "size"), [("f32", 2), ("bf16", 136)])
def test_blas_zeros(backend, rng, dtype, size):
    a, b = data.factors(rng, size, size, size, dtype, batch=(3,))
    c = data.normal(rng, (3, size, size), dtype)
    nans = data.poisoned(c.shape, dtype)
    without_c = backend.check(a, b, BLAS, alpha=2.0, beta=0.0, c=nans)
    assert np.isfinite(without_c.astype(np.float32)).all()
    a[:, 0] = np.nan
    assert data.same_bits(backend.run(a, b, BLAS, alpha=0.0, beta=1.0, c=c), c)


def test_a_product_with_zero_follows_ieee(backend, rng):
    a, b = data.factors(rng, 40, 48, 24)
    result = backend.run(a, b, "acc + 0 * c[m,n]", c=data.poisoned((40, 48), "bf16"))
    assert np.isnan(result.astype(np.float32)).all()


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_the_epilogue_runs_when_k_is_zero(backend, rng, dtype):
    a, b = data.factors(rng, 1, 1, 0, dtype, batch=(2,))
    ones = np.ones((2, 1, 1), data.DTYPES[dtype])
    assert data.same_bits(backend.run(a, b, "acc + c[m,n]", c=ones), ones)
    assert not backend.run(*data.factors(rng, 200, 176, 0, dtype)).astype(np.float32).any()


@pytest.mark.parametrize(("batch", "m", "n"), [(2, 0, 8), (2, 8, 0), (0, 8, 8)])
def test_an_empty_result_launches_nothing(backend, rng, batch, m, n):
    before = tw.stats()
    assert backend.run(*data.factors(rng, m, n, 16, batch=(batch,))).shape == (batch, m, n)
    assert tw.stats() == before


@pytest.mark.unforced  # only the kernel that finishes reductions runs, and no schedule applies
def test_a_sum_over_nothing_is_zero(backend, rng):
    _, total = backend.run(*data.factors(rng, 8, 0, 16), "total[m] = sum(acc); acc")
    assert data.same_bits(total, np.zeros(8, np.float32))


@pytest.mark.parametrize("size", [1, 136])
def test_f32_is_not_tf32(backend, size):
    a = np.full((size, size), 1024.5, np.float32)
    assert (backend.run(a, np.eye(size, dtype=np.float32)) == 1024.5).all()


def test_special_values_stay_in_their_rows_and_columns(backend, rng):
    a, b = data.factors(rng, 200, 176, 328)
    a[7, 100] = np.nan
    a[150, 327] = np.inf
    b[0, 175] = -np.inf
    backend.check(a, b)


@pytest.mark.device
@pytest.mark.parametrize("store", ["stmatrix", "smem", "direct"])
def test_partial_sums_are_rounded_once(backend, rng, store):
    # Integer sums are exact, and mostly too large for bf16, so a rounded partial sum shows.
    a, b = data.factors(rng, backend.pick(136, 504), 136, 8192, values=data.integers)
    for split in backend.pick([2, 5, 8], range(2, 9)):
        backend.check(a, b, schedule=f"tile=128x128,split={split},store={store}")


@pytest.mark.parametrize("schedule", [None, "tile=128x128,split=stream-k", "tile=128x128,split=3"])
def test_repeats_give_the_same_bits(backend, rng, schedule):
    a, b = data.factors(rng, *backend.pick((300, 264, 520), (1100, 2056, 1032)))
    operands = backend.upload((a, b))
    epilogue = "total[n] = sum(acc); f32(acc)"
    first = backend.check(a, b, epilogue, schedule=schedule)
    for _ in range(backend.pick(4, 20)):
        again = tw.matmul(*operands, epilogue, schedule=schedule)
        assert all(data.same_bits(x.fetch(), y) for x, y in zip(again, first, strict=True))


def test_earlier_calls_do_not_change_the_bits(backend):
    code = """
        import hashlib
        a, b = data.factors(rng, 300, 264, 2056)
        for m in {earlier}:
            backend.run(a[:m], b, out_dtype="f32")
        print(hashlib.sha256(backend.run(a, b, out_dtype="f32").tobytes()).hexdigest())
    """
    processes = [backend.start_python(code.format(earlier=x)) for x in ([], [1, 290])]
    assert output_of(processes[0]) == output_of(processes[1])


@pytest.mark.host
def test_threads_do_not_change_the_bits(backend, rng):
    a, b = data.factors(rng, 500, 500, 500, "f32")
    epilogue = "total[] = sum(acc); acc"
    first = backend.check(a, b, epilogue, threads=1)
    for threads in (2, 3, 7):
        again = backend.run(a, b, epilogue, threads=threads)
        assert all(map(data.same_bits, again, first))


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_batch_invariance(backend, rng, dtype):
    a, b = data.factors(rng, 300, 136, 2056, dtype)
    options = {"batch_invariant": True, "out_dtype": "f32"}
    whole = backend.check(a, b, **options)
    for start, stop in [(0, 50), (0, 2), (48, 50), (131, 132), (100, 290)]:
        assert data.same_bits(backend.run(a[start:stop], b, **options), whole[start:stop])
    batched = backend.run(a.reshape(3, 100, -1), np.stack([b.T] * 3).swapaxes(1, 2), **options)
    assert data.same_bits(batched.reshape(whole.shape), whole)
    unaligned = data.laid_out(a[:50], offset=1)
    assert data.same_bits(backend.run(unaligned, b, **options), whole[:50])
    # With nowhere to repack it, that operand goes to the portable kernel.
    assert data.same_bits(backend.run(unaligned, b, workspace_limit=0, **options), whole[:50])


def test_s8_sums_are_exact_up_to_the_stated_k(backend):
    def product(k):
        a = np.full((2, k), -128, np.int8)
        return backend.run(a, a.T)

    assert (product(131_071) == 131_071 << 14).all()
    assert (product(131_072) == -(1 << 31)).all()


def test_an_infinite_alpha_with_no_k_is_nan(backend, rng):
    a, b = data.factors(rng, 2, 2, 0, "f32")
    c = np.ones((2, 2), np.float32)
    assert np.isnan(backend.run(a, b, BLAS, alpha=np.inf, beta=2.0, c=c)).all()
    assert (backend.run(a, b, BLAS, alpha=0.0, beta=2.0, c=c) == 2).all()
