"""Streams and CUDA graphs, through PyTorch and CuPy on the real GPU."""

import numpy as np
import pytest

import tilewright as tw
from support import data, reference
from support.backend import output_of, start_python

pytestmark = pytest.mark.real_gpu

SPLITS = ["split=none", "split=stream-k", "split=4,fixup=owner", "split=4,fixup=kernel"]
SLEEP_CLOCKS = 100_000_000


@pytest.fixture
def torch():
    module = pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="needs CuPy: pip install cupy-cuda13x")


def integers(torch, *shape):
    return torch.randint(-3, 4, shape, device="cuda").bfloat16()


def exact(a, b):
    return (a.double() @ b.double()).float()


def test_work_goes_on_the_current_stream(torch):
    a, b, later = (integers(torch, 256, 256) for _ in range(3))
    tw.matmul(a, b, out_dtype="f32")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLEEP_CLOCKS)
        a.copy_(later)
        assert tw.matmul(a, b, out_dtype="f32").equal(exact(later, b))


@pytest.mark.parametrize("schedule", [None, *SPLITS])
def test_a_chain_of_dependent_products(torch, schedule):
    """Nothing waits between launches, and each writes the buffer that the last one read."""
    start = torch.randn(200, 1024, device="cuda").bfloat16()
    shift = torch.eye(1024, device="cuda").roll(1, 1).bfloat16()
    tw.matmul(start, shift, schedule=schedule)
    torch.cuda._sleep(SLEEP_CLOCKS)
    x = start
    for _ in range(100):
        x = tw.matmul(x, shift, schedule=schedule)
    assert x.equal(start.roll(100, 1))


def test_a_chain_through_b_and_the_epilogues_operands(torch):
    identity = torch.eye(512, device="cuda").bfloat16()
    start = integers(torch, 512, 512)
    epilogue = "acc + c[m,n] - row[m] + one - x[m,n] + other[m]"

    def step(x):
        return tw.matmul(identity, x, epilogue, c=x, x=x, row=x[:, 0], other=x[:, 0], one=1)

    step(start)
    torch.cuda._sleep(SLEEP_CLOCKS)
    x = start
    for _ in range(100):
        x = step(x)
    assert x.equal(start + 100)


@pytest.mark.parametrize("schedule", SPLITS[1:])
def test_two_streams_at_once(torch, schedule):
    problems = [(integers(torch, 16, 7168), integers(torch, 1024, 7168).T) for _ in range(2)]
    streams = [torch.cuda.Stream() for _ in problems]
    results = [[], []]
    tw.matmul(*problems[0], out_dtype="f32", schedule=schedule)
    torch.cuda.synchronize()
    for turn in range(50):
        for stream, problem, outputs in zip(streams, problems, results, strict=True):
            with torch.cuda.stream(stream):
                if turn == 0:
                    torch.cuda._sleep(SLEEP_CLOCKS)
                outputs.append(tw.matmul(*problem, out_dtype="f32", schedule=schedule))
    torch.cuda.synchronize()
    for problem, outputs in zip(problems, results, strict=True):
        assert (torch.stack(outputs) == exact(*problem)).all()


@pytest.mark.parametrize("schedule", SPLITS[1:])
def test_beside_a_long_kernel(torch, schedule):
    """The other product holds most SMs, so only part of this grid is resident."""
    a, b = integers(torch, 1152, 4096), integers(torch, 4096, 4096).T
    large = integers(torch, 8192, 8192)
    side = torch.cuda.Stream()
    results = []
    for _ in range(2):  # the first round compiles
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            for _ in range(4):
                tw.matmul(large, large.T, max_sms=120)
        results += [tw.matmul(a, b, out_dtype="f32", schedule=schedule) for _ in range(5)]
    torch.cuda.synchronize()
    assert (torch.stack(results) == exact(a, b)).all()


@pytest.mark.parametrize("schedule", [None, *SPLITS])
def test_graph_replays(torch, schedule):
    a, b = torch.randn(300, 2056, device="cuda").bfloat16(), integers(torch, 264, 2056).T
    epilogue = "total[m] = sum(acc); f32(acc * gain)"
    gain = torch.ones((), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="global"):
        captured = tw.matmul(a, b, epilogue, gain=gain, schedule=schedule)
    for replay in range(100):
        a.normal_()
        gain.fill_(replay)
        torch.full((1 << 20,), float("nan"), device="cuda")
        graph.replay()
        direct = tw.matmul(a, b, epilogue, gain=gain, schedule=schedule)
        assert all(map(torch.equal, captured, direct))
    torch.testing.assert_close(captured[0], 99 * exact(a, b), rtol=1e-4, atol=1.0)


@pytest.mark.usefixtures("torch")
def test_the_first_call_of_a_process_is_captured_with_a_cold_cache(tmp_path):
    code = """
        import torch, tilewright as tw
        a = torch.zeros(72, 4099, dtype=torch.bfloat16, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="global"):
            result = tw.matmul(a, a.T, out_dtype="f32", schedule="split=stream-k")
        for _ in range(3):
            a.copy_(torch.randint(-3, 4, a.shape))
            graph.replay()
            assert result.cpu().equal(a.cpu().float() @ a.cpu().float().T)
        print(tw.stats()["compiles"])
    """
    assert int(output_of(start_python(code, TILEWRIGHT_CACHE_DIR=tmp_path))) >= 1


@pytest.mark.parametrize("split", ["none", "stream-k"])
def test_claims_under_a_graph_beside_another_stream(torch, split):
    a, b = integers(torch, 4100, 1024), integers(torch, 4000, 1024).T
    graph, other = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        schedule = f"tile=128x256,split={split},claim=1"
        captured = tw.matmul(a, b, out_dtype="f32", schedule=schedule)
    right = exact(a, b)
    for replay in range(40):
        captured.fill_(float("nan"))
        with torch.cuda.stream(other):
            torch.cuda._sleep(replay * 20_000)
        graph.replay()
        assert torch.equal(captured, right)


def test_a_call_keeps_no_memory(torch):
    a = integers(torch, 256, 4096)
    before = torch.cuda.memory_allocated()
    tw.matmul(a, a.T, schedule="split=4")
    assert torch.cuda.memory_allocated() == before


def test_cupy_arrays(cupy, rng):
    a, w, bias = (data.normal(rng, shape, "f16") for shape in [(200, 328), (176, 328), (176,)])
    epilogue = "top[m] = max(acc); acc + bias[n]"
    results = tw.matmul(cupy.asarray(a)[::-1], cupy.asarray(w).T, epilogue, bias=cupy.asarray(bias))
    assert all(type(result) is cupy.ndarray for result in results)
    reference.assert_matches(tuple(x.get() for x in results), a[::-1], w.T, epilogue, bias=bias)


def test_cupy_captures_its_current_stream(cupy, rng):
    values = data.integers(rng, (128, 128), "f16")
    a = cupy.asarray(values)
    out = cupy.asarray(np.zeros((128, 128), np.float32))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        tw.matmul(a, a, out=out, workspace_limit=0)
        graph = stream.end_capture()
        cupy.cuda.Device().synchronize()
        assert not out.get().any()
        graph.launch(stream)
        stream.synchronize()
    reference.assert_matches(out.get(), values, values, out_dtype="f32")
