"""Turns each product, and the pointwise operations worth taking, into one call."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from tilewright.torch import _costs
from tilewright.torch._calls import (
    DTYPE_NAMES,
    HOPPER,
    capability,
    settings,
    stated_blocks,
    uses_tf32,
)
from tilewright.torch._log import log
from tilewright.torch._lowering import FUSED
from tilewright.torch._narrowing import narrowed
from tilewright.torch._nodes import (
    RESHAPES,
    DeclinedError,
    aten,
    before_reshapes,
    erase_unused,
    example,
    insert,
    is_row_major,
    readers,
    same_sizes,
)
from tilewright.torch._norms import with_norm
from tilewright.torch._private import example_size
from tilewright.torch._products import READERS, Product, is_product, is_updated, read_product
from tilewright.torch._region import Cut, Region
from tilewright.torch._repeats import is_pinned, number_values, pin, pin_node
from tilewright.torch._rewrites import PREFIX
from tilewright.torch._scales import BlockScale
from tilewright.torch._values import Operand, epilogue_text

# ---- Choosing ----


def _are_twins(first: Product, second: Product) -> bool:
    """Whether one call can compute both, as acc and acc2."""

    def traits(product: Product) -> tuple[Any, ...]:
        dtypes = example(product.b).dtype, example(product.node).dtype
        a = before_reshapes(product.a), product.norm
        blocks = product.blocks and (product.blocks[0], product.blocks[1].side)
        return (
            a,
            product.update,
            product.offsets,
            product.form,
            blocks,
            dtypes,
            product.fast_accum,
            product.is_ours,
        )

    b, b2 = example(first.b), example(second.b)
    has_shapes = same_sizes(example(first.a).shape, example(second.a).shape)
    has_layout = same_sizes(b.shape, b2.shape) and same_sizes(b.stride(), b2.stride())
    return traits(first) == traits(second) and has_shapes and has_layout


def _gated_regions(product: Product, positions: dict[Node, int]) -> Iterator[Region]:
    source = product.norm.result if product.norm else before_reshapes(product.a)
    for node in () if product.update else dict.fromkeys(readers(source)):
        if node.target in READERS and positions.get(node, 0) > 0 and not is_updated(node):
            try:
                other = with_norm(read_product(node))
                if _are_twins(product, other):
                    yield Region([product, other], positions)
            except DeclinedError:
                continue


def _best_cut(region: Region) -> tuple[Cut, float] | None:
    """The cheapest cut, or the largest of equals, and what it saves over the bare products."""
    cuts = [cut for cut in region.cuts() if region.joins_products(cut)]
    if not cuts:
        return None
    best = min(cuts, key=lambda cut: (_costs.cost(region, cut), -len(cut.nodes)))
    bare = region.cut(region.seeds)
    return best, _costs.cost(region, bare) - _costs.cost(region, best) if bare else 0


def _choose_region(
    product: Product, positions: dict[Node, int], always: bool
) -> tuple[Region, Cut]:
    reason = "nothing reads it"
    for region in (*_gated_regions(product, positions), Region([product], positions)):
        cut, saving = _best_cut(region) or (None, 0)
        if cut is None or saving < 0:
            continue
        if always or product.is_ours or not _costs.is_slower(region, saving):
            return region, cut
        reason = "PyTorch's own product should be faster"
    raise DeclinedError(reason)


def takes_all(options: dict[str, Any]) -> bool:
    """`options`, here and below, are tilewright.matmul's, and "always"."""
    return any(map(options.get, ("always", "batch_invariant", "schedule")))


def choose(
    product: Product, positions: dict[Node, int], options: dict[str, Any]
) -> tuple[Region, Cut]:
    product = with_norm(product)
    a = example(product.a)
    # Split products outrun PyTorch's f32, and their main loop is long enough to hide any epilogue.
    can_split = a.dtype == torch.float32 and capability(a.device) == HOPPER
    always = takes_all(options) or (can_split and "precision" in options)
    # The other computation of a pinned product may have only the wide factors.
    narrow = product if is_pinned(product.node) else narrowed(product)
    if narrow is not product:
        # Any of our 16-bit kernels outruns true f32.
        always = always or not uses_tf32(a.dtype, a.device)
    return _choose_region(narrow, positions, always)


# ---- Rewriting ----


def _shaped_operand(product: Product, operand: Operand) -> Node:
    """The operand with the dimensions that its indices call for."""
    if not operand.indices:
        return operand.node
    batch = product.offsets or product.a, 0
    rows, columns = (
        (product.a, example(product.a).dim() - 2),
        (product.b, len(product.b_shape) - 1),
    )
    if product.ragged == "n":
        rows, columns = columns, rows
    axes = [batch] * operand.by_batch + [rows] * operand.by_row + [columns] * operand.by_column
    shape = [(product.b_shape if x is product.b else example(x).shape)[i] for x, i in axes]
    # A value for each batch entry passes as one for each row or column, which broadcasts.
    tail = []
    is_short = example_size(example(operand.node).numel(), 0) == example_size(shape[0], 1)
    if operand.by_batch and not operand.by_row and (is_short or not operand.by_column):
        axes, shape, tail = axes[:1], shape[:1], [1]
    if same_sizes(example(operand.node).shape, shape + tail):
        return operand.node
    sizes = [
        size if isinstance(size, int) else insert(product.node, aten.sym_size.int, axis, size)
        for size, axis in zip(shape, axes, strict=True)
    ]
    value = example(operand.node).reshape(shape + tail)
    return insert(product.node, aten.reshape.default, (operand.node, sizes + tail), value)


def _shaped_scale(like: Node, scale: BlockScale, k_axis: int) -> Node:
    """A view of a block scale in its factor's order, with no padding."""
    node = scale.node
    if scale.used is not None:
        slicing = scale.k_axis, 0, scale.used
        value = aten.slice.Tensor(example(node), *slicing)
        node = insert(like, aten.slice.Tensor, (node, *slicing), value)
    if scale.k_axis != k_axis:
        node = insert(like, aten.permute.default, (node, [1, 0]), example(node).T)
    return node


def _erase_unused(graph: Graph, region: Region) -> None:
    removable = {*region.members, *region.feeders}
    waiting = list(region.members)
    while waiting:
        node = waiting.pop()
        if node in removable and not node.users:
            waiting += node.all_input_nodes
            removable.remove(node)
            graph.erase_node(node)


def _rewrite(
    graph: Graph, region: Region, cut: Cut, epilogue: str, options: dict[str, Any]
) -> None:
    product = region.products[0]
    following = cut.anchor.next
    # Views of the old examples keep what later passes know of aliasing true.
    sums = [region.row_sums(node) for node in cut.outputs]
    shape = region.result.shape
    values = [
        example(total).view(shape[:-1]) if total else example(node).view(shape)
        for node, total in zip(cut.outputs, sums, strict=True)
    ]
    with graph.inserting_before(following):
        operands = [_shaped_operand(product, operand) for operand in cut.operands]
        factors = [each.b for each in region.products]
        dtypes = [DTYPE_NAMES[value.dtype] for value in values]
        arguments = product.a, factors, operands, epilogue, dtypes, repr(options)
        last_arguments = product.offsets, not is_row_major(values[0]), list(product.form)
        scales = [_shaped_scale(product.node, x, 1) for x in product.blocks[:1]]
        for each in region.products:
            scales += [_shaped_scale(product.node, x, 0) for x in each.blocks[1:]]
        lists: tuple[list[Node], ...] = scales, list(product.update), []
        last = call = insert(product.node, FUSED, (*arguments, *lists, *last_arguments), values)
        if is_pinned(product.node):
            pin_node(call)
        for index, (node, total) in enumerate(zip(cut.outputs, sums, strict=True)):
            last = insert(node, operator.getitem, (call, index), values[index])
            if (sizes := region.shapes[node]) is not None:
                reshaping = last, sizes[:-1] if total else sizes
                last = insert(node, aten.reshape.default, reshaping, example(total or node))
            (total or node).replace_all_uses_with(last)
    for total in filter(None, sums):
        graph.erase_node(total)
    # A reshape of an output may have stood before the call.
    for node in region.members_before(cut.anchor):
        if node.target in RESHAPES and before_reshapes(node).args[:1] == (call,):
            last.append(node)
            last = node
    updated = product.node.args[:1] if product.update else ()
    _erase_unused(graph, region)
    for node in updated:
        erase_unused(node)


def _report(region: Region, cut: Cut, epilogue: str) -> None:
    a, b = example(region.products[0].a), region.products[0].b_shape
    names = " and ".join(product.node.name for product in region.products)
    log.info("fused %s, %s @ %s, %s: %s", names, tuple(a.shape), b, a.dtype, epilogue)
    for node in dict.fromkeys(x for y in cut.outputs for x in region.outside_users(y, cut.nodes)):
        reason = region.refusals.get(node)
        if node in region.members:
            reason = "it is no cheaper in the epilogue, or its result cannot be stored there"
        if reason:
            log.info("  %s stays with Inductor: %s", node.name, reason)


def fuse(region: Region, cut: Cut, options: dict[str, Any]) -> None:
    product = region.products[0]
    a = example(product.a)
    own = settings(a.dtype, a.device) | ({"fast_accum": True} if product.fast_accum else {})
    if product.blocks:
        own |= stated_blocks(*(scale.side for scale in product.blocks))
    own |= {
        name: value
        for name, value in options.items()
        if name != "always" and not name.startswith(PREFIX)
    }
    outputs = cut.outputs.items()
    epilogue = epilogue_text(
        [(y, None if region.row_sums(x) else example(x).dtype) for x, y in outputs]
    )
    _report(region, cut, epilogue)
    _rewrite(product.node.graph, region, cut, epilogue, own)


def products_of(graph: Graph) -> Iterator[Node]:
    """Pins what the graph repeats, then yields each product that no call has taken meanwhile."""
    number_values(graph)
    pin(graph)
    return (
        node
        for node in list(filter(is_product, graph.nodes))
        if node.users and not is_updated(node)
    )
