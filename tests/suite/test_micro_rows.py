"""Micro-kernels whose warps hold whole rows, which wgmma's all do, and the two Hopper examples."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from ctypes import c_float, c_int
from pathlib import Path

import numpy as np
import pytest

from examples.micro import host
from support import command, data, kernels
from support.chains import chained_source, check_chain, exact, map_of

SMS = 4


def need_hopper(backend):
    if kernels.device_arch(backend) != "sm_90":
        pytest.skip("only Hopper has wgmma")


# ---- Every function ----

CASES = [
    ("bf16", "nt", "128x128x128", 72, "--instruction wgmma --warps 8x1"),
    ("f16", "tn", "128x64x128", 128, "--instruction wgmma --warps 4x1 --align 16"),
    ("bf16", "nn", "256x192x64", 64, "--instruction wgmma --warps 16x1"),
    ("f16", "tt", "192x24x64", 0, "--instruction wgmma"),
    ("bf16", "nt", "64x48x64", 0, "--instruction wgmma"),
    ("tf32", "nt", "128x32x96", 8, "--instruction wgmma"),
    ("e4m3", "nt", "128x128x128", 16, "--instruction wgmma --warps 4x1"),
    ("e5m2,e4m3", "nt", "64x96x256", 0, "--instruction wgmma"),
    ("s8", "nt", "256x128x128", 48, "--instruction wgmma --warps 8x1"),
    ("bf16", "nt", "64x48x32", 24, "--warps 2x1 --align 16"),
    ("f16", "tn", "64x32x32", 16, "--warps rows --align 4"),
    ("tf32", "nn", "32x24x16", 16, "--warps 1x1 --align 8"),
    ("e4m3", "nt", "32x64x32", 8, "--warps rows"),
    ("s8", "nn", "64x32x64", 16, "--warps 2x1 --align 16"),
    ("f32", "nt", "32x16x8", 0, "--warps rows --align 16"),
    ("f64", "tn", "32x16x8", 0, "--warps 1x1 --align 16"),
]


@pytest.mark.device
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case[:3])))
def test_rows_and_chains(backend, rng, case):
    if "wgmma" in case[4] or case[0].startswith("e"):
        need_hopper(backend)
    check_chain(backend, rng, case)


@pytest.mark.host
@pytest.mark.parametrize("case", [CASES[i] for i in (1, 5, 7, 8, 11, 13, 15)], ids=lambda x: x[0])
def test_nvrtc_takes_every_function(case):
    arch = "sm_90a" if "wgmma" in case[4] else "sm_80"
    _, log = kernels.compile_source(chained_source(case, arch)[0], arch)
    assert "warning" not in log


@pytest.mark.host
def test_a_promise_of_alignment_leaves_out_the_narrow_copies():
    def copies(flags):
        header, _ = kernels.micro(f"--name mm --layout nt --tile 64x64x32 {flags}", "sm_80")
        source = kernels.with_headers((host.HERE / "gemm.cu").read_text(), {"mm": header})
        ptx, _ = kernels.compile_source(source, "compute_80", form="PTX")
        return set(re.findall(r"cp\.async\.c\S+ \S+ \S+ (\d+)|(ld\.global)", ptx.decode()))

    assert copies("--align 64") == {("16", "")} < copies("")


# ---- The examples ----


@functools.cache
def example(name):
    """Its source with the headers in it, and their descriptions."""
    source = (host.HERE / f"{name}.cu").read_text()
    with tempfile.TemporaryDirectory() as folder:
        described = host.make_headers(source, folder, command.program())
        headers = {x: Path(folder, f"{x}.h").read_text() for x in described}
    return kernels.with_headers(source, headers), described


@pytest.mark.device
@pytest.mark.parametrize("size", [(1, 8, 8), (600, 520, 200), (2200, 264, 70)])
def test_the_gemm(backend, rng, size):
    need_hopper(backend)
    source, described = example("hopper_gemm")
    m, n, k = size
    a, b = (data.laid_out(data.integers(rng, (rows, k), "bf16"), "n", 16) for rows in (m, n))
    arrays = a, b, data.poisoned((m, n), "bf16")
    there = [backend.upload(x, guarded=True) for x in arrays]
    wanted = described["hg"]["tensor_maps"].values()
    maps = [map_of(backend, *x) for x in zip(wanted, there, arrays, strict=True)]
    product = host.struct(*maps, *map(c_int, size))
    kernels.run(backend, source, SMS, 288, host.HOPPER_SHARED, product, cluster=2)
    assert np.array_equal(there[2].fetch(), (exact(a) @ exact(b).T).astype(a.dtype))


@pytest.mark.device
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("length", [1, 128, 300])
def test_attention(backend, rng, length, causal):
    need_hopper(backend)
    source, described = example("attention")
    heads, length = 3, backend.pick(length, length * 7 if length > 1 else 1)
    q, k, v = (data.normal(rng, (heads, length, 128), "bf16") for _ in range(3))
    arrays = q, k, v, data.poisoned(q.shape, "bf16")
    there = [backend.upload(x, guarded=True) for x in arrays]
    qk, pv = (described[name]["tensor_maps"] for name in ("qk", "pv"))
    wanted = qk["a"], qk["b"], pv["b"], pv["c"]
    maps = [map_of(backend, *x) for x in zip(wanted, there, arrays, strict=True)]
    # So large a scale makes a few keys count for most, and a wrong one show.
    fields = host.struct(*maps, *map(c_int, (heads, length, causal)), c_float(0.5))
    kernels.run(backend, source, SMS, 384, host.HOPPER_SHARED, fields, options=["--use_fast_math"])

    scores = np.where(np.tri(length) + (not causal), 0.5 * exact(q) @ exact(k).mT, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    # The weights and the result are each rounded once.
    bound = 2**-7 * weights @ abs(exact(v))
    assert (abs(exact(there[3].fetch()) - weights @ exact(v)) <= bound).all()


@pytest.mark.host
@pytest.mark.parametrize(("name", "most_lines"), [("hopper_gemm", 120), ("attention", 300)])
def test_an_example_is_short_public_and_runs_its_products_in_the_background(name, most_lines):
    text = (host.HERE / f"{name}.cu").read_text()
    assert len(text.splitlines()) <= most_lines
    page = (kernels.ROOT / "docs" / "micro-kernels.md").read_text()
    used = set(re.findall(r"\b(?:hg|qk|pv)_(\w+)", text))
    assert used <= set(re.findall(r"`(\w+)[`(]", page))
    options = "--use_fast_math", "--ptxas-options=-v"
    _, log = kernels.compile_source(example(name)[0], "sm_90a", *options)
    assert " 0 bytes spill stores" in log
    assert not re.search("warning|serialized|ignored", log)


@pytest.mark.host
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc comes with the CUDA toolkit")
def test_nvcc_takes_both_kinds_of_header_in_one_file(tmp_path):
    source = (host.HERE / "attention.cu").read_text()
    host.make_headers(source, tmp_path, command.program())
    plain, _ = kernels.micro("--name mm --tile 64x64x32 --warps rows", "sm_90a")
    uses = "int host_side(void) { return qk_B_BOX_HEIGHT + sizeof(Tiles) + sizeof(Attention); }"
    (tmp_path / "all.cu").write_text(f"{plain}{source}{uses}\n")
    flags = "-gencode arch=compute_90a,code=sm_90a -c -Werror all-warnings -Xcompiler -Wall,-Wextra"
    subprocess.run(["nvcc", *flags.split(), "all.cu"], cwd=tmp_path, check=True)


@pytest.mark.device
def test_a_users_program_runs_as_documented(backend):
    need_hopper(backend)
    settings = {"PATH": f"{command.BUILD}:{os.environ['PATH']}", "TILEWRIGHT_EMULATOR_SMS": "4"}
    settings["TILEWRIGHT_EMULATOR_CC"] = str(kernels.ROOT / "tests" / "emulator" / "cuda_cc.py")
    words = [sys.executable, host.HERE / "host.py"]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | settings)
    assert done.stdout == "hopper_gemm.cu is right.\n", done.stderr
