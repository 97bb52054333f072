"""Arrays whose products go on streams of our own, on the real or the emulated GPU."""

import ctypes
import functools

import tilewright as tw
from support import data
from support.arrays import Array, ArrayLibrary, introduce

BLOCKING = 0  # such a stream is ordered with the copies, which are on the default one
RELAXED = 2  # such a capture lets its thread load kernels


class StreamArray(Array):
    """As a product's first operand, it takes its stream and workspace from the current Stream."""

    def __array_namespace__(self):
        return Stream.current


introduce(StreamArray, stream=lambda _: Stream.current.claim())


def on_streams(array):
    return array.as_type(StreamArray)


class Stream:
    """It has one workspace, which each launch finds as the last one left it."""

    current = None
    int8 = data.DTYPES["s8"]

    def __init__(self, backend, workspace_bytes):
        self.calls = 0
        self._memory = backend.arrays.memory
        self._handle = ctypes.c_void_p()
        self._memory.call("cuStreamCreate", ctypes.byref(self._handle), BLOCKING)
        device = self._memory.dlpack_device
        self._workspace = backend.arrays.empty((workspace_bytes,), dtype=self.int8, device=device)
        self.empty = functools.cache(self._empty)
        Stream.current = self

    def claim(self):
        self.calls += 1
        return self._handle.value

    def _empty(self, shape, *, dtype, device):
        assert dtype == self.int8 and shape <= self._workspace.shape
        return self._workspace.view(shape=shape)

    def matmul(self, *arguments, **keywords):
        Stream.current = self
        ArrayLibrary.stream = self._handle.value
        try:
            tw.matmul(*arguments, **keywords)
        finally:
            ArrayLibrary.stream = 0

    def capture(self, queue):
        """A function that replays, as a CUDA graph, what `queue` puts on this stream."""
        graph, runnable = ctypes.c_void_p(), ctypes.c_void_p()
        self._memory.call("cuStreamBeginCapture_v2", self._handle, RELAXED)
        queue()
        self._memory.call("cuStreamEndCapture", self._handle, ctypes.byref(graph))
        self._memory.call(
            "cuGraphInstantiateWithFlags", ctypes.byref(runnable), graph, ctypes.c_uint64(0)
        )
        return lambda: self._memory.call("cuGraphLaunch", runnable, self._handle)

    def wait(self):
        self._memory.call("cuStreamSynchronize", self._handle)

    def close(self):
        self._memory.call("cuStreamDestroy_v2", self._handle)
