"""NumPy arrays, keywords, and other producers of DLPack."""

import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import data, generate, reference

pytestmark = pytest.mark.host

ONES = np.ones((4, 4), np.float32)


@pytest.mark.parametrize("dtype", data.INPUT_DTYPES)
def test_every_dtype_with_any_strides(rng, dtype):
    for _ in range(10):
        a, b = (generate.restrided(rng, x) for x in data.factors(rng, 9, 7, 5, dtype, batch=(2,)))
        a.flags.writeable = False
        result = tw.matmul(a, b)
        assert type(result) is np.ndarray
        assert result.flags.c_contiguous
        reference.assert_matches(result, a, b)


@pytest.mark.parametrize("spelling", ["f16", "float16", np.float16, np.dtype("f2")])
def test_spellings_of_a_dtype(spelling):
    assert tw.matmul(ONES, ONES, out_dtype=spelling).dtype == np.float16


@pytest.mark.parametrize(
    ("a", "kind", "message"),
    [
        (ONES.astype(ONES.dtype.newbyteorder()), TypeError, "'a'.*byte order"),
        (ONES.astype(np.int64), TypeError, "'a' is s64"),
        (ONES.astype(np.complex64), TypeError, "'a'.*complex64"),
        (np.zeros((4, 4), "f4, u1")["f0"], ValueError, "'a' has a stride of"),
    ],
)
def test_arrays_that_cannot_be_read(a, kind, message):
    with pytest.raises(kind, match=message) as caught:
        tw.matmul(a, ONES)
    assert isinstance(caught.value, tw.Error)


@pytest.mark.parametrize("name", ["a", "b", "c", "gain", "out"])
def test_a_masked_array_is_refused(name):
    arrays = {"a": ONES, "b": ONES, "c": ONES, "gain": np.ones(1, "f4"), "out": ONES.copy()}
    arrays[name] = np.ma.masked_array(arrays[name], mask=True)
    with pytest.raises(tw.ArgumentTypeError, match=f"'{name}'.*masked.*filled"):
        tw.matmul(arrays.pop("a"), arrays.pop("b"), "gain * acc + c[m,n]", **arrays)


def test_a_read_only_output():
    with pytest.raises(tw.ArgumentValueError, match="'out' is read-only"):
        tw.matmul(ONES, ONES, out=np.frombuffer(bytes(64), np.float32).reshape(4, 4))


def test_a_name_in_the_epilogue_wins_over_an_option():
    text = "acc * threads + out[n] + a + epilogue"
    result = tw.matmul(ONES, ONES, text, threads=2.5, out=ONES[0], a=10, epilogue=100)
    assert (result == 121).all()
    assert (ONES == 1).all()


def test_the_epilogue_by_keyword_and_options_left_as_none():
    result = tw.matmul(ONES, ONES, gain=2, epilogue="acc * gain", out=None, schedule=None)
    assert (result == 8).all()


def test_a_compiled_call_takes_no_options():
    with pytest.raises(tw.ArgumentTypeError, match=r"threads.*compile"):
        tw.compile(ONES, ONES)(ONES, ONES, threads=1)


def test_no_reference_is_leaked():
    a, out, pre = (ONES.copy() for _ in range(3))
    epilogue = "pre[m,n] = acc + c[m,n]; pre"
    watched = (a, out, pre, epilogue, a.dtype)
    tw.matmul(a, a, epilogue, c=a)
    before = list(map(sys.getrefcount, watched))
    for _ in range(20):
        tw.matmul(a, a, epilogue, c=a, out=out, pre=pre)
        tw.compile(a, a, epilogue, c=a)(a, a, c=a, out=out)
        with pytest.raises(tw.Error):
            tw.matmul(a, a, epilogue, c=a, pre=pre, out=a)
    after = list(map(sys.getrefcount, watched))
    assert after[:-1] == before[:-1]
    assert abs(after[-1] - before[-1]) < 10


class OldProducer:
    """From before DLPack 1.0, and with no namespace."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_a_producer_that_cannot_allocate_needs_out():
    a = OldProducer(ONES.copy())
    before = sys.getrefcount(a.array)
    assert (tw.matmul(a, a, out=np.empty_like(ONES)) == 4).all()
    after = sys.getrefcount(a.array)
    assert after == before
    with pytest.raises(tw.ArgumentTypeError, match="OldProducer"):
        tw.matmul(a, a)


def test_the_manuals_example_runs():
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert (names["pre"] == 256).all()
    assert (names["h"] == 256 * 256).all()


def test_a_view_from_broadcast_arrays_is_not_an_output():
    """NumPy only warns of a write to one, and marks it with a flag of its own."""
    a = np.ones((1, 4), np.float32)
    out, _ = np.broadcast_arrays(np.zeros(1, np.float32), np.zeros((1, 1), np.float32))
    with pytest.raises(tw.ArgumentValueError, match="read-only"):
        tw.matmul(a, a.T, out=out)
