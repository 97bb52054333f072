"""The tilewright command, run as a user would."""

import io
import json
import os
import resource
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.command import command, refusal

SIZES = ["-m", "70", "-n", "40", "-k", "72"]
FILES = ["run", "a.npy", "b.npy", "-o", "d.npy"]
HOPPER = ["-m", "4096", "-n", "4096", "-k", "4096", "--arch", "sm_90a"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def on_device(backend):
    return ["--device", "cpu" if backend.name == "cpu" else "cuda"]


def report(*words, **options):
    return json.loads(command(*words, "--json", **options).stdout)


def save(name, shape, dtype="f4"):
    """Small integers, whose products are exact in any order."""
    array = np.random.default_rng(list(name.encode())).integers(-3, 4, shape).astype(dtype)
    np.save(name, array)
    return array.astype("f8")


def folder():
    return sorted(os.listdir())


# ---- Calls ----


@pytest.mark.host
def test_help_and_version():
    assert command("--version").stdout.decode() == f"tilewright {tw.__version__}\n"
    assert b"tilewright explain" in command("--help").stdout
    assert b"--seed" in command("run", "--help").stdout
    assert b"--seed" not in command("emit", "-h").stdout
    assert "Usage" in refusal()


@pytest.mark.host
def test_flags_of_no_use_are_accepted_but_not_listed():
    idle = ["--threads", 2, "--arg", "alpha=2"]
    for name in ("export", "emit", "tune"):
        listed = command(name, "--help").stdout.decode()
        assert "--epilogue" in listed
        assert not [flag for flag in idle[::2] if f"  {flag} " in listed]
    problem = [*HOPPER, "--epilogue", "alpha * acc"]
    assert command("emit", *problem, *idle).stdout == command("emit", *problem).stdout
    assert "export needs --name" in refusal("export", *problem, *idle)
    command("tune", *SIZES, "--device", "cpu", "--max-kernels", 1, "--threads", 2)


@pytest.mark.device
@pytest.mark.parametrize(
    ("setting", "value", "reason"), [("ARCH", "75", "sm_75"), ("DRIVER", "12020", "CUDA 12.2")]
)
def test_an_unfit_gpu_is_passed_over(backend, setting, value, reason):
    if backend.name != "emulator":
        pytest.skip("only the emulator can be another GPU")
    settings = {f"TILEWRIGHT_EMULATOR_{setting}": value}
    done = command("run", *SIZES, "--json", settings=settings)
    assert json.loads(done.stdout).items() >= {"ok": True, "device": "cpu"}.items()
    (line,) = done.stderr.decode().splitlines()
    assert line.startswith("tilewright: using the CPU, because ")
    assert reason in line
    assert reason in refusal("run", *SIZES, "--device", "cuda", settings=settings, status=1)


def test_an_operand_has_its_own_dtype(on_device):
    problem = ["--epilogue", "acc * scale + c[m,n] + bias[n]", *on_device]
    dtypes = ["--dtype", "c=f32", "--dtype", "f16", "--dtype=scale=bf16", "--dtype", "bias=s8"]
    assert report("run", *SIZES, *problem, *dtypes).items() >= {"ok": True, "dtype": "f16"}.items()

    product = save("a.npy", (5, 4)) @ save("b.npy", (4, 3))
    np.save("c.npy", np.full((5, 3), 257, "f8"))
    np.save("bias.npy", np.full(3, 2.25, "f4"))
    values = ["--arg", "scale=1.001", "--arg", "c=c.npy", "--arg", "bias=bias.npy"]
    command(*FILES, *problem, *values, *dtypes)
    assert np.array_equal(np.load("d.npy"), product + 257 + 2)


def test_operands_of_dtypes_that_are_only_read(on_device):
    problem = ["--epilogue", "where(keep[m,n], acc * s[n], u[m] + big[n])", *on_device]
    dtypes = ["--dtype=keep=bool", "--dtype=s=e8m0", "--dtype=u=u8", "--dtype=big=int64"]
    assert report("run", *SIZES, *problem, *dtypes, "--dtype=f32")["ok"]

    product = save("a.npy", (2, 4)) @ save("b.npy", (4, 3))
    operands = {
        "keep": np.array([[True, False, True], [False, True, False]]),
        "s": np.array([0.25, 1, 8], ml_dtypes.float8_e8m0fnu),
        "u": np.array([255, 128], "u1"),
        "big": np.array([-5, 2**20, 0], ">i8"),
    }
    keep, s, u, big = operands.values()
    expected = np.where(keep, product * s.astype("f8"), u[:, None] + big)
    values = [f"--arg={name}={name}.npy" for name in operands]
    # As in NumPy, any value but 0 is true.
    for mask, flags in ((keep, []), (keep * -0.25, ["--dtype=keep=bool"])):
        for name, array in (operands | {"keep": mask}).items():
            np.save(name, array)
        command(*FILES, *problem, *values, "--dtype=s=e8m0", *flags)
        np.testing.assert_array_equal(np.load("d.npy"), expected)


@pytest.mark.host
def test_mistakes_in_an_operands_dtype():
    words = ["explain", *SIZES, "--epilogue", "y[m,n] = acc + c[m,n]; y", "--dtype"]
    assert "as in c=f32, not 'c=f33'" in refusal(*words, "c=f33")
    assert "--dtype d is given twice, or the epilogue does not read it" in refusal(*words, "d=f32")
    assert "--dtype c is given twice" in refusal(*words, "c=f32", "--dtype", "c=f16")
    assert "cast it in the epilogue, as in f32(...)" in refusal(*words, "y=f32")
    assert "micro has no epilogue" in refusal("micro", "--dtype", "c=f32")


@pytest.mark.host
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["walk"], "unknown command 'walk'"),
        (["run", "-m", "4", "-n", "4"], "-k is missing"),
        (["run", *SIZES, "--colour"], "unknown option '--colour'"),
        (["run", *SIZES, "--dtype"], "--dtype needs"),
        (["run", *SIZES, "--dtype", "f8"], "e4m3"),
        (["run", *SIZES, "--dtype", "s32"], "s32"),
        (["run", *SIZES, "--dtype", "u8"], "'a' and 'b' are u8; they may be f64"),
        (["run", *SIZES, "--out-dtype", "bool"], "bool, which can be read but not written"),
        (["run", *SIZES, "--groups", "4", "--batch", "2"], "--groups takes the place of --batch"),
        (["run", *SIZES, "--groups", "0..4"], "--groups must be 1 or more"),
        (["run", *SIZES, "--ragged", "k"], "needs --groups"),
        (["run", *SIZES, "--groups", "4", "--ragged", "n"], "m or k, not 'n'"),
        (["run", *SIZES, "--gather", "0"], "--gather is 0"),
        (["run", *SIZES, "--scatter", "1..8"], "--scatter takes a number of rows"),
        (["run", *SIZES, "--gather", "9", "--dtype", "rows=f32"], "must be s32 or s64"),
        (["run", *SIZES, "--dtype", "rows=s64"], "--dtype rows"),
        (["run", *SIZES, "--offsets", "ends.npy"], "--offsets does not apply"),
        (["run", *SIZES, "--a-block", "128"], "such as 1x128"),
        (["run", *SIZES, "--a-block", "0x128"], "not '0x128'"),
        (["run", *SIZES, "--b-block", "16x1"], "32 or more along K"),
        (["run", *SIZES, "--a-block", "1x32", "--dtype", "a_scale=s8"], "a float dtype"),
        (["run", *SIZES, "--a-block", "1x32", "--dtype", "b_scale=f32"], "--dtype b_scale"),
        (["run", *SIZES, "--a-scale", "s.npy"], "--a-scale does not apply"),
        ([*FILES, "--groups", "4"], "--groups does not apply"),
        ([*FILES, "--out-rows", "slot.npy"], "--scatter R"),
        ([*FILES, "--scatter", "9"], "--out-rows FILE"),
        (["run", *SIZES, "--layout", "TN"], "cuBLAS"),
        (["run", *SIZES, "--json=1"], "takes no value"),
        (["run", *SIZES, "-m", "-4"], "not '-4'"),
        (["run", *SIZES, "-m", "9..4"], "rising"),
        (["run", *SIZES, "-m", "4x"], "not '4x'"),
        (["run", *SIZES, "-m", "9" * 20], "-m takes"),
        (["run", *SIZES, "-m", "9" * 18], "no memory could hold"),
        (["run", *SIZES, "--align", "12"], "power of two"),
        (["run", *SIZES, "--device", "gpu"], "cpu, cuda or cuda:N"),
        (["run", *SIZES, "--arch", "sm_80"], "--arch does not apply"),
        (["run", *SIZES, "--arg", "x=1"], "--arg x"),
        (["run", *SIZES, "--epilogue", "gleu(acc)"], "did you mean 'gelu'"),
        (["run", *SIZES, "--epilogue", "acc * x", "--arg", "x=two"], "number"),
        (["run", "a.npy", "b.npy"], "-o is missing"),
        (["run", "a.npy", "-o", "d.npy"], "two files"),
        ([*FILES, "-m", "4"], "-m does not apply"),
        ([*FILES, "--epilogue", "acc + bias[n]"], "--arg bias=FILE.npy"),
        ([*FILES, "--epilogue", "acc * acc2"], "three files"),
        ([*FILES, "--epilogue", "acc * x", "--arg", "x=1", "--arg", "x=2"], "twice"),
        (["explain", *HOPPER, "extra"], "'extra'"),
        (["explain", *HOPPER, "--device", "cpu"], "--arch names a GPU"),
        (["explain", *HOPPER, "--schedule", "colour=red"], "colour"),
        (["emit", *SIZES, "--device", "cpu"], "--arch sm_90a"),
        (["emit", *HOPPER, "--format", "sass"], "cuda, ptx or cubin"),
    ],
)
def test_a_wrong_call_is_named(words, expected):
    assert expected in refusal(*words)


def test_the_default_device_is_the_gpu_if_there_is_one(on_device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if "cpu" in on_device else {}
    assert report("run", *SIZES, settings=hidden)["device"] == on_device[1]
    default = command("explain", *SIZES, settings=hidden).stdout
    assert default == command("explain", *SIZES, *on_device).stdout


def test_a_missing_device_is_a_failure():
    assert "driver" in refusal("run", *SIZES, "--device", "cuda:999", status=1)


# ---- Random inputs ----


@pytest.mark.parametrize(
    ("options", "epilogue"),
    [
        ("", "acc"),
        ("--dtype f16 --layout nt", "pre[m,n] = acc + bias[n]; gelu(pre)"),
        ("--dtype bfloat16 --out_dtype f32 --layout tn", "alpha * acc + c[m,n] - r[m]"),
        ("--dtype f32 --precision tf32 --layout tt --batch 3", "silu(acc) * acc2"),
        ("--dtype f64 --threads 2 --seed 7", "where(acc > 0, sqrt(acc), log(acc))"),
        ("--dtype e4m3,e5m2 --layout nt", "top[] = max(abs(acc)); e4m3(acc * sa[m] / scale)"),
        ("--dtype e4m3 --layout nt --fast-accum", "acc"),
        ("--dtype s8 --layout nt --workspace-limit 0", "acc"),
        ("--batch 2 --batch-invariant --max-sms 2", "r[m] = sum(acc * acc); c[n] = sum(acc); acc"),
        ("-m 1..70 --max-kernels 1 --align 16 --workspace-limit 1M", "relu(acc)"),
        ("-k 0", "acc + bias[n]"),
        pytest.param("-m 0", "c[n] = sum(acc); acc", marks=pytest.mark.unforced),
    ],
)
def test_random_inputs_pass_the_check(on_device, options, epilogue):
    result = report("run", *SIZES, *on_device, *options.split(), "--epilogue", epilogue)
    assert result["ok"]
    assert result["checked"] == result["elements"] > 0
    assert result["epilogue"] == epilogue


EVERY_OUTPUT = "y = acc * p[m] + bias[n] + c[m,n]; r[m] = sum(y); d[n] = sum(y); t[] = max(y); y"


@pytest.mark.parametrize(
    ("options", "epilogue", "elements"),
    [
        ("--groups 11 --gather 30 --scatter 150", EVERY_OUTPUT, 150 * 40 + 70 + 11 * 41),
        ("--groups 3 --ragged k --layout tn --dtype offsets=s64", EVERY_OUTPUT, 3 * 2911),
        ("--batch 2 --layout tn --gather 200 --scatter 9", "f16(acc * acc2)", 2 * 9 * 40),
        ("--groups 1..5 --max-kernels 1", "acc + bias[n]", 2 * 70 * 40),
    ],
    ids=["rows", "k", "no groups", "a range"],
)
def test_random_routing_passes_the_check(on_device, options, epilogue, elements):
    result = report("run", *SIZES, *on_device, *options.split(), "--epilogue", epilogue)
    assert result["ok"]
    assert result["checked"] == result["elements"] == elements
    assert result["out_dtype"] == ("f16" if "f16" in epilogue else "bf16")
    assert ("groups" in result) == ("--groups" in options)
    products = 1 if "groups" in result else 4
    flops = result["tflops"] * result["time_us"] * 1e6
    assert flops == pytest.approx(products * 2 * 70 * 40 * 72, rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        "--a-block 1x32 --b-block 32x16 --dtype e4m3 --layout nt --groups 3 --gather 30",
        "--a-block 4xall --b-block 32x8 --layout tn --groups 3 --ragged k",
        "--b-block 64x1 --dtype b_scale=e8m0 --batch 2 -k 1..72 --max-kernels 1 --epilogue acc2",
    ],
    ids=["rows", "k", "a range"],
)
def test_random_scales_pass_the_check(on_device, options):
    words = options.split()
    result = report("run", *SIZES, *on_device, "--epilogue=d[n] = sum(acc); acc", *words)
    assert result["ok"]
    assert result["checked"] == result["elements"]
    assert result["b_block"] == words[words.index("--b-block") + 1]
    assert result.get("b2_scale") == ("e8m0" if "acc2" in options else None)


@pytest.mark.parametrize(
    "options",
    [
        "u4 --b-block 32x1 --b-zero u8 --dtype f16 --groups 3 --epilogue=acc*acc2",
        "e2m1 --b-block 16x2 --b-zero 0.3 --dtype b_scale=e4m3 -m 1..40 --max-kernels 1",
    ],
)
def test_random_packed_weights_pass_the_check(on_device, options):
    result = report("run", *SIZES, *on_device, "--packed", *options.split())
    assert (result["ok"], result["packed"]) == (True, options.split()[0])


def test_files_with_packed_weights(on_device):
    a, scale = save("a.npy", (3, 40), "f2"), save("scale.npy", (3, 4))
    codes, zero = np.uint8(np.arange(160).reshape(40, 4) % 13), np.arange(12).reshape(3, 4)
    np.save("b.npy", codes)
    np.save("zero.npy", zero)
    words = [*FILES, *on_device, "--packed=u4", "--b-scale=scale.npy", "--out-dtype=f32"]
    command(*words, "--b-zero=zero.npy")
    weights = (codes - zero.repeat(16, 0)[:40]) * scale.repeat(16, 0)[:40]
    np.testing.assert_array_equal(np.load("d.npy"), a @ weights)
    assert "needs --packed" in refusal(*FILES, "--b-zero=8")
    assert "--b-block 128x1" in refusal("run", *SIZES, "--packed=u4")


@pytest.mark.parametrize("words", [["--batch", 2], ["--groups", 3], ["--dtype", "f64"]])
def test_choices_with_no_main_result_pass_the_check(on_device, words):
    text = "y = where(n <= m, acc, -inf); a[m] = argmax(y); b[n] = argmax(relu(acc)); "
    text += "c[m] = logsumexp(y); d[] = logsumexp(acc); e[n] = min(acc + m)"
    made = report("run", *SIZES, *on_device, *words, "--epilogue", text)
    assert (made["wrong"], made["out_dtype"]) == (0, "none")
    assert made["checked"] > 2 * 40 + 100


def test_a_name_may_end_like_that_of_the_main_result():
    a, b = save("a.npy", (5, 9)), save("b.npy", (9, 30))
    words = ["--device", "cpu", "--epilogue", "row_result[m] = sum(acc)"]
    made = report("run", *SIZES, *words)
    assert (made["wrong"], made["checked"], made["out_dtype"]) == (0, 70, "none")
    command(*FILES, *words)
    assert np.array_equal(np.load("d.row_result.npy"), (a @ b).sum(1))


def test_the_check_knows_blocks(on_device):
    text = "s[m,n/16] = block_max(acc * q[m,n/4], 16); r[n] = sum(s); acc - block_sum(acc, 32)"
    made = report("run", *SIZES, *on_device, "--epilogue", text)
    assert (made["wrong"], made["checked"]) == (0, 70 * (40 + 3) + 40)


def test_files_with_no_main_result(on_device):
    a, b = save("a.npy", (5, 9)), save("b.npy", (9, 30))
    made = report(*FILES, *on_device, "--epilogue", "best[m] = argmax(acc)")
    assert [output["path"] for output in made["outputs"]] == ["d.best.npy"]
    assert np.array_equal(np.load("d.best.npy"), (a @ b).argmax(1))
    assert sorted(os.listdir()) == ["a.npy", "b.npy", "d.best.npy"]
    words = [*FILES[:-1], os.devnull, "--epilogue", "best[m] = argmax(acc)", "--device", "cpu"]
    assert "say where with --arg best=FILE.npy" in refusal(*words)


def test_the_text_report(on_device):
    text = command("run", *SIZES, *on_device).stdout.decode()
    assert "70 x 40 x 72, bf16 to bf16, nn" in text
    assert "ok: 2800 of 2800 elements" in text
    assert "FLOP/s" in text


@pytest.mark.device
def test_a_second_process_finds_the_kernel_on_disk(tmp_path):
    cache = {"TILEWRIGHT_CACHE_DIR": str(tmp_path / "cold")}
    first, second = (report("run", *SIZES, settings=cache) for _ in range(2))
    assert second["compiles"] == 0
    assert (first["compiles"], first["cache_hits"], second["cache_hits"]) == (1, 0, 1)
    assert b"0 compiled, 1 from the cache" in command("run", *SIZES, settings=cache).stdout


# ---- Files ----


def test_files_with_every_kind_of_operand(on_device):
    a, b, up = save("a.npy", (2, 9, 16)), save("b.npy", (16, 5)), save("up.npy", (16, 5))
    bias, c, beta = save("bias.npy", 5, "f2"), save("c.npy", (9, 5), "i1"), save("beta.npy", ())
    epilogue = "y[m,n] = alpha * acc + bias[n]; s[m] = sum(y); y - acc2 + beta * c[m,n]"
    given = ["alpha=-2", "bias=bias.npy", "c=c.npy", "beta=beta.npy", "s=sums.npy"]
    arguments = [f"--arg={argument}" for argument in given]
    result = report(*FILES, "up.npy", "--epilogue", epilogue, *arguments, *on_device)
    assert [output["path"] for output in result["outputs"]] == ["d.npy", "d.y.npy", "sums.npy"]
    y = -2 * a @ b + bias
    np.testing.assert_array_equal(np.load("d.npy"), y - a @ up + beta * c)
    np.testing.assert_array_equal(np.load("d.y.npy"), y)
    np.testing.assert_array_equal(np.load("sums.npy"), y.sum(-1))


def test_files_with_groups_a_gather_and_a_scatter(on_device):
    a, b, bias = save("a.npy", (5, 16)), save("b.npy", (3, 16, 8)), save("bias.npy", (3, 8))
    rows, slots = np.array([4, 0, 0, 2, 1, 3]), np.array([7, 2, -1, 0, 5, 1], "i4")
    for name, array in {"ends": np.int32([2, 2, 5]), "rows": rows, "slots": slots}.items():
        np.save(name, array)
    routing = ["--offsets=ends.npy", "--rows=rows.npy", "--out-rows=slots.npy", "--scatter=9"]
    command(*FILES, *routing, "--epilogue", "acc + bias[n]", "--arg=bias=bias.npy", *on_device)
    expected = np.zeros((9, 8), "f4")
    for row, group in {0: 0, 1: 0, 3: 2, 4: 2}.items():
        expected[slots[row]] = a[rows[row]] @ b[group] + bias[group]
    np.testing.assert_array_equal(np.load("d.npy"), expected, strict=True)


@pytest.mark.host
def test_files_with_scales():
    a, b, b2 = save("a.npy", (3, 40)), save("b.npy", (40, 4)), save("b2.npy", (40, 4))
    sa = save("sa.npy", (3, 2), "f2")
    sb, sb2 = 2.0 ** np.arange(-2, 2).reshape(2, 1, 2)
    np.save("sb.npy", sb.astype(ml_dtypes.float8_e8m0fnu))
    np.save("sb2.npy", sb2.astype(ml_dtypes.float8_e8m0fnu))
    words = [*FILES, "b2.npy", "--epilogue=acc - acc2", "--device=cpu", "--a-scale=sa.npy"]
    words += ["--b-scale=sb.npy", "--b2-scale=sb2.npy"]
    assert "--dtype b_scale=e8m0" in refusal(*words)
    words.append("--dtype=b_scale=e8m0")
    assert "'a_scale' has shape" in refusal(*words, "--a-block=1x64")
    command(*words)
    expected = a * sa.repeat(32, 1)[:, :40] @ (b * sb.repeat(2, 1) - b2 * sb2.repeat(2, 1))
    np.testing.assert_array_equal(np.load("d.npy"), expected)


@pytest.mark.host
def test_files_with_a_ragged_k_and_with_bad_offsets():
    a, b = save("a.npy", (2, 9)), save("b.npy", (9, 4))
    np.save("ends.npy", [3, 3, 9])
    np.save("slots.npy", [1, 0])
    words = [*FILES, "--offsets", "ends.npy", "--device", "cpu"]
    command(*words, "--out-rows", "slots.npy", "--scatter", 2)
    expected = np.stack([a[::-1, part] @ b[part] for part in (slice(3), slice(0), slice(3, 9))])
    np.testing.assert_array_equal(np.load("d.npy"), expected)
    np.save("ends.npy", [3, 2, 9])
    assert "offsets" in refusal(*words)
    np.testing.assert_array_equal(np.load("d.npy"), expected)


@pytest.mark.parametrize(
    ("version", "dtype", "order", "result"),
    [(1, ">f8", "F", "f8"), (2, ">f4", "C", "f4"), (3, ">f2", "F", "f2"), (2, "i1", "F", "i4")],
)
def test_versions_orders_and_byte_orders(on_device, version, dtype, order, result):
    a, b = save("a.npy", (2, 7, 16)), save("b.npy", (16, 3), dtype)
    with open("a.npy", "wb") as file:
        np.lib.format.write_array(file, a.astype(dtype, order=order), (version, 0))
    command(*FILES, *on_device)
    np.testing.assert_array_equal(np.load("d.npy"), (a @ b).astype(result), strict=True)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"), [((8,), (8,)), ((3, 8), (8,)), ((0, 8), (8, 3)), ((3, 0), (0, 2))]
)
def test_vectors_and_empty_arrays(on_device, a_shape, b_shape):
    a, b = save("a.npy", a_shape, "f8"), save("b.npy", b_shape, "f8")
    command(*FILES, *on_device)
    np.testing.assert_array_equal(np.load("d.npy"), a @ b, strict=True)


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        (ml_dtypes.bfloat16, []),
        (ml_dtypes.float8_e4m3fn, []),
        (ml_dtypes.float8_e5m2, ["--dtype", "e5m2"]),
    ],
)
def test_ml_dtypes_come_back_as_they_went(on_device, dtype, flags):
    a, b = save("a.npy", (4, 16), dtype), save("b.npy", (16, 8), dtype)
    command(*FILES, *flags, *on_device)
    np.testing.assert_array_equal(np.load("d.npy").view(ml_dtypes.bfloat16).astype("f8"), a @ b)


def test_dtype_rounds_the_inputs(on_device):
    np.save("a.npy", [[257.0]])
    np.save("b.npy", [[3.0]])
    assert b"bf16 [1, 1] as f32" in command(*FILES, "--dtype", "bf16", *on_device).stdout
    np.testing.assert_array_equal(np.load("d.npy"), np.float32([[768]]), strict=True)


@pytest.mark.host
def test_pipes():
    a, b = save("a.npy", (3, 4)), save("b.npy", (4, 2))
    done = command("run", "-", "b.npy", "-o", "-", input=Path("a.npy").read_bytes())
    stream = io.BytesIO(done.stdout)
    np.testing.assert_array_equal(np.load(stream), a @ b)
    assert not stream.read()


@pytest.mark.host
@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:20], "cut short"),
        (lambda data: b"", "not a .npy file"),
        (lambda data: b"1,2\n3,4\n5,6\n", "not a .npy file"),
        (lambda data: b"PK\3\4" + data, ".npz"),
        (lambda data: data.replace(b"NUMPY\1", b"NUMPY\4"), "version is 4"),
        (lambda data: data.replace(b"<f4", b"<c8"), "'<c8'"),
        (lambda data: data.replace(b"'<f4'", b"[(1)]"), "plain array"),
        (lambda data: data.replace(b"(3, 4)", b"(-3,4)"), "header is damaged"),
        (lambda data: data.replace(b"4), }" + b" " * 30, b"9" * 31 + b"), }"), "impossibly large"),
    ],
)
def test_a_bad_file_is_named(damage, expected):
    save("a.npy", (3, 4))
    save("b.npy", (4, 2))
    Path("a.npy").write_bytes(damage(Path("a.npy").read_bytes()))
    message = refusal(*FILES, status=1)
    assert "'a.npy'" in message
    assert expected in message
    assert folder() == ["a.npy", "b.npy"]


@pytest.mark.host
def test_a_failed_run_changes_no_file():
    save("a.npy", (64, 4))
    save("b.npy", (4, 64))
    Path("d.npy").write_text("precious")
    stores = [*FILES, "--device", "cpu", "--epilogue", "y[m,n] = acc; acc", "--arg"]

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "d.npy" in refusal(*stores, "y=y.npy", status=1, preexec_fn=fill_the_disk)
    assert "no/y.npy" in refusal(*stores, "y=no/y.npy", status=1)
    assert "/dev/full" in refusal(*stores, "y=/dev/full", status=1)
    assert "both go to" in refusal(*stores, "y=./d.npy")
    assert "absent.npy" in refusal("run", "a.npy", "absent.npy", "-o", "d.npy", status=1)
    assert "64" in refusal("run", "a.npy", "a.npy", "-o", "d.npy")
    assert Path("d.npy").read_text() == "precious"
    assert folder() == ["a.npy", "b.npy", "d.npy"]


@pytest.mark.host
def test_an_output_may_replace_an_input_through_a_link():
    a, b = save("a.npy", (3, 4)), save("b.npy", (4, 2))
    Path("a.npy").chmod(0o640)
    Path("d.npy").symlink_to("a.npy")
    command(*FILES)
    np.testing.assert_array_equal(np.load("a.npy"), a @ b)
    assert Path("d.npy").is_symlink()
    assert Path("a.npy").stat().st_mode & 0o777 == 0o640


# ---- explain and emit ----


@pytest.mark.host
def test_explain():
    problem = [*HOPPER, "--epilogue", "gelu(acc + bias[n])", "--schedule", "tile=128x128"]
    text = command("explain", *problem, "--ir", "--svg", "plan.svg").stdout.decode()
    assert "128x128" in text
    assert "gelu(%" in text
    assert ElementTree.parse("plan.svg").getroot().tag.endswith("svg")
    with_ir = report("explain", *problem, "--ir")
    assert "gelu(%" in with_ir.pop("ir")
    assert with_ir == report("explain", *problem)
    assert report("explain", *problem, "-m", "1..8192") != with_ir


@pytest.mark.host
def test_emit_needs_nvrtc_only_to_compile(tmp_path):
    no_nvrtc = {"TILEWRIGHT_NVRTC": str(tmp_path / "absent.so")}
    source = command("emit", *HOPPER, settings=no_nvrtc).stdout
    assert b"wgmma" in source
    command("emit", *HOPPER, "--format", "cuda", "-o", "kernel.cu")
    assert Path("kernel.cu").read_bytes() == source
    words = ["emit", *HOPPER, "--format", "ptx", "-o", "kernel.ptx"]
    assert "pip install" in refusal(*words, status=1, settings=no_nvrtc)
    assert folder() == ["kernel.cu"]
