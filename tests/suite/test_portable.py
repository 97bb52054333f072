"""The portable kernel: its tiles, its copies, and the GPUs that have no other."""

import json

import numpy as np
import pytest

import tilewright as tw
from support import data, kernels

DTYPES = ["f64", "f32", "tf32", "f16", "bf16", "e4m3", "s8"]
# Some of these share the tile among warps in parts that are no power of two.
TILES = [
    "tile=128x128",
    "tile=96x48,warps=6",
    "tile=48x96,warps=2,stages=2",
    "tile=64x32,warps=1,depth=1",
    "tile=16x64,stages=5,ctas=1",
    "tile=32x96,warps=12,depth=3",
]


def problem(rng, dtype, layout, multiple, values=data.integers):
    sizes = (int(x) for x in rng.integers((100, 100, 150), (150, 200, 300)))
    a, b = data.factors(rng, *sizes, dtype.replace("tf32", "f32"), layout, (), values, multiple)
    return a, b, {"precision": "tf32"} if dtype == "tf32" else {}


@pytest.mark.device
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_tile_and_layout(backend, rng, dtype):
    tiles = rng.permutation(TILES)
    for tile, layout in zip(tiles, data.LAYOUTS, strict=False):
        a, b, options = problem(rng, dtype, layout, rng.choice([16, 16, 4, 1]))
        schedule = f"kernel=portable,swap=0,{tile},split={rng.choice(['none', 'stream-k'])}"
        backend.check(a, b, schedule=schedule, **options)


@pytest.mark.device
@pytest.mark.parametrize("dtype", DTYPES)
def test_groups_divide_a_deep_step(backend, rng, dtype):
    tiles = [
        "16x16,groups=8",
        "32x16,groups=4",
        "16x32,groups=3,warps=2",
        "32x32,groups=2,stages=4",
    ]
    splits = ["none", "stream-k", "2,fixup=owner", "3,fixup=kernel"]
    options = {"precision": "tf32"} if dtype == "tf32" else {}
    for tile, split, layout in zip(
        *map(rng.permutation, (tiles, splits, data.LAYOUTS)), strict=True
    ):
        sizes = (int(x) for x in rng.integers((1, 1, 1100), (70, 70, 2500)))
        multiple = rng.choice([16, 4, 2, 1])
        a, b = data.factors(
            rng, *sizes, dtype.replace("tf32", "f32"), layout, (), data.integers, multiple
        )
        schedule = f"kernel=portable,swap=0,tile={tile},split={split}"
        backend.check(a, b, schedule=schedule, max_sms=None if split[0].isdigit() else 3, **options)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["bf16", "s8", "f32"])
@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_each_operand_has_its_own_alignment(backend, rng, dtype, layout):
    a, b = data.factors(rng, 48, 80, 208, dtype, layout, (), data.integers)
    for offsets in rng.permutation([(0, 1), (1, 2), (2, 4), (4, 0), (1, 1)]):
        moved = (
            data.laid_out(x, y, offset=int(z))
            for x, y, z in zip((a, b), layout, offsets, strict=True)
        )
        backend.check(*moved, schedule="kernel=portable,swap=0,tile=32x32,split=none", max_sms=2)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["f64", "f32", "tf32", "bf16", "e5m2"])
def test_bits_depend_on_neither_tile_nor_layout(backend, rng, dtype):
    a, b, options = problem(rng, dtype, "nt", 16, data.normal)
    a, b = a[:40], b[:, :40]
    options["out_dtype"] = "f64" if dtype == "f64" else "f32"
    plain = "kernel=portable,split=none"
    first = backend.run(a, b, schedule=f"{plain},tile=64x64,swap=0", **options)
    a, b = data.laid_out(a, "t", offset=1), data.laid_out(b, "n")
    second = backend.run(a, b, schedule=f"{plain},tile=16x32,depth=1,swap=1", **options)
    assert data.same_bits(first, second)


@pytest.mark.host
def test_batch_invariant_fp8_keeps_hopper_to_one_kernel():
    def explain(flags):
        words = f"explain --json --arch sm_90a -m 2 -n 100 -k 99 --batch-invariant {flags}"
        return kernels.tilewright(*words.split())

    def kernel(flags):
        return json.loads(explain(flags).stdout)["schedule"].partition(",")[0]

    assert kernel("--dtype e4m3") == "kernel=hopper"
    assert "this call needs" in explain("--dtype e4m3 --workspace-limit 0").stderr
    assert kernel("--dtype bf16 --workspace-limit 0") == "kernel=portable"


@pytest.mark.device
def test_tf32_rounds_to_nearest(backend):
    a = np.full((16, 8), 1 + 3 * 2.0**-12, np.float32)
    d = backend.run(a, np.eye(8, dtype=np.float32), precision="tf32", schedule="kernel=portable")
    assert (d == 1 + 2.0**-10).all()


@pytest.mark.device
@pytest.mark.parametrize(("capability", "dtype"), [(80, "f64"), (86, "bf16"), (89, "e4m3")])
def test_other_gpus(backend, capability, dtype):
    if backend.name != "emulator":
        pytest.skip("only the emulator can be another GPU")
    words = f"run -m 260 -n 300 -k 272 --device cuda --dtype {dtype} --schedule tile=128x128"
    settings = {"TILEWRIGHT_EMULATOR_ARCH": str(capability)}
    done = kernels.tilewright(*words.split(), "--epilogue", "gelu(acc + bias[n])", **settings)
    assert done.returncode == 0, done.stderr
    assert f"sm_{capability}" in done.stdout


@pytest.mark.device
@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("cluster=2", "no clusters"),
        ("tile=40x64,swap=0", "multiple of 16 rows"),
        ("tile=64x64,warps=3,swap=0", "cannot share the tile"),
        ("groups=1024", "at most 32 groups"),
        ("tile=16x16,groups=4,depth=1,swap=0", "the depth must be"),
        ("tile=256x256,swap=0", "registers"),
        ("tile=128x128,stages=16,swap=0", "shared memory"),
    ],
)
def test_refusals(backend, rng, schedule, reason):
    with pytest.raises(tw.Error, match=reason):
        backend.run(*data.factors(rng, 64, 64, 64), schedule=f"kernel=portable,{schedule}")
