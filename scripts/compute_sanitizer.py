"""Runs tests on the GPU under compute-sanitizer's tools, side by side, and fails on any report.

Other arguments go to pytest, in place of the tests that cover each path through the GPU code.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SELECTION = [
    "tests/suite/test_paths.py",
    "tests/suite/test_operands.py::test_unaligned_results",
    "tests/suite/test_operands.py::test_a_result_whose_batch_is_innermost",
    "tests/suite/test_operands.py::test_negative_strides",
    "tests/suite/test_operands.py::test_overlapping_and_repeated_inputs",
    "tests/suite/test_values.py::test_the_epilogue_runs_when_k_is_zero",
    "tests/suite/test_values.py::test_a_sum_over_nothing_is_zero",
    "tests/suite/test_peer_cases.py::test_wave_edges",
    "tests/suite/test_groups.py::test_wrong_values_keep_a_gpu_inside_the_tensors",
    "tests/suite/test_micro.py::test_gemm_example",
    "tests/suite/test_micro.py::test_chain_example",
]
# racecheck does not see one lane arrive at an mbarrier for its whole warp: docs/development.md.
RACECHECKED = (
    "not (hopper and (scaled or u4 or e2m1 or packed or along-k or claims))"
    " and not (wrong_values and (hopper or swapped))"
)
# Each tool's flags, and its share of the processes.
TOOLS = {
    "racecheck": ([], 2),
    "memcheck": (["--padding", "256"], 1),  # or an overrun could land in the next allocation
    "synccheck": ([], 1),
}
# By default, only ten sanitizers on a machine find a port.
COMMON_FLAGS = ["--max-connections", "256", "--error-exitcode", "86", "--print-limit", "20"]
CLEAN = re.compile(r"SUMMARY: 0 (errors|hazards)")
SHOWN_LINES = 30


class Job(NamedTuple):
    tool: str
    shard: int
    shards: int


class Outcome(NamedTuple):
    is_clean: bool
    passed: int


def jobs_for(tools: list[str], processes: int) -> list[Job]:
    shares = sum(TOOLS[tool][1] for tool in tools)
    counts = {tool: max(1, processes * TOOLS[tool][1] // shares) for tool in tools}
    return [Job(tool, i, count) for tool, count in counts.items() for i in range(count)]


def finish(command: list[str], output: Path, seconds: float) -> int:
    with output.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        with output.open("a") as file:
            print(f"\nstopped after {seconds:g} s", file=file)
        return process.wait()


def run(job: Job, program: str, tests: list[str], logs: Path, seconds: float) -> Outcome:
    report, output = (logs / f"{job.tool}-{job.shard}.{end}" for end in ("log", "out"))
    sanitizer = [program, "--tool", job.tool, *TOOLS[job.tool][0], *COMMON_FLAGS]
    pytest = [sys.executable, "-u", "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    pytest += ["--backend", "gpu", "--shard", f"{job.shard}/{job.shards}", *tests]
    start = time.monotonic()
    status = finish([*sanitizer, "--log-file", str(report), *pytest], output, seconds)
    printed = output.read_text(errors="replace").splitlines()
    if printed and re.fullmatch(r"=+ \d+ deselected in .*", printed[-1]):
        return Outcome(True, 0)  # there are more shards than tests

    lines = report.read_text(errors="replace").splitlines() if report.exists() else []
    findings = [x for x in lines if x.strip("= ") not in ("", "COMPUTE-SANITIZER")]
    is_clean = status == 0 and bool(findings) and all(map(CLEAN.search, findings))
    passed = sum(" PASSED" in line for line in printed)
    verdict = "clean" if is_clean else f"FAILED with status {status}; see {report} and {output}"
    shown = [
        f"{job.tool} {job.shard}: {passed} passed in {time.monotonic() - start:.0f} s, {verdict}"
    ]
    if not is_clean:
        shown += [*findings[:SHOWN_LINES], *printed[-SHOWN_LINES // 3 :]]
    print("\n".join(shown), flush=True)
    return Outcome(is_clean, passed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tool", action="append", choices=TOOLS, help="all three by default")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at once")
    parser.add_argument("--logs", type=Path, required=True, help="a folder for the reports")
    parser.add_argument("--seconds", type=float, default=600, help="the most for one process")
    arguments, tests = parser.parse_known_args()
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not program:
        parser.error("compute-sanitizer comes with the CUDA toolkit; put it on PATH")
    arguments.logs.mkdir(parents=True, exist_ok=True)
    for tool in TOOLS:
        for old in arguments.logs.glob(f"{tool}-*"):
            old.unlink()

    def run_job(job: Job) -> Outcome:
        usual = SELECTION + ["-k", RACECHECKED] * (job.tool == "racecheck")
        return run(job, program, tests or usual, arguments.logs, arguments.seconds)

    with ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = list(pool.map(run_job, jobs_for(arguments.tool or [*TOOLS], arguments.jobs)))
    passed = sum(outcome.passed for outcome in outcomes)
    failed = sum(not outcome.is_clean for outcome in outcomes)
    print(f"{passed} runs of tests passed; {failed} of {len(outcomes)} processes failed")
    return int(failed > 0 or passed == 0)


if __name__ == "__main__":
    sys.exit(main())
