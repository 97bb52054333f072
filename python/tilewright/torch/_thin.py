"""Keeps thin products as matrix products, for the options that ask us to take every one.

Inductor turns a product with a vector, or with a dimension of 1, into pointwise operations and a
sum before the pass can see it. Their order of summation depends on the other sizes.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from tilewright.torch._calls import FLOATS
from tilewright.torch._nodes import aten, same_size
from tilewright.torch._private import select_decomp_table


def _mv(matrix: Tensor, vector: Tensor) -> Any:
    return aten.mm(matrix, vector.unsqueeze(1)).squeeze(1)


def _addmv(addend: Tensor, matrix: Tensor, vector: Tensor, **factors: Any) -> Any:
    return aten.addmm(addend.unsqueeze(-1), matrix, vector.unsqueeze(1), **factors).squeeze(1)


def _dot(first: Tensor, second: Tensor) -> Any:
    return _mv(first.unsqueeze(0), second).squeeze(0)


def _bmm(a: Tensor, b: Tensor) -> Any:
    """On a GPU, Inductor would later make a batch of one an `mm`, and decompose it its own way."""
    if same_size(a.shape[0], 1):
        return aten.mm(a.squeeze(0), b.squeeze(0)).unsqueeze(0)
    return NotImplemented


def _for_floats(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *rest, **named: (ours if x.dtype in FLOATS else theirs)(x, *rest, **named)


def decompositions_that_keep_products() -> dict[Any, Callable[..., Any]]:
    table = dict(select_decomp_table())
    replacements: dict[Any, Callable[..., Any]] = {
        aten.mv.default: _mv,
        aten.addmv.default: _addmv,
        aten.dot.default: _dot,
        aten.vdot.default: _dot,
    }
    for product in (aten.mm, aten.bmm, aten.addmm):
        for overload in (product.default, product.dtype):
            replacements[overload] = lambda *_, **__: NotImplemented
    replacements[aten.bmm.default] = _bmm
    return table | {op: _for_floats(ours, table[op]) for op, ours in replacements.items()}
