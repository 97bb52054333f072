"""Turns the convolution that cuts an image into patches into a product.

Where the stride is the kernel's size, each input element belongs to one window. So one copy makes
the windows rows of a matrix. cuDNN is many times slower on so few channels.
"""

from typing import Any

import torch
from torch.fx import Node

from tilewright.torch._calls import FLOATS
from tilewright.torch._dynamo import arguments_of, replace, traced
from tilewright.torch._nodes import DeclinedError
from tilewright.torch._private import statically_known_true

_CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)
_PARAMETERS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_PLAIN = {"padding": 0, "dilation": 1, "groups": 1}
# With more, a convolution's own loads are as good as a product's, and it needs no copy.
_MOST_CHANNELS = 16


def _as_product(x: Any, weight: Any, bias: Any, kernel: list[int], is_whole: list[bool]) -> Any:
    rank = len(kernel)
    for axis, side in reversed(list(enumerate(kernel, 2))):
        if not is_whole[axis - 2]:
            x = x.narrow(axis, 0, x.size(axis) // side * side)
        x = x.unflatten(axis, (x.size(axis) // side, side))
    places = range(2, 2 + 2 * rank, 2)
    rows = x.permute(0, *places, 1, *(axis + 1 for axis in places)).flatten(rank + 1)
    return torch.nn.functional.linear(rows, weight.flatten(1), bias).movedim(-1, 1)


def multiply_patches(node: Node) -> bool:
    if node.target not in _CONVOLUTIONS or traced(node) is None:
        return False
    named = arguments_of(node, _PARAMETERS)
    x, weight = traced(named["input"]), traced(named["weight"])
    channels, *kernel = weight.shape[1:]

    def setting(name: str, default: int) -> list[Any]:
        given = named.get(name, default)
        if not isinstance(given, list | tuple):
            given = [default if given == "valid" else given]
        return list(given) * (len(kernel) // len(given))

    if not all(type(size) is int for size in (channels, *kernel)) or max(kernel) == 1:
        return False
    is_plain = all({*setting(name, default)} == {default} for name, default in _PLAIN.items())
    if setting("stride", 1) != kernel or not is_plain:
        return False
    if x.dim() != weight.dim() or x.dtype not in FLOATS:
        return False
    if channels > _MOST_CHANNELS:
        raise DeclinedError(f"it has over {_MOST_CHANNELS} channels")
    if traced(node).dtype == torch.float32 and not x.is_cpu:
        raise DeclinedError("convolutions have their own setting for TF32")
    sides = zip(x.shape[2:], kernel, strict=True)
    is_whole = [statically_known_true(size % side == 0) for size, side in sides]
    tensors = {"x": named["input"], "weight": named["weight"], "bias": named.get("bias")}
    replace(node, _as_product, **tensors, kernel=kernel, is_whole=is_whole)
    return True
