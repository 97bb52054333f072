"""Files that outlive a release. tests/samples has some of each version, which never change."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.command import command, environment

SAMPLES = Path(__file__).parents[1] / "samples"
PROBLEM = ["--layout", "nt", "--epilogue", "gelu(acc + bias[n])", "--arch", "sm_90a"]


def samples(kind):
    return pytest.mark.parametrize(
        "sample", sorted(SAMPLES.glob(f"{kind}-*")), ids=lambda p: p.name
    )


def explain(record, **settings):
    """Explains the problem that the record's text names."""
    text = record.read_text()
    problem = dict(re.findall(r"(\w+)=(\w+)", re.search(r"problem\s+(.*)", text)[1]))
    flags = ["-m", problem["m"], "-n", problem["n"], "-k", problem["k"], "--arch", "sm_90a"]
    flags += ["--dtype", problem["dtype"], "--layout", problem["layout"]]
    flags += ["--epilogue", re.search(r"epilogue\s+(.*)", text)[1]]
    return command("explain", *flags, settings=settings).stdout.decode()


def settings_of(text):
    return set(re.search(r"(?m)^\s*schedule\s+(.*)", text)[1].split(","))


@pytest.mark.host
@samples("record")
def test_a_tuning_record_is_found_and_obeyed(sample):
    (path,) = sample.iterdir()
    report = explain(path, TILEWRIGHT_TUNING_DIR=str(sample))
    assert "a tuning record chose this schedule, which took 100.00 us" in report
    # A report leaves these two out. The record would have been ignored if either were unknown.
    shown = {x for x in settings_of(path.read_text()) if not x.startswith(("stripe=", "realign="))}
    assert shown <= settings_of(report)
    assert not shown <= settings_of(explain(path)), "the planner would have chosen it anyway"


@pytest.mark.host
def test_the_samples_have_every_frozen_key():
    manual = (SAMPLES.parents[1] / "docs" / "schedules.md").read_text()
    table = re.search(r"(?s)\| Also frozen.*?\n\n", manual)[0]
    frozen = set(re.findall(r"`(\w+)", "".join(re.findall(r"(?m)^\| (.*?) \| ", table))))
    records = [path.read_text() for path in SAMPLES.glob("record-*/*")]
    stored = {setting.split("=")[0] for text in records for setting in settings_of(text)}
    assert frozen == stored - {"tile", "cluster", "split"}


EDITS = {
    "no last newline": lambda text: text.rstrip(),
    "a byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "indented": lambda text: re.sub(r"(?m)^", "    ", text),
    "tabs": lambda text: re.sub(r"(?m)^(\w+)  +", r"\1\t", text),
    "single spaces": lambda text: re.sub(" +", " ", text),
}


@pytest.mark.host
@pytest.mark.parametrize("edit", EDITS)
def test_a_record_that_an_editor_saved(tmp_path, edit):
    (path,) = (SAMPLES / "record-1").iterdir()
    (tmp_path / path.name).write_bytes(EDITS[edit](path.read_text()).encode())
    test_a_tuning_record_is_found_and_obeyed(tmp_path)


@pytest.mark.host
def test_a_record_with_an_unknown_key_is_ignored(tmp_path):
    (path,) = (SAMPLES / "record-1").iterdir()
    (tmp_path / path.name).write_text(path.read_text().replace("teams=", "crews="))
    report = explain(path, TILEWRIGHT_TUNING_DIR=str(tmp_path))
    assert "the tuning record's schedule is not valid" in report
    assert settings_of(report) == settings_of(explain(path))


@pytest.mark.host
def test_a_record_of_a_later_version_is_ignored(tmp_path):
    (path,) = (SAMPLES / "record-1").iterdir()
    (tmp_path / path.name).write_text(path.read_text().replace("record 1", "record 99"))
    listed = command("cache", "list", settings={"TILEWRIGHT_TUNING_DIR": str(tmp_path)})
    assert f"{path.name} is ignored" in listed.stdout.decode()


def declarations(header):
    return re.sub(r"//.*", "", header.read_text()).split()


@pytest.mark.device
def test_an_export_keeps_to_the_sample_of_its_format(tmp_path):
    sizes = ["-m", "1..64", "-n", 64, "-k", 64, "--max-kernels", 1]
    command("export", *sizes, *PROBLEM, "--name", "linear", "-o", tmp_path)
    header = tmp_path / "linear.h"
    version = re.search(r"#define linear_FORMAT (\d+)", header.read_text())[1]
    sample = SAMPLES / f"export-{version}" / "linear.h"
    assert declarations(header) == declarations(sample)

    def complaints():
        check = ["cc", "-std=c11", "-fsyntax-only", "linear.c"]
        return subprocess.run(check, cwd=tmp_path, env=environment(), capture_output=True).stderr

    shutil.copy(sample, header)
    assert not complaints()
    header.write_text(sample.read_text().replace(f"FORMAT {version}", "FORMAT 0"))
    assert b"the header has another format" in complaints()
