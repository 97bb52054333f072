"""Exported kernels, built with plain cc and called as their header says."""

import ctypes
import os
import re
import subprocess
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import data, kernels, packed, reference, scaled
from support.backend import output_of
from support.command import BUILD, command, environment, refusal
from support.exports import STRICT, Args, Export, Tensor, linked, tensor

EXAMPLES = Path(__file__).parents[2] / "examples"
LINEAR = "relu(acc + secret[n]) * alpha"
GATED = "y = acc * acc2 + c[m,n]; total[n] = sum(y); y"
PROBLEMS = {
    "linear": [
        *("-m", "0..4096", "-n", 96, "-k", 512, "--layout", "nt", "--epilogue", LINEAR),
        # The emulator has room for only one large cluster, which would have nothing to split.
        *("--schedule", "split=stream-k,cluster=1", "--max-kernels", 3),
        *("--arch", "sm_80", "--arch", "sm_90a"),
    ],
    "gated": [
        *("-m", "1..64", "-n", "8..64", "-k", "0..128", "--batch", "1..4", "--layout", "tn"),
        *("--epilogue", GATED, "--align", 16, "--max-kernels", 1, "--arch", "sm_90a"),
    ],
    "elsewhere": ["-m", 16, "-n", 16, "-k", 16, "--max-kernels", 1, "--arch", "sm_120"],
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Three exports in one link."""
    folder = tmp_path_factory.mktemp("export")
    for name, problem in PROBLEMS.items():
        command("export", *problem, "--name", name, "-o", folder)
    return linked(folder, PROBLEMS)


@pytest.fixture
def load(backend, library):
    loaded = []

    def load(name):
        loaded.append(Export(ctypes.CDLL(library), name, backend))
        return loaded[-1]

    yield load
    for export in loaded:
        export.unload()


def linear_call(backend, rng, m, offset=0):
    a, b = data.factors(rng, m, 96, 512)
    a = data.laid_out(a, multiple=520, offset=offset)
    operands = {"secret": data.normal(rng, 96), "alpha": 0.5}
    out = backend.upload(data.output((m, 96), multiple=128), guarded=True)
    a_there, b_there, bias = backend.upload((a, b, operands["secret"]))
    tensors = tensor(a_there, 520), tensor(b_there), tensor(out, 128), tensor(bias)

    def check():
        reference.assert_matches(out.fetch(), a, b, LINEAR, on_gpu=True, **operands)

    return Args((m, 0, 0, 0), (*tensors, Tensor(value=0.5))), check


@pytest.mark.device
def test_stream_k_with_dynamic_m(backend, rng, load):
    linear = load("linear")
    assert linear.failure is None
    sizes = [0, 1, 17, 200, 200, 333, *backend.pick([], [1000, 4096])]
    needs = []
    for m in sizes:
        args, check = linear_call(backend, rng, m)
        needs.append(linear.workspace(args))
        assert linear.launch(args) is None
        check()
    assert 0 < max(needs) <= linear.workspace() <= 64 << 20
    for offset, workspace in ((1, None), (0, 0), (0, 1000)):
        args, check = linear_call(backend, rng, 200, offset)
        assert linear.launch(args, workspace) is None
        check()


@pytest.mark.device
@pytest.mark.parametrize(("batch", "m", "n", "k"), [(3, 40, 24, 72), (1, 1, 64, 128), (2, 8, 8, 0)])
def test_a_batch_with_two_bs_and_a_reduction(backend, rng, load, batch, m, n, k):
    a, b = data.factors(rng, m, n, k, layout="tn", batch=(batch,), multiple=64)
    b2 = data.laid_out(data.normal(rng, (k, n)), multiple=64)
    c = data.normal(rng, (batch, m, n))
    a_there, b_there, b2_there, c_there = backend.upload((a, b[0], b2, c))
    out = backend.upload(data.poisoned((batch, m, n), "bf16"), guarded=True)
    total = backend.upload(data.poisoned((batch, n), "f32"), guarded=True)
    factors = tensor(a_there, 64), tensor(b_there, 64, shared=1), tensor(b2_there, 64, shared=1)
    args = Args((m, n, k, batch), (*factors, tensor(out), tensor(total), tensor(c_there)))
    gated = load("gated")
    assert gated.launch(args) is None
    assert gated.workspace(args) <= gated.workspace()
    reference.assert_matches((out.fetch(), total.fetch()), a, (b[0], b2), GATED, on_gpu=True, c=c)

    assert gated.launch(args, 1).startswith("workspace_size is too small")
    args.tensors[4].shared = 1
    assert batch == 1 or gated.launch(args).startswith("output1.shared is set")
    args.tensors[4].shared = 0
    args.tensors[3].data += 2
    assert gated.launch(args).startswith("out.data or a stride of it breaks the alignment")


@pytest.mark.device
def test_refusals_write_nothing(backend, rng, load):
    assert b"no kernel was exported for this GPU" in load("elsewhere").failure
    linear = load("linear")
    out = backend.upload(data.poisoned((8, 128), "bf16"))
    for message, spoil in {
        "m is outside the exported range, 0 to 4096": lambda args: args.sizes.__setitem__(0, 4097),
        "k is outside the exported range, 512 to 512": lambda args: args.sizes.__setitem__(2, 511),
        "input1.data is NULL": lambda args: setattr(args.tensors[3], "data", None),
        "b.data is not aligned": lambda args: setattr(args.tensors[1], "data", 1),
        "a.batch_stride is negative": lambda args: setattr(args.tensors[0], "batch_stride", -1),
        "a.stride or .batch_stride is too": lambda args: setattr(args.tensors[0], "stride", 2**60),
        "out.stride is less": lambda args: setattr(args.tensors[2], "stride", 95),
    }.items():
        args, _ = linear_call(backend, rng, 8)
        args.tensors[2] = tensor(out, 128)
        spoil(args)
        assert linear.launch(args).startswith(message)
    assert (out.image() == data.POISON).all()


@pytest.mark.device
def test_loading_reads_the_gpu(backend, library):
    if backend.name != "emulator":
        pytest.skip("only the emulator can be another GPU")
    code = f"""
        import ctypes, test_export
        linear = test_export.Export(ctypes.CDLL({str(library)!r}), "linear", backend)
        args, check = test_export.linear_call(backend, rng, 1000)
        assert linear.launch(args) is None
        check()
        print(linear.workspace(args))
    """
    settings = [{"TILEWRIGHT_EMULATOR_SMS": n, "TILEWRIGHT_EMULATOR_ARCH": 80} for n in (3, 7)]
    few, more = (int(output_of(backend.start_python(code, **each))) for each in settings)
    assert few < more


@pytest.mark.device
def test_the_files_show_only_four_names(library):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    functions = ("load", "workspace", "launch", "unload")
    wanted = {f"{name}_{function}" for name in PROBLEMS for function in functions}
    assert {line.split()[2] for line in symbols.splitlines()} == wanted
    header, source = (library.with_name(f"linear.{end}") for end in "hc")
    assert "secret" not in re.sub("//.*", "", header.read_text()) + source.read_text()
    subprocess.run(["c++", "-fsyntax-only", "-pedantic", "-Werror", "-xc++", header], check=True)


@pytest.mark.device
def test_the_header_says_what_each_member_is(tmp_path, library):
    members = library.with_name("gated.h").read_text()
    assert "output1; // the epilogue's total: f32, stored as [batch, n]\n" in members
    epilogue = ["--epilogue", "acc * s + t + residual[m,n]"]
    dtypes = ["--dtype", "residual=f32", "--dtype", "s=f32"]
    command("export", *PROBLEMS["elsewhere"], *epilogue, *dtypes, "--name", "x", "-o", tmp_path)
    assert re.findall(r"x_tensor (.*)", (tmp_path / "x.h").read_text())[-4:] == [
        "out; // bf16, stored as [m, n]",
        "input1; // the epilogue's s: f32, stored as []",
        "input2; // the epilogue's t: a scalar, by value",
        "input3; // the epilogue's residual: f32, stored as [m, n]",
    ]


def build_alone(folder, *problem, settings=None):
    command("export", *problem, "--name", "x", "-o", folder, settings=settings)
    link = [*STRICT, "-shared", "-fPIC", "x.c", "-ldl", "-o", "x.so"]
    subprocess.run(link, cwd=folder, check=True, env=environment())
    return ctypes.CDLL(folder / "x.so")


SMALL = ["-m", 16, "-n", 16, "-k", 16, "--max-kernels", 1, "--arch", "sm_90a"]


@pytest.mark.device
@pytest.mark.unforced
def test_the_tensor_that_no_kernel_takes_is_named(backend, rng, tmp_path):
    library = build_alone(tmp_path, *SMALL, "--layout", "nt", "--schedule", "kernel=hopper")
    export = Export(library, "x", backend)
    a, b = data.factors(rng, 16, 16, 16)
    arrays = backend.upload((a, data.laid_out(b, "t", offset=1), data.output((16, 16))))
    failure = export.launch(Args((0, 0, 0, 0), tuple(map(tensor, arrays))))
    export.unload()
    assert failure.startswith("b or its rows are not aligned to 16 bytes")


def routed_args(sizes, arrays, *row_counts):
    """The header of a gather or a scatter has its numbers of rows after the last tensor."""
    tensors = Tensor * len(arrays)

    class RoutedArgs(ctypes.Structure):
        _fields_ = (Args._fields_[0], ("tensors", tensors), ("rows", ctypes.c_int64 * 2))

    return RoutedArgs(sizes, tensors(*map(tensor, arrays)), row_counts)


@pytest.mark.device
def test_groups_of_gathered_and_scattered_rows(backend, rng, tmp_path):
    epilogue = "y = acc * p[m] + bias[n]; total[n] = sum(y); y"
    problem = ["-m", "0..256", "-n", 32, "-k", 64, "--groups", "1..8", "--layout", "nt"]
    problem += ["--gather", 16, "--scatter", 16, "--dtype", "rows=s64", "--epilogue", epilogue]
    options = ["--align", 16, "--max-kernels", 1, "--arch", "sm_90a"]
    export = Export(build_alone(tmp_path, *problem, *options), "x", backend)
    sample = Path(__file__).parents[1] / "samples" / "export-1" / "experts.h"
    members = r"(?s)typedef struct x_args.*x_args;"
    assert re.search(members, sample.read_text())[0] in (tmp_path / "x.h").read_text()

    for m, source, ends in ((90, 40, [0, 70, 70, 83]), (90, 40, [1, 2, 89, 90]), (7, 3, [7])):
        groups, target = len(ends), m + 5
        a, b = data.factors(rng, source, 32, 64, batch=(groups,), values=data.integers)
        operands = {
            "p": data.integers(rng, m),
            "bias": data.integers(rng, (groups, 32)),
            "offsets": np.int32(ends),
            "rows": rng.integers(0, source, m),
            "out_rows": rng.permutation(target + 1)[:m].astype("i4") - 1,
        }
        outputs = data.output((target, 32)), data.output((groups, 32), "f32")
        expected = backend.run(a[0], b, epilogue, out=outputs[0], total=outputs[1], **operands)
        results = [backend.upload(each, guarded=True) for each in outputs]
        arrays = [*backend.upload((a[0], b)), *results, *backend.upload((*operands.values(),))]
        args = routed_args((m, 0, 0, groups), arrays, source, target)
        assert export.launch(args) is None
        assert all(data.same_bits(x.fetch(), y) for x, y in zip(results, expected, strict=True))

    for message, spoil in {
        "groups is outside the exported range, 1 to 8": lambda args: args.sizes.__setitem__(3, 9),
        "source_rows must be": lambda args: args.rows.__setitem__(0, 0),
        "target_rows must be": lambda args: args.rows.__setitem__(1, 2**31),
        "offsets.data is NULL": lambda args: setattr(args.tensors[6], "data", None),
        "rows.data is not aligned": lambda args: setattr(args.tensors[7], "data", 4),
        "out_rows.data is NULL": lambda args: setattr(args.tensors[8], "data", None),
    }.items():
        args = routed_args((m, 0, 0, groups), arrays, source, target)
        spoil(args)
        assert export.launch(args).startswith(message)
    export.unload()


@pytest.mark.device
def test_no_main_result(backend, rng, tmp_path):
    problem = [*SMALL, "--epilogue", "best[m] = argmax(where(n <= m, acc, -inf))"]
    export = Export(build_alone(tmp_path, *problem), "x", backend)
    assert "out; // ignored: the epilogue has no main result\n" in (tmp_path / "x.h").read_text()
    a, b = data.factors(rng, 16, 16, 16, layout="nn", values=data.integers)
    a_there, b_there = backend.upload((a, b))
    best = backend.upload(data.poisoned((16,), "s32"), guarded=True)
    tensors = tensor(a_there), tensor(b_there), Tensor(), tensor(best)
    assert export.launch(Args((0, 0, 0, 0), tensors)) is None
    export.unload()
    acc = np.where(np.tri(16), a.astype("f") @ b.astype("f"), -np.inf)
    assert np.array_equal(best.fetch(), acc.argmax(1))


@pytest.mark.device
def test_blocks_of_columns(backend, rng, tmp_path):
    problem = ["-m", 16, "-n", "8..64", "-k", 16, "--align", 16, "--max-kernels", 1]
    problem += ["--arch", "sm_90a", "--epilogue", "s[m,n/16] = block_max(acc, 16)"]
    export = Export(build_alone(tmp_path, *problem), "x", backend)
    assert "s: f32, stored as [m, ceil(n/16)]\n" in (tmp_path / "x.h").read_text()
    a, b = data.factors(rng, 16, 40, 16, layout="nn", values=data.integers)
    s = backend.upload(data.poisoned((16, 3), "f32"), guarded=True)
    a_there, b_there = backend.upload((a, b))
    tensors = tensor(a_there), tensor(b_there, b_there.strides[0]), Tensor(), tensor(s)
    assert export.launch(Args((0, 40, 0, 0), tensors)) is None
    export.unload()
    acc = a.astype("f") @ b.astype("f")
    assert np.array_equal(s.fetch(), np.maximum.reduceat(acc, [0, 16, 32], 1))


@pytest.mark.device
def test_groups_along_k(backend, rng, tmp_path):
    problem = ["-m", 16, "-n", 24, "-k", "0..512", "--groups", 3, "--ragged", "k", "--layout", "tn"]
    options = ["--align", 16, "--max-kernels", 1, "--arch", "sm_90a"]
    export = Export(build_alone(tmp_path, *problem, *options), "x", backend)
    header = (tmp_path / "x.h").read_text()
    assert "out; // bf16, stored as [groups, m, n]\n" in header
    assert "_rows" not in header
    a, b = data.factors(rng, 16, 24, 200, layout="tn", values=data.integers, multiple=8)
    for ends in np.int32([[3, 3, 200], [130, 131, 190]]):
        out = backend.upload(data.poisoned((3, 16, 24), "bf16"), guarded=True)
        arrays = [*backend.upload((a, b)), out, backend.upload(ends)]
        assert export.launch(routed_args((0, 0, 200, 0), arrays)) is None
        assert data.same_bits(out.fetch(), backend.run(a, b, offsets=ends))
    export.unload()


@pytest.mark.device
def test_block_scales_with_groups_and_a_gather(backend, rng, tmp_path):
    problem = ["-m", "0..256", "-n", 48, "-k", "16..512", "--groups", 2, "--gather", 16]
    problem += ["--dtype", "e4m3", "--layout", "nt", "--dtype", "b_scale=e8m0"]
    problem += ["--a-block", "1x128", "--b-block", "128x32"]
    options = ["--align", 16, "--max-kernels", 1, "--arch", "sm_90a"]
    export = Export(build_alone(tmp_path, *problem, *options), "x", backend)
    assert re.findall(r"    (?:x_tensor|int64_t) (.*)", (tmp_path / "x.h").read_text())[-3:] == [
        "a_scale; // f32, stored as [source_rows, ceil(k/128)]",
        "b_scale; // e8m0, stored as [groups, ceil(n/32), ceil(k/128)]",
        "source_rows; // the rows that a has; it has no default",
    ]
    for m, k in ((70, 272), (3, 64)):
        a, b = data.factors(rng, 9, 48, k, "e4m3", batch=(2,), values=data.integers)
        # The promise of alignment is not about scales, and these would break it.
        extras = {
            "offsets": np.int32([2, m]),
            "rows": rng.integers(0, 9, m, "i4"),
            "a_scale": data.laid_out(scaled.scales(rng, a[0], (1, 128), whole=True), offset=1),
            "b_scale": data.laid_out(scaled.scales(rng, b, (128, 32), "e8m0"), "t"),
        }
        out = backend.upload(data.poisoned((m, 48), "bf16"), guarded=True)
        arrays = [*backend.upload((a[0], b)), out, *backend.upload((*extras.values(),))]
        args = routed_args((m, 0, k, 0), arrays, 9)
        assert export.launch(args) is None
        assert data.same_bits(out.fetch(), tw.matmul(a[0], b, **extras))
    args.tensors[6].data = None
    assert export.launch(args) == "b_scale.data is NULL"
    export.unload()


@pytest.mark.device
def test_the_emulator_says_that_an_export_must_be_made_there(backend, tmp_path):
    if backend.name != "emulator":
        pytest.skip("it is the emulator's message")
    real = {"LD_LIBRARY_PATH": ""}
    if kernels.tilewright("emit", *SMALL, "--format", "ptx", **real).returncode:
        pytest.skip("needs the real NVRTC")
    export = Export(build_alone(tmp_path, *SMALL, settings=real), "x", backend)
    assert b"make it under the emulator too" in export.failure


@pytest.mark.device
def test_a_failed_export_leaves_no_files(tmp_path):
    (tmp_path / "elsewhere.c").mkdir()
    words = ["export", *PROBLEMS["elsewhere"], "-o", tmp_path]
    assert "elsewhere.c" in refusal(*words, "--name", "elsewhere", status=1)
    assert "must be a letter" in refusal(*words, "--name", "../up")
    assert "--name" in refusal(*words)
    assert "sm_91" in refusal(*words, "--name", "x", "--arch", "sm_91")
    assert [path.name for path in tmp_path.iterdir()] == ["elsewhere.c"]


@pytest.mark.device
@pytest.mark.unforced
def test_the_examples(backend):
    if not Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include/cuda.h").exists():
        pytest.skip("the examples need cuda.h; set CUDA_HOME")
    if "LD_PRELOAD" in os.environ:
        pytest.skip("the examples are not built with the library's sanitizer")
    assert len((EXAMPLES / "first.c").read_text().splitlines()) < 20
    sizes = backend.pick(["1", "70"], [])
    printed = subprocess.check_output([EXAMPLES / "run.sh", BUILD, *sizes], text=True)
    assert printed.startswith("0 2\n23 30\n50 tokens through 6 experts, 0 wrong values\n3 replays")
    assert printed.count(" 0 wrong values") == 2 + backend.pick(2, 5)


class Part(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("strides", ctypes.c_int64 * 3))


class Weights(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_int64 * 3), ("parts", Part * 3), ("block", ctypes.c_int64 * 2))


@pytest.mark.device
def test_an_export_packs_its_own_weights(backend, rng, tmp_path):
    problem = ["-m", "1..64", "-n", 72, "-k", "16..512", "--packed", "u4", "--b-block", "128x1"]
    problem += ["--dtype", "b_scale=f16", "--b-zero", "u8", "--align", 16, "--max-kernels", 1]
    library = build_alone(tmp_path, *problem, "--arch", "sm_90a")
    library.x_packed_size.restype, library.x_pack.restype = c_size_t, c_char_p
    export = Export(library, "x", backend)
    w = packed.draw(rng, (400, 72), "u4", (256, 1), "f16", "u8")
    parts = [
        Part(x.ctypes.data, (0, *(n // x.itemsize for n in x.strides))) for x in (w.codes, w.scale)
    ]
    weights = Weights((0, 400, 72), (*parts, Part(w.zero.ctypes.data)), (256, 0))
    host = data.poisoned((library.x_packed_size(byref(weights)),), "u8")
    assert library.x_pack(byref(weights), c_void_p(host.ctypes.data)) is None

    a = data.integers(rng, (33, 400))
    out = backend.upload(data.poisoned((33, 72), "bf16"), guarded=True)
    args = Args((33, 0, 400, 0), tuple(map(tensor, (*backend.upload((a, host)), out))))
    assert export.launch(args) is None
    assert data.same_bits(out.fetch(), (a @ w.values()).astype(a.dtype))
    args.tensors[1].data += 8
    assert export.launch(args).startswith("b is packed, so its data must be aligned")
    w.codes[3, 5] = 16
    assert b"out of range" in library.x_pack(byref(weights), c_void_p(host.ctypes.data))
    export.unload()
