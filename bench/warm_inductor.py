"""Fills Triton's cache with what Inductor will compile for some rows, a process for each.

Those processes disturb each other's timings, so they keep Inductor's own caches to themselves,
and the benchmark autotunes anew once they have ended.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.problem import Problem
from bench.shapes import StridedRow

MOST_PROCESSES = 8
MOST_SECONDS = 180


def warm(problems: list[Problem], device: str = "cuda") -> int:
    """Return the number of rows that compiled. The others report their errors in their turn."""
    # Otherwise Triton's cache lies within Inductor's.
    os.environ.setdefault("TRITON_CACHE_DIR", str(Path.home() / ".triton" / "cache"))
    cores = len(os.sched_getaffinity(0))
    processes = max(1, min(MOST_PROCESSES, len(problems), cores))

    def compile_apart(problem: Problem) -> bool:
        task = json.dumps([dataclasses.asdict(problem.row), problem.options, device])
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            settings = {
                "TORCHINDUCTOR_CACHE_DIR": folder,
                # Compiles come in bursts, so the processes share cores rather than divide them.
                "TORCHINDUCTOR_COMPILE_THREADS": str(min(cores, 2 * cores // processes)),
            }
            try:
                subprocess.run(
                    [sys.executable, "-m", __name__, task],
                    env=os.environ | settings,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=MOST_SECONDS,
                    check=True,
                )
            except subprocess.SubprocessError:
                return False
        return True

    with ThreadPoolExecutor(processes) as pool:
        return sum(pool.map(compile_apart, problems))


def main() -> None:
    import torch

    from bench import torch_peers

    fields, options, device = json.loads(sys.argv[1])
    problem = Problem(StridedRow(**fields), options)
    torch_peers.set_precision(problem)
    operands = problem.operands(
        lambda shape, dtype: torch.zeros(shape, dtype=torch_peers.DTYPES[dtype], device=device)
    )
    torch_peers.inductor(problem, operands)(operands)


if __name__ == "__main__":
    main()
