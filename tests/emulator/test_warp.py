"""cp.async, ldmatrix and mma.sync give the values that PTX defines, and no sooner than it says."""

import ml_dtypes
import numpy as np
import pytest
from standin import Buffer, DriverError, run

LANES = np.arange(32)
G, T = LANES // 4, LANES % 4
SUM_ROWS = G[:, None] + [0, 0, 8, 8]
SUM_COLUMNS = 2 * T[:, None] + [0, 1, 0, 1]


def result(body, given, like, **options):
    out = Buffer(like)
    run(body, inputs=Buffer(given), out=out, **options)
    return out.get()


def test_a_copy_lands_only_when_its_group_is_awaited():
    body = """
        shared_store(s + 32, 0, 4);
        for (int i = 0; i < 3; i++) {
            copy_async(s + 16 * i, p->in + 16 * i, 16, i == 1 ? 3 : 16);
            copy_async_commit();
        }
        copy_async_wait(1);
        for (int i = 0; i < 48; i++) global_store(p->out + i, shared_load(s + i, 1), 1);"""
    given = np.arange(1, 49, dtype=np.uint8)
    got = result(body, given, given, threads=1)
    assert got.tolist() == [*given[:19], *[0] * 13, *[0xFF] * 16]


@pytest.mark.parametrize(
    ("arguments", "report"),
    [
        ("s, p->in + 8, 16, 16", "misaligned cp.async"),
        ("s + 4, p->in, 8, 8", "misaligned store"),
        ("s, p->in, 2, 2", "cannot copy"),
        ("s, p->in + 16, 16, 5", "outside every"),
    ],
)
def test_faulty_copies(arguments, report):
    given = Buffer(np.zeros(20, np.uint8))
    body = "copy_async(%s); copy_async_commit(); copy_async_wait(0);"
    run(body % "s, p->in + 16, 16, 4", threads=1, inputs=given)
    with pytest.raises(DriverError, match=report):
        run(body % arguments, threads=1, inputs=given)


@pytest.mark.parametrize("transposed", [0, 1])
def test_ldmatrix(transposed):
    body = f"""
        u32 words[4];
        copy_async(s + 16 * t, p->in + 16 * t, 16, 16);
        copy_async_commit();
        copy_async_wait(0);
        load_matrices(words, s + 16 * t, 4, {transposed});
        for (int i = 0; i < 4; i++) global_store(p->out + 128 * i + 4 * t, words[i], 4);"""
    given = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    assert np.array_equal(result(body, given, given), given.swapaxes(1, 1 + transposed))


MMA_TYPES = {"BF16": ml_dtypes.bfloat16, "F32": "f4", "E4M3": ml_dtypes.float8_e4m3fn, "S8": "i1"}


@pytest.mark.parametrize("name", MMA_TYPES)
def test_mma(name):
    dtype = np.dtype(MMA_TYPES[name])
    c_type, sum_type = ("int", "i4") if name == "S8" else ("float", "f4")
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, (rows, 32 // dtype.itemsize)) for rows in (16, 8))
    a_words, b_words = (x.astype("f4").astype(dtype).view("u4") for x in (a, b))
    registers = [a_words[G + 8 * (j % 2), T + 4 * (j // 2)] for j in range(4)]
    registers += [b_words[G, T + 4 * j] for j in range(2)]
    body = f"""
        u32 words[6];
        union {{ {c_type} sums[4]; Vector bits; }} c = {{{{1, 1, 1, 1}}}};
        for (int i = 0; i < 6; i++) words[i] = (u32)global_load(p->in + 128 * i + 4 * t, 4);
        mma_sync(c.sums, words, words + 4, {name}, {name});
        global_store_vector(p->out + 16 * t, c.bits);"""
    got = result(body, np.array(registers), np.zeros((32, 4), sum_type))
    assert np.array_equal(got, (a @ b.T + 1)[SUM_ROWS, SUM_COLUMNS])


def test_mma_of_f64():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 10, (rows, 4)).astype("f8") for rows in (16, 8))
    body = """
        double x[3], sums[4] = {1, 1, 1, 1};
        for (int i = 0; i < 3; i++) x[i] = f64_from_bits(global_load(p->in + 256 * i + 8 * t, 8));
        mma_f64(sums, x, x[2]);
        for (int i = 0; i < 4; i++) global_store(p->out + 32 * t + 8 * i, f64_bits(sums[i]), 8);"""
    got = result(body, np.array([a[G, T], a[G + 8, T], b[G, T]]), np.zeros((32, 4)))
    assert np.array_equal(got, (a @ b.T + 1)[SUM_ROWS, SUM_COLUMNS])


def test_fp8_needs_sm_89(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_ARCH", "86")
    with pytest.raises(DriverError, match="fp8"):
        run("u32 x[4] = {0}; mma_sync(x, x, x, E4M3, E5M2);", arch="sm_86")
