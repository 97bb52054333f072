"""Makes micro-kernel headers, and runs CUDA C around them on the real or the emulated GPU."""

import ctypes
import functools
import json
import os
import re
import subprocess
import tempfile
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

import pytest

from support import command

ROOT = Path(__file__).parents[3]
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76
MAX_DYNAMIC_SHARED = 8

# What the host's compiler needs in place of CUDA's own words.
_AS_C = {
    r'extern "C" __global__ void __launch_bounds__\((.*)\) (\w+)\(const (\w+) (\w+)\) {': (
        r"KERNEL(\2, \3, \1, 1) { const \3 \4 = params;"
    ),
    r"extern __shared__ .* (\w+)\[\];": r"char *\1 = shared_pointer();",
    r"threadIdx\.x": "thread_index()",
    r"blockIdx\.x": "block_index()",
    r"__syncthreads": "sync_block",
    r"#pragma unroll|__device__": "",
}


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


def tilewright(*words, **settings):
    return subprocess.run(
        command.program(*words), capture_output=True, text=True, env=command.environment(settings)
    )


def micro(flags, arch):
    """The header's text, and its description."""
    with tempfile.NamedTemporaryFile("r") as file:
        done = tilewright("micro", "--arch", arch, *flags.split(), "--json", "-o", file.name)
        assert done.returncode == 0, done.stderr
        return Path(file.name).read_text(), json.loads(done.stdout)


@functools.cache
def nvrtc():
    """The one that the library finds."""
    words = ["emit", "-m", "1", "-n", "1", "-k", "1", "--arch", "sm_80", "--format", "ptx"]
    done = tilewright(*words, TILEWRIGHT_LOG="1", TILEWRIGHT_CACHE_DIR=os.devnull)
    found = re.search(r"loaded NVRTC \S+ from (.*)", done.stderr)
    if not found:
        pytest.skip(done.stderr.strip())
    # A wheel's NVRTC cannot find its other half unless that is loaded already.
    for builtins in Path(found[1]).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    return ctypes.CDLL(found[1])


def compile_source(source, arch, *options, form="CUBIN"):
    """The binary, and the compiler's log."""
    library = nvrtc()
    program = c_void_p()
    library.nvrtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None)
    words = [word.encode() for word in (f"--gpu-architecture={arch}", *options)]
    failed = library.nvrtcCompileProgram(program, len(words), (c_char_p * len(words))(*words))

    def product(what):
        size = c_size_t()
        getattr(library, f"nvrtcGet{what}Size")(program, byref(size))
        room = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{what}")(program, room)
        return room.raw

    log = product("ProgramLog").decode()
    assert not failed, log
    binary = product(form)
    library.nvrtcDestroyProgram(byref(program))
    return binary, log


def with_headers(source, headers):
    return re.sub(r'#include "(\w+)\.h"', lambda match: headers[match[1]], source)


def emulated_header(name, header):
    """Points the header's wrappers, and nothing else, at the emulator's."""

    def replace(part):
        wrappers = re.findall(rf"^(?:#define |{name}_DEVICE [^(]*){name}_(\w+)", part[0], re.M)
        return "".join(
            f"#define {name}_{wrapper}(...) mma_sync(__VA_ARGS__, {name}_A_DTYPE, {name}_B_DTYPE)\n"
            if wrapper in ("mma_f32", "mma_s32")
            else f"#define {name}_{wrapper} {wrapper}\n"
            for wrapper in wrappers
        )

    return re.sub(r"// ==== device/ptx/.*?(?=// ==== device/(?!ptx/))", replace, header, flags=re.S)


def device_arch(backend):
    def attribute(code):
        value = ctypes.c_int()
        memory.call("cuDeviceGetAttribute", byref(value), code, memory.dlpack_device[1])
        return value.value

    memory = backend.arrays.memory
    return f"sm_{attribute(CAPABILITY_MAJOR)}{attribute(CAPABILITY_MINOR)}"


def launch(backend, source, headers, blocks, threads, shared, *arguments):
    """Runs the source's kernel. Its one parameter is a struct of these arrays, then these ints."""
    name = re.search(r"__global__ .* (\w+)\(const", source)[1]
    if backend.name == "emulator":
        headers = {prefix: emulated_header(prefix, text) for prefix, text in headers.items()}
        for cuda, c in _AS_C.items():
            source = re.sub(cuda, c, source)
    binary, _ = compile_source(with_headers(source, headers), device_arch(backend))

    fields = [
        ctypes.c_int(x) if isinstance(x, int) else c_void_p(x.address + x.start) for x in arguments
    ]
    struct = b"".join(map(bytes, fields)) + bytes(8)
    config = _LaunchConfig((blocks, 1, 1), (threads, 1, 1), shared)
    module = c_void_p()
    function = c_void_p()
    call = backend.arrays.memory.call
    call("cuModuleLoadData", byref(module), binary)
    call("cuModuleGetFunction", byref(function), module, name.encode())
    call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED, shared)
    call("cuLaunchKernelEx", byref(config), function, (c_char_p * 1)(struct), None)
    call("cuCtxSynchronize")
