"""Each mistake raises a tw.Error of the right kind, whose message names the culprit."""

import pickle
import re

import numpy as np
import pytest

import tilewright as tw
from support import data


def zeros(*shape, dtype="bf16"):
    return np.zeros(shape, data.DTYPES[dtype])


A = zeros(8, 16)
B = zeros(16, 24)
BIAS = "acc + bias[n]"

# name: (positional arguments, keywords, the kind of error, what its message holds)
MISTAKES = {
    "inner sizes": ((A, zeros(17, 24)), {}, ValueError, "17"),
    "batches": ((zeros(2, 8, 16), zeros(3, 16, 24)), {}, ValueError, "3"),
    "a scalar factor": ((zeros(), B), {}, ValueError, "a"),
    "dtypes": ((A, zeros(16, 24, dtype="f16")), {}, TypeError, "f16"),
    "s32 factors": ((zeros(8, 16, dtype="s32"), zeros(16, 24, dtype="s32")), {}, TypeError, "s32"),
    "a list": (([[1.0]], B), {}, TypeError, "a"),
    "one factor": ((A,), {}, TypeError, "positional"),
    "factors by keyword": ((), {"a": A, "b": B}, TypeError, "positional"),
    "missing operand": ((A, B, BIAS), {}, TypeError, "bias"),
    "unused operand": ((A, B), {"bias": zeros(24)}, TypeError, "bias"),
    "operand's size": ((A, B, BIAS), {"bias": zeros(23)}, ValueError, "bias"),
    "number for a tensor": ((A, B, BIAS), {"bias": 1.0}, TypeError, "bias"),
    "none for a tensor": ((A, B, BIAS), {"bias": None}, TypeError, "bias"),
    "text for a scalar": ((A, B, "acc * gain"), {"gain": "2"}, TypeError, "gain"),
    "tensor for a scalar": ((A, B, "acc * gain"), {"gain": zeros(2)}, ValueError, "gain"),
    "result's shape": ((A, B), {"out": zeros(8, 25)}, ValueError, "out"),
    "result's dtype": ((A, B), {"out": zeros(8, 24), "out_dtype": "f32"}, TypeError, "out_dtype"),
    "output's shape": ((A, B, "pre[m,n] = acc; pre"), {"pre": zeros(8, 8)}, ValueError, "pre"),
    "acc2 without a pair": ((A, B, "acc * acc2"), {}, TypeError, "acc2"),
    "a pair without acc2": ((A, (B, B)), {}, TypeError, "acc2"),
    "an unequal pair": ((A, (B, zeros(16, 8)), "acc * acc2"), {}, ValueError, "shape"),
    "three Bs": ((A, (B, B, B), "acc * acc2"), {}, ValueError, "b"),
    "misspelt function": ((A, B, "gleu(acc)"), {}, ValueError, "did you mean 'gelu"),
    "chained comparison": ((A, B, "0 < acc < 1"), {}, ValueError, "chain\\w*"),
    "bytes for text": ((A, B, b"acc"), {}, TypeError, "epilogue"),
    "NUL in text": ((A, B, "acc\0 + 1"), {}, ValueError, "NUL"),
    "two epilogues": ((A, B, "acc"), {"epilogue": "acc"}, TypeError, "epilogue"),
    "unknown dtype": ((A, B), {"out_dtype": "f17"}, ValueError, "f17"),
    "unknown precision": ((A, B), {"precision": "high"}, ValueError, "tf32"),
    "negative count": ((A, B), {"max_sms": -1}, ValueError, "max_sms"),
    "huge count": ((A, B), {"threads": 2**70}, ValueError, "threads"),
    "fractional count": ((A, B), {"workspace_limit": 1.5}, TypeError, "workspace_limit"),
    "text for a flag": ((A, B), {"batch_invariant": "false"}, TypeError, "batch_invariant"),
    "compile's option": ((A, B), {"dynamic": {"m": (1, 8)}}, TypeError, "compile"),
    "misspelt schedule": ((A, B), {"schedule": "tiel=64x64"}, ValueError, "tiel"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes(backend, name):
    arguments, keywords, kind, culprit = MISTAKES[name]
    keywords = {key: backend.upload(value) for key, value in keywords.items()}
    with pytest.raises(kind, match=rf"\b{culprit}\b") as caught:
        tw.matmul(*backend.upload(arguments), **keywords)
    assert isinstance(caught.value, tw.Error)


@pytest.mark.parametrize(
    "dynamic", [{"q": (1, 2)}, {"m": 8}, {"m": (9, 8)}, {"m": (0, 0)}, {"m": (-1, 8)}, [("m", 8)]]
)
def test_wrong_ranges(backend, dynamic):
    with pytest.raises((tw.ArgumentValueError, tw.ArgumentTypeError), match="dynamic"):
        backend.call(tw.compile, A, B, dynamic=dynamic)


def test_a_read_only_output(backend):
    out = backend.upload(zeros(8, 24)).view(read_only=True)
    with pytest.raises(tw.ArgumentValueError, match="'out' is read-only"):
        tw.matmul(*backend.upload((A, B)), out=out)


def test_a_pointer_between_elements(backend):
    a = backend.upload(A, guarded=True)
    with pytest.raises(tw.ArgumentValueError, match="align"):
        tw.matmul(a.view(start=a.start + 1), backend.upload(B))


@pytest.mark.device
def test_an_operand_on_another_device(backend):
    with pytest.raises(tw.ArgumentValueError, match="bias"):
        tw.matmul(*backend.upload((A, B)), BIAS, bias=zeros(24))


def test_a_failed_allocation_is_passed_on(backend, monkeypatch):
    def refuse(*_, **__):
        raise MemoryError("the library is full")

    monkeypatch.setattr(backend.arrays, "empty", refuse)
    with pytest.raises(MemoryError, match="the library is full"):
        backend.run(A, B)


@pytest.mark.host
@pytest.mark.parametrize(
    "text",
    ["acc" + " " * 2**20, "(" * 5000 + "acc" + ")" * 5000, "acc" + "*acc+1" * 2000],
    ids=["long", "nested", "many nodes"],
)
def test_text_past_the_limits_is_refused(text):
    with pytest.raises(tw.ArgumentValueError):
        tw.matmul(A, B, text)


@pytest.mark.host
def test_too_many_operands():
    for count in (30, 300):
        operands = {f"x{i}": 1.0 for i in range(count)}
        with pytest.raises(tw.ArgumentValueError, match="operands"):
            tw.matmul(A, B, " + ".join(["acc", *operands]), **operands)


@pytest.mark.host
def test_an_error_points_at_the_column():
    with pytest.raises(tw.Error) as caught:
        tw.matmul(A, B, "acc + gleu(acc)")
    source, caret = re.search(r"^(.*acc \+ gleu.*)\n(.*\^)", str(caught.value), re.M).groups()
    assert caret.index("^") == source.index("gleu")
    assert type(pickle.loads(pickle.dumps(caught.value))) is tw.ArgumentValueError


@pytest.mark.host
@pytest.mark.parametrize(
    ("name", "strides", "cause"),
    [
        ("a", (0, 1), "is broadcast"),
        ("a", (1, 0), "is broadcast"),
        ("b", (1, 0), "is broadcast"),
        ("b2", (0, 0), "is broadcast"),
        ("b", (1, 1), "is unaligned, and overlaps itself"),
    ],
)
def test_invariant_fp8_names_the_input_that_it_cannot_take(name, strides, cause):
    factors = dict.fromkeys(("a", "b", "b2"), zeros(64, 64, dtype="e4m3"))
    factors[name] = data.strided(factors[name], strides)
    a, b, b2 = factors.values()
    problem = (a, (b, b2), "acc * acc2") if name == "b2" else (a, b)
    assert tw.explain(*problem, arch="sm_90a")
    with pytest.raises(tw.Error, match=f"'{name}' {cause}.* fp8 with batch_invariant needs"):
        tw.explain(*problem, arch="sm_90a", batch_invariant=True)
