"""Libraries with ways of their own: other layouts, other streams, pools and immutable arrays.

Most are stand-ins here. test_libraries_gpu.py has the real ones.
"""

import ctypes
import sys
import types

import numpy as np
import pytest

import tilewright as tw
from support import data, reference
from support.arrays import Array, introduce
from tilewright import _streams

STORING = "pre[m,n] = acc + 1; total[m] = sum(acc); 2 * pre"


def launches():
    return tw.stats()["launches"]


def new_type():
    """Of arrays whose library names no stream, unless it is introduced with one."""
    return type("Foreign", (Array,), {})


# ---- Layouts ----


def allocating(backend, array, lay_out):
    """The array, in a library whose `empty` gives lay_out(shape, dtype)."""

    def empty(shape, *, dtype, device):
        return backend.upload(lay_out(shape, data.NAMES[dtype]), guarded=True)

    namespace = types.SimpleNamespace(**vars(backend.arrays), empty=empty)
    return array.as_type(type("Foreign", (Array,), {"__array_namespace__": lambda _: namespace}))


def by_columns(shape, dtype):
    return data.poisoned(shape[::-1], dtype).T


def with_gaps(shape, dtype):
    return data.poisoned((*shape, 2), dtype)[..., 0]


@pytest.mark.parametrize("lay_out", [by_columns, with_gaps])
@pytest.mark.parametrize("m", [5, 0])
def test_outputs_keep_the_strides_that_their_library_gave_them(backend, rng, lay_out, m):
    a, b = data.integers(rng, (2, m, 16), "f32"), data.integers(rng, (16, 7), "f32")
    placed = allocating(backend, backend.upload(a), lay_out), backend.upload(b)
    epilogue = "pre[m,n] = acc + 1; low[m,n] = acc - 1; 2 * pre"
    kernels = tw.compile(*placed, epilogue, workspace_limit=0)
    before = launches()
    results = tw.matmul(*placed, epilogue, workspace_limit=0)
    assert launches() == before + (m > 0)
    for result, expected in zip(results, (2 * (a @ b + 1), a @ b + 1, a @ b - 1), strict=True):
        np.testing.assert_array_equal(result.fetch(), expected)
    np.testing.assert_array_equal(kernels(*placed)[1].fetch(), a @ b + 1)


@pytest.mark.device
def test_a_workspace_with_gaps_is_refused(backend, rng):
    a, b = backend.upload(data.factors(rng, 64, 64, 512))
    with pytest.raises(tw.ArgumentTypeError, match="workspace_limit=0"):
        tw.matmul(allocating(backend, a, with_gaps), b, schedule="tile=64x64,split=2,fixup=kernel")


# ---- Streams ----


@pytest.fixture
def waits(monkeypatch):
    """For each stream that the driver is asked to wait for: it, and the launches until then."""
    seen, call, before = [], _streams._call, launches()

    def spy(name, *arguments):
        if name == "cuStreamSynchronize":
            seen.append((arguments[0].value or 0, launches() - before))
        call(name, *arguments)

    monkeypatch.setattr(_streams, "_call", spy)
    return seen


@pytest.fixture
def side_stream(backend):
    handle = ctypes.c_void_p()
    backend.arrays.memory.call("cuStreamCreate", ctypes.byref(handle), 0)
    yield handle.value
    backend.arrays.memory.call("cuStreamDestroy_v2", handle)


def multiply(backend, rng, **types_by_name):
    a, b = data.factors(rng, 64, 64, 64)
    host = {"a": a, "b": b, "c": data.normal(rng, (64, 64)), "out": data.output((64, 64))}
    placed = {x: backend.upload(host[x]).as_type(types_by_name.get(x, Array)) for x in host}
    result = tw.matmul(placed.pop("a"), placed.pop("b"), "acc + c[m,n]", **placed)
    reference.assert_matches(result.fetch(), a, b, "acc + c[m,n]", c=host["c"], on_gpu=True)


@pytest.mark.device
@pytest.mark.parametrize("name", ["b", "c", "out"])
def test_another_librarys_stream_is_waited_for(backend, rng, waits, side_stream, name):
    foreign = new_type()
    introduce(foreign, stream=lambda _: side_stream)
    multiply(backend, rng, **{name: foreign})
    assert waits == [(side_stream, 0), (0, 1)]


@pytest.mark.device
@pytest.mark.parametrize("name", ["a", "b", "out"])
def test_a_library_that_names_no_stream_finds_the_call_finished(backend, rng, waits, name):
    multiply(backend, rng, **{name: new_type()})
    assert waits == [(0, 1)]


@pytest.mark.device
def test_libraries_that_share_a_stream_do_not_wait(backend, rng, waits):
    foreign = new_type()
    introduce(foreign, stream=lambda _: 0)
    multiply(backend, rng, b=foreign)
    assert waits == []


@pytest.mark.device
def test_a_capture_does_not_wait(backend, rng, waits, side_stream):
    capturing = new_type()
    introduce(capturing, stream=lambda _: side_stream, is_capturing=lambda _: True)
    multiply(backend, rng, a=capturing, c=new_type())
    assert waits == []


@pytest.mark.device
def test_a_failed_wait_is_an_error(backend, rng, monkeypatch):
    if backend.name != "emulator":
        pytest.skip("only the emulator fails on request")
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_FAIL", "cuStreamSynchronize")
    with pytest.raises(tw.CudaError, match="cuStreamSynchronize"):
        multiply(backend, rng, a=new_type())


# ---- CuPy's pool ----


class Device:
    id = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


@pytest.mark.device
@pytest.mark.parametrize(("is_capturing", "source"), [(False, "pool"), (True, "graph")])
def test_cupys_pool_lends_no_workspace_to_a_graph(
    backend, rng, monkeypatch, side_stream, is_capturing, source
):
    sources = []

    def allocate(owner, size):
        sources.append(owner)
        return backend.upload(data.poisoned((size,), "s8"))

    class ndarray:
        device = Device()

        def __init__(self, shape, dtype, memory):
            memory = memory or allocate("pool", shape[0])
            self.shape, self.dtype = shape, np.dtype(dtype)
            self.strides = tuple(x * self.dtype.itemsize for x in memory.strides)
            self.data = types.SimpleNamespace(ptr=memory.address + memory.start)

    stream = types.SimpleNamespace(ptr=side_stream, is_capturing=lambda: is_capturing)
    cuda = types.SimpleNamespace(
        get_current_stream=lambda _: stream, malloc_async=lambda size: allocate("graph", size)
    )
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=ndarray, cuda=cuda))

    a, b = data.factors(rng, 64, 64, 512, "f16")
    placed = backend.upload((a, b, data.output((64, 64), "f16")))
    *factors, out = (ndarray(x.shape, x.dtype, x) for x in placed)
    tw.matmul(*factors, out=out, schedule="tile=64x64,split=2,fixup=kernel")
    assert sources == [source]
    reference.assert_matches(placed[2].fetch(), a, b, on_gpu=True)


# ---- Immutable arrays ----


@pytest.mark.host
@pytest.mark.parametrize("name", ["out", "pre"])
def test_a_jax_array_is_not_an_output(backend, rng, monkeypatch, name):
    jax = types.SimpleNamespace(Array=new_type())
    monkeypatch.setitem(sys.modules, "jax", jax)
    ones = np.ones((4, 4), np.float32)
    a, output = (backend.upload(ones).as_type(jax.Array) for _ in range(2))
    with pytest.raises(tw.ArgumentValueError, match=f"'{name}' is immutable"):
        tw.matmul(a, a, STORING, **{name: output})
    assert (output.fetch() == 1).all()
    assert (tw.matmul(a, a, STORING)[0].fetch() == 10).all()
