"""What the real compiler makes of the kernels: no warning, no serialised wgmma, no spill in the
main loop. It needs NVRTC, but no GPU."""

import os
import re
import shutil

import pytest

from bench.shapes import read_shapes, select
from support import kernels, machine_code

pytestmark = pytest.mark.host

GELU = "gelu(acc + bias[n])"
AMAX = "y = acc * sa[m] * sb[n]; amax[] = max(abs(y)); e4m3(y / scale)"
SQUARES = "y = acc + c[m,n]; ss[m] = sum(y * y); y"
PORTABLE = "kernel=portable,split=none"

# Flags, schedule and epilogue. The defaults are sm_90a, bf16, nt and 4096 cubed.
FORCED = [
    ("", "tile=128x256,cluster=2x1,split=stream-k", GELU),
    ("--layout tn --out-dtype f32", "tile=128x256,cluster=1x2,store=smem", "acc + c[m,n]"),
    ("--layout tt --dtype f16", "tile=128x128,cluster=2x2,store=direct", "acc"),
    ("--layout nn", "tile=192x128,teams=1,split=4,fixup=kernel", SQUARES),
    ("--batch 8", "tile=64x64,teams=2,ctas=2", "pre[m,n] = acc + bias[m]; silu(pre)"),
    ("", "tile=128x128,teams=2,swap=0", "total[n] = sum(acc); acc"),
    ("--out-dtype f32", "tile=64x16,swap=1,depth=2", "top[n] = max(acc); tanh(acc)"),
    # Rolled epilogues with no fix-up, which are the first to have their wgmmas serialised.
    ("-n 4104 -k 64", "tile=128x256,realign=1", GELU),
    ("--batch 3", "tile=128x208,teams=2,swap=1,split=none", "acc"),
    ("--layout tn", "tile=64x176,teams=1,swap=0,split=none", "s[m] = sum(acc * acc); acc"),
    ("--dtype e4m3,e5m2", "tile=128x128", AMAX),
    ("--dtype f32 --precision split --layout nn", "kernel=hopper", "acc + bias[n]"),
    ("--dtype e4m3 --fast-accum", "tile=128x256", "acc"),
    ("--dtype s8 --out-dtype s8", "tile=128x128,teams=2", "acc * sb[n]"),
    ("--groups 8 --gather 512", "tile=128x128,teams=1,split=stream-k", "silu(acc) * acc2"),
    ("--groups 64 -m 256 --scatter 256", "tile=128x16,swap=1", "acc * p[m]"),
    ("--groups 8 --ragged k --layout tn", "tile=128x128,teams=2", "acc"),
    ("--packed u4 --b-block 128x1 --b-zero 8", "tile=128x256,cluster=2x1", GELU),
    (
        "--packed u4 --b-block 32x1 --b-zero u8 --dtype f16",
        "tile=128x64,teams=1",
        "silu(acc) * acc2",
    ),
    ("--packed e2m1 --b-block 32x1 --dtype b_scale=e8m0 --groups 32", "tile=64x8,ctas=2", "acc"),
    ("--packed e4m3 --b-block 128x128 --dtype f16 --layout tn", "tile=256x64,teams=1", "acc"),
    ("--arch sm_80 --packed u4 --b-block 128x1 --b-zero u8 -m 16", PORTABLE, "acc"),
    ("--arch sm_80 --groups 8 --gather 512", "tile=64x64", SQUARES),
    ("--arch sm_80 --layout nn", PORTABLE, "acc"),
    ("--arch sm_80 --dtype f64", PORTABLE, "acc"),
    ("--arch sm_80 --dtype f16 --batch 8", "tile=128x64,split=stream-k", SQUARES),
    ("--arch sm_86 --dtype tf32 --layout tn", PORTABLE, "acc"),
    ("--arch sm_86", "tile=64x64,split=4,fixup=kernel", "silu(acc) * acc2"),
    ("--arch sm_89 --dtype e4m3", PORTABLE, "acc"),
    ("", PORTABLE, "acc"),
    ("--dtype e4m3", PORTABLE, "acc"),
    ("--arch sm_100 --dtype s8 --layout tn", PORTABLE, "acc"),
    ("--arch sm_120 --dtype f16 -k 4095", PORTABLE, "acc"),
    ("--arch sm_120 --dtype e5m2", "tile=64x128", AMAX),
    ("--arch sm_80 --dtype f64 -n 1", "kernel=dot", "acc"),
    ("--arch sm_86 --dtype s8 --layout nn -m 3", "kernel=dot", "acc * sb[n]"),
    ("--arch sm_89 --dtype e4m3 -n 2", "kernel=dot,split=stream-k", AMAX),
    ("-m 1 -k 4095", "kernel=dot", GELU),
    ("--arch sm_100 --dtype tf32 -n 4", "kernel=dot", "silu(acc) * acc2"),
    ("--arch sm_120 --dtype f16 --layout tn -n 1", "kernel=dot,split=4,fixup=kernel", SQUARES),
]
PLANNED = """
    square-4k square-8k weight-grad one-wave-and-a-bit deep-256 qkv-1 down-64 scores-512 many-32
    gpt2-head all-odd bias-gelu swiglu f32-out-short-k e4m3-4k s8-4k tf32-4k f32-4k f64-waves
"""
ROWS = select(read_shapes(kernels.ROOT / "bench" / "shapes.csv"), PLANNED.split())


@pytest.fixture(autouse=True)
def needs_nvrtc():
    kernels.nvrtc()


def emit(flags, schedule, epilogue, *more):
    defaults = {"-m": 4096, "-n": 4096, "-k": 4096, "--arch": "sm_90a", "--layout": "nt"}
    words = flags.split()
    words += [word for pair in defaults.items() if pair[0] not in words for word in pair]
    words += ["--schedule", schedule, "--epilogue", epilogue, *more]
    done = kernels.tilewright("emit", *words, TILEWRIGHT_LOG="2", TILEWRIGHT_CACHE_DIR=os.devnull)
    assert done.returncode == 0, done.stderr
    return done


def main_loop(cubin):
    """The instructions of the shortest loop that waits and multiplies."""
    loops = machine_code.loops(cubin)
    signs = ["SYNCS", "GMMA"] if "GMMA" in "".join(loops) else ["BAR", "[HIDQ]MMA|FFMA"]
    return min((loop for loop in loops if all(re.search(sign, loop) for sign in signs)), key=len)


def faults(report, cubin):
    spills = [int(count) for count in re.findall(r"(\d+) bytes spill stores", report)]
    assert spills, f"ptxas made no report:\n{report}"
    found = [sign for sign in ("warning", "(C75") if sign in report]
    if re.search(r" [1-9]\d* bytes stack frame, 0 bytes spill stores", report):
        found.append("an array in memory")
    if any(spills) and not found and not shutil.which("cuobjdump"):
        pytest.skip("it spills, and only the CUDA toolkit's cuobjdump can say where")
    if any(spills) and not found and re.search("LDL|STL", main_loop(cubin)):
        found.append("spill")
    return found


def check(folder, *problem):
    cubin = folder / "kernel.cubin"
    report = emit(*problem, "--format", "cubin", "-o", cubin).stderr
    assert not faults(report, cubin), report


@pytest.mark.parametrize("problem", FORCED, ids=lambda problem: " ".join(problem[:2]).strip())
def test_a_forced_schedule(tmp_path, problem):
    check(tmp_path, *problem)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_planners_choice(tmp_path, row):
    flags = f"-m {row.m} -n {row.n} -k {row.k} --batch {row.batch} --layout {row.layout}"
    check(tmp_path, f"{flags} --dtype {row.dtype} --out-dtype {row.out}", "", row.epilogue or "acc")


def planted(source, right, wrong):
    assert right in source
    return source.replace(right, wrong)


@pytest.mark.parametrize(
    ("fault", "schedule", "right", "wrong"),
    [
        ("warning", "tile=64x8,swap=0", "u32 previous = 0;", "u32 previous = 0; previous == 1;"),
        ("(C75", "tile=64x8,swap=0", "wgmma_wait(1);", "sums[0] += 1; wgmma_wait(1);"),
        ("spill", f"{PORTABLE},tile=128x64,warps=4", "THREADS, CTAS_PER_SM)", "THREADS, 8)"),
    ],
    ids=["warning", "serialised", "spill"],
)
def test_a_planted_fault_is_found(tmp_path, fault, schedule, right, wrong):
    source = planted(emit("", schedule, "acc").stdout, right, wrong)
    options = ("--ptxas-options=-v", "--diag-suppress=177")
    binary, report = kernels.compile_source(source, "sm_90a", *options)
    (tmp_path / "kernel.cubin").write_bytes(binary)
    assert faults(report, tmp_path / "kernel.cubin") == [fault], report


def test_a_comparison_is_never_converted_from_an_integer():
    """ptxas 13.0 can leave such a conversion out, and so store the integer 1 as an f32."""
    symbols = ["<", "<=", ">", ">=", "==", "!="]
    stores = "".join(f"y{i}[m,n] = acc {symbol} c[m,n]; " for i, symbol in enumerate(symbols))
    conversion = r"cvt\.\w+\.f32\.[su]\d+"
    for dtype in ("tf32", "f32"):
        problem = (f"--dtype {dtype}", "tile=64x16,swap=0,split=none", f"{stores}acc")
        assert not re.search(conversion, emit(*problem, "--format", "ptx").stdout)
    naive = planted(emit(*problem).stdout, " ? (real)1 : (real)0", "")
    ptx, _ = kernels.compile_source(naive, "sm_90a", "--fmad=false", form="PTX")
    assert re.search(conversion, ptx.decode())
