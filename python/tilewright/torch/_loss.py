"""Defines the operators of a cross-entropy loss that never holds all of its logits.

The gradients need the logits, and take them for a chunk of tokens at a time. `_summed_loss` does
that in the forward pass, which takes three products. It can, since the gradient that comes back to
a sum is one number. Otherwise `_token_losses` keeps a statistic of each token, and
`_loss_gradients` computes the logits again, which takes four.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentTypeError, ArgumentValueError
from tilewright.torch._calls import product
from tilewright.torch._grouped import padded_empty
from tilewright.torch._operators import check_devices, define, result_dtype

# Each chunk reads, writes and rounds the weight's gradient once more.
CHUNKS = 4


def _check(is_fake: bool, x: Tensor, weight: Tensor, target: Tensor, ignore_index: int) -> None:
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
    if not is_fake:
        # As in PyTorch, a GPU reports this later, so that the host need not wait for it.
        torch._assert_async(
            ((target == ignore_index) | ((target >= 0) & (target < len(weight)))).all(),
            f"a target is neither ignore_index nor from 0 to {len(weight) - 1}",
        )


def _for_each_token(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[:1], dtype=torch.promote_types(x.dtype, torch.float32))


class _Logits:
    """Writes the epilogues, in which `z` is a logit once it is capped."""

    def __init__(self, weight: Tensor, smoothing: float, softcap: float | None) -> None:
        self.weight, self.smoothing = weight, smoothing
        self.cap = {} if softcap is None else {"cap": softcap}

    def _capped(self, raw: str, name: str = "z") -> str:
        return f"{name} = cap * tanh({raw} * (1 / cap))" if self.cap else f"{name} = {raw}"

    def losses(self, x: Tensor, target: Tensor, **out: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's loss, and the logsumexp for its gradient. `out` gets the raw logits."""
        text = self._capped("acc")
        text += "; lse[m] = logsumexp(z); hit[m] = sum(where(n == target[m], z, 0))"
        text += "; total[m] = sum(z)" * (self.smoothing > 0)
        # Probabilities that come from rounded logits must still add up to 1.
        rounds = bool(out) and x.dtype == torch.bfloat16
        text += f"; {self._capped('bf16(acc)', 'kept')}; again[m] = logsumexp(kept)" * rounds
        text += "; acc" * len(out)
        results = product(x, self.weight.T, text, target=target, **self.cap, **out)
        lse, hit, *more = results[len(out) :]
        if self.smoothing > 0:
            hit = torch.lerp(hit, more[0] / len(self.weight), self.smoothing)
        return lse - hit, more[-1] if rounds else lse

    def gradient(self, x: Tensor, raw: str, /, **operands: Any) -> None:
        wrong = self.smoothing / len(self.weight)
        text = f"{self._capped(raw)}; (exp(z - lse[m]) - where(n == target[m], right, wrong))"
        text += " * grad[m]" + " * (1 - z * z * (1 / (cap * cap)))" * len(self.cap)
        operands |= self.cap | {"wrong": wrong, "right": 1 - self.smoothing + wrong}
        product(x, self.weight.T[: x.shape[1]], text, **operands)


def _gradients(
    is_fake: bool,
    x: Tensor,
    weight: Tensor,
    needs: list[bool],
    fill: Callable[[slice, Tensor], None],
) -> tuple[Tensor, Tensor]:
    """Of `x` and of `weight`, or empty where not needed. `fill` gives that of a chunk's logits."""
    of_x = x.new_empty(x.shape if needs[0] else 0)
    of_weight = x.new_empty(weight.shape if needs[1] else 0)
    if is_fake:
        return of_x, of_weight
    if len(x) == 0:
        return of_x, of_weight.zero_()
    step = -(-len(x) // CHUNKS)
    buffer = padded_empty(x, (step, len(weight)), x.dtype)
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        of_logits = buffer[: len(x) - start]
        fill(part, of_logits)
        if needs[0]:
            product(of_logits, weight, out=of_x[part])
        if needs[1] and start == 0:
            product(of_logits.T, x[part], out=of_weight)
        elif needs[1]:
            product(of_logits.T, x[part], "acc + c[m,n]", c=of_weight, out=of_weight)
    return of_x, of_weight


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
    _check(is_fake, x, weight, target, ignore_index)
    if is_fake:
        return _for_each_token(x), _for_each_token(x)
    losses, lse = _Logits(weight, smoothing, softcap).losses(x, target)
    return losses.masked_fill_(target == ignore_index, 0), lse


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
    """`grad` is 0 for an ignored token."""

    def fill(part: slice, out: Tensor) -> None:
        rows = {"lse": lse[part], "target": target[part], "grad": grad[part]}
        _Logits(weight, smoothing, softcap).gradient(x[part], "acc", out=out, **rows)

    return _gradients(is_fake, x, weight, needs, fill)


def _summed_loss(
    is_fake: bool,
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    is_mean: bool,
    ignore_index: int,
    smoothing: float,
    softcap: float | None,
    needs: list[bool],
) -> tuple[Tensor, ...]:
    """The sum or mean, each token's share of it, and the two gradients."""
    _check(is_fake, x, weight, target, ignore_index)
    logits = _Logits(weight, smoothing, softcap)
    losses = _for_each_token(x)
    is_ignored = target == ignore_index
    count = (~is_ignored).sum() if is_mean else 1
    shares = (torch.ones_like(losses) / count).masked_fill_(is_ignored, 0)

    def fill(part: slice, out: Tensor) -> None:
        losses[part], lse = logits.losses(x[part], target[part], out=out)
        # With a K of 0, a product is one pass of its epilogue.
        rows = {"lse": lse, "target": target[part], "grad": shares[part]}
        logits.gradient(x[part, :0], "raw[m,n]", raw=out, out=out, **rows)

    gradients = _gradients(is_fake, x, weight, needs, fill)
    return losses.masked_fill_(is_ignored, 0).sum() / count, shares, *gradients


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
SUMMED_LOSS = define(
    f"_summed_loss({_TENSORS}, bool is_mean, int ignore_index, {_OPTIONS}, bool[] needs) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _summed_loss,
)
