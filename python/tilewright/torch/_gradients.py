"""The operators' derivatives, in reverse and in forward mode.

They are made of the same operators, so they differentiate again.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import Function, _SingleLevelFunction

from tilewright._errors import UnsupportedError
from tilewright.torch._derivation import Derivation
from tilewright.torch._epilogues import MATMUL, reductions
from tilewright.torch._grouped import GROUPED_MM
from tilewright.torch._loss import LOSS_GRADIENTS, SUMMED_LOSS, TOKEN_LOSSES
from tilewright.torch._operators import library, ops
from tilewright.torch._packed import PACKED_MM, ROUTED_MM, TRANSPOSED_MM
from tilewright.torch._routed import GATHERED_MM, GATHERED_MM_SAVING, SCATTERED_MM

aten = torch.ops.aten
is_transformed = torch._C._are_functorch_transforms_active  # by torch.func

Gradients = tuple[Tensor | None, ...]

# ---- Products ----


def _multiply(a: Tensor, b: Tensor, offs: Tensor | None = None) -> Tensor:
    if offs is not None:
        return GROUPED_MM(a, b, offs)
    return (ops.mm if a.dim() == 2 else ops.bmm).default(a, b)


def multiply_like(like: Tensor, a: Tensor, b: Tensor, offs: Tensor | None = None) -> Tensor:
    """a @ b, laid out as `like` is, which saves autograd a copy of each weight's gradient."""
    if like.stride(-2) == 1 and like.stride(-1) != 1:
        return _multiply(b.mT, a.mT, offs).mT
    return _multiply(a, b, offs)


def _scale(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _of_factors(
    grad: Tensor, a: Tensor, b: Tensor, needs: tuple[bool, ...], offs: Tensor | None = None
) -> Gradients:
    """Each form of grouped product has two others as its gradients, with the same offsets."""
    grad = grad.to(a.dtype)
    return (
        multiply_like(a, grad, b.mT, offs) if needs[0] else None,
        multiply_like(b, a.mT, grad, offs) if needs[1] else None,
    )


def _save(ctx: Any, result: Tensor, *tensors: Tensor | None) -> None:
    ctx.shape, ctx.dtype = result.shape, result.dtype
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _primals(ctx: Any) -> list[Any]:
    return [x if x is None else forward_ad.unpack_dual(x, level=0)[0] for x in ctx.saved_tensors]


def _tangent(ctx: Any, of_addend: Any, of_a: Any, of_b: Any, beta: float, alpha: float) -> Tensor:
    """Of beta * addend + alpha * a @ b. Each tangent may be None, but not all."""
    a, b, *_ = _primals(ctx)
    total = of_addend
    for left, right in ((of_a, b), (a, of_b)):
        if left is None or right is None:
            continue
        if total is None:
            total, beta = a.new_zeros(()), 0
        add = ops.addmm if a.dim() == 2 else ops.baddbmm
        # A tangent need not have its primal's dtype.
        factors = left.to(a.dtype), right.to(a.dtype)
        total, beta = add.default(total.to(ctx.dtype), *factors, ctx.dtype, beta, alpha), 1
    if total is not of_addend:
        return total
    # The result's tangent may be written in place, so it is never the addend's own.
    total = total.to(ctx.dtype).expand(ctx.shape)
    return total * beta if beta else torch.zeros_like(total)


def _save_mm(ctx: Any, result: Tensor, a: Tensor, b: Tensor, *_: Any) -> None:
    _save(ctx, result, a, b)


def _mm_backward(ctx: Any, grad: Tensor) -> Gradients:
    a, b = ctx.saved_tensors
    return _of_factors(grad, a, b, ctx.needs_input_grad)


def _mm_tangent(ctx: Any, of_a: Any, of_b: Any, *_: None) -> Tensor:
    return _tangent(ctx, None, of_a, of_b, 1, 1)


def _save_addmm(
    ctx: Any,
    result: Tensor,
    addend: Tensor,
    a: Tensor,
    b: Tensor,
    _out_dtype: torch.dtype | None = None,
    beta: float = 1,
    alpha: float = 1,
) -> None:
    ctx.addend_shape, ctx.beta, ctx.alpha = addend.shape, beta, alpha
    _save(ctx, result, a, b)


def _addmm_backward(ctx: Any, grad: Tensor) -> Gradients:
    a, b = ctx.saved_tensors
    needs = ctx.needs_input_grad
    of_addend = _scale(grad.sum_to_size(ctx.addend_shape), ctx.beta) if needs[0] else None
    return of_addend, *_of_factors(_scale(grad, ctx.alpha), a, b, needs[1:])


def _addmm_tangent(ctx: Any, of_addend: Any, of_a: Any, of_b: Any, *_: None) -> Tensor:
    return _tangent(ctx, of_addend, of_a, of_b, ctx.beta, ctx.alpha)


def _save_grouped(
    ctx: Any, result: Tensor, a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any
) -> None:
    _save(ctx, result, a, b, offs)


def _grouped_backward(ctx: Any, grad: Tensor) -> Gradients:
    a, b, offs = ctx.saved_tensors
    return _of_factors(grad, a, b, ctx.needs_input_grad, offs)


def _grouped_tangent(ctx: Any, of_a: Any, of_b: Any, *_: None) -> Tensor:
    a, b, offs = _primals(ctx)
    first, *rest = (
        GROUPED_MM(left.to(a.dtype), right.to(a.dtype), offs, ctx.dtype)
        for left, right in ((of_a, b), (a, of_b))
        if left is not None and right is not None
    )
    return sum(rest, first)


# ---- Products with an activation ----


def activation_backward(activation: str, grad: Tensor, x: Tensor) -> Tensor:
    if activation == "relu":
        return aten.threshold_backward(grad, x, 0)
    if activation == "sigmoid":
        return aten.sigmoid_backward(grad, x.sigmoid())
    if activation == "tanh":
        return aten.tanh_backward(grad, x.tanh())
    if activation == "silu" and (torch.is_grad_enabled() or forward_ad._current_level >= 0):
        # silu_backward has no derivative of its own.
        sigmoid = x.sigmoid()
        return grad * sigmoid * (1 + x * (1 - sigmoid))
    if activation == "silu":
        return aten.silu_backward(grad, x)
    return aten.gelu_backward(grad, x, approximate="tanh" if activation == "gelu_tanh" else "none")


def _save_activated(
    ctx: Any, results: Any, a: Tensor, b: Tensor, bias: Tensor | None, activation: str
) -> None:
    ctx.activation, ctx.saves = activation, isinstance(results, tuple)
    ctx.bias_shape = None if bias is None else bias.shape
    if ctx.saves:
        _save(ctx, results[0], a, b, results[1])
    else:
        _save(ctx, results, a, b, bias)


def _before_activation(ctx: Any, a: Tensor, b: Tensor, saved_or_bias: Any) -> Tensor:
    """A graph that was traced with no gradient in view saved nothing, so this computes it again."""
    if ctx.saves:
        return saved_or_bias
    return _multiply(a, b) if saved_or_bias is None else ops.addmm.default(saved_or_bias, a, b)


def _activated_backward(ctx: Any, of_result: Any, of_saved: Any = None) -> Gradients:
    """The saved input of the activation has a gradient only in a second backward pass."""
    a, b, last = ctx.saved_tensors
    grad = of_saved
    if of_result is not None:
        grad = activation_backward(ctx.activation, of_result, _before_activation(ctx, a, b, last))
        grad = grad if of_saved is None else grad + of_saved
    of_bias = grad.sum_to_size(ctx.bias_shape) if ctx.needs_input_grad[2] else None
    return *_of_factors(grad, a, b, ctx.needs_input_grad), of_bias


def _activated_tangent(ctx: Any, of_a: Any, of_b: Any, of_bias: Any, *_: None) -> Any:
    of_saved = _tangent(ctx, of_bias, of_a, of_b, 1, 1)
    before = _before_activation(ctx, *_primals(ctx))
    of_result = activation_backward(ctx.activation, of_saved, before)
    return (of_result, of_saved) if ctx.saves else of_result


# ---- Packed weights. Each of the two products is the other's gradient. ----


def _save_packed(
    ctx: Any, result: Tensor, _a: Tensor, b: Tensor, form: list[int], gain: Any, offs: Any, *_: Any
) -> None:
    ctx.form = form
    _save(ctx, result, b, gain, offs)


def _by_packed(ctx: Any, x: Tensor, is_transposed: bool) -> Tensor:
    b, gain, offs = ctx.saved_tensors
    arguments = x.to(ctx.dtype), b, ctx.form, gain, offs
    return TRANSPOSED_MM(*arguments) if is_transposed else PACKED_MM(*arguments, None)


def _packed_backward(ctx: Any, grad: Tensor) -> Gradients:
    of_a = _by_packed(ctx, grad, True) if ctx.needs_input_grad[0] else None
    return of_a, None, None, None, None, grad.sum(0) if ctx.needs_input_grad[5] else None


def _packed_tangent(ctx: Any, of_a: Any, *rest: Any) -> Tensor:
    tangent = 0 if of_a is None else _by_packed(ctx, of_a, False)
    return tangent if rest[4] is None else tangent + rest[4].to(ctx.dtype).expand(ctx.shape)


def _transposed_backward(ctx: Any, grad: Tensor) -> Gradients:
    return (_by_packed(ctx, grad, False),)


def _transposed_tangent(ctx: Any, of_a: Tensor, *_: None) -> Tensor:
    return _by_packed(ctx, of_a, True)


# ---- Any epilogue ----


def _save_call(ctx: Any, results: Any, epilogue: str, keywords: str, *tensors: Tensor) -> None:
    ctx.epilogue, ctx.keywords, ctx.count = epilogue, keywords, len(tensors)
    ctx.mark_non_differentiable(*(x for x in results if not x.is_floating_point()))
    # Only a logsumexp's gradient reads its result, which is small.
    kept = [
        x if is_small else None for x, is_small in zip(results, reductions(epilogue), strict=True)
    ]
    ctx.save_for_backward(*tensors, *kept)


def _call_backward(ctx: Any, *grads: Any) -> Gradients:
    saved = ctx.saved_tensors
    derivation = Derivation(ctx.epilogue, ctx.keywords, saved[: ctx.count], saved[ctx.count :])
    return None, None, *derivation.gradients(grads, ctx.needs_input_grad[2:-1])


# ---- The loss ----


def _save_losses(
    ctx: Any, results: Any, x: Tensor, weight: Tensor, target: Tensor, *options: Any
) -> None:
    ctx.ignore_index, *ctx.options = options
    ctx.mark_non_differentiable(results[1])
    ctx.save_for_backward(x, weight, target, results[1])


def _losses_backward(ctx: Any, grad: Tensor, _of_lse: None) -> Gradients:
    x, weight, target, lse = ctx.saved_tensors
    needs = list(ctx.needs_input_grad[:2])
    grad = grad.masked_fill(target == ctx.ignore_index, 0)
    gradients = LOSS_GRADIENTS(x, weight, target, lse, grad, *ctx.options, needs)
    return tuple(x if needed else None for x, needed in zip(gradients, needs, strict=True))


def _save_sum(ctx: Any, results: Any, *arguments: Any) -> None:
    _, shares, *ctx.gradients = results
    ctx.options = arguments[4:7]
    ctx.mark_non_differentiable(*results[1:])
    ctx.save_for_backward(*arguments[:3], shares)


def _sum_backward(ctx: Any, grad: Tensor, *_: None) -> Gradients:
    """A copy of the weight's gradient would be as large as half the logits, so it is used up."""
    *tensors, shares = ctx.saved_tensors
    needs = list(ctx.needs_input_grad[:2])
    gradients, ctx.gradients = ctx.gradients, None
    if gradients is None or torch.is_grad_enabled():
        _, lse = TOKEN_LOSSES(*tensors, *ctx.options)
        gradients = LOSS_GRADIENTS(*tensors, lse, grad * shares, *ctx.options[1:], needs)
    elif type(grad) is not Tensor or is_transformed() or is_legacy_batchedtensor(grad):
        gradients = [x * grad for x in gradients]
    else:
        gradients = [x.mul_(grad) for x in gradients]
    return tuple(x if needed else None for x, needed in zip(gradients, needs, strict=True))


# ---- Registration ----


def _register(
    operator: Any,
    save: Callable[..., None],
    backward: Callable[..., Gradients],
    tangent: Callable[..., Any],
    list_at: int | None = None,
) -> None:
    """torch.library.register_autograd drops tangents, and does not work under torch.func.

    This kernel does as PyTorch's own do. It records one level of differentiation, and leaves any
    others to the dispatcher, which calls it again for each.

    Autograd does not look inside lists. So if the operator's last argument is one, at `list_at`,
    the other functions get its tensors as arguments, and its list of results as a tuple.
    """

    def run(keys: Any, arguments: Any) -> Any:
        if list_at is None:
            return operator.redispatch(keys, *arguments)
        return tuple(operator.redispatch(keys, *arguments[:list_at], arguments[list_at:]))

    def forward(ctx: Any, *inputs: Any) -> Any:
        *arguments, (keys, modes) = inputs
        keys &= torch._C._after_autograd_keyset
        with torch._C._AutoDispatchBelowAutograd():
            if modes is None:
                results = run(keys, arguments)
            else:
                # A Function turns both modes off, which would hide it from the outer levels.
                with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):
                    results = run(keys, arguments)
        ctx.set_materialize_grads(False)
        save(ctx, results, *arguments)
        return results

    def padded_backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        gradients = backward(ctx, *grads) if any(x is not None for x in grads) else ()
        return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))

    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # Otherwise an outer jvp would find this one's result constant.
        with forward_ad._set_fwd_grad_enabled(True):
            return tangent(ctx, *tangents)

    def define(base: type) -> Any:
        methods = {"forward": forward, "backward": padded_backward, "jvp": jvp}
        members = {name: staticmethod(method) for name, method in methods.items()}
        return type(f"Tilewright_{operator._opname}_", (base,), members)

    # An ordinary Function would hand the call back to torch.func, which has handed it to us.
    ordinary, single_level = define(Function), define(_SingleLevelFunction)

    def kernel(keys: Any, *arguments: Any) -> Any:
        arguments = arguments if list_at is None else (*arguments[:-1], *arguments[-1])
        if not is_transformed():
            return ordinary.apply(*arguments, (keys, None))
        modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            return single_level.apply(*arguments, (keys, modes))

    library.impl(operator, kernel, "Autograd", with_keyset=True)


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise UnsupportedError(message)

    return refuse


def _register_refusal(operator: Any, message: str) -> None:
    _register(operator, lambda *_: None, _refusal(message), _refusal(message))


def register() -> None:
    for operator in (ops.mm, ops.bmm):
        _register(operator.default, _save_mm, _mm_backward, _mm_tangent)
    for operator in (ops.addmm, ops.baddbmm):
        _register(operator.default, _save_addmm, _addmm_backward, _addmm_tangent)
    for operator in (ops._activated_mm, ops._activated_mm_saving):
        _register(operator.default, _save_activated, _activated_backward, _activated_tangent)
    _register(GROUPED_MM, _save_grouped, _grouped_backward, _grouped_tangent)
    _register(PACKED_MM, _save_packed, _packed_backward, _packed_tangent)
    _register(TRANSPOSED_MM, _save_packed, _transposed_backward, _transposed_tangent)
    _register(MATMUL, _save_call, _call_backward, _refusal("matmul has no tangent"), list_at=2)
    lacking = "linear_cross_entropy has no tangent and no second derivative"
    _register(TOKEN_LOSSES, _save_losses, _losses_backward, _refusal(lacking))
    _register(SUMMED_LOSS, _save_sum, _sum_backward, _refusal(lacking))
    _register_refusal(LOSS_GRADIENTS, lacking)
    _register_refusal(
        ops.scaled_mm.default,
        "scaled_mm has no gradient and no tangent, as torch._scaled_mm has none: how to quantise "
        "one is the caller's choice, so call it inside a torch.autograd.Function",
    )
    for operator in (GATHERED_MM, GATHERED_MM_SAVING, SCATTERED_MM, ROUTED_MM):
        _register_refusal(
            operator, "tilewright's experts have no tangent, and no gradient once they are exported"
        )
