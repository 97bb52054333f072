"""Each path through the GPU code, on a problem small enough for compute-sanitizer."""

import re

import pytest

import tilewright as tw
from support.paths import PATHS, SIZES, SMS

pytestmark = pytest.mark.device


@pytest.mark.parametrize("name", PATHS)
def test_path(backend, rng, name):
    path = PATHS[name]
    arguments, keywords = path.problem(rng, *SIZES)
    backend.check(*arguments, max_sms=SMS, **keywords)
    report = backend.call(tw.explain, *arguments, max_sms=SMS, **keywords)
    assert bool(re.search(r"cut into \d+ pieces", report)) != ("split=none" in path.schedule)
    assert ("a second kernel" in report) == ("fixup=kernel" in path.schedule)
    if (name.startswith("hopper") and not path.aligned) or name.endswith("f32-unaligned"):
        assert "copies of inputs" in report
    plan = backend.plan(*arguments, max_sms=SMS, **keywords)
    assert plan["drafts"] == path.drafts
    if name.startswith("hopper"):
        assert plan["claims"] == ("claims" in name)
