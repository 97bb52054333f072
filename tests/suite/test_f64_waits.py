"""f64 products on the tensor cores, for which ptxas can leave out a wait that the sums need."""

import os
import re
import shutil

import numpy as np
import pytest

import tilewright as tw
from support import data, kernels, machine_code

ONE_BLOCK = "kernel=portable,tile=16x8,swap=0,warps=1,groups=4"
# Flags and a schedule. With a single block of sums in each warp, the missing wait gave wrong sums.
KERNELS = [
    *((f"--arch sm_90a --layout {layout}", ONE_BLOCK) for layout in data.LAYOUTS),
    ("--arch sm_90a --layout tn -k 4095", "tile=32x16,swap=0,warps=4,split=stream-k"),
    ("--arch sm_90a --layout nt", "tile=128x64,split=none"),
    ("--arch sm_90a --layout nn --epilogue acc*acc2", "tile=64x32,split=3,fixup=kernel"),
    ("--arch sm_90a --layout tn", "tile=80x128,split=stream-k"),
    ("--arch sm_80 --layout tn", ONE_BLOCK),
    ("--arch sm_86 --layout nn", "tile=64x64"),
    ("--arch sm_100 --layout tt", ONE_BLOCK),
    ("--arch sm_120 --layout nt", "tile=32x32"),
]
HEADERS = [
    ("sm_90a", "--tile 16x8x4 --layout tn"),
    ("sm_90a", "--tile 32x16x16 --warps 2x2 --layout nn"),
    ("sm_90a", "--tile 128x64x16 --layout nt"),
    ("sm_80", "--tile 16x8x16 --layout nt"),
]


@pytest.fixture
def missing_waits(tmp_path):
    kernels.nvrtc()
    if not shutil.which("cuobjdump"):
        pytest.skip("only the CUDA toolkit's cuobjdump can read machine code")

    def compile_and_read(source, arch):
        binary, _ = kernels.compile_source(source, arch, "--fmad=false")
        path = tmp_path / "kernel.cubin"
        path.write_bytes(binary)
        assert any("DMMA" in loop for loop in machine_code.loops(path))
        return machine_code.missing_waits(path)

    return compile_and_read


def kernel_source(flags, schedule):
    sizes = {"-m": 4096, "-n": 4096, "-k": 4096}
    words = flags.split() + [
        word for pair in sizes.items() if pair[0] not in flags for word in pair
    ]
    words += ["--dtype", "f64", "--schedule", schedule]
    done = kernels.tilewright("emit", *words, TILEWRIGHT_CACHE_DIR=os.devnull)
    assert done.returncode == 0, done.stderr
    return done.stdout


def example_source(arch, flags):
    header, _ = kernels.micro(f"--name mm --dtype f64 {flags}", arch)
    example = (kernels.ROOT / "examples" / "micro" / "gemm.cu").read_text()
    return kernels.with_headers(example, {"mm": header})


@pytest.mark.host
@pytest.mark.parametrize(("flags", "schedule"), KERNELS)
def test_a_kernel_waits_for_every_product(missing_waits, flags, schedule):
    assert not missing_waits(kernel_source(flags, schedule), flags.split()[1])


@pytest.mark.host
@pytest.mark.parametrize(("arch", "flags"), HEADERS)
def test_a_header_waits_for_every_product(missing_waits, arch, flags):
    assert not missing_waits(example_source(arch, flags), arch)


@pytest.mark.host
def test_the_check_fails_without_our_own_waits(missing_waits):
    for source in (kernel_source(*KERNELS[2]), example_source(*HEADERS[0])):
        without, count = re.subn(r"\w*await_products\((sums|acc)\);", "", source)
        assert count == 1
        assert missing_waits(without, "sm_90a")


def assert_sums_of_ones(backend, m, n, k, layout):
    def ones(_, shape, dtype):
        return np.ones(shape, data.DTYPES[dtype])

    a, b = data.factors(None, m, n, k, "f64", layout, values=ones, multiple=1)
    for _ in range(backend.pick(1, 20)):
        assert (backend.run(a, b) == k).all()


@pytest.mark.parametrize(
    "problem", [(3, 3, 20000, "tn"), (37, 3, 368, "tn"), (13, 43, 32, "tn"), (163, 7, 19, "tt")]
)
def test_small_results_are_right(backend, problem):
    assert_sums_of_ones(backend, *problem)


@pytest.mark.device
@pytest.mark.unforced
def test_a_record_that_names_one_block_is_obeyed_and_right(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNING_DIR", str(tmp_path))
    a, b = data.factors(np.random.default_rng(0), 21, 5, 1040, "f64", "tn", multiple=1)
    backend.call(tw.tune, a, b, schedule=f"{ONE_BLOCK},occupancy=1,split=none")
    (path,) = tmp_path.iterdir()
    named = f"{ONE_BLOCK},occupancy=1,split=2,fixup=kernel"
    path.write_text(re.sub(r"(?m)^(schedule +).*", rf"\g<1>{named}", path.read_text()))
    assert backend.plan(a, b)["schedule"] == named
    assert_sums_of_ones(backend, 21, 5, 1040, "tn")
