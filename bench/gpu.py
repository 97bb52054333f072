"""Times contenders on a GPU: each is a CUDA graph, and the graphs are replayed in turn."""

import gc
import math
import statistics
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from bench import torch_peers
from bench.epilogue import Functions
from bench.problem import INTEGER_DEVIATION, Contender, Operands, Problem, rotated

# A graph holds enough calls to hide its own launch. These rough rates only decide how many.
GRAPH_SECONDS = 1e-3
MAX_CALLS = 120
ROUGH_FLOPS = 600e12
ROUGH_BYTES = 2.5e12
MIN_ROUNDS = 5
CONTENDER_SECONDS = 0.07
QUICK_CONTENDER_SECONDS = 0.015


class Gpu:
    peer = "cuBLAS"
    functions: Functions = torch_peers.FUNCTIONS

    def __init__(self, quick: bool = False, separate: bool = False) -> None:
        self.name: str = torch.cuda.get_device_name()
        self._seconds = QUICK_CONTENDER_SECONDS if quick else CONTENDER_SECONDS
        self._separate = separate
        warnings.filterwarnings("ignore", message=".*preferred_blas_library.*")
        torch.manual_seed(0)
        # The default stream cannot be captured.
        self._stream = torch.cuda.Stream()
        torch.cuda.set_stream(self._stream)
        self.stream_handle: int = self._stream.cuda_stream
        self._counter = torch.zeros(1, device="cuda")
        self._counter.add_(1)
        # All graphs share one pool, which lives as long as some graph uses it.
        self._pool = torch.cuda.graph_pool_handle()
        self._pool_keeper = self._capture(lambda: self._counter + 1)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return torch.empty(shape, dtype=torch_peers.DTYPES[dtype], device="cuda")

    def random(self, shape: tuple[int, ...], dtype: str) -> Any:
        if dtype in torch_peers.FP8:
            return self.random(shape, "f16").to(torch_peers.DTYPES[dtype])
        if dtype in ("s8", "s32"):
            wide = self.random(shape, "f32") * INTEGER_DEVIATION
            return wide.round().clamp(-127, 127).to(torch_peers.DTYPES[dtype])
        return self.empty(shape, dtype).normal_()

    def widen(self, array: Any) -> Any:
        return array.to(torch.float64)

    def poison(self, array: Any) -> None:
        whole_numbers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
        array.view(whole_numbers[array.itemsize]).fill_(-1)

    def peers(self, problem: Problem) -> dict[str, Contender]:
        torch_peers.set_precision(problem)
        operands = problem.operands(self.empty)

        def through(library: str, route: Contender) -> Contender:
            def contender(operands: Operands) -> Any:
                torch.backends.cuda.preferred_blas_library(library)
                return route(operands)

            return contender

        peers = {}
        has_one_route = problem.dtype in (*torch_peers.FP8, "s8")
        for library in ("cublaslt",) if has_one_route else ("cublaslt", "cublas"):
            for fuse in (True, False):
                peer = through(library, torch_peers.eager(problem, "cuda", fuse))
                try:
                    peer(operands)
                except (RuntimeError, ValueError) as error:
                    reason = str(error).partition("\n")[0]
                    print(f"{problem.row.name}: {library} declines: {reason}")
                else:
                    peers[library] = peer
                    break
        torch.backends.cuda.preferred_blas_library("cublas")
        return peers

    def _capture(self, work: Callable[[], Any]) -> Any:
        # Not torch.cuda.graph, which empties the allocator's cache each time.
        graph = torch.cuda.CUDAGraph()
        gc.disable()  # collecting an old graph would break the capture
        graph.capture_begin(pool=self._pool)
        try:
            work()
        finally:
            gc.enable()
            graph.capture_end()
        return graph

    def _graph(self, contender: Contender, sets: list[Operands], calls: int) -> Any:
        def work() -> None:
            results = [None] * len(sets)  # held, so that outputs rotate as inputs do
            for call in range(calls):
                index = call % len(sets)
                results[index] = None
                results[index] = contender(sets[index])
                if self._separate:
                    self._counter.add_(1)

        return self._capture(work)

    def _replay(self, graphs: dict[str, Any], rounds: int) -> dict[str, float]:
        """Return each graph's median seconds. The queue never drains, so the host is not timed."""
        order = [name for turn in range(rounds) for name in rotated(list(graphs), turn)]
        events = [torch.cuda.Event(enable_timing=True) for _ in range(len(order) + 1)]
        graphs[order[-1]].replay()
        events[0].record()
        for name, event in zip(order, events[1:], strict=True):
            graphs[name].replay()
            event.record()
        events[-1].synchronize()
        samples: dict[str, list[float]] = {name: [] for name in graphs}
        for name, start, end in zip(order, events, events[1:], strict=False):
            samples[name].append(start.elapsed_time(end) / 1e3)
        return {name: statistics.median(times) for name, times in samples.items()}

    def race(
        self,
        problem: Problem,
        contenders: dict[str, Contender],
        sets: list[Operands],
        is_heat: bool = False,
    ) -> Iterator[dict[str, float]]:
        """A heat is short, since it only chooses who is timed in earnest."""
        seconds_each = QUICK_CONTENDER_SECONDS if is_heat else self._seconds
        rough_seconds = max(problem.flops / ROUGH_FLOPS, problem.bytes / ROUGH_BYTES)
        wanted = max(2.0, min(MAX_CALLS, GRAPH_SECONDS / rough_seconds))
        calls = len(sets) * math.ceil(wanted / len(sets))
        graphs = {name: self._graph(each, sets, calls) for name, each in contenders.items()}
        self._replay(graphs, 1)  # the first replay uploads a graph
        round_seconds = sum(self._replay(graphs, 1).values())
        rounds = max(MIN_ROUNDS, round(seconds_each * len(graphs) / round_seconds))
        while True:
            seconds = self._replay(graphs, rounds)
            yield {name: time * 1e6 / calls for name, time in seconds.items()}

    def is_usable(self) -> bool:
        try:
            torch.cuda.synchronize()
            self._counter.add_(1)
        except RuntimeError:
            return False
        if torch.cuda.memory_reserved() > torch.cuda.get_device_properties(0).total_memory // 2:
            torch.cuda.empty_cache()
        return True
