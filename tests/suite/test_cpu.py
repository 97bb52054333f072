"""What only the CPU has: instruction sets, thread counts, and their settings."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import data
from support.backend import output_of

pytestmark = pytest.mark.host

ISA_FLAGS = {
    "portable": set(),
    "avx2": {"avx2", "fma"},
    "avx512": {"avx512f", "avx512dq", "avx512bw", "avx512vl"},
    "avx512_vnni": {"avx512vl", "avx512_vnni"},
    "avx512_bf16": {"avx512vl", "avx512_bf16"},
    "amx": {"avx512vl", "amx_bf16", "amx_int8"},
}
INSTRUCTIONS = {
    "avx512_vnni": {"s8": "vpdpbusd"},
    "avx512_bf16": {"s8": "vpdpbusd", "bf16": "vdpbf16ps"},
    "amx": {"s8": "tdpbssd", "bf16": "tdpbf16ps"},
}
REDUCING = "y = gelu(acc + bias[n]); r[m] = sum(y); c[n] = sum(y * y); top[] = max(y); y"


def isas_here():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return [name for name, needed in ISA_FLAGS.items() if needed <= flags]


def best_isa():
    is_slow = isas_here()[-1] == "avx512_bf16" and "Intel" in Path("/proc/cpuinfo").read_text()
    return isas_here()[-1 - is_slow]


def plan(m, n, k, layout="nn", **options):
    a = np.empty((m, k), np.float32, order="C" if layout[0] == "n" else "F")
    b = np.empty((k, n), np.float32, order="C" if layout[1] == "n" else "F")
    return json.loads(tw.explain(a, b, format="json", **options))


@pytest.mark.parametrize("isa", ISA_FLAGS)
def test_each_instruction_set(backend, isa):
    """A cap above what the CPU has gives the best that it does have."""
    code = f"""
        for dtype in ("f64", "f32", "f16", "bf16", "e4m3", "e5m2", "s8"):
            for layout in ("nn", "nt", "tn", "tt"):
                few = [(rows, 131, 1100) for rows in (1, 2, 3, 4, 5)]
                for m, n, k in (*few, (1, 300, 200), (70, 83, 1100), (200, 3, 17)):
                    a, b = data.factors(rng, m, n, k, dtype, layout, multiple=1)
                    backend.check(a, b)
            a, b = data.factors(rng, 50, 300, 20, dtype, batch=(2,))
            backend.check(a, b, {REDUCING!r}, bias=data.normal(rng, (300,), "f32"))
        print(backend.plan(a, b)["isa"])
    """
    used = output_of(backend.start_python(code, TILEWRIGHT_CPU_ISA=isa)).strip()
    assert used == (isa if isa in isas_here() else best_isa())


@pytest.mark.parametrize("isa", INSTRUCTIONS)
def test_bf16_and_s8_use_their_own_instructions(backend, isa):
    if isa not in isas_here():
        pytest.skip(f"needs a CPU with {isa}")
    code = f"""
        for dtype, instruction in {INSTRUCTIONS[isa]}.items():
            for layout in ("nn", "nt", "tn", "tt"):
                a, b = data.factors(rng, 300, 270, 2304, dtype, layout)
                assert backend.plan(a, b)["instruction"] == instruction
                backend.check(a, b)
            rows = rng.integers(0, 300, 200)
            gathered = tw.matmul(a, b, rows=rows, batch_invariant=True)
            assert data.same_bits(gathered, tw.matmul(a, b, batch_invariant=True)[rows])
        least = np.full((40, 131071), -128, np.int8)
        assert (tw.matmul(least, least.T) == 128 * 128 * 131071).all()
    """
    output_of(backend.start_python(code, TILEWRIGHT_CPU_ISA=isa))


def test_amx_is_asked_for_late_and_may_be_refused(backend):
    """Linux refuses it to a process whose signal stack is small, and the reverse."""
    if "amx" not in isas_here():
        pytest.skip("needs a CPU with amx")
    code = """
        import ctypes
        tw.matmul(*data.factors(rng, 200, 200, 200, "f32"))
        stack = ctypes.create_string_buffer(8192)
        described = (ctypes.c_long * 3)(ctypes.addressof(stack), 0, 8192)
        assert ctypes.CDLL(None).sigaltstack(described, None) == 0
        for dtype in ("s8", "bf16"):
            a, b = data.factors(rng, 200, 200, 200, dtype)
            backend.check(a, b)
            print(backend.plan(a, b).get("instruction"))
    """
    assert output_of(backend.start_python(code, TILEWRIGHT_CPU_ISA=None)) == "vpdpbusd\nNone\n"


def test_a_small_result_shares_a_deep_k():
    assert plan(8, 8, 500000, threads=4)["threads"] == 4
    assert plan(8, 8, 500000, threads=4, batch_invariant=True)["tasks"] <= 2


def test_the_best_instruction_set_is_the_default(backend):
    code = "print(backend.plan(*data.factors(rng, 2, 2, 2))['isa'])"
    assert output_of(backend.start_python(code, TILEWRIGHT_CPU_ISA=None)).strip() == best_isa()


def test_an_unknown_instruction_set_is_refused(backend):
    code = """
        try:
            tw.matmul(np.ones((2, 2)), np.ones((2, 2)))
        except ValueError as error:
            print(error)
    """
    printed = output_of(backend.start_python(code, TILEWRIGHT_CPU_ISA="sse9"))
    assert "TILEWRIGHT_CPU_ISA is 'sse9', but must be portable, avx2, avx512, " in printed


def test_the_option_then_our_setting_then_openmps_gives_the_threads(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "5")
    monkeypatch.setenv("OMP_NUM_THREADS", "7,2")
    assert plan(2000, 2000, 2000, threads=3)["threads"] == 3
    assert plan(2000, 2000, 2000)["threads"] == 5
    monkeypatch.delenv("TILEWRIGHT_NUM_THREADS")
    assert plan(2000, 2000, 2000)["threads"] == 7
    monkeypatch.delenv("OMP_NUM_THREADS")
    default = plan(2000, 2000, 2000)["threads"]
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert plan(2000, 2000, 2000)["threads"] == default


def test_a_pinned_process_gets_a_thread_for_its_cpu(backend):
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(backend.plan(*data.factors(rng, 600, 600, 600, "f32"))["threads"])
    """
    unset = {"TILEWRIGHT_NUM_THREADS": None, "OMP_NUM_THREADS": None}
    assert output_of(backend.start_python(code, **unset)) == "1\n"


@pytest.mark.parametrize(
    "pinned_call",
    [
        "ThreadPoolExecutor(1).submit(lambda: (os.sched_setaffinity(0, one), run())).result()",
        "ctypes.CDLL('libgomp.so.1', ctypes.RTLD_GLOBAL); run()",
    ],
    ids=["by-the-caller", "by-openmp"],
)
def test_workers_do_not_inherit_a_callers_pinning(backend, pinned_call):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    code = f"""
        import contextlib, ctypes, os, pathlib
        from concurrent.futures import ThreadPoolExecutor
        allowed = os.sched_getaffinity(0)
        one = [min(allowed)]
        os.environ.update(OMP_PROC_BIND="true", OMP_PLACES="threads")

        def run():
            assert len(os.sched_getaffinity(0)) == 1
            tw.matmul(*data.factors(rng, 600, 600, 600, "f32"), threads=2)

        {pinned_call}
        tasks = pathlib.Path("/proc/self/task").iterdir()
        for task in (each for each in tasks if each.name != str(os.getpid())):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (task / "comm").read_text() == "tilewright\\n":
                    print(os.sched_getaffinity(int(task.name)) == allowed)
    """
    assert output_of(backend.start_python(code)) == "True\n"


@pytest.mark.parametrize("setting", ["many", "-1", "2x"])
def test_a_bad_thread_setting_is_refused_before_anything_is_written(monkeypatch, setting):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", setting)
    out = np.zeros((300, 300))
    with pytest.raises(ValueError, match=f"TILEWRIGHT_NUM_THREADS is '{setting}'"):
        tw.matmul(np.ones((300, 300)), np.ones((300, 300)), out=out)
    assert not out.any()


@pytest.mark.parametrize("dtype", ["f16", "bf16", "e4m3", "e5m2", "s8"])
@pytest.mark.parametrize(("rows", "layout"), [(1, "nn"), (1, "nt"), (4, "nt")])
def test_few_rows_read_narrow_weights_where_they_lie(rng, dtype, rows, layout):
    a, b = data.factors(rng, rows, 301, 203, dtype, layout, multiple=1)
    assert not json.loads(tw.explain(a, b, format="json"))["packs_b"]
    many = np.tile(a, (40, 1))
    alone = tw.matmul(a, b, batch_invariant=True)
    assert data.same_bits(alone, tw.matmul(many, b, batch_invariant=True)[:rows])


def test_small_and_skinny_products_skip_packing_and_threads():
    small = plan(24, 24, 24, threads=8)
    assert (small["threads"], small["packs_a"], small["packs_b"]) == (1, False, False)
    for layout in ("nn", "nt"):
        assert not plan(1, 2000, 2000, layout)["packs_b"]
        assert not plan(4, 2000, 2000, layout)["packs_b"]
    for layout in ("nn", "tn"):
        assert not plan(2000, 1, 2000, layout)["packs_a"]


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("size", [(450, 530, 1100), (1, 3000, 700), (7, 3000, 700), (3000, 5, 700)])
def test_the_thread_count_changes_no_bit(rng, size, layout):
    a, b = data.factors(rng, *size, "f32", layout, multiple=1)
    bias = data.normal(rng, (size[1],), "f32")

    def results(threads):
        fused = tw.matmul(a, b, REDUCING, bias=bias, threads=threads)
        return tw.matmul(a, b, threads=threads), *fused

    alone = results(1)
    for threads in (2, 5):
        assert all(map(data.same_bits, results(threads), alone))


def test_invariant_row_sums_do_not_depend_on_the_number_of_rows(rng):
    """Past 65,536 rows, their totals are kept in the output and not beside it."""
    a, b = data.factors(rng, 66000, 520, 2, "f32")
    epilogue = "r[m] = sum(acc); s8(acc)"
    _, many = tw.matmul(a, b, epilogue, batch_invariant=True)
    _, few = tw.matmul(a[:100], b, epilogue, batch_invariant=True)
    assert data.same_bits(many[:100], few)


def test_callers_share_the_workers(rng):
    a, b = data.factors(rng, 400, 300, 100, "f32")
    bias = data.normal(rng, (300,), "f32")

    def results(threads):
        return tw.matmul(a, b, REDUCING, bias=bias, threads=threads)

    alone = results(1)
    with ThreadPoolExecutor(8) as pool:
        for shared in pool.map(results, [2, 3, 4] * 20):
            assert all(map(data.same_bits, shared, alone))


def test_forking_while_another_thread_multiplies(backend):
    code = """
        import os, signal, threading
        a, b = data.factors(rng, 200, 200, 200, "f32")
        expected = tw.matmul(a, b, threads=1)
        stop = threading.Event()

        def multiply():
            while not stop.is_set():
                tw.matmul(a, b, threads=3)

        other = threading.Thread(target=multiply)
        other.start()
        statuses = set()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(60)
                right = np.array_equal(tw.matmul(a, b, threads=3), expected)
                os._exit(0 if right and len(os.listdir("/proc/self/task")) == 3 else 1)
            statuses.add(os.wait()[1])
        stop.set()
        other.join()
        print(statuses)
    """
    assert output_of(backend.start_python(code)) == "{0}\n"
