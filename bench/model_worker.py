"""The process that builds, compiles and times one model in one mode, for bench.models."""

import argparse
import fcntl
import importlib
import os
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench import model_cases

SAMPLE_SIZE = 1 << 16
TURN_SECONDS = 0.1
LOWEST_PRIORITY = 19
WITHOUT = "no-"  # and a rewrite's name is our back end with that rewrite off

Samples = dict[str, Any]


class Turnstile:
    """Wraps a function, so that it runs in one process at a time."""

    def __init__(self, function: Any, lock: Path) -> None:
        self.function = function
        self.lock = lock
        self.seconds_waited = 0.0
        self.has_turn = False

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self.has_turn:  # what Inductor times may tune kernels of its own
            return self.function(*args, **keywords)
        with self.lock.open("w") as file:
            start = time.perf_counter()
            fcntl.flock(file, fcntl.LOCK_EX)
            self.seconds_waited += time.perf_counter() - start
            self.has_turn = True
            try:
                return self.function(*args, **keywords)
            finally:
                self.has_turn = False


def take_turns_at_tuning(lock: Path) -> Turnstile:
    """Inductor times kernels in every mode, and would choose badly if processes did so at once."""
    benchmarker = importlib.import_module("torch._inductor.runtime.benchmarking").benchmarker
    benchmarker.benchmark_gpu = turnstile = Turnstile(benchmarker.benchmark_gpu, lock)
    return turnstile


def is_ours(mode: str) -> bool:
    return mode == "tilewright" or mode.startswith(WITHOUT)


def compiled(model: Any, mode: str, cuda_graphs: bool, dynamic: bool | None) -> Any:
    if mode == "eager":
        return model
    if mode == "max-autotune":
        mode = mode if cuda_graphs else f"{mode}-no-cudagraphs"
        return torch.compile(model, mode=mode, dynamic=dynamic)
    options = {"triton.cudagraphs": cuda_graphs}
    if mode.startswith(WITHOUT):
        options[f"tilewright.rewrite.{mode.removeprefix(WITHOUT)}"] = False
    backend = "tilewright" if is_ours(mode) else "inductor"
    return torch.compile(model, backend=backend, options=options, dynamic=dynamic)


def sample(tensors: dict[str, Any]) -> Samples:
    """The same random elements in every process."""
    samples = {}
    for name, tensor in tensors.items():
        places = np.random.default_rng(0).integers(tensor.numel(), size=SAMPLE_SIZE)
        picked = tensor.detach().flatten()[torch.from_numpy(places).to(tensor.device)]
        samples[name] = picked.float().cpu().numpy()
    return samples


def kernels_of(step: Callable[[], Any]) -> list[tuple[str, float, float]]:
    """Each kernel's name, and the microseconds at which it starts and ends."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
    kernels = (x for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA)
    return sorted(
        ((x.name, x.time_range.start, x.time_range.end) for x in kernels), key=lambda x: x[2]
    )


def serve(
    pipe: Connection, lock: Path, case: str, mode: str, arguments: argparse.Namespace
) -> None:
    """Answers once when the model is built, and then once for each request."""
    # Servers decode with CUDA graphs. Without them a step would time the host, not the kernels.
    cuda_graphs = arguments.cuda_graphs or (case.endswith("decode") and arguments.device == "cuda")
    recipe = case, arguments.device, arguments.layers, arguments.small
    reference = None
    if mode == "eager":
        model, step = model_cases.build(*recipe, in_f32=True)
        reference = sample(step(model))
        del model, step
    model, step = model_cases.build(*recipe, in_f32=False, is_ours=is_ours(mode))
    # Many processes share the GPU's memory.
    torch.cuda.empty_cache()
    turnstile = take_turns_at_tuning(lock)
    pipe.send(reference)
    run = None

    def steps(count: int) -> tuple[float, dict[str, Any]]:
        start = time.perf_counter()
        for _ in range(count):
            if cuda_graphs:
                torch.compiler.cudagraph_mark_step_begin()
            results = step(run)
        if arguments.device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count, results

    while request := pipe.recv():
        if request == "compile":
            if mode == "max-autotune":
                # It would fill every core. This way it gets those that the other modes leave.
                os.nice(LOWEST_PRIORITY)
            start = time.perf_counter()
            run = compiled(model, mode, cuda_graphs, arguments.dynamic)
            steps(1)
            seconds = time.perf_counter() - start - turnstile.seconds_waited
            torch.cuda.empty_cache()
            pipe.send(seconds)
        elif request == "profile":
            pipe.send(kernels_of(lambda: steps(1)))
        elif request == "check":
            pipe.send(sample(steps(3)[1]))
        else:
            count = max(round(TURN_SECONDS / steps(2)[0]), 2)
            pipe.send(steps(count)[0])


def work(
    pipe: Connection, folder: Path, case: str, mode: str, arguments: argparse.Namespace
) -> None:
    # Its own group, so that stopping it stops Inductor's compile workers too.
    os.setpgrp()
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TILEWRIGHT_CACHE_DIR"):
        os.environ[name] = f"{folder}/{name.lower()}"
    if mode == "max-autotune" and arguments.autotune_cache:
        os.environ["TRITON_CACHE_DIR"] = str(arguments.autotune_cache.resolve())
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.dup2(os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    try:
        serve(pipe, folder.parent / "tuning.lock", case, mode, arguments)
    except Exception:
        pipe.send(RuntimeError(traceback.format_exc()))
