"""What the tests of the back end's rewrites share."""

import logging

import pytest

from support.pytorch import check, torch

B, T = 3, 10  # the batch and the length
either = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def summaries(caplog):
    """Returns the log's summary of one rewrite, and forgets the log."""
    caplog.set_level(logging.INFO, "tilewright.torch")

    def lines(name):
        found = [x.split(": ", 1)[1] for x in caplog.messages if x.startswith(f"rewrite.{name}:")]
        caplog.clear()
        return "; ".join(found)

    return lines


def checked(function, *arguments, dynamic=False, **options):
    """Only batches and lengths are dynamic, as a module's weights never are."""
    torch.compiler.reset()
    for x in arguments if dynamic else ():
        for axis in (i for i, size in enumerate(x.shape) if size in (B, T)):
            torch._dynamo.maybe_mark_dynamic(x, axis)
    return check(function, *arguments, always=True, **options)
