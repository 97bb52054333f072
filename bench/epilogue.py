"""Turns an epilogue into steps that an array library runs one kernel at a time."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Functions = Mapping[str, Callable[..., Any]]

_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "USub": operator.neg,
    "UAdd": operator.pos,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Column": lambda x: x[..., None],
}
_REDUCED_DIMENSIONS = {"m": (-1,), "n": (-2,), "": (-2, -1)}
_ACTIVATIONS_IN_CUBLASLT = ("relu", "gelu_tanh")


class Step(NamedTuple):
    target: str
    function: str
    arguments: tuple[str, ...]


class Head(NamedTuple):
    """activation(alpha * acc + addends): the start of an epilogue, which a BLAS can fuse."""

    target: str
    alpha: float = 1.0
    addends: tuple[str, ...] = ()  # at most one [n] and one [m,n]
    activation: str | None = None


PLAIN = Head("acc")


def _name(node: ast.expr) -> str:
    if not isinstance(node, ast.Name):
        raise ValueError(f"expected a name in the epilogue, not {ast.unparse(node)}")
    return node.id[1:]


def _axes(node: ast.Subscript) -> str:
    indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return "".join(map(_name, indices))


class Epilogue:
    """Straight-line code in which a repeated subexpression is computed once."""

    def __init__(self, text: str) -> None:
        self.operands: dict[str, str] = {}  # name -> its indices, such as "mn"
        self.stored: dict[str, str] = {}
        self.has_acc2 = False
        self.steps: list[Step] = []
        self.constants: dict[str, Any] = {"inf": math.inf, "nan": math.nan}
        self._temporaries: dict[str, str] = {}

        # The language is Python's, once no name can be a keyword and `x[]` has an index.
        text = re.sub(r"#.*", "", text).strip() or "acc"
        text = re.sub(r"\[\s*\]", "[()]", re.sub(r"(?<![\w.])(?=[A-Za-z])", "_", text))
        statements = [" ".join(part.split()) for part in text.split(";") if part.strip()]
        *assignments, last = ast.parse("\n".join(statements)).body
        for assignment in assignments:
            self._assign(assignment)
        if not isinstance(last, ast.Expr):
            raise ValueError("an epilogue ends with an expression")
        self.results = [self._value(last.value), *(self._temporaries[x] for x in self.stored)]

    def _assign(self, statement: ast.stmt) -> None:
        if not isinstance(statement, ast.Assign):
            raise ValueError("only the last statement of an epilogue is an expression")
        target = statement.targets[0]
        axes = None
        if isinstance(target, ast.Subscript):
            axes = _axes(target)
            target = target.value
            self.stored[_name(target)] = axes
        self._temporaries[_name(target)] = self._value(statement.value, axes)

    def _constant(self, value: Any) -> str:
        self.constants[repr(value)] = value
        return repr(value)

    def _step(self, function: str, *arguments: str) -> str:
        step = Step(f"{function}({','.join(arguments)})", function, arguments)
        if step not in self.steps:
            self.steps.append(step)
        return step.target

    def _leaf(self, name: str, axes: str) -> str:
        if name in self._temporaries:
            return self._temporaries[name]
        self.has_acc2 |= name == "acc2"
        if name not in ("acc", "acc2", *self.constants):
            self.operands[name] = axes
        return self._step("Column", name) if axes == "m" else name

    def _value(self, node: ast.expr, kept_axes: str | None = None) -> str:
        match node:
            case ast.Constant(value=int() | float() as number):
                return self._constant(float(number))
            case ast.Name():
                return self._leaf(_name(node), "")
            case ast.Subscript():
                return self._leaf(_name(node.value), _axes(node))
            case ast.UnaryOp():
                return self._step(type(node.op).__name__, self._value(node.operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._step(type(op).__name__, self._value(left), self._value(right))
            case ast.Call(function, [argument]) if _name(function) in ("sum", "max"):
                dimensions = self._constant(_REDUCED_DIMENSIONS[kept_axes or ""])
                return self._step(_name(function), self._value(argument), dimensions)
            case ast.Call(function, arguments):
                return self._step(_name(function), *(self._value(x, kept_axes) for x in arguments))
        raise ValueError(f"cannot evaluate {ast.unparse(node)}")

    def _only_user(self, value: str) -> Step | None:
        users = [step for step in self.steps if value in step.arguments]
        return users[0] if len(users) == 1 and value not in self.results else None

    def _extended(self, head: Head) -> Head | None:
        step = self._only_user(head.target)
        if not step or head.activation:
            return None
        longer = head._replace(target=step.target)
        if step.function in _ACTIVATIONS_IN_CUBLASLT:
            return longer._replace(activation=step.function)
        other = next((x for x in step.arguments if x != head.target), "")
        if head == PLAIN and self.constants.get(other):
            if step.function == "Mult":
                return longer._replace(alpha=self.constants[other])
            if step.function == "Div" and step.arguments[1] == other:
                return longer._replace(alpha=1 / self.constants[other])
        open_axes = {"n", "mn"} - {self.operands[x] for x in head.addends}
        if step.function == "Add" and self.operands.get(other) in open_axes:
            return longer._replace(addends=(*head.addends, other))
        return None

    def heads(self) -> list[Head]:
        """Return every start that cuBLASLt can compute, from the bare product to the longest."""
        heads = [PLAIN]
        while longer := self._extended(heads[-1]):
            heads.append(longer)
        return heads

    def addmm_head(self, with_activation: bool) -> Head | None:
        """Return the longest start that addmm or _addmm_activation can compute."""
        for head in reversed(self.heads()):
            axes = [self.operands[x] for x in head.addends]
            if len(axes) == 1 and (not head.activation or (with_activation and axes == ["n"])):
                return head
        return None

    def run(self, functions: Functions, known: Mapping[str, Any]) -> list[Any]:
        """Return the results. `known` has the operands, and the products or a Head's target."""
        values = {**self.constants, **known}
        for step in self.steps:
            if step.target not in values and all(x in values for x in step.arguments):
                function = _OPERATORS.get(step.function) or functions[step.function]
                values[step.target] = function(*[values[x] for x in step.arguments])
        return [values[result] for result in self.results]
