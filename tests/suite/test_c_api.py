"""The programs of docs/c-api.md build, and print what it says."""

import re
import subprocess
from pathlib import Path

import pytest

from support.command import BUILD, environment

pytestmark = pytest.mark.host

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "c-api.md").read_text()
PROGRAMS = re.findall(r"```c\n(.*?)```\s+It prints `(.*?)`", PAGE, re.S)


@pytest.mark.parametrize("index", range(PAGE.count("```c\n")))
def test_a_documented_program(tmp_path, index):
    source, printed = PROGRAMS[index]
    (tmp_path / "main.c").write_text(source)
    sanitizers = re.search(r"TILEWRIGHT_SANITIZE:\w+=(.+)", (BUILD / "CMakeCache.txt").read_text())
    flags = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    flags += [f"-fsanitize={sanitizers[1]}"] if sanitizers else []
    library = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltilewright"]
    subprocess.run(["cc", *flags, "main.c", *library], cwd=tmp_path, env=environment(), check=True)
    output = subprocess.check_output([tmp_path / "a.out"], env=environment(), text=True)
    assert output == f"{printed}\n"


def test_every_function_is_documented():
    exported = (ROOT / "cmake" / "exported_symbols.txt").read_text().split()
    assert [name for name in exported if f"`{name}`" not in PAGE] == []
