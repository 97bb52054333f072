"""Threads, processes, dependent calls, and what importing does."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from support import data, reference
from support.backend import output_of, start_python


@pytest.mark.device
def test_a_text_past_the_bound_finds_its_own_kernel(backend):
    code = """
        a, b = data.factors(rng, 8, 8, 16, "f32")
        for number in range(2):
            for other in range(5000):
                tw.matmul(a, b, f"acc * {number} + {other}")
            for text in ("acc + 0.5", "acc - 0.5"):
                backend.check(a, b, text)
        print(tw.stats()["compiles"] <= 2)
    """
    assert output_of(backend.start_python(code)) == "True\n"


def test_many_threads_at_once(backend, rng):
    size = 96 if backend.name == "emulator" else 500
    count = 20
    a, b = data.factors(rng, size, size, size, "f32")
    operands = backend.upload((a, b))
    barrier = threading.Barrier(count)

    def work(index):
        barrier.wait()  # so that they meet while the kernel is still cold
        return tw.matmul(*operands, "acc * 1.25 + index", index=index)

    with ThreadPoolExecutor(count) as pool:
        results = list(pool.map(work, range(count)))
    for index, result in enumerate(results):
        reference.assert_matches(result.fetch(), a, b, "acc * 1.25 + index", index=index)


@pytest.mark.parametrize("schedule", [None, "tile=64x64,split=2"])
def test_a_chain_of_products_each_feeding_the_next(backend, rng, schedule):
    size = backend.pick(128, 512)
    start = data.normal(rng, (72, size))
    shift = backend.upload(np.roll(np.eye(size, dtype=np.float32), 1, axis=1).astype(start.dtype))
    x = backend.upload(start)
    spare = backend.upload(data.output(start.shape))
    steps = backend.pick(10, 100)
    for _ in range(steps):
        x, spare = tw.matmul(x, shift, out=spare, schedule=schedule), x
    assert np.array_equal(x.fetch(), np.roll(start, steps, axis=1))


def test_stats_count_launches(backend, rng):
    a, b = data.factors(rng, 200, 176, 328)
    backend.run(a, b)
    before = tw.stats()
    backend.run(a, b)
    after = tw.stats()
    assert set(after) == {"compiles", "cache_hits", "launches"}
    assert after["launches"] > before["launches"]
    assert after["compiles"] == before["compiles"]


@pytest.mark.host
def test_a_forked_child_can_use_the_cpu(backend):
    code = """
        import os
        a, b = data.factors(rng, 500, 500, 500, "f32")
        parent = tw.matmul(a, b, threads=4)
        if os.fork() == 0:
            os._exit(0 if np.array_equal(tw.matmul(a, b, threads=4), parent) else 1)
        print(os.wait()[1])
    """
    assert output_of(backend.start_python(code)) == "0\n"


def test_importing_loads_no_array_library_and_no_cuda():
    code = """
        import sys, tilewright
        tilewright.stats()
        maps = open("/proc/self/maps").read()
        print([name for name in ("numpy", "torch", "cupy") if name in sys.modules],
              [name for name in ("libcuda", "libnvrtc") if name in maps])
    """
    assert output_of(start_python(code)) == "[] []\n"


@pytest.mark.host
def test_other_threads_run_during_a_product(rng):
    """The watcher can see a result half written only if the call has released the GIL."""
    a, b = data.factors(rng, 1500, 1500, 300, "f32")
    out = np.empty((1500, 1500), np.float32)
    seen = threading.Event()
    done = threading.Event()

    def watch():
        while not done.is_set() and not seen.is_set():
            if not np.isnan(out[0, 0]) and np.isnan(out[-1, -1]):
                seen.set()

    out[0, 0] = np.nan
    watcher = threading.Thread(target=watch)
    watcher.start()
    for _ in range(50):
        out[0, 0] = np.nan
        out[-1, -1] = np.nan
        tw.matmul(a, b, out=out, threads=1)
        if seen.is_set():
            break
    done.set()
    watcher.join()
    assert seen.is_set()
