"""A row's operands and costs, and what the benchmark needs of a machine."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import tilewright as tw
from bench.epilogue import Epilogue, Functions
from bench.shapes import ITEM_BYTES, Row
from bench.stand_ins import stand_in

# Operands rotate through this many bytes, so that no call finds them in a cache.
ROTATION_BYTES = 160e6
MAX_SETS = 24
INTEGER_DEVIATION = 32
SCALAR_VALUE = 0.5


class Operands(NamedTuple):
    a: Any
    b: Any  # a pair for acc2
    named: dict[str, Any]


Contender = Callable[[Operands], Any]
NewArray = Callable[[tuple[int, ...], str], Any]


class Problem:
    """A row, with its epilogue parsed and tilewright's options for it."""

    def __init__(self, row: Row, options: dict[str, Any]) -> None:
        self.row = row
        self.epilogue = Epilogue(row.epilogue)
        self.dtype = "f32" if row.dtype == "tf32" else row.dtype
        self.operand_dtype = row.out if row.out in ("f64", "f16", "bf16") else "f32"
        self.b_count = 2 if self.epilogue.has_acc2 else 1
        self.options = {"out_dtype": row.out, **options}
        if row.dtype == "tf32":
            self.options["precision"] = "tf32"
        self.flops = 2 * row.batch * row.m * row.n * row.k * self.b_count

        factors = row.batch * row.k * (row.m + row.n * self.b_count)
        read = sum(math.prod(self._shape(axes)) for axes in self.epilogue.operands.values())
        written = sum(math.prod(self._shape(x)) for x in ("mn", *self.epilogue.stored.values()))
        self.bytes = (
            factors * ITEM_BYTES[self.dtype]
            + read * ITEM_BYTES[self.operand_dtype]
            + written * ITEM_BYTES[row.out]
        )

    @property
    def set_count(self) -> int:
        return min(MAX_SETS, int(ROTATION_BYTES // self.bytes) + 1)

    def _batched(self, rows: int, columns: int) -> tuple[int, ...]:
        return (self.row.batch, rows, columns) if self.row.batch > 1 else (rows, columns)

    def _shape(self, axes: str) -> tuple[int, ...]:
        row = self.row
        return {"": (), "m": (row.m,), "n": (row.n,), "mn": self._batched(row.m, row.n)}[axes]

    def operands(self, new: NewArray) -> Operands:
        """Return one set of operands, whose arrays come from `new`."""

        def matrix(name: str, rows: int, columns: int, layout: str, dtype: str) -> Any:
            if layout == "t":
                return matrix(name, columns, rows, "n", dtype).swapaxes(-1, -2)
            if name == strides:
                return new(self._batched(rows, 2 * columns), dtype)[..., ::2]
            return new(self._batched(rows, columns), dtype)

        row = self.row
        strides = getattr(row, "strides", "")
        a = matrix("a", row.m, row.k, row.layout[0], self.dtype)
        b = tuple(matrix("b", row.k, row.n, row.layout[1], self.dtype) for _ in range(self.b_count))
        named = {
            name: new(self._shape(axes), self.operand_dtype) if axes else SCALAR_VALUE
            for name, axes in self.epilogue.operands.items()
        }
        if strides == "batch" and row.batch > 1:
            named["out"] = new((row.n, row.m, row.batch), row.out).swapaxes(0, 2)
        elif strides == "out":
            named["out"] = matrix("out", row.m, row.n, "n", row.out)
        return Operands(a, b if self.epilogue.has_acc2 else b[0], named)

    def stand_ins(self) -> Operands:
        """Return operands with which to plan and compile, but not to run."""
        return self.operands(stand_in)

    def call(self, function: Callable[..., Any], operands: Operands, **extra: Any) -> Any:
        """Call tw.matmul, tw.explain or tw.compile."""
        keywords = self.options | operands.named | extra
        return function(operands.a, operands.b, self.row.epilogue or None, **keywords)

    def plan(self, operands: Operands) -> dict[str, Any]:
        return dict(json.loads(self.call(tw.explain, operands, format="json")))

    def cubins(self, operands: Operands, **options: Any) -> list[bytes]:
        return [self.call(tw.explain, operands, format="cubin", **options)]

    def contender(self, **options: Any) -> Any:
        """Return a call of tw.matmul that adds little host time, since a CPU's time includes it."""
        epilogue = self.row.epilogue or None
        keywords = self.options | options
        if keywords["out_dtype"] == self.dtype in ("f32", "f64"):
            del keywords["out_dtype"]  # which the peer is not given either

        def call(x: Operands, **outputs: Any) -> Any:
            if keywords or outputs or x.named:
                return tw.matmul(x.a, x.b, epilogue, **keywords, **x.named | outputs)
            return tw.matmul(x.a, x.b, epilogue)

        return call


class Machine(Protocol):
    """A GPU or the CPU."""

    name: str
    peer: str
    functions: Functions

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any: ...

    def random(self, shape: tuple[int, ...], dtype: str) -> Any: ...

    def widen(self, array: Any) -> Any:
        """Return an f64 copy."""

    def poison(self, array: Any) -> None:
        """Set every bit of an array, which is NaN in each floating dtype."""

    def peers(self, problem: Problem) -> dict[str, Contender]:
        """Return the routes to the same result, of which the fastest counts."""

    def race(
        self, problem: Problem, contenders: dict[str, Contender], sets: list[Operands]
    ) -> Iterator[dict[str, float]]:
        """Yield each contender's median microseconds a call, once for every run."""

    def is_usable(self) -> bool:
        """Wait for all work, and say whether the machine has survived it."""


def rotated(names: list[str], turn: int) -> list[str]:
    """Return the order of one round, so that no contender always runs first."""
    start = turn % len(names)
    return names[start:] + names[:start]
