"""Raw memory on the host, or on a GPU through the CUDA driver, real or emulated."""

import ctypes
import functools

from support.data import poisoned_bytes

DLPACK_CPU = 1
DLPACK_CUDA = 2


class HostMemory:
    dlpack_device = (DLPACK_CPU, 0)
    name = "host"

    def __init__(self):
        self._blocks = {}

    def allocate(self, size):
        block = poisoned_bytes(size)
        self._blocks[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address):
        del self._blocks[address]

    def write(self, address, data):
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def read(self, address, size):
        data = poisoned_bytes(size)
        ctypes.memmove(data.ctypes.data, address, size)
        return data


@functools.cache
def _driver():
    return ctypes.CDLL("libcuda.so.1")


def _call(name, *arguments):
    status = getattr(_driver(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with CUDA error {status}")


@functools.cache
def _primary_context(index):
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), index)
    return context


class DeviceMemory:
    """Copies are ordered on the default stream, as tilewright's work on these arrays is."""

    def __init__(self, index=0):
        self.dlpack_device = (DLPACK_CUDA, index)
        self._context = _primary_context(index)
        name = ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), index)
        self.name = name.value.decode()

    def call(self, name, *arguments):
        # The context is current only meanwhile, so that the library has to find it for itself.
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            _call(name, *arguments)
        finally:
            _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))

    def allocate(self, size):
        address = ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
        return address.value

    def free(self, address):
        self.call("cuMemFree_v2", ctypes.c_uint64(address))

    def write(self, address, data):
        source = ctypes.c_void_p(data.ctypes.data)
        self.call("cuMemcpyHtoD_v2", ctypes.c_uint64(address), source, ctypes.c_size_t(data.nbytes))

    def read(self, address, size):
        data = poisoned_bytes(size)
        target = ctypes.c_void_p(data.ctypes.data)
        self.call("cuMemcpyDtoH_v2", target, ctypes.c_uint64(address), ctypes.c_size_t(size))
        return data
