"""Helps to rewrite Dynamo's graph, whose nodes are the program's own calls.

Autograd has not seen that graph yet, so a rewrite needs no backward form. But its tensors may still
be changed in place, and a later `view` may depend on their strides.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Node, Proxy, map_arg
from torch.fx.proxy import GraphAppendingTracer

from tilewright.torch._nodes import ORIGIN, DeclinedError, is_row_major
from tilewright.torch._private import example_size


def traced(node: Any) -> Any:
    """The fake value that an argument stands for."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def arguments_of(node: Node, names: Sequence[str]) -> dict[str, Any]:
    return dict(zip(names, node.args, strict=False), **node.kwargs)


def _order_in_memory(value: Any) -> list[int]:
    order = sorted(range(value.dim()), key=lambda i: -example_size(value.stride(i), 0))
    if not is_row_major(value.permute(order)):
        raise DeclinedError("its result is not dense")
    return order


def replace(node: Node, function: Callable[..., Any], **arguments: Any) -> None:
    """Puts the calls that `function` makes in the node's place, and keeps the result's strides."""
    graph, last, order = node.graph, node.prev, _order_in_memory(traced(node))
    tracer = GraphAppendingTracer(graph)
    with graph.inserting_before(node):
        result = function(**map_arg(arguments, lambda x: Proxy(x, tracer)))
        result = result.permute(order).contiguous().permute([*map(order.index, sorted(order))])
    while (last := last.next) is not node:
        # If it is the same call with other arguments, another rewrite may follow.
        kept = node.meta if last.target is function else ORIGIN
        last.meta = {key: node.meta[key] for key in kept if key in node.meta}
    result.node.meta = node.meta
    node.replace_all_uses_with(result.node)
    graph.erase_node(node)
