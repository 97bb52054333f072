"""Estimates what a fusion costs or saves, so that what would be slower stays with Inductor.

The unit is the time of one byte of memory traffic, for each element of the product. The constants
are rough figures from an H100's peak rates, and stand for other devices too.
"""

import math

import torch
from torch.fx import Node

from tilewright.torch._calls import HOPPER, capability, uses_tf32
from tilewright.torch._nodes import (
    aten,
    before_reshapes,
    example,
    is_pointwise,
    is_view,
    readers,
    same_size,
)
from tilewright.torch._private import example_size
from tilewright.torch._products import READERS, Product
from tilewright.torch._region import SCALES_ROWS, Cut, Region
from tilewright.torch._values import CASTS, reachable

_SM_BYTES_PER_CLOCK = 13
_INSTRUCTION = 0.15
# The share of the main loop's time in which an epilogue can hide.
_HIDDEN_SHARE = 0.5
# A microsecond. A product that loses less wins it back on the host.
_NEGLIGIBLE_BYTES = 3e6
_TYPICAL_SIZE = 4096
_TMA_ALIGNMENT = 16

# GPU instructions where all outputs have 16 bits or fewer, and where one has more. This is a copy
# of the costs in src/expr/ops.h that are not 1.
_INSTRUCTIONS = {
    **dict.fromkeys(("acc", "acc2"), (0, 0)),
    **dict.fromkeys((*CASTS, "clamp", "scale_or_zero"), (2, 2)),
    **dict.fromkeys(("sqrt", "rsqrt"), (2, 25)),
    "/": (6, 12),
    "exp": (2, 40),
    "log": (2, 50),
    "tanh": (5, 60),
    "erf": (10, 70),
    "sigmoid": (4, 60),
    "silu": (5, 60),
    "gelu": (10, 80),
    "gelu_tanh": (8, 70),
}

# Speeds beside PyTorch's own product, where tilewright does not use the best matrix instructions.
_PORTABLE_SPEED = 0.8
_OUTCLASSED_SPEED = 0.25

_REDUCTIONS = (aten.sum, aten.mean, aten.amax, aten.amin, aten.var_mean, aten.var, aten.max)


def _main_loop(product: Product) -> float:
    a = example(product.a)
    if a.dtype.itemsize <= 2:
        multiplies_per_clock = 4096 // a.dtype.itemsize
    else:
        multiplies_per_clock = 1024 if uses_tf32(a.dtype, a.device) else 128
    depth = example_size(a.shape[-1], _TYPICAL_SIZE)
    if product.ragged == "k":
        depth //= example_size(example(product.node).shape[0], 1)
    return float(depth * _SM_BYTES_PER_CLOCK / multiplies_per_clock)


def _speed(product: Product) -> float:
    a, b = example(product.a), example(product.b)
    if not a.is_cuda:
        return 1
    has_grouped_kernel = a.dtype == torch.bfloat16 and capability(a.device)[0] in (9, 10)
    if product.ragged and not has_grouped_kernel:
        # PyTorch would copy the offsets to the host, and loop over the groups there.
        return 1
    is_tf32 = uses_tf32(a.dtype, a.device)
    if a.dtype.itemsize >= 4 and not is_tf32:
        return _PORTABLE_SPEED
    if capability(a.device) != HOPPER:
        return _OUTCLASSED_SPEED if capability(a.device)[0] in (10, 11) else _PORTABLE_SPEED
    # For TF32, wgmma needs K to be contiguous. cuBLAS has no better way with odd sizes.
    is_by_depth = same_size(a.stride(-1), 1) and same_size(b.stride(-2), 1)
    is_odd = any(example_size(size, 0) * 4 % _TMA_ALIGNMENT for size in b.shape[-2:])
    return _PORTABLE_SPEED if is_tf32 and not is_by_depth and not is_odd else 1


def is_as_fast(product: Product) -> bool:
    """Whether a product will be taken even if fusing saves nothing."""
    return product.is_ours or _speed(product) == 1


def _takes_registers(reader: Node, is_wide: bool) -> bool:
    """Whether Inductor would join this node to a pointwise kernel that feeds it.

    It would not store a value wider than the product for any kernel of its own, but recompute it.
    """
    if SCALES_ROWS in reader.meta:
        return False
    if is_wide:
        return reader.op != "output" and reader.target not in READERS
    if getattr(reader.target, "overloadpacket", None) not in _REDUCTIONS:
        return is_pointwise(reader) or "prepare_softmax" in str(reader.target)
    dimensions = reader.args[1] if len(reader.args) > 1 else None
    if not isinstance(dimensions, list | tuple) or not dimensions:
        return True
    return -1 in dimensions or example(reader.args[0]).dim() - 1 in dimensions


def _traffic(region: Region, cut: Cut) -> float:
    """Bytes that would not move if Inductor's next kernel came for free."""
    total = 0
    for node in (x for x in cut.outputs if not region.row_sums(x)):
        size = example(node).dtype.itemsize
        joins = [
            _takes_registers(reader, size > region.result.dtype.itemsize)
            for user in region.outside_users(node, cut.nodes)
            for reader in (readers(user) if is_view(user) else [user])
        ]
        # It is read again if any reader would have joined, and written in vain if all would.
        total += size * (any(joins) + all(joins))
    for operand in cut.operands:
        source = before_reshapes(operand.node)
        if operand.by_row and operand.by_column and is_pointwise(source):
            # Inductor has to store this for us, unless it is an activation that others read too.
            is_shared = any(x not in region.members for x in readers(source))
            if not is_shared or example(source).dtype != region.result.dtype:
                total += 2 * example(source).dtype.itemsize
    return total


def _exposed_arithmetic(region: Region, cut: Cut) -> float:
    if not region.result.is_cuda:
        return 0
    is_precise = region.result.dtype == torch.float64 or any(
        example(node).dtype.itemsize > 2 for node in cut.outputs
    )
    values = (value for value in reachable(cut.outputs.values()) if value.per_element)
    instructions = sum(_INSTRUCTIONS.get(value.op, (1, 1))[is_precise] for value in values)
    hidden = _HIDDEN_SHARE * sum(map(_main_loop, region.products))
    return max(instructions * _INSTRUCTION - hidden, 0)


def cost(region: Region, cut: Cut) -> float:
    """Only differences between the cuts of one region mean anything."""
    return _traffic(region, cut) + _exposed_arithmetic(region, cut)


def is_slower(region: Region, saving: float) -> bool:
    """Whether our main loop loses more than the fusion saves."""
    loss = sum(_main_loop(product) * (1 / _speed(product) - 1) for product in region.products)
    elements = math.prod(example_size(size, _TYPICAL_SIZE) for size in region.result.shape)
    return (loss - saving) * elements > _NEGLIGIBLE_BYTES
