"""Races torch.compile(backend="tilewright") with PyTorch's own modes, on Hugging Face models.

Each model and mode has a process of its own, with empty caches. They compile side by side, and
then take turns on the device. Every result is checked against the same model in f32.
"""

import argparse
import json
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench import model_cases
from bench.model_worker import TURN_SECONDS, WITHOUT, Samples, work

MODES = ("eager", "default", "max-autotune", "tilewright")
# A mode may be this many times further from f32 than eager bf16 is, plus half a unit of bf16.
ERROR_FACTOR = 2
ERROR_FLOOR = 2**-9
# Of the time limit, each row keeps this much for its check, and as much again for each turn.
RESERVED_SECONDS = 1.5 * TURN_SECONDS


@dataclass
class Row:
    case: str
    mode: str
    compile_seconds: float | None = None
    step_seconds: list[float] = field(default_factory=list)
    error: float | None = None  # the worst tensor's distance from f32, over what is allowed
    failure: str | None = None
    kernels: list[tuple[str, float, float]] | None = None


class Worker:
    def __init__(self, row: Row, folder: Path, arguments: argparse.Namespace) -> None:
        self.row = row
        self.folder = folder / f"{row.case}-{row.mode}"
        self.folder.mkdir()
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        details = theirs, self.folder, row.case, row.mode, arguments
        self.process = context.Process(target=work, args=details)
        self.process.start()
        theirs.close()

    def ask(self, request: str) -> None:
        try:
            self.pipe.send(request)
        except OSError:
            self.row.failure = self.row.failure or "its process ended"

    def answer(self, deadline: float) -> Any:
        """None once the worker has failed."""
        if self.row.failure:
            return None
        try:
            is_ready = self.pipe.poll(max(deadline - time.monotonic(), 0))
            answer = self.pipe.recv() if is_ready else RuntimeError("out of time")
        except (EOFError, OSError):
            answer = RuntimeError("its process ended")
        if not isinstance(answer, RuntimeError):
            return answer
        self.row.failure = str(answer)
        self.stop()
        self.process.join()
        return None

    def stop(self) -> None:
        if self.process.pid and self.process.is_alive():
            try:
                os.killpg(self.process.pid, signal.SIGKILL)
            except ProcessLookupError:
                self.process.kill()


def distance(values: Any, reference: Any) -> float:
    return float(np.linalg.norm(values - reference) / (np.linalg.norm(reference) or 1))


def check(row: Row, samples: Samples, eager: Samples, reference: Samples) -> None:
    errors = {
        name: distance(samples[name], exact)
        / (ERROR_FACTOR * distance(eager[name], exact) + ERROR_FLOOR)
        for name, exact in reference.items()
    }
    row.error = float(np.max(list(errors.values())))
    if wrong := [name for name, error in errors.items() if not error <= 1]:
        row.failure = f"wrong values in {', '.join(wrong)}"


def compile_all(workers: list[Worker], deadline: float) -> None:
    for worker in workers:
        worker.ask("compile")
    waiting = {worker.pipe: worker for worker in workers if not worker.row.failure}
    while waiting:
        ready = wait(list(waiting), max(deadline - time.monotonic(), 0))
        for worker in [worker for pipe, worker in waiting.items() if pipe in ready or not ready]:
            del waiting[worker.pipe]
            row = worker.row
            row.compile_seconds = worker.answer(deadline)
            outcome = row.failure or f"compiled in {row.compile_seconds:.1f} s"
            print(f"{row.case} {row.mode}: {outcome.splitlines()[-1]}", file=sys.stderr)


def time_case(group: list[Worker], reference: Samples, arguments: argparse.Namespace) -> None:
    def call(worker: Worker, request: str) -> Any:
        worker.ask(request)
        return worker.answer(time.monotonic() + arguments.step_limit)

    eager, *others = group
    baseline = call(eager, "check")
    for worker in others:
        if (samples := call(worker, "check")) and baseline:
            check(worker.row, samples, baseline, reference)
    for turn in range(arguments.turns):
        first = turn % len(group)
        for worker in group[first:] + group[:first]:
            if not worker.row.failure and (seconds := call(worker, "time")):
                worker.row.step_seconds.append(seconds)
    # The profiler slows a process for good, so it comes last.
    for worker in others:
        if worker.row.mode in arguments.profile:
            worker.row.kernels = call(worker, "profile")
    for worker in group:
        worker.stop()


def save(workers: list[Worker], path: Path | None) -> None:
    if path:
        logs = [worker.folder / "log" for worker in workers]
        texts = [log.read_text(errors="replace") if log.exists() else "" for log in logs]
        rows = [vars(x.row) | {"log": text} for x, text in zip(workers, texts, strict=True)]
        path.write_text(json.dumps(rows, indent=1))


def race(workers: list[Worker], arguments: argparse.Namespace) -> None:
    reserved = len(workers) * (arguments.turns + 1) * RESERVED_SECONDS
    deadline = time.monotonic() + arguments.time_limit - reserved
    references = {worker: worker.answer(deadline) for worker in workers}
    compile_all(workers, deadline)
    for case in arguments.cases:
        save(workers, arguments.json)
        group = [worker for worker in workers if worker.row.case == case]
        time_case(group, references[group[0]], arguments)


def report(rows: list[Row]) -> None:
    defaults = {row.case: row for row in rows if row.mode == "default" and not row.failure}
    print(f"{'':37}{'step ms':>9}{'speed':>7}{'compile s':>11}{'ratio':>7}{'error':>7}")
    for row in rows:
        line = f"{row.case:19}{row.mode:18}"
        if row.failure or not row.compile_seconds:
            print(f"{line}{row.failure}")
            continue
        step = statistics.median(row.step_seconds)
        default = defaults.get(row.case)
        speed = statistics.median(default.step_seconds) / step if default else np.nan
        ratio = row.compile_seconds / ((default and default.compile_seconds) or np.nan)
        line += f"{1e3 * step:9.3f}{speed:7.3f}"
        if row.mode != "eager":
            line += f"{row.compile_seconds:11.1f}{ratio:7.2f}"
            line += "unchecked" if row.error is None else f"{row.error:7.2f}"
        print(line)
    print("speed and ratio are beside the default mode's; an error above 1 fails", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=model_cases.CASES, default=model_cases.CASES)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="besides eager")
    parser.add_argument("--device", default="cuda" if torch.cuda.device_count() else "cpu")
    parser.add_argument("--layers", type=int, default=4, help="the larger models have fewer")
    parser.add_argument("--small", action="store_true", help="toy sizes, to try the benchmark out")
    parser.add_argument(
        "--cuda-graphs", action="store_true", help="in every case, not only in decoding"
    )
    parser.add_argument("--dynamic", action="store_const", const=True, help="dynamic=True")
    parser.add_argument(
        "--without",
        nargs="+",
        default=(),
        metavar="CASE:REWRITE",
        help="also race our back end with this rewrite off",
    )
    parser.add_argument("--turns", type=int, default=7, help="the median counts")
    parser.add_argument(
        "--time-limit", type=float, default=600, help="seconds; compiles end in time for the turns"
    )
    parser.add_argument(
        "--step-limit", type=float, default=30, help="seconds for a check or a turn"
    )
    parser.add_argument(
        "--autotune-cache",
        type=Path,
        metavar="FOLDER",
        help="max-autotune keeps Triton's kernels here between runs, so its compile is not cold",
    )
    parser.add_argument("--json", type=Path, help="also save the rows, with each worker's log")
    parser.add_argument(
        "--profile",
        nargs="+",
        choices=MODES,
        default=(),
        help="save these modes' kernels there too",
    )
    arguments = parser.parse_args()
    if min(arguments.turns, arguments.layers) < 1:
        parser.error("--turns and --layers must be at least 1")
    arguments.cases = list(dict.fromkeys(arguments.cases))
    arguments.without = [x.partition(":")[::2] for x in dict.fromkeys(arguments.without)]
    if not all(case in arguments.cases and name for case, name in arguments.without):
        parser.error("--without takes one of the cases that run and a rewrite: llama-decode:norms")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    modes = [mode for mode in MODES if mode == "eager" or mode in arguments.modes]
    rows = [Row(case, mode) for case in arguments.cases for mode in modes]
    rows += [Row(case, WITHOUT + name) for case, name in arguments.without]
    rows.sort(key=lambda row: arguments.cases.index(row.case))
    with tempfile.TemporaryDirectory(prefix="tilewright-", ignore_cleanup_errors=True) as folder:
        workers = [Worker(row, Path(folder), arguments) for row in rows]
        try:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            race(workers, arguments)
        except KeyboardInterrupt:
            for row in rows:
                row.failure = row.failure or (None if row.step_seconds else "stopped")
        finally:
            # `timeout` sends its signal twice.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            for worker in workers:
                worker.stop()
            for worker in workers:
                worker.process.join()
            save(workers, arguments.json)
        report(rows)
    return int(any(row.failure or len(row.step_seconds) < arguments.turns for row in rows))


if __name__ == "__main__":
    sys.exit(main())
