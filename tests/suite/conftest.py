"""Chooses the back end on which the suite runs: --backend cpu, emulator or gpu."""

import os
import shutil
import tempfile
import zlib

# Before NumPy loads: the workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest

from support.backend import Backend

BACKENDS_BY_MARK = {"host": ("cpu",), "device": ("emulator", "gpu"), "real_gpu": ("gpu",)}
# Few enough that small problems take several waves.
EMULATED_SMS = "6"


def pytest_addoption(parser):
    parser.addoption("--backend", choices=("cpu", "emulator", "gpu"), default="cpu")


def pytest_configure(config):
    os.environ.setdefault("TILEWRIGHT_EMULATOR_SMS", EMULATED_SMS)
    if "TILEWRIGHT_CACHE_DIR" not in os.environ:
        cache = os.environ["TILEWRIGHT_CACHE_DIR"] = tempfile.mkdtemp(prefix="tilewright-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    # Tests count Inductor's misses, so its cache always starts empty.
    graphs = os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(prefix="tilewright-tests-")
    config.add_cleanup(lambda: shutil.rmtree(graphs, ignore_errors=True))
    # Otherwise Inductor builds trial programs before its first graph for the CPU.
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")


def pytest_collection_modifyitems(config, items):
    name = config.getoption("--backend")

    def applies(item):
        marks = (mark.name for mark in item.iter_markers())
        return all(name in BACKENDS_BY_MARK.get(mark, (name,)) for mark in marks)

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture
def seed(request):
    """A test's own, so that it fails alone as in the suite. TILEWRIGHT_TEST_SEED varies it."""
    name = request.node.nodeid.rpartition("/")[2] + os.environ.get("TILEWRIGHT_TEST_SEED", "")
    return zlib.crc32(name.encode())


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def backend(request, seed, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_SEED", str(seed))
    chosen = Backend(request.config.getoption("--backend"), seed)
    yield chosen
    chosen.close()


@pytest.fixture
def device(request, seed):
    """PyTorch's name for the back end. Its generators are seeded, and its compiler starts anew."""
    name = request.config.getoption("--backend")
    if name == "emulator":
        pytest.skip("PyTorch cannot use the emulated GPU")
    torch = pytest.importorskip("torch", reason="needs PyTorch: make test-torch")
    torch.manual_seed(seed)
    torch.compiler.reset()
    return "cuda" if name == "gpu" else "cpu"


@pytest.fixture
def randn(device):
    import torch

    def make(*shape, dtype=torch.float32, grad=False):
        return torch.randn(shape, device=device).to(dtype).requires_grad_(grad)

    return make
