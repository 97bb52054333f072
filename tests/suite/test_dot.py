"""The dot kernel, for a matrix times a few vectors."""

import json

import numpy as np
import pytest

import tilewright as tw
from support import data, forcing, kernels, paths

DTYPES = ["f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2", "s8"]
# Threads that share a row are in one warp, in several, or each in a different one.
GRIDS = [
    "tile=16x1,warps=4,groups=32,depth=1",
    "tile=32x2,warps=2,groups=4,depth=3",
    "tile=16x4,warps=4,groups=64,depth=1",
    "tile=128x1,warps=2,groups=2,depth=2",
    "tile=64x8,warps=4,groups=2,depth=1",
]
SPLITS = ["none", "stream-k", "2,fixup=owner", "3,fixup=kernel"]


def typed(dtype):
    return dtype.replace("tf32", "f32"), {"precision": "tf32"} if dtype == "tf32" else {}


@pytest.mark.device
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_grid_layout_and_split(backend, rng, dtype):
    dtype, options = typed(dtype)
    for grid, layout, split in zip(
        *map(rng.permutation, (GRIDS, data.LAYOUTS, SPLITS)), strict=False
    ):
        m, n, k = (int(x) for x in rng.integers((1, 1, 800), (100, 12, 1500)))
        a, b = data.factors(rng, m, n, k, dtype, layout, (), data.integers, multiple=1)
        schedule = f"kernel=dot,swap=0,{grid},split={split}"
        backend.check(a, b, schedule=schedule, max_sms=None if split[0].isdigit() else 3, **options)


@pytest.mark.device
@pytest.mark.parametrize("k", [0, 1, 31, 128, 129])
def test_the_end_of_k_hides_what_follows(backend, rng, k):
    for layout in ("nt", "tn"):
        a, b = data.factors(rng, 21, 3, k, "bf16", layout, multiple=64)  # padded with NaN
        bias = data.normal(rng, 3)
        backend.check(a, b, "acc + bias[n]", bias=bias, schedule=f"kernel=dot,swap=0,{GRIDS[0]}")


@pytest.mark.device
@pytest.mark.parametrize("swap", [0, 1])
def test_any_strides(backend, rng, swap):
    a = data.strided(data.normal(rng, (2, 19, 70)), (3001, -151, 2), offset=1)
    b = data.strided(data.normal(rng, (70, 5)), (-7, 1), offset=3)
    out = data.strided(data.poisoned((2, 19, 5), "bf16"), (400, 3, 70))
    backend.check(a, b, out=out, schedule=f"kernel=dot,swap={swap}")


@pytest.mark.device
@pytest.mark.parametrize(
    "epilogue", [paths.GELU, paths.ADDEND, paths.SECOND_OUTPUT, paths.REDUCTIONS, paths.GATED]
)
def test_the_planner_takes_it_for_unaligned_vectors(backend, rng, epilogue):
    arguments, keywords = paths.Path("", epilogue, aligned=False).problem(rng, 80, -2, 608)
    backend.check(*arguments, **keywords)
    if not forcing.kernel():
        assert backend.plan(*arguments, **keywords)["schedule"].startswith("kernel=dot")


@pytest.mark.device
@pytest.mark.parametrize("layout", ["nt", "nn"])
def test_a_batch_of_tiny_matrices_gives_each_a_warp(backend, rng, layout):
    a, b = data.factors(rng, 1, 7, 40, "f32", layout, (2500,), data.integers, multiple=1)
    backend.check(a, b, schedule="kernel=dot")
    plan = json.loads(tw.explain(a, b, arch="sm_90a", format="json", schedule="kernel=dot"))
    assert "warps=1," in plan["schedule"]


@pytest.mark.device
def test_integer_sums_are_exact_past_f32(backend):
    a = np.full((3, 1101), 127, np.int8)
    assert (backend.run(a, a[:1].T, schedule="kernel=dot") == 1101 * 127 * 127).all()


@pytest.mark.device
def test_tf32_rounds_to_nearest(backend):
    a = np.full((16, 1), 1 + 3 * 2.0**-12, np.float32)
    d = backend.run(a, np.ones((1, 1), np.float32), precision="tf32", schedule="kernel=dot")
    assert (d == 1 + 2.0**-10).all()


@pytest.mark.host
def test_batch_invariant_never_takes_it():
    words = "explain --json --arch sm_90a -m 79 -n 1 -k 621 --batch-invariant"
    candidates = json.loads(kernels.tilewright(*words.split()).stdout)["candidates"]
    assert not any("kernel=dot" in x["schedule"] for x in candidates)


@pytest.mark.device
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"schedule": "kernel=dot,stages=3"}, "no clusters or stages"),
        ({"schedule": "kernel=dot,store=smem"}, "only store=direct"),
        ({"schedule": "kernel=dot,tile=16x3"}, "1, 2, 4 or 8 columns"),
        ({"schedule": "kernel=dot,tile=24x1"}, "powers of two"),
        ({"schedule": "kernel=dot,tile=512x1,warps=4"}, "64 at most"),
        ({"schedule": "kernel=dot,tile=256x8,warps=16,groups=512"}, "registers"),
        ({"schedule": "kernel=dot", "batch_invariant": True}, "batch_invariant"),
    ],
)
def test_refusals(backend, rng, options, reason):
    with pytest.raises(tw.Error, match=reason):
        backend.run(*data.factors(rng, 64, 2, 64), **options)
