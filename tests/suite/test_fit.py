"""The cost model against measured times, and bench/fit.py, which fits it to them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from bench import timings
from bench.cost_model import CostModel
from bench.problem import Problem
from bench.random_shapes import mixed_rows
from bench.stand_ins import stand_in
from support.command import BUILD

pytestmark = pytest.mark.host


def predicted_races(count, added_us=0.0):
    """Mixed problems, each with the times that `explain` predicts for its first few schedules."""
    races = []
    for row in mixed_rows(count, seed=0):
        problem = Problem(row, {})
        plan = problem.call(tw.explain, problem.operands(stand_in), arch="sm_90a", format="json")
        candidates = json.loads(plan)["candidates"][:8]
        times = {each["schedule"]: each["predicted_us"] + added_us for each in candidates}
        races.append(timings.Race(row, timings.is_held_out(row), times))
    return races


def fitted(folder, races, *flags):
    path = folder / "timings.csv"
    path.unlink(missing_ok=True)
    for race in races:
        timings.append(path, race.row, race.times, "H100", "abc1234")
    words = ["-m", "bench.fit", path, "--build", BUILD, "-o", folder / "rates.h", *flags]
    subprocess.run([sys.executable, *words], cwd=Path(__file__).parents[2], check=True)
    rates = re.findall(r"RATE\((.*), (.*)\)", (folder / "rates.h").read_text())
    return {name: float(value) for name, value in rates}


@pytest.fixture(name="held_out")
def held_out_model():
    races = timings.read(sorted(timings.FOLDER.glob("*.csv")))
    assert all(race.is_held_out == timings.is_held_out(race.row) for race in races)
    races = [race for race in races if race.is_held_out]
    model = CostModel(BUILD, "sm_90a", races)
    # A schedule that has become illegal drops out of its race, which would hide a regret.
    assert len(model.measured) == sum(len(race.times) for race in races) > 1000
    assert {race.row.suite for race in races} >= {"grouped", "block-fp8", "int4", "mxfp4"}
    return model


def test_the_choice_is_near_the_best_on_held_out_problems(held_out):
    regrets = held_out.regrets(list(held_out.rates.values()))
    assert regrets.mean() < 1.036
    assert regrets.max() < 1.3


def test_the_chosen_schedule_takes_about_its_predicted_time(held_out):
    predicted = held_out.predict(list(held_out.rates.values()))
    chosen = np.lexsort((predicted, held_out.race))[held_out.starts]
    ratios = held_out.measured[chosen] / predicted[chosen]
    assert 1 / 1.5 < ratios.min() < 1 < np.quantile(ratios, 0.99) < 1.5
    assert ratios.max() < 1.8


def test_the_fit_predicts_what_the_planner_does():
    model = CostModel(BUILD, "sm_90a", predicted_races(100))
    assert len(model.measured) == sum(len(race.times) for race in model.races)
    assert np.allclose(model.predict(list(model.rates.values())), model.measured, 0, 0.006)


def test_a_slower_launch_is_found_and_moves_only_what_may_move(tmp_path):
    races = predicted_races(40, added_us=2)
    before = fitted(tmp_path, races, "--rounds", "0")
    after = fitted(tmp_path, races, "--rounds", "12", "--only", "common.launch")
    assert after.pop("common.launch") > 1.5 * before.pop("common.launch")
    assert after == before


def test_held_out_problems_do_not_move_a_fit(tmp_path):
    races = predicted_races(30, added_us=1)
    fitting = [race for race in races if not race.is_held_out]
    assert len(fitting) < len(races)
    assert fitted(tmp_path, races, "--rounds", "2") == fitted(tmp_path, fitting, "--rounds", "2")
