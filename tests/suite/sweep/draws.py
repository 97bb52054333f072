"""Runs one draw of the sweep: a few problems that have a dtype and a layout in common.

Most draws are one problem of any kind, and then its schedule again at other sizes, which needs no
second compile. The rest are several ordinary problems, whose kernels most users will meet.
Some draws try micro-kernels too.
"""

import dataclasses
import functools
import json

import numpy as np

import tilewright as tw
from support import data
from support.backend import Backend
from sweep.micro import run_micro
from sweep.problems import FACTORS, Problem
from sweep.schedules import draw_schedule, kinds_of

# These share no factor with each other, or with the count of layouts.
ORDINARY_PERIOD = 5
MICRO_PERIOD = 7
ORDINARY_PROBLEMS = 10


@dataclasses.dataclass
class Outcome:
    draw: int
    problem: object
    schedule: str
    family: str
    kinds: dict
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

    def options(schedule):
        # Clusters claim tiles only if there are more tiles than clusters.
        claims = {"kernel=hopper", "claim=1"} <= set((schedule or "").split(","))
        return keywords | {"schedule": schedule} | ({"max_sms": 4} if claims else {})

    def plan_of(schedule):
        return json.loads(tw.explain(a, b, text, format="json", **options(schedule)))

    chooser, schedule = choose(plan_of)
    plan = plan_of(schedule) | {"asked": schedule}
    try:
        fault = difference(tw.matmul(a, b, text, **options(schedule)), right)
        backend.close()
    except (AssertionError, RuntimeError, tw.Error) as error:
        fault = f"{type(error).__name__}: {error}"
    return chooser, plan, fault


def dtype_of(draw):
    return list(FACTORS)[draw % len(FACTORS)]


def turn_of(draw):
    """Counts the draws of one dtype, from a start of its own."""
    return sum(divmod(draw, len(FACTORS)))


def layout_of(draw):
    return data.LAYOUTS[turn_of(draw) % len(data.LAYOUTS)]


def is_ordinary(draw):
    return turn_of(draw) % ORDINARY_PERIOD == 0


def run_draw(backend_name, seed, draw):
    """Draws go round the dtypes and layouts, so that any few hundred have them all alike."""
    rng = np.random.default_rng([seed, draw])
    backend = Backend(backend_name, draw)
    outcomes = _run_products(backend, rng, draw)
    if turn_of(draw) % MICRO_PERIOD == 0:
        case, kinds, fault = run_micro(backend, rng, dtype_of(draw), layout_of(draw))
        outcomes.append(Outcome(draw, case, "", "micro", kinds, fault))
    return outcomes


def _run_products(backend, rng, draw):
    kind = (rng, dtype_of(draw), layout_of(draw), backend.name == "emulator")

    def attempt(problem, choose):
        chooser, plan, fault = run_problem(backend, rng, problem, choose)
        schedule = plan["asked"] or plan["schedule"]
        return Outcome(draw, problem, schedule, *kinds_of(problem, plan, chooser), fault)

    if is_ordinary(draw):
        problems = [Problem.ordinary(*kind) for _ in range(ORDINARY_PROBLEMS)]
        return [attempt(problem, lambda _: ("planner", None)) for problem in problems]

    def attempt_or_redraw(problem, choose):
        try:
            return attempt(problem, choose)
        except (tw.ArgumentValueError, tw.UnsupportedError):
            # An option can rule a problem out, as having no workspace does a reduction.
            return attempt(dataclasses.replace(problem, options={}), fresh)

    fresh = functools.partial(draw_schedule, rng)
    first = attempt_or_redraw(Problem.varied(*kind), fresh)
    resized = first.problem.resized(rng)
    return [first, attempt_or_redraw(resized, lambda _: ("reused", first.schedule))]
