"""Cases too large for NumPy, made and checked on the GPU against PyTorch's f64."""

import pytest

import tilewright as tw
from bench.check import Reference
from bench.measure import checked
from bench.problem import Problem
from bench.shapes import Row

pytestmark = pytest.mark.real_gpu

STREAM_K = "split=stream-k"
CASES = [
    (Row("inductor", "stream-k", 1, 16384, 16384, 1408, "f16", "f16"), STREAM_K),
    (Row("nvfuser", "silu", 1, 4096, 14336, 5120, epilogue="p[m,n] = acc; silu(p) * c[m,n]"), None),
    (Row("freetensor", "f64", 1, 5000, 5000, 5000, "f64", "f64", "nn"), None),
    (Row("freetensor", "f16", 1, 5000, 5000, 5000, "f16", "f32", "nn"), "kernel=portable"),
    (Row("wave", "deep", 1, 1536, 3072, 19776, "f16", "f32"), STREAM_K),
    (Row("wave", "odd", 1, 1792, 2895, 2048, "f16", "f32"), STREAM_K),
    (Row("vocabulary", "head", 1, 2048, 50257, 768), None),
]


@pytest.fixture
def gpu():
    torch = pytest.importorskip("torch")
    from bench.gpu import Gpu

    with torch.cuda.stream(torch.cuda.current_stream()):  # restores what Gpu changes
        yield Gpu()
    torch.cuda.empty_cache()


def check(gpu, problem, operands, call):
    checked(gpu, problem, Reference(gpu, problem, operands), operands, call)


@pytest.mark.parametrize(("row", "schedule"), CASES, ids=[f"{r.suite}-{r.name}" for r, _ in CASES])
def test_peer_cases(gpu, row, schedule):
    problem = Problem(row, {"schedule": schedule})
    operands = problem.operands(gpu.random)
    check(gpu, problem, operands, lambda x, **out: problem.call(tw.matmul, x, **out))


def test_one_binary_for_waves_shapes(gpu):
    rows = [Row("wave", "", 1, 1024 * s, 5120 * s, 640 * s, "f16", "f32") for s in (1, 2, 4)]
    problems = [Problem(row, {}) for row in rows]
    ranges = {"m": (1, 4096), "n": (1, 20480), "k": (1, 2560)}
    example = problems[0].operands(gpu.empty)
    kernels = problems[0].call(tw.compile, example, dynamic=ranges, max_kernels=1, align=16)
    before = tw.stats()["compiles"]
    for problem in problems:
        check(gpu, problem, problem.operands(gpu.random), lambda x, **out: kernels(x.a, x.b, **out))
    assert tw.stats()["compiles"] == before


def test_offsets_beyond_32_bits(gpu):
    a = gpu.random((8209, 512, 1), "bf16")
    b = gpu.random((8209, 1, 512), "bf16")
    out = gpu.empty((8209, 512, 512), "bf16")
    gpu.poison(out)
    tw.matmul(a, b, out=out)
    for start in range(0, 8209, 1024):
        part = slice(start, start + 1024)
        assert out[part].equal(a[part] * b[part])  # with K = 1 both round once

    tall = out.view(-1, 512)
    first_columns = gpu.empty((512, 8), "bf16").zero_().fill_diagonal_(1)
    assert tw.matmul(tall, first_columns).equal(tall[:, :8])
