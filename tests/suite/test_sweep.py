"""The exact sweep, which is meant for a real GPU, on a few small problems."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from sweep import draws
from sweep.problems import FACTORS

pytestmark = [pytest.mark.device, pytest.mark.unforced]


def test_the_sweep_passes_and_reports_what_it_covered(backend, seed):
    words = ["-m", "sweep", "--backend", backend.name, "--seed", seed, "--count", 16, "--jobs", 2]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, *map(str, words)], env=settings, capture_output=True)
    report = done.stdout.decode()
    assert done.returncode == 0, report + done.stderr.decode()
    assert report.endswith("58 passed, 0 failed\n")
    assert all(f"\nlayout    {layout}" in report for layout in ("nn", "nt", "tn", "tt"))


def test_every_dtype_meets_every_layout_in_both_kinds_of_draw():
    met = {(draws.dtype_of(i), draws.layout_of(i), draws.is_ordinary(i)) for i in range(300)}
    assert len(met) == len(FACTORS) * 4 * 2


def test_one_wrong_bit_is_found(backend, monkeypatch):
    matmul = tw.matmul

    def flip_a_bit(*arguments, out, **keywords):
        results = matmul(*arguments, out=out, **keywords)
        memory = out.library.memory
        first = out.address + out.start
        memory.write(first, memory.read(first, 1) ^ np.uint8(1))
        return results

    monkeypatch.setattr(tw, "matmul", flip_a_bit)
    for outcome in draws.run_draw(backend.name, seed=1, draw=1):
        assert outcome.fault.startswith("1 of ")
