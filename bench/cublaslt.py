"""cuBLASLt's heuristic candidates for a row, from the library that PyTorch loaded."""

import ctypes
import functools
import re
import weakref
from ctypes import byref, c_int8, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from bench import torch_peers
from bench.epilogue import Head
from bench.problem import NewArray, Operands, Problem

CANDIDATES = 8
WORKSPACE_BYTES = 64 << 20

# From NVIDIA's headers, against which a test checks them.
CONSTANTS = {
    "CUDA_R_32F": 0,
    "CUDA_R_64F": 1,
    "CUDA_R_16F": 2,
    "CUDA_R_8I": 3,
    "CUDA_R_32I": 10,
    "CUDA_R_16BF": 14,
    "CUDA_R_8F_E4M3": 28,
    "CUDA_R_8F_E5M2": 29,
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_32I": 72,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLASLT_EPILOGUE_DEFAULT": 1,
    "CUBLASLT_EPILOGUE_RELU": 2,
    "CUBLASLT_EPILOGUE_BIAS": 4,
    "CUBLASLT_EPILOGUE_GELU": 32,
    "CUBLASLT_MATMUL_DESC_TRANSA": 3,
    "CUBLASLT_MATMUL_DESC_TRANSB": 4,
    "CUBLASLT_MATMUL_DESC_EPILOGUE": 7,
    "CUBLASLT_MATMUL_DESC_BIAS_POINTER": 8,
    "CUBLASLT_MATMUL_DESC_FAST_ACCUM": 25,
    "CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES": 1,
    "CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT": 5,
    "CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": 6,
}
_TYPES = {"f64": "64F", "f32": "32F", "f16": "16F", "bf16": "16BF", "s8": "8I", "s32": "32I"}
_TYPES |= {"e4m3": "8F_E4M3", "e5m2": "8F_E5M2"}
_SCALARS: dict[str, Any] = {"f64": ctypes.c_double, "f32": ctypes.c_float, "s32": c_int32}
_ACTIVATIONS = {"relu": "RELU", "gelu_tanh": "GELU"}
_PREFIXES = {
    "MatmulDesc": "CUBLASLT_MATMUL_DESC_",
    "MatmulPreference": "CUBLASLT_MATMUL_PREF_",
    "MatrixLayout": "CUBLASLT_MATRIX_LAYOUT_",
}


class CublasLtError(RuntimeError):
    pass


class Candidate(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t, which starts with its cublasLtMatmulAlgo_t."""

    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspaceSize", c_size_t),
        ("state", c_int32),
        ("wavesCount", ctypes.c_float),
        ("reserved", c_int32 * 4),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    path = re.search(r"/.*/libcublasLt[^/\n]*$", Path("/proc/self/maps").read_text(), re.M)
    if not path:
        raise CublasLtError("this PyTorch has not loaded a libcublasLt")
    return ctypes.CDLL(path[0])


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise CublasLtError(f"cublasLt{name} failed with status {status}")


@functools.cache
def _handle() -> c_void_p:
    handle = c_void_p()
    _call("Create", byref(handle))
    return handle


def _type(dtype: str) -> int:
    return CONSTANTS[f"CUDA_R_{_TYPES[dtype]}"]


class _Descriptor:
    def __init__(self, kind: str, *arguments: Any) -> None:
        self._kind = kind
        self._as_parameter_ = c_void_p()
        _call(f"{kind}Create", byref(self._as_parameter_), *arguments)
        weakref.finalize(self, _call, f"{kind}Destroy", self._as_parameter_)

    def set(self, name: str, value: Any) -> None:
        code = CONSTANTS[_PREFIXES[self._kind] + name]
        _call(f"{self._kind}SetAttribute", self, code, byref(value), c_size_t(ctypes.sizeof(value)))


def _layout(dtype: str, batch: int, rows: int, columns: int, letter: str) -> _Descriptor:
    """Describe one of our dense matrices by columns, as cuBLAS sees its memory."""
    length, lines = (columns, rows) if letter == "n" else (rows, columns)
    sizes = c_uint64(length), c_uint64(lines), c_int64(length)
    layout = _Descriptor("MatrixLayout", _type(dtype), *sizes)
    if batch > 1:
        layout.set("BATCH_COUNT", c_int32(batch))
        layout.set("STRIDED_BATCH_OFFSET", c_int64(rows * columns))
    return layout


def product_dtype(problem: Problem) -> str:
    """Return the row's result dtype if cuBLASLt can write it, else the nearest."""
    if problem.dtype in torch_peers.FP8:
        return problem.operand_dtype
    if problem.dtype in ("f16", "bf16") and problem.row.out == "f32":
        return "f32"
    return "s32" if problem.dtype == "s8" else problem.dtype


class Product:
    """A row's product and `head`. cuBLAS goes by columns, so it computes D^T = B^T A^T."""

    def __init__(self, problem: Problem, head: Head, workspace: Any) -> None:
        row = problem.row
        self._problem = problem
        self._head = head
        self._workspace = workspace
        self._dtype = product_dtype(problem)
        addends = {problem.epilogue.operands[name]: name for name in head.addends}
        self._bias = addends.get("n")
        self._matrix = addends.get("mn")
        scalar = {"f64": "f64", "s8": "s32"}.get(problem.dtype, "f32")
        self._alpha = _SCALARS[scalar](1 if head.alpha == 1 else head.alpha)
        self._beta = _SCALARS[scalar](int(self._matrix is not None))

        is_tf32 = problem.dtype == "f32" and problem.options.get("precision") == "tf32"
        compute = CONSTANTS[f"CUBLAS_COMPUTE_{_TYPES[scalar]}{'_FAST_TF32' if is_tf32 else ''}"]
        self._operation = _Descriptor("MatmulDesc", compute, _type(scalar))
        for name, letter in zip(("TRANSB", "TRANSA"), row.layout, strict=True):
            self._operation.set(name, c_int32(CONSTANTS[f"CUBLAS_OP_{letter.upper()}"]))
        parts = ["BIAS"] * bool(self._bias)
        parts += [_ACTIVATIONS[head.activation]] if head.activation else []
        epilogue = sum(CONSTANTS[f"CUBLASLT_EPILOGUE_{part}"] for part in parts or ["DEFAULT"])
        self._operation.set("EPILOGUE", c_uint32(epilogue))
        if problem.dtype in torch_peers.FP8 and problem.options.get("fast_accum"):
            self._operation.set("FAST_ACCUM", c_int8(1))
        self._a = _layout(problem.dtype, row.batch, row.m, row.k, row.layout[0])
        self._b = _layout(problem.dtype, row.batch, row.k, row.n, row.layout[1])
        self._d = _layout(self._dtype, row.batch, row.m, row.n, "n")

    def _point_at_bias(self, operands: Operands) -> None:
        if self._bias:
            self._operation.set("BIAS_POINTER", c_void_p(operands.named[self._bias].data_ptr()))

    def candidates(self, operands: Operands) -> list[Candidate]:
        self._point_at_bias(operands)  # the heuristic reads its alignment
        preference = _Descriptor("MatmulPreference")
        preference.set("MAX_WORKSPACE_BYTES", c_uint64(self._workspace.nbytes))
        found = (Candidate * CANDIDATES)()
        count = c_int32()
        problem = _handle(), self._operation, self._b, self._a, self._d, self._d
        _call("MatmulAlgoGetHeuristic", *problem, preference, CANDIDATES, found, byref(count))
        return [candidate for candidate in found[: count.value] if candidate.state == 0]

    def multiply(self, candidate: Candidate, operands: Operands, new: NewArray, stream: int) -> Any:
        """Return the value of the head."""
        a, b, named = operands
        self._point_at_bias(operands)
        d = new((*a.shape[:-1], b.shape[-1]), self._dtype)
        c = named[self._matrix] if self._matrix else d
        _call(
            "Matmul",
            *(_handle(), self._operation, byref(self._alpha)),
            *(c_void_p(b.data_ptr()), self._b, c_void_p(a.data_ptr()), self._a, byref(self._beta)),
            *(c_void_p(c.data_ptr()), self._d, c_void_p(d.data_ptr()), self._d, byref(candidate)),
            *(c_void_p(self._workspace.data_ptr()), c_size_t(self._workspace.nbytes)),
            c_void_p(stream),
        )
        return d
