"""PyTorch's matrix products on tilewright's kernels, differentiable and traceable.

`torch.compile(model, backend="tilewright")` needs no import of this module.
"""

import math
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentTypeError, ArgumentValueError
from tilewright.torch import _epilogues, _flops, _gradients, _sharding
from tilewright.torch._calls import autocast_dtype
from tilewright.torch._operators import ops
from tilewright.torch._quantised.layers import quantize
from tilewright.torch._quantised.linear import QuantLinear

__all__ = [
    "QuantLinear",
    "addmm",
    "baddbmm",
    "bmm",
    "enable_autotune",
    "grouped_mm",
    "linear",
    "linear_cross_entropy",
    "load_model",
    "matmul",
    "mm",
    "quantize",
    "register_experts",
    "scaled_mm",
]

_flops.register()
_gradients.register()
_sharding.register()


def _deliver(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise ArgumentValueError("'out' cannot be given when an argument requires a gradient")
    if out.dtype != result.dtype or out.device != result.device:
        raise ArgumentTypeError(
            f"'out' must be {result.dtype} on {result.device}, not {out.dtype} on {out.device}"
        )
    if out.shape != result.shape:
        out.resize_(result.shape)
    return out.copy_(result)


def _run(
    operator: Any, out: Tensor | None, out_dtype: torch.dtype | None, *arguments: Any
) -> Tensor:
    """PyTorch leaves a call with `out` out of autocast. So does this, unless `out` suits it."""
    if out is not None and out_dtype is None and out.device.type in ("cpu", "cuda"):
        device = out.device.type
        if torch.is_autocast_enabled(device) and out.dtype != torch.get_autocast_dtype(device):
            with torch.autocast(device, enabled=False):
                return _deliver(operator(*arguments), out)
    return _deliver(operator(*arguments), out)


def mm(
    input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """As torch.mm."""
    return _run(ops.mm.default, out, out_dtype, input, mat2, out_dtype)


def bmm(
    input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """As torch.bmm."""
    return _run(ops.bmm.default, out, out_dtype, input, mat2, out_dtype)


def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """As torch.addmm. A term whose factor is 0 is left out, whatever it holds."""
    return _run(ops.addmm.default, out, out_dtype, input, mat1, mat2, out_dtype, beta, alpha)


def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """As torch.baddbmm. A term whose factor is 0 is left out, whatever it holds."""
    return _run(ops.baddbmm.default, out, out_dtype, input, batch1, batch2, out_dtype, beta, alpha)


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    """As torch.nn.functional.linear, then an activation in the same kernel.

    `activation` is "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or "tanh".
    """
    return ops.linear.default(input, weight, bias, activation)


def matmul(a: Tensor, b: Any, /, epilogue: str | None = None, **keywords: Any) -> Any:
    """As tilewright.matmul, with gradients for the factors and every float operand.

    It allocates all its results, so it takes no buffers.
    """
    epilogue = "acc" if epilogue is None else epilogue
    result, *stored = _epilogues.call(epilogue, _epilogues.flattened(a, b, keywords))
    if result.dtype == torch.bool:
        return tuple(stored)
    return (result, *stored) if stored else result


def linear_cross_entropy(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of linear(input, weight), whose logits are never all held at once.

    `target` has a class for each row of `input`. With `softcap`, each logit z first becomes
    softcap * tanh(z / softcap). The loss is float32, or float64 for such factors.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentValueError(f"'reduction' takes mean, sum or none, not {reduction!r}")
    if not 0 <= label_smoothing <= 1:
        raise ArgumentValueError(f"'label_smoothing' must be from 0 to 1, not {label_smoothing}")
    if softcap is not None and not 0 < softcap < math.inf:
        raise ArgumentValueError(f"'softcap' must be positive and finite, or None, not {softcap}")
    if input.dim() == 0 or target.shape != input.shape[:-1]:
        raise ArgumentValueError(
            f"'target' must have shape {tuple(input.shape[:-1])}, with a class for each row of "
            f"'input', not {tuple(target.shape)}"
        )
    rows = input.reshape(target.numel(), input.shape[-1])
    options = ignore_index, label_smoothing, softcap
    needs = [torch.is_grad_enabled() and x.requires_grad for x in (input, weight)]
    # Gradients in f16 need the scale that comes back to them, and an export may never want any.
    must_wait = autocast_dtype(input) == torch.float16 or torch.compiler.is_exporting()
    if reduction != "none" and any(needs) and not must_wait and not _gradients.is_transformed():
        is_mean = reduction == "mean"
        return ops._summed_loss.default(rows, weight, target.flatten(), is_mean, *options, needs)[0]
    losses, _ = ops._token_losses.default(rows, weight, target.flatten(), *options)
    if reduction == "none":
        return losses.view(target.shape)
    return losses.sum() / (target != ignore_index).sum() if reduction == "mean" else losses.sum()


def scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """As torch._scaled_mm, with scales for tensors, for rows and columns, or for blocks."""
    result = ops.scaled_mm.default(
        input, mat2, scale_a, scale_b, bias, scale_result, out_dtype, use_fast_accum
    )
    return _deliver(result, out)


def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """As torch._grouped_mm, with any layouts and sizes. What lies past the last end is zero."""
    return ops.grouped_mm.default(input, mat2, offs, out_dtype)


def register_experts() -> None:
    """Let the models of transformers take experts_implementation="tilewright"."""
    # transformers is optional.
    from tilewright.torch import _transformers

    _transformers.register()


def load_model(
    folder: str | os.PathLike[str],
    device: torch.device | str = "cpu",
    dtype: torch.dtype | None = None,
) -> Any:
    """A model of transformers, from the folder of a quantised checkpoint.

    `dtype` is that of the activations and the other weights. By default it is the checkpoint's.
    """
    from tilewright.torch._quantised import loading

    return loading.load_model(Path(folder), torch.device(device), dtype)


def enable_autotune() -> None:
    """Make tilewright's kernels candidates in Inductor's max-autotune, for later compiles."""
    # Inductor takes seconds to import, and eager users do not need it.
    from tilewright.torch import _autotune

    _autotune.enable()
