"""Seeded generators of sizes, strides, schedules and epilogues."""

import numpy as np

from support import data

# Each keeps finite arguments finite and of a like size.
_UNARY = [
    "-({})",
    "abs({})",
    "relu({})",
    "tanh({})",
    "erf({})",
    "sigmoid({})",
    "silu({})",
    "gelu({})",
    "gelu_tanh({})",
    "exp(clamp({}, -3, 2))",
    "log(abs({}) + 1)",
    "sqrt(abs({}) + 0.5)",
    "rsqrt(abs({}) + 0.5)",
    "bf16({})",
    "e4m3({})",
    "s8({})",
    "scale_or_zero(beta, {})",
]
_BINARY = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} / (abs({}) + 1))",
    "minimum({}, {})",
    "maximum({}, {})",
    "({} < {})",
    "({} >= {})",
]
REDUCTIONS = ["sum", "max", "min", "logsumexp"]
_TERNARY = ["where({} > 0, {}, {})", "({} * {} + {})"]
_LEAVES = ["acc * 0.125", "acc * 0.125", "alpha", "row[m]", "col[n]", "c[m,n]", "0.75", "2"]
_LEAVES += ["(n - m) / 64"]


def choose(rng, options):
    return options[rng.integers(len(options))]


def size(rng, limit):
    """Often at or beside a tile's edge, and often tiny."""
    near_edge = choose(rng, [8, 16, 64, 128, 192, 256]) * rng.integers(1, 4) + rng.integers(-1, 2)
    options = [near_edge, near_edge, rng.integers(1, 10), rng.integers(1, limit + 1)]
    return int(min(limit, choose(rng, options)))


def restrided(rng, values, is_output=False):
    """A copy with its axes in any order, each perhaps padded, stepped, reversed or broadcast."""
    strides = [0] * values.ndim
    stride = choose(rng, [1, 1, 1, 2, 3])
    for axis in rng.permutation(values.ndim):
        strides[axis] = stride * choose(rng, [1, 1, 1, -1] if is_output else [1, 1, 1, 1, -1, 0])
        stride = stride * max(1, values.shape[axis]) + choose(rng, [0, 0, 1, 8])
        if values.shape[axis] == 1:
            strides[axis] = int(rng.integers(-1000, 1000))
    return data.strided(values, strides, offset=choose(rng, [0, 0, 1, 3, 8]))


def schedule(rng, out_dtype):
    """It need not be legal: registers and shared memory may run out."""
    is_16_bit = data.DTYPES[out_dtype].itemsize == 2
    settings = {
        "tile": f"{choose(rng, [64, 128, 192, 256])}x{8 * rng.integers(1, 33)}",
        "cluster": choose(rng, ["1", "2x1", "1x2"]),
        "store": choose(rng, ["smem", "direct", "stmatrix"][: 2 + is_16_bit]),
        "teams": choose(rng, [1, 2]),
        "swap": choose(rng, [0, 1]),
        "stages": choose(rng, [2, 3, 4]),
    }
    kept = [key for key in settings if key == "tile" or rng.random() < 0.6]
    return ",".join(f"{key}={settings[key]}" for key in kept)


def _expression(rng, leaves, depth):
    if depth == 0:
        return f"({choose(rng, leaves)})"
    form = choose(rng, choose(rng, [_UNARY, _BINARY, _BINARY, _TERNARY]))
    depths = [depth - 1, *rng.integers(0, depth, form.count("{}") - 1)]
    return form.format(*(_expression(rng, leaves, each) for each in depths))


def epilogue(rng):
    """A temporary, which may be stored, perhaps a reduction, and a result that reads acc."""
    target = choose(rng, ["t", "t[m,n]"])
    statements = [f"{target} = acc * 0.125 + {_expression(rng, _LEAVES, 2)}"]
    leaves = [*_LEAVES, "t"]
    if rng.random() < 0.5:
        reduction = f"r[{choose(rng, ['m', 'n', ''])}] = {choose(rng, REDUCTIONS)}"
        statements.append(f"{reduction}(t * {_expression(rng, leaves, 1)})")
    return "; ".join([*statements, f"t + {_expression(rng, leaves, 3)}"])


def operands(rng, text, shape):
    """What an epilogue from above needs, in assorted dtypes."""
    *_, m, n = shape
    found = {}
    for name, own_shape in {"row[m]": (m,), "col[n]": (n,), "c[m,n]": shape}.items():
        if name in text:
            values = data.normal(rng, own_shape, choose(rng, ["f32", "bf16", "f16"]))
            found[name.partition("[")[0]] = data.laid_out(values, multiple=8)
    if "alpha" in text:
        found["alpha"] = np.array([rng.normal()], np.float32)
    if "beta" in text:
        found["beta"] = choose(rng, [0.0, 1.5])
    return found
