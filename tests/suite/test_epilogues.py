"""The epilogue language, against an independent evaluation."""

import numpy as np
import pytest

import tilewright as tw
from support import data, generate

# Several to a kernel, each stored as an output of its own.
FUNCTIONS = {
    "roots": ["exp(x)", "log(x)", "sqrt(x)", "rsqrt(x)", "abs(x)", "relu(x)"],
    "curves": ["tanh(x)", "erf(x)", "sigmoid(x)", "silu(x)", "gelu(x)", "gelu_tanh(x)"],
    "choices": ["where(x, y, 2)", "minimum(x, y)", "maximum(x, y)", "clamp(x, -1, y)", "x / y"],
    "comparisons": ["x < y", "x <= y", "x > y", "x >= y", "x == y", "x != y"],
    "casts": ["f16(x)", "bf16(x)", "e4m3(x)", "e5m2(x)", "s8(x)", "s32(x)"],
}
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 1.5, 2.5, 448, 464, 1000, -1000]
SPECIAL += [127.5, -128.5, 57344, 65504, 65520, 2.0**31, -(2.0**31), 1e-3, 1e-20, 88, -87, 1e30]


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
@pytest.mark.parametrize("group", FUNCTIONS)
def test_functions(backend, rng, group, dtype):
    size = 96
    x = rng.standard_normal((size, size)) * np.geomspace(0.01, 10, size)
    y = rng.standard_normal((size, size))
    count = len(SPECIAL)
    x[:count, :count], y[:count, :count] = np.meshgrid(SPECIAL, SPECIAL)
    stores = "".join(f"o{i}[m,n] = {text}; " for i, text in enumerate(FUNCTIONS[group]))
    epilogue = f"x = xs[m,n]; y = ys[m,n]; {stores} acc + y"
    wide = np.float64 if dtype == "f64" else np.float32
    a, b = data.factors(rng, size, size, 16, "f64" if dtype == "f64" else "bf16")
    backend.check(a, b, epilogue, xs=x.astype(wide), ys=y.astype(wide), out_dtype=dtype)


def test_nan_and_saturation_by_hand(backend):
    a = np.zeros((4, 8), data.DTYPES["bf16"])
    a[:, 0] = [np.nan, 1000, -1000, 2.5]
    epilogue = "small[m,n] = e4m3(acc); whole[m,n] = s8(acc); relu(acc)"
    results = backend.run(a, np.ones((8, 16), a.dtype), epilogue)
    columns = [result[:, 0].astype(np.float64) for result in results]
    expected = [[np.nan, 1000, 0, 2.5], [np.nan, 448, -448, 2.5], [0, 127, -128, 2]]
    np.testing.assert_array_equal(columns, expected)


def test_precedence_and_comments(backend, rng):
    epilogue = "t = -acc * 2 - 1 - acc / 4 / 2;  # as in Python\n (t + 1 > 2 * 3) + - - t * 1e-1"
    backend.check(*data.factors(rng, 72, 80, 24), epilogue)


@pytest.mark.parametrize(
    ("dtype", "epilogue"),
    [
        ("bf16", "low[m,n] = acc + c[m,n]; f32(low - bf16(low))"),
        ("f16", "g = acc * (c[m,n] > 0); db[n] = sum(g); g"),
        ("f64", "top[n] = max(acc); total[] = sum(acc); tanh(acc / 30) + c[m,n]"),
    ],
    ids=["unrounded-reuse", "relu-backward", "f64"],
)
def test_stored_outputs(backend, rng, dtype, epilogue):
    a, b = data.factors(rng, 200, 176, 328, dtype)
    backend.check(a, b, epilogue, c=data.normal(rng, (200, 176)))


@pytest.mark.device
def test_a_second_b_cannot_be_swapped(backend, rng):
    a, b = data.factors(rng, 72, 80, 24)
    with pytest.raises(tw.ArgumentValueError, match="acc2"):
        backend.run(a, (b, b), "acc * acc2", schedule="swap=1")


def test_reductions_also_run_over_the_batch_dimensions_that_a_buffer_lacks(backend, rng):
    a, b = data.factors(rng, 70, 136, 24, batch=(2, 3))
    epilogue = "rows[m] = sum(acc); columns[n] = max(acc); total[] = sum(abs(acc)); acc"
    backend.check(a, b, epilogue)
    for kept in [(), (3,), (2, 1), (2, 3)]:
        shapes = {"rows": (*kept, 70), "columns": (*kept, 136), "total": kept}
        backend.check(a, b, epilogue, **{x: data.poisoned(s, "f32") for x, s in shapes.items()})


def test_reductions_ignore_what_lies_past_the_edge(backend, rng):
    a, b = data.factors(rng, 67, 136, 24)
    _, top, count = backend.check(a, b, "top[m] = max(-1 - abs(acc)); count[n] = sum(1); acc")
    assert (top <= -1).all()
    assert (count == 67).all()


def test_supplied_outputs_are_returned_in_order(backend, rng):
    a, b = backend.upload(data.factors(rng, 72, 80, 24))
    out, second = (backend.upload(data.output((72, 80))) for _ in range(2))
    results = tw.matmul(a, b, "z[m] = sum(acc); second[m,n] = -acc; acc", second=second, out=out)
    assert results[0] is out
    assert results[1].shape == (72,)
    assert results[2] is second
    assert np.array_equal(second.fetch(), -out.fetch())


def test_a_new_scalar_never_recompiles(backend, rng):
    a, b = data.factors(rng, 72, 80, 24)
    backend.check(a, b, "alpha * acc", alpha=2)
    before = tw.stats()["compiles"]
    for alpha in (0.0, 1, -0.375, np.float32(3), True):
        backend.check(a, b, "alpha * acc", alpha=alpha)
    assert tw.stats()["compiles"] == before


@pytest.mark.parametrize("trial", range(10))
def test_random_epilogues(backend, rng, trial):
    for _ in range(20 if backend.name == "cpu" else backend.pick(1, 6)):
        shape = (
            *generate.choose(rng, [(), (2,)]),
            generate.size(rng, 140),
            generate.size(rng, 140),
        )
        dtype = generate.choose(rng, ["bf16", "bf16", "f16", "f32", "f64", "e4m3"])
        a, b = data.factors(rng, *shape[-2:], 72, dtype, batch=shape[:-2])
        epilogue = generate.epilogue(rng)
        out_dtype = generate.choose(rng, [None, "f32"])
        backend.check(
            a, b, epilogue, out_dtype=out_dtype, **generate.operands(rng, epilogue, shape)
        )


def test_sixteen_operands(backend, rng):
    shapes = {"m": (72,), "n": (80,), "m,n": (72, 80)}
    indices = [list(shapes)[i % 3] for i in range(16)]
    epilogue = "acc" + "".join(f" + x{i}[{index}]" for i, index in enumerate(indices))
    operands = {f"x{i}": data.normal(rng, shapes[index]) for i, index in enumerate(indices)}
    backend.check(*data.factors(rng, 72, 80, 24), epilogue, **operands)


def test_a_long_epilogue(backend, rng):
    steps = "".join(f"t{i + 1} = t{i} * 0.75 + abs(t{i} - {i}) * 0.125; " for i in range(60))
    backend.check(*data.factors(rng, 200, 176, 24), f"t0 = acc; {steps} t60")
