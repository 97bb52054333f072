"""Decides whether an epilogue suits the rows past a grouped product's last end.

The library runs no epilogue on those rows, and stores zeros. That is right if the program would
compute zeros there too, or would compute with what PyTorch's product leaves uninitialised. It is
wrong for `where(is_routed, y, residual)`, and for a bias on the zeros that our operator promises.
"""

from collections.abc import Collection
from enum import Enum, auto

from tilewright.torch._values import CASTS, Value, reachable

_KEEP_ZERO = (*CASTS, "neg", "abs", "sqrt", "tanh", "erf", "relu", "silu", "gelu", "gelu_tanh")


class _Tail(Enum):
    ZERO = auto()
    UNDEFINED = auto()
    OTHER = auto()


def _is_zero(value: Value, tails: list[_Tail]) -> bool:
    """Zero times or over an operand counts as zero, though an odd operand would make it NaN."""
    zeros = [tail is _Tail.ZERO for tail in tails]
    if value.op in ("minimum", "maximum") and any(zeros):
        other = value.args[zeros[0]].number
        if other is not None:
            return other >= 0 if value.op == "minimum" else other <= 0
    if value.op in (*_KEEP_ZERO, "+", "-", "minimum", "maximum"):
        return all(zeros)
    if value.op == "/":
        return zeros == [True, False]
    return value.number == 0 or (value.op == "*" and any(zeros))


def _tail(value: Value, tails: list[_Tail]) -> _Tail:
    if value.op == "where":
        # A mask may hide the undefined branch, and then the other one shows.
        shown = set(tails[1:]) - {_Tail.UNDEFINED}
        if not shown or (tails[0] is _Tail.UNDEFINED and _Tail.UNDEFINED in tails[1:]):
            return _Tail.UNDEFINED
        return _Tail.OTHER if _Tail.OTHER in shown else _Tail.ZERO
    if _is_zero(value, tails):
        return _Tail.ZERO
    return _Tail.UNDEFINED if _Tail.UNDEFINED in tails else _Tail.OTHER


def may_be_zero(outputs: Collection[Value], is_defined: bool) -> bool:
    """The product itself is zero on those rows if it `is_defined`."""
    tails: dict[Value, _Tail] = {}
    for value in reachable(outputs):
        if value.op in ("acc", "acc2"):
            tails[value] = _Tail.ZERO if is_defined else _Tail.UNDEFINED
        else:
            tails[value] = _tail(value, [tails[x] for x in value.args])
    return all(tails[value] is not _Tail.OTHER for value in outputs)
