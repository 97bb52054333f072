"""An independent evaluation of a product and its epilogue, with a bound on every element."""

import ast
import math
import re

import numpy as np

from support import intervals as iv
from support.data import DTYPES, NAMES
from support.intervals import Interval

_DEFAULT_RESULT = {"e4m3": "bf16", "e5m2": "bf16", "s8": "s32"}
_STATEMENT = re.compile(r"\s*(\w+)\s*(?:\[([mn, ]*)(?:/\s*(\d+)\s*)?\])?\s*=(?!=)(.*)", re.DOTALL)
_OPERATORS = {
    ast.Add: iv.add,
    ast.Sub: lambda x, y: iv.add(x, iv.negate(y)),
    ast.Mult: iv.multiply,
    ast.Div: iv.divide,
}
_COMPARISONS = {
    ast.Lt: iv.less,
    ast.LtE: iv.less_or_equal,
    ast.Gt: lambda x, y: iv.less(y, x),
    ast.GtE: lambda x, y: iv.less_or_equal(y, x),
    ast.Eq: iv.equal,
    ast.NotEq: iv.unequal,
}


def _sum_error(count, dtype):
    """Relative to the sum of magnitudes, for terms of either sign, added in any order.

    Rounding errors grow as the root of the count. So does the bias of tensor cores, which truncate,
    because the partial sums do. The worst case, linear in the count, would hide real faults.
    """
    return (2 * math.sqrt(count) + 4) * iv.epsilon(dtype)


def product(a, b, on_gpu=False, precision=None, fast_accum=False, dtype=None):
    """The interval in which the accumulator lies. Give `dtype` if scales have been applied."""
    dtype = dtype or NAMES[a.dtype]
    a = a.astype(np.float64)
    b = b.astype(np.float64)
    exact = a @ b
    if dtype == "s8":
        return Interval.around(exact)
    magnitude = np.abs(a) @ np.abs(b)
    k = a.shape[-1]
    relative = _sum_error(k, "f64" if dtype == "f64" else "f32")
    if on_gpu and dtype == "f32" and precision == "tf32":
        relative += 2.0**-9
    if on_gpu and dtype in ("e4m3", "e5m2"):  # Hopper keeps about 14 bits between promotions
        relative += 2.0**-10 + (math.sqrt(k) * 2.0**-13 if fast_accum else 0)
    are_small_integers = all(np.all((x == np.rint(x)) & (np.abs(x) < 16)) for x in (a, b))
    if are_small_integers and dtype not in ("e4m3", "e5m2"):
        relative = 0.0
    return Interval.around(exact, relative * magnitude)


def _parse(text):
    return ast.parse(f"({text})", mode="eval").body


def _called(node):
    return node.func.id if isinstance(node, ast.Call) else None


class Statement:
    """`indices` is None for a temporary, and the main result is called "out"."""

    def __init__(self, text):
        match = _STATEMENT.fullmatch(text)
        self.name, indices, block, expression = match.groups() if match else ("out", "m,n", 1, text)
        self.block = int(block or 1)
        self.indices = None if indices is None else re.sub("[, ]", "", indices)
        self.node = _parse(expression)
        self.cast = _called(self.node) if _called(self.node) in DTYPES else None


def parse(epilogue):
    text = re.sub("#.*", "", epilogue or "acc")
    return [Statement(part) for part in re.split("[;\n]", text) if part.strip()]


def outputs_of(statements):
    """In the order of the results. The main one, if there is one, comes first."""
    stored = [s for s in statements if s.indices is not None]
    return sorted(stored, key=lambda s: s.name != "out")


def stored_names(epilogue):
    return [s.name for s in outputs_of(parse(epilogue)) if s.name != "out"]


def reduction_of(statement):
    return _called(statement.node.args[0] if statement.cast else statement.node)


def _logsumexp(x, axes):
    return np.logaddexp.reduce(x, axes, initial=-np.inf)


def _argmax(terms, axis):
    """From the first term that may be the first of the greatest, to the last. NaN is greatest."""
    low, high = (np.moveaxis(x, axis, -1) for x in terms)
    if low.shape[-1] == 0:
        return Interval.around(np.full(low.shape[:-1], -1.0))
    before = np.maximum.accumulate(low, -1)
    may_win = high >= before[..., -1:]
    may_win[..., 1:] &= high[..., 1:] > before[..., :-1]
    ends = may_win.argmax(-1), low.shape[-1] - 1 - may_win[..., ::-1].argmax(-1)
    return Interval(*(np.where(np.isnan(low).any(-1), low.argmax(-1), x) * 1.0 for x in ends))


class _Evaluator:
    def __init__(self, arithmetic, output_dtypes, values):
        self.shape = values["acc"].low.shape
        self.arithmetic = arithmetic
        self.values = values
        self.unit = iv.epsilon(arithmetic)
        self.tiny = 2.0 ** iv.FORMATS[arithmetic].min_exponent
        self.is_narrow = all(DTYPES[dtype].itemsize <= 2 for dtype in output_dtypes)
        floating = [iv.epsilon(dtype) for dtype in output_dtypes if iv.FORMATS[dtype].digits]
        self.output_unit = min([*floating, 2.0**-7] if self.is_narrow else [self.unit])

    def _rounding(self, x, units):
        # Wider than one rounding, since a division may become a product, and two steps an fma.
        return x.widened(units * self.unit, self.tiny * self.unit).cast(self.arithmetic)

    def _approximation(self, name, x):
        if self.arithmetic == "f64":  # allow for this evaluation's own rounding
            y = iv.APPROXIMATE_FUNCTIONS[name](x.widened(2 * self.unit))
            y = y.widened(4 * self.unit)
        else:
            y = iv.APPROXIMATE_FUNCTIONS[name](x)
        size = np.where(np.isfinite(x.magnitude()), x.magnitude(), 0.0)
        absolute = 2.0**-20 * np.maximum(1, size) if self.is_narrow else self.tiny
        return y.widened(self.output_unit, absolute).cast(self.arithmetic)

    def _spread(self, x, block):
        """Gives each column its block's value."""
        columns = self.shape[-1]
        x = np.broadcast_to(x, (*self.shape[:-1], -(-columns // block)))
        return x.repeat(block, -1)[..., :columns]

    def _by_blocks(self, name, terms, block):
        def reduced(x):
            x = np.broadcast_to(x, self.shape)
            fold = np.add if name == "block_sum" else np.maximum
            return self._spread(fold.reduceat(x, np.arange(0, x.shape[-1], block), -1), block)

        error = _sum_error(block, self.arithmetic) * reduced(terms.magnitude())
        return terms.map(reduced).widened(0.0, error if name == "block_sum" else 0.0)

    def _call(self, name, arguments):
        if name.startswith("block_"):
            return self._by_blocks(name, arguments[0], int(arguments[1].low))
        if name in DTYPES:
            return arguments[0].cast(name).cast(self.arithmetic)
        if name == "scale_or_zero":
            scaled = self._rounding(iv.multiply(*arguments), 1)
            return iv.where(arguments[0], scaled, Interval.around(0.0))
        if name in iv.EXACT_FUNCTIONS:
            return iv.EXACT_FUNCTIONS[name](*arguments)
        return self._approximation(name, *arguments)

    def _operand(self, name, indices):
        value = self.values[name]
        if isinstance(value, Interval):
            return value
        x = np.asarray(value).astype(np.float64)
        shapes = {
            "": (),
            "m": (*x.shape, 1),
            "n": (*x.shape[:-1], 1, *x.shape[-1:]),
            "mn": x.shape,
        }
        return Interval.around(x.reshape(shapes[indices])).cast(self.arithmetic)

    def value(self, node):
        match node:
            case ast.Constant(number):
                return Interval.around(number).cast(self.arithmetic)
            case ast.Name(name):
                return self._operand(name, "")
            case ast.Subscript(ast.Name(name), ast.Tuple([_, ast.BinOp(right=block)])):
                if isinstance(self.values[name], Interval):
                    return self.values[name]
                return self._operand(name, "mn").map(lambda x: self._spread(x, block.value))
            case ast.Subscript(ast.Name(name), indices):
                return self._operand(name, re.sub("[^mn]", "", ast.unparse(indices)))
            case ast.UnaryOp(op, operand):
                x = self.value(operand)
                return iv.negate(x) if isinstance(op, ast.USub) else x
            case ast.BinOp(left, op, right):
                exact = _OPERATORS[type(op)](self.value(left), self.value(right))
                return self._rounding(exact, 2 if isinstance(op, ast.Div) else 1)
            case ast.Compare(left, [op], [right]):
                return _COMPARISONS[type(op)](self.value(left), self.value(right))
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, [self.value(argument) for argument in arguments])
        raise AssertionError(f"the reference cannot evaluate {ast.unparse(node)}")

    def reduction(self, statement, full_shape, supplied):
        node = statement.node.args[0] if statement.cast else statement.node
        terms = self.value(node.args[0]).map(lambda x: np.broadcast_to(x, full_shape))
        axes = {"m": [-1], "n": [-2], "": [-2, -1]}[statement.indices]
        batch = full_shape[:-2]
        shape = (*batch, *(full_shape[axis] for axis in (-2, -1) if axis not in axes))
        if supplied is not None:
            shape = supplied.shape
            kept = shape[: len(shape) - len(statement.indices)]
            kept = (1,) * (len(batch) - len(kept)) + kept
            axes += [axis for axis, size in enumerate(kept) if size == 1]
        axes = tuple(axes)
        count = math.prod(full_shape[axis] for axis in axes)
        if _called(node) == "max":
            total = terms.map(lambda x: x.max(axes, initial=-np.inf))
        elif _called(node) == "min":
            total = terms.map(lambda x: x.min(axes, initial=np.inf))
        elif _called(node) == "argmax":
            total = _argmax(terms, axes[0])
        elif _called(node) == "logsumexp":
            # The sum's relative error is its logarithm's absolute one.
            error = _sum_error(count, self.arithmetic) + 16 * self.unit
            total = terms.map(lambda x: _logsumexp(x, axes)).widened(self.unit, error)
        else:
            error = _sum_error(count, self.arithmetic) * terms.magnitude().sum(axes)
            total = terms.map(lambda x: x.sum(axes)).widened(0.0, error)
        return total.map(lambda x: np.reshape(x, shape))


def expected(a, b, epilogue=None, *, on_gpu=False, factor_dtype=None, **keywords):
    """Takes tw.matmul's arguments in NumPy. Returns each output's name, dtype and Interval."""
    statements = parse(epilogue)
    outputs = outputs_of(statements)
    dtype = factor_dtype or NAMES[a.dtype]
    arithmetic = "f64" if dtype == "f64" else "f32"
    dtypes = {}
    for s in outputs:
        if keywords.get(s.name) is not None:
            dtypes[s.name] = NAMES[keywords[s.name].dtype]
        elif s.name == "out":
            dtypes["out"] = keywords.get("out_dtype") or s.cast or _DEFAULT_RESULT.get(dtype, dtype)
        elif s.indices == "mn" and s.block == 1:
            dtypes[s.name] = s.cast or dtypes.get("out") or _DEFAULT_RESULT.get(dtype, dtype)
        else:
            dtypes[s.name] = s.cast or ("s32" if reduction_of(s) == "argmax" else arithmetic)

    # Special values are part of the language, so NumPy need not warn of them.
    with np.errstate(all="ignore"):
        values = {**keywords, "inf": np.inf, "nan": np.nan}
        accuracy = (on_gpu, keywords.get("precision"), keywords.get("fast_accum"), dtype)
        is_plain = [(s.name, ast.unparse(s.node)) for s in statements] == [("out", "acc")]
        for name, factor in zip(("acc", "acc2"), b if isinstance(b, tuple) else (b,), strict=False):
            acc = product(a, factor, *accuracy)
            values[name] = acc if is_plain and dtypes["out"] == "s32" else acc.cast(arithmetic)
        shape = values["acc"].low.shape
        if len(shape) >= 2:
            values["m"], values["n"] = map(Interval.around, np.ogrid[: shape[-2], : shape[-1]])

        matrices = [dtypes[s.name] for s in outputs if s.indices == "mn" and s.block == 1]
        evaluator = _Evaluator(arithmetic, matrices, values)
        for s in statements:
            if s.indices in ("m", "n", ""):
                values[s.name] = evaluator.reduction(s, shape, keywords.get(s.name))
            else:
                values[s.name] = evaluator.value(s.node)
        results = []
        for s in outputs:
            bounds = values[s.name].cast(dtypes[s.name])
            if s.indices == "mn":
                firsts = (..., slice(None, None, s.block)) if s.block > 1 else ...
                bounds = bounds.map(lambda x, firsts=firsts: np.broadcast_to(x, shape)[firsts])
            results.append((s.name, dtypes[s.name], bounds))
    return results


def assert_within(name, actual, dtype, bounds):
    assert actual.dtype == DTYPES[dtype], f"{name} is {actual.dtype}, not {dtype}"
    assert actual.shape == bounds.low.shape, f"{name} is {actual.shape}, not {bounds.low.shape}"
    with np.errstate(invalid="ignore"):
        values = actual.astype(np.float64)
    inside = (bounds.low <= values) & (values <= bounds.high)
    wrong = ~np.where(np.isnan(bounds.low) | np.isnan(bounds.high), np.isnan(values), inside)
    if wrong.any():
        places = np.argwhere(wrong)
        examples = "".join(
            f"\n  {list(i)}: {values[i]} is not in [{bounds.low[i]}, {bounds.high[i]}]"
            for i in map(tuple, places[:4].tolist())
        )
        raise AssertionError(
            f"{len(places)} of {wrong.size} elements of {name} are wrong ({np.isnan(values).sum()} "
            f"are NaN), from {places.min(0)} to {places.max(0)}:{examples}"
        )


def assert_matches(results, a, b, epilogue=None, expected=expected, **keywords):
    results = results if isinstance(results, tuple) else (results,)
    wanted = expected(a, b, epilogue, **keywords)
    for actual, (name, dtype, bounds) in zip(results, wanted, strict=True):
        assert_within(name, np.asarray(actual), dtype, bounds)
