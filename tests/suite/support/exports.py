"""Builds exports with plain cc, and calls them as their headers say."""

import ctypes
import subprocess
from ctypes import byref, c_char_p, c_size_t, c_void_p

from support import data
from support.command import environment

STRICT = ["cc", "-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"]


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, ctypes.c_int64) for name in ("stride", "batch_stride", "shared")),
        ("value", ctypes.c_double),
    )


class Args(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_int64 * 4), ("tensors", Tensor * 8))


def tensor(array, stride=0, **fields):
    return Tensor(array.address + array.start, stride, **fields)


class Export:
    def __init__(self, library, name, backend):
        self.backend = backend
        self.kernels = c_void_p()
        for function, result in (("load", c_char_p), ("launch", c_char_p), ("workspace", c_size_t)):
            setattr(self, f"_{function}", getattr(library, f"{name}_{function}"))
            getattr(self, f"_{function}").restype = result
        self.unload = lambda: getattr(library, f"{name}_unload")(self.kernels)
        self.failure = self._load(byref(self.kernels))

    def workspace(self, args=None):
        return self._workspace(self.kernels, args and byref(args))

    def launch(self, args, size=None):
        """The message, if it fails. The workspace holds garbage, and has guard bytes."""
        size = self.workspace(args) if size is None else size
        arrays = self.backend.arrays
        memory = arrays.empty((size,), dtype=data.DTYPES["s8"], device=arrays.memory.dlpack_device)
        workspace = c_void_p(memory.address + memory.start)
        failure = self._launch(self.kernels, byref(args), workspace, c_size_t(size), None)
        return failure and failure.decode()


def linked(folder, names):
    sources = [f"{name}.c" for name in names]
    link = [*STRICT, "-shared", "-fPIC", "-Wl,--no-undefined", *sources, "-ldl", "-o", "all.so"]
    subprocess.run(link, cwd=folder, check=True, env=environment())
    return folder / "all.so"
