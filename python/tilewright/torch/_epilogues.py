"""Defines the operator that takes any epilogue."""

import functools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _core
from tilewright._errors import ArgumentTypeError, ArgumentValueError
from tilewright._packed import Packed
from tilewright.torch._calls import autocast_dtype, product
from tilewright.torch._operators import check_devices, define, library
from tilewright.torch._packed import as_packed

# These names, and the library's own for the main result, can be no operand's.
A, B, B2, RESULT = "_a", "_b", "_b2", "_result"
PARTS = (B, "_b_more", "_b_last")
M, N, MN = 1, 2, 3
SCALES = ("a_scale", "b_scale", "_b2_scale")
UPDATE = ("a_update", "b_update")
_OPTIONS = ("a_block", "b_block", "_forms", "precision", "fast_accum")
# Keywords that shape the sums, and nothing after them.
OF_SUMS = (*PARTS[1:], *SCALES, *UPDATE, "offsets", "rows", *_OPTIONS)

Named = dict[str, Any]


class Port(NamedTuple):
    axes: int
    block: int  # of columns

    def indices(self) -> str:
        return ("[]", "[m]", "[n]", f"[m,n/{self.block}]" if self.block > 1 else "[m,n]")[self.axes]


@functools.lru_cache(4096)
def ports_of(epilogue: str) -> tuple[dict[str, Port], dict[str, Port]]:
    """The operands, and the stored outputs."""
    ports: tuple[dict[str, Port], dict[str, Port]] = {}, {}
    for name, axes, block, is_output in _core.names(epilogue):
        ports[is_output][name] = Port(axes, block)
    ports[0].pop("acc2", None)
    return ports


def reductions(epilogue: str) -> list[bool]:
    """Which of a call's results are such."""
    return [False, *(port.axes != MN for port in ports_of(epilogue)[1].values())]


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
    more = named.pop("b_more") if isinstance(named.get("b_more"), tuple | list) else ()
    if len(factors) not in (1, 2) or len(more) >= len(PARTS):
        raise ArgumentTypeError("'b' must be one or two tensors, and 'b_more' two at most")
    weights = dict(zip((B, B2), factors, strict=False)) | dict(zip(PARTS[1:], more, strict=False))
    if all(isinstance(x, Packed) for x in weights.values()):
        named["_forms"] = [(name, x.coding, *x.shape) for name, x in weights.items()]
        weights = {name: x.data for name, x in weights.items()}
    if not all(isinstance(x, Tensor) for x in (a, *weights.values())):
        raise ArgumentTypeError("'a' must be a tensor, and the Bs all tensors or all packed")
    lowered = {A: a} | weights
    if all(isinstance(named.get(name), Tensor) for name in UPDATE):
        lowered |= {name: named[name] for name in UPDATE}
    if isinstance(named.get("b_scale"), tuple | list):
        named["b_scale"], named["_b2_scale"] = named["b_scale"]
    for name, x in keywords.items():
        # In the call's text, each new value of a scalar would compile the graph again.
        if isinstance(x, float) and torch.compiler.is_compiling():
            wide = torch.float64 if a.dtype == torch.float64 else torch.float32
            named[name] = a.new_ones((), dtype=wide) * x
    return named | {name: x.to(autocast_dtype(x)) for name, x in lowered.items()}


def call(epilogue: str, named: Named) -> list[Tensor]:
    """The main result, or an empty bool in its place, and then the stored outputs."""
    tensors = {name: x for name, x in named.items() if isinstance(x, Tensor)}
    others = [[name, x] for name, x in named.items() if name not in tensors and x is not None]
    return list(MATMUL(epilogue, _spelled([list(tensors), others]), list(tensors.values())))


def named_from(keywords: str, tensors: Sequence[Any]) -> Named:
    names, others = json.loads(keywords, strict=False)
    named = {name: tuple(x) if isinstance(x, list) else x for name, x in others}
    return named | dict(zip(names, tensors, strict=True))


def forms_of(named: Named) -> dict[str, list[int]]:
    """The form of each B that is packed."""
    return {name: form for name, *form in named.get("_forms", ()) if name in named}


def _library_call(epilogue: str, named: Named) -> list[Tensor]:
    keywords = {name: x for name, x in named.items() if name != "_forms"}
    keywords |= {name: as_packed(named[name], form) for name, form in forms_of(named).items()}
    a, *factors = (keywords.pop(name) for name in (A, B, B2) if name in keywords)
    if more := tuple(keywords.pop(name) for name in PARTS[1:] if name in keywords):
        keywords["b_more"] = more
    if "_b2_scale" in keywords:
        keywords["b_scale"] = keywords["b_scale"], keywords.pop("_b2_scale")
    results = product(a, factors[0] if len(factors) == 1 else tuple(factors), epilogue, **keywords)
    results = list(results) if isinstance(results, tuple) else [results]
    has_result = len(results) > len(ports_of(epilogue)[1])
    return results if has_result else [a.new_empty(0, dtype=torch.bool), *results]


# ---- Shapes and dtypes, for tracing ----


def extras_of(epilogue: str, named: Named) -> Named:
    """A name that the epilogue reads is an operand, even if it is also an option's."""
    return {name: x for name, x in named.items() if name not in ports_of(epilogue)[0]}


def shapes_of_parts(named: Named) -> dict[str, tuple[Any, ...]]:
    forms = forms_of(named)
    return {x: tuple(forms[x][1:] if forms else named[x].shape) for x in PARTS if x in named}


def shape_of_b(named: Named) -> tuple[Any, ...]:
    first, *more = shapes_of_parts(named).values()
    if more and any(len(x) != 2 or x[0] != first[0] for x in (first, *more)):
        raise ArgumentValueError("with 'b_more', each part of B must be a matrix with the same K")
    return (first[0], first[1] + sum(x[1] for x in more)) if more else first


def _shape_of(port: Port, extras: Named) -> tuple[Any, ...]:
    a, b = extras[A].shape, shape_of_b(extras)
    if not a or not b or a[-1] != b[-2:][0]:
        raise ArgumentValueError(f"shapes {tuple(a)} and {tuple(b)} cannot be multiplied")
    batch = torch.broadcast_shapes(a[:-2], b[:-2])
    if "offsets" in extras:
        batch = () if len(b) == 3 and port.axes & M else extras["offsets"].shape
    rows = extras["rows"].shape[-1:] if "rows" in extras else a[-2:-1]
    columns = [(b[-1] + port.block - 1) // port.block] if len(b) > 1 else []
    return (*batch, *(rows if port.axes & M else ()), *(columns if port.axes & N else ()))


def _dtypes(epilogue: str, named: Named) -> list[torch.dtype]:
    """The library has the rules, and checks the names too, so this makes a tiny real call."""
    operands = ports_of(epilogue)[0]
    kept = {name: x for name, x in named.items() if name not in OF_SUMS or name in operands}
    with torch._subclasses.fake_tensor.unset_fake_temporarily(), torch._C._DisableFuncTorch():
        for name, x in kept.items():
            if isinstance(x, Tensor):
                is_packed = name in (B, B2) and "_forms" in named
                kept[name] = torch.empty(1, dtype=(named[A] if is_packed else x).dtype)
        return [x.dtype for x in _library_call(epilogue, kept)]


def _matmul(is_fake: bool, epilogue: str, keywords: str, tensors: list[Tensor]) -> list[Tensor]:
    named = named_from(keywords, tensors)
    extras, stored = extras_of(epilogue, named), ports_of(epilogue)[1]
    if buffers := extras.keys() & {"out", "out_rows", *stored}:
        raise ArgumentTypeError(
            f"an operator allocates its results, so it takes no '{min(buffers)}'; "
            f"tilewright.matmul does"
        )
    if not is_fake:
        return _library_call(epilogue, named)
    check_devices(*tensors)
    ports = zip([Port(MN, 1), *stored.values()], _dtypes(epilogue, named), strict=True)
    return [
        named[A].new_empty(0 if dtype == torch.bool else _shape_of(port, extras), dtype=dtype)
        for port, dtype in ports
    ]


MATMUL = define(
    "_matmul(str epilogue, str keywords, Tensor[] tensors) -> Tensor[]", _matmul, autocasts=False
)


def flops(epilogue: str, keywords: str, tensors: list[Tensor], **_: Any) -> int:
    extras = extras_of(epilogue, named_from(keywords, tensors))
    shape = _shape_of(Port(MN, 1), extras)
    # Groups along K share it out.
    elements = math.prod(shape[-2:] if "offsets" in extras else shape)
    update = math.prod(shape) * extras["a_update"].shape[-1] if "a_update" in extras else 0
    return int(2 * ((1 + (B2 in extras)) * elements * extras[A].shape[-1] + update))


def _map(info: Any, dims: Any, epilogue: str, keywords: str, tensors: list[Tensor]) -> Any:
    columns = [
        [x] * info.batch_size if dim is None else x.unbind(dim)
        for x, dim in zip(tensors, dims[2], strict=True)
    ]
    samples = [MATMUL(epilogue, keywords, list(each)) for each in zip(*columns, strict=True)]
    return [torch.stack(each) for each in zip(*samples, strict=True)], [0] * len(samples[0])


torch.library.register_vmap(MATMUL, _map, lib=library)
