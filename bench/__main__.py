"""Runs rows of a shapes file beside cuBLAS on a GPU, or beside NumPy on a CPU."""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from bench import report, tuning, warm_inductor
from bench.machines import open_machine
from bench.measure import Record, Settings, measure, precompile, problem_of
from bench.problem import Machine
from bench.shapes import GroupedRow, Row, read_shapes, select

FOLDER = Path(__file__).parent
GPU_ROW_TIMEOUT = 30.0
# Inductor compiles the peers of an expert layer in the row's own time.
GROUPED_ROW_TIMEOUT = 180.0


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or value.lower() in ("true", "false"):
        return name, value.lower() != "false"
    return name, int(value) if value.isdecimal() else value


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="suites or rows; all by default")
    add("--shapes", type=Path, help="bench/shapes.csv by default, or bench/cpu.csv on a CPU")
    add("--device", choices=("cpu", "cuda"), help="a GPU by default, if there is one")
    add("--json", type=Path, metavar="FILE", help="write the results here after each row")
    add("--resume", type=Path, metavar="FILE", help="keep the rows of this --json file")
    add("--schedule", action="append", default=[], help="race this schedule too; repeatable")
    add("--candidates", type=_positive, default=0, metavar="N", help="race the planner's first N")
    add("--repeat", type=_positive, default=1, metavar="N", help="report medians of N runs")
    add("--separate", action="store_true", help="put an ordinary kernel between calls")
    add("--inductor", action="store_true", help="race Inductor's max-autotune too")
    add("--tuned", action="store_true", help="tune ours, and race cuBLASLt's first eight too")
    add("--option", type=_option, action="append", default=[], metavar="NAME=VALUE")
    add("--quick", action="store_true", help="time for less long")
    add("--timeout", type=float, metavar="SECONDS", help="give up on a row; 30 or more on a GPU")
    return parser


class Run:
    """The rows measured so far."""

    def __init__(self, machine: Machine, arguments: argparse.Namespace) -> None:
        self.machine = machine
        self.path: Path | None = arguments.json
        self.options = dict(arguments.option)
        self.settings = Settings(
            tuple(arguments.schedule),
            arguments.candidates,
            arguments.repeat,
            arguments.inductor,
            arguments.tuned,
        )
        self.heading = {"machine": machine.name, "peer": machine.peer, "arguments": sys.argv[1:]}
        self.records: list[Record] = []
        if arguments.resume:
            self.records = json.loads(arguments.resume.read_text())["rows"]
        self.timeout: float | None = arguments.timeout

    def lacks(self, row: Row) -> bool:
        fields = dataclasses.asdict(row).items()
        return not any(fields <= record.items() for record in self.records)

    def _add(self, record: Record) -> None:
        self.records.append(record)
        report.print_row(record)
        if self.path:
            report.save(self.path, self.heading, self.records)

    def _restart(self) -> None:
        """Go on in a new process, since a fault or a hang takes the CUDA context with it."""
        path = self.path or Path(tempfile.mkdtemp(prefix="tilewright-bench-")) / "rows.json"
        report.save(path, self.heading, self.records)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:], "--resume", str(path)])

    def _give_up(self, record: Record) -> None:
        self._add(record | {"error": f"no answer in {self.timeout} s"})
        self._restart()

    def measure(self, row: Row) -> None:
        record = dataclasses.asdict(row)
        watchdog = threading.Timer(self.timeout or threading.TIMEOUT_MAX, self._give_up, [record])
        watchdog.daemon = True
        watchdog.start()
        try:
            measure(self.machine, problem_of(row, self.options), self.settings, record)
        except Exception as error:
            rivals = record.get("rivals")
            culprit = f" (after starting {rivals[-1]['schedule']})" if rivals else ""
            record.setdefault("error", f"{type(error).__name__}: {error}{culprit}")
        is_usable = self.machine.is_usable()
        watchdog.cancel()
        watchdog.join()  # left to end during shutdown, it can abort the process
        if not is_usable:
            record.setdefault("error", "the GPU faulted")
        self._add(record)
        if not is_usable:
            self._restart()

    def precompile(self, rows: list[Row]) -> None:
        problems = []
        for row in rows:
            with contextlib.suppress(ValueError, SyntaxError):  # the row reports it in its turn
                problems.append(problem_of(row, self.options))
        start = time.perf_counter()
        count = precompile(self.machine, problems, self.settings)
        print(f"{count} kernels ready in {time.perf_counter() - start:.1f} s", flush=True)
        if self.settings.tuned:
            tuning.precompile(self.machine, problems)
            print(f"the tuner's candidates ready in {time.perf_counter() - start:.1f} s")
        if self.settings.inductor and len(problems) > 1:
            count = warm_inductor.warm(problems)
            print(
                f"Inductor's kernels for {count} rows ready in {time.perf_counter() - start:.1f} s"
            )


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    threads = dict(arguments.option).get("threads")
    try:
        machine = open_machine(arguments.device, arguments.quick, arguments.separate, threads)
        on_gpu = machine.peer == "cuBLAS"
        if (arguments.inductor or arguments.tuned) and not on_gpu:
            raise ValueError("--inductor and --tuned need a GPU")
        shapes = arguments.shapes or FOLDER / ("shapes.csv" if on_gpu else "cpu.csv")
        rows = select(read_shapes(shapes), arguments.names)
        has_groups = any(isinstance(row, GroupedRow) for row in rows)
        if has_groups and (arguments.inductor or arguments.tuned):
            raise ValueError("--inductor and --tuned take no rows with groups")
        if has_groups and not importlib.util.find_spec("torch"):
            raise ValueError("rows with groups need PyTorch: pip install torch")
        run = Run(machine, arguments)
        if run.path:
            report.save(run.path, run.heading, run.records)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    rows = [row for row in rows if run.lacks(row)]
    if on_gpu:
        run.precompile(rows)
        if run.timeout is None and not arguments.inductor:
            seconds = GROUPED_ROW_TIMEOUT if has_groups else GPU_ROW_TIMEOUT
            run.timeout = seconds * (1 + arguments.candidates * arguments.repeat // 100)
    report.print_heading(machine.name, "peer" if has_groups else machine.peer)
    with tuning.private_records() if arguments.tuned else contextlib.nullcontext():
        for row in rows:
            run.measure(row)
    report.print_means(run.records)
    report.print_tails(run.records)
    return int(any("error" in record for record in run.records))


if __name__ == "__main__":
    sys.exit(main())
