"""Questions about an FX graph's nodes, and small edits. None adds a guard on a symbolic size."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from tilewright.torch._private import enable_python_dispatcher, statically_known_true

aten = torch.ops.aten

CAST = torch.ops.prims.convert_element_type.default
# These keep the row-major order of elements. The first kind has the new shape as an argument.
RESHAPES_TO = (aten.reshape.default, aten.view.default, aten._unsafe_view.default)
RESHAPES = (*RESHAPES_TO, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims)
# What a new node inherits: where it came from, and the stream and graph in which it belongs.
ORIGIN = (
    "stack_trace",
    "nn_module_stack",
    "source_fn_stack",
    "original_aten",
    "custom",
    "recompute",
    "ac_graph_id",
    "partitioner_tag",
)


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


def insert(like: Node, target: Any, args: tuple[Any, ...], value: Any) -> Node:
    """A new node at the graph's point of insertion."""
    node = like.graph.call_function(target, args)
    node.meta = {key: like.meta[key] for key in ORIGIN if key in like.meta} | {"val": value}
    return node


def append(like: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    """The same, for an operator that can work out its own example."""
    with example(like).fake_mode, enable_python_dispatcher():
        value = target(*map_arg(args, lambda x: x.meta["val"]), **kwargs)
    node = insert(like, target, args, value)
    node.kwargs = kwargs
    node.meta["original_aten"] = target
    return node


def erase_unused(node: Node) -> None:
    """Erases a node that nothing reads, and then the steps that only it has read."""
    if node.op == "call_function" and not node.users and not node.is_impure() and not node._erased:
        inputs = node.all_input_nodes
        node.graph.erase_node(node)
        for each in inputs:
            erase_unused(each)
