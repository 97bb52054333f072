"""A small DLPack array library, whose outputs are poisoned and guarded, and workspaces dirty."""

import contextlib
import ctypes
import dataclasses
import functools
from unittest import mock

import numpy as np

import tilewright as tw
from support.data import ALIGNMENT, NAMES, POISON, poisoned, poisoned_bytes, span
from tilewright import _arrays

GUARD_BYTES = 4 * ALIGNMENT
_DLPACK_CODES = {"f64": 2, "f32": 2, "f16": 2, "bf16": 4, "e4m3": 10, "e5m2": 12, "s8": 0, "s32": 0}
_DLPACK_CODES |= {"s64": 0, "u8": 1, "bool": 6, "e8m0": 14}
_CAPSULE_NAME = b"dltensor_versioned"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("owner", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def introduce(array_type, **fields):
    """Gives a type's Library these fields. The extension asks once, on first seeing the type."""
    with (
        mock.patch.object(_arrays, "Library", functools.partial(_arrays.Library, **fields)),
        contextlib.suppress(tw.Error),
    ):
        tw.explain(object.__new__(array_type), None)


@dataclasses.dataclass
class Array:
    library: "ArrayLibrary"
    address: int  # of the allocation
    size: int  # of the allocation
    start: int  # bytes from there to the first element
    shape: tuple
    strides: tuple  # in elements
    dtype: np.dtype
    read_only: bool = False

    def __post_init__(self):
        self.device = self.library.memory.dlpack_device
        extents = ctypes.c_int64 * len(self.shape)
        self._tensor = _VersionedTensor(
            version=(1, 1),
            flags=self.read_only,
            data=self.address,
            device=self.device,
            rank=len(self.shape),
            code=_DLPACK_CODES[NAMES[self.dtype]],
            bits=8 * self.dtype.itemsize,
            lanes=1,
            shape=extents(*self.shape),
            strides=extents(*self.strides),
            byte_offset=self.start,
        )

    def __dlpack__(self, *, stream=None, max_version=None):
        return _new_capsule(ctypes.addressof(self._tensor), _CAPSULE_NAME, None)

    def __dlpack_device__(self):
        return self.device

    def __array_namespace__(self):
        return self.library

    def view(self, **changes):
        return dataclasses.replace(self, **changes)

    def _elements_of(self, image):
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, image, self.start, strides)

    def image(self):
        """Every byte of the allocation."""
        return self.library.memory.read(self.address, self.size)

    def fetch(self):
        """The values, once it is sure that every other byte of the allocation is still poison."""
        image = self.image()
        elements = self._elements_of(image)
        values = elements.copy()
        elements.view(f"i{self.dtype.itemsize}")[...] = -1
        touched = np.flatnonzero(image != POISON) - self.start
        assert touched.size == 0, f"{touched.size} bytes outside were written, at {touched[:8]}"
        return values

    def as_type(self, array_type):
        return array_type(**{x.name: getattr(self, x.name) for x in dataclasses.fields(self)})


# If the library named no stream, each call would wait for its launch, and none would overlap.
introduce(Array, stream=lambda _: ArrayLibrary.stream)


class ArrayLibrary:
    """The arrays' namespace. It frees nothing until it is closed, so no call waits for another."""

    stream = 0

    def __init__(self, memory, rng):
        self.memory = memory
        self.workspaces = []
        self._rng = rng
        self._addresses = []
        for dtype in NAMES:
            setattr(self, dtype.name, dtype)

    def upload(self, values, guarded=False):
        """A copy with the same strides and alignment. Unguarded, no memory follows it."""
        itemsize = values.itemsize
        strides = tuple(stride // itemsize for stride in values.strides)
        low, high = span(values.shape, strides)
        guard = GUARD_BYTES if guarded else 0
        before = guard + (values.ctypes.data + low * itemsize) % ALIGNMENT
        image = poisoned_bytes(max(1, before + (high - low) * itemsize + guard))
        address = self.memory.allocate(image.size)
        self._addresses.append(address)
        start = before - low * itemsize
        array = Array(self, address, image.size, start, values.shape, strides, values.dtype)
        bits = f"i{itemsize}"
        array._elements_of(image).view(bits)[...] = values.view(bits)
        self.memory.write(address, image)
        return array

    def _garbage(self, size):
        garbage = poisoned((size,), "s8")
        kind = self._rng.choice(["nan", "small integers", "leavings"])
        if kind == "leavings" and self.workspaces:
            garbage[...] = np.resize(self.workspaces[-1].fetch(), size)
        elif kind != "nan":
            words = self._rng.integers(0, 4, 1021, np.int32)
            garbage[...] = np.resize(words.view(np.int8), size)
        return garbage

    def empty(self, shape, *, dtype, device):
        assert device == self.memory.dlpack_device
        if dtype == np.int8 and len(shape) == 1 and shape[0] > 0:
            self.workspaces.append(self.upload(self._garbage(shape[0]), guarded=True))
            return self.workspaces[-1]
        return self.upload(poisoned(shape, NAMES[dtype]), guarded=True)

    def close(self):
        try:
            for workspace in self.workspaces:
                for offset in (0, workspace.size - GUARD_BYTES):
                    guard = self.memory.read(workspace.address + offset, GUARD_BYTES)
                    assert (guard == POISON).all(), "bytes outside a workspace were written"
        finally:
            for address in self._addresses:
                self.memory.free(address)
            self._addresses.clear()
            self.workspaces.clear()
