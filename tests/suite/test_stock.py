"""Products of odd sizes share stock kernels."""

import json

import numpy as np
import pytest

import tilewright as tw
from bench import stock
from bench.cost_model import rankings
from bench.problem import Problem
from bench.random_shapes import arbitrary_rows
from bench.shapes import Row
from bench.stand_ins import stand_in
from support import data
from support.command import BUILD


def explain(row, **keywords):
    problem = Problem(row, {})
    return problem.call(tw.explain, problem.operands(stand_in), arch="sm_90a", **keywords)


def predictions(row, **keywords):
    plan = json.loads(explain(row, format="json", **keywords))
    return [each["predicted_us"] for each in plan["candidates"]]


@pytest.mark.host
@pytest.mark.parametrize("layout", ["nt", "nn"])
def test_a_thousand_shapes_need_few_kernels(layout):
    problems = rankings(BUILD, "sm_90a", arbitrary_rows(1000, 1, layout), 2)
    kernels, slowdown = stock.judge(problems)
    assert kernels <= 150
    assert 1 < slowdown < 1.035
    assert max(each["clocks"][0] / each["clocks"].min() for each in problems) <= stock.SLACK


@pytest.mark.host
def test_only_odd_sizes_with_no_schedule_give_up_time():
    slower = 0
    for row in arbitrary_rows(40, 2):
        layer = Row("", "", 1, row.m, -(-row.n // 8) * 8, -(-row.k // 8) * 8, layout="nt")
        for times in (predictions(layer), predictions(row, schedule="claim=0")):
            assert times == sorted(times)
        first, *others = predictions(row)
        assert others == sorted(others)
        if first > others[0]:
            slower += 1
            assert "stock " in explain(row)
    assert slower > 5


@pytest.mark.device
@pytest.mark.unforced
def test_a_set_of_one_size_has_the_bits_of_a_plain_call(backend, rng):
    a, b = data.factors(rng, 9, 21, 1501)
    assert backend.plan(a, b, dynamic={"m": (9, 9)})["pinned"] == 1
    kernels = backend.call(tw.compile, a, b, out_dtype="f32")
    expected = backend.run(a, b, out_dtype="f32")
    assert np.array_equal(backend.run(a, b, kernels=kernels), expected)
