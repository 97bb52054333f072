"""CuPy's graphs, operands from two libraries, and JAX, on the real GPU."""

import os

import numpy as np
import pytest

import tilewright as tw
from support import data

pytestmark = pytest.mark.real_gpu

# Otherwise JAX takes most of the GPU's memory from the other tests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

SLEEP_CLOCKS = 500_000_000
SIZE = 256


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch: pip install torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="needs CuPy: pip install cupy-cuda13x")


@pytest.fixture
def jnp():
    jax = pytest.importorskip("jax", reason="needs JAX: pip install 'jax[cuda13]'")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    return jax.numpy


def exact(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


# ---- CuPy's graphs ----


@pytest.mark.parametrize("schedule", [None, "split=stream-k", "split=4,fixup=kernel"])
@pytest.mark.parametrize("mode", ["Relaxed", "Global"])
def test_a_cupy_graph_owns_its_workspace(cupy, rng, schedule, mode):
    a, b = data.integers(rng, (64, 65536), "f16"), data.integers(rng, (65536, 64), "f16")
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        placed = cupy.asarray(a), cupy.asarray(b)
        out = cupy.zeros((64, 64), np.float32)
        with cupy.cuda.using_allocator(pool.malloc):
            # This compiles, and leaves one free block in the pool: the workspace.
            tw.matmul(*placed, out=out, schedule=schedule)
            stream.synchronize()
            size = pool.free_bytes()
            assert size > 0
            stream.begin_capture(getattr(cupy.cuda.runtime, f"streamCaptureMode{mode}"))
            try:
                tw.matmul(*placed, out=out, schedule=schedule)
            finally:
                graph = stream.end_capture()
            bystander = cupy.empty(size, np.uint8)
        assert pool.total_bytes() == size
        for _ in range(3):
            bystander.fill(0x5A)
            out.fill(0)
            graph.launch(stream)
            stream.synchronize()
            assert (bystander.get() == 0x5A).all()
            np.testing.assert_array_equal(out.get(), exact(a, b))


# ---- Two libraries ----
# Each test first makes all its calls with no delay, since loading a kernel may wait for the GPU.


@pytest.mark.parametrize("name", ["b", "c"])
def test_an_operand_that_pytorch_is_still_writing(torch, cupy, name):
    a = cupy.asarray(np.ones((SIZE, SIZE), np.float16))
    tensors = {x: torch.zeros(SIZE, SIZE, dtype=torch.float16, device="cuda") for x in "bc"}
    side = torch.cuda.Stream()
    for value, clocks in ((1, 1), (2, SLEEP_CLOCKS)):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(clocks)
            tensors[name].fill_(value)
            result = tw.matmul(a, tensors["b"], "acc + c[m,n]", c=tensors["c"])
        assert (result.get() == value * (SIZE if name == "b" else 1)).all()


def test_an_operand_that_cupy_is_still_writing(torch, cupy):
    a = torch.ones(SIZE, SIZE, dtype=torch.float16, device="cuda")
    b = cupy.zeros((SIZE, SIZE), np.float16)
    side = cupy.cuda.Stream(non_blocking=True)
    for value, clocks in ((1, 1), (2, SLEEP_CLOCKS)):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(clocks)
        with side:
            b.fill(value)
            result = tw.matmul(a, b)
        assert (result.cpu() == value * SIZE).all()


def test_pytorch_reads_an_output_and_reuses_an_operand_at_once(torch, cupy):
    a = cupy.asarray(np.ones((SIZE, SIZE), np.float16))
    b, out = (torch.zeros(SIZE, SIZE, dtype=torch.float16, device="cuda") for _ in range(2))
    side = cupy.cuda.Stream(non_blocking=True)
    for value, clocks in ((1, 1), (2, SLEEP_CLOCKS)):
        b.fill_(value)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(clocks)
        with side:
            tw.matmul(a, b, out=out)
        b.fill_(0)
        assert (out.cpu() == value * SIZE).all()


@pytest.mark.parametrize("capturer", ["cupy", "torch"])
def test_a_graph_may_read_another_librarys_array(torch, cupy, capturer):
    """A wait for the other library's stream would ruin the capture."""
    tensor = torch.ones(SIZE, SIZE, dtype=torch.float16, device="cuda")
    array = cupy.asarray(np.ones((SIZE, SIZE), np.float16))
    out = torch.zeros_like(tensor)
    torch.cuda.synchronize()
    if capturer == "cupy":
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                tw.matmul(array, tensor, out=out)
            finally:
                graph = stream.end_capture()
        replay = graph.launch
    else:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            tw.matmul(tensor, array, out=out)
        replay = graph.replay
    assert not out.cpu().any()
    replay()
    torch.cuda.synchronize()
    assert (out.cpu() == SIZE).all()


# ---- JAX ----


def test_jax_uses_a_result_at_once(jnp):
    """On one SM the product takes far longer than JAX needs to start on its result."""
    size = 4096
    b = jnp.ones((size, size), jnp.float16)
    # The first round compiles, on both sides.
    for value in (1, 2, 3):
        a = jnp.full((size, size), value, jnp.float16)
        result = tw.matmul(a, b, out_dtype="f32", max_sms=1, workspace_limit=0)
        assert type(result) is type(a)
        assert float(result.min()) == float(result.max()) == value * size


def test_jax_lends_a_workspace_and_stored_outputs(jnp, rng):
    a, b = data.integers(rng, (64, 8192), "f16"), data.integers(rng, (8192, 72), "f16")
    epilogue = "low[m,n] = f32(acc - 1); f32(acc)"
    for _ in range(2):
        placed = jnp.asarray(a), jnp.asarray(b)
        result, low = tw.matmul(*placed, epilogue, schedule="split=4,fixup=kernel")
        np.testing.assert_array_equal(np.asarray(result), exact(a, b))
        np.testing.assert_array_equal(np.asarray(low), exact(a, b) - 1)


def test_a_jax_array_is_not_an_output(jnp):
    a, out = jnp.ones((64, 64), jnp.float16), jnp.zeros((64, 64), jnp.float16)
    with pytest.raises(tw.ArgumentValueError, match="'out' is immutable"):
        tw.matmul(a, a, out=out)
    assert not np.asarray(out).any()
