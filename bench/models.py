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
import traceback
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench import model_cases

MODES = ("eager", "default", "max-autotune", "tilewright")
SAMPLE_SIZE = 1 << 16
TURN_SECONDS = 0.1
# A mode may be this many times further from f32 than eager bf16 is, plus half a unit of bf16.
ERROR_FACTOR = 2
ERROR_FLOOR = 2**-9

Samples = dict[str, Any]

# ---- A worker ----


def compiled(model: Any, mode: str, cuda_graphs: bool) -> Any:
    if mode == "eager":
        return model
    if mode == "max-autotune":
        return torch.compile(model, mode=mode if cuda_graphs else f"{mode}-no-cudagraphs")
    backend = "tilewright" if mode == "tilewright" else "inductor"
    return torch.compile(model, backend=backend, mode="reduce-overhead" if cuda_graphs else None)


def sample(tensors: dict[str, Any]) -> Samples:
    """The same random elements in every process."""
    samples = {}
    for name, tensor in tensors.items():
        places = np.random.default_rng(0).integers(tensor.numel(), size=SAMPLE_SIZE)
        picked = tensor.detach().flatten()[torch.from_numpy(places).to(tensor.device)]
        samples[name] = picked.float().cpu().numpy()
    return samples


def serve(pipe: Connection, case: str, mode: str, arguments: argparse.Namespace) -> None:
    """Answers once when the model is built, and then once for each "compile", "check" or "time"."""
    recipe = case, arguments.device, arguments.layers, arguments.small
    reference = None
    if mode == "eager":
        model, step = model_cases.build(*recipe, in_f32=True)
        reference = sample(step(model))
        del model, step
    model, step = model_cases.build(*recipe, in_f32=False)
    # Twenty processes share the GPU's memory.
    torch.cuda.empty_cache()
    pipe.send(reference)
    run = None

    def steps(count: int) -> tuple[float, dict[str, Any]]:
        start = time.perf_counter()
        for _ in range(count):
            if arguments.cuda_graphs:
                torch.compiler.cudagraph_mark_step_begin()
            results = step(run)
        if arguments.device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count, results

    while request := pipe.recv():
        if request == "compile":
            start = time.perf_counter()
            run = compiled(model, mode, arguments.cuda_graphs)
            steps(1)
            pipe.send(time.perf_counter() - start)
            torch.cuda.empty_cache()
        elif request == "check":
            pipe.send(sample(steps(3)[1]))
        else:
            count = max(round(TURN_SECONDS / steps(2)[0]), 2)
            pipe.send(steps(count)[0])


def work(pipe: Connection, folder: str, *details: Any) -> None:
    # Its own group, so that stopping it stops Inductor's compile workers too.
    os.setpgrp()
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TILEWRIGHT_CACHE_DIR"):
        os.environ[name] = f"{folder}/{name.lower()}"
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.dup2(os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    try:
        serve(pipe, *details)
    except Exception:
        pipe.send(RuntimeError(traceback.format_exc()))


# ---- The race ----


@dataclass
class Row:
    case: str
    mode: str
    compile_seconds: float | None = None
    step_seconds: list[float] = field(default_factory=list)
    error: float | None = None  # the worst tensor's distance from f32, over what is allowed
    failure: str | None = None


class Worker:
    def __init__(self, row: Row, folder: Path, arguments: argparse.Namespace) -> None:
        self.row = row
        self.folder = folder / f"{row.case}-{row.mode}"
        self.folder.mkdir()
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        details = theirs, str(self.folder), row.case, row.mode, arguments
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
        return None

    def stop(self) -> None:
        if self.process.pid and self.process.is_alive():
            try:
                os.killpg(self.process.pid, signal.SIGKILL)
            except ProcessLookupError:
                self.process.kill()
        self.process.join()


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


def race(workers: list[Worker], arguments: argparse.Namespace) -> None:
    deadline = time.monotonic() + arguments.compile_limit

    def call(worker: Worker, request: str) -> Any:
        worker.ask(request)
        return worker.answer(time.monotonic() + arguments.step_limit)

    references = {worker: worker.answer(deadline) for worker in workers}
    # max-autotune fills every core, which would spoil the others' compile times.
    for is_tuning in (False, True):
        wave = [worker for worker in workers if (worker.row.mode == "max-autotune") == is_tuning]
        for worker in wave:
            worker.ask("compile")
        for worker in wave:
            worker.row.compile_seconds = worker.answer(deadline)

    for case in arguments.cases:
        eager, *others = group = [worker for worker in workers if worker.row.case == case]
        baseline = call(eager, "check")
        for worker in others:
            if (samples := call(worker, "check")) and baseline:
                check(worker.row, samples, baseline, references[eager])
        for turn in range(arguments.turns):
            first = turn % len(group)
            for worker in group[first:] + group[:first]:
                if not worker.row.failure and (seconds := call(worker, "time")):
                    worker.row.step_seconds.append(seconds)
        for worker in group:
            worker.stop()


def report(rows: list[Row]) -> None:
    defaults = {row.case: row for row in rows if row.mode == "default" and not row.failure}
    print(f"{'':29}{'step ms':>9}{'speed':>7}{'compile s':>11}{'ratio':>7}{'error':>7}")
    for row in rows:
        line = f"{row.case:15}{row.mode:14}"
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
    print("speed and ratio are beside the default mode's; an error above 1 fails")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=model_cases.CASES, default=model_cases.CASES)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="besides eager")
    parser.add_argument("--device", default="cuda" if torch.cuda.device_count() else "cpu")
    parser.add_argument("--layers", type=int, default=4, help="Llama has half as many")
    parser.add_argument("--small", action="store_true", help="toy sizes, to try the benchmark out")
    parser.add_argument("--cuda-graphs", action="store_true", help="in every compiled mode")
    parser.add_argument("--turns", type=int, default=7, help="the median counts")
    parser.add_argument(
        "--compile-limit", type=float, default=135, help="seconds for all, together"
    )
    parser.add_argument(
        "--step-limit", type=float, default=30, help="seconds for a check or a turn"
    )
    parser.add_argument("--json", type=Path, help="also save the rows, with each worker's log")
    arguments = parser.parse_args()
    if min(arguments.turns, arguments.layers) < 1:
        parser.error("--turns and --layers must be at least 1")
    arguments.cases = list(dict.fromkeys(arguments.cases))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    modes = [mode for mode in MODES if mode == "eager" or mode in arguments.modes]
    rows = [Row(case, mode) for case in arguments.cases for mode in modes]
    with tempfile.TemporaryDirectory(prefix="tilewright-", ignore_cleanup_errors=True) as folder:
        workers = [Worker(row, Path(folder), arguments) for row in rows]
        try:
            race(workers, arguments)
        finally:
            for worker in workers:
                worker.stop()
        logs = [worker.folder / "log" for worker in workers]
        texts = [log.read_text(errors="replace") if log.exists() else "" for log in logs]
    report(rows)
    if arguments.json:
        saved = [vars(row) | {"log": text} for row, text in zip(rows, texts, strict=True)]
        arguments.json.write_text(json.dumps(saved, indent=1))
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
