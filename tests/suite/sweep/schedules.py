"""Draws a legal schedule for a problem, and says which kind of kernel a plan is."""

import tilewright as tw
from sweep.problems import pick

ATTEMPTS = 30
# A drawn schedule has one family, and each of the other settings now and then.
SETTINGS = {
    "hopper": {
        "tile": [f"{m}x{n}" for m in (64, 128, 192, 256) for n in range(8, 257, 8)],
        "cluster": ["1", "2x1", "1x2", "2x2", "4x1", "1x4"],
        "teams": [1, 2],
        "ctas": [1, 2],
        "depth": [1, 2],
    },
    "portable": {
        "tile": [
            f"{m}x{n}" for m in (16, 32, 48, 64, 80, 128) for n in (8, 16, 24, 32, 64, 80, 128)
        ],
        "warps": [1, 2, 4, 8],
        "groups": [1, 2, 4, 8],
        "depth": [1, 2, 4],
    },
    "dot": {"warps": [1, 4, 8], "depth": [1, 2]},
}
COMMON_SETTINGS = {
    "split": ["none", "stream-k", "stream-k", 2, 3, 7, 40],
    "fixup": ["owner", "kernel"],
    "swap": [0, 1],
    "store": ["stmatrix", "smem", "direct"],
    "realign": [0, 1],
    "slab": [8, 16, 32, 64],
    "stages": [2, 3, 5],
    "stripe": [1, 3],
    "claim": [1],
}
CHANCES = {"tile": 0.7, "split": 0.7, "cluster": 0.5, "teams": 0.4, "swap": 0.4, "claim": 0.6}
OTHER_CHANCE = 0.2


def _random_schedule(rng):
    family = pick(rng, ["hopper", *SETTINGS])
    settings = [
        f"{key}={pick(rng, values)}"
        for key, values in (SETTINGS[family] | COMMON_SETTINGS).items()
        if rng.random() < CHANCES.get(key, OTHER_CHANCE)
    ]
    return ",".join([f"kernel={family}", *settings])


def draw_schedule(rng, plan_of):
    """Who chose it, and its text. `plan_of` takes a schedule, and raises if it is not legal."""
    chooser = pick(rng, ["planner", "planner", "runner-up", "random", "random"])
    if chooser == "runner-up":
        return chooser, pick(rng, plan_of(None)["candidates"])["schedule"]
    for _ in range(ATTEMPTS if chooser == "random" else 0):
        schedule = _random_schedule(rng)
        try:
            plan_of(schedule)
        except (tw.ArgumentValueError, tw.UnsupportedError):
            continue
        return chooser, schedule
    return "planner", None


def kinds_of(problem, plan, chooser):
    """What a problem covers: its family, and its value under each heading."""
    settings = dict(setting.split("=") for setting in plan["schedule"].split(","))
    split = settings["split"]
    return settings["kernel"], {
        "dtype": [problem.dtype],
        "result": [problem.out],
        "layout": [problem.layout[:2]],
        "alignment": set(problem.alignments),
        "shape": [problem.shape],
        "epilogue": [problem.epilogue],
        "option": list(problem.options),
        "feature": [*problem.features, *(x for x in ("claims", "repacks", "drafts") if plan[x])],
        "chooser": [chooser],
        "split": [f"by {settings['fixup']}" if split.isdecimal() else split],
        "store": [plan["store"].replace("plain stores to shared memory", "smem")],
        "setting": [
            f"{key}={settings[key]}"
            for key in ("cluster", "teams", "ctas", "swap", "groups")
            if key in settings and (key, settings["kernel"]) != ("groups", "dot")
        ],
    }
