"""FlopCounterMode's formulas for the operators. Like PyTorch's own, they count only the product."""

import functools
import math
from typing import Any

from torch.utils.flop_counter import register_flop_formula

from tilewright.torch import _epilogues
from tilewright.torch._operators import Shape, ops


def _flops(first_factor: int, *shapes: Shape, **_: Any) -> int:
    """Offsets are never read on the host, so what lies past the last end counts too."""
    a, b = shapes[first_factor : first_factor + 2]
    batch = a[0] if len(a) == len(b) == 3 else 1
    return 2 * batch * math.prod(a[-2:]) * b[-1]


def _gathered_flops(a: Shape, b: Shape, _offs: Shape, rows: Shape, *_: Any, **__: Any) -> int:
    return _flops(0, (rows[0], a[1]), b)


def _packed_flops(a: Shape, _b: Any, form: Shape, *_: Any, **__: Any) -> int:
    return 2 * a[0] * math.prod(form[-2:])


def _routed_flops(_a: Shape, b: list[Shape], form: Shape, *rest: Any, **_: Any) -> int:
    return len(b) * _packed_flops(rest[3], b, form)


def _loss_flops(x: Shape, weight: Shape, *_: Any, **__: Any) -> int:
    return _flops(0, x, weight[::-1])


def _loss_gradient_flops(*arguments: Any, **_: Any) -> int:
    """The logits, and then each gradient that is needed."""
    return (1 + sum(map(bool, arguments[-1]))) * _loss_flops(*arguments)


def register() -> None:
    plain = [ops.mm, ops.bmm, ops.scaled_mm, ops._activated_mm, ops._activated_mm_saving]
    register_flop_formula([*plain, ops.grouped_mm, ops._scattered_mm])(functools.partial(_flops, 0))
    register_flop_formula([ops.addmm, ops.baddbmm])(functools.partial(_flops, 1))
    register_flop_formula([ops._gathered_mm, ops._gathered_mm_saving])(_gathered_flops)
    register_flop_formula([ops._packed_mm, ops._packed_transposed_mm])(_packed_flops)
    register_flop_formula(ops._packed_routed_mm)(_routed_flops)
    register_flop_formula(ops._matmul, get_raw=True)(_epilogues.flops)
    register_flop_formula(ops._token_losses)(_loss_flops)
    register_flop_formula([ops._loss_gradients, ops._summed_loss])(_loss_gradient_flops)
