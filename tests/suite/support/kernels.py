"""Makes micro-kernel headers, and runs CUDA C around them on the real or the emulated GPU."""

import ctypes
import functools
import json
import os
import re
import subprocess
import tempfile
from ctypes import byref, c_void_p
from pathlib import Path

import pytest

from examples.micro import host
from support import command
from tests.emulator import cuda_cc

ROOT = Path(__file__).parents[3]
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76


def tilewright(*words, **settings):
    return subprocess.run(
        command.program(*words), capture_output=True, text=True, env=command.environment(settings)
    )


class RefusedError(Exception):
    """No such micro-kernel can work."""


def micro(flags, arch):
    """The header's text, and its description."""
    with tempfile.NamedTemporaryFile("r") as file:
        done = tilewright("micro", "--arch", arch, *flags.split(), "--json", "-o", file.name)
        if done.returncode == 2:
            raise RefusedError(done.stderr)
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
    return host.compile_source(nvrtc(), source, f"--gpu-architecture={arch}", *options, form=form)


def with_headers(source, headers):
    return re.sub(r'#include "(\w+)\.h"', lambda match: headers[match[1]], source)


def device_arch(backend):
    def attribute(code):
        value = ctypes.c_int()
        memory.call("cuDeviceGetAttribute", byref(value), code, memory.dlpack_device[1])
        return value.value

    memory = backend.arrays.memory
    return f"sm_{attribute(CAPABILITY_MAJOR)}{attribute(CAPABILITY_MINOR)}"


def run(backend, source, blocks, threads, shared, *arguments, cluster=1, options=()):
    """Runs the source's kernel. Each argument is bytes."""
    name = cuda_cc.KERNEL.search(source)[2]
    if backend.name == "emulator":
        source = cuda_cc.as_c(source)
    arch = device_arch(backend).replace("sm_90", "sm_90a")
    binary, _ = compile_source(source, arch, *options)
    call = backend.arrays.memory.call
    host.Kernel(call, binary, name, threads, shared).launch(blocks, *arguments, cluster=cluster)
    call("cuCtxSynchronize")


def launch(backend, source, headers, blocks, threads, shared, *arguments):
    """The same, where the one parameter is a struct of these arrays, then these ints."""
    fields = [
        ctypes.c_int(x) if isinstance(x, int) else c_void_p(x.address + x.start) for x in arguments
    ]
    run(backend, with_headers(source, headers), blocks, threads, shared, host.struct(*fields))
