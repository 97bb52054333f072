"""Fails unless this tree has the same plans, machine code and launches as an earlier commit."""

import argparse
import difflib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PARTS = ("plans", "machine-code", "launches")
SHOWN_CASES = 3
SHOWN_LINES = 8


def build_commit(commit, folder):
    """The build folder of that commit, which is kept for the next replay."""
    name = subprocess.check_output(
        ["git", "rev-parse", "--short", f"{commit}^{{commit}}"], cwd=ROOT
    )
    tree = folder / name.decode().strip()
    if not tree.exists():
        tree.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", tree.name], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    make = ["make", "-C", tree, "BUILD=build", "TARGET=all emulator", f"PYTHON={sys.executable}"]
    subprocess.run(make, check=True, stdout=subprocess.DEVNULL)
    return tree / "build"


def record(part, build):
    """This tree's problems, on that build."""
    paths = [build / "python", ROOT / "tests" / "suite", ROOT]
    with tempfile.TemporaryDirectory(prefix="tilewright-replay-") as cache:
        settings = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "TILEWRIGHT_BUILD": str(build),
            "TILEWRIGHT_CACHE_DIR": cache,
            "TILEWRIGHT_EMULATOR_SMS": "6",
            "OPENBLAS_NUM_THREADS": "1",
        }
        if part == "launches":
            settings["LD_LIBRARY_PATH"] = str(build / "emulator")
        command = [sys.executable, HERE / "record.py", part]
        return json.loads(subprocess.check_output(command, env=settings))


def compare(part, before, after):
    """Prints the first differences, and returns whether there are none."""
    changed = [case for case in after if before[case] != after[case]]
    print(f"{part}: {len(changed)} of {len(after)} differ", flush=True)
    for case in changed[:SHOWN_CASES]:
        lines = difflib.unified_diff(before[case].split("\n"), after[case].split("\n"), n=0)
        print(
            f"  {case}",
            *[line for line in lines if line[0] in "+-"][2:][:SHOWN_LINES],
            sep="\n    ",
        )
    return not changed


def main():
    parser = argparse.ArgumentParser(prog="make replay", description=__doc__)
    parser.add_argument("--base", required=True, help="the commit")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="this tree's")
    parser.add_argument("--only", choices=PARTS, action="append", help="repeatable")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    builds = (build_commit(arguments.base, build / "replay"), build)
    with ThreadPoolExecutor(len(builds)) as pool:
        same = [
            compare(part, *pool.map(record, [part] * len(builds), builds))
            for part in arguments.only or PARTS
        ]
    return int(not all(same))


if __name__ == "__main__":
    sys.exit(main())
