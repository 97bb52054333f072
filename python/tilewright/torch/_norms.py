"""Folds RMSNorm into the products on each side of it.

A row's factor r commutes with the next product: (r * h * gamma) @ W = r * ((h * gamma) @ W). So the
product that makes h also stores h * gamma and each row's sum of squares, and the next ones apply r.
No kernel is left for the norm. h * gamma is rounded before r is applied and not after, which loses
no more in a dtype with f32's range.

`fold_norm` only regroups the arithmetic, so the graph is right whichever products are then fused.
"""

import dataclasses
from typing import Any

import torch
from torch.fx import Node

from tilewright.torch import _costs
from tilewright.torch._nodes import (
    CAST,
    RESHAPES,
    RESHAPES_TO,
    DeclinedError,
    append,
    aten,
    before_reshapes,
    erase_unused,
    example,
    is_row_major,
    readers,
    same_size,
    widens,
)
from tilewright.torch._pointwise import RULES
from tilewright.torch._products import READERS, Norm, Product, is_updated, read_product
from tilewright.torch._region import SCALES_ROWS, SUMS_ROWS, window_from
from tilewright.torch._repeats import is_pinned

_DTYPES = (torch.bfloat16, torch.float32, torch.float64)


def _only_user(node: Node, *targets: Any) -> Node | None:
    """Casts between the steps only round."""
    user = next(iter(node.users)) if len(node.users) == 1 else None
    if user is not None and user.target is CAST and example(user).dtype in _DTYPES:
        return _only_user(user, *targets)
    return user if user is not None and user.target in targets else None


def _without_casts(node: Any) -> Any:
    while isinstance(node, Node) and widens(node):
        node = node.args[0]
    return node


def _read_factor(root: Node) -> tuple[Node, Any] | None:
    """The h and the epsilon of rsqrt(mean(h * h, -1, keepdim=True) + epsilon)."""
    total = root.args[0]
    if total.target not in (aten.add.Tensor, aten.add.Scalar) or total.kwargs:
        return None
    mean, epsilon, *alpha = total.args
    if alpha or mean.target is not aten.mean.dim or mean.kwargs:
        return None
    square, axes, *keeps = mean.args
    if keeps != [True] or list(axes or ()) not in ([-1], [example(square).dim() - 1]):
        return None
    is_power = square.target is aten.pow.Tensor_Scalar and square.args[1] == 2
    is_product = square.target is aten.mul.Tensor and square.args[0] is square.args[1]
    return (square.args[0], epsilon) if is_power or is_product else None


def _product_before(h: Node) -> Node | None:
    """One whose epilogue could compute h."""
    nearest = [h]
    for node in nearest:
        if node.target in READERS:
            return node
        if node.target in (*RULES, *RESHAPES) and len(nearest) < 32:
            nearest += reversed(node.all_input_nodes)
    return None


def _check_product(node: Node, takes_all: bool) -> Product:
    product = read_product(node)
    if product.offsets or product.blocks or example(node).dim() != 2 or is_pinned(node):
        raise DeclinedError("a product beside it is grouped, batched, scaled or computed twice")
    if not takes_all and not _costs.is_as_fast(product):
        raise DeclinedError("PyTorch's own product beside it should be faster")
    return product


def _check_neighbours(h: Node, y: Node, takes_all: bool) -> None:
    if example(y).dtype not in _DTYPES:
        raise DeclinedError("h * gamma could overflow its dtype")
    for reader in readers(y):
        if reader.target not in READERS:
            raise DeclinedError("more than products read its result")
        if is_updated(reader):
            raise DeclinedError("the next product has an update, which the norm must not scale")
        a = _check_product(reader, takes_all).a
        is_direct = a is y or (a.target in RESHAPES_TO and a.args[0] is y)
        if not is_direct or not same_size(example(a).shape[-1], example(y).shape[-1]):
            raise DeclinedError("its rows are not those of the next product")
    before = _product_before(h)
    if before is None or y not in window_from(before) or not is_row_major(example(h)):
        raise DeclinedError("no product comes just before it")
    _check_product(before, takes_all)


def fold_norm(root: Node, takes_all: bool) -> bool:
    factor = _read_factor(root) if root.target is aten.rsqrt.default else None
    normed = _only_user(root, aten.mul.Tensor)
    if factor is None or normed is None:
        return False
    wide, epsilon = factor
    h, width = _without_casts(wide), example(wide).shape[-1]
    if {*map(_without_casts, normed.args)} != {h, root} or not isinstance(width, int):
        return False
    y = _only_user(normed, aten.mul.Tensor)
    gammas = [x for x in y.all_input_nodes if example(x).dim() == 1] if y else []
    if y is None or len(gammas) != 1 or example(wide).dim() < 2:
        return False
    y = next(iter(y.users)) if [x.target for x in y.users] == [CAST] else y
    if example(wide).dtype.itemsize < 4 or is_pinned(y):
        raise DeclinedError("it sums in 16 bits, or is computed twice")
    if not isinstance(epsilon, float):
        raise DeclinedError("its epsilon is no constant, as with dynamic=True")
    _check_neighbours(h, y, takes_all)

    dtype = example(y).dtype
    with y.graph.inserting_before(y):
        scaled = append(y, CAST, append(y, aten.mul.Tensor, wide, gammas[0]), dtype)
        squares = append(y, aten.sum.dim_IntList, append(y, aten.mul.Tensor, wide, wide), [-1])
        mean = append(y, aten.div.Tensor, append(y, aten.unsqueeze.default, squares, -1), width)
        r = append(y, aten.rsqrt.default, append(y, aten.add.Tensor, mean, epsilon))
        scaling = append(y, aten.mul.Tensor, scaled, r)
        folded = append(y, CAST, scaling, dtype)
    squares.meta[SUMS_ROWS] = scaling.meta[SCALES_ROWS] = True
    y.replace_all_uses_with(folded)
    erase_unused(y)
    return True


def with_norm(product: Product) -> Product:
    """The same product, with the last steps that `fold_norm` wrote in its epilogue."""
    folded = before_reshapes(product.a)
    if folded.target is not CAST or SCALES_ROWS not in folded.args[0].meta:
        return product
    scaled, r = folded.args[0].args
    mean, epsilon = r.args[0].args
    unsqueezed, width = mean.args
    if product.a is not folded:
        with folded.graph.inserting_before(product.node):
            scaled = append(product.a, aten.reshape.default, scaled, product.a.args[1])
    return dataclasses.replace(
        product, a=scaled, norm=Norm(folded, unsqueezed.args[0], width, epsilon)
    )
