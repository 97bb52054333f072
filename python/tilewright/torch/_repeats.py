"""Keeps the rule that a value which a graph computes twice has the same bits both times.

A backward graph recomputes values, and then holds them against what the forward one saved: it finds
a maximum by equality, or subtracts a log-sum-exp. An epilogue's last bits are not Inductor's, nor
those of another epilogue. So this pins such values, and the pass fuses no pinned node: a pointwise
one stays with Inductor, and a product is the same bare call each time.

GELU's derivative also recomputes the terms of GELU, but nothing sees their first computation. Only
a value whose bits can be seen is pinned, which leaves the usual layers of training fused.
"""

from collections import Counter
from collections.abc import Iterable

import torch
from torch.fx import Graph, Node, map_arg

from tilewright.torch._nodes import aten, is_pointwise, is_view, readers, widens
from tilewright.torch._products import READERS

_NUMBER = "tilewright_number"
_PINNED = "tilewright_pinned"
_SELECTIONS = (aten.relu, aten.neg, aten.abs, aten.where, aten.maximum, aten.minimum)


def number_values(graph: Graph) -> None:
    """Nodes that compute the same value get the same number, which their copies inherit."""
    numbers: dict[object, int] = {}
    for node in graph.nodes:
        arguments = map_arg((node.args, node.kwargs), lambda x: f"%{x.meta[_NUMBER]}")
        key = (node.target, repr(arguments)) if node.op == "call_function" else node
        node.meta[_NUMBER] = numbers.setdefault(key, len(numbers))


def _is_step(node: Node) -> bool:
    return is_pointwise(node) or is_view(node)


def _compares(node: Node) -> bool:
    return is_pointwise(node) and getattr(node.meta.get("val"), "dtype", None) == torch.bool


def _is_exact(node: Node) -> bool:
    """Whether the same arguments give the same bits, whoever computes it."""
    selects = getattr(node.target, "overloadpacket", None) in _SELECTIONS
    return selects or is_view(node) or widens(node) or _compares(node)


def _leaves_its_kernel(node: Node) -> bool:
    return not all(
        is_pointwise(reader) or isinstance(reader.meta.get("val"), torch.SymInt)
        for reader in readers(node)
    )


def _with_earlier_steps(nodes: Iterable[Node]) -> set[Node]:
    found: set[Node] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in found and _is_step(node):
            found.add(node)
            waiting += node.all_input_nodes
    return found


def pin(*graphs: Graph) -> None:
    """`graphs` are a numbered graph, or the parts into which one was split."""
    nodes = [x for graph in graphs for x in graph.nodes if x.op == "call_function"]
    counts = Counter(node.meta[_NUMBER] for node in nodes if _NUMBER in node.meta)
    repeated = {node for node in nodes if counts[node.meta.get(_NUMBER)] > 1}
    # Bits are seen where they are stored, reduced, multiplied as a matrix or compared.
    seen = [x for x in nodes if _compares(x) or (x in repeated and _leaves_its_kernel(x))]
    numbers = {node.meta[_NUMBER] for node in _with_earlier_steps(seen) & repeated}
    inexact: set[Node] = set()
    for node in nodes:
        if _is_exact(node):
            if not inexact.isdisjoint(node.all_input_nodes):
                inexact.add(node)
        elif node.meta.get(_NUMBER) in numbers:
            inexact.add(node)
    for node in inexact | {node for node in repeated if node.target in READERS}:
        pin_node(node)


def pin_node(node: Node) -> None:
    node.meta[_PINNED] = True


def is_pinned(node: Node) -> bool:
    return bool(node.meta.get(_PINNED))


def reads_pinned(node: Node) -> bool:
    """Inductor would have to store the pinned value for an epilogue, and a 16-bit store rounds."""
    return any(is_pinned(x) and x.target not in READERS for x in node.all_input_nodes)
