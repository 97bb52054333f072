"""Reads the scales of PyTorch's fp8 products, which each operator lays out in its own way.

A scale that is the same all along K multiplies the sum, so it joins the epilogue. Any other is a
block scale, which the library applies inside the product.
"""

from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.nn.functional import ScalingType

from tilewright.torch._calls import BLOCK, block_count, block_sides
from tilewright.torch._nodes import DeclinedError, example, same_size, same_sizes
from tilewright.torch._private import example_size
from tilewright.torch._values import Operand

_TENSOR, _ROWS = ScalingType.TensorWise.value, ScalingType.RowWise.value
_SIDES = {ScalingType.BlockWise1x128.value: 1, ScalingType.BlockWise128x128.value: BLOCK}
# F.scaled_mm pads the count of square blocks along K to a multiple of this.
_PADDING = 4
# Stands for a size that depends on data. Only a scale for each line then fits.
_UNKNOWN_SIZE = 4096


class BlockScale(NamedTuple):
    """A scale for each `side` lines of a factor, and each BLOCK of K."""

    node: Node
    side: int
    k_axis: int
    used: int | None = None  # the blocks along K, if padding follows them


Scales = tuple[tuple[Node | Operand, ...], tuple[BlockScale, ...]]


def _traced(shape: Any) -> tuple[int, ...]:
    """Sizes as traced. The library checks the blocks that we state, so a wrong guess is no risk."""
    return tuple(example_size(size, _UNKNOWN_SIZE) for size in shape)


def _check_f32(*scales: Node) -> None:
    for scale in scales:
        if example(scale).dtype != torch.float32:
            raise DeclinedError(f"its scales are {example(scale).dtype}")


def _are_whole(a: Node, b: Node, scale_a: Node, scale_b: Node) -> bool:
    wholes = (scale_a, (example(a).shape[0], 1)), (scale_b, (1, example(b).shape[1]))
    return all(
        same_size(example(x).numel(), 1) or same_sizes(example(x).shape, shape)
        for x, shape in wholes
    )


def by_shape(a: Node, b: Node, scale_a: Node, scale_b: Node) -> Scales:
    """As torch._scaled_mm takes them, each in its factor's order."""
    _check_f32(scale_a, scale_b)
    if _are_whole(a, b, scale_a, scale_b):
        return (scale_a, scale_b), ()
    sides = block_sides(*(_traced(example(x).shape) for x in (a, b, scale_a, scale_b)))
    if sides is None:
        raise DeclinedError("its scales fit no recipe")
    return (), (BlockScale(scale_a, sides[0], 1), BlockScale(scale_b, sides[1], 0))


def _recipes(named: dict[str, Any]) -> tuple[list[int], list[Node]]:
    if any(len(named[f"recipe_{x}"]) != 1 or any(named[f"swizzle_{x}"]) for x in "ab"):
        raise DeclinedError("its scales are swizzled, or come in two levels")
    if [dimension % 2 for dimension in named["contraction_dim"]] not in ([], [1, 0]):
        raise DeclinedError("it contracts other dimensions than a matrix product does")
    scales = [named[f"scale_{x}"][0] for x in "ab"]
    _check_f32(*scales)
    return [named[f"recipe_{x}"][0] for x in "ab"], scales


def _block_by_recipe(scale: Node, side: int, lines: Any, k: Any) -> BlockScale:
    """Whichever the factor, K comes last for blocks of one line, and first for square ones."""
    traced_k, traced_lines = _traced([k, lines])
    count, across = block_count(traced_k, BLOCK), block_count(traced_lines, side)
    shape = (across, count) if side == 1 else (block_count(count, _PADDING) * _PADDING, across)
    if _traced(example(scale).shape) != shape:
        raise DeclinedError("its scales do not fit their recipe")
    if side == 1:
        return BlockScale(scale, side, 1)
    if not isinstance(k, int):
        raise DeclinedError("its K is dynamic, and so is the padding of its scales")
    return BlockScale(scale, side, 0, count if count % _PADDING else None)


def by_recipe(a: Node, b: Node, named: dict[str, Any]) -> Scales:
    """As F.scaled_mm takes them."""
    recipes, scales = _recipes(named)
    if all(x in (_TENSOR, _ROWS) for x in recipes) and _are_whole(a, b, *scales):
        return tuple(scales), ()
    if not all(x in _SIDES for x in recipes):
        raise DeclinedError("its scales fit no recipe that Hopper has")
    (m, k), n = example(a).shape, example(b).shape[1]
    sides = zip(scales, recipes, (m, n), strict=True)
    return (), tuple(_block_by_recipe(x, _SIDES[recipe], lines, k) for x, recipe, lines in sides)


def by_rows_of_groups(a: Node, b: Node, scale_a: Node, scale_b: Node) -> Scales:
    """As torch._scaled_grouped_mm takes them. Only the lines that offsets cut have one scale."""
    _check_f32(scale_a, scale_b)
    ranks = example(a).dim(), example(b).dim()
    if ranks == (3, 2):
        # Groups of columns run as the transposed product.
        return (Operand(scale_a, True, False, True), Operand(scale_b, False, True, False)), ()
    return (Operand(scale_a, ranks != (2, 3), True, False), Operand(scale_b, True, False, True)), ()


def by_recipe_of_groups(a: Node, b: Node, named: dict[str, Any]) -> Scales:
    """As F.scaled_grouped_mm takes them."""
    recipes, scales = _recipes(named)
    if recipes == [_ROWS, _ROWS]:
        return by_rows_of_groups(a, b, *scales)
    if recipes != [_TENSOR, _TENSOR]:
        raise DeclinedError("each group packs its block scales apart")
    # One value for each group broadcasts along the columns.
    varies = [not same_size(example(x).numel(), 1) for x in scales]
    return tuple(Operand(x, each, False, each) for x, each in zip(scales, varies, strict=True)), ()
