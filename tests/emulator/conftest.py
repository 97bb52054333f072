"""These tests need the stand-ins on LD_LIBRARY_PATH, as docs/emulator.md shows."""

import zlib

import pytest
import standin


@pytest.fixture(autouse=True)
def emulated_h100(request, monkeypatch):
    assert hasattr(standin.cuda, "emulator_allocation_count"), "this is the real CUDA driver"
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_SEED", str(zlib.crc32(request.node.name.encode())))
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_ARCH", "90")
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_SMS", "4")
    monkeypatch.delenv("TILEWRIGHT_EMULATOR_RESIDENT", raising=False)
    standin.enter_context()
