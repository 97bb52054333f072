"""The docs quote the device code as it is. A quotation's first line names its file."""

import re
import textwrap

import pytest

from support.kernels import ROOT

pytestmark = pytest.mark.host

DOCS = "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
QUOTATIONS = re.findall(r"^```c\n// (device/\S+)\n(.*?)^```", DOCS, re.M | re.S)


@pytest.mark.parametrize(("path", "code"), QUOTATIONS, ids=[path for path, _ in QUOTATIONS])
def test_a_quotation_is_whole_lines_of_its_file(path, code):
    source = (ROOT / path).read_text()
    assert any("\n" + textwrap.indent(code, "    " * level) in source for level in range(4)), code


def test_the_walk_quotes_the_producer_the_consumer_and_the_epilogue():
    for call in ("load_stage(", "multiply_stage(", "evaluate_element("):
        assert any(call in code for _, code in QUOTATIONS), call


def test_the_walk_names_only_files_that_exist():
    paths = re.findall(r"`(device/\S*)`", (ROOT / "docs" / "kernel.md").read_text())
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
