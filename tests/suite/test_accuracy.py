"""Each function's worst error. TILEWRIGHT_ACCURACY_REPORT names a file for a table of them."""

import os
from math import inf, nan
from pathlib import Path

import mpmath
import numpy as np
import pytest

from support import data, intervals

TINY = 2.0**-149
HUGE = 3e38
# Where each has a finite value in f32.
DOMAINS = {
    "exp": (-HUGE, 88.7),
    "log": (TINY, HUGE),
    "sqrt": (TINY, HUGE),
    "rsqrt": (TINY, HUGE),
    **dict.fromkeys(["tanh", "erf", "sigmoid", "silu", "gelu", "gelu_tanh"], (-HUGE, HUGE)),
}
# These outgrow x, until f32 cannot hold them to 2^-20 max(1, |x|). Their error counts relative to
# the result, which is still far within a last place of 16 bits.
UNBOUNDED = ("exp", "log", "rsqrt")
NARROW_BOUND = 2.0**-20
IN_A_KERNEL = 5
COLUMNS = 256

F64 = np.finfo(np.float64)
# Beyond these, each function is constant, x itself or infinite in f64.
F64_REACH = {"tanh": 20, "erf": 6, "gelu": 39, "gelu_tanh": 22, "exp": 709.7}
F64_REACH |= {"sigmoid": 750, "silu": 750}
# Where a result is about to leave the normal numbers, and where it has just become 0.
F64_UNDERFLOW = dict.fromkeys(["exp", "sigmoid", "silu"], (-752, -706))
F64_UNDERFLOW |= {"gelu": (-38.7, -37.4), "gelu_tanh": (-21.6, -21.1)}

# Each function's value at each of EXTREMES. Where x times a weight is inf times 0, it is NaN.
EXTREMES = [0.0, -0.0, inf, -inf, nan, F64.max, -F64.max]
AT_EXTREMES = {
    "exp": [1, 1, inf, 0.0, nan, inf, 0.0],
    "log": [-inf, -inf, inf, nan, nan, 709.782712893384, nan],
    "sqrt": [0.0, -0.0, inf, nan, nan, 1.3407807929942596e154, nan],
    "rsqrt": [inf, -inf, 0.0, nan, nan, 2.0**-512, nan],
    "tanh": [0.0, -0.0, 1, -1, nan, 1, -1],
    "erf": [0.0, -0.0, 1, -1, nan, 1, -1],
    "sigmoid": [0.5, 0.5, 1, 0.0, nan, 1, 0.0],
    **{x: [0.0, -0.0, inf, nan, nan, F64.max, -0.0] for x in ("silu", "gelu", "gelu_tanh")},
}


def grid(rng, name, rows):
    low, high = DOMAINS[name]
    quarter = rows * COLUMNS // 4
    parts = [
        np.linspace(max(low, -12), 12, 2 * quarter),
        np.linspace(max(low, -110), min(high, 110), quarter),
        np.geomspace(TINY, HUGE, quarter) * (rng.choice([-1, 1], quarter) if low < 0 else 1),
    ]
    return np.clip(np.concatenate(parts), low, high).astype(np.float32).reshape(rows, COLUMNS)


def evaluate(backend, expressions, out_dtype, operands):
    rows = len(operands["x0"])
    dtype = data.DTYPES["f64" if out_dtype == "f64" else "bf16"]
    a, b = (np.zeros(shape, dtype) for shape in ((rows, 8), (8, COLUMNS)))
    stores = "".join(f"y{i}[m,n] = {text}; " for i, text in enumerate(expressions))
    results = backend.run(a, b, f"{stores}acc", out_dtype=out_dtype, **operands)
    return [result.astype(np.float64) for result in results[1:]]


def worst_errors(backend, rng, names):
    """For each function: units in f32's last place, and the share of NARROW_BOUND."""
    xs = [grid(rng, name, backend.pick(128, 2048)) for name in names]
    with np.errstate(all="ignore"):
        truths = [intervals.exact(name, x) for name, x in zip(names, xs, strict=True)]
    calls = [f"{name}(x{i}[m,n])" for i, name in enumerate(names)]
    operands = {f"x{i}": x for i, x in enumerate(xs)}
    wide = evaluate(backend, calls, "f32", operands)
    # The kernel itself subtracts the true value, so bf16 rounds only what is left: the error.
    operands |= {f"true{i}": truth.astype(np.float32) for i, truth in enumerate(truths)}
    differences = [f"{call} - true{i}[m,n]" for i, call in enumerate(calls)]
    narrow = evaluate(backend, differences, "bf16", operands)

    for i, (name, x, truth) in enumerate(zip(names, xs, truths, strict=True)):
        nearest = operands[f"true{i}"]
        units = np.abs(wide[i] - truth) / np.spacing(np.abs(nearest))
        bound = NARROW_BOUND * np.maximum(1, np.abs(x, dtype=np.float64))
        if name in UNBOUNDED:
            bound *= np.maximum(1, np.abs(truth))
        yield name, (units.max(), (np.abs(narrow[i] + (nearest - truth)) / bound).max())


def f64_points(rng, name, rows):
    eighth = rows * COLUMNS // 8
    reach = F64_REACH.get(name, 1e308)
    sizes = np.concatenate(
        [
            rng.uniform(0, min(reach, 12), eighth),
            rng.uniform(0, 2, 2 * eighth),
            rng.uniform(0, reach, eighth),
            np.geomspace(F64.smallest_subnormal, reach, 2 * eighth),
            np.geomspace(F64.smallest_subnormal, 2.0**-1000, eighth),
        ]
    )
    signs = rng.choice([-1, 1], sizes.size) if DOMAINS[name][0] < 0 else 1
    tail = rng.uniform(*F64_UNDERFLOW.get(name, (0, 1)), eighth)
    return np.concatenate([signs * sizes, tail]).reshape(rows, COLUMNS)


def precise_functions():
    def sigmoid(x):
        return 1 / (1 + mpmath.exp(-x))

    linear = mpmath.sqrt(8 / mpmath.pi)
    cubic = mpmath.mpf("0.044715")
    return {
        **{name: getattr(mpmath, name) for name in ("exp", "log", "sqrt", "tanh", "erf")},
        "rsqrt": lambda x: 1 / mpmath.sqrt(x),
        "sigmoid": sigmoid,
        "silu": lambda x: x * sigmoid(x),
        "gelu": lambda x: x * mpmath.ncdf(x),
        "gelu_tanh": lambda x: x * sigmoid(linear * (x + cubic * x**3)),
    }


@mpmath.workprec(80)
def f64_error(name, xs, results):
    """The worst, in units of the last place."""
    function = precise_functions()[name]
    truths = [function(mpmath.mpf(x)) for x in xs.flat]
    units = [
        float(abs(mpmath.mpf(result) - truth) / np.spacing(abs(float(truth))))
        for result, truth in zip(results.flat, truths, strict=True)
    ]
    return np.max(units)


def worst_f64_errors(backend, rng, names):
    operands = {f"x{i}": f64_points(rng, x, backend.pick(8, 32)) for i, x in enumerate(names)}
    calls = [f"{name}(x{i}[m,n])" for i, name in enumerate(names)]
    results = evaluate(backend, calls, "f64", operands)
    for name, x, result in zip(names, operands.values(), results, strict=True):
        yield name, f64_error(name, x, result)


def test_each_functions_worst_error(backend, rng):
    names = list(DOMAINS)
    errors, f64_errors = {}, {}
    for start in range(0, len(names), IN_A_KERNEL):
        errors.update(worst_errors(backend, rng, names[start : start + IN_A_KERNEL]))
        f64_errors.update(worst_f64_errors(backend, rng, names[start : start + IN_A_KERNEL]))
    lines = [
        "| Function | f64, in units of the last place | f32 output, in units of the last place | "
        "16- or 8-bit output, in units of 2^-20 * max(1, \\|x\\|) |",
        "|---|---|---|---|",
        *(
            f"| `{name}` | {f64_errors[name]:.2f} | {wide:.2f} | {narrow:.2f} |"
            for name, (wide, narrow) in errors.items()
        ),
    ]
    table = "\n".join(lines) + "\n"
    if path := os.environ.get("TILEWRIGHT_ACCURACY_REPORT"):
        Path(path).write_text(table)
    assert all(error <= 1 for pair in errors.values() for error in pair), table
    assert all(error <= 1 for error in f64_errors.values()), table


@pytest.mark.parametrize("start", range(0, len(DOMAINS), IN_A_KERNEL))
def test_f64_zeros_infinities_and_nans(backend, start):
    names = list(DOMAINS)[start : start + IN_A_KERNEL]
    x = np.resize(EXTREMES, (1, COLUMNS))
    results = evaluate(backend, [f"{name}(x0[m,n])" for name in names], "f64", {"x0": x})
    for name, result in zip(names, results, strict=True):
        # As text, so that -0 differs from 0, and NaN equals NaN.
        got = [str(y) for y in result[0, : len(EXTREMES)]]
        assert got == [str(float(y)) for y in AT_EXTREMES[name]], name


def test_f64_functions_of_constants(backend):
    constants = {"gelu": -30.1, "gelu_tanh": -20.3, "silu": -730.5}
    calls = [f"x0[m,n] * {name}({x})" for name, x in constants.items()]
    results = evaluate(backend, calls, "f64", {"x0": np.ones((1, COLUMNS))})
    for (name, x), result in zip(constants.items(), results, strict=True):
        assert f64_error(name, np.full(COLUMNS, x), result) <= 1, name
