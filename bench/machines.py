"""Chooses the machine. Import this before NumPy or PyTorch, whose settings it prepares."""

import importlib
import importlib.util
import os

from bench.problem import Machine


def open_machine(
    device: str | None, quick: bool = False, separate: bool = False, threads: int | None = None
) -> Machine:
    """Return the GPU if `device` is "cuda", or is None and PyTorch sees one."""
    # OpenBLAS must choose its kernels for itself, and every contender gets the same threads.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    count = threads or os.environ.get("TILEWRIGHT_NUM_THREADS") or len(os.sched_getaffinity(0))
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(count)

    wants_gpu = device != "cpu" and importlib.util.find_spec("torch")
    if wants_gpu and importlib.import_module("torch").cuda.is_available():
        from bench.gpu import Gpu

        return Gpu(quick, separate)
    if device == "cuda":
        raise ValueError("this benchmark needs a GPU and a CUDA build of PyTorch")
    from bench.cpu import Cpu

    return Cpu(quick)
