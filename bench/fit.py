"""Fits the cost model's rates to timings from `python -m bench --candidates N --json FILE`.

It needs no GPU, and prints an initialiser for src/plan/gpus.c.
"""

import argparse
import ctypes
import dataclasses
import importlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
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
TIE = 0.005  # predictions this close, as a fraction, share a choice
TRIALS = 300
ELITE = 40


def load_package(build: Path, folder: Path) -> tuple[Any, ctypes.CDLL]:
    """Link a copy of the Python package whose `explain` reports to fit.c."""
    shutil.copytree(build / "python" / "tilewright", folder / "tilewright")
    core = folder / "tilewright" / "_core.abi3.so"
    objects = [
        path
        for target in ("objects", "python")
        for path in (build / "CMakeFiles" / f"tilewright_{target}.dir").rglob("*.o")
        if path.parts[-2:] != ("engine", "explain.c.o")
    ]
    compiler = ["cc", "-O2", "-fPIC", f"-I{ROOT}", f"-I{ROOT}/include", f"-I{ROOT}/src"]
    explain = folder / "explain.o"
    redirected = ["-Dreport_plans=note_plans", "-c", ROOT / "src/engine/explain.c", "-o", explain]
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
    """Rates are searched for as logarithms of their ratios to today's."""

    def __init__(self, library: ctypes.CDLL, timings: list[list[float]], free: list[bool]) -> None:
        self.library = library
        self.problem = np.repeat(np.arange(len(timings)), [len(times) for times in timings])
        self.starts = np.searchsorted(self.problem, np.arange(len(timings)))
        self.measured = np.log(np.concatenate(timings))
        self.loss = self.above_best(self.measured)
        # Only the candidates that might be chosen need be predicted well.
        self.weight = np.exp(-3 * self.loss) + 0.02
        self.free = np.array(free)
        self.current = np.zeros(len(free))
        library.fit_current_rates(self.current.ctypes)

    def above_best(self, logs: Any) -> Any:
        return logs - np.minimum.reduceat(logs, self.starts)[self.problem]

    def mean_by_problem(self, values: Any, weights: Any) -> Any:
        return np.bincount(self.problem, values * weights) / np.bincount(self.problem, weights)

    def predict(self, change: Any) -> Any:
        rates = self.current * np.exp(change)
        times = np.zeros(len(self.measured))
        self.library.fit_predict(rates.ctypes, times.ctypes)
        return np.log(times)

    def regret(self, predicted: Any) -> Any:
        """What each problem loses by running the schedule that is predicted to be best."""
        return self.mean_by_problem(self.loss, np.exp(-self.above_best(predicted) / TIE))

    def badness(self, change: Any) -> float:
        predicted = self.predict(change)
        regret = self.regret(predicted)
        error = predicted - self.measured
        offset = self.mean_by_problem(error, self.weight)
        relative = np.average((error - offset[self.problem]) ** 2, weights=self.weight)
        # The last term keeps a rate that the timings say little about near its present value.
        terms = (regret + 20 * regret**2).mean(), relative, (offset**2).mean(), (change**2).sum()
        return float(np.dot(terms, (1, 1.2, 0.1, 2e-4)))

    def search(self, rounds: int) -> Any:
        """The cross-entropy method, since the model is full of kinks."""
        generator = np.random.default_rng(0)
        centre = np.zeros(len(self.current))
        spread = np.eye(len(centre)) * 0.1**2
        for _ in range(rounds):
            trials = generator.multivariate_normal(centre, spread, TRIALS) * self.free
            elite = trials[np.argsort([self.badness(trial) for trial in trials])[:ELITE]]
            spread = 0.8 * spread + 0.2 * (elite - centre).T @ (elite - centre) / ELITE
            centre = elite.mean(axis=0)
        return centre


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="an up-to-date one")
    parser.add_argument("--arch", default="sm_90a", help="of the GPU that was timed")
    parser.add_argument("--rounds", type=int, default=90)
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
    before, after = (np.exp(-fit.regret(fit.predict(x)).mean()) for x in (0 * change, change))
    print(f"// On these {len(timings)} problems, choice over best: {before:.3f} to {after:.3f}")


if __name__ == "__main__":
    main()
