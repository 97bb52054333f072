"""Runs the tilewright command."""

import os
import re
import subprocess
from pathlib import Path

from support.forcing import forced_words

BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", Path(__file__).parents[3] / "build")).resolve()


def program(*words):
    return [BUILD / "tilewright", *forced_words(list(map(str, words)))]


def environment(settings=None):
    # A sanitized command brings its own runtime, and unlike Python it must not leak.
    inherited = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "ASAN_OPTIONS")}
    return inherited | (settings or {})


def command(*words, status=0, settings=None, **options):
    done = subprocess.run(
        program(*words), capture_output=True, env=environment(settings), **options
    )
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return done


def refusal(*words, status=2, **options):
    done = command(*words, status=status, **options)
    assert not done.stdout
    return done.stderr.decode()


def built(folder, source):
    """Returns the path of a C program that is made from `source` and the library."""
    (folder / "main.c").write_text(source)
    sanitizers = re.search(r"TILEWRIGHT_SANITIZE:\w+=(.+)", (BUILD / "CMakeCache.txt").read_text())
    include = Path(__file__).parents[3] / "include"
    flags = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{include}"]
    flags += [f"-fsanitize={sanitizers[1]}"] if sanitizers else []
    library = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltilewright", "-lm"]
    subprocess.run(["cc", *flags, "main.c", *library], cwd=folder, env=environment(), check=True)
    return folder / "a.out"
