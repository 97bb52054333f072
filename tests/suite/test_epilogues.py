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


RECIPES = {
    "bias-gelu": ("bf16", "gelu(acc + bias[n])"),
    "saved-input": ("bf16", "pre[m,n] = acc + bias[n]; gelu(pre)"),
    "unrounded-reuse": ("bf16", "low[m,n] = acc; f32(low - bf16(low))"),
    "rms-norm": ("bf16", "y = acc + c[m,n]; ss[m] = sum(y * y); y"),
    "bias-gradient": ("f16", "g = acc * (c[m,n] > 0); db[n] = sum(g); g"),
    "swiglu": ("bf16", "silu(acc) * acc2"),
    "fp8": ("e4m3", "y = acc * sa[m] * bias[n]; amax[] = max(abs(y)); e4m3(y / scale)"),
    "dequantise": ("s8", "bf16(acc * sa[m] * bias[n])"),
    "f64": ("f64", "top[n] = max(acc); total[] = sum(acc); tanh(acc / 30) + c[m,n]"),
}


def recipe_arguments(rng, name, m, n, k, batch=()):
    dtype, epilogue = RECIPES[name]
    a, b = data.factors(rng, m, n, k, dtype, batch=batch)
    if "acc2" in epilogue:
        b = (b, data.factors(rng, m, n, k, dtype, batch=batch)[1])
    available = {
        "bias[n]": data.normal(rng, (n,), "f32"),
        "sa[m]": data.normal(rng, (*batch, m), "f32"),
        "c[m,n]": data.laid_out(data.normal(rng, (*batch, m, n)), multiple=8),
        "scale": np.array([0.25], np.float32),
    }
    used = {key.partition("[")[0]: value for key, value in available.items() if key in epilogue}
    return (a, b, epilogue), used


@pytest.mark.parametrize("name", RECIPES)
def test_recipes(backend, rng, name):
    arguments, operands = recipe_arguments(rng, name, 200, 176, 328)
    backend.check(*arguments, **operands)


@pytest.mark.device
@pytest.mark.parametrize(
    "schedule", ["tile=128x64", "tile=64x64,teams=2", "tile=64x48,swap=1", "kernel=portable"]
)
@pytest.mark.parametrize("name", ["rms-norm", "swiglu", "fp8"])
def test_recipes_with_batches_and_splits(backend, rng, name, schedule):
    arguments, operands = recipe_arguments(rng, name, 136, 144, 1040, batch=(2,))
    if name == "swiglu" and "swap=1" in schedule:
        with pytest.raises(tw.ArgumentValueError, match="acc2"):
            backend.run(*arguments, schedule=schedule)
        return
    for split in ("none", "stream-k", "3"):
        backend.check(*arguments, schedule=f"{schedule},split={split}", **operands)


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
