"""bench/fit.py, which fits the cost model."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench.shapes import Row
from support.command import BUILD, command


@pytest.mark.host
def test_a_slower_launch_is_found_in_the_timings(tmp_path):
    added_us = 2
    records = []
    for size in (64, 128, 256, 512, 1024, 2048):
        words = f"explain --json --arch sm_90a --layout nt -m {size} -n {size} -k {size}"
        candidates = json.loads(command(*words.split()).stdout)["candidates"][:16]
        rivals = [each | {"us": each["predicted_us"] + added_us} for each in candidates]
        records.append(vars(Row("test", "test", 1, size, size, size)) | {"rivals": rivals})
    timings = tmp_path / "timings.json"
    timings.write_text(json.dumps({"rows": records}))

    def launch_clocks(rounds):
        words = ["-m", "bench.fit", "--build", BUILD, "--rounds", str(rounds), timings]
        text = subprocess.check_output([sys.executable, *words], cwd=Path(__file__).parents[2])
        return float(text.split(b".launch = ")[1].split(b",")[0])

    assert launch_clocks(20) > 1.5 * launch_clocks(0)
