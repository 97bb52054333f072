"""Measures host time: cold compiles, a hit in the disk cache, and warm calls from Python and C."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import tilewright as tw
from bench import compile_time

BIAS_GELU = "gelu(acc + bias[n])"
COMPILED_SIZE = 4096
# Small enough that the device keeps up with the host, so that the launch queue never fills.
WARM_SIZE = {"cuda": 64, "cpu": 4}
BURST = 200
BURSTS = 31
BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", Path(__file__).parents[1] / "build"))


def _first_calls(labels: tuple[str, str, str]) -> None:
    """Time the first call of three kernels. Only the first of all loads the driver and NVRTC."""
    a = torch.randn(COMPILED_SIZE, COMPILED_SIZE, dtype=torch.bfloat16, device="cuda")
    out = torch.empty_like(a)
    bias = a[0]
    calls: tuple[Callable[[], Any], ...] = (
        lambda: tw.matmul(a, a, out=out),
        lambda: tw.matmul(a, a.T, out=out),
        lambda: tw.matmul(a, a.T, BIAS_GELU, bias=bias, out=out),
    )
    for label, call in zip(labels, calls, strict=True):
        torch.cuda.synchronize()
        before = tw.stats()["compiles"]
        start = time.perf_counter()
        call()
        milliseconds = (time.perf_counter() - start) * 1e3
        compiles = tw.stats()["compiles"] - before
        print(f"{label:44}{milliseconds:9.2f} ms  ({compiles} compiled)", flush=True)
    torch.cuda.synchronize()


def _warm_calls(device: str) -> None:
    size = WARM_SIZE[device]
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    a, w, out = (torch.randn(size, size, dtype=dtype, device=device) for _ in range(3))
    b = w.T
    bias = torch.randn(size, dtype=dtype, device=device)
    kernels = tw.compile(a, b)
    functional = torch.nn.functional
    calls: dict[str, Callable[[], Any]] = {
        "tw.matmul": lambda: tw.matmul(a, b),
        "tw.matmul, out=": lambda: tw.matmul(a, b, out=out),
        "tw.compile's callable": lambda: kernels(a, b),
        "torch.mm": lambda: torch.mm(a, b),
        "tw.matmul, bias and GELU": lambda: tw.matmul(a, b, BIAS_GELU, bias=bias),
        "torch linear, then gelu": lambda: functional.gelu(functional.linear(a, w, bias)),
    }
    samples: dict[str, list[float]] = {label: [] for label in calls}
    for _ in range(BURSTS):
        for label, call in calls.items():
            if device == "cuda":
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(BURST):
                call()
            samples[label].append((time.perf_counter() - start) / BURST)
    for label, seconds in samples.items():
        print(f"{'warm ' + label:44}{statistics.median(seconds) * 1e6:9.2f} us", flush=True)


def _warm_c_calls() -> None:
    program = BUILD / "bench_launch"
    if program.exists():
        subprocess.run([program, str(BURST), str(BURSTS)], check=True)
    else:
        print(f"no figures for C, since {program} is missing: run make")


def _labels(kind: str) -> tuple[str, str, str]:
    return f"{kind}, first in the process", kind, f"{kind}, bias and GELU"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.latency", description=__doc__)
    parser.add_argument("--disk-hit", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--warm", action="store_true", help="time only the warm calls")
    arguments = parser.parse_args()
    if arguments.disk_hit:
        sys.stdin.read()
        _first_calls(_labels("disk cache"))
    elif not torch.cuda.is_available():
        print("no GPU, so only warm calls on the CPU")
        _warm_calls("cpu")
    elif arguments.warm:
        _warm_calls("cuda")
        _warm_c_calls()
    else:
        print(torch.cuda.get_device_name(), flush=True)
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TILEWRIGHT_CACHE_DIR"] = cache
            # The fresh process imports PyTorch meanwhile, and starts when its input closes.
            command = [sys.executable, "-m", "bench.latency", "--disk-hit"]
            with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
                _first_calls(_labels("cold compile"))
            _warm_calls("cuda")
            _warm_c_calls()
        compile_time.main()
        sys.exit(child.returncode)


if __name__ == "__main__":
    main()
