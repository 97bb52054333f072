"""Chooses the stock kernels by the cost model, and reports what they save. It needs no GPU."""

import argparse
import re
from pathlib import Path
from typing import Any

import numpy as np

from bench.cost_model import rankings
from bench.random_shapes import arbitrary_rows
from bench.shapes import LAYOUTS

ROOT = Path(__file__).resolve().parent.parent
STOCK_FILE = ROOT / "src" / "plan" / "h100_stock.h"
SLACK = float(re.findall(r"STOCK_SLACK (\S+)", STOCK_FILE.with_name("stock.h").read_text())[0])
PROBLEMS = {"nt": 3000, "nn": 1500, "tn": 500, "tt": 200}
PLANS = 500  # for each problem
FAMILIES = ("", "HOPPER", "PORTABLE", "DOT")
FIXUPS = ("NONE", "OWNER", "KERNEL")


def choose(problems: list[Any], count: int) -> list[list[int]]:
    """Keep taking the entry that saves most time for each binary that it brings."""
    plans = np.concatenate(problems)
    problem = np.repeat(np.arange(len(problems)), [len(each) for each in problems])
    slowdown = plans["clocks"] / np.array([each["clocks"].min() for each in problems])[problem]
    entries, entry = np.unique(plans["stock"], axis=0, return_inverse=True)
    # An entry may have several tactics for a problem, and only its quickest counts.
    quickest = np.unique(entry.ravel() * len(problems) + problem, return_index=True)[1]
    quickest = quickest[slowdown[quickest] < SLACK]
    entry, problem, slowdown = entry.ravel()[quickest], problem[quickest], slowdown[quickest]
    _, samples, binary = np.unique(plans["binary"][quickest], True, True)
    # A binary that few of these problems need is unlikely to be needed among a thousand.
    share = 1000 / len(problems)
    best, chosen = np.full(len(problems), SLACK), []
    for _ in range(count):
        gains = np.maximum(best[problem] - slowdown, 0)
        chances = 1 - np.exp(-share * np.bincount(binary, gains > 0))
        pick = np.argmax(np.bincount(entry, gains) / (0.5 + np.bincount(entry[samples], chances)))
        np.minimum.at(best, problem[entry == pick], slowdown[entry == pick])
        chosen.append(entries[pick].tolist())
    return sorted(chosen)


def judge(problems: list[Any]) -> tuple[int, float]:
    """Return the kernels that the planner's choices need, and their mean predicted slowdown."""
    slowdowns = [each["clocks"][0] / each["clocks"].min() for each in problems]
    return len({each["binary"][0] for each in problems}), float(np.mean(slowdowns))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.stock", description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="an up-to-date one")
    parser.add_argument("--entries", type=int, default=90)
    parser.add_argument("--seed", type=int, default=1, help="of the problems that it reports on")
    parser.add_argument("-o", type=Path, metavar="FILE", help="such as src/plan/h100_stock.h")
    arguments = parser.parse_args()
    if not arguments.o:
        for layout in LAYOUTS:
            rows = arbitrary_rows(1000, arguments.seed, layout)
            kernels, slowdown = judge(rankings(arguments.build, "sm_90a", rows, 2))
            print(f"{layout}: {kernels} kernels, predicted to take {slowdown:.3f} of the best time")
        return
    rows = [row for x, count in PROBLEMS.items() for row in arbitrary_rows(count, -count, x)]
    chosen = choose(rankings(arguments.build, "sm_90a", rows, PLANS), arguments.entries)
    cells = ([FAMILIES[family], FIXUPS[fixup], *map(str, rest)] for family, fixup, *rest in chosen)
    lines = [f"ENTRY({', '.join(each)})" for each in cells]
    arguments.o.write_text("\n".join([STOCK_FILE.read_text().splitlines()[0], *lines, ""]))


if __name__ == "__main__":
    main()
