"""Has LoRA's update added inside the main product, so that no M by N tensor lies between them.

A sum that has both x @ W and s * (t @ B) among its terms gets addmm(x @ W, s * t, B) instead.
That only regroups the sum, and moves a factor that bf16's range has room for. The new node is
marked, so that both products become one call.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tilewright.torch import _costs
from tilewright.torch._calls import HALVES
from tilewright.torch._nodes import (
    CAST,
    RESHAPES_TO,
    DeclinedError,
    append,
    aten,
    erase_unused,
    example,
    readers,
    same_size,
    same_sizes,
    widens,
)
from tilewright.torch._private import example_size
from tilewright.torch._products import READERS, UPDATES, read_product
from tilewright.torch._region import window_from
from tilewright.torch._repeats import is_pinned

MOST_RANK = 64  # Beyond it, a product of its own is as quick.
_LARGEST_SCALE = 2**8
_WIDE_RANGES = (torch.bfloat16, torch.float32)


class _Term(NamedTuple):
    node: Node  # as the sum reads it
    source: Node
    scale: float


def _scale_of(node: Node) -> float | None:
    """The constant by which a node multiplies, if it may move past a product."""
    scale = node.args[1] if node.target in (aten.mul.Tensor, aten.mul.Scalar) else None
    if not isinstance(scale, int | float) or is_pinned(node):
        return None
    is_moderate = 1 / _LARGEST_SCALE <= abs(scale) <= _LARGEST_SCALE
    return scale if scale == 1 or (is_moderate and example(node).dtype in _WIDE_RANGES) else None


def _is_sum(node: Node) -> bool:
    if node.target is not aten.add.Tensor or node.kwargs or is_pinned(node):
        return False
    whole = example(node)
    return all(
        isinstance(x, Node)
        and isinstance(value := x.meta.get("val"), torch.Tensor)
        and value.dtype == whole.dtype
        and same_sizes(value.shape, whole.shape)
        for x in node.args
    )


def _term(node: Node) -> _Term:
    """Looks back through the steps that nothing else reads."""
    source, scale = node, 1.0
    while len(source.users) == 1 and source.op == "call_function":
        before: Any = source.args[0] if source.args else None
        if source.target is CAST and widens(before) and len(before.users) == 1:
            if example(before.args[0]).dtype != example(source).dtype:
                break
            before = before.args[0]
        elif source.target not in RESHAPES_TO:
            if (factor := _scale_of(source)) is None:
                break
            scale *= factor
        source = before
    return _Term(node, source, scale)


def _terms(total: Node) -> Iterator[_Term]:
    for node in total.args:
        if len(node.users) == 1 and _is_sum(node) and total.args[0] is not total.args[1]:
            yield from _terms(node)
        else:
            yield _term(node)


def _depth(term: _Term) -> int:
    """K, if the term is a product that only this sum reads, and else 0."""
    node = term.source
    is_own = node.target in READERS and len(node.users) == 1 and UPDATES not in node.meta
    if not is_own or example(node).dim() != 2:
        return 0
    return int(example_size(example(read_product(node).a).shape[-1], 0))


def _check(main: _Term, thin: _Term, total: Node, takes_all: bool) -> None:
    product = read_product(main.source)
    if example(total).dtype not in HALVES or example(product.a).dtype != example(total).dtype:
        raise DeclinedError("it is not all in 16 bits")
    is_scaled = main.scale != 1 or product.alpha != 1 or product.scales or product.blocks
    if is_scaled or product.activation or product.offsets:
        raise DeclinedError("the main product is scaled, activated or grouped")
    if any(is_pinned(x.source) or total not in window_from(x.source) for x in (main, thin)):
        raise DeclinedError("a product is computed twice, or lies far from the sum")
    if not takes_all and not _costs.is_as_fast(product):
        raise DeclinedError("PyTorch's own main product should be faster")


def _fold_update(total: Node, takes_all: bool) -> bool:
    terms = list(_terms(total)) if _is_sum(total) else []
    pairs = (
        (main, thin)
        for thin in terms
        if thin.source.target is aten.mm.default and 0 < _depth(thin) <= MOST_RANK
        for main in terms
        if _depth(main) > _depth(thin)
        and same_sizes(example(main.source).shape, example(thin.source).shape)
    )
    main, thin = next(pairs, (None, None))
    if main is None or thin is None:
        return False
    _check(main, thin, total, takes_all)
    u, v = thin.source.args
    reshapes = (x.node for x in (main, thin) if x.node.target in RESHAPES_TO)
    shape = next((x.args[1] for x in reshapes), list(example(total).shape))
    is_reshaped = not same_sizes(example(total).shape, example(main.source).shape)
    if is_reshaped and not all(isinstance(size, int | Node) for size in shape):
        raise DeclinedError("its shape is dynamic")
    with total.graph.inserting_before(total):
        u = u if thin.scale == 1 else append(thin.source, aten.mul.Tensor, u, thin.scale)
        result = append(main.source, aten.addmm.default, main.source, u, v)
        result.meta[UPDATES] = True
        result = append(total, aten.reshape.default, result, shape) if is_reshaped else result
        for term in terms:
            if term is not main and term is not thin:
                result = append(total, aten.add.Tensor, result, term.node)
    total.replace_all_uses_with(result)
    erase_unused(total)
    return True


def _move_scale(node: Node) -> bool:
    """In LoRA's backward pass, s * dy feeds only thin products, and can scale their results."""
    scale = _scale_of(node)
    products = list(readers(node)) if scale is not None else []
    size = example_size(example(node).numel(), 0) if products else 0
    if not products or len(set(products)) < len(products):
        return False
    for product in products:
        if product.target is not aten.mm.default or is_pinned(product):
            return False
        is_square = product.args[0] is product.args[1]
        if is_square or 4 * example_size(example(product).numel(), size) > size:
            return False
    source = node.args[0]
    is_alike = example(source).dtype == example(node).dtype and all(
        map(same_size, example(source).stride(), example(node).stride())
    )
    if not is_alike or not all(x in window_from(node) for x in products):
        return False
    node.replace_all_uses_with(source)
    erase_unused(node)
    for product in products:
        users = set(product.users)
        with product.graph.inserting_after(product):
            scaled = append(product, aten.mul.Tensor, product, scale)
        product.replace_all_uses_with(scaled, users.__contains__)
    return True


def rewrite(node: Node, takes_all: bool) -> bool:
    return _fold_update(node, takes_all) or _move_scale(node)
