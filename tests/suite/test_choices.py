"""Choices that the planner must make on an H100, since timings there left no doubt about them."""

import json

import numpy as np
import pytest

import tilewright as tw
from bench.problem import Problem
from bench.shapes import Row
from support import data

pytestmark = pytest.mark.host


def explain(batch, m, n, k, layout, **keywords):
    problem = Problem(Row("", "", batch, m, n, k, layout=layout), {})
    operands = problem.operands(lambda shape, dtype: np.empty(shape, data.DTYPES[dtype]))
    return problem.call(tw.explain, operands, arch="sm_90a", **keywords)


@pytest.mark.parametrize(
    ("m", "n", "k", "store"),
    [
        (9592, 5336, 16, "then a copy"),
        (9592, 5336, 256, "then a copy"),
        (9592, 5344, 16, "then TMA"),  # rows start at sectors
        (9592, 5336, 512, "then TMA"),  # the main loop hides the stores
        (2048, 2056, 16, "then TMA"),  # the result stays in L2
        (500_000, 104, 16, "then TMA"),  # a row has too few slabs
    ],
)
def test_only_skewed_results_that_wait_for_dram_are_copied(m, n, k, store):
    assert store in explain(1, m, n, k, "nt", schedule="kernel=hopper")


def test_a_k_far_shorter_than_a_line_goes_to_the_portable_kernel():
    plan = json.loads(explain(205, 21, 6296, 8, "nt", format="json"))
    assert plan["schedule"].startswith("kernel=portable")


@pytest.mark.parametrize("layout", ["nn", "tt"])
def test_factors_with_gaps_are_repacked_the_way_that_they_lie(layout):
    a, b = (np.empty((512, 1024), np.float16)[:, ::2] for _ in range(2))
    factors = (a, b) if layout == "nn" else (a.T, b.T)
    plan = tw.explain(*factors, arch="sm_90a", schedule="kernel=hopper,swap=0")
    assert f"tilewright_hopper_f16_{layout}_" in plan


@pytest.mark.parametrize(("m", "n", "tile"), [(74, 9216, "80x128"), (20000, 41, "128x48")])
def test_f64_with_a_few_dozen_lines_reads_the_other_factor_once(m, n, tile):
    assert f"tile={tile}," in tw.explain(np.empty((m, 3584)), np.empty((3584, n)), arch="sm_90a")


@pytest.mark.parametrize(("m", "n", "tile"), [(13, 11, "16x16"), (17, 19, "32x24")])
def test_a_large_batch_of_tiny_matrices_gives_each_a_warp(m, n, tile):
    a, b = np.empty((5000, m, 32), np.float32), np.empty((5000, 32, n), np.float32)
    plan = json.loads(tw.explain(a, b, "gelu(acc)", arch="sm_90a", format="json"))
    assert f"kernel=portable,tile={tile}," in plan["schedule"]
    assert "warps=1," in plan["schedule"]


def test_of_two_plans_that_tie_the_one_with_shorter_pieces_is_taken():
    """On an idle H100 these take 1350 us each. With one SM held, Stream-K takes a sixth longer."""

    def predicted(split):
        schedule = f"tile=256x160,swap=0,cluster=1x2,split={split}"
        plan = json.loads(explain(1, 8192, 4096, 14336, "nt", format="json", schedule=schedule))
        return plan["candidates"][0]["predicted_us"]

    assert predicted(3) < predicted("stream-k") < 1.01 * predicted(3)


NARROW = "swap=1,teams=1,tile="
PORTABLE = "kernel=portable,tile=128x64,swap=0,split="


@pytest.mark.parametrize(
    ("problem", "quick", "slow"),
    [
        ((1, 24, 3568, 4140, "tn"), f"{NARROW}64x24,cluster=4x1", f"{NARROW}64x16,cluster=2x2"),
        ((49, 570, 97, 7395, "tt"), f"{PORTABLE}none", f"{PORTABLE}stream-k"),
        ((1, 8, 5600, 236, "tn"), f"{NARROW}64x16,cluster=2x1", f"{NARROW}64x16,cluster=1x1"),
        ((1, 500_000, 104, 16, "nt"), "kernel=hopper", "kernel=portable,tile=32x128,swap=0"),
    ],
    ids=[
        "narrow tiles load as many zeros",
        "long pieces read a shared operand again",
        "the readers of a short line take turns",
        "and so do those of a short K",
    ],
)
def test_the_model_knows_which_is_quicker(problem, quick, slow):
    def predicted(schedule):
        plan = json.loads(explain(*problem, format="json", schedule=schedule))
        return plan["candidates"][0]["predicted_us"]

    assert 1.1 * predicted(quick) < predicted(slow)
