"""Has a graph's GPU kernels ready in time: before its first run, and for all dynamic sizes."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from tilewright._arrays import Description, Example
from tilewright._core import Kernels, compile, explain, matmul
from tilewright._errors import ArgumentValueError, Error
from tilewright.torch._log import log

Names = tuple[str, ...]
Keywords = dict[str, Any]
# The epilogue, the dynamic sizes, the options, and a text that tells layouts apart.
Site = tuple[str, Names, tuple[tuple[str, Any], ...], str]

# A wider range would spend a set's few kernels on sizes that never come.
_USUAL_LARGEST = {"batch": 1024, "m": 16384, "n": 16384, "k": 16384}
# A model has many sets to compile, and a larger set would gain only about 1%.
_USUAL_KERNELS = 8
_ALLOCATION_ALIGNMENT = 512

_sets: dict[Site, Kernels] = {}
_sets_ahead: dict[Site, Future[Kernels]] = {}
_started: set[str] = set()
_pool = ThreadPoolExecutor(thread_name_prefix="tilewright-compile")


def example(
    device: torch.device,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
) -> Example:
    """A GPU tensor that is yet to be allocated."""
    address = _ALLOCATION_ALIGNMENT + offset * dtype.itemsize
    byte_strides = tuple(stride * dtype.itemsize for stride in strides)
    return Example(Description(address, dtype, shape, byte_strides, 1 + (device.index or 0)))


@functools.cache
def reason_not_to_use(device: torch.device) -> str | None:
    """The library's own word on a GPU, its driver and NVRTC, from compiling one small product."""
    if device.type == "cuda":
        a = example(device, torch.float16, (64, 64), (64, 1), 0)
        try:
            explain(a, a, format="cubin")
        except Error as error:
            log.warning("all products on %s stay with Inductor: %s", device, error)
            return str(error)
    return None


def _compile_set(a: Any, b: Any, site: Site, keywords: Keywords) -> Kernels:
    epilogue, dynamic, options, _ = site
    n = (b[0] if isinstance(b, tuple) else b).shape[-1]
    batch = keywords.get("offsets", a).shape[0]
    sizes = {"batch": batch, "m": a.shape[-2], "n": n, "k": a.shape[-1]}
    ranges = {name: (1, max(_USUAL_LARGEST[name], 2 * sizes[name])) for name in dynamic}
    keywords = {"max_kernels": _USUAL_KERNELS} | dict(options) | keywords
    return compile(a, b, epilogue, dynamic=ranges, **keywords)


def compile_ahead(key: str, a: Any, b: Any, epilogue: str, keywords: Keywords) -> None:
    """Compile into the cache while Inductor works, and not one by one in the first run."""
    if key not in _started:
        _started.add(key)
        # If this fails, the call itself will report what is wrong, where the user can see it.
        _pool.submit(explain, a, b, epilogue, format="cubin", **keywords)


def compile_set_ahead(a: Any, b: Any, site: Site, keywords: Keywords) -> None:
    """Choosing a set's kernels is slow too, and no cache holds the choice. So the set is kept."""
    if site not in _sets_ahead:
        _sets_ahead[site] = _pool.submit(_compile_set, a, b, site, keywords)


def _first_set(a: Any, b: Any, site: Site, keywords: Keywords) -> Kernels:
    ahead = _sets_ahead.get(site)
    if ahead and not ahead.exception():
        return ahead.result()
    return _compile_set(a, b, site, keywords)


def dynamic_matmul(a: Any, b: Any, site: Site, /, **keywords: Any) -> Any:
    """A set has kernels for all sizes in a range, so no call after the first stalls."""
    try:
        if not (kernels := _sets.get(site)):
            kernels = _sets[site] = _first_set(a, b, site, keywords)
        return kernels(a, b, **keywords)
    except ArgumentValueError:
        # Out of range, and nothing was written. This way may compile a kernel.
        return matmul(a, b, site[0], **dict(site[2]), **keywords)
