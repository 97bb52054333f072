"""A layer of experts, forward and backward. Nothing here reads a tensor's values on the host.

A route is one token's choice of one expert. The products have a row for each route, sorted by
expert. Routes to experts that are not here come last, past the last end, and so cost nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright._errors import UnsupportedError
from tilewright.torch._gradients import Gradients, activation_backward, multiply_like
from tilewright.torch._grouped import GROUPED_MM
from tilewright.torch._operators import ACTIVATIONS
from tilewright.torch._routed import GATHERED_MM, GATHERED_MM_SAVING, SCATTERED_MM


class Routes(NamedTuple):
    ends: Tensor  # of each expert's rows
    tokens: Tensor  # of each row
    slots: Tensor  # of each row, among the flattened choices
    choices: Tensor  # (T, k), with the number of experts for one that is not here


def sort_routes(choices: Tensor, expert_count: int) -> Routes:
    # A GPU sorts by digits, so narrow keys take fewer passes.
    dtype = torch.int16 if expert_count < 2**15 else torch.int32
    choices = choices.clamp(-1, expert_count).remainder(expert_count + 1).to(dtype)
    experts, slots = choices.flatten().sort(stable=True)
    numbers = torch.arange(expert_count, dtype=dtype, device=choices.device)
    ends = torch.searchsorted(experts, numbers, right=True, out_int32=True)
    return Routes(ends, slots // choices.shape[1], slots, choices)


def of_rows(routes: Routes) -> Tensor:
    """Each row's expert, as an index. Rows past the last end get the last expert's."""
    return routes.choices.flatten()[routes.slots].long().clamp(max=routes.ends.shape[0] - 1)


def sum_by_token(scatter: Callable[[bool], Tensor], routes: Routes) -> Tensor:
    """`scatter` gives a row for each choice, and is told whether to clear those that it skips.

    A compiler masks the unwritten rows within the sum. In eager mode, clearing is cheaper.
    """
    masks = torch.compiler.is_compiling()
    terms = scatter(not masks)
    terms = terms.view(*routes.choices.shape, terms.shape[-1])
    if not masks:
        return terms.sum(1, dtype=terms.dtype)
    terms = torch.where(routes.choices[..., None] < routes.ends.shape[0], terms, 0)
    # Inductor's reduction over a few rows takes four times as long as adding them one by one.
    wide = terms.to(torch.promote_types(terms.dtype, torch.float32))
    # If a compiled autograd.Function ends in a cast that does nothing, PyTorch 2.11 gives it
    # gradients of zero.
    return functools.reduce(torch.add, wide.unbind(1)).to(terms.dtype, copy=True)


def _down(rows: Tensor, weight: Tensor, bias: Any, scale: Any, routes: Routes) -> Tensor:
    arguments = rows, weight, routes.ends, routes.slots, bias, scale
    return sum_by_token(lambda clears: SCATTERED_MM(*arguments, clears), routes)


def _refuse_second_derivative() -> None:
    if torch.is_grad_enabled():
        raise UnsupportedError(
            "tilewright's experts have no second derivative, so they cannot take create_graph=True"
        )


class _Up(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, gate: Any, *routes: Any) -> Tensor:
        arguments = x, weight, routes[0], routes[1], bias, gate
        result, *halves = GATHERED_MM_SAVING(*arguments) if gate else (GATHERED_MM(*arguments),)
        ctx.gate = gate
        ctx.save_for_backward(x, weight, *routes, *halves)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        _refuse_second_derivative()
        x, weight, ends, tokens, slots, choices, *halves = ctx.saved_tensors
        if ctx.gate:
            first, second = halves
            of_first = activation_backward(ctx.gate, grad * second, first)
            grad = torch.cat([of_first, grad * ACTIVATIONS[ctx.gate](first)], 1)
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            of_x = _down(grad, weight.mT, None, None, Routes(ends, tokens, slots, choices))
        if ctx.needs_input_grad[1]:
            # The tokens now lie along K, where the library does not gather.
            of_weight = multiply_like(weight, x.index_select(0, tokens).mT, grad, ends)
        if ctx.needs_input_grad[2]:
            of_bias = GROUPED_MM(grad.new_ones(1, grad.shape[0]), grad, ends).squeeze(1)
        return of_x, of_weight, of_bias, None, None, None, None, None


class _Down(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, h: Tensor, weight: Tensor, bias: Any, scale: Any, *routes: Any) -> Tensor:
        ctx.save_for_backward(h, weight, bias, scale, routes[0], routes[1])
        return _down(h, weight, bias, scale, Routes(*routes))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        _refuse_second_derivative()
        h, weight, bias, scale, ends, tokens = ctx.saved_tensors
        needs = ctx.needs_input_grad
        grad, column = grad.index_select(0, tokens), scale[:, None]
        of_h = of_weight = of_bias = of_scale = None
        if needs[0] or needs[3]:
            # With this, the routing weights' gradient needs no saved copy of the experts' results.
            unscaled = GROUPED_MM(grad, weight.mT, ends)
            of_h = (unscaled * column).to(h.dtype)
            if needs[3]:
                of_scale = (unscaled * h).sum(1, dtype=scale.dtype)
        if needs[3] and bias is not None:
            of_scale = of_scale + GROUPED_MM(grad, bias[..., None], ends).squeeze(1)
        if needs[1]:
            of_weight = multiply_like(weight, (h * column).to(h.dtype).mT, grad, ends)
        if needs[2]:
            of_bias = GROUPED_MM(column.to(h.dtype).mT, grad, ends).squeeze(1)
        return of_h, of_weight, of_bias, of_scale, None, None, None, None


def up(x: Tensor, weight: Tensor, bias: Tensor | None, gate: str | None, routes: Routes) -> Tensor:
    """From a row for each token to one for each route. `gate` is as `_routed` takes it."""
    needs = x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    if needs and torch.is_grad_enabled():
        return _Up.apply(x, weight, bias, gate, *routes)
    return GATHERED_MM(x, weight, routes.ends, routes.tokens, bias, gate)


def down(h: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor, routes: Routes) -> Tensor:
    """From a row and a routing weight for each route to the weighted sum for each token."""
    return _Down.apply(h, weight, bias, scale, *routes)
