"""Tells the extension how to read and allocate each library's arrays.

It asks once for each type. A library is looked up among the loaded modules, and never imported.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

from tilewright._dtypes import LONG_NAMES, SHORT_NAMES, is_in_numpy, numpy_dtype
from tilewright._errors import ArgumentTypeError

Shape = tuple[int, ...]

_TW_CPU = 0
_TW_CUDA_0 = 1
_DLPACK_GPUS = (2, 13)  # CUDA and its managed memory
_DLPACK_DEFAULT_STREAM = 1
_NEWEST_KNOWN_NUMPY = 2  # the extension reads an ndarray's fields, which a later ABI may move
_KNOWN_TORCHES = tuple(f"2.{minor}." for minor in range(10, 17))  # likewise, for torch_tensor.c


class Kind(IntEnum):
    """The extension's LibraryKind."""

    NONE = 0
    NUMPY = 1
    TORCH = 2
    OTHER = 3
    PACKED = 4


class Description(NamedTuple):
    """An array, for libraries whose attributes are a better route than their DLPack export."""

    address: int
    dtype: Any
    shape: Shape
    byte_strides: Shape
    device: int


@dataclass(frozen=True)
class Example:
    """An array with no memory behind it, for calls that only plan or compile."""

    description: Description

    @property
    def shape(self) -> Shape:
        return self.description.shape


class Library(NamedTuple):
    """What the extension needs of an array library. The later fields are shortcuts."""

    kind: Kind
    # (array, stream) -> a Description or a DLPack capsule
    export: Callable[[Any, int], Any] | None = None
    # (an array on the right device, shape, tw_dtype) -> an array
    empty: Callable[[Any, Shape, int], Any] | None = None
    # GPU index -> its current stream; without this, a call takes the default one and waits for it
    stream: Callable[[int], int] | None = None
    # GPU index -> whether its current stream is being captured into a graph
    is_capturing: Callable[[int], bool] | None = None
    # (an array on the right device, bytes) -> an array of them; without this, `empty` serves
    workspace: Callable[[Any, int], Any] | None = None
    # For a library whose DLPack export does not say that its arrays are read-only
    is_immutable: bool = False
    # The capsule of the DLPack C exchange table, which replaces `export` and `stream`
    exchange: Any = None
    # The file of PyTorch's own extension, if this type's C++ objects may be read directly
    extension: bytes | None = None
    # Indexed by tw_dtype; None where the library has none of its own
    dtypes: tuple[Any, ...] | None = None
    # (shape, strides, dtype) -> a tensor, on the CPU or on the current GPU; these replace `empty`.
    # NumPy's takes no strides.
    quick_empty_cpu: Callable[[Shape, Shape, Any], Any] | None = None
    quick_empty_cuda: Callable[[Shape, Shape, Any], Any] | None = None
    # Without this there is only one GPU
    current_device: Callable[[], int] | None = None
    # Of the data of a tensor that a quick allocator made
    address: Callable[[Any], int] | None = None
    is_negated: Callable[[Any], bool] | None = None
    grad_enabled: Callable[[], bool] | None = None
    # The variables of the module that counts dual levels. Outside any, no tensor has a tangent.
    forward_ad: dict[str, Any] | None = None
    has_tangent: Callable[[Any], bool] | None = None
    storage_offset: Callable[[Any], int] | None = None
    # Bumps the version counters of a tuple of tensors
    mark_written: Callable[[tuple[Any, ...]], None] | None = None


def _numpy_library(numpy: Any) -> Library:
    if int(numpy.__version__.partition(".")[0]) > _NEWEST_KNOWN_NUMPY:
        return Library(Kind.OTHER, _export_capsule, _namespace_empty)
    return Library(
        Kind.NUMPY,
        empty=lambda _, shape, code: numpy.empty(shape, numpy_dtype(code)),
        dtypes=tuple(numpy.dtype(name) if is_in_numpy(name) else None for name in LONG_NAMES),
        quick_empty_cpu=numpy.empty,
    )


def _describe_tensor(tensor: Any, _stream: int) -> Description:
    if not (tensor.is_cuda or tensor.is_cpu):
        raise TypeError(f"it is on the device '{tensor.device}'")
    size = tensor.element_size()
    strides = tuple(size * stride for stride in tensor.stride())
    device = _TW_CUDA_0 + tensor.get_device() if tensor.is_cuda else _TW_CPU
    return Description(tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), strides, device)


def _torch_library(torch: Any, array_type: type) -> Library:
    """Take the entry points that Inductor's own wrappers call, and public ones where they lack."""
    dtypes = tuple(getattr(torch, name, None) for name in LONG_NAMES)
    core = torch._C
    guards = getattr(getattr(core, "_dynamo", None), "guards", None)

    def public_stream(index: int) -> int:
        return int(torch.cuda.current_stream(index).cuda_stream)

    def is_capturing(index: int) -> bool:
        with torch.cuda.device(index):
            return bool(torch.cuda.is_current_stream_capturing())

    def has_tangent(tensor: Any) -> bool:
        # Inside an operator's kernel views may be switched off, and unpacking takes one.
        with core._SetExcludeDispatchKeyGuard(core.DispatchKey.ADInplaceOrView, False):
            return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None

    def public_mark_written(tensors: tuple[Any, ...]) -> None:
        for tensor in tensors:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)

    current_device = getattr(core, "_cuda_getDevice", torch.cuda.current_device)
    # The count may still change until CUDA starts.
    has_one_gpu = torch.cuda.is_initialized() and torch.cuda.device_count() == 1
    # Before 2.5 the private function took one tensor.
    mark_written = getattr(core, "_increment_version", None) if torch.__version__ >= "2.5" else None
    # A subclass may answer for itself.
    is_plain = array_type in (torch.Tensor, torch.nn.Parameter)
    file = getattr(core, "__file__", None) if torch.__version__.startswith(_KNOWN_TORCHES) else None
    return Library(
        Kind.TORCH,
        export=_describe_tensor,
        empty=lambda like, shape, code: torch.empty(shape, dtype=dtypes[code], device=like.device),
        stream=getattr(core, "_cuda_getCurrentRawStream", public_stream),
        is_capturing=is_capturing,
        exchange=getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
        extension=os.fsencode(file) if file and is_plain else None,
        dtypes=dtypes,
        quick_empty_cpu=getattr(guards, "_empty_strided_cpu", None),
        quick_empty_cuda=getattr(guards, "_empty_strided_cuda", None),
        current_device=None if has_one_gpu else current_device,
        address=torch.Tensor.data_ptr,
        is_negated=torch.Tensor.is_neg,
        grad_enabled=torch.is_grad_enabled,
        forward_ad=vars(torch.autograd.forward_ad),
        has_tangent=has_tangent,
        storage_offset=torch.Tensor.storage_offset,
        mark_written=mark_written or public_mark_written,
    )


def _cupy_library(cupy: Any) -> Library:
    def describe(array: Any, _stream: int) -> Description:
        device = _TW_CUDA_0 + array.device.id
        return Description(array.data.ptr, array.dtype, array.shape, array.strides, device)

    def empty(like: Any, shape: Shape, code: int) -> Any:
        with like.device:
            return cupy.empty(shape, numpy_dtype(code))

    def stream(index: int) -> int:
        return int(cupy.cuda.get_current_stream(index).ptr)

    def is_capturing(index: int) -> bool:
        current = cupy.cuda.get_current_stream(index)
        return bool(current.ptr and current.is_capturing())

    def workspace(like: Any, size: int) -> Any:
        # CuPy's pool knows nothing of graphs, and would lend out memory that every replay writes.
        # An allocation in stream order is captured, with its release, so the graph owns it.
        device = like.device
        with device:
            memory = cupy.cuda.malloc_async(size) if is_capturing(device.id) else None
            return cupy.ndarray((size,), "b", memory)

    return Library(Kind.OTHER, describe, empty, stream, is_capturing, workspace)


def _refuse_mask(_array: Any, _stream: int) -> NoReturn:
    raise TypeError("it is a masked array, whose mask would be dropped; pass x.filled(value)")


def _export_capsule(array: Any, stream: int) -> Any:
    on_gpu = array.__dlpack_device__()[0] in _DLPACK_GPUS
    keywords = {"stream": stream or _DLPACK_DEFAULT_STREAM} if on_gpu else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **keywords)
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(**keywords)


def _namespace_empty(like: Any, shape: Shape, code: int) -> Any:
    namespace = like.__array_namespace__() if hasattr(like, "__array_namespace__") else None
    dtype = getattr(namespace, LONG_NAMES[code], None)
    if namespace is None or dtype is None:
        raise ArgumentTypeError(
            f"the library of 'a' ({type(like).__name__}) has no array namespace that allocates "
            f"{SHORT_NAMES[code]}; pass every output, and workspace_limit=0"
        )
    return namespace.empty(shape, dtype=dtype, device=like.device)


def _derives_from(array_type: type, module: str, name: str) -> bool:
    return issubclass(array_type, getattr(sys.modules.get(module), name, ()))


def library_of(array_type: type) -> Library:
    """Return the library of a type of array, or one of Kind.NONE for any other type."""
    if array_type is Example:
        return Library(Kind.OTHER, lambda example, _stream: example.description)
    if _derives_from(array_type, "tilewright._packed", "Packed"):
        return Library(Kind.PACKED)
    if _derives_from(array_type, "torch", "Tensor"):
        return _torch_library(sys.modules["torch"], array_type)
    if _derives_from(array_type, "numpy.ma", "MaskedArray"):
        return Library(Kind.OTHER, _refuse_mask)
    for module, build in (("numpy", _numpy_library), ("cupy", _cupy_library)):
        if _derives_from(array_type, module, "ndarray"):
            return build(sys.modules[module])
    if hasattr(array_type, "__dlpack__") and not _derives_from(array_type, "numpy", "generic"):
        is_jax = _derives_from(array_type, "jax", "Array")
        return Library(Kind.OTHER, _export_capsule, _namespace_empty, is_immutable=is_jax)
    return Library(Kind.NONE)
