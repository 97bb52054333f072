"""Checks that each folder includes only what the architecture allows it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# A folder of the library may include the public header, device/, and those before it here.
LAYERS = "runtime base problem expr plan emit cache cuda cpu engine tune export api"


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
        if found and folder_of(found) not in allowed:
            faults.append(f"{path.relative_to(ROOT)} may not include {name}")
    return faults


def main() -> int:
    folders = ("include", "device", "src", "cli", "python")
    paths = [path for folder in folders for path in sorted((ROOT / folder).rglob("*.[ch]"))]
    faults = [fault for path in paths for fault in faults_in(path)]
    print("\n".join(faults) or f"{len(paths)} files keep to their layers")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
