"""The pytest plugin behind --kernel, which also proves that no other kernel ran.

The run starts with an empty cache, so every kernel that any process launches is listed there.
"""

import collections
import os
import re
import shutil
import tempfile

import pytest

from support import forcing
from support.command import command

USUAL_CACHE = "TILEWRIGHT_TEST_USUAL_CACHE_DIR"


class ForcedRun:
    def __init__(self, config, kernel):
        self.kernel = kernel
        self.is_worker = hasattr(config, "workerinput")
        self.counts = collections.Counter()
        self.strays = []
        self.unforced = 0
        if not self.is_worker:
            cache = tempfile.mkdtemp(prefix="tilewright-tests-")
            config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
            os.environ[USUAL_CACHE] = os.environ["TILEWRIGHT_CACHE_DIR"]
            os.environ["TILEWRIGHT_CACHE_DIR"] = cache
        os.environ[forcing.SETTING] = kernel
        forcing.install()

    @pytest.fixture(autouse=True)
    def _leave_unforced(self, request, monkeypatch):
        if request.node.get_closest_marker("unforced"):
            monkeypatch.delenv(forcing.SETTING)
            monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", os.environ[USUAL_CACHE])

    def pytest_runtest_logreport(self, report):
        self.unforced += report.when == "call" and "unforced" in report.keywords

    def pytest_sessionfinish(self, session):
        if self.is_worker:
            return
        listing = command("cache", "list").stdout.decode()
        self.counts.update(re.findall(r" tilewright_([a-z]+)_", listing))
        self.strays = re.findall(rf" (tilewright_(?!{self.kernel}_)\w+)", listing)
        if set(self.counts) != {self.kernel} and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        for name in self.strays:
            terminalreporter.write_line(f"a call that was not forced used {name}")
        used = ", ".join(f"{count} {name}" for name, count in self.counts.items()) or "none"
        verdict = "" if set(self.counts) == {self.kernel} else "FAILED: "
        terminalreporter.write_line(
            f"{verdict}--kernel {self.kernel}: the kernels used were {used}; "
            f"{self.unforced} tests marked 'unforced' ran as they are"
        )
