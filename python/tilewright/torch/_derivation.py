"""The gradient of the operator that takes any epilogue.

The gradient is a product too. The library derives its epilogue from the first one, and that runs
on sums that are computed anew, so the forward pass saves nothing of the result's size.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _core
from tilewright._errors import UnsupportedError
from tilewright.torch._calls import DTYPE_NAMES, FLOATS
from tilewright.torch._epilogues import (
    B2,
    MN,
    OF_SUMS,
    PARTS,
    RESULT,
    SCALES,
    UPDATE,
    A,
    B,
    M,
    N,
    Named,
    Port,
    call,
    extras_of,
    forms_of,
    named_from,
    ports_of,
    shape_of_b,
    shapes_of_parts,
)
from tilewright.torch._grouped import GROUPED_MM
from tilewright.torch._packed import TRANSPOSED_MM

_MOST_STORED = 7


class Term(NamedTuple):
    """A product of two named factors, which is added to some columns of `acc` or of `acc2`."""

    left: str
    right: str
    acc: str = "acc"
    columns: slice = slice(None)


class Derivation:
    """Takes the gradients of a call's outputs back to those of its tensors."""

    def __init__(
        self, epilogue: str, keywords: str, tensors: Sequence[Tensor], results: Sequence[Any]
    ) -> None:
        self.epilogue = epilogue
        self.named = named_from(keywords, tensors)
        self.names = json.loads(keywords, strict=False)[0]
        self.extras = extras_of(epilogue, self.named)
        self.operands, stored = ports_of(epilogue)
        self.outputs = {RESULT: Port(MN, 1)} | stored
        self.results = dict(zip(self.outputs, results, strict=True))
        self.a, self.b_shape = self.named[A], shape_of_b(self.named)
        self.forms, self.offsets = forms_of(self.named), self.extras.get("offsets")
        self.cuts_k = self.offsets is not None and len(self.b_shape) == 2

    def _derive(self, given: Sequence[str], wanted: Sequence[str]) -> str:
        return _core.gradient(self.epilogue, self.a.dtype, " ".join(given), " ".join(wanted))

    def _run(self, statements: str, stores: list[str], values: Named) -> Iterator[Tensor]:
        sums = {name: x for name, x in self.extras.items() if name in (A, B, B2, *OF_SUMS)}
        if not re.search(r"\bacc2\b", statements):
            sums = {name: x for name, x in sums.items() if name not in (B2, "_b2_scale")}
        if not re.search(r"\bacc2?\b", statements) and not self.cuts_k:
            # The sums are never read, so there is nothing to multiply.
            sums = {name: sums[name] for name in ("offsets", "rows") if name in sums}
            empty = (*self.b_shape[:-2], 0, *self.b_shape[-2:][1:])
            sums |= {A: self.a[..., :0], B: self.a.new_empty(empty)}
        values = values | {f"x_{name}": self.named[name] for name in self.operands}
        for first in range(0, len(stores), _MOST_STORED):
            text = statements + "\n".join(stores[first : first + _MOST_STORED])
            yield from call(text, sums | {name: values[name] for name in ports_of(text)[0]})[1:]

    def _spread_to_extremes(self, name: str, grad: Tensor) -> Tensor:
        """Equal terms share the gradient of a max or a min.

        Another kernel's terms may differ in their last bits, so the saved result is of no use.
        """
        arithmetic = "f64" if self.a.dtype == torch.float64 else "f32"
        with torch.no_grad():
            store = f"terms[m,n] = {arithmetic}(t_{name})"
            (terms,) = self._run(self._derive([], [name]), [store], {})
        axes, matrix = self.outputs[name].axes, self._as_matrix(terms)
        if self.offsets is not None and not self.cuts_k and not axes & M:
            raise UnsupportedError(f"'{name}' runs over groups of rows, and has no derivative")
        dims = [dim for dim, axis in ((-2, M), (-1, N)) if not axes & axis]
        if matrix.numel() == 0:
            return terms
        greatest = matrix.amax(dims, keepdim=True)
        is_extreme = matrix == greatest
        shares = grad.reshape(greatest.shape) / is_extreme.sum(dims, keepdim=True)
        return (is_extreme * shares).reshape(terms.shape)

    def _as_matrix(self, x: Tensor) -> Tensor:
        """Gives back the dimensions that a result lacks if a factor is a vector."""
        x = x.unsqueeze(-1) if len(self.b_shape) == 1 else x
        return x.unsqueeze(-2) if self.a.dim() == 1 else x

    def _values(self, statements: str, grads: Named) -> Named:
        values = {}
        for name, grad in grads.items():
            port = self.outputs[name]
            if re.search(rf"\bg_{name}\[m,n\]", statements) and port.axes != MN:
                values[f"g_{name}"] = self._spread_to_extremes(name, grad)
                continue
            for letter, x in (("g", grad), ("y", self.results[name])):
                is_column = x is not None and port.axes == 0 and len(self.b_shape) > 1
                values[f"{letter}_{name}"] = x.unsqueeze(-1) if is_column else x
        return values

    def _store(self, name: str) -> str:
        if name in ("acc", "acc2"):
            # Beside factors in fp8, only an update has a gradient.
            like = self.a if self.a.dtype in FLOATS else self.extras["a_update"]
            return f"of_{name}[m,n] = {DTYPE_NAMES[like.dtype]}(d_{name})"
        port, dtype = self.operands[name], self.named[name].dtype
        if port.block > 1:
            return f"of_x_{name}{port.indices()} = block_sum(d_{name}, {port.block})"
        cast = DTYPE_NAMES[dtype] if dtype in FLOATS else "f32"
        return f"of_x_{name}{port.indices()} = {cast if port.axes == MN else 'sum'}(d_{name})"

    def _terms(self) -> Iterator[Term]:
        start, parts = 0, shapes_of_parts(self.named)
        for name, shape in parts.items():
            end = start + shape[-1]
            yield Term(A, name, "acc", slice(start, end)) if len(parts) > 1 else Term(A, name)
            start = end
        if B2 in self.named:
            yield Term(A, B2, "acc2")
        if "a_update" in self.extras:
            yield Term(*UPDATE)

    def _offsets_of(self, term: Term) -> Any:
        """Groups along K do not cut an update, to which they are a batch."""
        return None if self.cuts_k and term.left != A else self.offsets

    def _multiply(self, x: Tensor, y: Tensor, offsets: Any) -> Tensor:
        if offsets is not None:
            return GROUPED_MM(x, y, offsets)
        return call("acc", {A: x, B: y, "precision": self.extras.get("precision")})[0]

    def _of_left(self, term: Term, grad: Tensor) -> Tensor:
        a, b, offsets = self.named[term.left], self.named[term.right], self._offsets_of(term)
        if form := self.forms.get(term.right):
            return TRANSPOSED_MM(grad.flatten(0, -2), b, form, None, offsets).view(a.shape)
        if offsets is not None and not self.cuts_k:
            b = b.expand(offsets.shape[0], *b.shape[-2:])
        rows = self._multiply(grad, b.unsqueeze(0) if b.dim() == 1 else b.mT, offsets)
        return rows.sum_to_size(torch.atleast_2d(a).shape).view(a.shape)

    def _of_right(self, term: Term, grad: Tensor) -> Tensor:
        a, b = torch.atleast_2d(self.named[term.left]), self.named[term.right]
        offsets = self._offsets_of(term)
        if b.dim() <= 2 and offsets is None:
            a, grad = a.expand(*grad.shape[:-1], -1).flatten(0, -2), grad.flatten(0, -2)
        # A linear layer's weight is transposed, and autograd would copy a gradient that is not.
        if b.dim() > 1 and b.stride(-2) == 1 and b.stride(-1) != 1:
            whole = self._multiply(grad.mT, a, offsets).mT
        else:
            whole = self._multiply(a.mT, grad, offsets)
        return whole.squeeze(-1) if b.dim() == 1 else whole.sum_to_size(b.shape)

    def _check(self, needed: list[str]) -> None:
        if constant := set(needed) & self.extras.keys() & set(SCALES):
            raise UnsupportedError(f"'{min(constant)}' has no derivative")
        hidden = self.extras.keys() & {"rows", *SCALES}
        if self.forms and len(self.b_shape) == 3 and self.offsets is None:
            hidden.add("a batch of packed weights")
        if {A, B2, *PARTS} & set(needed) and (hidden or self.a.dtype not in FLOATS):
            raise UnsupportedError(
                f"the factors have no derivative with {min(hidden, default=self.a.dtype)}"
            )

    def gradients(self, grads: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
        needed = [name for name, need in zip(self.names, needs, strict=True) if need]
        self._check(needed)
        given = {name: x for name, x in zip(self.outputs, grads, strict=True) if x is not None}
        terms = [x for x in self._terms() if x.left in needed or x.right in needed]
        wanted = [*sorted({x.acc for x in terms}), *(x for x in needed if x in self.operands)]
        statements = self._derive(list(given), wanted)
        stores, values = list(map(self._store, wanted)), self._values(statements, given)
        found = dict(zip(wanted, self._run(statements, stores, values), strict=True))
        for name in found.keys() & self.operands.keys():
            x = self.named[name]
            shape = x.shape[max(x.dim() - found[name].dim(), 0) :]
            found[name] = found[name].sum_to_size(shape).reshape(x.shape).to(x.dtype)
        for term in terms:
            grad = self._as_matrix(found[term.acc])[..., term.columns]
            grad = grad.to(self.named[term.left].dtype)
            if term.left in needed:
                share = self._of_left(term, grad)
                found[term.left] = found[term.left] + share if term.left in found else share
            if term.right in needed:
                found[term.right] = self._of_right(term, grad)
        return [found.get(name) for name in self.names]
