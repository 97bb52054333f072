"""Runs seeded problems on whole numbers, and fails unless every result is right bit for bit."""

import argparse
import collections
import functools
import multiprocessing
import os
import sys
import tempfile
import time

# Before NumPy loads: the workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from sweep.draws import dtype_of, run_draw
from sweep.problems import FACTORS
from sweep.schedules import SETTINGS

FAMILIES = (*SETTINGS, "micro")
SILENT_SECONDS = 120  # after which a kernel is taken to hang


def print_coverage(outcomes):
    counts = collections.defaultdict(lambda: collections.defaultdict(collections.Counter))
    for outcome in outcomes:
        for heading, values in outcome.kinds.items():
            for value in values:
                counts[heading][value][outcome.family] += 1
    print(f"{'Problems of each kind':44}", *(f"{family:>8}" for family in FAMILIES))
    for heading, values in counts.items():
        for value, families in sorted(values.items()):
            print(f"{heading:10}{value:34}", *(f"{families[each] or '':8}" for each in FAMILIES))


def sweep(arguments, draws):
    """Yields each outcome, in no fixed order."""
    # A forked child cannot use CUDA, and NVRTC runs faster in processes than in threads.
    with multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
        run = functools.partial(run_draw, arguments.backend, arguments.seed)
        pending = set(draws)
        results = pool.imap_unordered(run, draws)
        while pending:
            try:
                outcomes = results.next(SILENT_SECONDS)
            except multiprocessing.TimeoutError:
                sys.exit(f"a draw hangs or has crashed, among {sorted(pending)[: arguments.jobs]}")
            pending.remove(outcomes[0].draw)
            yield from outcomes


def main():
    parser = argparse.ArgumentParser(prog="make sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=750, help="of draws; 750 by default")
    parser.add_argument("--draw", type=int, action="append", help="run only this one")
    parser.add_argument("--dtype", choices=FACTORS, help="run only the draws that have it")
    parser.add_argument("--backend", choices=("gpu", "emulator"), default="gpu")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    draws = set(arguments.draw or range(arguments.count))
    draws = {draw for draw in draws if arguments.dtype in (None, dtype_of(draw))}

    start = time.monotonic()
    outcomes = []
    # With an empty cache, no tuning record takes the planner's place.
    with tempfile.TemporaryDirectory(prefix="tilewright-sweep-") as cache:
        os.environ["TILEWRIGHT_CACHE_DIR"] = cache
        for outcome in sweep(arguments, sorted(draws)):
            outcomes.append(outcome)
            if outcome.fault:
                print(f"WRONG: --seed {arguments.seed} --draw {outcome.draw}: {outcome.fault}")
                print(f"  {outcome.problem}\n  {outcome.schedule}")
                sys.stdout.flush()
        kernels = sum(len(files) for _, _, files in os.walk(cache))
    print_coverage(outcomes)
    failed = sum(outcome.fault is not None for outcome in outcomes)
    print(f"Seed {arguments.seed}: {kernels} kernels, in {time.monotonic() - start:.0f} s")
    print(f"{len(outcomes) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
