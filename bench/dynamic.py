"""Sweeps M at N = K = 4096, with its range declared and undeclared, beside cuBLAS."""

import argparse
import os
import random
import statistics
import tempfile
import time
from typing import Any

import tilewright as tw
from bench.check import Reference
from bench.machines import open_machine
from bench.measure import Settings, checked, median_times, precompile
from bench.problem import Machine, Operands, Problem
from bench.shapes import Row

MAX_M = 8192
N_AND_K = 4096


def _problem(m: int) -> Problem:
    return Problem(Row("dynamic", str(m), 1, m, N_AND_K, N_AND_K), {})


def _values_of_m(count: int, seed: int) -> list[int]:
    """Half are uniform, and half uniform in the logarithm, so that small M counts too."""
    generator = random.Random(seed)
    uniform = [generator.randint(1, MAX_M) for _ in range(count // 2)]
    return sorted(uniform + [round(MAX_M ** generator.random()) for _ in range(count - count // 2)])


def _ratios(machine: Machine, problem: Problem, kernels: tw.Kernels) -> dict[str, float]:
    def declared(x: Operands, **outputs: Any) -> Any:
        return kernels(x.a, x.b, **outputs)

    def undeclared(x: Operands, **outputs: Any) -> Any:
        return tw.matmul(x.a, x.b, **outputs)

    sets = [problem.operands(machine.random) for _ in range(problem.set_count)]
    reference = Reference(machine, problem, sets[0])
    ours = {
        call.__name__: checked(machine, problem, reference, sets[0], call)
        for call in (declared, undeclared)
    }
    peers = machine.peers(problem)
    times = median_times(machine, problem, peers | ours, sets, 1)
    return {name: min(times[peer] for peer in peers) / times[name] for name in ours}


def _sweep(arguments: argparse.Namespace, machine: Machine) -> None:
    largest = _problem(MAX_M)
    start = time.perf_counter()
    kernels = largest.call(
        tw.compile,
        largest.operands(machine.empty),
        dynamic={"m": (1, MAX_M)},
        max_kernels=arguments.max_kernels,
        align=arguments.align,
    )
    seconds = time.perf_counter() - start
    counts = {"declared": tw.stats()["compiles"]}
    print(
        f"{machine.name}: compiled in {seconds:.1f} s; workspace {kernels.workspace_size()} bytes"
    )
    problems = [_problem(m) for m in _values_of_m(arguments.count, arguments.seed)]
    counts["undeclared"] = precompile(machine, problems, Settings())

    print(f"{'M':>6}{'declared':>10}{'undeclared':>12}")
    rows = []
    for problem in problems:
        row = _ratios(machine, problem, kernels)
        rows.append(row)
        print(f"{problem.row.m:6}{row['declared']:10.3f}{row['undeclared']:12.3f}", flush=True)
    for name, count in counts.items():
        ratios = [row[name] for row in rows]
        mean = statistics.geometric_mean(ratios)
        print(f"{name}: {count} kernels, {mean:.3f} of cuBLAS, worst {min(ratios):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.dynamic", description=__doc__)
    parser.add_argument("--count", type=int, default=60, help="values of M")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-kernels", type=int, help="cap the declared set")
    parser.add_argument("--align", type=int, help="promise this alignment, in bytes")
    parser.add_argument("--quick", action="store_true", help="time for less long")
    arguments = parser.parse_args()
    try:
        machine = open_machine("cuda", arguments.quick)
    except ValueError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILEWRIGHT_CACHE_DIR"] = cache
        _sweep(arguments, machine)


if __name__ == "__main__":
    main()
