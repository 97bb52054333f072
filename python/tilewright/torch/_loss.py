"""Defines the two operators of a cross-entropy loss that never holds all of its logits.

The forward one keeps a few statistics for each token. The backward one computes the logits again,
for a chunk of tokens at a time, and turns them into their gradient in the same epilogue.
"""

from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentTypeError, ArgumentValueError
from tilewright.torch._calls import product
from tilewright.torch._grouped import padded_empty
from tilewright.torch._operators import check_devices, define, result_dtype

# Each chunk reads, writes and rounds the weight's gradient once more.
CHUNKS = 4


def _check(x: Tensor, weight: Tensor, target: Tensor) -> None:
    if x.dim() != 2 or weight.dim() != 2 or x.shape[1] != weight.shape[1]:
        raise ArgumentValueError(
            f"'weight' must have a row for each class, as long as each of the input's, but the "
            f"shapes are {tuple(weight.shape)} and {tuple(x.shape)}"
        )
    if target.dtype not in (torch.int32, torch.int64):
        raise ArgumentTypeError(f"'target' must be int64 or int32, not {target.dtype}")
    if target.shape != x.shape[:1]:
        raise ArgumentValueError(f"{x.shape[0]} tokens have targets of {tuple(target.shape)}")
    check_devices(x, weight, target)
    result_dtype(x, weight, None)


def _logits(softcap: float | None) -> tuple[str, dict[str, Any]]:
    """The statements that give `z`, and their operands."""
    if softcap is None:
        return "z = acc", {}
    return "t = tanh(acc * (1 / cap)); z = cap * t", {"cap": softcap}


def _token_losses(
    is_fake: bool,
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    ignore_index: int,
    smoothing: float,
    softcap: float | None,
) -> tuple[Tensor, Tensor]:
    """Each token's loss, and the logsumexp of its logits."""
    _check(x, weight, target)
    if is_fake:
        dtype = torch.promote_types(x.dtype, torch.float32)
        return x.new_empty(x.shape[:1], dtype=dtype), x.new_empty(x.shape[:1], dtype=dtype)
    classes = weight.shape[0]
    is_ignored = target == ignore_index
    # As in PyTorch, a GPU reports this later, so that the host need not wait for it.
    torch._assert_async(
        (is_ignored | ((target >= 0) & (target < classes))).all(),
        f"a target is neither ignore_index nor from 0 to {classes - 1}",
    )
    text, operands = _logits(softcap)
    text += "; lse[m] = logsumexp(z); hit[m] = sum(where(n == target[m], z, 0))"
    text += "; total[m] = sum(z)" if smoothing else ""
    lse, hit, *total = product(x, weight.T, text, target=target, **operands)
    if smoothing:
        hit = torch.lerp(hit, total[0] / classes, smoothing)
    return (lse - hit).masked_fill_(is_ignored, 0), lse


def _loss_gradients(
    is_fake: bool,
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    lse: Tensor,
    grad: Tensor,
    smoothing: float,
    softcap: float | None,
    needs: list[bool],
) -> tuple[Tensor, Tensor]:
    """Of `x` and of `weight`, or empty where not needed. `grad` is 0 for an ignored token."""
    of_x = x.new_empty(x.shape if needs[0] else 0)
    of_weight = x.new_empty(weight.shape if needs[1] else 0)
    if is_fake:
        return of_x, of_weight
    tokens, classes = x.shape[0], weight.shape[0]
    if tokens == 0:
        return of_x, of_weight.zero_()
    text, operands = _logits(softcap)
    text += "; (exp(z - lse[m]) - where(n == target[m], right, wrong)) * grad[m]"
    text += "" if softcap is None else " * (1 - t * t)"
    operands |= {"wrong": smoothing / classes, "right": 1 - smoothing + smoothing / classes}
    step = -(-tokens // CHUNKS)
    buffer = padded_empty(x, (step, classes), x.dtype)
    for start in range(0, tokens, step):
        part = slice(start, start + step)
        of_logits = buffer[: tokens - start]
        rows = {"lse": lse[part], "target": target[part], "grad": grad[part]}
        product(x[part], weight.T, text, out=of_logits, **rows, **operands)
        if needs[0]:
            product(of_logits, weight, out=of_x[part])
        if needs[1] and start == 0:
            product(of_logits.T, x[part], out=of_weight)
        elif needs[1]:
            product(of_logits.T, x[part], "acc + c[m,n]", c=of_weight, out=of_weight)
    return of_x, of_weight


_TENSORS = "Tensor x, Tensor weight, Tensor target"
_OPTIONS = "float smoothing, float? softcap"

TOKEN_LOSSES = define(
    f"_token_losses({_TENSORS}, int ignore_index, {_OPTIONS}) -> (Tensor, Tensor)", _token_losses
)
LOSS_GRADIENTS = define(
    f"_loss_gradients({_TENSORS}, Tensor lse, Tensor grad, {_OPTIONS}, bool[] needs) "
    "-> (Tensor, Tensor)",
    _loss_gradients,
    autocasts=False,
)
