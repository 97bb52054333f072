"""The programs of docs/c-api.md build, and print what it says. So does examples/experts.c."""

import re
import subprocess
from pathlib import Path

import pytest

from support.command import built, environment

pytestmark = pytest.mark.host

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "c-api.md").read_text()
PROGRAMS = re.findall(r"```c\n(.*?)```\s+It prints `(.*?)`", PAGE, re.S)


def output_of_program(tmp_path, source):
    return subprocess.check_output([built(tmp_path, source)], env=environment(), text=True)


@pytest.mark.parametrize("index", range(PAGE.count("```c\n")))
def test_a_documented_program(tmp_path, index):
    source, printed = PROGRAMS[index]
    assert output_of_program(tmp_path, source) == f"{printed}\n"


def test_the_layer_of_experts(tmp_path):
    printed = output_of_program(tmp_path, (ROOT / "examples" / "experts.c").read_text())
    assert printed == "50 tokens through 6 experts, 0 wrong values\n"


def test_every_function_is_documented():
    exported = (ROOT / "cmake" / "exported_symbols.txt").read_text().split()
    assert [name for name in exported if f"`{name}`" not in PAGE] == []
