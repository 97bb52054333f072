"""Waits for a CUDA stream through the driver, since not every array library offers a way."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from tilewright._errors import CudaError

_CAPTURE_MODE_RELAXED = 2


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise CudaError(f"waiting for a stream: {name} failed with CUDA error {status}")


@functools.cache
def _primary_context(index: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), index)
    return context


@contextlib.contextmanager
def _context_of_launches(index: int) -> Iterator[None]:
    """Each context has its own default stream. A launch takes the thread's, if it is this GPU's."""
    context, current = ctypes.c_void_p(), ctypes.c_int(-1)
    _driver().cuCtxGetCurrent(ctypes.byref(context))
    if context:
        _call("cuCtxGetDevice", ctypes.byref(current))
    _call("cuCtxPushCurrent_v2", context if current.value == index else _primary_context(index))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(context))


def wait(index: int, stream: int) -> None:
    """Return once this stream of this GPU is idle. Other Python threads run meanwhile."""
    mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
    with _context_of_launches(index):
        # In the thread's usual mode, a wait would ruin another thread's capture.
        _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        try:
            _call("cuStreamSynchronize", ctypes.c_void_p(stream))
        finally:
            _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
