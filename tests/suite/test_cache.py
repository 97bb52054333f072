"""The kernel cache on disk, as separate processes see it."""

import json
import os

import pytest

from support.backend import output_of
from support.command import command

pytestmark = pytest.mark.device

ONE_PRODUCT = """
    import json
    backend.check(*data.factors(rng, 72, 80, 88), {epilogue!r}, schedule="tile=64x32,split=none")
    print(json.dumps(tw.stats()))
"""


def start(backend, folder, epilogue="acc"):
    return backend.start_python(ONE_PRODUCT.format(epilogue=epilogue), TILEWRIGHT_CACHE_DIR=folder)


def compiles(process):
    return json.loads(output_of(process))["compiles"]


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_a_second_process_hits(backend, tmp_path):
    assert compiles(start(backend, tmp_path)) == 1
    stats = json.loads(output_of(start(backend, tmp_path)))
    assert stats["compiles"] == 0
    assert stats["cache_hits"] >= 1


def test_processes_share_a_cold_cache(backend, tmp_path):
    processes = [start(backend, tmp_path) for _ in range(backend.pick(3, 8))]
    assert sum(map(compiles, processes)) >= 1
    assert len(entries(tmp_path)) == 1
    assert compiles(start(backend, tmp_path)) == 0


def test_a_damaged_or_foreign_entry_is_a_miss(backend, tmp_path):
    compiles(start(backend, tmp_path, "acc * 3"))
    (foreign,) = entries(tmp_path)
    assert compiles(start(backend, tmp_path, "acc * 2")) == 1
    (entry,) = set(entries(tmp_path)) - {foreign}
    good = entry.read_bytes()
    middle = len(good) // 2
    flipped = good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]
    for damaged in (good[:middle], flipped, foreign.read_bytes()):
        entry.write_bytes(damaged)
        assert compiles(start(backend, tmp_path, "acc * 2")) == 1
    assert compiles(start(backend, tmp_path, "acc * 2")) == 0


def test_an_unwritable_cache_costs_only_time(backend, tmp_path):
    (tmp_path / "file").write_text("not a folder")
    assert compiles(start(backend, tmp_path / "file" / "cache")) == 1


def test_the_bound_removes_what_was_used_longest_ago(tmp_path):
    def emit(factor, size=""):
        before = set(entries(tmp_path))
        words = ["-m", 64, "-n", 8, "-k", 64, "--epilogue", f"acc * {factor}", "--format", "cubin"]
        settings = {"TILEWRIGHT_CACHE_DIR": tmp_path, "TILEWRIGHT_CACHE_SIZE": size}
        command("emit", *words, settings=settings)
        return set(entries(tmp_path)) - before

    (first,) = emit(3)
    (second,) = emit(5)
    os.utime(first, (1, 1))
    os.utime(second, (2, 2))
    assert not emit(3)
    (third,) = emit(7, f"{2.5 * first.stat().st_size / 1024}K")
    assert set(entries(tmp_path)) == {first, third}
