"""The examples of README.md and docs/, as they are written there.

The recipes run in test_recipes.py, whole C programs in test_c_api.py, and CUDA in test_micro.py.
"""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tilewright as tw
from bench import __main__ as benchmark
from bench.recipes import read_recipes
from bench.shapes import read_shapes, select
from support import kernels
from support.backend import output_of, start_python
from support.command import BUILD, command, environment
from support.kernels import ROOT

pytestmark = pytest.mark.host

PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
INDENTED_COMMAND = re.compile(r"^    ((?:env .* |\w+=\S+ )*(?:tilewright|python|make) .*)", re.M)
SYNOPSIS = re.compile(r" \[\w")


def blocks(page, language):
    return [code for kind, code in FENCED.findall(PAGES[page]) if kind == language]


def examples(language, is_wanted=bool):
    found = {page: filter(is_wanted, blocks(page, language)) for page in sorted(PAGES)}
    return [pytest.param(code, id=page) for page, codes in found.items() for code in codes]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    lines += INDENTED_COMMAND.findall(FENCED.sub("", PAGES[page]))
    return [line for line in lines if line.strip() and not SYNOPSIS.search(line)]


def shell(line, folder, **settings):
    path = os.pathsep.join([str(BUILD), os.path.dirname(sys.executable), os.environ["PATH"]])
    settings = environment({"PATH": path, **settings})
    done = subprocess.run(line, shell=True, cwd=folder, env=settings, capture_output=True)
    assert done.returncode == 0, f"{line}\n{done.stderr.decode()}"
    return done.stdout.decode(errors="replace")


def in_main(fragment, before="", after=""):
    includes = "".join(re.findall(r"#include.*\n", fragment))
    body = re.sub(r"#include.*\n", "", fragment)
    start = f"#include <stdio.h>\n#include <stdlib.h>\n{includes}"
    return f"{start}int main(void) {{\n{before}\n{body}\n{after}\n}}\n"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    shell(f"cmake --install {BUILD} --prefix {folder}", folder)
    return folder


# ---- Python ----


@pytest.mark.parametrize(
    "code", examples("python", lambda x: "torch." not in x and x not in read_recipes().values())
)
def test_python(code):
    x, w, bias = (np.ones(shape, np.float32) for shape in [(8, 16), (24, 16), 24])
    exec(code, {} if "import" in code else {"tw": tw, "x": x, "w": w, "bias": bias})


def test_pytorch():
    """They share a process, which is slow to start, and which the last leaves changed."""
    pytest.importorskip("torch", reason="needs PyTorch: make test-torch")
    codes = [each.values[0] for each in examples("python", lambda code: "torch." in code)]
    script = f"""
        import torch
        x = torch.randn(8, 32)
        for code in {codes!r}:
            torch.compiler.reset()
            eager = torch.nn.Linear(32, 24, bias=False).requires_grad_(False)
            variables = {{"torch": torch, "model": eager}}
            exec(code, variables)
            torch.testing.assert_close(variables["model"](x), eager(x))
            print("ran")
    """
    assert output_of(start_python(script)).count("ran") == len(codes) > 0


# ---- C ----

CALL = """
    float a[] = {1, 2, 3, 4}, d[4];
    const int64_t shape[] = {2, 2};
    const tw_tensor ta = {a, TW_F32, 2, shape, NULL, TW_CPU}, td = {d, TW_F32, 2, shape};
    const tw_call call = {.size = sizeof call, .a = &ta, .b = &ta, .out = &td};
    const tw_options options = {.size = sizeof options};
"""


# test_quotations.py checks those that start with the name of a device file.
@pytest.mark.parametrize("code", examples("c", lambda x: not re.search("#include|^// device/", x)))
def test_a_fragment_of_c(tmp_path, code):
    before = CALL + ("" if "tw_error error" in code else "tw_error error = {0};")
    code = code.replace("tw_error error;", "tw_error error = {0};")
    source = in_main(f"#include <tilewright.h>\n{code}", before, "return *error.message != 0;")
    (tmp_path / "main.c").write_text(source)
    library = f"-I{ROOT / 'include'} -L{BUILD} -Wl,-rpath,{BUILD} -ltilewright"
    shell(f"cc -std=c11 -Werror main.c {library} && ./a.out", tmp_path)


@pytest.mark.parametrize("code", examples("cmake"))
def test_cmake(tmp_path, prefix, code):
    start = f"project(app C)\nadd_executable(app {ROOT / 'examples' / 'first.c'})\n"
    (tmp_path / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.20)\n{start}{code}")
    shell(f"cmake -B made -DCMAKE_PREFIX_PATH={prefix} && cmake --build made", tmp_path)
    assert shell("made/app", tmp_path) == "0 2\n23 30\n"


def test_every_other_fragment_has_its_own_test():
    others = [x.id for x in examples("c", lambda code: "#include" in code) if x.id != "c-api"]
    assert others == ["export", "micro-kernels"]
    languages = {kind for text in PAGES.values() for kind, _ in FENCED.findall(text)}
    assert languages <= {"", "sh", "python", "c", "cmake"}


# ---- Command lines ----


def lay_out_what_commands_name(folder):
    for name in ("examples", "bench"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "build").symlink_to(BUILD)
    for name, shape in {"a": (4, 8), "b": (8, 6), "bias": 6}.items():
        np.save(folder / name, np.ones(shape, np.float32))
    (folder / "shapes.csv").write_text(next(x for x in blocks("tuning", "") if "m,n,k" in x))
    (folder / "my_model.py").write_text(blocks("python", "python")[0])
    operands = (
        "void *x = NULL, *w = NULL, *y = NULL, *bias = NULL, *workspace = NULL, *stream = NULL;"
    )
    (folder / "app.c").write_text(in_main(blocks("export", "c")[0], operands))


@pytest.mark.parametrize("page", sorted(filter(commands, PAGES)))
def test_commands(tmp_path, prefix, page):
    """Those that would run this suite again, or take minutes or a GPU, stop short of their work."""
    kernels.nvrtc()
    lay_out_what_commands_name(tmp_path)
    settings = {"PKG_CONFIG_PATH": str(next(prefix.rglob("tilewright.pc")).parent)}
    settings["TILEWRIGHT_TUNING_DIR"] = str(tmp_path / "records")
    for line in commands(page):
        words = shlex.split(line, comments=True)
        if "make" in words:
            shell(shlex.join(["make", "-n", *words[words.index("make") + 1 :]]), ROOT)
        elif "bench" in words:
            flags = benchmark.make_parser().parse_intermixed_args(words[words.index("bench") + 1 :])
            select(read_shapes(tmp_path / (flags.shapes or "bench/shapes.csv")), flags.names)
        elif module := re.search(r"python -m (bench\.(?!random_shapes)\w+)", line):
            assert importlib.util.find_spec(module[1]), line
        else:
            shell(line, tmp_path, **settings)


def test_the_listing_of_an_epilogue():
    listing = re.search(r"^    arithmetic:.*?\n\n", PAGES["epilogue"], re.M | re.S)[0]
    problem = ["-m", 8, "-n", 8, "-k", 8, "--epilogue", "acc * (sa[m] / scale)", "--device", "cpu"]
    assert textwrap.dedent(listing).strip() in command("explain", "--ir", *problem).stdout.decode()
