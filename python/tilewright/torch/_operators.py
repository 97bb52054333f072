"""Defines torch.ops.tilewright: each operator's checks, kernels, and vmap and autocast rules."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from tilewright.torch import _calls
from tilewright.torch._calls import FLOATS, FP8, HALVES

ACTIVATIONS = {
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
    "silu": torch.nn.functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}

library = torch.library.Library("tilewright", "DEF")
ops = torch.ops.tilewright

Shape = tuple[int, ...]
Dims = tuple[int | None, ...]

# ---- Checks, which real and fake tensors share ----


def check_devices(a: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.device != a.device:
            raise ArgumentValueError(
                f"all tensors must be on one device, not on {a.device} and {other.device}"
            )


def result_dtype(a: Tensor, b: Tensor, out_dtype: torch.dtype | None) -> torch.dtype:
    if a.dtype != b.dtype or a.dtype not in FLOATS:
        raise ArgumentTypeError(
            f"the factors must both be float64, float32, float16 or bfloat16, "
            f"not {a.dtype} and {b.dtype}"
        )
    dtype = out_dtype or a.dtype
    if dtype != a.dtype and not (dtype == torch.float32 and a.dtype in HALVES):
        raise ArgumentTypeError(
            f"'out_dtype' must be the factors' {a.dtype}, or float32 for 16-bit ones, not {dtype}"
        )
    return dtype


def _product_shape(rank: int, a: Tensor, b: Tensor, *others: Tensor | None) -> Shape:
    if a.dim() != rank or b.dim() != rank:
        raise ArgumentValueError(
            f"both factors must have {rank} dimensions, not {a.dim()} and {b.dim()}"
        )
    if a.shape[-1] != b.shape[-2] or a.shape[:-2] != b.shape[:-2]:
        raise ArgumentValueError(
            f"shapes {tuple(a.shape)} and {tuple(b.shape)} cannot be multiplied"
        )
    check_devices(a, b, *others)
    return (*a.shape[:-1], b.shape[-1])


def _check(
    rank: int,
    a: Tensor,
    b: Tensor,
    addend: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Shape, torch.dtype]:
    """Return the result's shape and dtype."""
    shape, dtype = _product_shape(rank, a, b, addend), result_dtype(a, b, out_dtype)
    if addend is None:
        return shape, dtype
    if addend.dtype not in (a.dtype, dtype):
        raise ArgumentTypeError(f"the addend must be {dtype}, not {addend.dtype}")
    pairs = zip(reversed(addend.shape), reversed(shape), strict=False)
    if addend.dim() > rank or any(size != 1 and size != full for size, full in pairs):
        raise ArgumentValueError(
            f"the addend's shape {tuple(addend.shape)} does not broadcast to {shape}"
        )
    return shape, dtype


def _check_scales(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> None:
    m, n = a.shape[0], b.shape[1]
    shapes = scale_a.shape, scale_b.shape
    fit = _calls.takes_scales((m, n), *shapes) or _calls.block_sides(a.shape, b.shape, *shapes)
    if not fit or not scale_a.dtype == scale_b.dtype == torch.float32:
        by_line, by_square = (
            _calls.block_shapes(a.shape, b.shape, (side, side)) for side in (1, _calls.BLOCK)
        )
        raise UnsupportedError(
            f"'scale_a' and 'scale_b' must be float32, each of one element or of shapes {(m, 1)} "
            f"and {(1, n)}. For blocks they have shapes {by_line[0]} and {by_line[1]}, or one of "
            f"them has {by_square[0]} or {by_square[1]}. They are {scale_a.dtype} "
            f"{tuple(scale_a.shape)} and {scale_b.dtype} {tuple(scale_b.shape)}"
        )


def _check_activation(activation: str) -> None:
    if activation not in ACTIVATIONS:
        raise ArgumentValueError(
            f"'activation' takes one of {', '.join(ACTIVATIONS)}, not {activation!r}"
        )


# ---- Kernels. The dispatcher leaves out trailing defaults, so they are repeated here. ----


def _mm(
    rank: int, is_fake: bool, a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None
) -> Tensor:
    shape, dtype = _check(rank, a, b, None, out_dtype)
    return a.new_empty(shape, dtype=dtype) if is_fake else _calls.product(a, b, out_dtype=dtype)


def _addmm(
    rank: int,
    is_fake: bool,
    addend: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None = None,
    beta: float = 1,
    alpha: float = 1,
) -> Tensor:
    shape, dtype = _check(rank, a, b, addend, out_dtype)
    if is_fake:
        return a.new_empty(shape, dtype=dtype)
    return _calls.add_product(addend, a, b, beta, alpha, out_dtype=dtype)


def _activated_mm(
    saves: bool, is_fake: bool, a: Tensor, b: Tensor, bias: Tensor | None, activation: str
) -> Any:
    shape, _ = _check(2, a, b, bias)
    _check_activation(activation)
    if is_fake:
        return (a.new_empty(shape), a.new_empty(shape)) if saves else a.new_empty(shape)
    return _calls.activated_product(a, b, bias, activation, saves)


def _scaled_mm(
    is_fake: bool,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    m, n = _product_shape(2, a, b, scale_a, scale_b, bias)
    dtype = out_dtype or a.dtype
    if a.dtype not in FP8 or b.dtype not in FP8:
        raise ArgumentTypeError(
            f"the factors must be float8_e4m3fn or float8_e5m2, not {a.dtype} and {b.dtype}"
        )
    if dtype not in (torch.float32, *HALVES, *FP8):
        raise ArgumentTypeError(f"'out_dtype' must be a float of 8 to 32 bits, not {dtype}")
    _check_scales(a, b, scale_a, scale_b)
    if bias is not None and (bias.numel() != n or bias.dtype not in FLOATS):
        raise ArgumentValueError(f"'bias' must be {n} floats, not {bias.dtype} {tuple(bias.shape)}")
    if scale_result is not None and dtype in FP8:
        raise UnsupportedError("'scale_result' is not applied; fold it into 'scale_a' and 'bias'")
    if is_fake:
        return a.new_empty((m, n), dtype=dtype)
    return _calls.scaled_product(
        a, b, scale_a, scale_b, bias, out_dtype=dtype, fast_accum=use_fast_accum
    )


def _linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    """A composite, as PyTorch's is: gradients, fakes and sharding come from what it calls."""
    if input.dim() == 0 or weight.dim() not in (1, 2):
        raise ArgumentValueError(
            f"'input' must have a dimension, and 'weight' one or two, "
            f"not {input.dim()} and {weight.dim()}"
        )
    shape = (*input.shape[:-1], *weight.shape[:-1])
    a = input.reshape(math.prod(input.shape[:-1]), input.shape[-1])
    b = weight.t() if weight.dim() == 2 else weight.unsqueeze(1)
    if bias is not None and bias.dim() >= weight.dim():
        bias = bias.expand(shape).reshape(a.shape[0], b.shape[1])
    if activation is None:
        result = ops.mm.default(a, b) if bias is None else ops.addmm.default(bias, a, b)
    elif torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (a, b, bias)):
        result, _ = ops._activated_mm_saving.default(a, b, bias, activation)
    else:
        result = ops._activated_mm.default(a, b, bias, activation)
    return result if input.dim() == weight.dim() == 2 else result.view(shape)


# ---- vmap. Without these rules, PyTorch would call an operator once for each sample. ----


def _map_addmm(
    rank: int, info: Any, dims: Dims, addend: Any, a: Tensor, b: Tensor, *options: Any
) -> tuple[Tensor, int]:
    """`dims` say which dimension of each argument holds the samples. The result has them first."""

    def samples_first(x: Tensor, dim: int | None) -> Tensor:
        return x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)

    left, right = samples_first(a, dims[1]), samples_first(b, dims[2])
    sample = (x.new_empty(x.shape[1:], device="meta") for x in (left, right))
    shape = (info.batch_size, *_product_shape(rank, *sample))
    # With one B for all, the samples are more rows. Otherwise they are a larger batch.
    as_rows = rank == 2 and dims[2] is None
    last = -2 if as_rows else -3
    factors = left.flatten(0, last), b if as_rows else right.flatten(0, last)
    if addend is None:
        return (ops.mm if as_rows else ops.bmm).default(*factors, *options).view(shape), 0
    addend = samples_first(addend, dims[0])
    addend = addend[(slice(None), *[None] * (len(shape) - addend.dim()))]
    addend = addend.expand(shape).flatten(0, last)
    add = ops.addmm if as_rows else ops.baddbmm
    return add.default(addend, *factors, *options).view(shape), 0


def _map_mm(rank: int, info: Any, dims: Dims, *arguments: Any) -> tuple[Tensor, int]:
    return _map_addmm(rank, info, (None, *dims), None, *arguments)


def _map_activated(
    saves: bool, info: Any, dims: Dims, a: Tensor, b: Tensor, bias: Any, name: str
) -> tuple[Any, Any]:
    _check_activation(name)
    before, _ = _map_addmm(2, info, (dims[2], *dims[:2]), bias, a, b)
    result = ACTIVATIONS[name](before)
    return ((result, before), (0, 0)) if saves else (result, 0)


# ---- Registration ----


def _autocast(operator: Any, device_type: str, *arguments: Any) -> Any:
    """torch.library.register_autocast fixes one dtype, and this follows the current one."""
    lowered = [x.to(_calls.autocast_dtype(x)) if isinstance(x, Tensor) else x for x in arguments]
    with torch.autocast(device_type, enabled=False):
        return operator(*lowered)


def define(schema: str, kernel: Callable[..., Any], *bound: Any, autocasts: bool = True) -> Any:
    """`kernel` takes `bound`, whether the tensors are fake, and then the schema's arguments."""
    # The kernels take any strides, so Inductor need not reproduce those of eager mode.
    name = library.define(schema, tags=(torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag))
    operator = getattr(ops, name).default
    for key in ("CPU", "CUDA"):
        library.impl(name, functools.partial(kernel, *bound, False), key)
    torch.library.register_fake(operator, functools.partial(kernel, *bound, True), lib=library)
    for device_type, key in _AUTOCAST_KEYS.items() if autocasts else ():
        library.impl(name, functools.partial(_autocast, operator, device_type), key)
    return operator


_OUT_DTYPE = "ScalarType? out_dtype=None"
_FACTORS = f"{_OUT_DTYPE}, Scalar beta=1, Scalar alpha=1"
_ACTIVATED = "Tensor a, Tensor b, Tensor? bias, str activation"

define(f"mm(Tensor input, Tensor mat2, {_OUT_DTYPE}) -> Tensor", _mm, 2)
define(f"bmm(Tensor input, Tensor mat2, {_OUT_DTYPE}) -> Tensor", _mm, 3)
define(f"addmm(Tensor input, Tensor mat1, Tensor mat2, {_FACTORS}) -> Tensor", _addmm, 2)
define(f"baddbmm(Tensor input, Tensor batch1, Tensor batch2, {_FACTORS}) -> Tensor", _addmm, 3)
define(f"_activated_mm({_ACTIVATED}) -> Tensor", _activated_mm, False)
define(f"_activated_mm_saving({_ACTIVATED}) -> (Tensor, Tensor)", _activated_mm, True)
define(
    "scaled_mm(Tensor input, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias=None, "
    f"Tensor? scale_result=None, {_OUT_DTYPE}, bool use_fast_accum=False) -> Tensor",
    _scaled_mm,
    autocasts=False,
)
library.define(
    "linear(Tensor input, Tensor weight, Tensor? bias=None, str? activation=None) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
for _key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
    library.impl("linear", _linear, _key)
for _name, _rule in {
    "mm": functools.partial(_map_mm, 2),
    "bmm": functools.partial(_map_mm, 3),
    "addmm": functools.partial(_map_addmm, 2),
    "baddbmm": functools.partial(_map_addmm, 3),
    "_activated_mm": functools.partial(_map_activated, False),
    "_activated_mm_saving": functools.partial(_map_activated, True),
}.items():
    torch.library.register_vmap(f"tilewright::{_name}", _rule, lib=library)
