"""Fits the cost model's rates to timings from `python -m bench --candidates N --json FILE`.

It needs no GPU, and prints an initialiser for src/plan/gpus.c.
"""

import argparse
import ctypes
import dataclasses
import importlib
import itertools
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from bench.problem import Problem
from bench.shapes import Row

ROOT = Path(__file__).resolve().parent.parent
DTYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
}
TIE = 0.012  # predictions this close, as a fraction, share a choice
# What counts in a fit, beside the error in relative times within a problem.
REGRET = 0.35
CLIFF = 5  # a loss counts once, and its square this many times
OFFSET = 0.1  # the error that all of a problem's schedules share
INERTIA = 1e-4  # keeps a rate that the timings say little about near its present value
# The model is full of kinks, so slopes are taken over several widths, and many steps are tried.
WIDTHS = (0.02, 0.06, 0.01, 0.12)
STRIDES = (1, 0.4, 0.15, 0.05, 0.02)
DAMPINGS = (0, 0.003, 0.03)


def load_package(build: Path, folder: Path) -> tuple[Any, ctypes.CDLL]:
    """Link a copy of the Python package whose `explain` reports to fit.c."""
    shutil.copytree(build / "python" / "tilewright", folder / "tilewright")
    core = folder / "tilewright" / "_core.abi3.so"
    objects = [
        path
        for target in ("objects", "python")
        for path in (build / "CMakeFiles" / f"tilewright_{target}.dir").rglob("*.o")
        if path.parts[-2:] != ("engine", "extorch_tensor.c.o")
    ]
    compiler = ["cc", "-O2", "-fPIC", f"-I{ROOT}", f"-I{ROOT}/include", f"-I{ROOT}/src"]
    explain = folder / "explain.o"
    redirected = [
        "-Dreport_plans=note_plans",
        "-c",
        ROOT / "src/engine/extorch_tensor.c",
        "-o",
        explain,
    ]
    subprocess.run([*compiler, *map(str, redirected)], check=True)
    linked = ["-shared", ROOT / "bench/fit.c", explain, *objects, "-lm", "-o", core]
    subprocess.run([*compiler, *map(str, linked)], check=True)
    sys.path.insert(0, str(folder))
    return importlib.import_module("tilewright"), ctypes.CDLL(str(core))


def note_timings(tw: Any, records: list[dict[str, Any]], arch: str) -> list[list[float]]:
    """Plan every timed schedule that is still legal. Return their times, problem by problem."""
    timings = []
    for record in records:
        row = Row(**{field.name: record[field.name] for field in dataclasses.fields(Row)})
        problem = Problem(row, {})
        operands = problem.operands(lambda shape, dtype: np.empty(shape, DTYPES[dtype]))
        times = []
        for rival in (rival for rival in record.get("rivals", []) if "us" in rival):
            try:
                problem.call(tw.explain, operands, arch=arch, schedule=rival["schedule"])
            except tw.ArgumentValueError:
                continue
            times.append(rival["us"])
        if times:
            timings.append(times)
    return timings


class Fit:
    """Rates are searched for as logarithms of their ratios to today's. Times are logarithms too."""

    def __init__(self, library: ctypes.CDLL, timings: list[list[float]], free: list[bool]) -> None:
        self.library = library
        self.problem = np.repeat(np.arange(len(timings)), [len(times) for times in timings])
        self.starts = np.searchsorted(self.problem, np.arange(len(timings)))
        self.measured = np.log(np.concatenate(timings))
        self.loss = self.above_best(self.measured)
        # Only the candidates that might be chosen need be predicted well.
        weight = np.exp(-3 * self.loss) + 0.02
        self.weight = weight / weight.sum()
        self.share = weight / self.problem_sum(weight)
        self.free = np.array(free)
        self.current = np.zeros(len(free))
        library.fit_current_rates(self.current.ctypes)

    def above_best(self, times: Any) -> Any:
        return times - np.minimum.reduceat(times, self.starts)[self.problem]

    def problem_sum(self, values: Any) -> Any:
        """For each schedule, the sum over all of its problem's."""
        return np.add.reduceat(values, self.starts)[self.problem]

    def predict(self, change: Any) -> Any:
        rates = self.current * np.exp(change)
        times = np.zeros(len(self.measured))
        self.library.fit_predict(rates.ctypes, times.ctypes)
        return np.log(times)

    def chances(self, change: Any) -> Any:
        """That each schedule is chosen, over the number of problems."""
        odds = np.exp(-self.above_best(self.predict(change)) / TIE)
        return odds / self.problem_sum(odds) / len(self.starts)

    def errors(self, differences: Any) -> Any:
        """What is squared, for each column of differences between times."""
        offsets = self.problem_sum(differences * self.share[:, None])
        relative = (differences - offsets) * np.sqrt(self.weight)[:, None]
        return np.vstack([relative, offsets[self.starts] * np.sqrt(OFFSET / len(self.starts))])

    def regret(self, change: Any) -> float:
        return float(REGRET * self.chances(change) @ (self.loss + CLIFF * self.loss**2))

    def residuals(self, change: Any) -> Any:
        return self.errors((self.predict(change) - self.measured)[:, None])[:, 0]

    def badness(self, change: Any) -> float:
        squares = (self.residuals(change) ** 2).sum() + INERTIA * (change**2).sum()
        return self.regret(change) + float(squares)

    def improve(self, change: Any, width: float) -> Any:
        """A step of Gauss and Newton. Regret adds to the gradient, but not to the curvature."""
        identity = np.eye(len(change))

        def slopes(function: Callable[[Any], Any]) -> Any:
            nudges = width * identity * self.free
            rises = [function(change + nudge) - function(change - nudge) for nudge in nudges]
            return np.array(rises).T / (2 * width)

        jacobian = self.errors(slopes(self.predict))
        gradient = jacobian.T @ self.residuals(change) + INERTIA * change + slopes(self.regret) / 2
        curvature = jacobian.T @ jacobian + INERTIA * identity
        steps = [np.linalg.solve(curvature + each * identity, gradient) for each in DAMPINGS]
        trials = [change - stride * step for step in steps for stride in STRIDES]
        return min([change, *trials], key=self.badness)

    def search(self, rounds: int) -> Any:
        change = np.zeros(len(self.current))
        for width in itertools.islice(itertools.cycle(WIDTHS), rounds):
            change = self.improve(change, width)
        return change


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="an up-to-date one")
    parser.add_argument("--arch", default="sm_90a", help="of the GPU that was timed")
    parser.add_argument("--rounds", type=int, default=28)
    parser.add_argument("--only", default="", help="a pattern for the names of the rates to fit")
    arguments = parser.parse_args()
    records = [row for path in arguments.files for row in json.loads(path.read_text())["rows"]]
    header = (ROOT / "src/runtime/gpu.h").read_text().partition("} Rates;")[0]
    names = re.findall(r"double (\w+);", header)
    with tempfile.TemporaryDirectory() as folder:
        tw, library = load_package(arguments.build, Path(folder))
        timings = note_timings(tw, records, arguments.arch)
    if not timings:
        parser.error("these files have no timed candidates; make them with --candidates")
    fit = Fit(library, timings, [bool(re.search(arguments.only, name)) for name in names])
    change = fit.search(arguments.rounds)
    for name, rate in zip(names, fit.current * np.exp(change), strict=True):
        print(f"    .{name} = {float(f'{rate:.3g}'):g},")
    before, after = (np.exp(-fit.chances(x) @ fit.loss) for x in (0 * change, change))
    print(f"// On these {len(timings)} problems, choice over best: {before:.3f} to {after:.3f}")


if __name__ == "__main__":
    main()
