"""The fused operator, and the line that Inductor writes for it.

That line calls the C function tilewright.matmul itself, with no dispatcher or Python between.
"""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._arrays import Example
from tilewright._core import matmul
from tilewright.torch import _kernels
from tilewright.torch._calls import DTYPE_NAMES
from tilewright.torch._grouped import cut_dimension, padded_empty, shape_of_product, write_into
from tilewright.torch._operators import define
from tilewright.torch._packed import as_packed
from tilewright.torch._private import example_sizes, extern_kernels, ir, lower_with, traced_strides

_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}

# Generated code finds its callees here, also when it comes from Inductor's cache.
extern_kernels.tilewright_matmul = matmul
extern_kernels.tilewright_dynamic_matmul = _kernels.dynamic_matmul
extern_kernels.tilewright_write_into = write_into
extern_kernels.tilewright_packed = as_packed


def _named(
    operands: Sequence[Any], scales: Sequence[Any], offsets: Any, update: Sequence[Any]
) -> dict[str, Any]:
    """The tensors that a call takes as keywords."""
    named = {f"x{index}": operand for index, operand in enumerate(operands)}
    named |= zip(("a_scale", "b_scale", "b2_scale"), scales, strict=False)
    named |= zip(("a_update", "b_update"), update, strict=False)
    return named if offsets is None else named | {"offsets": offsets}


def _forms(form: Sequence[int], sizes: Sequence[Sequence[Any]]) -> list[tuple[int, ...]]:
    """Of each B or part of B, from their sizes. A packed part's bytes tell its columns."""
    return [(*form[:-1], int(form[-1] * x[0] // sizes[0][0])) if form else () for x in sizes]


def _joint_shape(form: Sequence[int], sizes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    """The shape of a B whose parts have these sizes."""
    shapes = [own[1:] or size for own, size in zip(_forms(form, sizes), sizes, strict=True)]
    return (*shapes[0][:-1], sum(shape[-1] for shape in shapes))


def _factors(
    bs: Sequence[Any], forms: Sequence[Sequence[int]], parts: int
) -> tuple[Any, dict[str, Any]]:
    """B or the pair of them, and the keyword for the last `parts` of `bs`."""
    bs = [as_packed(x, form) if form else x for x, form in zip(bs, forms, strict=True)]
    more = {"b_more": tuple(bs[1:])} if parts else {}
    return bs[0] if parts or len(bs) == 1 else tuple(bs), more


def _paired(named: dict[str, Any], pair: Callable[[list[Any]], Any] = tuple) -> dict[str, Any]:
    """Python takes the scales of two Bs as a pair, as it takes the Bs."""
    if "b2_scale" in named:
        named["b_scale"] = pair([named["b_scale"], named.pop("b2_scale")])
    return named


def _written_pair(references: list[str]) -> str:
    return references[0] if len(references) == 1 else f"({', '.join(references)})"


def _shapes(epilogue: str, shape: Sequence[Any], count: int) -> list[tuple[Any, ...]]:
    """Of the outputs. The text calls the later ones y0, y1 and so on."""
    return [tuple(shape[:-1] if f"y{i - 1}[m] =" in epilogue else shape) for i in range(count)]


def _fused(
    is_fake: bool,
    a: Tensor,
    b: list[Tensor],
    operands: list[Tensor],
    epilogue: str,
    dtypes: list[str],
    options: str,
    scales: list[Tensor],
    update: list[Tensor],
    more: list[Tensor],
    offsets: Tensor | None = None,
    pads: bool = False,
    form: Sequence[int] = (),
) -> list[Tensor]:
    """The operator outside Inductor, as when a graph is replayed to debug it."""
    groups = None if offsets is None else offsets.shape
    shape = shape_of_product(a.shape, _joint_shape(form, [x.shape for x in (b[0], *more)]), groups)
    empty = padded_empty if pads else lambda like, size, dtype: like.new_empty(size, dtype=dtype)
    if is_fake:
        return [
            empty(a, each, _DTYPES[x])
            for each, x in zip(_shapes(epilogue, shape, len(dtypes)), dtypes, strict=True)
        ]
    operands = [x.view(torch.int8) if x.dtype == torch.bool else x for x in operands]
    keywords = _paired(_named(operands, scales, offsets, update)) | ast.literal_eval(options)
    if pads or cut_dimension(a.dim(), b[0].dim()) == "n":
        out = empty(a, shape, _DTYPES[dtypes[0]])
        return [write_into(a, b[0], epilogue, call=matmul, out=out, **keywords)]
    bs = [*b, *more]
    first, parts = _factors(bs, _forms(form, [x.shape for x in bs]), len(more))
    results = matmul(a, first, epilogue, out_dtype=dtypes[0], **parts, **keywords)
    return list(results) if len(dtypes) > 1 else [results]


# The arguments describe the call in full, because a cached graph never meets the pass. Only a
# call with one B and one output `pads` its rows, or has groups of columns. Packed Bs have a `form`.
FUSED = define(
    "_fused(Tensor a, Tensor[] b, Tensor[] operands, str epilogue, str[] dtypes, "
    "str options, Tensor[] scales, Tensor[] update, Tensor[] more, Tensor? offsets=None, "
    "bool pads=False, int[] form=[]) -> Tensor[]",
    _fused,
    autocasts=False,
)


class _Arguments:
    """The inputs are A, a B or a part of B for each of `forms`, then one for each of `names`."""

    inputs: list[Any]
    forms: list[tuple[int, ...]]
    parts: int  # after the first
    names: list[str]
    literals: list[str]  # which follow the factors

    def codegen(self, wrapper: Any) -> None:
        # A saved graph may be loaded by a process that has never asked for the back end.
        wrapper.add_import_once(f"import {__name__}")
        super().codegen(wrapper)  # type: ignore[misc]

    def codegen_args(self) -> list[str]:
        a, *rest = (x.codegen_reference() for x in self.inputs)
        factors = [
            f"extern_kernels.tilewright_packed({x}, {form})" if form else x
            for x, form in zip(rest, self.forms, strict=False)
        ]
        named = _paired(dict(zip(self.names, rest[len(factors) :], strict=True)), _written_pair)
        if self.parts:
            factors, named["b_more"] = factors[:1], f"({', '.join(factors[1:])},)"
        keywords = (f"{name}={x}" for name, x in named.items())
        return [a, _written_pair(factors), *self.literals, *keywords]


class _WritingCall(_Arguments, ir.ExternKernelOut):  # type: ignore[misc]
    """Has one output, whose buffer Inductor plans and reuses."""


class _AllocatingCall(_Arguments, ir.ExternKernelAlloc):  # type: ignore[misc]
    """Returns a new tensor, or a tuple of them."""


def _in_memory(x: Any, is_factor: bool) -> Any:
    x = ir.ExternKernel.realize_input(x)
    ir.as_storage_and_layout(x, freeze=True)
    if is_factor and 1 not in (*x.get_stride()[-2:], *x.get_size()[-2:]):
        x = ir.ExternKernel.copy_input(x)
        ir.as_storage_and_layout(x, freeze=True, want_contiguous=True)
    return ir.DtypeView.create(x, torch.int8) if x.get_dtype() == torch.bool else x


def _along_k(b: Any) -> Any:
    """The parts of a B must have contiguous columns, and an update's are quicker to load so."""
    return ir.ExternKernel.require_exact_strides(b, [1, b.get_size()[0]])


def _is_static(numbers: Sequence[Any]) -> bool:
    return not any(getattr(number, "free_symbols", None) for number in numbers)


def _example(x: Any) -> Example | None:
    layout = x.get_layout()
    shape, strides, offset = (
        example_sizes(list(each), -1) for each in (layout.size, layout.stride, [layout.offset])
    )
    if -1 in (*shape, *strides, *offset):
        return None
    return _kernels.example(layout.device, layout.dtype, shape, strides, *offset)


def _compile_ahead(
    factors: list[Any],
    call: _Arguments,
    named: dict[str, Any],
    epilogue: str,
    site: _kernels.Site | None,
    **keywords: Any,
) -> None:
    a, *bs = examples = [_example(x) for x in factors]
    operands = {name: _example(x) for name, x in named.items()}
    if None in (*examples, *operands.values()):
        return
    b, parts = _factors(bs, call.forms, call.parts)
    key = repr((examples, call.forms, call.parts, operands, epilogue, keywords))
    keywords |= parts | _paired(operands)
    if site:
        _kernels.compile_set_ahead(a, b, site, keywords)
    else:
        _kernels.compile_ahead(key, a, b, epilogue, keywords)


def _results(
    layouts: list[Any], inputs: list[Any], callee: str, allocates: bool
) -> tuple[Any, list[Any]]:
    """The call, and its outputs."""
    if len(layouts) == 1:
        kind = _AllocatingCall if allocates else _WritingCall
        call = kind(layouts[0], inputs, python_kernel_name=callee)
        return call, [call]
    whole = ir.MultiOutputLayout(device=layouts[0].device)
    call = _AllocatingCall(whole, inputs, python_kernel_name=callee)
    call.outputs = [
        ir.MultiOutput(layout, call, [(tuple, index)], skip_size_stride_alignment_checks=True)
        for index, layout in enumerate(layouts)
    ]
    return call, call.outputs


def _lower(
    a: Any,
    b: list[Any],
    operands: list[Any],
    epilogue: str,
    dtypes: list[str],
    options: str,
    scales: list[Any],
    update: list[Any],
    more: list[Any],
    offsets: Any = None,
    pads: bool = False,
    form: Sequence[int] = (),
) -> list[Any]:
    bs = [_along_k(x) if more and not form else x for x in (*b, *more)]
    factors = [_in_memory(a, True), *(_in_memory(x, not form) for x in bs)]
    named = _named(operands, scales, offsets, [*update[:1], *map(_along_k, update[1:])])
    named = {name: _in_memory(x, False) for name, x in named.items()}
    inputs = [*factors, *named.values()]
    device = a.get_device()
    groups = None if offsets is None else offsets.get_size()
    b_shape = _joint_shape(form, [x.get_size() for x in (b[0], *more)])
    *batch, m, n = shape = shape_of_product(a.get_size(), b_shape, groups)
    cut = cut_dimension(len(a.get_size()), len(b[0].get_size())) if groups else None
    if cut == "n":
        m, n = n, m
    sizes = {"batch": groups or batch, "m": [m], "n": [n], "k": a.get_size()[-1:]}
    dynamic = tuple(name for name, size in sizes.items() if not _is_static(size))
    keywords = ast.literal_eval(options)
    out_dtype = dtypes[0]
    is_indirect = pads or cut == "n"
    # Rows past the last end would keep what Inductor's buffer last held. In its own outputs the
    # library clears them.
    allocates = len(dtypes) > 1 or (cut == "m" and not is_indirect)

    site = None
    if dynamic:
        layouts = [(x.get_dtype(), list(x.get_size()), list(x.get_stride())) for x in inputs]
        keywords["out_dtype"] = out_dtype
        site = (
            epilogue,
            dynamic,
            tuple(keywords.items()),
            f"{device} {layouts} {pads} {form} {len(more)}",
        )
        callee, literals = "extern_kernels.tilewright_dynamic_matmul", [repr(site)]
    else:
        if allocates:
            keywords["out_dtype"] = out_dtype
        literals = [repr(epilogue), *(f"{name}={value!r}" for name, value in keywords.items())]
        callee = "extern_kernels.tilewright_matmul"
    if is_indirect:
        callee, literals = "extern_kernels.tilewright_write_into", [*literals, f"call={callee}"]

    strides = traced_strides() if pads else None
    outputs = zip(dtypes, _shapes(epilogue, shape, len(dtypes)), strict=True)
    layouts = [
        ir.FixedLayout(device, _DTYPES[dtype], list(each), strides) for dtype, each in outputs
    ]
    call, results = _results(layouts, inputs, callee, allocates)
    call.forms, call.parts = _forms(form, [x.get_size() for x in bs]), len(more)
    call.names, call.literals = list(named), literals
    if device.type == "cuda" and not is_indirect:
        keywords["out_dtype"] = out_dtype
        _compile_ahead(factors, call, named, epilogue, site, **keywords)
    return [ir.TensorBox.create(result) for result in results]


lower_with(FUSED, _lower)
