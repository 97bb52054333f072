"""Runs one draw of the sweep: a problem and its schedule, and then the same at other sizes."""

import dataclasses
import functools
import json

import numpy as np

import tilewright as tw
from support.backend import Backend
from sweep.problems import Problem
from sweep.schedules import draw_schedule

# Compiling takes longer than all else, so each kernel is given a second problem.
PROBLEMS_PER_DRAW = 2


@dataclasses.dataclass
class Outcome:
    draw: int
    problem: Problem
    chooser: str
    plan: dict
    fault: str | None


def difference(results, right):
    """Where the results differ from the right ones, in words; or None."""
    results = results if isinstance(results, tuple) else (results,)
    for index, (result, wanted) in enumerate(zip(results, right, strict=True)):
        got = result.fetch()
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), f"output {index} is {got!r}"
        bits = f"u{got.itemsize}"
        wrong = got.view(bits) != wanted.view(bits)
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"{wrong.sum()} of {wrong.size} elements of output {index} are wrong: "
                f"{first} is {got[first]}, not {wanted[first]}"
            )
    return None


def run_problem(backend, rng, problem, choose):
    """Who chose the schedule, the plan, and what is wrong if anything is."""
    (a, b, text), keywords, right = problem.make(rng)
    a, b = backend.upload((a, b))
    keywords = {name: backend.upload(x, guarded=name == "out") for name, x in keywords.items()}

    def plan_of(schedule):
        return json.loads(tw.explain(a, b, text, format="json", schedule=schedule, **keywords))

    chooser, schedule = choose(plan_of)
    plan = plan_of(schedule) | {"asked": schedule}
    try:
        fault = difference(tw.matmul(a, b, text, schedule=schedule, **keywords), right)
        backend.close()
    except (AssertionError, RuntimeError, tw.Error) as error:
        fault = f"{type(error).__name__}: {error}"
    return chooser, plan, fault


def run_draw(backend_name, seed, draw):
    rng = np.random.default_rng([seed, draw])
    backend = Backend(backend_name, draw)

    def attempt(problem, choose):
        return Outcome(draw, problem, *run_problem(backend, rng, problem, choose))

    problem = Problem.draw(rng, backend_name == "emulator")
    fresh = functools.partial(draw_schedule, rng)
    try:
        first = attempt(problem, fresh)
    except (tw.ArgumentValueError, tw.UnsupportedError):
        # An option can rule a problem out, as having no workspace does a reduction.
        problem = dataclasses.replace(problem, options={})
        first = attempt(problem, fresh)
    same = first.plan["asked"] or first.plan["schedule"]
    try:
        return [first, attempt(problem.resized(rng), lambda _: ("reused", same))]
    except (tw.ArgumentValueError, tw.UnsupportedError):
        return [first, attempt(dataclasses.replace(problem.resized(rng), options={}), fresh)]
