"""Defines the operator that takes any epilogue, and its gradient.

The gradient is a product too. The library derives its epilogue from the first one, and that runs
on sums that are computed anew, so the forward pass saves nothing of the result's size.
"""

import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _core
from tilewright._errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from tilewright._packed import Packed
from tilewright.torch._calls import DTYPE_NAMES, FLOATS, autocast_dtype, product
from tilewright.torch._grouped import GROUPED_MM
from tilewright.torch._operators import check_devices, define, library
from tilewright.torch._packed import TRANSPOSED_MM, as_packed

# These names, and the library's own for the main result, can be no operand's.
A, B, B2, RESULT = "_a", "_b", "_b2", "_result"
_M, _N, _MN = 1, 2, 3
_MOST_STORED = 7
_SCALES = ("a_scale", "b_scale", "_b2_scale")
# These tensors enter the sums, but get no gradient.
_CONSTANT = (*_SCALES, "a_update", "b_update")
# Keywords that shape the sums, and so belong to the call that computes them anew too.
_OF_SUMS = ("offsets", "rows", *_CONSTANT, "a_block", "b_block", "_form", "precision", "fast_accum")

Named = dict[str, Any]


class Port(NamedTuple):
    axes: int
    block: int  # of columns

    def indices(self) -> str:
        return ("[]", "[m]", "[n]", f"[m,n/{self.block}]" if self.block > 1 else "[m,n]")[self.axes]


@functools.lru_cache(4096)
def _ports(epilogue: str) -> tuple[dict[str, Port], dict[str, Port]]:
    """The operands, and the stored outputs."""
    ports: tuple[dict[str, Port], dict[str, Port]] = {}, {}
    for name, axes, block, is_output in _core.names(epilogue):
        ports[is_output][name] = Port(axes, block)
    ports[0].pop("acc2", None)
    return ports


def reductions(epilogue: str) -> list[bool]:
    """Which of a call's results are such."""
    return [False, *(port.axes != _MN for port in _ports(epilogue)[1].values())]


# ---- A call is a text and a list of tensors ----


def _spelled(value: Any) -> str:
    """As JSON. Dynamo can trace this, and not the library's encoder."""
    if isinstance(value, tuple | list):
        return f"[{', '.join([_spelled(x) for x in value])}]"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    if isinstance(value, str | torch.dtype):
        return '"' + f"{value}".replace("\\", "\\\\").replace('"', '\\"') + '"'
    if not isinstance(value, int | float):
        raise ArgumentTypeError(f"a keyword must be a tensor, a number or an option, not {value!r}")
    return f"{value}".replace("inf", "Infinity").replace("nan", "NaN")


def flattened(a: Tensor, b: Any, keywords: Named) -> Named:
    """The arguments of tilewright.matmul, with no pairs, and after autocast."""
    factors, named = list(b) if isinstance(b, tuple | list) else [b], dict(keywords)
    if factors and all(isinstance(x, Packed) for x in factors):
        if any((x.coding, x.shape) != (factors[0].coding, factors[0].shape) for x in factors):
            raise ArgumentTypeError("two packed weights must have the same shape and coding")
        named["_form"] = (factors[0].coding, *factors[0].shape)
        factors = [x.data for x in factors]
    if len(factors) not in (1, 2) or not all(isinstance(x, Tensor) for x in (a, *factors)):
        raise ArgumentTypeError(
            "'a' must be a tensor, and 'b' one or two tensors or packed weights"
        )
    if isinstance(named.get("b_more"), tuple | list):
        raise ArgumentTypeError("an operator takes no 'b_more'; tilewright.matmul does")
    if isinstance(named.get("b_scale"), tuple | list):
        named["b_scale"], named["_b2_scale"] = named["b_scale"]
    for name, x in keywords.items():
        # In the call's text, each new value of a scalar would compile the graph again.
        if isinstance(x, float) and torch.compiler.is_compiling():
            wide = torch.float64 if a.dtype == torch.float64 else torch.float32
            named[name] = a.new_ones((), dtype=wide) * x
    lowered = [x.to(autocast_dtype(x)) for x in (a, *factors)]
    return dict(zip((A, B, B2), lowered, strict=False)) | named


def call(epilogue: str, named: Named) -> list[Tensor]:
    """The main result, or an empty bool in its place, and then the stored outputs."""
    tensors = {name: x for name, x in named.items() if isinstance(x, Tensor)}
    others = [[name, x] for name, x in named.items() if name not in tensors and x is not None]
    return list(MATMUL(epilogue, _spelled([list(tensors), others]), list(tensors.values())))


def _named(keywords: str, tensors: Sequence[Any]) -> Named:
    names, others = json.loads(keywords, strict=False)
    named = {name: tuple(x) if isinstance(x, list) else x for name, x in others}
    return named | dict(zip(names, tensors, strict=True))


def _library_call(epilogue: str, named: Named) -> list[Tensor]:
    keywords = dict(named)
    a, form = keywords.pop(A), keywords.pop("_form", None)
    factors = [keywords.pop(name) for name in (B, B2) if name in keywords]
    factors = [as_packed(x, form) for x in factors] if form else factors
    if "_b2_scale" in keywords:
        keywords["b_scale"] = keywords["b_scale"], keywords.pop("_b2_scale")
    results = product(a, factors[0] if len(factors) == 1 else tuple(factors), epilogue, **keywords)
    results = list(results) if isinstance(results, tuple) else [results]
    has_result = len(results) > len(_ports(epilogue)[1])
    return results if has_result else [a.new_empty(0, dtype=torch.bool), *results]


# ---- Shapes and dtypes, for tracing ----


def _extras(epilogue: str, named: Named) -> Named:
    """A name that the epilogue reads is an operand, even if it is also an option's."""
    return {name: x for name, x in named.items() if name not in _ports(epilogue)[0]}


def _b_shape(named: Named) -> Sequence[Any]:
    return tuple(named["_form"][1:] if "_form" in named else named[B].shape)


def _shape_of(port: Port, extras: Named) -> tuple[Any, ...]:
    a, b = extras[A].shape, _b_shape(extras)
    if not a or not b or a[-1] != b[-2:][0]:
        raise ArgumentValueError(f"shapes {tuple(a)} and {tuple(b)} cannot be multiplied")
    batch = torch.broadcast_shapes(a[:-2], b[:-2])
    if "offsets" in extras:
        batch = () if len(b) == 3 and port.axes & _M else extras["offsets"].shape
    rows = extras["rows"].shape[-1:] if "rows" in extras else a[-2:-1]
    columns = [(b[-1] + port.block - 1) // port.block] if len(b) > 1 else []
    return (*batch, *(rows if port.axes & _M else ()), *(columns if port.axes & _N else ()))


def _dtypes(epilogue: str, named: Named) -> list[torch.dtype]:
    """The library has the rules, and checks the names too, so this makes a tiny real call."""
    operands = _ports(epilogue)[0]
    kept = {name: x for name, x in named.items() if name not in _OF_SUMS or name in operands}
    with torch._subclasses.fake_tensor.unset_fake_temporarily(), torch._C._DisableFuncTorch():
        for name, x in kept.items():
            if isinstance(x, Tensor):
                is_packed = name in (B, B2) and "_form" in named
                kept[name] = torch.empty(1, dtype=(named[A] if is_packed else x).dtype)
        return [x.dtype for x in _library_call(epilogue, kept)]


def _matmul(is_fake: bool, epilogue: str, keywords: str, tensors: list[Tensor]) -> list[Tensor]:
    named = _named(keywords, tensors)
    extras, stored = _extras(epilogue, named), _ports(epilogue)[1]
    if buffers := extras.keys() & {"out", "out_rows", *stored}:
        raise ArgumentTypeError(
            f"an operator allocates its results, so it takes no '{min(buffers)}'; "
            f"tilewright.matmul does"
        )
    if not is_fake:
        return _library_call(epilogue, named)
    check_devices(*tensors)
    ports = zip([Port(_MN, 1), *stored.values()], _dtypes(epilogue, named), strict=True)
    return [
        named[A].new_empty(0 if dtype == torch.bool else _shape_of(port, extras), dtype=dtype)
        for port, dtype in ports
    ]


MATMUL = define(
    "_matmul(str epilogue, str keywords, Tensor[] tensors) -> Tensor[]", _matmul, autocasts=False
)


def flops(epilogue: str, keywords: str, tensors: list[Tensor], **_: Any) -> int:
    extras = _extras(epilogue, _named(keywords, tensors))
    shape = _shape_of(Port(_MN, 1), extras)
    # Groups along K share it out.
    elements = math.prod(shape[-2:] if "offsets" in extras else shape)
    return int(2 * (1 + (B2 in extras)) * elements * extras[A].shape[-1])


def _map(info: Any, dims: Any, epilogue: str, keywords: str, tensors: list[Tensor]) -> Any:
    columns = [
        [x] * info.batch_size if dim is None else x.unbind(dim)
        for x, dim in zip(tensors, dims[2], strict=True)
    ]
    samples = [MATMUL(epilogue, keywords, list(each)) for each in zip(*columns, strict=True)]
    return [torch.stack(each) for each in zip(*samples, strict=True)], [0] * len(samples[0])


torch.library.register_vmap(MATMUL, _map, lib=library)

# ---- The gradient ----


class Derivation:
    """Takes the gradients of a call's outputs back to those of its tensors."""

    def __init__(
        self, epilogue: str, keywords: str, tensors: Sequence[Tensor], results: Sequence[Any]
    ) -> None:
        self.epilogue = epilogue
        self.named = _named(keywords, tensors)
        self.names = json.loads(keywords, strict=False)[0]
        self.extras = _extras(epilogue, self.named)
        self.operands, stored = _ports(epilogue)
        self.outputs = {RESULT: Port(_MN, 1)} | stored
        self.results = dict(zip(self.outputs, results, strict=True))
        self.a, self.b_shape = self.named[A], _b_shape(self.named)

    def _derive(self, given: Sequence[str], wanted: Sequence[str]) -> str:
        return _core.gradient(self.epilogue, self.a.dtype, " ".join(given), " ".join(wanted))

    def _run(self, statements: str, stores: list[str], values: Named) -> Iterator[Tensor]:
        sums = {name: x for name, x in self.extras.items() if name in (A, B, B2, *_OF_SUMS)}
        if not re.search(r"\bacc2\b", statements):
            sums = {name: x for name, x in sums.items() if name not in (B2, "_b2_scale")}
        if not re.search(r"\bacc2?\b", statements) and sums.keys() <= {A, B, "precision"}:
            # The sums are never read, so there is nothing to multiply.
            sums[A], sums[B] = self.a[..., :0], sums[B].narrow(-min(len(self.b_shape), 2), 0, 0)
        values = values | {f"x_{name}": self.named[name] for name in self.operands}
        for first in range(0, len(stores), _MOST_STORED):
            text = statements + "\n".join(stores[first : first + _MOST_STORED])
            yield from call(text, sums | {name: values[name] for name in _ports(text)[0]})[1:]

    def _spread_to_extremes(self, name: str, grad: Tensor) -> Tensor:
        """Equal terms share the gradient of a max or a min.

        Another kernel's terms may differ in their last bits, so the saved result is of no use.
        """
        arithmetic = "f64" if self.a.dtype == torch.float64 else "f32"
        with torch.no_grad():
            store = f"terms[m,n] = {arithmetic}(t_{name})"
            (terms,) = self._run(self._derive([], [name]), [store], {})
        axes, matrix = self.outputs[name].axes, self._as_matrix(terms)
        if "offsets" in self.extras and len(self.b_shape) == 3 and not axes & _M:
            raise UnsupportedError(f"'{name}' runs over groups of rows, and has no derivative")
        dims = [dim for dim, axis in ((-2, _M), (-1, _N)) if not axes & axis]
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
            if re.search(rf"\bg_{name}\[m,n\]", statements) and port.axes != _MN:
                values[f"g_{name}"] = self._spread_to_extremes(name, grad)
                continue
            for letter, x in (("g", grad), ("y", self.results[name])):
                is_column = x is not None and port.axes == 0 and len(self.b_shape) > 1
                values[f"{letter}_{name}"] = x.unsqueeze(-1) if is_column else x
        return values

    def _store(self, name: str) -> str:
        if name in ("acc", "acc2"):
            return f"of_{name}[m,n] = {DTYPE_NAMES[self.a.dtype]}(d_{name})"
        port, dtype = self.operands[name], self.named[name].dtype
        if port.block > 1:
            return f"of_x_{name}{port.indices()} = block_sum(d_{name}, {port.block})"
        cast = DTYPE_NAMES[dtype] if dtype in FLOATS else "f32"
        return f"of_x_{name}{port.indices()} = {cast if port.axes == _MN else 'sum'}(d_{name})"

    def _multiply(self, x: Tensor, y: Tensor) -> Tensor:
        if "offsets" in self.extras:
            return GROUPED_MM(x, y, self.extras["offsets"])
        return call("acc", {A: x, B: y, "precision": self.extras.get("precision")})[0]

    def _of_a(self, name: str, grad: Tensor) -> Tensor:
        b = self.named[name]
        if "_form" in self.extras:
            form, offsets = self.extras["_form"], self.extras.get("offsets")
            rows = TRANSPOSED_MM(grad.flatten(0, -2), b, form, None, offsets)
            return rows.view(self.a.shape)
        rows = self._multiply(grad, b.unsqueeze(0) if b.dim() == 1 else b.mT)
        return rows.sum_to_size(torch.atleast_2d(self.a).shape).view(self.a.shape)

    def _of_b(self, name: str, grad: Tensor) -> Tensor:
        a, b = torch.atleast_2d(self.a), self.named[name]
        if b.dim() <= 2 and "offsets" not in self.extras:
            a, grad = a.flatten(0, -2), grad.flatten(0, -2)
        # A linear layer's weight is transposed, and autograd would copy a gradient that is not.
        is_transposed = b.dim() > 1 and b.stride(-2) == 1 and b.stride(-1) != 1
        whole = self._multiply(grad.mT, a).mT if is_transposed else self._multiply(a.mT, grad)
        return whole.squeeze(-1) if b.dim() == 1 else whole.sum_to_size(b.shape)

    def _check(self, needed: list[str]) -> None:
        if constant := set(needed) & self.extras.keys() & set(_CONSTANT):
            raise UnsupportedError(f"'{min(constant)}' has no derivative")
        hidden = self.extras.keys() & {"rows", *_SCALES}
        if "_form" in self.extras and len(self.b_shape) == 3 and "offsets" not in self.extras:
            hidden.add("a batch of packed weights")
        if {A, B, B2} & set(needed) and (hidden or self.a.dtype not in FLOATS):
            raise UnsupportedError(
                f"the factors have no derivative with {min(hidden, default=self.a.dtype)}"
            )

    def gradients(self, grads: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
        needed = [name for name, need in zip(self.names, needs, strict=True) if need]
        self._check(needed)
        given = {name: x for name, x in zip(self.outputs, grads, strict=True) if x is not None}
        sets = {x: acc for x, acc in ((B, "acc"), (B2, "acc2")) if x in self.named}
        sets = {x: acc for x, acc in sets.items() if A in needed or x in needed}
        wanted = [*sets.values(), *(name for name in needed if name in self.operands)]
        statements = self._derive(list(given), wanted)
        stores, values = list(map(self._store, wanted)), self._values(statements, given)
        found = dict(zip(wanted, self._run(statements, stores, values), strict=True))
        for name in found.keys() & self.operands.keys():
            x = self.named[name]
            shape = x.shape[max(x.dim() - found[name].dim(), 0) :]
            found[name] = found[name].sum_to_size(shape).reshape(x.shape).to(x.dtype)
        for name, acc in sets.items():
            grad = self._as_matrix(found[acc])
            if A in needed:
                term = self._of_a(name, grad)
                found[A] = found[A] + term if A in found else term
            if name in needed:
                found[name] = self._of_b(name, grad)
        return [found.get(name) for name in self.names]
