"""Finds the language's built-in activations in their decomposed forms.

PyTorch's versions and models order the arithmetic in many ways. All are polynomials in x and in
f(u), where u is a polynomial in x, so expanding the two shows them whatever their order.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from tilewright.torch._values import Builder, Value

# Coefficients, by the powers of x and of f(u).
Polynomial = dict[tuple[int, int], float]

_DEEPEST = 6
# Admits a constant written with f32's digits, such as 0.79788456, and none that is coarser.
_TOLERANCE = 1e-7
_SQRT_2_OVER_PI = math.sqrt(2 / math.pi)


class _Form(NamedTuple):
    name: str
    argument: Polynomial
    whole: Polynomial


_HALF_GATE: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_FORMS = {
    "erf": _Form("gelu", {(1, 0): math.sqrt(0.5)}, _HALF_GATE),
    "tanh": _Form(
        "gelu_tanh", {(1, 0): _SQRT_2_OVER_PI, (3, 0): 0.044715 * _SQRT_2_OVER_PI}, _HALF_GATE
    ),
    "sigmoid": _Form("silu", {(1, 0): 1}, {(1, 1): 1}),
}


def _expand(value: Value, x: Value, gate: Value, depth: int = _DEEPEST) -> Polynomial | None:
    if value is x or value is gate:
        return {(1, 0) if value is x else (0, 1): 1}
    if value.number is not None:
        return {(0, 0): value.number}
    if depth == 0 or value.op not in ("+", "*", "/"):
        return None
    left = _expand(value.args[0], x, gate, depth - 1)
    if value.op == "/":
        divisor = value.args[1].number
        right = {(0, 0): 1 / divisor} if divisor else None
    else:
        right = _expand(value.args[1], x, gate, depth - 1)
    if left is None or right is None:
        return None
    result: Polynomial = defaultdict(float)
    if value.op == "+":
        for powers, coefficient in (*left.items(), *right.items()):
            result[powers] += coefficient
    else:
        for (i, j), first in left.items():
            for (p, q), second in right.items():
                result[i + p, j + q] += first * second
    return result


def _matches(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or found.keys() != wanted.keys():
        return False
    return all(math.isclose(found[powers], wanted[powers], rel_tol=_TOLERANCE) for powers in wanted)


def _near(value: Value) -> list[Value]:
    """`value`, and the terms and factors that it is made of."""
    found = [value]
    level = [value]
    for _ in range(_DEEPEST):
        level = [x for parent in level if parent.op in ("+", "*", "/") for x in parent.args]
        found += level
    return list(dict.fromkeys(found))


def _with_sigmoid(build: Builder, value: Value) -> Value:
    """y / (1 + exp(-x)) is y * sigmoid(x)."""
    if value.op != "/" or value.args[1].op != "+":
        return value
    numerator, terms = value.args[0], value.args[1].args
    for one, power in (terms, terms[::-1]):
        if one.number == 1 and power.op == "exp" and power.args[0].op == "neg":
            sigmoid = build("sigmoid", power.args[0].args[0])
            return sigmoid if numerator.number == 1 else build("*", numerator, sigmoid)
    return value


def recognise(build: Builder, value: Value) -> Value:
    """Return `value`, or the built-in that equals it."""
    value = _with_sigmoid(build, value)
    for gate in (near for near in _near(value) if near.op in _FORMS):
        form, argument = _FORMS[gate.op], gate.args[0]
        for x in _near(argument):
            has_argument = _matches(_expand(argument, x, gate), form.argument)
            if has_argument and _matches(_expand(value, x, gate), form.whole):
                return build(form.name, x)
    return value
