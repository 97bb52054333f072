"""Installs whatever a make target needs and the machine lacks, then runs a command.

Python packages go into .venv, or PyTorch into .venv-torchVERSION, and only if the calling Python
lacks them. System packages are installed only for root. Nothing is fetched when nothing is missing.
"""

import argparse
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
VENV_PYTHON = str(VENV / "bin" / "python")
OLDEST_CMAKE = (3, 20)
NEWEST_TORCH = "2.16"
OLDEST_TRANSFORMERS = "5.17"
LINTERS = ["ruff", "mypy"]
COMPILER = os.environ.get("CC", "cc").split()


class MissingError(Exception):
    """Something that is not installed, with the line that would install it."""


def output_of(*command: str, text: str = "") -> str | None:
    """None if the command is absent or fails."""
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout


def test_packages() -> list[str]:
    # Python 3.10 has no tomllib.
    extra = re.search(r"^test = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    return re.findall(r'"([^"]+)"', extra[1]) if extra else []


def has_packages(python: str, packages: list[str]) -> bool:
    names = [re.split(r"[<>=~! ]", package)[0] for package in packages]
    probe = "import sys, importlib.metadata as m; [m.version(name) for name in sys.argv[1:]]"
    return output_of(python, "-c", probe, *names) is not None


def has_torch(python: str, version: str) -> bool:
    found = output_of(python, "-c", "import importlib.metadata as m; print(m.version('torch'))")
    return found is not None and re.match(rf"{re.escape(version)}\b", found) is not None


def cmake_is_new(program: str) -> bool:
    version = re.search(r"(\d+)\.(\d+)", output_of(program, "--version") or "")
    return version is not None and (int(version[1]), int(version[2])) >= OLDEST_CMAKE


class Machine:
    """Each need is a method, which returns once it is met or raises MissingError."""

    def __init__(self, build: Path, may_install: bool) -> None:
        self.build = build
        self.may_install = may_install
        self.python = sys.executable
        self.packages: list[str] = []

    def install(self, *command: str) -> bool:
        if not self.may_install or not shutil.which(command[0]):
            return False
        print("+", *command, flush=True)
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        return subprocess.run(command, env=quiet, stdout=subprocess.DEVNULL).returncode == 0

    def system_package(self, is_there: Callable[[], bool], what: str, deb: str, rpm: str) -> None:
        use_dnf = shutil.which("dnf") and not shutil.which("apt-get")
        command = ["dnf", "install", "-y", rpm] if use_dnf else ["apt-get", "install", "-y", deb]
        if is_there():
            return
        if os.geteuid() == 0:
            if not use_dnf:
                self.install("apt-get", "update")
            if self.install(*command) and is_there():
                return
        raise MissingError(f"{what}: sudo {' '.join(command)}")

    def make_venv(self) -> bool:
        if output_of(VENV_PYTHON, "-m", "pip", "--version"):
            return True
        self.system_package(
            lambda: output_of(sys.executable, "-c", "import ensurepip") is not None,
            "Python's venv module",
            "python3-venv",
            "python3-pip",
        )
        if not self.install(sys.executable, "-m", "venv", str(VENV)):
            return False
        # The caller's own packages, such as PyTorch, stay in view, even if it is a venv itself.
        for folder in VENV.glob("lib/python3*/site-packages"):
            (folder / "caller.pth").write_text("\n".join(site.getsitepackages()) + "\n")
        return True

    def pip_install(self, what: str, *packages: str) -> None:
        command = [VENV_PYTHON, "-m", "pip", "install", "--quiet", *packages]
        if not (self.may_install and self.make_venv() and self.install(*command)):
            quoted = " ".join(f"'{package}'" for package in packages)
            raise MissingError(f"{what}: python3 -m venv .venv && .venv/bin/pip install {quoted}")

    def python_packages(self, what: str, packages: list[str]) -> None:
        self.packages += packages
        if has_packages(self.python, self.packages):
            return
        if not has_packages(VENV_PYTHON, self.packages):
            self.pip_install(what, *self.packages)
        self.python = VENV_PYTHON

    def need_cmake(self) -> None:
        if cmake_is_new("cmake"):
            return
        if not cmake_is_new(str(VENV / "bin" / "cmake")):
            self.pip_install("CMake", "--ignore-installed", "cmake")
        os.environ["PATH"] = f"{VENV / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def need_cmocka(self) -> None:
        probe = [*COMPILER, "-E", "-x", "c", "-"]
        self.system_package(
            lambda: output_of(*probe, text="#include <cmocka.h>\n") is not None,
            "cmocka, for the unit tests",
            "libcmocka-dev",
            "libcmocka-devel",
        )

    def need_headers(self) -> None:
        header = Path(sysconfig.get_path("include")) / "Python.h"
        self.system_package(header.exists, "Python's headers", "python3-dev", "python3-devel")

    def need_nvrtc(self) -> None:
        # The library knows where to look, and which wheel suits the driver.
        problem = ["-m", "64", "-n", "64", "-k", "64", "--arch", "sm_80", "--format", "ptx"]
        command = [str(self.build / "tilewright"), "emit", *problem]
        message = subprocess.run(command, capture_output=True, text=True).stderr
        if advice := re.search(r"pip install --upgrade '?([\w=.*-]+)", message):
            self.pip_install(
                "NVRTC, to compile GPU kernels", "--ignore-installed", "--upgrade", advice[1]
            )

    def need_pytest(self) -> None:
        self.python_packages("the suite's packages", test_packages())

    def need_linters(self) -> None:
        self.python_packages("the linters", LINTERS)

    def need_torch(self) -> None:
        """TORCH names a version, which gets an environment of its own.

        PyPI's builds bring gigabytes of CUDA, so they serve only where conda-forge has none.
        """
        version = os.environ.get("TORCH", "")
        if has_torch(self.python, version):
            return
        version = version or NEWEST_TORCH
        prefix = ROOT / f".venv-torch{version}"
        self.python = str(prefix / "bin" / "python")
        packages = [f"pytorch={version}=cpu*", *test_packages()]
        for conda in ("micromamba", "mamba", "conda"):
            create = [conda, "create", "-q", "-y", "-p", str(prefix), "-c", "conda-forge"]
            if has_torch(self.python, version) or self.install(*create, *packages):
                return
        venv = [sys.executable, "-m", "venv", str(prefix)]
        # Most of PyTorch's modules are never imported, so compiling them all is a waste.
        pip = [self.python, "-m", "pip", "install", "--quiet", "--no-compile"]
        pip += [f"torch=={version}.*", *test_packages()]
        if not (self.install(*venv) and self.install(*pip)):
            raise MissingError(f"PyTorch: {shlex.join(venv)} && {shlex.join(pip)}")

    def need_transformers(self) -> None:
        """It goes beside PyTorch, but never into the caller's own Python.

        TRANSFORMERS names the version to install, and otherwise it is the newest.
        """
        if has_packages(self.python, ["transformers"]):
            return
        version = os.environ.get("TRANSFORMERS")
        package = (
            f"transformers=={version}.*" if version else f"transformers>={OLDEST_TRANSFORMERS}"
        )
        pip = [self.python, "-m", "pip", "install", "--quiet", "--no-compile", package]
        if self.python == sys.executable or not self.install(*pip):
            raise MissingError(f"transformers, for the experts' tests: {shlex.join(pip)}")


def main() -> int:
    needs = [name.removeprefix("need_") for name in dir(Machine) if name.startswith("need_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--need", nargs="+", default=[], choices=needs, help="fail without these")
    parser.add_argument("--want", nargs="+", default=[], choices=needs, help="list if missing")
    parser.add_argument("--no-install", action="store_true")
    parser.add_argument("command", nargs="*", help="after --; {python} is the one prepared")
    arguments = parser.parse_args()

    machine = Machine(arguments.build, not arguments.no_install)
    for need in arguments.need + arguments.want:
        try:
            getattr(machine, f"need_{need}")()
        except MissingError as missing:
            required = need in arguments.need
            print("Stopped" if required else "Skipped", "for want of", missing, file=sys.stderr)
            if required:
                return 1
    if arguments.command:
        os.environ["PYTHON"] = machine.python
        words = [machine.python if word == "{python}" else word for word in arguments.command]
        os.execvp(words[0], words)
    return 0


if __name__ == "__main__":
    sys.exit(main())
