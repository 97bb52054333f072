"""The recipes of docs/epilogue.md and the largest legal epilogues, with the operands they need."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from bench.problem import NewArray

DOCUMENT = Path(__file__).parents[1] / "docs" / "epilogue.md"
MOST_OPERATIONS = 1024
MOST_OPERANDS = 24
STORES = ["[m,n] = t", "[m] = sum(t)", "[m,n] = t", "[n] = max(t)", "[] = sum(t)"]
STORES += ["[m,n] = f16(t)", "[m] = max(t)"]
AXES = ["[m,n]", "[n]", "[m]", ""]


def read_recipes() -> dict[str, str]:
    """Return each recipe's code, by its heading."""
    section = DOCUMENT.read_text().partition("\n## Recipes\n")[2].partition("\n## ")[0]
    return dict(re.findall(r"^### ([^\n]*).*?```python\n(.*?)```", section, re.M | re.S))


def run_recipe(
    code: str, matmul: Callable[..., Any], new: NewArray, shape: tuple[int, ...]
) -> dict[str, Any]:
    """Run the code with `matmul` as tw.matmul, at (*batch, M, N, K). Return its variables."""
    *batch, m, n, k = shape
    known = [
        ("x dy", (*batch, m, k), "bf16"),
        ("w w_gate w_up", (n, k), "bf16"),
        ("w_next", (k, n), "bf16"),
        ("x_fp8", (*batch, m, k), "e4m3"),
        ("w_fp8", (n, k), "e4m3"),
        ("x_s8", (*batch, m, k), "s8"),
        ("w_s8", (n, k), "s8"),
        ("pre residual", (*batch, m, n), "bf16"),
        ("bias gamma", (n,), "bf16"),
        ("w_down", (k, n), "bf16"),
        ("w_down_fp8", (k, n), "e4m3"),
        ("down_scale", (-(-k // 128), -(-n // 128)), "f32"),
        ("w_q", (2, n, k), "bf16"),
        ("cos sin", (m, n // 2), "f32"),
        ("q", (*batch, 2, m, n), "bf16"),
        ("cache", (*batch, m + 5, n), "bf16"),
        ("places", (m,), "s32"),
        ("sw dbias", (n,), "f32"),
        ("sx", (*batch, m), "f32"),
        ("scale", (1,), "f32"),
        ("target", (*batch, m), "s32"),
    ]
    variables = {
        name: new(size, dtype)
        for names, size, dtype in known
        for name in names.split()
        if re.search(rf"\b{name}\b", code)
    }
    if "places" in variables:
        variables["places"][:] = range(5, m + 5)
    exec(code, {"tw": SimpleNamespace(matmul=matmul)}, variables)
    return variables


def deepest_text(source: str = "acc") -> str:
    """Return a chain of nothing but heavy functions, which nearly keeps a value from 8 to 40."""
    functions = itertools.cycle(["gelu", "log", "exp", "gelu_tanh", "silu", "gelu"])
    chain = "".join(f"t = {name}(t); " for name in itertools.islice(functions, MOST_OPERATIONS))
    return f"t = {source}; {chain}t"


def widest_text() -> str:
    """Return a text with the most operations, operands and stored outputs, all of which matter."""
    functions = ["gelu", "tanh", "silu", "erf", "gelu_tanh", "sigmoid"]
    depth = 5
    terms = MOST_OPERATIONS // (depth + 3) - 1
    statements = ["t = acc / 4 - 3"]
    for i in range(terms):
        term = f"t + x{i % MOST_OPERANDS}{AXES[i % len(AXES)]}"
        for j in range(depth):
            term = f"{functions[(i // 2 + j) % len(functions)]}({term})"
        statements.append(f"t = t {'+-'[i % 2]} {term} / 8")
        output, rest = divmod(i, terms // len(STORES) + 1)
        if rest == 0:
            statements.append(f"y{output}{STORES[output]}")
    return "; ".join([*statements, "t + 1"])


def operands_of(text: str, new: NewArray, m: int, n: int) -> dict[str, Any]:
    """Return an f32 tensor for each operand of those two texts."""
    shapes = dict(zip(AXES, [(m, n), (n,), (m,), (1,)], strict=True))
    found = dict(re.findall(r"\b(x\d+)(\[.*?\])?", text))
    return {name: new(shapes[axes], "f32") for name, axes in found.items()}
