"""When a driver or NVRTC call fails, the library says so, leaks nothing, and works afterwards."""

import ctypes
import json
import os
import subprocess
import zlib
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
import standin

import tilewright as tw
from support import data
from support.backend import Backend
from support.command import command

BUILD = Path(tw.__file__).parents[2]
COMMAND = BUILD / "tilewright"
SPLIT = "tile=64x64,split=2"


def run_command(**settings):
    words = f"run -m 64 -n 64 -k 512 --dtype bf16 --device cuda --schedule {SPLIT}".split()
    settings = {f"TILEWRIGHT_EMULATOR_{name}": value for name, value in settings.items()}
    environment = {**os.environ, **settings}
    result = subprocess.run([COMMAND, *words], env=environment, capture_output=True, text=True)
    lines = result.stderr.splitlines()
    return result.returncode, "\n".join(line for line in lines if not line.startswith("emulator:"))


@pytest.mark.parametrize(
    "call",
    [
        "cuInit",
        "cuDeviceGetCount",
        "cuDeviceGetAttribute",
        "cuDevicePrimaryCtxRetain",
        "cuCtxGetId",
        "cuMemAlloc",
        "cuMemcpyHtoD",
        "cuLaunchKernelEx",
        "cuMemcpyDtoH",
    ],
)
def test_the_command_fails_with_the_drivers_words(call):
    status, message = run_command(FAIL=call)
    assert status == 1
    assert call in message
    assert "Sanitizer" not in message


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"DRIVER": "11080"}, "driver"), ({"ARCH": "75"}, "75")],
)
def test_an_unfit_machine_is_explained(settings, words):
    status, message = run_command(**settings)
    assert status == 1
    assert words in message


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        ("nvrtcCreateProgram", tw.CudaError),
        ("nvrtcCompileProgram:6", tw.CudaError),
        ("nvrtcCompileProgram:1", tw.OutOfMemoryError),
        ("nvrtcGetCUBIN", tw.CudaError),
        ("cuModuleLoadData", tw.CudaError),
        ("cuModuleLoadData:2", tw.OutOfMemoryError),
        ("cuModuleGetFunction", tw.CudaError),
        ("cuFuncSetAttribute", tw.CudaError),
        ("cuFuncLoad", tw.CudaError),
        ("cuTensorMapEncodeTiled", tw.CudaError),
        ("cuLaunchKernelEx", tw.CudaError),
    ],
)
def test_a_failed_call_can_be_repeated(failure, kind, monkeypatch):
    allocations = standin.cuda.emulator_allocation_count()
    backend = Backend("emulator")
    a, b = data.factors(np.random.default_rng(0), 64, 64, 512)
    # A kernel that this process has not seen.
    epilogue = f"acc + {zlib.crc32(failure.encode()) / 2**32}"
    standin.check(standin.cuda.cuCtxSetCurrent(None))

    monkeypatch.setenv("TILEWRIGHT_EMULATOR_FAIL", failure)
    with pytest.raises(kind):
        backend.run(a, b, epilogue, schedule=SPLIT)
    monkeypatch.delenv("TILEWRIGHT_EMULATOR_FAIL")
    backend.check(a, b, epilogue, schedule=SPLIT)

    backend.close()
    assert standin.cuda.emulator_allocation_count() == allocations
    assert standin.current_context() is None


# ---- Only a C call takes its workspace from the driver ----

TW_F32, TW_F16 = 2, 3
TW_CUDA_0 = 1
TW_ERROR_MEMORY, TW_ERROR_CUDA = 5, 6


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("device", c_int32),
    )


# Only the first fields of these two: the rest are zero.
class Call(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("tensors", POINTER(Tensor) * 3), ("rest", c_size_t * 10))


class Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("schedule", c_char_p), ("rest", c_size_t * 14))


def matmul_in_c(*buffers):
    call = Call(ctypes.sizeof(Call))
    for i, (buffer, dtype) in enumerate(zip(buffers, (TW_F16, TW_F16, TW_F32), strict=True)):
        shape = (c_int64 * 2)(*buffer.like.shape)
        call.tensors[i] = ctypes.pointer(Tensor(buffer.pointer, dtype, 2, shape, None, TW_CUDA_0))
    options = Options(ctypes.sizeof(Options), SPLIT.encode())
    return ctypes.CDLL(BUILD / "libtilewright.so").tw_matmul(byref(call), byref(options), None)


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        ("cuMemPoolCreate", TW_ERROR_CUDA),
        ("cuMemAllocFromPoolAsync:2", TW_ERROR_MEMORY),
        ("cuLaunchKernelEx", TW_ERROR_CUDA),
    ],
)
def test_a_borrowed_workspace_is_returned(failure, status, monkeypatch):
    context = c_void_p()  # which has no pool and no modules yet
    standin.check(standin.cuda.cuCtxCreate_v2(byref(context), 0, 0))
    ones = np.ones((64, 512), np.float16)
    buffers = [standin.Buffer(x) for x in (ones, ones.T, np.zeros((64, 64), np.float32))]
    allocations = standin.cuda.emulator_allocation_count()

    monkeypatch.setenv("TILEWRIGHT_EMULATOR_FAIL", failure)
    assert matmul_in_c(*buffers) == status
    monkeypatch.delenv("TILEWRIGHT_EMULATOR_FAIL")
    assert matmul_in_c(*buffers) == 0

    assert (buffers[2].get() == 512).all()
    assert standin.cuda.emulator_allocation_count() == allocations
    standin.check(standin.cuda.cuCtxDestroy_v2(context))


def test_the_planner_reads_the_memorys_speed_from_the_device():
    def predicted_us(*target, bits=5120):
        words = ["explain", "--json", "-m", 1, "-n", 16384, "-k", 16384, "--layout", "nt", *target]
        settings = {"TILEWRIGHT_EMULATOR_MEMORY_BITS": str(bits), "TILEWRIGHT_EMULATOR_SMS": "132"}
        return json.loads(command(*words, settings=settings).stdout)["predicted_us"]

    typical = predicted_us("--arch", "sm_90a")
    assert predicted_us("--device", "cuda") == typical
    assert predicted_us("--device", "cuda", bits=0) == typical
    assert predicted_us("--device", "cuda", bits=2560) == pytest.approx(2 * typical, rel=0.1)
