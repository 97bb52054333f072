"""Defines the operators that multiply by packed weights.

An operator takes only tensors and numbers. So a packed weight is its bytes and its `form`, which
is its coding and then its shape. `gain` is an f32 factor for each column, of shape (N) or (G, N).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentTypeError, ArgumentValueError
from tilewright._packed import Packed
from tilewright.torch._calls import HALVES, product
from tilewright.torch._operators import check_devices, define


def as_packed(data: Any, form: Sequence[int]) -> Packed:
    return Packed(data, form[0], form[1:])


def _check_input(x: Tensor, width: int, *others: Tensor | None) -> None:
    if x.dim() != 2 or x.shape[1] != width:
        raise ArgumentValueError(f"the input's last size must be {width}, not {x.shape[-1]}")
    if x.dtype not in HALVES and (x.dtype != torch.float32 or x.is_cuda):
        raise ArgumentTypeError(
            f"a quantised layer takes float16 or bfloat16, or float32 on the CPU, "
            f"not {x.dtype} on {x.device}"
        )
    check_devices(x, *others)


def column_terms(acc: str, gain: Any, bias: Any, operands: dict[str, Any]) -> str:
    """The text of acc * gain + bias. Those that are not None join `operands`."""
    for operator, tensor in (("*", gain), ("+", bias)):
        if tensor is not None:
            name = f"x{len(operands)}"
            acc, operands[name] = f"{acc} {operator} {name}[n]", tensor
    return acc


def _packed_mm(
    is_fake: bool, a: Tensor, b: Tensor, form: list[int], gain: Any, offs: Any, bias: Any
) -> Tensor:
    _check_input(a, form[-2], b, gain, offs, bias)
    if is_fake:
        return a.new_empty((a.shape[0], form[-1]))
    operands: dict[str, Any] = {}
    epilogue = column_terms("acc", gain, bias, operands)
    return product(a, as_packed(b, form), epilogue, offsets=offs, **operands)


def _transposed_mm(
    is_fake: bool, a: Tensor, b: Tensor, form: list[int], gain: Any, offs: Any
) -> Tensor:
    """The scales would lie along the wrong side of this product, so it reads an unpacked copy."""
    _check_input(a, form[-1], b, gain, offs)
    if is_fake:
        return a.new_empty((a.shape[0], form[-2]))
    weights = as_packed(b, form).unpack(a.dtype)
    if gain is not None:
        weights.mul_(gain.unsqueeze(-2))
    return product(a, weights.mT, offsets=offs)


def _routed_mm(
    is_fake: bool,
    a: Tensor,
    b: list[Tensor],
    form: list[int],
    epilogue: str,
    operands: list[Tensor],
    offs: Tensor,
    rows: Tensor,
    scatters: bool,
    clears: bool,
) -> Tensor:
    """`rows` says where each row comes from, or where it goes if the product `scatters`."""
    _check_input(a, form[-2], *b, offs)
    out = (a.new_zeros if clears else a.new_empty)((rows.shape[0], form[-1]))
    if not is_fake:
        first, *rest = (as_packed(x, form) for x in b)
        keywords = {f"x{index}": x for index, x in enumerate(operands)}
        keywords["out_rows" if scatters else "rows"] = rows
        product(a, (first, *rest) if rest else first, epilogue, offsets=offs, out=out, **keywords)
    return out


_FACTORS = "Tensor a, Tensor b, int[] form, Tensor? gain, Tensor? offs"

PACKED_MM = define(f"_packed_mm({_FACTORS}, Tensor? bias) -> Tensor", _packed_mm, autocasts=False)
TRANSPOSED_MM = define(
    f"_packed_transposed_mm({_FACTORS}) -> Tensor", _transposed_mm, autocasts=False
)
ROUTED_MM = define(
    "_packed_routed_mm(Tensor a, Tensor[] b, int[] form, str epilogue, Tensor[] operands, "
    "Tensor offs, Tensor rows, bool scatters, bool clears) -> Tensor",
    _routed_mm,
    autocasts=False,
)
