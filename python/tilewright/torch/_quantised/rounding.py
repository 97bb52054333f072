"""Quantises weights to the nearest code, with no data to calibrate on."""

from collections.abc import Callable

import torch
from torch import Tensor

from tilewright.torch._quantised.codes import MX_BLOCK, Codes, stacked

_INT4_BLOCK = 128
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_E2M1_SIGN = 8
_E8M0_BIAS = 127


def _in_blocks(weight: Tensor, side: int) -> Tensor:
    """From (K, N) to (N, blocks, side), in f32, with zeros after the last weight."""
    padded = torch.nn.functional.pad(weight.mT.float(), (0, -weight.shape[0] % side))
    return padded.unflatten(1, (-1, side))


def _by_rows(blocks: Tensor, k: int | None = None) -> Tensor:
    return blocks.flatten(1)[:, :k].mT


def _step(size: Tensor) -> Tensor:
    """A bf16 scale has f32's range, and is exact beside activations of either 16-bit dtype."""
    return size.clamp(min=torch.finfo(torch.bfloat16).tiny).bfloat16()


def _int4(weight: Tensor) -> Codes:
    blocks = _in_blocks(weight, _INT4_BLOCK)
    low, high = blocks.aminmax(dim=2, keepdim=True)
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = _step(high / 15 - low / 15)
    zero = (-low / scale).round()
    codes = (blocks / scale).round_().add_(zero).clamp_(0, 15).byte()
    return Codes("u4", _by_rows(codes, weight.shape[0]), _by_rows(scale), _by_rows(zero.byte()))


def _by_columns(weight: Tensor, most: int) -> tuple[Tensor, Tensor]:
    scale = _step(weight.abs().amax(0, keepdim=True).float() / most)
    return (weight.float() / scale).clamp_(-most, most), scale


def _int8(weight: Tensor) -> Codes:
    values, scale = _by_columns(weight, 127)
    return Codes("s8", values.round_().to(torch.int8), scale)


def _fp8(weight: Tensor) -> Codes:
    values, scale = _by_columns(weight, 448)
    return Codes("e4m3", values.to(torch.float8_e4m3fn), scale)


def _mxfp4(weight: Tensor) -> Codes:
    """The scale is rounded up, so no weight is clipped."""
    blocks = _in_blocks(weight, MX_BLOCK)
    largest = blocks.abs().amax(2, keepdim=True)
    exponent = (largest / _E2M1[-1]).log2().ceil().clamp(1 - _E8M0_BIAS, _E8M0_BIAS)
    levels = blocks.new_tensor(_E2M1)
    sizes = (blocks.abs() / exponent.exp2()).contiguous()
    codes = torch.bucketize(sizes, (levels[1:] + levels[:-1]) / 2, out_int32=True).byte()
    codes += (blocks < 0).byte() * _E2M1_SIGN
    scale = (exponent + _E8M0_BIAS).byte().view(torch.float8_e8m0fnu)
    return Codes("e2m1", _by_rows(codes, weight.shape[0]), _by_rows(scale))


SCHEMES: dict[str, Callable[[Tensor], Codes]] = {
    "int4": _int4,
    "int8": _int8,
    "fp8": _fp8,
    "mxfp4": _mxfp4,
}


def rounded(weight: Tensor, scheme: str) -> Codes:
    """`weight` is (K, N) or (G, K, N). One expert at a time is held in f32."""
    if weight.dim() == 3:
        return stacked([rounded(each, scheme) for each in weight])
    return SCHEMES[scheme](weight.detach())
