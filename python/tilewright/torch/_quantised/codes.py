"""A quantised weight between a checkpoint and the packer: whole codes, in ordinary tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright._errors import ArgumentValueError

# The saved form numbers the formats in this order.
CODE_DTYPES = {
    "u4": torch.uint8,
    "e2m1": torch.uint8,
    "s8": torch.int8,
    "e4m3": torch.float8_e4m3fn,
}
# In the MX formats, this many weights along K share a scale.
MX_BLOCK = 32


class Codes(NamedTuple):
    """Row order[k] of the weights is (codes[k] - zero) * scale * gain, as `pack` reads blocks."""

    format: str
    codes: Tensor  # (K, N), and like all that follows, perhaps with a leading G
    scale: Tensor
    zero: Any = 0  # a number, or a tensor of the scale's shape
    gain: Tensor | None = None  # f32 (N)
    order: Tensor | None = None  # int64 (K)

    def columns(self, which: slice) -> "Codes":
        """For a weight with a scale for each column, and no other tensor."""
        return self._replace(codes=self.codes[..., which], scale=self.scale[..., which])


def fields(words: Tensor, bits: int, dimension: int) -> Tensor:
    """Spreads each word along a dimension, into a byte for each field, the lowest first."""
    spread = words.movedim(dimension, -1).unsqueeze(-1).contiguous().view(torch.uint8).flatten(-2)
    if bits == 4:
        spread = torch.stack([spread & 15, spread >> 4], -1).flatten(-2)
    return spread.movedim(-1, dimension)


def _kind(each: Codes) -> tuple[Any, ...]:
    zero = each.zero.dtype if isinstance(each.zero, Tensor) else each.zero
    shapes = each.codes.shape, each.scale.shape
    return each.format, shapes, each.scale.dtype, zero, each.gain is None


def stacked(experts: Sequence[Codes]) -> Codes:
    first = experts[0]
    for number, each in enumerate(experts):
        if _kind(each) != _kind(first):
            raise ArgumentValueError(f"experts 0 and {number} differ in format or in shape")
    orders = [each.order for each in experts]
    if any(order is not None for order in orders):
        same = torch.arange(first.codes.shape[0], device=first.codes.device)
        experts = [x._replace(order=same) if x.order is None else x for x in experts]
    parts = zip(*experts, strict=True)
    return Codes(*(torch.stack(x) if isinstance(x[0], Tensor) else x[0] for x in parts))
