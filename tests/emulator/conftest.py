"""These tests need the stand-ins on LD_LIBRARY_PATH, as docs/emulator.md shows."""

import sys
import zlib
from pathlib import Path

import pytest
import standin

# For its device arrays.
sys.path.append(str(Path(__file__).parents[1] / "suite"))


@pytest.fixture(autouse=True)
def emulated_h100(request, monkeypatch, tmp_path):
    assert hasattr(standin.cuda, "emulator_allocation_count"), "this is the real CUDA driver"
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_SEED", str(zlib.crc32(request.node.name.encode())))
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_ARCH", "90")
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_SMS", "4")
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_EMULATOR_RESIDENT", raising=False)
    standin.enter_context()
