"""Measures one row: checks each contender, races them, and returns the row's record."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tilewright as tw
from bench.check import Reference, WrongResultError
from bench.problem import Contender, Machine, Operands, Problem
from bench.shapes import GroupedRow, Row

OURS = "tilewright"
INDUCTOR = "inductor"
BEST_CUBLASLT = "cublaslt-best"

Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Settings:
    schedules: tuple[str, ...] = ()
    candidates: int = 0
    repeat: int = 1
    inductor: bool = False
    tuned: bool = False


def problem_of(row: Row, options: dict[str, Any]) -> Problem:
    if not isinstance(row, GroupedRow):
        return Problem(row, options)
    from bench import block_fp8, grouped, packed

    if row.suite in packed.CODINGS:
        return packed.PackedProblem(row, options)
    if row.dtype == "e4m3":
        return block_fp8.BlockProblem(row, options)
    return (grouped.LayerProblem if row.top_k else grouped.GroupedProblem)(row, options)


def _peers_and_reference(
    machine: Machine, problem: Problem, operands: Operands
) -> tuple[dict[str, Contender], Reference]:
    if not isinstance(problem.row, GroupedRow):
        return machine.peers(problem), Reference(machine, problem, operands)
    from bench import grouped

    assert isinstance(problem, grouped.GroupedProblem)
    peers, reference = problem.peers(), grouped.GroupedReference(machine, problem, operands)
    for peer in peers.values():
        # This also compiles it, which cannot wait until a graph is being captured.
        reference.check((peer(operands),), rounds_midway=True)
    return peers, reference


def _rivals(plan: Any, settings: Settings) -> dict[str, float | None]:
    """Return the schedules that race the planner's choice, each with any predicted time."""
    candidates = plan.get("candidates", [])[: settings.candidates]
    predicted = {candidate["schedule"]: candidate["predicted_us"] for candidate in candidates}
    return dict.fromkeys(settings.schedules) | predicted


def precompile(machine: Machine, problems: list[Problem], settings: Settings) -> int:
    """Fill the kernel cache on every core, running nothing. Return the number of kernels."""

    def compile_one(problem: Problem, options: dict[str, str]) -> list[bytes]:
        try:
            cubins = problem.cubins(problem.operands(machine.empty), **options)
        except (tw.Error, RuntimeError):
            return []  # the row reports it in its turn
        return [hashlib.sha256(cubin).digest() for cubin in cubins]

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [pool.submit(compile_one, problem, {}) for problem in problems]
        for problem in problems if settings.schedules or settings.candidates else ():
            with contextlib.suppress(tw.Error, RuntimeError):
                rivals = _rivals(problem.plan(problem.operands(machine.empty)), settings)
                jobs += [pool.submit(compile_one, problem, {"schedule": s}) for s in rivals]
        return len({digest for job in jobs for digest in job.result()})


def checked(
    machine: Machine, problem: Problem, reference: Reference, operands: Operands, call: Any
) -> Contender:
    """Return `call` once it has overwritten poisoned outputs with the right results."""
    results = call(operands)
    results = results if isinstance(results, tuple) else (results,)
    for result in results:
        machine.poison(result)
    call(operands, **dict(zip(("out", *problem.epilogue.stored), results, strict=True)))
    reference.check(results)
    contender: Contender = call
    return contender


def median_times(
    machine: Machine,
    problem: Problem,
    contenders: dict[str, Contender],
    sets: list[Operands],
    repeat: int,
) -> dict[str, float]:
    runs = list(itertools.islice(machine.race(problem, contenders, sets), repeat))
    return {name: statistics.median(run[name] for run in runs) for name in contenders}


def _summarise(problem: Problem, times: dict[str, float], peers: list[str]) -> Record:
    record: Record = {}
    if peers:
        record["peer"] = min(peers, key=times.__getitem__)
        record["peer_us"] = times[record["peer"]]
        record["peers"] = {name: times[name] for name in peers}
    if OURS in times:
        us = times[OURS]
        record |= {"us": us, "tflops": problem.flops / us / 1e6, "tbps": problem.bytes / us / 1e6}
        if peers:
            record["ratio"] = record["peer_us"] / us
        if INDUCTOR in times:
            record |= {"inductor_us": times[INDUCTOR], "over_inductor": times[INDUCTOR] / us}
    return record


def measure(machine: Machine, problem: Problem, settings: Settings, record: Record) -> None:
    """Fill in `record` as far as it gets. "error" there, or an exception, means the row failed."""
    sets = [problem.operands(machine.random) for _ in range(problem.set_count)]
    if settings.tuned:
        record["tuning"] = problem.call(tw.tune, sets[0])
    plan = problem.plan(sets[0])
    record["schedule"] = plan.get("schedule", "")
    record["predicted_us"] = plan.get("predicted_us")
    peers, reference = _peers_and_reference(machine, problem, sets[0])
    if settings.tuned:
        from bench import gpu, tuned_peer

        assert isinstance(machine, gpu.Gpu)
        if best_candidate := tuned_peer.best_candidate(machine, problem, reference, sets, record):
            peers[BEST_CUBLASLT] = best_candidate
    contenders = dict(peers)
    if settings.inductor:
        from bench import torch_peers

        contenders[INDUCTOR] = torch_peers.inductor(problem, sets[0])
        reference.check(contenders[INDUCTOR](sets[0]), rounds_midway=True)

    try:
        contenders[OURS] = checked(machine, problem, reference, sets[0], problem.contender())
    except (tw.Error, WrongResultError) as error:
        record["error"] = str(error)
    rivals = record["rivals"] = []
    for schedule, predicted_us in _rivals(plan, settings).items():
        rival: Record = {"schedule": schedule, "predicted_us": predicted_us}
        rivals.append(rival)
        try:
            call = problem.contender(schedule=schedule)
            contenders[schedule] = checked(machine, problem, reference, sets[0], call)
        except (tw.Error, WrongResultError) as error:
            rival["error"] = str(error)
            # A schedule from the command line need not suit every row.
            is_refusal = isinstance(error, (tw.ArgumentValueError, tw.UnsupportedError))
            if not is_refusal or predicted_us is not None:
                record.setdefault("error", f"{schedule}: {error}")
    del reference
    if contenders.keys() <= peers.keys():
        return

    times = median_times(machine, problem, contenders, sets, settings.repeat)
    record |= _summarise(problem, times, list(peers))
    raced = [rival for rival in rivals if "error" not in rival]
    for rival in raced:
        rival["us"] = times[rival["schedule"]]
    if settings.candidates and raced and OURS in times:
        # The best of many flatters itself, so it races the planner's choice again, alone.
        best = record["best_schedule"] = min(raced, key=lambda rival: rival["us"])["schedule"]
        record["choice_over_best"] = 1.0
        if best != record["schedule"]:
            pair = {name: contenders[name] for name in (OURS, best)}
            again = median_times(machine, problem, pair, sets, settings.repeat)
            record["choice_over_best"] = min(1.0, again[best] / again[OURS])
