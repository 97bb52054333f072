"""scripts/compute_sanitizer.py's verdicts, with a stand-in that reports what it is told to."""

import os
import subprocess
import sys

import pytest

from support.kernels import ROOT

pytestmark = pytest.mark.host

STAND_IN = """#!/bin/sh
while [ "$1" != --log-file ]; do shift; done
printf "========= COMPUTE-SANITIZER\\n$REPORT\\n" > "$2"
echo "$PRINTED"
exit $STATUS
"""
CLEAN = "========= ERROR SUMMARY: 0 errors"
PASSED = "test_path PASSED"


@pytest.mark.parametrize(
    ("report", "printed", "status", "passes"),
    [
        (CLEAN, PASSED, 0, True),
        (
            "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)",
            PASSED,
            0,
            True,
        ),
        ("========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)", PASSED, 0, False),
        (f"========= Warning: out of memory for tracking\\n{CLEAN}", PASSED, 0, False),
        ("", PASSED, 0, False),
        (CLEAN, PASSED, 1, False),
        (CLEAN, "===== 40 deselected in 0.1s =====", 5, False),
    ],
)
def test_only_a_clean_run_passes(tmp_path, report, printed, status, passes):
    program = tmp_path / "compute-sanitizer"
    program.write_text(STAND_IN)
    program.chmod(0o700)
    settings = {"REPORT": report, "PRINTED": printed, "STATUS": str(status)}
    settings["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    words = [ROOT / "scripts" / "compute_sanitizer.py", "--jobs", "1", "--logs", tmp_path / "logs"]
    done = subprocess.run([sys.executable, *words], env=os.environ | settings)
    assert done.returncode == (0 if passes else 1)
