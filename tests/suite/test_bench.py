"""The benchmark's own parts. Nothing here asserts a time."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import tilewright as tw
from bench import chart, cpu, random_shapes, report
from bench.check import Reference, WrongResultError
from bench.cpu import Cpu
from bench.epilogue import Epilogue
from bench.measure import Settings, measure, problem_of
from bench.problem import Problem
from bench.shapes import BALANCES, STRIDES, GroupedRow, Row, StridedRow, read_shapes, select

ROOT = Path(__file__).parents[2]
ROWS = read_shapes(ROOT / "bench" / "shapes.csv")


def small(row):
    return Row(**vars(row) | {"batch": min(row.batch, 2), "m": 48, "n": 32, "k": 64})


@pytest.mark.host
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_spreadsheets_file(tmp_path, delimiter, encoding):
    lines = [
        "Our shapes||",
        "",
        " K |M|N|Note|DType|Epilogue",
        "|||",
        '3|1|2|x|BFloat16|"t=acc; t"',
    ]
    path = tmp_path / "shapes.csv"
    path.write_bytes("\r\n".join(lines).replace("|", delimiter).encode(encoding))
    row = Row("shapes", "1x2x3", 1, 1, 2, 3, layout="nn", epilogue="t=acc; t")
    assert read_shapes(path) == [row]


@pytest.mark.host
def test_mistakes_in_a_file_or_a_name(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("m,n,k\n1,2,3\n1,two,3\n")
    with pytest.raises(ValueError, match=r"shapes.csv:3: n must be"):
        read_shapes(path)
    with pytest.raises(ValueError, match="the suites are large, waves"):
        select(ROWS, ["huge"])


@pytest.mark.host
@pytest.mark.parametrize(
    ("text", "by_addmm", "by_cublaslt"),
    [
        ("gelu(acc + bias[n])", (1, ("bias",), None), (1, ("bias",), None)),
        ("gelu_tanh(acc + bias[n])", (1, ("bias",), "gelu_tanh"), (1, ("bias",), "gelu_tanh")),
        ("0.125*acc + c[m,n]", (0.125, ("c",), None), (0.125, ("c",), None)),
        ("pre[m,n] = bias[n] + acc; relu(pre)", (1, ("bias",), None), (1, ("bias",), None)),
        ("relu(acc + bias[n] + c[m,n])", (1, ("bias",), None), (1, ("bias", "c"), "relu")),
        ("relu(acc / 4) * 2", None, (0.25, (), "relu")),
        ("4 / acc", None, (1, (), None)),
        ("(acc + bias[n]) * acc", None, (1, (), None)),
        ("acc + bias[n] * 2", None, (1, (), None)),
    ],
)
def test_what_cublas_fuses(text, by_addmm, by_cublaslt):
    head = Epilogue(text).addmm_head(with_activation=True)
    assert (head and head[1:]) == by_addmm
    assert Epilogue(text).heads()[-1][1:] == by_cublaslt


@pytest.mark.host
@pytest.mark.parametrize("row", list({(r.dtype, r.out, r.epilogue): r for r in ROWS}.values()))
def test_the_check_passes_a_right_result_and_fails_a_wrong_one(row):
    machine = Cpu()
    problem = Problem(small(row), {})
    operands = problem.operands(machine.random)
    checker = Reference(machine, problem, operands)
    checker.check((problem.call(tw.matmul, operands),))
    operands.a[..., 5, 7:15] = 0
    for rounds_midway in (False, True):
        with pytest.raises(WrongResultError, match="at row 5"):
            checker.check((problem.call(tw.matmul, operands),), rounds_midway)


@pytest.mark.host
def test_the_check_allows_a_sum_of_squares_the_rounding_of_tf32():
    text = "total[m] = sum(acc * acc); acc"
    machine, problem = Cpu(), problem_of(Row("", "", 5000, 7, 3, 10, "tf32", "f32", "nt", text), {})
    operands = problem.operands(machine.random)
    # f16 has as many bits as TF32.
    a, b = (x.astype(np.float16).astype(np.float32) for x in (operands.a, operands.b))
    acc = a @ b
    checker = Reference(machine, problem, operands)
    checker.check((acc, (acc * acc).sum(-1)))
    with pytest.raises(WrongResultError, match="of total"):
        checker.check((acc, (acc * acc)[..., 1:].sum(-1)))


@pytest.mark.host
@pytest.mark.parametrize("row", [row for row in ROWS if row.epilogue], ids=lambda row: row.name)
def test_the_peer_computes_the_same_thing(row):
    pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    machine = Cpu()
    problem = Problem(Row(**vars(small(row)) | {"dtype": "f64", "out": "f64"}), {})
    operands = problem.operands(machine.random)
    results = machine.peers(problem)["torch"](operands)
    Reference(machine, problem, operands).check(tuple(x.numpy() for x in results))


@pytest.fixture
def uncompiled():
    torch = pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    with torch.compiler.set_stance("force_eager"):
        yield


def small_grouped(layout, balance="skewed"):
    row = GroupedRow("", "", 1, 48, 32, 64, layout=layout, groups=20, balance=balance)
    return problem_of(row, {})


@pytest.mark.host
@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "top8"])
def test_a_grouped_row_is_checked_and_then_timed(monkeypatch, layout):
    monkeypatch.setattr(cpu, "MAX_IDLE_PROBES", 0)
    monkeypatch.setattr(cpu, "TURN_SECONDS", 1e-6)
    machine, problem, record = Cpu(quick=True), small_grouped(layout), {}
    measure(machine, problem, Settings(), record)
    assert "error" not in record
    assert record["ratio"] == min(record["peers"].values()) / record["us"]

    def loses_terms(a, *rest, matmul=tw.matmul, **keywords):
        a = a.clone()
        a[5, 7:15] = 0
        return matmul(a, *rest, **keywords)

    monkeypatch.setattr(tw, "matmul", loses_terms)
    record = {}
    measure(machine, problem, Settings(), record)
    assert "are wrong" in record["error"]
    assert "us" not in record


@pytest.mark.host
@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("groups", [1, 5])
def test_a_block_scaled_row_is_checked_and_then_timed(monkeypatch, groups):
    import torch

    import tilewright.torch as twt

    monkeypatch.setattr(cpu, "MAX_IDLE_PROBES", 0)
    monkeypatch.setattr(cpu, "TURN_SECONDS", 1e-6)
    # PyTorch has block scales only on a GPU.
    monkeypatch.setattr(torch, "_scaled_mm", twt.scaled_mm)
    row = GroupedRow("", "", 1, 9, 256, 512, "e4m3", groups=groups, balance="skewed")
    machine, problem, record = Cpu(quick=True), problem_of(row, {}), {}
    measure(machine, problem, Settings(), record)
    assert "error" not in record
    assert record["ratio"] == record["peers"]["_scaled_mm"] / record["us"]

    def loses_a_scale(*arguments, b_scale, matmul=tw.matmul, **keywords):
        return matmul(*arguments, **keywords)

    monkeypatch.setattr(tw, "matmul", loses_a_scale)
    measure(machine, problem, Settings(), record)
    assert "are wrong" in record["error"]


@pytest.mark.host
@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(("suite", "groups"), [("int4", 1), ("int8", 1), ("mxfp4", 5)])
def test_a_packed_row_is_checked_and_then_timed(monkeypatch, suite, groups):
    monkeypatch.setattr(cpu, "MAX_IDLE_PROBES", 0)
    monkeypatch.setattr(cpu, "TURN_SECONDS", 1e-6)
    row = GroupedRow(suite, "", 1, 9, 72, 256, groups=groups, balance="skewed")
    machine, problem, record = Cpu(quick=True), problem_of(row, {}), {}
    measure(machine, problem, Settings(), record)
    assert "error" not in record
    assert record["ratio"] == min(record["peers"].values()) / record["us"]

    def loses_an_input(a, *arguments, matmul=tw.matmul, **keywords):
        return matmul(a * (a != a.max()), *arguments, **keywords)

    monkeypatch.setattr(tw, "matmul", loses_an_input)
    measure(machine, problem, Settings(), record)
    assert "are wrong" in record["error"]


@pytest.mark.host
@pytest.mark.usefixtures("uncompiled")
def test_routing_has_its_balance():
    even, random, skewed = (small_grouped("top2", x) for x in BALANCES)
    assert set(even.sizes.tolist()) == {2, 3}
    assert even.sizes.max() < random.sizes.max() < skewed.sizes.max() <= 48 // 2
    assert skewed.slots.equal(small_grouped("top2").slots)
    for row in read_shapes(ROOT / "bench" / "grouped.csv"):
        assert problem_of(row, {}).sizes.sum() == row.m


@pytest.mark.host
@pytest.mark.usefixtures("uncompiled")
def test_a_layers_candidates_each_force_one_product():
    problem = small_grouped("top2")
    problem.options["arch"] = "sm_90a"
    operands = problem.operands(Cpu().empty)
    plan = problem.plan(operands)
    rivals = [candidate["schedule"] for candidate in plan["candidates"][:2]]
    assert sorted(rival.partition(":")[0] for rival in rivals) == ["down", "up"]
    for rival in rivals:
        problem.options["schedule"] = rival
        assert set(problem.plan(operands)["schedule"].split()) - set(plan["schedule"].split()) == {
            rival
        }


@pytest.mark.host
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("4,tt,even,bf16", "layout must be nn, nt, tn or like top8"),
        ("4,nt,lumpy,bf16", "balance must be one of"),
        ("4,nt,even,f32", "must be bf16"),
        ("4,top3,even,bf16", "a multiple of 3"),
        ("4,top8,even,bf16", "groups no less"),
    ],
)
def test_mistakes_in_a_grouped_row(tmp_path, cells, message):
    path = tmp_path / "shapes.csv"
    path.write_text(f"m,n,k,groups,layout,balance,dtype\n8,8,8,{cells}\n")
    with pytest.raises(ValueError, match=f"shapes.csv:2: .*{message}"):
        read_shapes(path)


@pytest.mark.host
def test_cublaslts_declarations_match_its_header():
    pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    from bench.cublaslt import CONSTANTS, Candidate

    headers = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    if not (headers / "cublasLt.h").exists():
        pytest.skip("needs cublasLt.h; set CUDA_HOME")
    result = "cublasLtMatmulHeuristicResult_t"
    facts = CONSTANTS | {f"sizeof({result})": ctypes.sizeof(Candidate)}
    facts |= {
        f"offsetof({result}, {x})": getattr(Candidate, x).offset for x, _ in Candidate._fields_
    }
    lines = [f'_Static_assert({name} == {value}, "");' for name, value in facts.items()]
    source = "\n".join(["#include <cublasLt.h>", *lines])
    compiler = ["cc", "-fsyntax-only", f"-I{headers}", "-xc", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)


@pytest.mark.real_gpu
@pytest.mark.unforced
def test_tuned_meets_tuned(tmp_path):
    pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    saved = tmp_path / "rows.json"
    words = ["-m", "bench", "decode-bias-gelu", "--tuned", "--quick", "--json", saved]
    settings = os.environ | {"TILEWRIGHT_TUNING_DIR": str(tmp_path / "records")}
    subprocess.run([sys.executable, *words], cwd=ROOT, env=settings, check=True)
    (row,) = json.loads(saved.read_text())["rows"]
    assert row["tuning"]["raced"] > 2
    assert all("us" in candidate for candidate in row["cublaslt_candidates"])
    assert row["peers"].keys() == {"cublas", "cublaslt", "cublaslt-best"}
    assert not (tmp_path / "records").exists()


@pytest.mark.host
def test_the_chart_shows_every_row_on_a_log_scale(tmp_path):
    rows = [{"suite": "a<b", "name": f"r{ratio}", "ratio": ratio} for ratio in (0.5, 1, 2, 16)]
    rows.append({"suite": "a<b", "name": "r1", "ratio": 3, "tuning": {}, "over_inductor": 5})
    rows.append({"suite": "a<b", "name": "lost", "error": "it hung"})
    path = tmp_path / "rows.json"
    path.write_text(json.dumps({"machine": "a GPU", "rows": rows}))
    steps = {("m", "default"): 6, ("m", "tilewright"): 1.5, ("lost", "default"): 1}
    models = [
        {"case": case, "mode": mode, "step_seconds": [seconds], "error": 0.4, "failure": None}
        for (case, mode), seconds in steps.items()
    ]
    (tmp_path / "models.json").write_text(json.dumps(models))
    results = chart.Results([path, tmp_path / "models.json"])
    picture = ElementTree.fromstring(chart.Chart(results).svg())
    dots = {dot[0].text: float(dot.get("cx")) for dot in picture.findall("{*}circle")}
    half, one, two, sixteen = (dots[f"r{ratio}: {ratio:.2f}"] for ratio in (0.5, 1, 2, 16))
    assert [two - one, sixteen - two] == pytest.approx([one - half, 3 * (one - half)], abs=0.5)
    assert two < dots["r1: 3.00"] < dots["m: 4.00"] < dots["r1: 5.00"] < sixteen < chart.WIDTH
    texts = [text.text for text in picture.findall("{*}text")]
    assert {"a<b", "2.00", "0.50", chart.TUNED.label, chart.INDUCTOR.label} <= set(texts)
    assert "Rows that failed: 1" in texts[-1]


@pytest.mark.host
def test_random_shapes_follow_their_seed():
    rows = random_shapes.random_rows(30, 1, 1 / 3)
    assert (
        rows == random_shapes.random_rows(30, 1, 1 / 3) != random_shapes.random_rows(30, 2, 1 / 3)
    )
    assert sum(row.suite == "unaligned" for row in rows) == 10


@pytest.mark.host
def test_a_failing_row_does_not_stop_the_rest(tmp_path):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("name,m,n,k,dtype,epilogue\nbad,8,8,8,f32,gleu(acc)\ngood,64,64,64,f32,\n")
    saved = tmp_path / "rows.json"
    options = ["--device", "cpu", "--quick", "--shapes", shapes, "--json", saved]
    run = subprocess.run(
        [sys.executable, "-m", "bench", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert run.returncode == 1, run.stderr
    assert "geometric means" in run.stdout
    bad, good = json.loads(saved.read_text())["rows"]
    assert "gelu" in bad["error"]
    assert good["ratio"] == good["peer_us"] / good["us"]


@pytest.mark.host
@pytest.mark.parametrize("strides", STRIDES)
def test_a_strided_row_is_strided_and_checked(monkeypatch, strides):
    monkeypatch.setattr(cpu, "MAX_IDLE_PROBES", 0)
    monkeypatch.setattr(cpu, "TURN_SECONDS", 1e-6)
    row = StridedRow("", "", 3, 20, 24, 16, "f32", "f32", "nt", strides=strides)
    machine, problem, record = Cpu(quick=True), Problem(row, {}), {}
    a, b, named = problem.operands(machine.random)
    gapped = [x for x in (a, b, *named.values()) if x.itemsize not in x.strides[1:]]
    assert [id(x) for x in gapped] == [id({"a": a, "b": b}.get(strides, named.get("out")))]
    measure(machine, problem, Settings(), record)
    assert "error" not in record and record["ratio"] > 0


@pytest.mark.host
def test_the_wide_sweep_reads_back_and_reports_its_tails(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", "--wide", "--count", "500"])
    random_shapes.main()
    (tmp_path / "wide.csv").write_text(capsys.readouterr().out)
    rows = read_shapes(tmp_path / "wide.csv")
    assert {getattr(row, "strides", "") for row in rows} == {"", *STRIDES}
    assert {"vector", "short-K", "tiny-batch", "function", "deep", "tall"} < {x.suite for x in rows}
    times = ({"ratio": (i + 50) / 100, "us": i, "predicted_us": 100} for i in range(500))
    report.print_tails([vars(row) | each for row, each in zip(rows, times, strict=True)])
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("of 500 rows, 50 under 1, 30 under 0.8, 10 under 0.6")
    assert lines[2].split()[:2] == ["0.50", f"{rows[0].name}:"]
    assert lines[-report.TAIL_ROWS].split()[:2] == ["4.99", f"{rows[-1].name}:"]
