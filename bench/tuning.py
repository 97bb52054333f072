"""Prepares for tuning every row: a folder for the records, and the candidates' kernels."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import tilewright as tw
from bench.problem import Machine, Problem

RECORDS = "TILEWRIGHT_TUNING_DIR"
SEARCHES_AT_ONCE = 6
NO_TIME = 1e-9


@contextlib.contextmanager
def private_records() -> Iterator[None]:
    """Meanwhile no earlier tuning record is found, and none outlives it."""
    before = os.environ.get(RECORDS, "")
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        os.environ[RECORDS] = folder
        try:
            yield
        finally:
            os.environ[RECORDS] = before


def precompile(machine: Machine, problems: list[Problem]) -> None:
    """Compile the tuner's candidates for several rows at once, since one row leaves cores idle."""

    # With no time, a search still starts a compile on each core, but then races next to nothing.
    def start_search(problem: Problem) -> None:
        with contextlib.suppress(tw.Error, RuntimeError):  # the row reports it in its turn
            problem.call(tw.tune, problem.operands(machine.empty), budget=NO_TIME)

    with private_records(), ThreadPoolExecutor(SEARCHES_AT_ONCE) as pool:
        list(pool.map(start_search, problems))
