"""Matrix products with a fused epilogue, compiled at run time for NVIDIA GPUs, or run on the CPU.

d = tilewright.matmul(x, w.T, "gelu(acc + bias[n])", bias=bias)
"""

from tilewright._core import Kernels, __version__, compile, explain, matmul, stats, tune
from tilewright._errors import (
    ArgumentTypeError,
    ArgumentValueError,
    CudaError,
    Error,
    FileError,
    MissingDependencyError,
    OutOfMemoryError,
    UnsupportedError,
)
from tilewright._packed import Packed, pack

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "CudaError",
    "Error",
    "FileError",
    "Kernels",
    "MissingDependencyError",
    "OutOfMemoryError",
    "Packed",
    "UnsupportedError",
    "__version__",
    "compile",
    "explain",
    "matmul",
    "pack",
    "stats",
    "tune",
]
