"""Every kind of call fits on a thread with the stack that the docs ask for, Python's frames too."""

import os

import pytest

from support import kernels
from support.backend import output_of

pytestmark = pytest.mark.skipif(
    "LD_PRELOAD" in os.environ, reason="a sanitizer's frames are larger"
)

# A process of its own, so that the driver, the compiler and the caches are all cold.
START = """
import threading
from concurrent.futures import ThreadPoolExecutor
import pytest
threading.stack_size(64 << 10)
thread = ThreadPoolExecutor(1)
a, b = data.factors(rng, 24, 40, 64, "f32", values=data.integers)
there = backend.upload((a, b))

def on_thread(function, *arguments, **keywords):
    return thread.submit(function, *arguments, **keywords).result()
"""
CASES = {
    "nested calls": """
for depth in (16, 17, 127):
    text = "abs(" * depth + "acc" + ")" * depth
    assert np.array_equal(on_thread(tw.matmul, *there, text).fetch(), abs(a @ b))
""",
    "mistakes at any depth": """
for depth in (16, 127, 200):
    with pytest.raises(tw.ArgumentValueError, match="expected a number|nested too deeply"):
        on_thread(tw.matmul, *there, "1 < 1 + 1 * -abs(" * depth)
""",
    "every path of a product": """
for dtype, m, layout in (("f64", 1, "nn"), ("bf16", 1, "nt"), ("e4m3", 200, "tn")):
    a, b = data.factors(rng, m, 300, 300, dtype, layout, values=data.integers)
    text = "r[m] = max(gelu(acc)); acc"
    result, _ = on_thread(tw.matmul, *backend.upload((a, b)), text, out_dtype="f64")
    assert np.array_equal(result.fetch(), a.astype("f8") @ b.astype("f8"))
""",
    "a set": """
kernels = on_thread(tw.compile, *there, dynamic={"m": (1, 64)}, max_kernels=2)
assert np.array_equal(on_thread(kernels, *there).fetch(), a @ b)
assert on_thread(tw.explain, *there)
""",
    "tuning": """
result = on_thread(tw.tune, *there, schedule="kernel=portable,tile=32x16,swap=0,split=none")
assert result["raced"] > 1 if backend.on_gpu else result is None
""",
}


@pytest.mark.unforced
@pytest.mark.parametrize("case", CASES)
def test_64_kib_are_enough(backend, tmp_path, case):
    code = START + CASES[case] + "print('done')"
    assert output_of(backend.start_python(code, TILEWRIGHT_CACHE_DIR=tmp_path)) == "done\n"


@pytest.mark.host
def test_the_real_compiler_has_a_stack_of_its_own(backend, tmp_path):
    kernels.nvrtc()
    code = """
text = "tanh(" * 127 + "acc" + ")" * 127
print(on_thread(tw.explain, *there, text, arch="sm_90a", format="cubin")[1:4])
"""
    process = backend.start_python(START + code, TILEWRIGHT_CACHE_DIR=tmp_path)
    assert output_of(process) == "b'ELF'\n"
