"""Times the likeliest schedules of each problem in a shapes file, for fitting the cost model."""

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tilewright as tw
from bench import timings
from bench.measure import problem_of
from bench.problem import Operands, Problem
from bench.shapes import Row, StridedRow, read_shapes

FAVOURITES = 2
# The model errs most between kinds of plan, so the best of each kind races too.
KINDS = (
    *("kernel=portable", "kernel=dot", "kernel=hopper", "split=none", "split=stream-k"),
    *("teams=1", "teams=2", "swap=0", "swap=1", "cluster=1", "cluster=2", "ctas=2"),
    *("ctas=1", "fixup=kernel", "ctas=2,occupancy=2", "cluster=1,split=none"),
)
HOPELESS = 1.8  # times the best prediction
DOUBT = 0.12  # about how far a prediction may be off, as a fraction


def _candidates(explain: Callable[..., str], schedule: str | None = None) -> list[dict[str, Any]]:
    with contextlib.suppress(tw.ArgumentValueError, tw.UnsupportedError):
        return list(json.loads(explain(schedule=schedule, format="json"))["candidates"])
    return []


def prepare(arch: str, count: int, row: Row) -> list[str]:
    """Choose a row's schedules, and leave their kernels in the cache."""
    problem = problem_of(row, {})
    explain = functools.partial(problem.call, tw.explain, problem.stand_ins(), arch=arch)
    ranking = _candidates(explain)
    generator = random.Random(str(row))
    rankings = [each for kind in KINDS if (each := _candidates(explain, kind))]
    kinds = generator.sample([each[0] for each in rankings], len(rankings))
    # The next few in the ranking are near twins of the favourites, and would teach little.
    pool = {candidate["schedule"]: candidate for each in rankings for candidate in each}
    others = sorted(pool.values(), key=lambda x: x["predicted_us"] * generator.gauss(1, DOUBT))
    hopeful = (
        candidate["schedule"]
        for candidate in [*ranking[:FAVOURITES], *kinds, *others]
        if candidate["predicted_us"] <= HOPELESS * ranking[0]["predicted_us"]
    )
    schedules = list(dict.fromkeys(hopeful))[:count]
    for schedule in schedules:
        explain(schedule=schedule, format="cubin")
    return schedules


def _run(problem: Problem, schedule: str, operands: Operands) -> Any:
    return problem.call(tw.matmul, operands, schedule=schedule)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.gather", description=__doc__)
    parser.add_argument("shapes", type=Path, help="a shapes file")
    parser.add_argument("-o", type=Path, required=True, metavar="FILE", help="add the times to it")
    parser.add_argument("--commit", required=True, help="that this was built from")
    parser.add_argument("--arch", default="sm_90a", help="of this machine's GPU")
    parser.add_argument("--schedules", type=int, default=10, help="for each problem")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    return parser


def main() -> None:
    arguments = make_parser().parse_args()
    from bench.gpu import Gpu

    deadline = time.monotonic() + arguments.seconds
    # A layer of experts is two products, which other rows time one by one.
    rows = [x for x in dict.fromkeys(read_shapes(arguments.shapes)) if "top" not in x.layout]
    # A file of timings has no strides, so such a row would be fitted as if it were dense.
    rows = [x for x in rows if not isinstance(x, StridedRow)]
    # Kernels compile on the other cores while this one times those that are ready.
    workers = max(len(os.sched_getaffinity(0)) - 1, 1)
    with multiprocessing.Pool(workers) as pool:
        ready = pool.imap(functools.partial(prepare, arguments.arch, arguments.schedules), rows)
        gpu = Gpu(quick=True)
        for done, (row, schedules) in enumerate(zip(rows, ready, strict=True), 1):
            problem = problem_of(row, {})
            sets = [problem.operands(gpu.random) for _ in range(problem.set_count)]
            contenders = {each: functools.partial(_run, problem, each) for each in schedules}
            times = next(gpu.race(problem, dict(contenders), sets))
            timings.append(
                arguments.o, row, times, gpu.name.removeprefix("NVIDIA "), arguments.commit
            )
            print(f"\r{done} of {len(rows)} problems", end="", flush=True)
            if not gpu.is_usable() or time.monotonic() > deadline:
                break
    print()


if __name__ == "__main__":
    main()
