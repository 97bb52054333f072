"""PyTorch's pointwise operations in the epilogue language, wherever the two mean the same."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from tilewright.torch._activations import recognise
from tilewright.torch._calls import FLOATS, FP8
from tilewright.torch._nodes import CAST, DeclinedError, aten, example, widens
from tilewright.torch._private import named_arguments
from tilewright.torch._values import Builder, Value, bounds

# Takes the builder, the node, and its arguments with each tensor and number as a Value.
Rule = Callable[..., Value]

CONSTANTS = (aten.full.default, aten.scalar_tensor.default)
_EXPLICIT = (aten._to_copy, aten.to, aten.copy, CAST.overloadpacket)


def _direct(op: str) -> Rule:
    return lambda build, _, *args: build(op, *args)


def _sum(op: str) -> Rule:
    return lambda build, _, x, y, alpha: build(op, x, build.scaled(alpha.number, y))


def _rounded(build: Builder, argument: Any, x: Value) -> Value:
    """`x` as the tensor `argument` would hold it."""
    return build.cast(example(argument).dtype, x) if isinstance(argument, Node) else x


def _comparison(op: str) -> Rule:
    def rule(build: Builder, node: Node, x: Value, y: Value) -> Value:
        dtype = torch.result_type(*(example(a) if isinstance(a, Node) else a for a in node.args))
        if dtype not in FLOATS:
            raise DeclinedError(f"it compares {dtype} values")
        # Elsewhere a skipped rounding only adds precision. Here it would change the answer.
        pairs = zip(node.args, (x, y), strict=True)
        return build(op, *(build.cast(dtype, _rounded(build, *pair)) for pair in pairs))

    return rule


def _power(build: Builder, _: Node, x: Value, exponent: Value) -> Value:
    if exponent.number in (2, 3):
        square = build("*", x, x)
        return square if exponent.number == 2 else build("*", square, x)
    if exponent.number in (0.5, -0.5):
        return build("sqrt" if exponent.number == 0.5 else "rsqrt", x)
    if exponent.number == -1:
        return build("/", 1, x)
    raise DeclinedError(f"the language has no power {exponent.number}")


def _is_implicit(cast: Node) -> bool:
    """Whether an operation such as GELU widens its own argument, and not the program."""
    origin = cast.meta.get("original_aten")
    return widens(cast) and getattr(origin, "overloadpacket", aten._to_copy) not in _EXPLICIT


def _cast(build: Builder, node: Node, x: Value, dtype: torch.dtype) -> Value:
    if not _is_implicit(node):
        x = _rounded(build, node.args[0], x)
    if dtype == torch.bool:
        return build("!=", x, 0)
    if dtype in FP8 and max(map(abs, bounds(x))) > torch.finfo(dtype).max:
        raise DeclinedError("PyTorch's casts to fp8 do not saturate, and no clamp comes first")
    return x if widens(node) else build.cast(dtype, x)


def _logic(rule: Rule) -> Rule:
    def checked(build: Builder, node: Node, *args: Value) -> Value:
        if any(example(x).dtype != torch.bool for x in node.args):
            raise DeclinedError("its arguments are not bool")
        return rule(build, node, *args)

    return checked


_SAME_NAME = ("neg", "abs", "exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "relu")
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_not = _logic(lambda build, _, x: build("-", 1, x))

_ARITHMETIC: dict[Any, Rule] = {
    **{getattr(aten, name).default: _direct(name) for name in _SAME_NAME},
    **dict.fromkeys((aten.add.Tensor, aten.add.Scalar), _sum("+")),
    **dict.fromkeys((aten.sub.Tensor, aten.sub.Scalar), _sum("-")),
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), _direct("*")),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), _direct("/")),
    **dict.fromkeys((aten.maximum.default, aten.clamp_min.default), _direct("maximum")),
    **dict.fromkeys((aten.minimum.default, aten.clamp_max.default), _direct("minimum")),
    aten.clamp_min.Tensor: _direct("maximum"),
    aten.clamp_max.Tensor: _direct("minimum"),
    aten.where.self: _direct("where"),
    aten.reciprocal.default: lambda build, _, x: build("/", 1, x),
    aten.pow.Tensor_Scalar: _power,
}
_LOGIC: dict[Any, Rule] = {
    **{
        getattr(getattr(aten, name), overload): _comparison(op)
        for name, op in _COMPARISONS.items()
        for overload in ("Tensor", "Scalar")
    },
    **dict.fromkeys((aten.logical_and.default, aten.bitwise_and.Tensor), _logic(_direct("*"))),
    **dict.fromkeys((aten.logical_or.default, aten.bitwise_or.Tensor), _logic(_direct("maximum"))),
    **dict.fromkeys((aten.logical_not.default, aten.bitwise_not.default), _not),
}
RULES = {**_ARITHMETIC, **_LOGIC, CAST: _cast}


def check_dtype(node: Node, arithmetic: torch.dtype) -> None:
    """Decline a node whose dtype has arithmetic that the epilogue's cannot stand in for."""
    dtype = example(node).dtype
    # A truth value depends on every bit of its arguments.
    decisive = node.all_input_nodes if dtype == torch.bool else [node]
    if arithmetic != torch.float64 and any(example(x).dtype == torch.float64 for x in decisive):
        raise DeclinedError("it is float64, and the epilogue computes in float32")
    is_exact = dtype in (torch.bool, *FP8) and node.target not in _ARITHMETIC
    if dtype not in FLOATS and not is_exact:
        raise DeclinedError(f"its result is {dtype}, and the language would round it differently")


def translate(build: Builder, node: Node, value_of: Callable[[Node], Value]) -> Value:
    """`node`'s target is in RULES or CONSTANTS."""

    def convert(argument: Any) -> Any:
        if isinstance(argument, Node):
            return value_of(argument)
        return build.number(argument) if isinstance(argument, int | float) else argument

    arguments = list(named_arguments(node).values())
    if node.target in CONSTANTS:
        number = arguments[1 if node.target is aten.full.default else 0]
        if not isinstance(number, int | float) or example(node).dtype not in FLOATS:
            raise DeclinedError("it is not a constant float")
        return build.cast(example(node).dtype, build.number(number))
    return recognise(build, RULES[node.target](build, node, *map(convert, arguments)))
