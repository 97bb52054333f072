"""Gives a product the shape in which an epilogue can say what follows it. No sum changes."""

import operator
from collections.abc import Iterator

from torch.fx import Node

from tilewright.torch import _costs
from tilewright.torch._nodes import (
    RESHAPES_TO,
    DeclinedError,
    append,
    aten,
    before_reshapes,
    erase_unused,
    example,
    is_row_major,
    same_size,
    same_sizes,
)
from tilewright.torch._pointwise import RULES
from tilewright.torch._private import example_size, named_arguments
from tilewright.torch._products import Product, read_product
from tilewright.torch._region import MOST_NODES
from tilewright.torch._repeats import is_pinned

_TILE_ROWS = 128
_MOST_WASTE = 1.1


def skip_permutation(node: Node) -> bool:
    """`einsum` permutes dimensions of 1 after its product, which is only a reshape."""
    if node.target is not aten.permute.default or node.args[0].target not in RESHAPES_TO:
        return False
    view, order = node.args
    if before_reshapes(view).target is not aten.bmm.default:
        return False
    moved = [axis % len(order) for axis in order if not same_size(example(view).shape[axis], 1)]
    if moved != sorted(moved):
        return False
    with node.graph.inserting_before(node):
        shape = [view.args[1][axis] for axis in order]
        node.replace_all_uses_with(append(node, aten.reshape.default, view.args[0], shape))
    erase_unused(node)
    return True


def _steps_after(node: Node) -> Iterator[Node]:
    """The pointwise operations of the same shape that follow a node."""
    found = [node]
    for step in found:
        for user in step.users:
            is_new = user.target in RULES and user not in found and len(found) < MOST_NODES
            if is_new and same_sizes(example(user).shape, example(node).shape):
                found.append(user)
                yield user


def _whole_view(node: Node) -> Node | None:
    """A plain product in the shape that the program sees, with the same columns."""
    if node.target not in (aten.mm.default, aten.addmm.default) or is_pinned(node):
        return None
    view = next(iter(node.users))
    if len(node.users) > 1 or view.target not in RESHAPES_TO:
        return node
    return view if same_sizes(example(view).shape[-1:], example(node).shape[-1:]) else None


def _read(node: Node, takes_all: bool) -> Product:
    product = read_product(node)
    if product.addend is not None and not same_sizes(
        example(product.addend).shape, product.b_shape[1:]
    ):
        raise DeclinedError("it adds more than a bias")
    if not takes_all and not _costs.is_as_fast(product):
        raise DeclinedError("PyTorch's own product should be faster")
    return product


def _columns(part: Node, view: Node) -> tuple[int, int] | None:
    """Those of `view` that a slice, or a piece of a split, takes."""
    width, last = example(view).shape[-1], (-1, example(view).dim() - 1)
    if part.target is aten.slice.Tensor:
        _, axis, start, end, step = named_arguments(part).values()
        if axis in last and step == 1 and not any(isinstance(x, Node) for x in (start, end)):
            return slice(start, end).indices(width)[:2]
    elif part.target is operator.getitem and part.args[0].args[2:] in ((last[0],), (last[1],)):
        sizes = [piece.shape[-1] for piece in part.args[0].meta["val"]]
        return sum(sizes[: part.args[1]]), sum(sizes[: part.args[1] + 1])
    return None


def split_gate(node: Node, takes_all: bool) -> bool:
    """Halves of one product that meet in a gate become two, which a call takes as acc and acc2."""
    view = _whole_view(node)
    if view is None or not isinstance(width := example(view).shape[-1], int):
        return False
    splits = (aten.split.Tensor, aten.split_with_sizes.default)
    parts = [x for user in view.users for x in (user.users if user.target in splits else [user])]
    halves = {_columns(part, view): part for part in parts}
    if len(parts) != 2 or width % 2 or halves.keys() != {(0, width // 2), (width // 2, width)}:
        return False
    if {*_steps_after(parts[0])}.isdisjoint(_steps_after(parts[1])):
        return False
    if not all(user.target in RULES for part in parts for user in part.users):
        raise DeclinedError("a half is also stored")
    product = _read(node, takes_all)
    with node.graph.inserting_before(view.next):
        for columns, part in halves.items():
            assert columns is not None
            factors = [product.a, append(node, aten.slice.Tensor, product.b, 1, *columns)]
            if product.addend is not None:
                factors.insert(0, append(node, aten.slice.Tensor, product.addend, 0, *columns))
            half = append(node, node.target, *factors, **node.kwargs)
            if view is not node:
                half = append(node, aten.reshape.default, half, [*view.args[1][:-1], width // 2])
            part.replace_all_uses_with(half)
    for part in parts:
        erase_unused(part)
    return True


def batch_by_sample(node: Node, takes_all: bool) -> bool:
    """An operand with one row for each sample, or for each position, varies along only part of M.

    With the samples as a batch that shares B, it is `[n]` for each entry, or `[m,n]` for all.
    """
    view = _whole_view(node)
    if view is None or example(view).dim() != 3 or not is_row_major(example(view)):
        return False
    samples, length, _ = example(view).shape
    operands = (example(x).shape for step in _steps_after(view) for x in step.all_input_nodes)
    parts = [[samples, 1], [1, length]]
    if (
        same_size(samples, 1)
        or same_size(length, 1)
        or not any(
            same_sizes([1, 1, 1, *shape][-3:-1], part) for shape in operands for part in parts
        )
    ):
        return False
    rows = example_size(length, 1)
    if not takes_all and -rows % _TILE_ROWS > (_MOST_WASTE - 1) * rows:
        raise DeclinedError("each sample would leave much of a tile empty")
    product = _read(node, takes_all)
    with node.graph.inserting_before(view):
        depth = example(product.a).shape[1]
        if not isinstance(depth, int):
            depth = append(node, aten.sym_size.int, product.a, 1)
        a = append(node, aten.reshape.default, product.a, [*view.args[1][:2], depth])
        count = samples if isinstance(samples, int) else append(node, aten.sym_size.int, a, 0)
        factors = [a, append(node, aten.expand.default, product.b, [count, -1, -1])]
        if product.addend is None:
            batched = append(node, aten.bmm.default, *factors)
        else:
            batched = append(node, aten.baddbmm.default, product.addend, *factors, **node.kwargs)
    view.replace_all_uses_with(batched)
    erase_unused(view)
    return True
