"""Runs the tilewright command."""

import os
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
