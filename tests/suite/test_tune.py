"""The autotuner, and how later calls use its records."""

import ctypes
import json
import re
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from support import data, packed, reference, scaled
from support.backend import output_of
from support.command import command, environment, program, refusal
from support.exports import Args, Export, linked, tensor

# A call with a schedule uses no record.
pytestmark = [pytest.mark.device, pytest.mark.unforced]

# Leaves the planner's own choice a single rival, which no planner would choose.
NARROW = "kernel=hopper,tile=192x8,swap=0,cluster=1,teams=1,ctas=1,store=direct,split=none"
SPLIT = "kernel=hopper,tile=64x32,swap=0,cluster=1x1,teams=1,ctas=1,split=2,fixup=owner"
PROBLEM = ["-m", 40, "-n", 48, "-k", 128, "--layout", "nt", "--device", "cuda"]


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNING_DIR", str(tmp_path / "records"))
    return tmp_path / "records"


def set_field(path, name, value):
    path.write_text(re.sub(rf"(?m)^({name} +).*", rf"\g<1>{value}", path.read_text()))


def plant(backend, records, schedule, a, b, **options):
    """A record that names `schedule`, whoever would really win."""
    before = set(records.glob("*"))
    backend.call(tw.tune, a, b, schedule=NARROW, **options)
    (path,) = set(records.glob("*")) - before
    set_field(path, "schedule", schedule)
    return path


def splits(backend, a, b, **keywords):
    """Whether a call, which must be right, asks for a workspace."""
    before = len(backend.arrays.workspaces)
    backend.check(a, b, **keywords)
    return len(backend.arrays.workspaces) > before


# ---- Tuning ----


def test_a_whole_search(backend, rng, records):
    m, n, k = backend.pick((72, 80, 1024), (1000, 1024, 4096))
    a, b = data.factors(rng, m, n, k)
    epilogue = "y = gelu(acc * scale + bias[n]) + c[m,n]; total[m] = sum(y); y"
    operands = {"bias": data.normal(rng, n), "c": data.normal(rng, (m, n)), "scale": 0.5}
    tensors = {"out": data.output((m, n)), "total": data.output((m,), "f32"), **operands}
    on_device = {name: backend.upload(value) for name, value in tensors.items()}
    factors = backend.upload((a, b))
    arrays = [*factors, *(x for x in on_device.values() if hasattr(x, "image"))]
    images = [array.image() for array in arrays]
    assert "tuned" not in tw.explain(*factors, epilogue, **on_device)

    result = tw.tune(*factors, epilogue, **on_device)
    assert result["raced"] >= 8
    assert result["rejected"] == 0
    assert 0 < result["tuned_us"] <= result["planned_us"]
    assert all(np.array_equal(x.image(), image) for x, image in zip(arrays, images, strict=True))
    assert "a tuning record" in tw.explain(*factors, epilogue, **on_device)
    (path,) = records.iterdir()
    assert path.read_text().startswith("tilewright tuning record 1\n")
    assert f"m={m} n={n} k={k}" in path.read_text()

    compiles = tw.stats()["compiles"]
    backend.check(a, b, epilogue, **tensors)
    again = tw.tune(*factors, epilogue, **on_device)
    assert (again["raced"], again["schedule"]) == (0, result["schedule"])
    assert tw.stats()["compiles"] == compiles


@pytest.mark.parametrize("dtype", ["f32", "s8", "e4m3"])
def test_right_candidates_pass_the_check(backend, rng, dtype):
    a, b = data.factors(rng, 33, 48, 256, dtype, batch=(2,))
    a = data.strided(a, (-33 * 257, 257, 1), offset=1)
    schedule = "kernel=portable,tile=32x16,swap=0,split=2,fixup=kernel,store=direct"
    result = backend.call(tw.tune, a, b, schedule=schedule)
    assert (result["raced"] >= 2, result["rejected"]) == (True, 0)


def tune_logged(backend, records, tmp_path, monkeypatch, calls, rival):
    """Tunes the calls from their log, checks that each finds its record, and returns the keys."""
    monkeypatch.setenv("TILEWRIGHT_LOG_SHAPES", str(tmp_path / "logged.csv"))
    for arguments, keywords in calls:
        backend.call(tw.matmul, *arguments, **keywords)
    words = ["tune", tmp_path / "logged.csv", "--device", "cuda", "--schedule", rival]
    printed = command(*words).stdout
    assert (printed.count(b"raced"), b"wrong" in printed) == (len(calls), False)
    for arguments, keywords in calls:
        assert backend.plan(*arguments, **keywords)["tuned"]
    return "".join(path.read_text() for path in records.iterdir())


def test_a_cell_of_no_limit_overrules_the_flag(records):
    shapes = b"m,n,k,layout,max_sms\n40,48,128,nt,0\n40,48,128,nt,\n"
    command("tune", "-", "--device", "cuda", "--max-sms", 2, "--schedule", NARROW, input=shapes)
    options = [re.search(r"options +(.*)", path.read_text())[1] for path in records.iterdir()]
    assert sorted(options) == ["max_sms=2", "none"]


def routed_calls(rng):
    """Arguments and keywords of a product with groups of rows, and of one with a ragged K."""
    a, b = data.factors(rng, 20, 48, 128, batch=(3,))
    ends = data.strided(np.int64([7, 7, 50]), (-2,))
    rows = data.strided(np.arange(50, dtype="i4") % 20, (3,))
    slots = data.strided(np.arange(50) - 10, (-2,))
    routing = {"offsets": ends, "rows": rows, "out_rows": slots, "out": data.output((40, 48))}
    return [
        ((a[0], b, "d[n] = sum(acc); acc"), routing),
        (data.factors(rng, 20, 48, 128, layout="tn"), {"offsets": ends}),
    ]


def test_routed_products_are_tuned_from_an_old_log(backend, rng, records, tmp_path, monkeypatch):
    old = "batch,m,n,k,dtype,out,layout,epilogue,out_layout,lda,ldb,ldd,shared,precision,"
    old += "batch_invariant,fast_accum,max_sms,workspace_limit\n"
    shapes = tmp_path / "logged.csv"
    shapes.write_text(old + '1,0,48,128,bf16,bf16,nt,"acc",n,128,128,48,,,,,,\n')
    calls = routed_calls(rng)
    rival = "kernel=portable,tile=32x16,swap=0,split=none,store=direct"
    keys = tune_logged(backend, records, tmp_path, monkeypatch, calls, rival)
    assert "m=50 n=48 k=128 batch=1 groups=3 ragged=m gather=20 scatter=40 dtype" in keys
    assert "m=20 n=48 k=128 batch=1 groups=3 ragged=k dtype" in keys
    assert "tuned" not in backend.plan(*calls[1][0])
    # The command's indices were dense, and these are not.
    arguments, keywords = calls[0]
    result = backend.call(tw.tune, *arguments, schedule=rival, **keywords)
    assert (result["raced"] >= 2, result["rejected"]) == (True, 0)


def test_scaled_products_are_tuned_from_the_log(backend, rng, records, tmp_path, monkeypatch):
    a, b = data.factors(rng, 20, 48, 512, "e4m3")
    scales = {"a_scale": scaled.scales(rng, a, (1, 128))}
    scales["b_scale"] = scaled.scales(rng, b, (128, 128), "e8m0")
    # A split sums in another order, which shows unless the tuner's scales keep the sums exact.
    calls = [((a, b), scales | {"out_dtype": "f32"})]
    rival = "kernel=portable,tile=32x16,swap=0,split=3,fixup=owner,store=direct"
    keys = tune_logged(backend, records, tmp_path, monkeypatch, calls, rival)
    assert "batch=1 a_block=1x128 a_scale=f32 b_block=128xall b_scale=e8m0 dtype=e4m3" in keys
    assert "tuned" not in backend.plan(a, b, out_dtype="f32")


def test_packed_products_are_tuned_from_the_log(backend, rng, records, tmp_path, monkeypatch):
    a, _ = data.factors(rng, 20, 1, 512)
    calls = [
        ((a, packed.draw(rng, (512, 400), "u4", (1024, 1), "f16", "s32")), {"out_dtype": "f32"}),
        ((a, packed.draw(rng, (512, 48), "e2m1", (32, 1), "e8m0", 0.25)), {"out_dtype": "f32"}),
    ]
    rival = "kernel=portable,tile=32x16,swap=0,split=3,fixup=owner,store=direct"
    keys = tune_logged(backend, records, tmp_path, monkeypatch, calls, rival)
    assert "b_block=128x1 b_scale=f16 packed=u4 b_zero=u8 dtype=bf16 " in keys
    assert "tuned" not in backend.plan(a, packed.draw(rng, (512, 400), zero=8), out_dtype="f32")


def test_matrices_of_one_line_are_tuned_from_the_log(backend, rng, records, tmp_path, monkeypatch):
    a, b = data.factors(rng, 1, 1, 21, batch=(2,))
    calls = [
        ((a, b), {"out": data.output((2, 1, 1))}),
        ((data.laid_out(a[0], offset=1), b[0]), {"out": data.output((1, 1), offset=1)}),
        ((a[0], data.strided(b[0], (3, 1))), {}),
    ]
    rival = "kernel=portable,tile=32x16,swap=0,split=none,store=direct"
    keys = tune_logged(backend, records, tmp_path, monkeypatch, calls, rival)
    alignments = sorted(re.findall("alignment +(.*)", keys))
    assert alignments == ["a=1 b=128 out=1", "a=128 b=1 out=128", "a=128 b=128 out=128"]


def test_a_product_with_no_main_result_is_tuned_from_the_log(
    backend, rng, records, tmp_path, monkeypatch
):
    arguments = *data.factors(rng, 20, 90, 32), "best[m] = argmax(acc); lse[m] = logsumexp(acc)"
    rival = "kernel=portable,tile=32x16,swap=0,split=none"
    keys = tune_logged(backend, records, tmp_path, monkeypatch, [(arguments, {})], rival)
    assert " out= " in keys


def test_blocks_of_columns(backend, rng, records, tmp_path, monkeypatch):
    arguments = *data.factors(rng, 20, 90, 32), "s[m,n/8] = block_sum(acc * q[m,n/2], 8); acc"
    calls = [(arguments, {"q": data.normal(rng, (20, 45))})]
    rival = "kernel=portable,tile=32x16,swap=0,split=none"
    assert "q[m,n/2]" in tune_logged(backend, records, tmp_path, monkeypatch, calls, rival)


def test_what_is_not_tuned(backend, rng, records):
    before = tw.stats()
    assert backend.call(tw.tune, *data.factors(rng, 0, 48, 64)) is None
    assert tw.tune(*data.factors(rng, 8, 48, 64)) is None
    assert tw.stats() == before
    assert not records.exists()
    with pytest.raises(tw.ArgumentValueError, match="budget"):
        backend.call(tw.tune, *data.factors(rng, 8, 48, 64), budget=-1)
    with pytest.raises(tw.ArgumentTypeError, match="compile"):
        backend.call(tw.tune, *data.factors(rng, 8, 48, 64), dynamic={"m": (1, 8)})


def test_a_budget_cuts_the_search_short(backend, rng, records):
    result = backend.call(tw.tune, *data.factors(rng, 72, 80, 1024), budget=1e-9)
    assert result is None or result["raced"] == 2
    assert all("partial" in path.read_text() for path in records.glob("*"))


@pytest.mark.parametrize("fault", ["the planner's is slow", "the rival is slow", "and wrong"])
def test_only_a_faster_and_right_rival_wins(backend, tmp_path, fault):
    if backend.name != "emulator":
        pytest.skip("faults are planted through the emulator's compiler")
    # A tenth of a second or more for each launch, which is otherwise over in milliseconds.
    nap = "int usleep(unsigned); static int calls; if (calls++ % 512 == 0) usleep(25000);"
    slow = f"s/op_relu(real x) {{/& {nap}/"
    wrong = "s/op_relu(real x) {/& if (x > 1) return 1;/"
    rival, others = {"the rival is slow": (slow, ""), "and wrong": (wrong, slow)}.get(
        fault, ("", slow)
    )
    compiler = tmp_path / "cc"
    compiler.write_text(f"""#!/bin/sh
        for word; do case $word in *.c) source=$word; esac; done
        edit={shlex.quote(others)}
        grep -q 'define TILE_M 192$' $source && edit={shlex.quote(rival)}
        sed -i "$edit" $source
        exec cc "$@"
    """)
    compiler.chmod(0o700)
    settings = {"TILEWRIGHT_EMULATOR_CC": compiler, "TILEWRIGHT_CACHE_DIR": tmp_path}
    problem = [*PROBLEM, "--epilogue", "relu(acc)"]
    printed = command("tune", *problem, "--schedule", NARROW, settings=settings).stdout.decode()
    plan = json.loads(command("explain", *problem, "--json").stdout)
    assert plan["tuned"]
    assert ("tile=192x8," in plan["schedule"]) == (fault == "the planner's is slow")
    assert ("wrong results" in printed) == (fault == "and wrong")


@pytest.mark.parametrize("call", ["cuMemAlloc:2", "cuGraphLaunch", "cuEventElapsedTime"])
def test_a_failure_of_the_driver_leaves_no_record(backend, records, call):
    if backend.name != "emulator":
        pytest.skip("only the emulator's calls can be made to fail")
    settings = {"TILEWRIGHT_EMULATOR_FAIL": call}
    done = command("tune", *PROBLEM, "--schedule", NARROW, settings=settings, status=1)
    assert b"failed" in done.stderr
    assert not records.exists()


def test_an_unwritable_record_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    settings = {"TILEWRIGHT_TUNING_DIR": tmp_path / "file" / "records"}
    done = command("tune", *PROBLEM, "--schedule", NARROW, settings=settings, status=1)
    assert b"file/records" in done.stderr


def test_an_interrupted_run_keeps_what_it_finished(tmp_path, records):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("m,n,k\n" + "".join(f"40,48,{k}\n" for k in range(128, 8192, 64)))
    words = ["tune", shapes, "--layout", "nt", "--device", "cuda", "--schedule", NARROW]
    with subprocess.Popen(program(*words), stdout=subprocess.PIPE, env=environment()) as process:
        printed = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        printed += process.stdout.read()
    assert process.returncode == 1
    assert b"are left" in printed
    assert len(list(records.iterdir())) == printed.count(b"raced") >= 1
    assert json.loads(command("explain", *PROBLEM, "--json").stdout)["tuned"]


def test_a_signal_stops_python_too(backend, records):
    code = """
        import signal
        a, b = backend.upload(data.factors(rng, 72, 80, 1024, "f16", "tt"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            tw.tune(a, b)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert output_of(backend.start_python(code)) == "stopped\n"
    assert not records.exists()


@pytest.mark.parametrize("flags", [0, 1], ids=["blocking", "non-blocking"])
def test_another_threads_capture_survives(backend, rng, flags):
    global_mode = 0
    factors = backend.upload(data.factors(rng, 39, 48, 128))
    call = backend.arrays.memory.call
    stream, graph = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuStreamCreate", ctypes.byref(stream), flags)
    call("cuStreamBeginCapture_v2", stream, global_mode)
    try:
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(tw.tune, *factors, schedule=NARROW).result()
    finally:
        call("cuStreamEndCapture", stream, ctypes.byref(graph))
    call("cuGraphDestroy", graph)
    call("cuStreamDestroy_v2", stream)
    assert (result["raced"] >= 2, result["rejected"]) == (True, 0)


def test_processes_share_records(records):
    words = program("tune", *PROBLEM, "--schedule", NARROW)
    processes = [subprocess.Popen(words, env=environment()) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    (path,) = records.iterdir()
    set_field(path, "search", "complete")
    assert b"tuned before" in command("tune", *PROBLEM).stdout


# ---- Records ----


def test_tuning_takes_effect_in_the_same_process(backend, rng, records):
    a, b = data.factors(rng, 41, 48, 128)
    path = plant(backend, records, "planner", a, b)
    assert not splits(backend, a, b)
    set_field(path, "schedule", SPLIT)
    plant(backend, records, "planner", *data.factors(rng, 42, 48, 128))
    assert splits(backend, a, b)


def test_where_a_record_is_used(backend, rng, records):
    a, b = data.factors(rng, 43, 48, 128)
    plant(backend, records, SPLIT, a, b)
    assert backend.plan(a, b)["schedule"] == SPLIT
    assert splits(backend, a, b)
    assert splits(backend, a, b, kernels=backend.call(tw.compile, a, b))

    unaligned = data.laid_out(a, offset=1)
    assert "tuned" not in backend.plan(unaligned, b)
    backend.check(unaligned, b)
    backend.check(unaligned, b, kernels=backend.call(tw.compile, a, b))
    for options in ({"schedule": "tile=64x64"}, {"workspace_limit": 0}, {"max_sms": 2}):
        assert "tuned" not in backend.plan(a, b, **options)
    assert "tuned" not in backend.plan(a, b, "relu(acc)")
    assert "tuned" not in backend.plan(a[:-1], b)


def test_a_range_uses_the_records_of_its_sizes(backend, rng, records):
    a, b = data.factors(rng, 60, 48, 128)
    for m in (33, 47, 60):
        plant(backend, records, SPLIT, a[:m], b)
    plant(backend, records, SPLIT, a[:40], b, max_sms=2)
    options = {"dynamic": {"m": (1, 50)}, "max_kernels": 2, "align": 16}
    plan = backend.plan(a[:50], b, **options)
    assert (plan["pinned"], len(plan["kernels"])) == (2, 2)
    kernels = backend.call(tw.compile, a[:50], b, **options)
    assert [m for m in (32, 33, 40, 47) if splits(backend, a[:m], b, kernels=kernels)] == [33, 47]
    assert backend.plan(a[:50], b, **options | {"max_kernels": 1})["pinned"] == 0
    assert backend.plan(a[:50], b, schedule="split=none", **options)["pinned"] == 0


def test_an_export_uses_the_records_of_its_sizes(backend, rng, records, tmp_path):
    a, b = data.factors(rng, 40, 48, 128)
    plant(backend, records, SPLIT, a[:33], b)
    problem = ["-m", "1..40", *PROBLEM[2:], "--max-kernels", 2, "--align", 16]
    command("export", *problem, "--name", "tuned", "-o", tmp_path)
    export = Export(ctypes.CDLL(linked(tmp_path, ["tuned"])), "tuned", backend)
    needs = []
    for m in (32, 33):
        out = backend.upload(data.poisoned((m, 48), "bf16"), guarded=True)
        args = Args((m, 0, 0, 0), tuple(map(tensor, (*backend.upload((a[:m], b)), out))))
        needs.append(export.workspace(args))
        assert export.launch(args) is None
        reference.assert_matches(out.fetch(), a[:m], b, None, on_gpu=True)
    export.unload()
    assert needs[0] == 0 < needs[1]


@pytest.mark.parametrize("schedule", ["tile=256x256", "kernel=hopper,novelty=1", SPLIT])
def test_a_record_that_is_not_valid_is_ignored(backend, rng, records, schedule):
    a, b = data.factors(rng, 44 + len(schedule), 48, 128)
    untuned = backend.run(a, b, batch_invariant=True)
    plant(backend, records, schedule, a, b, batch_invariant=True)
    assert backend.plan(a, b, batch_invariant=True)["tuned"] is False
    assert data.same_bits(backend.run(a, b, batch_invariant=True), untuned)


def test_tuning_keeps_invariant_bits(backend, rng, records):
    a, b = data.factors(rng, 45, 48, 128)
    untuned = backend.run(a, b, batch_invariant=True)
    plant(backend, records, NARROW, a, b, batch_invariant=True)
    assert "tile=192x8," in backend.plan(a, b, batch_invariant=True)["schedule"]
    assert data.same_bits(backend.run(a, b, batch_invariant=True), untuned)


def test_a_damaged_or_foreign_record_is_a_miss(backend, rng, records):
    a, b = data.factors(rng, 46, 48, 128)
    path = plant(backend, records, SPLIT, a, b)
    good = path.read_bytes()
    cut_short = [good[:end] for end in range(0, len(good) - 1, 7)]
    foreign = [good.replace(b"record 1", b"record 2"), good.replace(b"m=46", b"m=47")]
    for damaged in (*cut_short, *foreign, bytes(len(good))):
        path.write_bytes(damaged)
        assert "tuned" not in backend.plan(a, b)
    assert b"is ignored" in command("cache", "list").stdout
    path.write_bytes(good.replace(b"\n", b"\r\n"))
    assert backend.plan(a, b)["schedule"] == SPLIT


def test_a_logged_run_gives_the_shapes_to_tune(backend, rng, tmp_path, monkeypatch):
    shapes = tmp_path / "logged.csv"
    monkeypatch.setenv("TILEWRIGHT_LOG_SHAPES", str(shapes))
    a, b = data.factors(rng, 47, 48, 128)
    many_a, many_b = data.factors(rng, 47, 48, 128, batch=(2,))
    c = data.normal(rng, (47, 48))
    calls = [
        ((a, b), {}),
        ((data.laid_out(a, offset=1), b), {"out": data.output((47, 48), "f32", "t")}),
        ((many_a, b), {"max_sms": 2, "workspace_limit": 0}),
        ((a, many_b), {"batch_invariant": True}),
        ((a, b, "y = 2 * acc;\n y + c[m,n]"), {"c": c}),
    ]
    for arguments, keywords in calls * 2:
        backend.call(tw.matmul, *arguments, **keywords)
    printed = command("tune", shapes, "--device", "cuda", "--schedule", NARROW).stdout
    assert printed.count(b"raced") == len(calls)
    for arguments, keywords in calls:
        assert backend.plan(*arguments, **keywords)["tuned"]


# ---- The cache ----


def test_clearing_kernels_keeps_records(tmp_path):
    settings = {"TILEWRIGHT_CACHE_DIR": tmp_path, "TILEWRIGHT_TUNING_DIR": ""}
    command("tune", *PROBLEM, "--schedule", NARROW, settings=settings)
    (tmp_path / "kernels" / "notes").touch()
    listed = command("cache", "list", settings=settings).stdout.decode()
    assert listed.startswith("2 kernels")
    assert "192x8x" in listed
    assert "m=40 n=48 k=128" in listed
    assert b"Removed 2 kernels" in command("cache", "clear", settings=settings).stdout
    assert [path.name for path in (tmp_path / "kernels").iterdir()] == ["notes"]
    assert json.loads(command("explain", *PROBLEM, "--json", settings=settings).stdout)["tuned"]
    assert "list or clear" in refusal("cache", "prune")
