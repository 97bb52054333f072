"""Checks a result against f64, element by element, before it is timed."""

import math
from typing import Any

from bench.problem import INTEGER_DEVIATION, Machine, Operands, Problem

# dtype: (relative spacing, smallest spacing, saturation)
_FORMATS = {
    "float64": (2.0**-52, 0.0, math.inf),
    "float32": (2.0**-23, 0.0, math.inf),
    "float16": (2.0**-10, 2.0**-24, math.inf),
    "bfloat16": (2.0**-7, 0.0, math.inf),
    "float8_e4m3fn": (2.0**-3, 2.0**-9, 448.0),
    "float8_e5m2": (2.0**-2, 2.0**-16, 57344.0),
    "int8": (0.0, 1.0, 127.0),
    "int32": (0.0, 0.5, 2.0**31 - 1),
}
MIDWAY_ROUNDINGS = 2  # last places of the largest result


class WrongResultError(Exception):
    pass


def sum_error(problem: Problem) -> float:
    """Bound the accumulator's error, for normal inputs. One lost block of K is well above it."""
    row = problem.row
    deviation = math.sqrt(row.k)
    if row.dtype == "s8":
        is_exact = not row.epilogue and row.out == "s32"
        return 0.0 if is_exact else 2.0**-20 * deviation * INTEGER_DEVIATION**2
    relative = (row.k + 64) * (2.0**-52 if row.dtype == "f64" else 2.0**-23)
    if problem.options.get("precision") == "tf32":
        relative += 2.0**-6
    if row.dtype in ("e4m3", "e5m2"):
        relative += 2.0**-2 if problem.options.get("fast_accum") else 2.0**-7
    return relative * deviation


class Reference:
    """The f64 results of one set of operands, and how far the accumulator's error moves them."""

    def __init__(self, machine: Machine, problem: Problem, operands: Operands) -> None:
        self._machine = machine
        self._problem = problem
        a = machine.widen(operands.a)
        factors = operands.b if problem.epilogue.has_acc2 else (operands.b,)
        products = {x: a @ machine.widen(b) for x, b in zip(("acc", "acc2"), factors, strict=False)}
        known = products | {
            name: value if isinstance(value, float) else machine.widen(value)
            for name, value in operands.named.items()
        }
        self._values = problem.epilogue.run(machine.functions, known)
        error = sum_error(problem)
        self._slack: list[Any] = [0.0 if problem.row.epilogue else error] * len(self._values)
        for name in products if problem.row.epilogue else ():
            # Equal shifts would cancel in a sum of squares, so a reduction also gets outward ones.
            away = error * (2.0 * (known[name] >= 0) - 1)
            reduces = any(axes != "mn" for axes in problem.epilogue.stored.values())
            for shift in (-error, error, *[away] * reduces):
                moved = problem.epilogue.run(machine.functions, known | {name: known[name] + shift})
                for index, value in enumerate(self._values):
                    self._slack[index] = self._slack[index] + abs(moved[index] - value)

    def _approximation(self, name: str) -> float:
        """Return what the epilogue's functions and sums may lose, over a typical result."""
        row = self._problem.row
        if not row.epilogue:
            return 0.0
        if row.dtype == "f64" and row.out == "f64":
            return 2.0**-44
        if self._problem.epilogue.stored.get(name, "mn") != "mn":
            return 2.0**-12
        return 2.0**-19 if row.out == "f32" else 2.0**-15

    def check(self, results: tuple[Any, ...], rounds_midway: bool = False) -> None:
        """Raise WrongResultError unless every element of every result is close.

        A peer `rounds_midway`: between its kernels, and perhaps its partial sums too.
        """
        names = ("the result", *self._problem.epilogue.stored)
        for name, result, exact, slack in zip(
            names, results, self._values, self._slack, strict=True
        ):
            spacing, smallest, limit = _FORMATS[str(result.dtype).rpartition(".")[2]]
            expected = exact if math.isinf(limit) else exact.clip(-limit, limit)
            size = abs(expected)
            floor = smallest + self._approximation(name) * float(size.mean())
            if rounds_midway:
                floor += MIDWAY_ROUNDINGS * spacing * float(size.max())
            actual = self._machine.widen(result)
            wrong = ~(abs(actual - expected) <= spacing * size + slack + floor)
            count = int(wrong.sum())
            if count:
                first = int((wrong.reshape(-1) * 1).argmax())
                row, column = divmod(first, result.shape[-1] if result.shape else 1)
                raise WrongResultError(
                    f"{count} of {math.prod(result.shape)} elements of {name} are wrong; at row "
                    f"{row}, column {column}, {float(actual.reshape(-1)[first]):.6g} should be "
                    f"{float(expected.reshape(-1)[first]):.6g}"
                )


def require_near(name: str, actual: Any, expected: Any, tolerance: float) -> None:
    """For PyTorch's tensors, by the norm of their difference."""
    error = (actual.float() - expected.float()).norm() / expected.float().norm()
    if not error < tolerance:
        raise WrongResultError(f"{name} is off by {error:.3g}")
