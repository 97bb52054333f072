"""Each function's worst error. TILEWRIGHT_ACCURACY_REPORT names a file for a table of them."""

import os
from pathlib import Path

import numpy as np

from support import data, intervals

TINY = 2.0**-149
HUGE = 3e38
# Where each has a finite value in f32.
DOMAINS = {
    "exp": (-HUGE, 88.7),
    "log": (TINY, HUGE),
    "sqrt": (TINY, HUGE),
    "rsqrt": (TINY, HUGE),
    **dict.fromkeys(["tanh", "erf", "sigmoid", "silu", "gelu", "gelu_tanh"], (-HUGE, HUGE)),
}
# These outgrow x, until f32 cannot hold them to 2^-20 max(1, |x|). Their error counts relative to
# the result, which is still far within a last place of 16 bits.
UNBOUNDED = ("exp", "log", "rsqrt")
NARROW_BOUND = 2.0**-20
IN_A_KERNEL = 5
COLUMNS = 256


def grid(rng, name, rows):
    low, high = DOMAINS[name]
    quarter = rows * COLUMNS // 4
    parts = [
        np.linspace(max(low, -12), 12, 2 * quarter),
        np.linspace(max(low, -110), min(high, 110), quarter),
        np.geomspace(TINY, HUGE, quarter) * (rng.choice([-1, 1], quarter) if low < 0 else 1),
    ]
    return np.clip(np.concatenate(parts), low, high).astype(np.float32).reshape(rows, COLUMNS)


def evaluate(backend, expressions, out_dtype, operands):
    rows = len(operands["x0"])
    a, b = (np.zeros(shape, data.DTYPES["bf16"]) for shape in ((rows, 8), (8, COLUMNS)))
    stores = "".join(f"y{i}[m,n] = {text}; " for i, text in enumerate(expressions))
    results = backend.run(a, b, f"{stores}acc", out_dtype=out_dtype, **operands)
    return [result.astype(np.float64) for result in results[1:]]


def worst_errors(backend, rng, names):
    """For each function: units in f32's last place, and the share of NARROW_BOUND."""
    xs = [grid(rng, name, backend.pick(128, 2048)) for name in names]
    with np.errstate(all="ignore"):
        truths = [intervals.exact(name, x) for name, x in zip(names, xs, strict=True)]
    calls = [f"{name}(x{i}[m,n])" for i, name in enumerate(names)]
    operands = {f"x{i}": x for i, x in enumerate(xs)}
    wide = evaluate(backend, calls, "f32", operands)
    # The kernel itself subtracts the true value, so bf16 rounds only what is left: the error.
    operands |= {f"true{i}": truth.astype(np.float32) for i, truth in enumerate(truths)}
    differences = [f"{call} - true{i}[m,n]" for i, call in enumerate(calls)]
    narrow = evaluate(backend, differences, "bf16", operands)

    for i, (name, x, truth) in enumerate(zip(names, xs, truths, strict=True)):
        nearest = operands[f"true{i}"]
        units = np.abs(wide[i] - truth) / np.spacing(np.abs(nearest))
        bound = NARROW_BOUND * np.maximum(1, np.abs(x, dtype=np.float64))
        if name in UNBOUNDED:
            bound *= np.maximum(1, np.abs(truth))
        yield name, (units.max(), (np.abs(narrow[i] + (nearest - truth)) / bound).max())


def test_each_functions_worst_error(backend, rng):
    names = list(DOMAINS)
    errors = {}
    for start in range(0, len(names), IN_A_KERNEL):
        errors.update(worst_errors(backend, rng, names[start : start + IN_A_KERNEL]))
    lines = [
        "| Function | f32 output, in units of the last place | "
        "16- or 8-bit output, in units of 2^-20 * max(1, \\|x\\|) |",
        "|---|---|---|",
        *(f"| `{name}` | {wide:.2f} | {narrow:.2f} |" for name, (wide, narrow) in errors.items()),
    ]
    table = "\n".join(lines) + "\n"
    if path := os.environ.get("TILEWRIGHT_ACCURACY_REPORT"):
        Path(path).write_text(table)
    assert all(error <= 1 for pair in errors.values() for error in pair), table
