"""Fuses the products of activation checkpoints, in the joint forward and backward graph.

Once that is split, a recomputed product is pinned and can have no epilogue. A call that is made
before the split is copied whole into the backward graph, so it repeats its own bits.
"""

import contextlib
import itertools
from typing import Any

from torch.fx import Graph, Node

from tilewright.torch._fusion import choose, fuse, products_of
from tilewright.torch._narrowing import erase_unused_factors
from tilewright.torch._nodes import DeclinedError, before_reshapes, is_pointwise
from tilewright.torch._private import must_recompute, reason_to_stand_aside, remove_no_ops
from tilewright.torch._products import READERS, read_product
from tilewright.torch._region import window_from


def _is_backward(node: Node) -> bool:
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def _is_term(node: Node) -> bool:
    """Whether a value is only a step in a pointwise formula of the checkpoint."""
    is_private = all(is_pointwise(x) and (must_recompute(x) or _is_backward(x)) for x in node.users)
    return bool(must_recompute(node)) and is_pointwise(node) and is_private


def _copy_terms_for_derivatives(joint: Graph, first_backward: Node) -> None:
    """A call would have to store each term that a derivative reads. These compute their own."""
    copies: dict[Node, Node] = {}
    for node in [node for node in joint.nodes if _is_term(node)]:
        if any(x in copies or before_reshapes(x).target in READERS for x in node.all_input_nodes):
            with joint.inserting_before(first_backward):
                copies[node] = joint.node_copy(node, lambda x: copies.get(x, x))
            copies[node].meta["partitioner_tag"] = "is_backward"
            node.replace_all_uses_with(copies[node], _is_backward)
    for node in reversed([*copies, *copies.values()]):
        if not node.users:
            joint.erase_node(node)


def _window(product: Node) -> dict[Node, int]:
    def is_inside(node: Node) -> bool:
        is_same = node.meta.get("ac_graph_id") == product.meta.get("ac_graph_id")
        return is_same and bool(must_recompute(node)) and not _is_backward(node)

    inside = itertools.takewhile(is_inside, window_from(product))
    return {node: position for position, node in enumerate(inside)}


def _is_recomputed_product(node: Node) -> bool:
    return node.target in READERS and bool(must_recompute(node)) and not _is_backward(node)


def fuse_checkpoints(joint: Graph, options: dict[str, Any]) -> None:
    if reason_to_stand_aside() or not any(map(_is_recomputed_product, joint.nodes)):
        return
    remove_no_ops(joint)
    # Placeholders come first, whichever graph they are for.
    backward = (x for x in joint.nodes if x.op == "call_function" and _is_backward(x))
    _copy_terms_for_derivatives(joint, next(backward, joint.output_node()))
    for node in filter(_is_recomputed_product, products_of(joint)):
        with contextlib.suppress(DeclinedError):
            product = read_product(node)
            region, cut = choose(product, _window(node), options)
            # A bare product loses nothing by waiting, unless its factors were narrowed.
            if cut.nodes != region.seeds or region.products[0] is not product:
                fuse(region, cut, options)
    erase_unused_factors(joint)
