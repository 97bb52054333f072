"""Reads each of PyTorch's matrix products, and each of ours, into one description."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tilewright.torch import _scales
from tilewright.torch._calls import FLOATS, FP8, can_multiply
from tilewright.torch._grouped import GROUPED_MM, cut_dimension
from tilewright.torch._kernels import reason_not_to_use
from tilewright.torch._nodes import DeclinedError, aten, example, same_size
from tilewright.torch._operators import ops
from tilewright.torch._packed import PACKED_MM
from tilewright.torch._private import example_size, named_arguments
from tilewright.torch._values import Builder, Operand, Value

_MOST_GPU_GROUPS = 4096
# This marks an addmm whose addend is a product, to which its own is only an update.
UPDATES = "tilewright_updates"
_DECOMPOSABLE = (aten.mm, aten.bmm, aten.addmm, aten.mv, aten.addmv, aten.dot, aten.vdot)


class Norm(NamedTuple):
    """Scales each row of A by rsqrt(squares / width + epsilon), which gives `result`."""

    result: Node
    squares: Node
    width: int
    epsilon: float


@dataclass(frozen=True)
class Product:
    """activation(alpha * (norm(a) @ b + update) * scales + beta * addend)"""

    node: Node
    a: Node
    b: Node
    addend: Node | None = None
    beta: float = 1
    alpha: float = 1
    scales: tuple[Node | Operand, ...] = ()
    blocks: tuple[_scales.BlockScale, ...] = ()  # of A and B, or none
    activation: str | None = None
    fast_accum: bool = False
    offsets: Node | None = None
    form: tuple[int, ...] = ()  # of a packed B, whose node is its bytes
    norm: Norm | None = None
    update: tuple[Node, ...] = ()  # two thin factors, or none

    @property
    def b_shape(self) -> tuple[Any, ...]:
        return self.form[1:] or tuple(example(self.b).shape)

    @property
    def ragged(self) -> str | None:
        """The size that the offsets cut into groups."""
        return self.offsets and cut_dimension(example(self.a).dim(), example(self.b).dim())

    @property
    def is_ours(self) -> bool:
        return bool(self.form or self.node.target.namespace == "tilewright")

    def value(self, build: Builder, acc: Value, value_of: Callable[[Node], Value]) -> Value:
        """As in BLAS, a term whose factor is 0 is left out, whatever it holds."""
        if self.norm:
            squares = build.operand(Operand(self.norm.squares, False, True, False))
            mean = build("/", squares, self.norm.width)
            acc = build("*", acc, build("rsqrt", build("+", mean, self.norm.epsilon)))
        result = build.scaled(self.alpha, acc) if self.alpha else build("scale_or_zero", 0, acc)
        for scale in self.scales:
            factor = build.operand(scale) if isinstance(scale, Operand) else value_of(scale)
            result = build("*", result, factor)
        if self.addend is not None and self.beta != 0:
            result = build("+", result, build.scaled(self.beta, value_of(self.addend)))
        return build(self.activation, result) if self.activation else result


def _plain(node: Node, named: dict[str, Any]) -> Product:
    a, b, *_ = named.values()
    return Product(node, a, b, named.get("bias"), activation=named.get("activation"))


def _with_addend(node: Node, named: dict[str, Any]) -> Product:
    addend, a, b, *_ = named.values()
    if UPDATES in node.meta:
        return replace(read_product(addend), node=node, update=(a, b))
    if not all(isinstance(named[factor], int | float) for factor in ("beta", "alpha")):
        raise DeclinedError("alpha or beta is not a real constant")
    return Product(node, a, b, addend, named["beta"], named["alpha"])


def _scaled(node: Node, named: dict[str, Any]) -> Product:
    a, b, *_ = named.values()
    if "recipe_a" in named:
        scales, blocks = _scales.by_recipe(a, b, named)
    else:
        scales, blocks = _scales.by_shape(a, b, named["scale_a"], named["scale_b"])
    if example(node).dtype in FP8 and node.target is not ops.scaled_mm.default:
        raise DeclinedError("its result is fp8, where tilewright saturates and PyTorch may not")
    fast = named["use_fast_accum"]
    return Product(node, a, b, named["bias"], scales=scales, blocks=blocks, fast_accum=fast)


def _grouped(node: Node, named: dict[str, Any]) -> Product:
    a, b, *_ = named.values()
    offsets = named["offs"]
    if named.get("bias") is not None:
        raise DeclinedError("it has a bias, which PyTorch does not define")
    if offsets is not None:
        groups = example_size(example(offsets).shape[0], 1)
        if groups == 0 or (groups > _MOST_GPU_GROUPS and example(a).is_cuda):
            raise DeclinedError(f"it has {groups} groups")
    return Product(node, a, b, offsets=offsets)


def _scaled_grouped(node: Node, named: dict[str, Any]) -> Product:
    product = _grouped(node, named)
    a, b = product.a, product.b
    if "recipe_a" in named:
        scales, _ = _scales.by_recipe_of_groups(a, b, named)
    else:
        scales, _ = _scales.by_rows_of_groups(a, b, named["scale_a"], named["scale_b"])
    return replace(product, scales=scales, fast_accum=named["use_fast_accum"])


def _packed(node: Node, named: dict[str, Any]) -> Product:
    if named["offs"] is not None:
        raise DeclinedError("its weights are packed and grouped")
    gain = () if named["gain"] is None else (named["gain"],)
    form = tuple(named["form"])
    return Product(node, named["a"], named["b"], named["bias"], scales=gain, form=form)


READERS: dict[Any, Callable[[Node, dict[str, Any]], Product]] = {
    **dict.fromkeys((aten.mm.default, aten.mm.dtype, ops.mm.default), _plain),
    **dict.fromkeys((aten.bmm.default, aten.bmm.dtype, ops.bmm.default), _plain),
    **dict.fromkeys((aten.addmm.default, aten.addmm.dtype, ops.addmm.default), _with_addend),
    **dict.fromkeys((aten.baddbmm.default, aten.baddbmm.dtype, ops.baddbmm.default), _with_addend),
    **dict.fromkeys((aten._scaled_mm.default, ops.scaled_mm.default), _scaled),
    **dict.fromkeys((aten._grouped_mm.default, GROUPED_MM), _grouped),
    aten._scaled_mm_v2.default: _scaled,
    aten._scaled_grouped_mm.default: _scaled_grouped,
    aten._scaled_grouped_mm_v2.default: _scaled_grouped,
    aten._int_mm.default: _plain,
    ops._activated_mm.default: _plain,
    PACKED_MM: _packed,
}


def _is_decomposed(node: Node) -> bool:
    """Whether this is the multiplication that is left of a thin product."""
    origin = getattr(node.meta.get("original_aten"), "overloadpacket", None)
    has_factors = node.target is aten.mul.Tensor and all(isinstance(x, Node) for x in node.args)
    return has_factors and origin in _DECOMPOSABLE


def is_product(node: Node) -> bool:
    """Also those that we cannot take, so that the log can name them."""
    is_named_so = re.match(r"aten\.\w*mm(_\w*)?\.", str(node.target)) is not None
    return node.target in READERS or is_named_so or _is_decomposed(node)


def is_updated(node: Node) -> bool:
    """Whether a product is computed with the update that follows it."""
    return any(UPDATES in user.meta and user.args[0] is node for user in node.users)


def read_product(node: Node) -> Product:
    if _is_decomposed(node):
        raise DeclinedError("Inductor has turned this thin product into pointwise operations")
    if node.target not in READERS:
        raise DeclinedError(f"tilewright has no kernel for {node.target}")
    product = READERS[node.target](node, named_arguments(node))
    a, b = example(product.a), example(product.b)
    if not can_multiply(a.dtype, a.device):
        raise DeclinedError(f"tilewright has no kernel for {a.dtype} on {a.device}")
    if reason := reason_not_to_use(a.device):
        raise DeclinedError(reason)
    are_fp8 = a.dtype in FP8 and b.dtype in FP8 and (product.scales or product.blocks)
    dtypes = (torch.int8,) if node.target is aten._int_mm.default else FLOATS
    if not are_fp8 and not product.form and (a.dtype != b.dtype or a.dtype not in dtypes):
        raise DeclinedError(f"its factors are {a.dtype} and {b.dtype}")
    if same_size(example(node).numel(), 0):
        raise DeclinedError("its result is empty")
    return product
