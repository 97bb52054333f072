"""Chooses the back end on which the suite runs: --backend cpu, emulator or gpu."""

import gc
import os
import shutil
import tempfile
import zlib

# Before NumPy loads: the workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest

from support.backend import Backend
from support.forced_run import ForcedRun

BACKENDS_BY_MARK = {"host": ("cpu",), "device": ("emulator", "gpu"), "real_gpu": ("gpu",)}
# Few enough that small problems take several waves.
EMULATED_SMS = "6"
KERNELS = {
    "hopper": "kernel=hopper,tile=128x32,swap=0",
    "swapped": "kernel=hopper,tile=64x16,swap=1",
    "portable": "kernel=portable,tile=32x32,swap=0",
}
# These start first, so that no worker is left alone with a long test at the end.
SLOW_FILES = (
    "test_soak",
    "test_torch_",
    "test_limits",
    "test_tune",
    "test_accuracy",
    "test_export",
)


def pytest_addoption(parser):
    parser.addoption("--backend", choices=("cpu", "emulator", "gpu"), default="cpu")
    parser.addoption("--kernel", choices=("portable",), help="force it on every call")
    parser.addoption(
        "--shard", default="0/1", metavar="I/N", help="run every Nth test from the Ith"
    )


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
    # Otherwise each worker starts a compiling process for every core.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    if kernel := config.getoption("--kernel"):
        config.pluginmanager.register(ForcedRun(config, kernel))


@pytest.hookimpl(trylast=True)  # so that shards divide what -k and -m have left
def pytest_collection_modifyitems(config, items):
    name = config.getoption("--backend")

    def applies(item):
        marks = (mark.name for mark in item.iter_markers())
        return all(name in BACKENDS_BY_MARK.get(mark, (name,)) for mark in marks)

    shard, shards = map(int, config.getoption("--shard").split("/"))
    kept = list(filter(applies, items))[shard::shards]
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    kept.sort(key=lambda item: not item.path.name.startswith(SLOW_FILES))
    # JAX leaves a thread that polls its streams, which would ruin a later test's capture.
    items[:] = sorted(kept, key=lambda item: "jnp" in item.fixturenames)


def pytest_generate_tests(metafunc):
    """A test that takes `each_kernel` gets a schedule for each form of main loop, in turn."""
    if "each_kernel" in metafunc.fixturenames:
        on_cpu = metafunc.config.getoption("--backend") == "cpu"
        names = ["hopper"] if on_cpu else list(KERNELS)
        metafunc.parametrize("each_kernel", [KERNELS[name] for name in names], ids=names)


def pytest_runtest_setup(item):
    # Collecting an earlier test's garbage may free GPU memory, which would ruin a capture.
    if item.get_closest_marker("real_gpu"):
        gc.collect()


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
