"""Checks that each folder includes only what the architecture allows it, and that no
files call each other in a circle. Its argument is a folder that holds an up-to-date build."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# A folder of the library may include the public header, device/, and those before it here.
LAYERS = "runtime base problem expr plan emit cache cuda cpu engine tune export api"
# The command and the extension see only the public header and this list of facts.
DTYPE_LIST = ROOT / "device" / "dtypes.h"


def allowed_folders(folder: str) -> set[str]:
    if folder.startswith("src/"):
        layers = LAYERS.split()
        below = layers[: layers.index(folder.removeprefix("src/")) + 1]
        # The launcher's text is copied into other people's programs, so it stands alone.
        public = set() if folder == "src/runtime" else {"include"}
        return {"device", *public, *(f"src/{layer}" for layer in below)}
    return {folder} if folder == "device" else {folder, "include"}


def folder_of(path: Path) -> str:
    parts = path.resolve().relative_to(ROOT).parts
    return "/".join(parts[:2]) if parts[0] == "src" else parts[0]


def faults_in(path: Path) -> list[str]:
    faults = []
    allowed = allowed_folders(folder_of(path))
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.M):
        places = (path.parent, ROOT / "include", ROOT / "src", ROOT)
        found = next((place / name for place in places if (place / name).is_file()), None)
        is_the_list = found == DTYPE_LIST and folder_of(path) in ("cli", "python")
        if found and folder_of(found) not in allowed and not is_the_list:
            faults.append(f"{path.relative_to(ROOT)} may not include {name}")
    return faults


def circle_among(objects: list[Path]) -> list[Path]:
    """Return object files of which each uses a symbol of the next, round to the first; or none."""

    def symbols(path: Path, *options: str) -> list[str]:
        return subprocess.check_output(["nm", "-j", *options, path], text=True).split()

    homes = {name: path for path in objects for name in symbols(path, "-g", "--defined-only")}
    uses = {
        path: {homes[name] for name in symbols(path, "-u") if name in homes} for path in objects
    }
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def circles_in(build: Path) -> list[str]:
    faults = []
    for folder in ("src", "cli", "python/src"):
        # A build keeps the objects of files that have since gone.
        objects = {
            found: source.relative_to(ROOT)
            for source in (ROOT / folder).rglob("*.c")
            for found in build.glob(f"CMakeFiles/tilewright_*.dir/{source.relative_to(ROOT)}.o")
        }
        if not objects:
            faults.append(f"{build} has no object files of {folder}")
        if circle := circle_among(list(objects)):
            faults.append("a circle of calls: " + " -> ".join(str(objects[x]) for x in circle))
    return faults


def main() -> int:
    folders = ("include", "device", "src", "cli", "python")
    paths = [path for folder in folders for path in sorted((ROOT / folder).rglob("*.[ch]"))]
    faults = [fault for path in paths for fault in faults_in(path)]
    faults += circles_in(Path(sys.argv[1]))
    print("\n".join(faults) or f"{len(paths)} files keep to their layers, with no circle of calls")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
