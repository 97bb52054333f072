"""Micro-kernels: the command, its headers, and the examples that are written around them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import data, kernels
from support.backend import Backend
from tests.emulator import cuda_cc

EXAMPLES = kernels.ROOT / "examples" / "micro"
FUNCTIONS = Path(__file__).with_name("micro_functions.cu").read_text()
SWIZZLED = None
WGMMA = "--arch sm_90a --instruction wgmma"


def example(name):
    return (EXAMPLES / f"{name}.cu").read_text()


def micro_command(flags):
    return kernels.tilewright("micro", "--name", "mk", "--arch", "sm_80", *flags.split())


def exact(x):
    return x.astype(np.float64)


# ---- Every function ----

# dtype, layout, tile, warps, the padding of A's and B's lines, and the operands' alignment.
CASES = [
    ("f16", "nn", "64x64x32", "2x2", SWIZZLED, SWIZZLED, 16),
    ("bf16", "tt", "96x48x48", "2x3", SWIZZLED, SWIZZLED, 2),
    ("bf16", "tn", "48x72x16", "1x3", SWIZZLED, SWIZZLED, 16),
    ("f16", "nt", "32x24x64", "2x1", 8, 0, 1),
    ("f16", "tn", "32x32x32", "1x2", 1, 2, 16),
    ("tf32", "tn", "64x32x24", "2x2", SWIZZLED, SWIZZLED, 1),
    ("tf32", "nt", "16x8x8", "1x1", 4, 1, 16),
    ("f32", "nt", "64x32x12", "2x2", SWIZZLED, SWIZZLED, 16),
    ("f32", "tn", "32x48x16", "1x2", SWIZZLED, 1, 1),
    ("f32", "nn", "32x16x8", "2x1", 1, 2, 16),
    ("f64", "tn", "64x48x12", "2x2", SWIZZLED, SWIZZLED, 16),
    ("f64", "nt", "32x32x16", "1x1", 1, SWIZZLED, 1),
    ("s8", "tn", "64x96x64", "2x2", SWIZZLED, SWIZZLED, 16),
    ("s8", "nt", "32x16x32", "1x2", 3, 16, 1),
    ("e4m3,e5m2", "nn", "32x32x128", "2x1", SWIZZLED, SWIZZLED, 4),
]


def leading_dimension(shape, letter, padding, size):
    """And the bytes that the tile takes."""
    lines, length = shape if letter == "n" else shape[::-1]
    room = -(-lines * (length + (padding or 0)) * size // 128) * 128
    return 0 if padding is SWIZZLED else length + padding, room


@pytest.mark.device
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_every_function(backend, rng, case):
    dtype, layout, tile, warps, a_padding, b_padding, multiple = case
    arch = kernels.device_arch(backend)
    if dtype.startswith("e") and int(arch[3:]) < 89:
        pytest.skip("this GPU has no fp8")
    flags = f"--name mk --dtype {dtype} --layout {layout} --tile {tile} --warps {warps}"
    header, info = kernels.micro(flags, arch)
    m, n, k = info["tile"]
    rows, columns, depth = m - 3, n - 1, k - 1
    a_dtype, b_dtype = (info[key].replace("tf32", "f32") for key in ("dtype", "b_dtype"))
    a = data.laid_out(data.integers(rng, (rows, depth), a_dtype), layout[0], multiple)
    b = data.laid_out(data.integers(rng, (depth, columns), b_dtype), layout[1], multiple)
    lda, a_room = leading_dimension((m, k), layout[0], a_padding, a.itemsize)
    ldb, b_room = leading_dimension((k, n), layout[1], b_padding, a.itemsize)
    sums = info["accumulator_dtype"]
    outputs = [
        backend.upload(data.poisoned(shape, kind), guarded=True)
        for shape, kind in [
            ((rows, columns), sums),
            ((n, m), sums),
            ((info["threads"], info["accumulators"], 2), "s32"),
            ((m * k + k * n,), a_dtype),
        ]
    ]
    source = f"#define LDA {lda}\n#define LDB {ldb}\n{FUNCTIONS}"
    shared = a_room + b_room + (m + 1) * n * data.DTYPES[sums].itemsize
    lds = (max(x.strides) // x.itemsize for x in (a, b))
    arguments = (*backend.upload((a, b)), *outputs, *lds, rows, columns, depth, a_room, b_room)
    kernels.launch(backend, source, {"mk": header}, 1, info["threads"] + 32, shared, *arguments)

    twice, mixed, places, back = (x.fetch() for x in outputs)
    whole_a = np.pad(exact(a), ((0, 3), (0, 1)))
    whole_b = np.pad(exact(b), ((0, 1), (0, 1)))
    c = np.arange(m)[:, None] - 2 * np.arange(n)
    assert np.array_equal(twice, 2 * exact(a) @ exact(b))
    assert np.array_equal(mixed.T, 2 * whole_a @ whole_b + 3 * c)
    told = np.array(info["thread_origins"])[:, None] + np.array(info["accumulator_offsets"])
    assert np.array_equal(places, told)
    assert sorted((places @ (n, 1)).flat) == list(range(m * n))
    if a_padding is SWIZZLED:
        assert a_room == info["a_bytes"]
        assert np.array_equal(exact(back[: m * k]), whole_a.ravel())
    if b_padding is SWIZZLED:
        assert b_room == info["b_bytes"]
        assert np.array_equal(exact(back[m * k :].view(b.dtype)), whole_b.ravel())


# ---- Banks ----

# Prints the size and address of each load from shared memory, for each thread in turn.
TRACER = r"""
int printf(const char *, ...);
u32 shared_address(const void *pointer) { return 0; }
u64 shared_load(u32 from, int bytes) { return printf("%d %u\n", bytes, from); }
void load_matrices(u32 *to, u32 row, int count, int transposed) { shared_load(row, 16); }
void mma_sync(void *sums, const u32 *a, const u32 *b, int a_dtype, int b_dtype) {}
void mma_f64(double *sums, const double *a, double b) {}
u32 tf32_bits(u32 bits) { return 0; }
float f32_fma(float a, float b, float c) { return 0; }
float f32_from_bits(u32 bits) { return 0; }
double f64_from_bits(u64 bits) { return 0; }
int main(void) {
    mk_accum acc[mk_ACCUMULATORS];
    for (int thread = 0; thread < mk_THREADS; thread++)
        mk_multiply(acc, 0, mk_SWIZZLED, 0, mk_SWIZZLED, 0, thread);
}
"""


@pytest.mark.host
@pytest.mark.parametrize("dtype", ["f64", "f32", "tf32", "f16", "s8"])
@pytest.mark.parametrize("layout", ["nt", "tn"])
@pytest.mark.parametrize("tile", ["128x64x32 --warps 2x2", "48x96x64 --warps 1x2"])
def test_swizzled_tiles_have_no_bank_conflicts(dtype, layout, tile, tmp_path):
    if (dtype, layout) == ("s8", "tn"):
        tile = tile.replace("48x96", "64x128")  # narrower lines of bytes do conflict
    flags = f"--name mk --dtype {dtype} --layout {layout} --tile {tile}"
    header, info = kernels.micro(flags, "sm_80")
    prelude = '#include "device/types.h"\n#include "tests/emulator/host_ptx.h"\n'
    (tmp_path / "trace.c").write_text(prelude + cuda_cc.as_c(header) + TRACER)
    build = ["cc", "-w", "-Og", "-DEMULATED_CAPABILITY=80", f"-I{kernels.ROOT}", "trace.c"]
    subprocess.run(build, cwd=tmp_path, check=True)
    printed = subprocess.check_output(tmp_path / "a.out").split()
    loads = np.array(printed, int).reshape(info["threads"], -1, 2).transpose(1, 2, 0)
    for sizes, addresses in loads:
        # Shared memory serves as many lanes at once as could ask for 128 bytes.
        size = max(sizes[0], 4)
        for together in addresses.reshape(-1, 128 // size):
            units = set(together // size)
            assert len({unit % (128 // size) for unit in units}) == len(units)


# ---- The examples ----


def check_gemm(backend, rng, dtype, tile, size):
    flags = f"--name mm --dtype {dtype} --layout nt --tile {tile}"
    header, info = kernels.micro(flags, kernels.device_arch(backend))
    if 3 * info["shared_bytes"] > info["shared_limit"]:
        pytest.skip("three stages of this tile do not fit on this GPU")
    m, n, k = size
    a, b = data.normal(rng, (m, k), dtype), data.normal(rng, (n, k), dtype)
    c = backend.upload(data.poisoned((m, n), info["accumulator_dtype"]), guarded=True)
    blocks = -(-m // info["tile"][0]) * -(-n // info["tile"][1])
    shape = (blocks, info["threads"], 3 * info["shared_bytes"])
    arguments = (*backend.upload((a, b)), c, m, n, k)
    kernels.launch(backend, example("gemm"), {"mm": header}, *shape, *arguments)

    # All columns of some rows, and all rows of some columns.
    result = c.fetch()
    step = max(1, m // 150)
    for x, y, got in [(a, b, result), (b, a, result.T)]:
        x, y = exact(x[::step]), exact(y)
        bound = 2 * k * np.finfo(result.dtype).eps * abs(x) @ abs(y).T
        assert (abs(got[::step] - x @ y.T) <= bound).all()


@pytest.mark.device
@pytest.mark.parametrize("size", [(200, 150, 100), (129, 65, 37)])
def test_gemm_example(backend, rng, size):
    check_gemm(backend, rng, "f64", "128x64x16", size)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["f64", "f16"])
def test_freetensor(backend, rng, dtype):
    size = backend.pick((136, 136, 136), (5000, 5000, 5000))
    check_gemm(backend, rng, dtype, "128x128x32 --warps 2x2", size)


def chain_headers(arch):
    """From the commands in the example's own comment."""
    commands = re.findall(r"micro --arch \S+ (.* --name (\w+))", example("chain"))
    return {name: kernels.micro(flags, arch) for flags, name in commands}


def check_chain(backend, rng, rows, width, hidden):
    made = chain_headers(kernels.device_arch(backend))
    shapes = [(rows, width), (width, hidden), (hidden, width)]
    x, u, v = (data.integers(rng, shape, "f16") for shape in shapes)
    y = backend.upload(data.poisoned((rows, width), "f32"), guarded=True)
    shared = sum(info["shared_bytes"] for _, info in made.values())
    shape = (-(-rows // made["up"][1]["tile"][0]), made["up"][1]["threads"], shared)
    headers = {name: text for name, (text, _) in made.items()}
    arguments = (*backend.upload((x, u, v)), y, rows, width, hidden)
    kernels.launch(backend, example("chain"), headers, *shape, *arguments)
    assert np.array_equal(y.fetch(), np.maximum(exact(x) @ exact(u), 0) @ exact(v))


@pytest.mark.device
@pytest.mark.parametrize("size", [(200, 128, 192), (77, 93, 139)])
def test_chain_example(backend, rng, size):
    check_chain(backend, rng, *size)


@pytest.mark.device
def test_examples_within_sm_86s_limits(backend, rng, monkeypatch):
    if backend.name != "emulator":
        pytest.skip("only the emulator can be another GPU")
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_ARCH", "86")
    small = Backend(backend.name)
    assert kernels.device_arch(small) == "sm_86"
    check_gemm(small, rng, "f64", "128x64x16", (130, 70, 64))
    check_chain(small, rng, 130, 64, 128)
    small.close()


# ---- The real compilers ----

TARGETS = [
    ("sm_80", "f64"),
    ("sm_80", "tf32"),
    ("sm_86", "f16"),
    ("sm_89", "e4m3"),
    ("sm_90a", "f64"),
    ("sm_90a", "f32"),
    ("sm_100", "s8"),
    ("sm_120", "bf16"),
]


def compile_gemm(flags, arch):
    """The header's warnings, and the bytes that the example spills with it."""
    header, info = kernels.micro(f"--name mm --layout nt {flags}", arch)
    source = kernels.with_headers(example("gemm"), {"mm": header})
    _, log = kernels.compile_source(source, arch, "--ptxas-options=-v")
    assert "warning" not in log
    return info["warnings"], int(re.search(r"(\d+) bytes spill stores", log)[1])


@pytest.mark.host
@pytest.mark.parametrize(("arch", "dtype"), TARGETS)
def test_default_warps_do_not_spill(arch, dtype):
    assert compile_gemm(f"--dtype {dtype} --tile 128x128x32", arch) == ([], 0)


@pytest.mark.host
def test_a_tile_that_spills_gets_a_warning():
    flags = "--dtype f64 --tile 128x128x32 --warps 2x2"
    (warning,), spilled = compile_gemm(flags, "sm_80")
    assert spilled > 0
    assert "spill" in warning and "2x4 warps" in warning
    done = micro_command(flags)
    assert done.returncode == 0 and warning in done.stderr and warning in done.stdout


@pytest.mark.host
def test_nvrtc_takes_two_headers_in_one_source():
    headers = {name: text for name, (text, _) in chain_headers("sm_80").items()}
    _, log = kernels.compile_source(kernels.with_headers(example("chain"), headers), "sm_80")
    assert "warning" not in log


@pytest.mark.host
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc comes with the CUDA toolkit")
def test_nvcc_takes_several_headers_and_each_twice(tmp_path):
    made = chain_headers("sm_80")
    made["mm"] = kernels.micro("--name mm --dtype f64 --tile 128x64x16 --layout nt", "sm_80")
    for name, (text, _) in made.items():
        (tmp_path / f"{name}.h").write_text(text)
    (tmp_path / "all.cu").write_text(example("chain") + example("gemm") + '#include "up.h"\n')
    flags = "-arch=sm_80 -c -Werror all-warnings -Xcompiler -Wall,-Wextra"
    subprocess.run(["nvcc", *flags.split(), "all.cu"], cwd=tmp_path, check=True)


@pytest.mark.host
def test_the_documented_kernel_compiles():
    page = (kernels.ROOT / "docs" / "micro-kernels.md").read_text()
    header, _ = kernels.micro(re.search(r"micro --arch sm_80 (.*) -o", page)[1], "sm_80")
    source = re.search(r"```c\n(.*?)```", page, re.S)[1]
    binary, _ = kernels.compile_source(kernels.with_headers(source, {"mm": header}), "sm_80")
    assert b".text.tile" in binary


# ---- The command ----


@pytest.mark.host
@pytest.mark.parametrize("flags", ["--dtype f64", "--dtype f32", "--warps rows", WGMMA])
def test_a_header_keeps_to_itself(flags):
    code = re.sub(r"//.*", "", micro_command(f"{flags} --tile 64x64x64").stdout)
    macros = set(re.findall(r"#define (\w+)", code))
    assert macros and macros == set(re.findall(r"#undef (\w+)", code))
    assert not re.search(r"#include|__syncthreads|threadIdx|__shared__", code)
    assert ("bar." in code) == (flags == WGMMA)
    declared = re.findall(r"^(?:\S*DEVICE [^(]*?(\w+)\(|(?:typedef|}) .*?(\w+);)", code, re.M)
    names = macros | {function or kind for function, kind in declared}
    assert "mk_acc_row" in names and all(name.startswith("mk_") for name in names)


@pytest.mark.host
def test_json_alone():
    info = json.loads(micro_command("--dtype f64 --tile 128x64x32 --json").stdout)
    assert (info["warps"], info["threads"], info["accumulators"]) == ([2, 2], 128, 64)
    assert (info["shared_bytes"], info["alignment"]) == ((128 + 64) * 32 * 8, 128)


@pytest.mark.host
@pytest.mark.parametrize(
    ("flags", "tile", "nearest"),
    [
        ("--dtype f16", "100x60x20", "96x64x16"),
        ("--dtype f16 --warps 4x2", "32x32x32", "64x32x32"),
        ("--dtype s8 --layout nn", "16x8x32", "16x16x32"),
        ("--dtype f32", "1x1x1", "16x8x4"),
        ("--dtype f64", "128x128x128", "128x128x80"),
        ("--dtype f16 --warps 1x1", "256x256x16", "128x128x16"),
        ("--dtype bf16", "2000000000x16x16", "512x16x16"),
        (f"{WGMMA} --layout nt", "100x60x20", "128x64x64"),
        (f"{WGMMA} --layout nn", "64x72x64", "64x64x64"),
        (f"{WGMMA} --layout nt --dtype s8", "64x40x128", "64x48x128"),
        (f"{WGMMA} --layout nt --dtype tf32", "64x512x32", "64x256x32"),
        (WGMMA, "256x256x64", "192x256x64"),
        (f"{WGMMA} --warps 4x1", "128x256x64", "128x192x64"),
        (WGMMA, "128x256x512", "128x256x256"),
    ],
)
def test_a_refusal_names_the_nearest_tile(flags, tile, nearest):
    done = micro_command(f"{flags} --tile {tile}")
    assert done.returncode == 2 and not done.stdout
    assert done.stderr.endswith(f"the nearest that can is {nearest}\n")
    assert micro_command(f"{flags} --tile {nearest}").returncode == 0


@pytest.mark.host
@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 2, "--tile is missing"),
        ("--tile 64x64", 2, "128x64x32"),
        ("--tile 64x64x0", 2, "128x64x32"),
        ("--tile 64x64x32 --warps 8x8", 2, "'warps'"),
        ("--tile 64x64x32 --name 3d", 2, "C identifier"),
        ("--tile 64x64x32 --name a;b", 2, "C identifier"),
        ("--tile 64x64x32 --arch sm_70", 2, "unknown arch"),
        ("--tile 64x64x32 --dtype s32", 2, "'dtype'"),
        ("--tile 64x64x32 --dtype f16,bf16", 2, "one dtype"),
        ("--tile 64x64x32 --dtype e4m3", 1, "sm_89"),
        ("--tile 64x64x32 --align 12", 2, "power of two"),
        ("--tile 64x64x64 --instruction umma", 2, "mma or wgmma"),
        ("--tile 64x64x64 --instruction wgmma", 1, "only sm_90a"),
        (f"--tile 64x64x64 {WGMMA} --dtype f32", 2, "wgmma multiplies"),
        (f"--tile 64x64x128 {WGMMA} --dtype e4m3", 2, "'layout' must be nt"),
        (f"--tile 64x64x64 {WGMMA} --warps 2x2", 2, "4x1, 8x1"),
        ("--tile 64x64x32 -m 4", 2, "does not apply"),
    ],
)
def test_wrong_calls(flags, status, words):
    done = micro_command(flags)
    assert done.returncode == status and not done.stdout
    assert words in done.stderr
