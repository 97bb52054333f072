"""Times one row by a matrix of weights in each narrow form, on the CPU.

With one matrix, which a large cache holds, the peer is the same product in f32. With so many that
they come from memory, it is a loop that only reads as many bytes.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import tilewright as tw
from bench.cpu import Cpu

FORMS = ("f32", "bf16", "f16", "s8", "e4m3", "u4")
U4_BLOCK = 128
ROUNDS = 15


def _weights(form: str, n: int, k: int, count: int) -> list[Any]:
    if form != "u4":
        weights = Cpu().random((n, k), form)
        return [weights.copy().T for _ in range(count)]
    codes = np.random.default_rng(0).integers(0, 16, (n, k), np.uint8).T
    scale = Cpu().random((n, k // U4_BLOCK), "bf16").T
    return [tw.pack(codes, "u4", scale=scale, zero=8, block=(U4_BLOCK, 1)) for _ in range(count)]


def _race(*turns: Callable[[], object]) -> list[float]:
    """Return the median seconds of each."""
    samples: list[list[float]] = [[] for _ in turns]
    for _ in range(ROUNDS):
        for turn, times in zip(turns, samples, strict=True):
            start = time.perf_counter()
            turn()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def _products(form: str, matrices: list[Any], k: int, threads: int) -> Callable[[], object]:
    x = Cpu().random((1, k), "bf16" if form == "u4" else form)
    return lambda: [tw.matmul(x, weights, threads=threads) for weights in matrices]


def measure(form: str, n: int, k: int, memory: int, threads: int) -> tuple[float, float, float]:
    """Return the speed over f32's, the bytes a second from memory, and that over a plain read's."""
    one, wide = _weights(form, n, k, 1), _weights("f32", n, k, 1)
    ours, f32 = _race(
        _products(form, one * 20, k, threads), _products("f32", wide * 20, k, threads)
    )
    count = -(-memory // one[0].nbytes)
    plain = np.ones((threads, count * one[0].nbytes // threads // 8), np.uint64)
    with ThreadPoolExecutor(threads) as pool:
        far, read = _race(
            _products(form, _weights(form, n, k, count), k, threads),
            lambda: list(pool.map(np.max, plain)),
        )
    return f32 / ours, plain.nbytes / far, read / far


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.one_row", description=__doc__)
    parser.add_argument("-n", type=int, default=2048)
    parser.add_argument("-k", type=int, default=2048, help=f"a multiple of {U4_BLOCK}")
    parser.add_argument("--megabytes", type=int, default=600, help="well over the largest cache")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    print("form  over f32  GB/s from memory  over a read")
    for form in FORMS:
        speed, rate, share = measure(form, given.n, given.k, given.megabytes * 10**6, given.threads)
        print(f"{form:4}  {speed:8.2f}  {rate / 1e9:16.1f}  {share:11.2f}", flush=True)


if __name__ == "__main__":
    main()
