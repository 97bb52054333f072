"""What the test suites of Inductor, nvFuser, FreeTensor and Wave run.

Each case that is scaled down here runs at full size in test_full_size.py.
"""

import pytest

import tilewright as tw
from support import data


def test_inductor_addends(backend, rng):
    a, b = data.factors(rng, 128, 136, 16, "f16")
    for shape in [(128, 136), (128, 1), (1, 136), (136,)]:
        backend.check(a, b, "acc + c[m,n]", c=data.normal(rng, shape, "f16"))


def test_inductor_bmm_with_a_shared(backend, rng):
    backend.check(data.normal(rng, (1, 128, 72), "f16"), data.normal(rng, (10, 72, 136), "f16"))


@pytest.mark.parametrize("sizes", [(128, 128, 16), (1024, 1024, 256), (300, 300, 300)])
def test_stream_k(backend, rng, sizes):
    m, n, k = sizes
    a, b = data.factors(rng, backend.pick(min(m, 384), m), n, k, "f16")
    backend.check(a, b, out=data.output((a.shape[0], n), "f32"), schedule="split=stream-k")


def test_inductor_fusion(backend, rng):
    batch = (backend.pick(2, 10),)
    a, b = data.factors(rng, 256, 513, 255, "f16", "nn", batch, multiple=1)
    c = data.normal(rng, (*batch, 256, 513), "f16")
    backend.check(a, b, "relu(acc + c[m,n]) * 0.5", c=c)


def test_nvfuser_f32_through_shared_memory(backend, rng):
    a, b = data.factors(rng, 504, 136, 1024, "f16")
    bias = data.normal(rng, (504,), "f16")
    backend.check(a, b, "-(acc + bias[m])", bias=bias, out_dtype="f32", schedule="store=smem")


@pytest.mark.parametrize("store", ["stmatrix", "direct"])
@pytest.mark.parametrize("layout", data.LAYOUTS)
def test_nvfuser_layouts(backend, rng, layout, store):
    a, b = data.factors(rng, 512, 256, 128, "f16", layout)
    for split in (1, 2):
        backend.check(a, b, schedule=f"tile=128x256,store={store},split={split}")


def test_nvfuser_silu_with_two_outputs(backend, rng):
    a, b = data.factors(rng, 256, 896, 320)
    c = data.normal(rng, (256, 896))
    backend.check(a, b, "pre[m,n] = acc; silu(pre) * c[m,n]", c=c)


@pytest.mark.parametrize(("dtype", "out_dtype"), [("f64", "f64"), ("f16", "f32")])
def test_freetensor(backend, rng, dtype, out_dtype):
    a, b = data.factors(rng, 264, 264, 264, dtype, "nn")
    backend.check(a, b, out_dtype=out_dtype, schedule="kernel=portable")


def test_wave_one_binary(backend, rng):
    problems = [data.factors(rng, 64 * s, 320 * s, 40 * s, "f16") for s in (1, 2, 3)]
    ranges = {"m": (1, 4096), "n": (1, 20480), "k": (1, 2560)}
    options = {"dynamic": ranges, "max_kernels": 1, "align": 16, "out_dtype": "f32"}
    kernels = backend.call(tw.compile, *problems[0], **options)
    before = tw.stats()["compiles"]
    for a, b in problems:
        backend.check(a, b, None, kernels, out=data.output((a.shape[0], b.shape[1]), "f32"))
    assert tw.stats()["compiles"] == before


@pytest.mark.parametrize("sizes", [(17, 17, 17), (15, 23, 63)])
def test_wave_edges(backend, rng, sizes):
    backend.check(*data.factors(rng, *sizes, "f16", multiple=1), out_dtype="f32")
