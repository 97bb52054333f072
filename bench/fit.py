"""Fits the cost model's rates to the timings in bench/timings/, and reports its regret.

It needs no GPU. Problems that are held out only judge the fit.
"""

import argparse
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench import timings
from bench.cost_model import CostModel

ROOT = Path(__file__).resolve().parent.parent
RATES_FILE = ROOT / "src" / "plan" / "h100_rates.h"
TIE = 0.012  # predictions this close, as a fraction, share a choice
# What counts in a fit, beside the error in relative times within a problem.
REGRET = 0.35
CLIFF = 5  # a loss counts once, and its square this many times
OFFSET = 0.1  # the error that all of a problem's schedules share
INERTIA = 2e-3  # keeps a rate that the timings say little about near its present value
# The model is full of kinks, so slopes are taken over several widths, and many steps are tried.
WIDTHS = (0.02, 0.06, 0.01, 0.12)
STRIDES = (1, 0.4, 0.15, 0.05, 0.02)
DAMPINGS = (0, 0.003, 0.03)


class Fit:
    """Rates are searched for as logarithms of their ratios to today's. Times are logarithms too."""

    def __init__(self, model: CostModel, pattern: str) -> None:
        self.model = model
        self.problem = model.race
        self.starts = model.starts
        self.measured = np.log(model.measured)
        self.loss = self.above_best(self.measured)
        # Only the candidates that might be chosen need be predicted well.
        weight = np.exp(-3 * self.loss) + 0.02
        self.weight = weight / weight.sum()
        self.share = weight / self.problem_sum(weight)
        self.free = np.array([bool(re.search(pattern, name)) for name in model.rates])
        self.current = np.array(list(model.rates.values()))

    def above_best(self, times: Any) -> Any:
        return times - np.minimum.reduceat(times, self.starts)[self.problem]

    def problem_sum(self, values: Any) -> Any:
        """For each schedule, the sum over all of its problem's."""
        return np.add.reduceat(values, self.starts)[self.problem]

    def predict(self, change: Any) -> Any:
        return np.log(self.model.predict(self.current * np.exp(change)))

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


def print_regret(title: str, model: CostModel, *all_rates: Any) -> None:
    regrets = [model.regrets(rates) for rates in all_rates]
    means = " to ".join(f"{each.mean():.4f}" for each in regrets)
    worsts = " to ".join(f"{each.max():.3f}" for each in regrets)
    print(f"Regret on {len(model.races)} {title}: mean {means}, worst {worsts}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="other timings")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="an up-to-date one")
    parser.add_argument("--arch", default="sm_90a", help="of the GPU that was timed")
    parser.add_argument("--rounds", type=int, default=28, help="0 only reports")
    parser.add_argument("--only", default="", help="a pattern for the names of the rates to fit")
    parser.add_argument("-o", type=Path, metavar="FILE", help="such as src/plan/h100_rates.h")
    return parser


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    try:
        races = timings.read(arguments.files or sorted(timings.FOLDER.glob("*.csv")))
        model = CostModel(arguments.build, arguments.arch, [x for x in races if not x.is_held_out])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    fit = Fit(model, arguments.only)
    rates = [float(f"{rate:.3g}") for rate in fit.current * np.exp(fit.search(arguments.rounds))]
    print_regret("fitted problems", model, fit.current, rates)
    if held_out := [race for race in races if race.is_held_out]:
        model = CostModel(arguments.build, arguments.arch, held_out)
        print_regret("held-out problems", model, fit.current, rates)
    if arguments.o:
        lines = [f"RATE({name}, {rate:g})" for name, rate in zip(model.rates, rates, strict=True)]
        arguments.o.write_text("\n".join([RATES_FILE.read_text().splitlines()[0], *lines, ""]))


if __name__ == "__main__":
    main()
