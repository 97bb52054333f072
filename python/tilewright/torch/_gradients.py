"""The operators' gradients. They are made of the same operators, so they differentiate again."""

from typing import Any

import torch
from torch import Tensor

from tilewright._errors import UnsupportedError
from tilewright.torch._operators import library, ops

aten = torch.ops.aten

Gradients = tuple[Tensor | None, ...]


def _multiply_like(like: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """a @ b, laid out as `like` is, which saves autograd a copy of each weight's gradient."""
    multiply = ops.mm.default if a.dim() == 2 else ops.bmm.default
    if like.stride(-2) == 1 and like.stride(-1) != 1:
        return multiply(b.mT, a.mT).mT
    return multiply(a, b)


def _scale(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _of_factors(grad: Tensor, a: Tensor, b: Tensor, needs: tuple[bool, ...]) -> Gradients:
    grad = grad.to(a.dtype)
    return (
        _multiply_like(a, grad, b.mT) if needs[0] else None,
        _multiply_like(b, a.mT, grad) if needs[1] else None,
    )


def _save_mm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _mm_backward(ctx: Any, grad: Tensor) -> Gradients:
    a, b = ctx.saved_tensors
    return *_of_factors(grad, a, b, ctx.needs_input_grad), None


def _save_addmm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    addend, a, b, _, ctx.beta, ctx.alpha = inputs
    ctx.addend_shape = addend.shape
    ctx.save_for_backward(a, b)


def _addmm_backward(ctx: Any, grad: Tensor) -> Gradients:
    a, b = ctx.saved_tensors
    needs = ctx.needs_input_grad
    of_addend = _scale(grad.sum_to_size(ctx.addend_shape), ctx.beta) if needs[0] else None
    return of_addend, *_of_factors(_scale(grad, ctx.alpha), a, b, needs[1:]), None, None, None


def _activation_backward(activation: str, grad: Tensor, x: Tensor) -> Tensor:
    if activation == "relu":
        return aten.threshold_backward(grad, x, 0)
    if activation == "sigmoid":
        return aten.sigmoid_backward(grad, x.sigmoid())
    if activation == "tanh":
        return aten.tanh_backward(grad, x.tanh())
    if activation == "silu" and torch.is_grad_enabled():
        # silu_backward has no gradient of its own.
        sigmoid = x.sigmoid()
        return grad * sigmoid * (1 + x * (1 - sigmoid))
    if activation == "silu":
        return aten.silu_backward(grad, x)
    return aten.gelu_backward(grad, x, approximate="tanh" if activation == "gelu_tanh" else "none")


def _save_activated(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    a, b, bias, ctx.activation = inputs
    ctx.bias_shape = None if bias is None else bias.shape
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(a, b, output[1])


def _activated_backward(ctx: Any, of_result: Tensor | None, of_saved: Tensor | None) -> Gradients:
    """The saved input of the activation has a gradient only in a second backward pass."""
    a, b, saved = ctx.saved_tensors
    grad = of_saved
    if of_result is not None:
        grad = _activation_backward(ctx.activation, of_result, saved)
        grad = grad if of_saved is None else grad + of_saved
    if grad is None:
        return None, None, None, None
    of_bias = grad.sum_to_size(ctx.bias_shape) if ctx.needs_input_grad[2] else None
    return *_of_factors(grad, a, b, ctx.needs_input_grad), of_bias, None


def _scaled_mm_backward(ctx: Any, grad: Tensor) -> Gradients:
    raise UnsupportedError(
        "scaled_mm has no gradient, as torch._scaled_mm has none: how to quantise one is the "
        "caller's choice, so call it inside a torch.autograd.Function"
    )


def register() -> None:
    for operator, backward, save in (
        (ops.mm, _mm_backward, _save_mm),
        (ops.bmm, _mm_backward, _save_mm),
        (ops.addmm, _addmm_backward, _save_addmm),
        (ops.baddbmm, _addmm_backward, _save_addmm),
        (ops._activated_mm_saving, _activated_backward, _save_activated),
        (ops.scaled_mm, _scaled_mm_backward, None),
    ):
        torch.library.register_autograd(operator.default, backward, setup_context=save, lib=library)
