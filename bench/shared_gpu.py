"""Races large products with cuBLAS while another kernel holds some SMs, as communication does."""

import argparse
import contextlib
import ctypes
from collections.abc import Iterator
from pathlib import Path

import torch

import tilewright as tw
from bench.check import Reference
from bench.gpu import Gpu
from bench.measure import OURS, Settings, checked, precompile
from bench.problem import Problem
from bench.shapes import read_shapes, select
from examples.micro import host

HELD_SMS = (0, 1, 8, 16, 32)
ROWS = ("square-4k", "square-8k", "llama8b-up", "llama8b-down", "short-k", "e4m3-up", "f64-4k")
# It takes all of an SM's shared memory, and gives up after ten seconds.
HOLDER = """
extern "C" __global__ void hold(volatile int *words) {
    atomicAdd((int *)words + 1, 1);
    for (int i = 0; i < 100000 && !words[0]; i++)
        __nanosleep(100000);
}
"""


class Holder:
    def __init__(self) -> None:
        nvrtc = ctypes.CDLL("libnvrtc.so.13")
        binary, _ = host.compile_source(nvrtc, HOLDER, "--gpu-architecture=sm_90a")
        self._kernel = host.Kernel(host.driver(), binary, "hold", 1, host.HOPPER_SHARED)
        self._stream = torch.cuda.Stream()
        # The first word tells the holders to stop, and the second counts those that have started.
        self._words = torch.ones(2, dtype=torch.int32, device="cuda")

    @contextlib.contextmanager
    def holding(self, sms: int) -> Iterator[None]:
        self._words.fill_(0)
        torch.cuda.synchronize()
        if sms:
            address = bytes(ctypes.c_void_p(self._words.data_ptr()))
            self._kernel.launch(sms, address, stream=self._stream.cuda_stream)
        while self._words.tolist()[1] < sms:
            pass
        try:
            yield
            if sms and self._stream.query():
                raise RuntimeError("the other kernel ended before the race did")
        finally:
            self._words.fill_(1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.shared_gpu", description=__doc__)
    parser.add_argument("names", nargs="*", default=ROWS, help="suites or rows of bench/shapes.csv")
    names = parser.parse_args().names
    gpu = Gpu()
    holder = Holder()
    rows = select(read_shapes(Path(__file__).with_name("shapes.csv")), names)
    problems = [Problem(row, {}) for row in rows]
    precompile(gpu, problems, Settings())
    print("Speed over cuBLAS, and in brackets that of a fixed schedule, with SMs held:", *HELD_SMS)
    for problem in problems:
        sets = [problem.operands(gpu.random) for _ in range(problem.set_count)]
        peers = gpu.peers(problem)
        ours = checked(gpu, problem, Reference(gpu, problem, sets[0]), sets[0], problem.contender())
        fixed = problem.contender(schedule="claim=0")
        alone = fixed(sets[0])
        race = gpu.race(problem, {OURS: ours, "fixed": fixed, **peers}, sets)
        next(race)
        result = ours(sets[0])
        cells = []
        for sms in HELD_SMS:
            with holder.holding(sms):
                times = next(race)
                gpu.poison(result)
                problem.call(tw.matmul, sets[0], out=result)
            if not torch.equal(result, alone):
                raise RuntimeError(f"{problem.row.name} has other bits with {sms} SMs held")
            peer = min(times[name] for name in peers)
            cells.append(f"{times[OURS]:6.0f} us {peer / times[OURS]:.3f}")
            cells.append(f"[{peer / times['fixed']:.3f}]")
        print(f"{problem.row.name:14}", *cells, flush=True)


if __name__ == "__main__":
    main()
