"""Launches whose whole tiles go to whichever cluster is free."""

import json

import numpy as np
import pytest

import tilewright as tw
from support import data

pytestmark = [pytest.mark.device, pytest.mark.unforced]

SCHEDULES = [
    "tile=64x32,cluster=1,teams=1,split=none",
    "tile=64x32,cluster=2x1,teams=2,split=none",
    "tile=64x16,cluster=2x2,teams=1,split=stream-k",
    "tile=128x16,cluster=1,teams=2,split=2,fixup=kernel",
]


def plan(*arguments, **keywords):
    return json.loads(tw.explain(*arguments, format="json", **keywords))


@pytest.mark.parametrize("resident", [1, 8])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_bits_are_those_of_a_fixed_schedule(backend, rng, monkeypatch, schedule, resident):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_RESIDENT", str(resident))
    a, b = backend.upload(data.factors(rng, 330, 296, 136, layout="nt"))
    results = []
    for claim in (0, 1):
        options = {"schedule": f"{schedule},swap=0,stages=2,claim={claim}", "max_sms": 8}
        assert plan(a, b, **options)["claims"] == claim
        out = backend.upload(data.poisoned((330, 296), "f32"), guarded=True)
        results.append(tw.matmul(a, b, out=out, **options).fetch())
    assert not np.isnan(results[0]).any()
    assert data.same_bits(*results)


@pytest.mark.parametrize("ends", [[70, 70, 300, 330], [0, 0, 0, 0], [0, 0, 0, 5]])
def test_groups_and_gathered_rows(backend, rng, ends):
    a, _ = data.factors(rng, 100, 8, 136, layout="nt", values=data.integers)
    _, b = data.factors(rng, 8, 96, 136, layout="nt", batch=(4,), values=data.integers)
    rows, offsets = rng.integers(0, 100, 330), np.array(ends, np.int32)
    right = np.zeros((330, 96), np.float32)
    for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        right[start:end] = a[rows[start:end]].astype(np.float32) @ b[group].astype(np.float32)
    a, b, rows, offsets = backend.upload((a, b, rows, offsets))
    options = {"rows": rows, "offsets": offsets, "out_dtype": "f32", "max_sms": 3}
    options["schedule"] = "tile=64x32,swap=0,stages=3,claim=1"
    assert plan(a, b, **options)["claims"]
    assert np.array_equal(tw.matmul(a, b, **options).fetch(), right)


def test_the_portable_kernel_launches_a_cta_for_each_tile(backend, rng):
    a, b = data.factors(rng, 16, 16, 16, batch=(300,), values=data.integers)
    schedule = "kernel=portable,tile=16x16,ctas=2,occupancy=2,claim=1"
    assert plan(*backend.upload((a, b)), schedule=schedule)["claims"]
    backend.check(a, b, schedule=schedule)


@pytest.mark.parametrize(("k", "occupancy", "is_early"), [(64, 1, 1), (4096, 1, 0), (4096, 2, 1)])
def test_ctas_that_could_pile_up_start_late(backend, monkeypatch, tmp_path, k, occupancy, is_early):
    if backend.name != "emulator":
        pytest.skip("only the emulator logs its launches")
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_LOG", str(tmp_path / "log"))
    a = backend.upload(np.zeros((256, k), np.float32))
    b = backend.upload(np.zeros((k, 384), np.float32))
    tw.matmul(a, b, schedule=f"tile=128x64,ctas=2,occupancy={occupancy},split=none,claim=0")
    assert ("started early" in (tmp_path / "log").read_text()) == is_early
