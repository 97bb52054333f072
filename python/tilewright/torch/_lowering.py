"""The fused operator, and the line that Inductor writes for it.

That line calls the C function tilewright.matmul itself, with no dispatcher or Python between.
"""

import ast
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._arrays import Example
from tilewright._core import matmul
from tilewright.torch import _kernels
from tilewright.torch._calls import DTYPE_NAMES
from tilewright.torch._operators import define
from tilewright.torch._private import extern_kernels, ir, lower_with

_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}

# Generated code finds its callees here, also when it comes from Inductor's cache.
extern_kernels.tilewright_matmul = matmul
extern_kernels.tilewright_dynamic_matmul = _kernels.dynamic_matmul


def _named(operands: Sequence[Any]) -> dict[str, Any]:
    return {f"x{index}": operand for index, operand in enumerate(operands)}


def _one_or_pair(factors: Sequence[Any]) -> Any:
    return factors[0] if len(factors) == 1 else tuple(factors)


def _fused(
    is_fake: bool,
    a: Tensor,
    b: list[Tensor],
    operands: list[Tensor],
    epilogue: str,
    dtypes: list[str],
    options: str,
) -> list[Tensor]:
    """The operator outside Inductor, as when a graph is replayed to debug it."""
    if is_fake:
        return [a.new_empty((*a.shape[:-1], b[0].shape[-1]), dtype=_DTYPES[x]) for x in dtypes]
    operands = [x.view(torch.int8) if x.dtype == torch.bool else x for x in operands]
    keywords = _named(operands) | ast.literal_eval(options)
    results = matmul(a, _one_or_pair(b), epilogue, out_dtype=dtypes[0], **keywords)
    return list(results) if len(dtypes) > 1 else [results]


# The arguments describe the call in full, because a cached graph never meets the pass.
FUSED = define(
    "_fused(Tensor a, Tensor[] b, Tensor[] operands, str epilogue, str[] dtypes, "
    "str options) -> Tensor[]",
    _fused,
    autocasts=False,
)


class _Arguments:
    """The inputs are A, each B, then the operands. `literals` follow the factors."""

    inputs: list[Any]
    factor_count: int
    literals: list[str]

    def codegen(self, wrapper: Any) -> None:
        # A saved graph may be loaded by a process that has never asked for the back end.
        wrapper.add_import_once(f"import {__name__}")
        super().codegen(wrapper)  # type: ignore[misc]

    def codegen_args(self) -> list[str]:
        a, *rest = (x.codegen_reference() for x in self.inputs)
        factors, operands = rest[: self.factor_count], _named(rest[self.factor_count :])
        b = factors[0] if len(factors) == 1 else f"({', '.join(factors)})"
        return [a, b, *self.literals, *(f"{name}={x}" for name, x in operands.items())]


class _WritingCall(_Arguments, ir.ExternKernelOut):  # type: ignore[misc]
    """Has one output, whose buffer Inductor plans and reuses."""


class _AllocatingCall(_Arguments, ir.ExternKernelAlloc):  # type: ignore[misc]
    """Returns a tuple of new tensors."""


def _in_memory(x: Any, is_factor: bool) -> Any:
    x = ir.ExternKernel.realize_input(x)
    ir.as_storage_and_layout(x, freeze=True)
    if is_factor and 1 not in (*x.get_stride()[-2:], *x.get_size()[-2:]):
        x = ir.ExternKernel.copy_input(x)
        ir.as_storage_and_layout(x, freeze=True, want_contiguous=True)
    return ir.DtypeView.create(x, torch.int8) if x.get_dtype() == torch.bool else x


def _is_static(numbers: Sequence[Any]) -> bool:
    return not any(getattr(number, "free_symbols", None) for number in numbers)


def _example(x: Any) -> Example | None:
    layout = x.get_layout()
    if not _is_static([*layout.size, *layout.stride, layout.offset]):
        return None
    shape, strides = tuple(map(int, layout.size)), tuple(map(int, layout.stride))
    return _kernels.example(layout.device, layout.dtype, shape, strides, int(layout.offset))


def _compile_ahead(inputs: list[Any], factor_count: int, epilogue: str, **keywords: Any) -> None:
    a, *rest = examples = [_example(x) for x in inputs]
    if None not in examples:
        operands = _named(rest[factor_count:])
        _kernels.compile_ahead(a, _one_or_pair(rest[:factor_count]), epilogue, keywords | operands)


def _lower(
    a: Any, b: list[Any], operands: list[Any], epilogue: str, dtypes: list[str], options: str
) -> list[Any]:
    inputs = [_in_memory(x, True) for x in (a, *b)] + [_in_memory(x, False) for x in operands]
    device = a.get_device()
    *batch, m, k = a.get_size()
    n = b[0].get_size()[-1]
    sizes = {"batch": batch, "m": [m], "n": [n], "k": [k]}
    dynamic = tuple(name for name, size in sizes.items() if not _is_static(size))
    keywords = ast.literal_eval(options)
    out_dtype = dtypes[0]

    if dynamic:
        layouts = [(x.get_dtype(), list(x.get_size()), list(x.get_stride())) for x in inputs]
        keywords["out_dtype"] = out_dtype
        site = epilogue, dynamic, tuple(keywords.items()), f"{device} {layouts}"
        callee, literals = "extern_kernels.tilewright_dynamic_matmul", [repr(site)]
    else:
        if device.type == "cuda":
            _compile_ahead(inputs, len(b), epilogue, out_dtype=out_dtype, **keywords)
        if len(dtypes) > 1:
            keywords["out_dtype"] = out_dtype
        literals = [repr(epilogue), *(f"{name}={value!r}" for name, value in keywords.items())]
        callee = "extern_kernels.tilewright_matmul"

    layouts = [ir.FixedLayout(device, _DTYPES[dtype], [*batch, m, n]) for dtype in dtypes]
    if len(layouts) == 1:
        call = _WritingCall(layouts[0], inputs, python_kernel_name=callee)
        results = [call]
    else:
        call = _AllocatingCall(
            ir.MultiOutputLayout(device=device), inputs, python_kernel_name=callee
        )
        results = call.outputs = [
            ir.MultiOutput(layout, call, [(tuple, index)], skip_size_stride_alignment_checks=True)
            for index, layout in enumerate(layouts)
        ]
    call.factor_count, call.literals = len(b), literals
    return [ir.TensorBox.create(result) for result in results]


lower_with(FUSED, _lower)
