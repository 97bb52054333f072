"""Drives the stand-in driver and NVRTC directly, with small kernels written in the tests."""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

import numpy as np

cuda = ctypes.CDLL("libcuda.so.1")
nvrtc = ctypes.CDLL("libnvrtc.so.13")

MAP_BYTES = 128
MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # by element size
MAP_TFLOAT32 = 11
SWIZZLES = {16: 0, 32: 1, 64: 2, 128: 3}  # by span
CLUSTER_DIMENSION = 4
PROGRAMMATIC_SERIALIZATION = 6
MAX_DYNAMIC_SHARED = 8

# In a body, `t` is the thread, `cta` the block, `s` shared memory and `p` the parameters.
KERNEL = """
{constants}
typedef struct {{ TensorMap map; char *in; char *out; }} Params;
DEVICE void body(const Params *p, u32 t, int cta, u32 s) {{
    (void)p, (void)t, (void)cta, (void)s;
    {body}
}}
KERNEL(test, Params, {threads}, 1) {{
    body(&params, (u32)thread_index(), block_index(), shared_base());
}}
"""


class Attribute(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("value", c_uint * 16))


class Config(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(Attribute)),
        ("attribute_count", c_uint),
    )


class DriverError(Exception):
    pass


def check(result):
    if result != 0:
        text = c_char_p()
        cuda.cuGetErrorString(result, byref(text))
        raise DriverError(text.value.decode())


def enter_context():
    context = c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
    check(cuda.cuCtxSetCurrent(context))


def current_context():
    context = c_void_p()
    check(cuda.cuCtxGetCurrent(byref(context)))
    return context.value


class Buffer:
    """A copy of an array in device memory."""

    def __init__(self, array):
        self.like = np.ascontiguousarray(array)
        self.pointer = c_void_p()
        self.size = c_size_t(self.like.nbytes)
        check(cuda.cuMemAlloc_v2(byref(self.pointer), self.size))
        check(cuda.cuMemcpyHtoD_v2(self.pointer, c_void_p(self.like.ctypes.data), self.size))

    def __del__(self):
        cuda.cuMemFree_v2(self.pointer)

    def get(self):
        array = np.empty_like(self.like)
        check(cuda.cuMemcpyDtoH_v2(c_void_p(array.ctypes.data), self.pointer, self.size))
        return array


def tensor_map(buffer, box, *, span=16, extents=None, strides=None, kind=None, offset=0):
    """Dimensions are listed innermost first, and default to those of the buffer's array."""
    extents = extents or buffer.like.shape[::-1]
    strides = strides or buffer.like.strides[-2::-1]
    room = ctypes.create_string_buffer(2 * MAP_BYTES)
    address = -(-ctypes.addressof(room) // MAP_BYTES) * MAP_BYTES
    check(
        cuda.cuTensorMapEncodeTiled(
            c_void_p(address),
            MAP_TYPES[buffer.like.itemsize] if kind is None else kind,
            len(extents),
            c_void_p(buffer.pointer.value + offset),
            (c_uint64 * 8)(*extents),
            (c_uint64 * 8)(*strides),
            (c_uint * 8)(*box),
            (c_uint * 8)(*[1] * 8),
            0,
            SWIZZLES[span],
            0,
            0,
        )
    )
    return ctypes.string_at(address, MAP_BYTES)


@functools.cache
def compile_source(source, arch):
    program = c_void_p()
    size = c_size_t()
    nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"test", 0, None, None)
    options = (c_char_p * 1)(f"--gpu-architecture={arch}".encode())
    failed = nvrtc.nvrtcCompileProgram(program, 1, options)
    what = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
    product = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, product)
    nvrtc.nvrtcDestroyProgram(byref(program))
    if failed:
        raise DriverError(product.value.decode())
    return product.raw


def load(source, arch, shared):
    module = c_void_p()
    function = c_void_p()
    check(cuda.cuModuleLoadData(byref(module), compile_source(source, arch)))
    check(cuda.cuModuleGetFunction(byref(function), module, b"test"))
    check(cuda.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED, c_int(shared)))
    return function


def run(
    body,
    *,
    threads=32,
    ctas=1,
    cluster=1,
    programmatic=False,
    shared=16384,
    constants="",
    arch="sm_90a",
    encoded=bytes(MAP_BYTES),
    inputs=None,
    out=None,
):
    function = load(KERNEL.format(body=body, threads=threads, constants=constants), arch, shared)
    attributes = []
    if cluster > 1:
        attributes.append(Attribute(CLUSTER_DIMENSION, (cluster, 1, 1)))
    if programmatic:
        attributes.append(Attribute(PROGRAMMATIC_SERIALIZATION, (1,)))
    listed = (Attribute * 2)(*attributes)
    config = Config((ctas, 1, 1), (threads, 1, 1), shared, None, listed, len(attributes))
    pointers = b"".join(bytes(b.pointer if b else c_void_p()) for b in (inputs, out))
    params = (c_char_p * 1)((encoded + pointers).ljust(2 * MAP_BYTES, b"\0"))
    check(cuda.cuLaunchKernelEx(byref(config), function, params, None))
