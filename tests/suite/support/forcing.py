"""Adds a kernel to the schedule of every call, in Python and of the command, for --kernel."""

import functools
import os

import tilewright as tw
from tilewright import _core

SETTING = "TILEWRIGHT_TEST_KERNEL"  # in the environment, so that child processes follow
NOT_PORTABLE = {
    "kernel": ("hopper", "dot"),
    "cluster": ("2", "4", "2x1", "1x2", "2x2", "4x1", "1x4"),
    "teams": ("2",),
}
PLANNING_VERBS = ("run", "explain", "emit", "export")


def kernel():
    return os.environ.get(SETTING)


def _settings(schedule):
    return dict(item.strip().partition("=")[::2] for item in (schedule or "").split(",") if item)


def allows(schedule):
    """False if the schedule asks for what the forced kernel lacks."""
    settings = _settings(schedule)
    return not kernel() or all(settings.get(key) not in own for key, own in NOT_PORTABLE.items())


def forced(schedule):
    """The schedule to use in its place. One that cannot be had skips the test."""
    if not allows(schedule):
        import pytest  # few child processes need it

        pytest.skip("it names another kernel, clusters or teams")
    if not kernel() or "kernel" in _settings(schedule):
        return schedule
    return f"kernel={kernel()},{schedule or ''}"


def forced_words(words):
    """A command line, without the program's name."""
    if not kernel() or not words or words[0] not in PLANNING_VERBS:
        return words
    if "--schedule" not in words[:-1]:
        return [words[0], "--schedule", forced(None), *words[1:]]
    at = words.index("--schedule") + 1
    return [*words[:at], forced(words[at]), *words[at + 1 :]]


def _forcing(function):
    @functools.wraps(function)
    def call(*arguments, schedule=None, **keywords):
        return function(*arguments, schedule=forced(schedule), **keywords)

    return call


def install():
    """This must come before tilewright.torch is imported."""
    for name in ("matmul", "compile", "explain"):
        wrapped = _forcing(getattr(_core, name))
        setattr(_core, name, wrapped)
        setattr(tw, name, wrapped)
