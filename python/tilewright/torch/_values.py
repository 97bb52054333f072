"""An epilogue as a graph of values: how one is built, what it costs, and its text."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tilewright.torch._calls import DTYPE_NAMES
from tilewright.torch._nodes import example

CASTS = frozenset(DTYPE_NAMES.values())
_PRECEDENCE = {"*": 2, "/": 2, "+": 1, "-": 1} | dict.fromkeys(
    ("<", "<=", ">", ">=", "==", "!="), 0
)
_TIGHTEST = 3
# A longer expression gets a name, which keeps parentheses far below the language's limit.
_LONGEST_INLINE = 120


class Operand(NamedTuple):
    """A tensor that the epilogue reads, and the axes of the product along which it varies."""

    node: torch.fx.Node
    by_batch: bool
    by_row: bool
    by_column: bool

    @property
    def indices(self) -> str:
        if self.by_column:
            return "[m,n]" if self.by_row else "[n]"
        return "[m]" if self.by_row or self.by_batch else ""


@dataclass(frozen=True, eq=False)
class Value:
    """`op` is an operator or function of the language, "acc", "acc2", "number" or "operand"."""

    op: str
    args: tuple["Value", ...]
    payload: Any  # the number, or the Operand
    per_element: bool

    @property
    def number(self) -> float | None:
        return self.payload if self.op == "number" else None


class Builder:
    """Makes each distinct value once, so that equal values are the same object."""

    def __init__(self, result: torch.dtype) -> None:
        self.arithmetic = torch.float64 if result == torch.float64 else torch.float32
        self._made: dict[tuple[Any, ...], Value] = {}

    def __call__(self, op: str, *args: Value | float) -> Value:
        values = tuple(x if isinstance(x, Value) else self.number(x) for x in args)
        per_element = not values or any(x.per_element for x in values)
        return self._made.setdefault((op, values), Value(op, values, None, per_element))

    def number(self, x: float) -> Value:
        return self._made.setdefault((repr(float(x)),), Value("number", (), float(x), False))

    def operand(self, operand: Operand) -> Value:
        value = Value("operand", (), operand, operand.by_row and operand.by_column)
        return self._made.setdefault((operand,), value)

    def scaled(self, factor: float, x: Value) -> Value:
        return x if factor == 1 else self("*", factor, x)

    def cast(self, dtype: torch.dtype, x: Value) -> Value:
        """`x`, rounded to a float. What is no float, or can change nothing, is left out."""
        name = DTYPE_NAMES.get(dtype)
        is_rounded = x.op == name or (x.op == "operand" and example(x.payload.node).dtype == dtype)
        is_narrower = dtype.is_floating_point and dtype.itemsize < self.arithmetic.itemsize
        return self(DTYPE_NAMES[dtype], x) if is_narrower and not is_rounded else x

    def with_roundings(self, dtypes: dict[Value, torch.dtype], roots: list[Value]) -> list[Value]:
        """`roots`, with each value that has an entry in `dtypes` rounded before it is read."""
        new: dict[Value, Value] = {}
        for value in reachable(roots):
            args = [new[argument] for argument in value.args]
            if value.op in CASTS and args[0].op == value.op:
                new[value] = args[0]
            else:
                new[value] = self(value.op, *args) if args else value
            if value in dtypes:
                new[value] = self.cast(dtypes[value], new[value])
        return [new[root] for root in roots]


def reachable(roots: Iterable[Value]) -> list[Value]:
    """What `roots` are computed from, themselves included, with arguments before their readers."""
    found: dict[Value, None] = {}

    def visit(value: Value) -> None:
        if value not in found:
            for argument in value.args:
                visit(argument)
            found[value] = None

    for root in roots:
        visit(root)
    return list(found)


def operands_of(roots: Iterable[Value]) -> list[Operand]:
    """The text calls these x0, x1 and so on."""
    return [value.payload for value in reachable(roots) if value.op == "operand"]


def _spell(value: Value, spelled: dict[Value, tuple[str, int]]) -> tuple[str, int]:
    """Return an expression and how tightly it binds."""

    def operand(position: int, at_least: int) -> str:
        text, precedence = spelled[value.args[position]]
        return text if precedence >= at_least else f"({text})"

    if value.op == "number":
        return repr(value.payload), _TIGHTEST
    if value.op == "neg":
        return f"-{operand(0, _TIGHTEST)}", _TIGHTEST
    if value.op in _PRECEDENCE:
        precedence = _PRECEDENCE[value.op]
        left, right = operand(0, max(precedence, 1)), operand(1, precedence + 1)
        return f"{left} {value.op} {right}", precedence
    arguments = ", ".join(spelled[argument][0] for argument in value.args)
    return f"{value.op}({arguments})" if value.args else value.op, _TIGHTEST


def epilogue_text(outputs: Sequence[tuple[Value, torch.dtype | None]]) -> str:
    """The first is the main result, whose dtype the call states. With none, its rows are summed."""
    roots = [value for value, _ in outputs]
    values = reachable(roots)
    uses = Counter(roots + [argument for value in values for argument in value.args])
    operands = operands_of(roots)
    statements: list[str] = []
    spelled: dict[Value, tuple[str, int]] = {}
    for value in values:
        if value.op == "operand":
            spelled[value] = f"x{operands.index(value.payload)}{value.payload.indices}", _TIGHTEST
            continue
        spelled[value] = _spell(value, spelled)
        text = spelled[value][0]
        if value.args and (uses[value] > 1 or len(text) > _LONGEST_INLINE):
            spelled[value] = f"t{len(statements)}", _TIGHTEST
            statements.append(f"t{len(statements)} = {text}")
    for index, (value, dtype) in enumerate(outputs[1:]):
        if dtype is None:
            statements.append(f"y{index}[m] = sum({spelled[value][0]})")
            continue
        text, name = spelled[value][0], DTYPE_NAMES[dtype]
        has_dtype = value.op == name or (value.op not in CASTS and dtype == outputs[0][1])
        statements.append(f"y{index}[m,n] = {text if has_dtype else f'{name}({text})'}")
    return "; ".join([*statements, spelled[roots[0]][0]])


def bounds(value: Value) -> tuple[float, float]:
    """An interval that holds the value unless it is NaN, as far as clamps show one."""
    if value.number is not None:
        return value.number, value.number
    if value.op == "relu":
        return 0, max(bounds(value.args[0])[1], 0)
    if value.op in ("minimum", "maximum"):
        pick = min if value.op == "minimum" else max
        first, second = map(bounds, value.args)
        return pick(first[0], second[0]), pick(first[1], second[1])
    if value.op in CASTS:
        # These are only compared with fp8's limits, which every float type holds exactly.
        return bounds(value.args[0])
    return -math.inf, math.inf
