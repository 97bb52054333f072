"""Times contenders on the CPU, in turns that do not disturb one another."""

import importlib
import importlib.util
import math
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.epilogue import Functions
from bench.problem import INTEGER_DEVIATION, Contender, Operands, Problem, rotated
from bench.shapes import LONG_NAMES

ROUNDS = 9
QUICK_ROUNDS = 3
TURN_SECONDS = 0.03
IDLE_PROBE_SECONDS = 0.01
MAX_IDLE_PROBES = 50


def _dtype(name: str) -> Any:
    if name in ("bf16", "e4m3", "e5m2"):
        importlib.import_module("ml_dtypes")
    return np.dtype(LONG_NAMES[name])


def _cast(name: str) -> Callable[[Any], Any]:
    limit = {"e4m3": 448, "e5m2": 57344, "s8": 127, "s32": 2**31 - 1}.get(name, math.inf)
    if name in ("s8", "s32"):
        return lambda x: np.rint(x).clip(-limit - 1, limit)
    return lambda x: x.clip(-limit, limit).astype(_dtype(name)).astype(np.float64)


def _erf(x: Any) -> Any:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


# These serve the check alone, so they need not be quick.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{x: getattr(np, x) for x in ("abs", "exp", "log", "sqrt", "tanh", "minimum", "maximum")},
    **{name: _cast(name) for name in LONG_NAMES},
    "rsqrt": lambda x: x**-0.5,
    "erf": _erf,
    "sigmoid": _sigmoid,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "where": np.where,
    "clamp": np.clip,
    "scale_or_zero": lambda scale, x: scale * x,
    "sum": np.sum,
    "max": np.max,
}


def _numpy_product(problem: Problem) -> Contender:
    """NumPy's BLAS has no narrow dtypes, so those go through conversions, as a user's would."""
    wide = np.float64 if problem.dtype in ("f64", "s8") else np.float32
    out = _dtype(problem.row.out)

    def contender(operands: Operands) -> Any:
        a = operands.a.astype(wide, copy=False)
        factors = operands.b if problem.epilogue.has_acc2 else (operands.b,)
        return [(a @ b.astype(wide, copy=False)).astype(out, copy=False) for b in factors]

    def direct(operands: Operands) -> Any:
        return np.matmul(operands.a, operands.b, out=operands.named.get("out"))

    is_native = _dtype(problem.dtype) == wide == out and not problem.epilogue.has_acc2
    return direct if is_native else contender


def _torch_eager(problem: Problem) -> Contender:
    from bench import torch_peers

    tensor = torch_peers.as_tensor
    route = torch_peers.eager(problem, "cpu", fuse=True)
    tensors_by_set: dict[int, Operands] = {}

    def contender(operands: Operands) -> Any:
        if id(operands) not in tensors_by_set:
            named = {name: tensor(value) for name, value in operands.named.items()}
            tensors_by_set[id(operands)] = Operands(tensor(operands.a), tensor(operands.b), named)
        return route(tensors_by_set[id(operands)])

    return contender


def _wait_until_idle() -> None:
    """Thread pools spin after a call, and would take cores from the next contender."""
    for _ in range(MAX_IDLE_PROBES):
        before = time.process_time()
        time.sleep(IDLE_PROBE_SECONDS)
        if time.process_time() - before < IDLE_PROBE_SECONDS / 10:
            return


def _turn(contender: Contender, sets: list[Operands], calls: int) -> float:
    """Return the seconds a call, after one that wakes the contender's threads."""
    _wait_until_idle()
    contender(sets[-1])
    start = time.perf_counter()
    for call in range(calls):
        contender(sets[call % len(sets)])
    return (time.perf_counter() - start) / calls


class Cpu:
    peer = "peer"
    functions: Functions = FUNCTIONS

    def __init__(self, quick: bool = False) -> None:
        self.name = f"{platform.machine()} CPU, {len(os.sched_getaffinity(0))} cores"
        self._rounds = QUICK_ROUNDS if quick else ROUNDS
        self._generator = np.random.default_rng(0)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return np.empty(shape, _dtype(dtype))

    def random(self, shape: tuple[int, ...], dtype: str) -> Any:
        if dtype == "f64":
            return self._generator.standard_normal(shape)
        values = self._generator.standard_normal(shape, np.float32)
        if dtype == "s8":
            values = np.rint(values * INTEGER_DEVIATION).clip(-127, 127)
        return values.astype(_dtype(dtype), copy=False)

    def widen(self, array: Any) -> Any:
        # Rows with groups hold PyTorch's tensors.
        return array.double() if hasattr(array, "double") else array.astype(np.float64)

    def poison(self, array: Any) -> None:
        if isinstance(array, np.ndarray):
            array.view(f"i{array.itemsize}").fill(-1)
        else:
            array.fill_(math.nan)

    def peers(self, problem: Problem) -> dict[str, Contender]:
        if not problem.row.epilogue:
            peers = {"numpy": _numpy_product(problem)}
            is_for_onednn = (problem.dtype, problem.row.out) in (("bf16", "bf16"), ("s8", "s32"))
            if is_for_onednn and importlib.util.find_spec("torch"):
                peers["torch"] = _torch_eager(problem)
            return peers
        has_torch_route = (
            problem.dtype == problem.row.out and problem.dtype == problem.operand_dtype
        )
        if has_torch_route and importlib.util.find_spec("torch"):
            return {"torch": _torch_eager(problem)}
        return {"numpy, product only": _numpy_product(problem)}

    def race(
        self, problem: Problem, contenders: dict[str, Contender], sets: list[Operands]
    ) -> Iterator[dict[str, float]]:
        calls = {
            name: math.ceil(TURN_SECONDS / _turn(contender, sets, 1))
            for name, contender in contenders.items()
        }
        while True:
            samples: dict[str, list[float]] = {name: [] for name in contenders}
            for turn in range(self._rounds):
                for name in rotated(list(contenders), turn):
                    samples[name].append(_turn(contenders[name], sets, calls[name]))
            yield {name: statistics.median(times) * 1e6 for name, times in samples.items()}

    def is_usable(self) -> bool:
        return True
