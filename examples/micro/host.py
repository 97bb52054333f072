"""The host's side of a kernel that is built on micro-kernels: NVRTC, tensor maps and a launch.

    python examples/micro/host.py

runs hopper_gemm.cu once and checks it, on a GPU or on the emulator. It needs NumPy, and the
`tilewright` command on the path.
"""

import ctypes
import json
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
SM_COUNT = 16  # CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
MOST_DYNAMIC_SHARED = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
CLUSTER_DIMENSION = 4  # CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
L2_PROMOTION_128B = 2
MAP_BYTES = 128
HOPPER_SHARED = 232448  # all that a block can have

# Calls the driver's function of that name, and raises if it fails.
Call = Callable[..., Any]


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


def driver() -> Call:
    library = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(library, name)(*arguments):
            text = c_char_p()
            library.cuGetErrorString(status, byref(text))
            raise RuntimeError(f"{name}: {(text.value or b'').decode()}")

    return call


def make_headers(source: str, folder: str, program: Sequence[str]) -> dict[str, Any]:
    """Runs the commands in an example's comment, and returns each header's description."""
    descriptions = {}
    for flags, name in re.findall(r"tilewright (micro .*?--name (\w+))", source, re.S):
        words = [*shlex.split(flags.replace("//", "")), "--json", "-o", f"{folder}/{name}.h"]
        descriptions[name] = json.loads(subprocess.check_output([*program, *words]))
    return descriptions


def compile_source(
    nvrtc: Any, source: str, *options: str, form: str = "CUBIN"
) -> tuple[bytes, str]:
    """Returns the binary, and the compiler's log."""
    program = c_void_p()
    nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None)
    words = (c_char_p * len(options))(*map(str.encode, options))
    failed = nvrtc.nvrtcCompileProgram(program, len(words), words)

    def product(what: str) -> bytes:
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
        room = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, room)
        return room.raw

    binary, log = product(form), product("ProgramLog").decode().rstrip("\0")
    nvrtc.nvrtcDestroyProgram(byref(program))
    if failed:
        raise RuntimeError(log)
    return binary, log


def tensor_map(
    call: Call, wanted: dict[str, Any], address: int, shape: Sequence[int], strides: Sequence[int]
) -> bytes:
    """`wanted` is one of a header's `tensor_maps`. The last dimension is contiguous, and `strides`
    are in bytes. An array of more than two dimensions gets a map of rank 5."""
    rank = 2 if len(shape) == 2 else 5
    extents = (c_uint64 * rank)(*[*reversed(shape), 1, 1][:rank])
    pitches = (c_uint64 * rank)(*[*reversed(strides[:-1]), *[strides[0]] * 3][:rank])
    box = (c_uint * 5)(*wanted["box"], 1, 1, 1)
    steps = (c_uint * 5)(1, 1, 1, 1, 1)
    room = ctypes.create_string_buffer(2 * MAP_BYTES)
    made = ctypes.addressof(room) + -ctypes.addressof(room) % MAP_BYTES
    layout = rank, c_void_p(address), extents, pitches, box, steps, 0, wanted["swizzle"]
    call("cuTensorMapEncodeTiled", c_void_p(made), wanted["type"], *layout, L2_PROMOTION_128B, 0)
    return ctypes.string_at(made, MAP_BYTES)


def struct(*fields: Any) -> bytes:
    """Of tensor maps and ctypes values, the widest first. It has room for any padding."""
    return b"".join(map(bytes, fields)) + bytes(MAP_BYTES)


class Kernel:
    def __init__(self, call: Call, binary: bytes, name: str, threads: int, shared: int) -> None:
        self.call, self.threads, self.shared = call, threads, shared
        module, self.function = c_void_p(), c_void_p()
        call("cuModuleLoadData", byref(module), binary)
        call("cuModuleGetFunction", byref(self.function), module, name.encode())
        call("cuFuncSetAttribute", self.function, MOST_DYNAMIC_SHARED, shared)

    def launch(self, blocks: int, *arguments: bytes, cluster: int = 1, stream: int = 0) -> None:
        attribute = (c_uint * 18)(CLUSTER_DIMENSION, 0, cluster, 1, 1)
        sizes = (blocks, 1, 1), (self.threads, 1, 1), self.shared
        config = _LaunchConfig(*sizes, stream, ctypes.addressof(attribute), cluster > 1)
        pointers = (c_char_p * len(arguments))(*arguments)
        self.call("cuLaunchKernelEx", byref(config), self.function, pointers, None)


def _to_bf16(values: Any) -> Any:
    """For small whole numbers, which lose nothing."""
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def main() -> None:
    call, context, sms = driver(), c_void_p(), c_int()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuDeviceGetAttribute", byref(sms), SM_COUNT, 0)
    source = (HERE / "hopper_gemm.cu").read_text()
    with tempfile.TemporaryDirectory() as folder:
        header = make_headers(source, folder, ["tilewright"])["hg"]
        options = "--gpu-architecture=sm_90a", f"-I{folder}"
        binary, _ = compile_source(ctypes.CDLL("libnvrtc.so.13"), source, *options)
    kernel = Kernel(call, binary, "hopper_gemm", header["threads"] + 32, HOPPER_SHARED)

    m, n, k = 300, 264, 136
    a, b = (np.random.default_rng(rows).integers(-1, 2, (rows, k)) for rows in (m, n))
    arrays = {"a": _to_bf16(a), "b": _to_bf16(b), "c": np.ones((m, n), np.uint16)}
    maps, address = [], c_uint64()
    for name, x in arrays.items():
        call("cuMemAlloc_v2", byref(address), c_size_t(x.nbytes))
        call("cuMemcpyHtoD_v2", address, x.ctypes, c_size_t(x.nbytes))
        wanted = header["tensor_maps"][name]
        maps.append(tensor_map(call, wanted, address.value, x.shape, x.strides))
    kernel.launch(sms.value // 2 * 2, struct(*maps, c_int(m), c_int(n), c_int(k)), cluster=2)
    call("cuMemcpyDtoH_v2", arrays["c"].ctypes, address, c_size_t(arrays["c"].nbytes))
    np.testing.assert_array_equal(arrays["c"], _to_bf16(a @ b.T))
    print("hopper_gemm.cu is right.")


if __name__ == "__main__":
    main()
