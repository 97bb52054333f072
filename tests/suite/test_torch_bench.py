"""The model benchmark's turns at tuning, and what it leaves when it is cut short."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs PyTorch: make test-torch")


def test_tuning_takes_turns(tmp_path):
    from bench.model_worker import Turnstile

    events = []

    def measure():
        events.append("start")
        time.sleep(0.1)
        events.append("end")

    turnstiles = [Turnstile(measure, tmp_path / "lock") for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda turnstile: turnstile(), turnstiles))
    assert events == ["start", "end"] * 3
    assert all(turnstile.seconds_waited > 0 for turnstile in turnstiles)


@pytest.mark.timeout(30)
def test_a_turn_within_a_turn_does_not_wait(tmp_path):
    from bench.model_worker import Turnstile

    turnstile = Turnstile(lambda depth: depth and 1 + turnstile(depth - 1), tmp_path / "lock")
    assert turnstile(2) == 2


def test_a_stopped_run_reports_what_it_has(tmp_path):
    pytest.importorskip("transformers")
    saved = tmp_path / "rows.json"
    flags = "--small --layers 1 --modes eager --cases bert-forward gpt2-forward --turns 20"
    command = [sys.executable, "-m", "bench.models", *flags.split(), "--json", saved]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as run:
        while run.poll() is None and not (saved.exists() and "[\n   " in saved.read_text()):
            time.sleep(0.02)
        run.terminate()
        lines = run.communicate()[0].splitlines()
    bert, _ = json.loads(saved.read_text())
    assert (len(bert["step_seconds"]), bert["failure"]) == (20, None)
    assert float(lines[1].split()[2]) > 0
    assert run.returncode == 1
