"""Plants each fault of mutants.py in turn, and fails unless the suite catches them all.

The library is not rebuilt: the emulator compiles with a script that first edits the kernel's text.
"""

import argparse
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mutants import MUTANTS

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TESTS_FAILED = 1  # pytest's exit status

# A mutant that does not compile fails every test, and proves nothing.
COMPILER = """#!/bin/sh
{plant} "$1" && {cc} "$@" -w && exit
touch {broken}
exit 1
"""


def run_tests(build, expression, folder, **settings):
    libraries = [str(build / "emulator"), os.environ.get("LD_LIBRARY_PATH")]
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "PYTHONPATH": str(build / "python"),
        "TILEWRIGHT_BUILD": str(build),
        "TILEWRIGHT_CACHE_DIR": str(folder / "cache"),
        **settings,
    }
    options = ["-qx", "--tb=line", "-p", "no:cacheprovider", "--backend", "emulator"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", "tests/suite", *options, "-k", expression],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def first_complaint(output):
    found = re.search(r"^emulator: (.*)", output, re.M) or re.search(r"^E +(.*)", output, re.M)
    return found[1][:90] if found else "a test failed"


def stale_mutants():
    for name, mutant in MUTANTS.items():
        _, matches = mutant.plant((ROOT / "device" / mutant.file).read_text())
        if matches != 1:
            yield f"The text of {name} occurs {matches} times in device/{mutant.file}."


def sample(names, count):
    """One commit always draws the same, so that a failure can be repeated."""
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT)
    return random.Random(commit).sample(names, min(count, len(names)))


def try_mutant(build, name):
    """Whether the tests catch it, and how or why not."""
    mutant = MUTANTS[name]
    with tempfile.TemporaryDirectory(prefix="tilewright-mutant-") as path:
        folder = Path(path)
        compiler = folder / "cc"
        broken = folder / "broken"
        plant = shlex.join([sys.executable, "-S", str(HERE / "plant.py"), name])
        cc = os.environ.get("CC", "cc")
        compiler.write_text(COMPILER.format(plant=plant, cc=cc, broken=shlex.quote(str(broken))))
        compiler.chmod(0o700)
        result = run_tests(build, mutant.tests, folder, TILEWRIGHT_EMULATOR_CC=str(compiler))
        if broken.exists():
            return False, f"it does not compile\n{result.stdout}"
    if result.returncode == TESTS_FAILED:
        return True, first_complaint(result.stdout)
    return False, "it survived" if result.returncode == 0 else f"pytest broke\n{result.stdout}"


def run_unchanged(build, names):
    expression = " or ".join(sorted({f"({MUTANTS[name].tests})" for name in names}))
    with tempfile.TemporaryDirectory(prefix="tilewright-mutant-") as path:
        return run_tests(build, expression, Path(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--sample", type=int, help="try only so many, chosen by the commit's hash")
    parser.add_argument("names", nargs="*", help="the mutants to try; all by default")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    names = arguments.names or list(MUTANTS)
    if unknown := set(names) - set(MUTANTS):
        parser.error(f"no such mutant: {', '.join(sorted(unknown))}")
    if stale := list(stale_mutants()):
        sys.exit("\n".join(stale))
    if arguments.sample:
        names = sample(names, arguments.sample)

    unchanged = run_unchanged(build, names)
    if unchanged.returncode != 0:
        sys.exit(f"{unchanged.stdout}\nThese tests fail with no fault planted.")
    caught = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = pool.map(lambda name: try_mutant(build, name), names)
        for name, (is_caught, how) in zip(names, outcomes, strict=True):
            print(f"{'caught' if is_caught else 'FAILED'}  {name:28} {how}", flush=True)
            caught += is_caught
    print(f"{caught} of {len(names)} mutants caught")
    return 0 if caught == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
