"""Interval arithmetic in f64: every value that a correct epilogue may compute lies inside."""

import functools
import math
from typing import NamedTuple

import numpy as np


class Format(NamedTuple):
    digits: int  # of the significand; 0 for an integer
    min_exponent: int
    largest: float
    saturates: bool


FORMATS = {
    "f64": Format(53, -1022, np.finfo(np.float64).max, False),
    "f32": Format(24, -126, float(np.finfo(np.float32).max), False),
    "f16": Format(11, -14, 65504.0, False),
    "bf16": Format(8, -126, (2 - 2**-7) * 2.0**127, False),
    "e4m3": Format(4, -6, 448.0, True),
    "e5m2": Format(3, -14, 57344.0, True),
    "s8": Format(0, 0, 127.0, True),
    "s32": Format(0, 0, 2.0**31 - 1, True),
}


def epsilon(dtype):
    return 2.0 ** (1 - FORMATS[dtype].digits)


def rounded(x, dtype):
    """The language's cast: to nearest even, saturating for fp8 and integers."""
    digits, min_exponent, largest, saturates = FORMATS[dtype]
    x = np.asarray(x, np.float64)
    if dtype == "f64":
        return x
    if digits == 0:
        return np.clip(np.rint(np.where(np.isnan(x), 0, x)), -largest - 1, largest)
    quantum = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, min_exponent) + 1 - digits)
    nearest = np.rint(x / quantum) * quantum
    beyond = np.copysign(largest if saturates else np.inf, x)
    return np.where(np.abs(nearest) > largest, beyond, nearest)


class Interval(NamedTuple):
    """Both ends are NaN where the value must be NaN."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def around(cls, x, error=0.0):
        x = np.asarray(x, np.float64)
        return cls(x, x).widened(0.0, error)

    def map(self, function):
        """Applies a function that never decreases."""
        return Interval(function(self.low), function(self.high))

    def magnitude(self):
        return np.maximum(np.abs(self.low), np.abs(self.high))

    def widened(self, relative, absolute=0.0):
        def margin(x):
            return np.where(np.isfinite(x), relative * np.abs(x) + absolute, 0.0)

        return Interval(self.low - margin(self.low), self.high + margin(self.high))

    def cast(self, dtype):
        return self.map(lambda x: rounded(x, dtype))


def _hull(*values):
    return Interval(functools.reduce(np.minimum, values), functools.reduce(np.maximum, values))


def negate(x):
    return Interval(-x.high, -x.low)


def add(x, y):
    return Interval(x.low + y.low, x.high + y.high)


def multiply(x, y):
    return _hull(*(p * q for p in x for q in y))


def divide(x, y):
    assert not np.any((y.low < 0) & (y.high > 0)), "the test divides by what may be zero"
    return _hull(*(p / q for p in x for q in y))


def _truth(surely, possibly):
    return Interval(np.asarray(surely, np.float64), np.asarray(possibly, np.float64))


def less(x, y):
    return _truth(x.high < y.low, x.low < y.high)


def less_or_equal(x, y):
    return _truth(x.high <= y.low, x.low <= y.high)


def equal(x, y):
    return multiply(less_or_equal(x, y), less_or_equal(y, x))


def unequal(x, y):
    same = equal(x, y)
    return Interval(1 - same.high, 1 - same.low)


def where(condition, x, y):
    holds = unequal(condition, Interval.around(0.0))
    cases = [holds.low == 1, holds.high == 0]
    return Interval(
        np.select(cases, [x.low, y.low], np.minimum(x.low, y.low)),
        np.select(cases, [x.high, y.high], np.maximum(x.high, y.high)),
    )


def minimum(x, y):
    return Interval(np.minimum(x.low, y.low), np.minimum(x.high, y.high))


def maximum(x, y):
    return Interval(np.maximum(x.low, y.low), np.maximum(x.high, y.high))


def _with_one_dip(function, lowest_at):
    """The interval form of a function that falls until `lowest_at`, and then rises."""

    def apply(x):
        return _hull(*map(function, (x.low, x.high, np.clip(lowest_at, x.low, x.high))))

    return apply


def _elementwise(function):
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x), np.float64)


def _sigmoid(x):
    return np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _gelu(x):
    return 0.5 * x * _elementwise(math.erfc)(-x / math.sqrt(2))


def _gelu_tanh(x):
    return x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


EXACT_FUNCTIONS = {
    "where": where,
    "minimum": minimum,
    "maximum": maximum,
    "clamp": lambda x, low, high: minimum(maximum(x, low), high),
    "abs": _with_one_dip(np.abs, 0.0),
    "relu": lambda x: maximum(x, Interval.around(0.0)),
}

APPROXIMATE_FUNCTIONS = {
    "exp": lambda x: x.map(np.exp),
    "log": lambda x: x.map(np.log),
    "sqrt": lambda x: x.map(np.sqrt),
    "rsqrt": lambda x: _hull(1 / np.sqrt(x.low), 1 / np.sqrt(x.high)),
    "tanh": lambda x: x.map(np.tanh),
    "erf": lambda x: x.map(_elementwise(math.erf)),
    "sigmoid": lambda x: x.map(_sigmoid),
    "silu": _with_one_dip(lambda x: x * _sigmoid(x), -1.278464542761074),
    "gelu": _with_one_dip(_gelu, -0.7517915246935645),
    "gelu_tanh": _with_one_dip(_gelu_tanh, -0.7524614220710163),
}


def exact(name, x):
    """One of those functions, at points."""
    return APPROXIMATE_FUNCTIONS[name](Interval.around(x)).low
