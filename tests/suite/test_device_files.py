"""Each device file compiles alone, and the examples that allow that are true."""

import re
import shlex

import pytest

from support import kernels

pytestmark = [pytest.mark.host, pytest.mark.unforced]

DEVICE = kernels.ROOT / "device"
VARIANT = (DEVICE / "variant.h").read_text()
MOST_HOPPER_LINES = 400


def words_of(code):
    return re.findall(r"\w+|[^\s\\]", re.sub(r"//.*", "", code))


def declarations(code):
    """The words of each macro, type or enum, by its name."""
    found = {}
    for line in re.findall(r"^(?:#define|typedef|enum) (?:.*\\\n)*.*", code, re.M):
        words = words_of(line)
        found[words[-2] if words[0] == "typedef" else words[2]] = words
    return found


def generated(part, *words):
    """That part of a kernel's source. With no words, the kernel is the one that variant.h names."""
    example = re.search(r"tilewright (emit.*?)\n//\n", VARIANT, re.S)[1].replace("//", "")
    example = shlex.split(example)
    done = kernels.tilewright(*(example[:-1] if words else example), *words)
    assert done.returncode == 0, done.stderr
    return re.search(rf"// ==== Generated: {part}.*?\n(.*?)// ====", done.stdout, re.S)[1]


@pytest.mark.parametrize(
    "path", sorted(DEVICE.rglob("*.h")), ids=lambda p: str(p.relative_to(DEVICE))
)
def test_a_file_compiles_with_only_what_it_includes(path):
    source = f'#include "{path.relative_to(kernels.ROOT)}"\n'
    options = (f"-I{kernels.ROOT}", "--diag-suppress=177")
    _, log = kernels.compile_source(source, "compute_90a", *options, form="PTX")
    assert "warning" not in log


def test_the_example_constants_are_a_real_kernels():
    assert declarations(generated("the constants")).items() <= declarations(VARIANT).items()


def test_every_generated_constant_is_declared_and_no_other():
    written = {"TW_DEVICE_VARIANT_H", "element"}
    for family in ("hopper", "portable", "dot"):
        written |= set(declarations(generated("the constants", f"kernel={family}")))
    assert written == set(declarations(VARIANT))


def test_the_example_epilogue_is_a_real_kernels():
    example = (DEVICE / "epilogue" / "program.h").read_text()
    assert words_of(generated("this epilogue")) == words_of(re.sub(r"(?m)^#.*", "", example))


def test_the_hopper_kernel_stays_short():
    files = [DEVICE / "loops" / name for name in ("hopper.h", "load_stage.h")]
    assert sum(len(file.read_text().splitlines()) for file in files) < MOST_HOPPER_LINES
