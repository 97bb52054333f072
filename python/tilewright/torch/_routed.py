"""Defines the two products of an expert layer: one gathers its rows, and one scatters them.

Both take weights of (G, K, N) and a bias of (G, N). `_experts` gives them their gradients.
"""

from typing import Any

from torch import Tensor

from tilewright.torch._calls import product
from tilewright.torch._operators import define


def _gathered_mm(
    saves: bool,
    is_fake: bool,
    a: Tensor,
    b: Tensor,
    offs: Tensor,
    rows: Tensor,
    bias: Tensor | None,
    gate: str | None,
) -> Any:
    """`gate` is the activation of the first half of the columns, which then scales the second.

    With `saves`, which needs a gate, both halves follow the result.
    """
    width = b.shape[-1] // 2 if gate else b.shape[-1]
    if is_fake:
        shape = rows.shape[0], width
        return tuple(a.new_empty(shape) for _ in range(3)) if saves else a.new_empty(shape)
    if not gate:
        epilogue, operands = (None, {}) if bias is None else ("acc + c[n]", {"c": bias})
        return product(a, b, epilogue, offsets=offs, rows=rows, **operands)
    first, second, operands = "acc", "acc2", {}
    if bias is not None:
        first, second = "acc + c[n]", "acc2 + d[n]"
        operands = {"c": bias[:, :width], "d": bias[:, width:]}
    stored = "[m,n]" if saves else ""
    epilogue = f"g{stored} = {first}; u{stored} = {second}; {gate}(g) * u"
    halves = b[..., :width], b[..., width:]
    return product(a, halves, epilogue, offsets=offs, rows=rows, **operands)


def _scattered_mm(
    is_fake: bool,
    a: Tensor,
    b: Tensor,
    offs: Tensor,
    out_rows: Tensor,
    bias: Tensor | None,
    scale: Tensor | None,
    clears: bool,
) -> Tensor:
    """`out_rows` is a permutation. The places of rows past the last end are zero if it `clears`."""
    out = (a.new_zeros if clears else a.new_empty)((a.shape[0], b.shape[-1]))
    if not is_fake:
        epilogue = "acc"
        operands: dict[str, Any] = {}
        if bias is not None:
            epilogue, operands["c"] = "(acc + c[n])", bias
        if scale is not None:
            epilogue, operands["p"] = f"{epilogue} * p[m]", scale
        product(a, b, epilogue, offsets=offs, out=out, out_rows=out_rows, **operands)
    return out


_GATHERED = "Tensor a, Tensor b, Tensor offs, Tensor rows, Tensor? bias"

GATHERED_MM = define(
    f"_gathered_mm({_GATHERED}, str? gate) -> Tensor", _gathered_mm, False, autocasts=False
)
GATHERED_MM_SAVING = define(
    f"_gathered_mm_saving({_GATHERED}, str gate) -> (Tensor, Tensor, Tensor)",
    _gathered_mm,
    True,
    autocasts=False,
)
SCATTERED_MM = define(
    "_scattered_mm(Tensor a, Tensor b, Tensor offs, Tensor out_rows, Tensor? bias, Tensor? scale, "
    "bool clears) -> Tensor",
    _scattered_mm,
    autocasts=False,
)
