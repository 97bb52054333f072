"""Reads the 16-bit tensors behind an f32 product, as in `(q.float() * scale) @ k.float().mT`.

Products of 16-bit numbers are exact in f32, so tensor cores can take them, with no widened copies.
"""

import dataclasses
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from tilewright.torch._calls import HALVES
from tilewright.torch._nodes import (
    CAST,
    RESHAPES,
    RESHAPES_TO,
    append,
    aten,
    erase_unused,
    example,
    widens,
)
from tilewright.torch._products import Product
from tilewright.torch._region import window_from

_MOVES = (*RESHAPES, aten.permute.default, aten.expand.default, aten.clone.default)
_SCALINGS = (aten.mul.Tensor, aten.mul.Scalar)
# A scale far from 1 may be there to keep the sums within range.
_LARGEST_SCALE = 2**16


class _Origin(NamedTuple):
    source: Node
    moves: list[Node]  # from the source to the factor
    scale: float


def _origin(factor: Node, product: Node) -> _Origin | None:
    moves: list[Node] = []
    scale = 1.0
    node = factor
    while not widens(node):
        if node.target in _MOVES:
            moves.insert(0, node)
        elif node.target in _SCALINGS and isinstance(node.args[1], int | float):
            scale *= node.args[1]
        else:
            return None
        node = node.args[0]
    is_unchanged = product in window_from(node)
    return _Origin(node.args[0], moves, scale) if is_unchanged else None


def _replay(origin: _Origin, before: Node) -> Node:
    node = origin.source
    for move in origin.moves:
        # The cast may have made a dense copy, which a view relied on.
        target = aten.reshape.default if move.target in RESHAPES_TO else move.target
        with before.graph.inserting_before(before):
            node = append(move, target, node, *move.args[1:], **move.kwargs)
    return node


def narrowed(product: Product) -> Product:
    """The same product, from new 16-bit factors where it has such."""
    if example(product.a).dtype != torch.float32:
        return product
    a, b = _origin(product.a, product.node), _origin(product.b, product.node)
    if a is None or b is None:
        return product
    dtype, scale = example(a.source).dtype, a.scale * b.scale
    is_moderate = 1 / _LARGEST_SCALE <= abs(scale) <= _LARGEST_SCALE
    if dtype not in HALVES or example(b.source).dtype != dtype or not is_moderate:
        return product
    return dataclasses.replace(
        product,
        a=_replay(a, product.node),
        b=_replay(b, product.node),
        alpha=product.alpha * scale,
    )


def erase_unused_factors(graph: Graph) -> None:
    """Of the wide and the narrow form of a factor, the graph may now need only one."""
    for node in reversed(list(graph.nodes)):
        if node.target in (*_MOVES, *_SCALINGS, CAST):
            erase_unused(node)
