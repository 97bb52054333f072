"""PyTorch's products as calls of tilewright.matmul. `keywords` are that function's options."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._core import matmul

DTYPE_NAMES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.int8: "s8",
    torch.int32: "s32",
}
HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float64, torch.float32, *HALVES)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
HOPPER = (9, 0)
# PyTorch's block scales are for this much of K, and for this many lines of a factor or for one.
BLOCK = 128
_AMPERE = (8, 0)
_FIRST_WITH_FP8 = (8, 9)


def capability(device: torch.device) -> tuple[int, ...]:
    """An NVIDIA GPU's compute capability. Any other device's is less than all of those."""
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return tuple(torch.cuda.get_device_capability(device)) if is_nvidia else ()


def can_multiply(dtype: torch.dtype, device: torch.device) -> bool:
    oldest = _FIRST_WITH_FP8 if dtype in FP8 else _AMPERE
    return device.type == "cpu" or capability(device) >= oldest


def uses_tf32(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether PyTorch's settings allow TF32. The older switches all show in this one."""
    is_f32_on_gpu = dtype == torch.float32 and device.type == "cuda"
    return bool(is_f32_on_gpu and torch.backends.cuda.matmul.fp32_precision == "tf32")


def autocast_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a product would read `x`."""
    device = x.device.type
    is_eligible = x.dtype in (torch.float32, *HALVES) and device in ("cpu", "cuda")
    is_cast = is_eligible and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_cast else x.dtype


def settings(dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    """The options that PyTorch's global settings call for."""
    if device.type == "cpu":
        return {"threads": torch.get_num_threads()}
    return {"precision": "tf32"} if uses_tf32(dtype, device) else {}


def product(a: Tensor, b: Any, epilogue: str | None = None, **keywords: Any) -> Any:
    return matmul(a, b, epilogue, **settings(a.dtype, a.device) | keywords)


def _addend(c: Tensor) -> tuple[str, Tensor]:
    """How an epilogue reads `c`. A value for each column is cheaper than one for each element."""
    if c.dim() == 2 and c.shape[0] > 0 and (c.shape[0] == 1 or c.stride(0) == 0):
        c = c[0]
    return "c[n]" if c.dim() == 1 else "c[m,n]", c


def add_product(
    c: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float, **keywords: Any
) -> Tensor:
    term, c = _addend(c)
    if alpha == 1 and beta == 1:
        return product(a, b, f"acc + {term}", c=c, **keywords)
    epilogue = f"scale_or_zero(alpha, acc) + scale_or_zero(beta, {term})"
    return product(a, b, epilogue, c=c, alpha=alpha, beta=beta, **keywords)


def activated_product(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: str, saves: bool
) -> Any:
    """With `saves`, the activation's input follows the result."""
    linear, operands = "acc", {}
    if bias is not None:
        term, operands["c"] = _addend(bias)
        linear = f"acc + {term}"
    epilogue = f"pre[m,n] = {linear}; {activation}(pre)" if saves else f"{activation}({linear})"
    return product(a, b, epilogue, **operands)


def takes_scales(
    result: tuple[int, ...], a_shape: tuple[int, ...], b_shape: tuple[int, ...]
) -> bool:
    """Whether scales of these shapes apply to whole tensors, rows or columns, and not to blocks."""
    m, n = result
    single = ((), (1,), (1, 1))
    return tuple(a_shape) in (*single, (m, 1)) and tuple(b_shape) in (*single, (1, n))


def block_count(size: int, side: int) -> int:
    return (size + side - 1) // side


def block_shapes(a: Sequence[int], b: Sequence[int], sides: tuple[int, int]) -> list[Any]:
    """The shapes of the scales of factors with these shapes."""
    count = block_count(a[1], BLOCK)
    return [(block_count(a[0], sides[0]), count), (count, block_count(b[1], sides[1]))]


def block_sides(
    a: Sequence[int], b: Sequence[int], scale_a: Sequence[int], scale_b: Sequence[int]
) -> tuple[int, int] | None:
    """From shapes, the rows of A and the columns of B in a block. The order is PyTorch's."""
    recipes = (1, BLOCK), (1, 1), (BLOCK, 1)
    shapes = [tuple(scale_a), tuple(scale_b)]
    return next((sides for sides in recipes if block_shapes(a, b, sides) == shapes), None)


def stated_blocks(rows: int, columns: int) -> dict[str, Any]:
    return {"a_block": (rows, BLOCK), "b_block": (BLOCK, columns)}


def scaled_product(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    **keywords: Any,
) -> Tensor:
    if not takes_scales((a.shape[0], b.shape[1]), scale_a.shape, scale_b.shape):
        sides = block_sides(a.shape, b.shape, scale_a.shape, scale_b.shape)
        assert sides is not None
        epilogue = "acc"
        keywords |= {"a_scale": scale_a, "b_scale": scale_b, **stated_blocks(*sides)}
    else:
        row = "sa" if scale_a.numel() == 1 else "sa[m]"
        column = "sb" if scale_b.numel() == 1 else "sb[n]"
        epilogue = f"acc * {row} * {column}"
        keywords |= {"sa": scale_a.reshape(-1), "sb": scale_b.reshape(-1)}
    if bias is not None:
        epilogue += " + c[n]"
        keywords["c"] = bias.reshape(-1)
    return product(a, b, epilogue, **keywords)
