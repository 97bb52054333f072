"""Joins calls that share A and an epilogue, as attention's Q, K and V do, into one launch.

Their weights stay where they are, as the parts of one B. Each result is a slice of the joint one.
A column's sum does not depend on the other columns, so no value changes but by the order of a sum.
"""

import itertools
import operator
from typing import Any

from torch.fx import Node

from tilewright.torch._lowering import FUSED
from tilewright.torch._nodes import (
    CAST,
    DeclinedError,
    append,
    aten,
    before_reshapes,
    erase_unused,
    example,
    insert,
    is_view,
    readers,
)
from tilewright.torch._private import named_arguments
from tilewright.torch._region import window_from
from tilewright.torch._repeats import is_pinned

MOST_PARTS = 3
PART_COLUMNS = 64


def _result(call: Node) -> Node:
    return next(iter(call.users))


def _is_by_column(named: dict[str, Any], index: int) -> bool:
    return f"x{index}[n]" in named["epilogue"]


def _traits(call: Node) -> str | None:
    """What calls must have in common to be joined, or None if this one cannot be."""
    named = named_arguments(call)
    a, (b, *others), form = example(named["a"]), named["b"], named["form"]
    extras = (others, *(named[x] for x in ("scales", "offsets", "pads", "update", "more")))
    if any(extras) or len(named["dtypes"]) > 1 or "[m,n]" in named["epilogue"] or a.dim() != 2:
        return None
    k, n = form[1:] or example(b).shape
    is_transposed = bool(form) or (isinstance(k, int) and example(b).stride() == (1, k))
    if not isinstance(n, int) or n % PART_COLUMNS or not is_transposed or is_pinned(call):
        return None
    operands = [
        (example(x).dtype, example(x).shape == (n,))
        if _is_by_column(named, i)
        else before_reshapes(x)
        for i, x in enumerate(named["operands"])
    ]
    texts = [named[x] for x in ("epilogue", "dtypes", "options")]
    return repr((before_reshapes(named["a"]), a.shape, example(b).dtype, form[:2], operands, texts))


def _late_steps(node: Node, positions: dict[Node, int]) -> set[Node]:
    """What must move up for a weight to be there in time."""
    if node not in positions:
        return set()
    if not is_view(node) and node.target is not CAST:
        raise DeclinedError("a weight is computed after the first product")
    return {node}.union(*(_late_steps(x, positions) for x in node.all_input_nodes))


def _is_kept(call: Node) -> bool:
    """A slice that outlives the graph would keep the other results' memory too."""
    return any(x.op == "output" for x in readers(_result(call)))


def join_calls(first: Node) -> bool:
    traits = _traits(first) if first.target is FUSED else None
    if traits is None:
        return False
    positions = window_from(first)
    alike = [x for x in positions if x.target is FUSED and _traits(x) == traits]
    if len(alike) > 1 and _is_kept(first):
        raise DeclinedError("its result outlives the graph")
    calls = [x for x in alike if not _is_kept(x)][:MOST_PARTS]
    if len(calls) < 2:
        return False
    named, *later = everyone = [named_arguments(call) for call in calls]
    by_column = [i for i in range(len(named["operands"])) if _is_by_column(named, i)]
    widths = [example(_result(call)).shape[1] for call in calls]
    if any(example(named["operands"][i]).shape != (widths[0],) for i in by_column):
        raise DeclinedError("an operand is broadcast along the columns")
    needed = [x for each in later for x in (*each["b"], *(each["operands"][i] for i in by_column))]
    for step in sorted(
        set().union(*(_late_steps(x, positions) for x in needed)), key=positions.__getitem__
    ):
        first.prepend(step)

    like = _result(first)
    with first.graph.inserting_before(first):
        operands = list(named["operands"])
        for i in by_column:
            operands[i] = append(like, aten.cat.default, [each["operands"][i] for each in everyone])
        named |= {"operands": operands, "more": [each["b"][0] for each in later]}
        value = example(like).new_empty((example(like).shape[0], sum(widths)))
        call = insert(first, FUSED, tuple(named.values()), [value])
        joint = insert(like, operator.getitem, (call, 0), value)
        starts = [sum(widths[:i]) for i in range(len(calls) + 1)]
        slices = [append(like, aten.slice.Tensor, joint, 1, *x) for x in itertools.pairwise(starts)]
    for old, new in zip(map(_result, calls), slices, strict=True):
        old.replace_all_uses_with(new)
        erase_unused(old)
    return True
