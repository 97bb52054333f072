"""Questions about the nodes of an FX graph. None adds a guard on a symbolic size."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node

from tilewright.torch._private import statically_known_true

aten = torch.ops.aten

CAST = torch.ops.prims.convert_element_type.default
# These keep the row-major order of elements. The first kind has the new shape as an argument.
RESHAPES_TO = (aten.reshape.default, aten.view.default, aten._unsafe_view.default)
RESHAPES = (*RESHAPES_TO, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims)


class DeclinedError(Exception):
    """Something stays with Inductor. The message says why, for the log."""


def example(node: Any) -> torch.Tensor:
    """The fake tensor that a node stands for."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        raise DeclinedError(f"{node} is neither a dense tensor nor a constant")
    return value


def same_size(first: Any, second: Any) -> bool:
    return bool(statically_known_true(first == second))


def same_sizes(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(same_size, first, second))


def is_row_major(tensor: torch.Tensor) -> bool:
    # A size that depends on data may be 0, and PyTorch then steps by 1.
    dense = stepped = 1
    for size, stride in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        if not (same_size(size, 1) or same_size(stride, dense) or same_size(stride, stepped)):
            return False
        dense *= size
        stepped *= torch.sym_max(size, 1)
    return True


def is_pointwise(node: Node) -> bool:
    return node.target is CAST or torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target in RESHAPES or bool(getattr(node.target, "is_view", False))


def before_reshapes(node: Node) -> Node:
    while node.target in RESHAPES:
        node = node.args[0]
    return node


def readers(node: Node) -> Iterator[Node]:
    """The nodes that read this one's memory, through any views."""
    for user in node.users:
        if is_view(user):
            yield from readers(user)
        else:
            yield user


def widens(node: Node) -> bool:
    """Whether a node casts to a wider float, which changes no value."""
    if node.target is not CAST:
        return False
    source, result = example(node.args[0]).dtype, example(node).dtype
    return bool(
        source.is_floating_point and result.is_floating_point and source.itemsize < result.itemsize
    )
