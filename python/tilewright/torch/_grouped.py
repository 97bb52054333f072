"""Defines torch.ops.tilewright.grouped_mm: its checks, its kernel and its vmap rule."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentTypeError, ArgumentValueError
from tilewright.torch._calls import product
from tilewright.torch._operators import Dims, Shape, check_devices, define, library, result_dtype

_ROW_ALIGNMENT = 16


def cut_dimension(a_rank: int, b_rank: int) -> str | None:
    """Which size the offsets cut into groups, for factors of these ranks."""
    return {(2, 3): "m", (3, 2): "n", (2, 2): "k"}.get((a_rank, b_rank))


def shape_of_product(a: Sequence[Any], b: Sequence[Any], offsets: Sequence[Any] | None) -> Shape:
    """From the arguments' shapes. Of a grouped product's forms, only ragged K has a batch."""
    if offsets is None:
        return (*a[:-1], b[-1])
    return (offsets[0], a[-2], b[-1]) if len(a) == len(b) else (a[-2], b[-1])


def _result_shape(a: Tensor, b: Tensor, offs: Tensor | None) -> Shape:
    shapes = f"{tuple(a.shape)} and {tuple(b.shape)}"
    if a.dim() not in (2, 3) or b.dim() not in (2, 3):
        raise ArgumentValueError(f"each factor must have 2 or 3 dimensions, not shapes {shapes}")
    cut = cut_dimension(a.dim(), b.dim())
    if a.shape[-1] != b.shape[-2] or (cut is None and a.shape[0] != b.shape[0]):
        raise ArgumentValueError(f"shapes {shapes} cannot be multiplied")
    if (cut is None) != (offs is None):
        raise ArgumentValueError(
            f"'offs' must be given just when a factor has 2 dimensions; the shapes are {shapes}"
        )
    check_devices(a, b, offs)
    if offs is None:
        return shape_of_product(a.shape, b.shape, None)
    if offs.dtype not in (torch.int32, torch.int64):
        raise ArgumentTypeError(f"'offs' must be int32 or int64, not {offs.dtype}")
    counts = [x.shape[0] for x in (a, b) if x.dim() == 3]
    if offs.dim() != 1 or offs.shape[0] == 0 or any(x != offs.shape[0] for x in counts):
        raise ArgumentValueError(
            f"'offs' must hold the end of each group, with no 0 before them, for one group or "
            f"more; it has shape {tuple(offs.shape)}, and the factors have {shapes}"
        )
    return shape_of_product(a.shape, b.shape, offs.shape)


def padded_empty(like: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    """PyTorch pads the rows of its grouped product's result, and that product takes no others."""
    step = _ROW_ALIGNMENT // dtype.itemsize
    padded = (*shape[:-1], (shape[-1] + step - 1) // step * step)
    strides = [math.prod(padded[i + 1 :]) for i in range(len(shape))]
    return like.new_empty_strided(shape, strides, dtype=dtype)


def write_into(
    a: Tensor, b: Tensor, *arguments: Any, call: Callable[..., Any], out: Tensor, **keywords: Any
) -> Tensor:
    """Make `call`, which is like tilewright.matmul, fill `out` with any form of grouped product."""
    cut = cut_dimension(a.dim(), b.dim())
    if cut in ("m", "n"):
        # The library clears what lies past the last end only in outputs that it allocates.
        out.zero_()
    if cut == "n":
        call(b.mT, a.mT, *arguments, out=out.mT, **keywords)
    else:
        call(a, b, *arguments, out=out, **keywords)
    return out


def _grouped_mm(
    is_fake: bool,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    shape, dtype = _result_shape(a, b, offs), result_dtype(a, b, out_dtype)
    if is_fake:
        return padded_empty(a, shape, dtype)
    if shape[-1] * dtype.itemsize % _ROW_ALIGNMENT or cut_dimension(a.dim(), b.dim()) == "n":
        return write_into(a, b, call=product, out=padded_empty(a, shape, dtype), offsets=offs)
    return product(a, b, offsets=offs, out_dtype=dtype)


GROUPED_MM = define(
    "grouped_mm(Tensor input, Tensor mat2, Tensor? offs=None, ScalarType? out_dtype=None) "
    "-> Tensor",
    _grouped_mm,
)


def _map(
    info: Any, dims: Dims, a: Tensor, b: Tensor, offs: Any = None, *options: Any
) -> tuple[Tensor, int]:
    """Samples of one factor alone become more rows or columns. Others need a product each."""
    count = info.batch_size
    dims = (*dims, None)[:3]
    mapped = [index for index, dim in enumerate(dims) if dim is not None]
    if mapped not in ([0], [1]):
        samples = [
            [x] * count if dim is None else x.unbind(dim)
            for x, dim in zip((a, b, offs), dims, strict=True)
        ]
        return torch.stack([GROUPED_MM(*x, *options) for x in zip(*samples, strict=True)]), 0
    # The samples of a row or column lie side by side, which keeps each group in one piece.
    (side,) = mapped
    axis = side - 2
    factors = [a, b]
    spread = factors[side].movedim(dims[side], axis)
    factors[side] = spread.flatten(axis - 1, axis)
    if cut_dimension(*(x.dim() for x in factors)) == "mn"[side]:
        offs = offs * count
    result = GROUPED_MM(*factors, offs, *options).unflatten(axis, (spread.shape[axis - 1], count))
    return result, result.dim() + axis


torch.library.register_vmap(GROUPED_MM, _map, lib=library)
