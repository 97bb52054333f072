"""Files that outlive a release. tests/samples has one of each version, which must never change."""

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


@pytest.mark.host
@samples("record")
def test_a_tuning_record_is_found_and_obeyed(sample):
    (path,) = sample.iterdir()
    schedule = re.search(r"schedule\s+(.*)", path.read_text())[1]
    sizes = ["-m", 1280, "-n", 3584, "-k", 8192]
    done = command("explain", *sizes, *PROBLEM, settings={"TILEWRIGHT_TUNING_DIR": str(sample)})
    report = done.stdout.decode()
    assert "a tuning record chose this schedule, which took 100.00 us" in report
    chosen = re.search(r"(?m)^schedule +(.*)", report)[1]
    assert set(schedule.split(",")) <= set(chosen.split(","))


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
