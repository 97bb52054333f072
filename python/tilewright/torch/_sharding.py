"""DTensor's rules for the operators: the ways to place a product along one dimension of a mesh."""

from collections.abc import Iterator
from typing import Any

import torch

from tilewright.torch._calls import takes_scales
from tilewright.torch._grouped import GROUPED_MM, cut_dimension
from tilewright.torch._operators import ops

if torch.distributed.is_available():
    from torch.distributed.tensor import Partial, Replicate, Shard
    from torch.distributed.tensor.experimental import register_sharding

# The outputs' placements, then the tensor arguments'.
Rule = tuple[list[Any], list[Any]]


def _splits(rank: int) -> Iterator[tuple[Any, Any, Any]]:
    """Placements of the result, A and B."""
    rows, columns = rank - 2, rank - 1
    yield Replicate(), Replicate(), Replicate()
    yield Shard(rows), Shard(rows), Replicate()
    yield Shard(columns), Replicate(), Shard(columns)
    yield Partial(), Shard(columns), Shard(rows)
    if rank == 3:
        yield Shard(0), Shard(0), Shard(0)


def _follow(result: Any, rank: int, operand: Any) -> Any:
    """The placement of an operand that broadcasts to the result."""
    if not result.is_shard():
        return result
    dimension = result.dim - rank + operand.ndim
    return Shard(dimension) if dimension >= 0 and operand.shape[dimension] != 1 else Replicate()


def _mm_rules(a: Any, *_: Any) -> list[Rule]:
    return [([result], [left, right]) for result, left, right in _splits(a.ndim)]


def _addmm_rules(addend: Any, a: Any, *_: Any) -> list[Rule]:
    return [
        ([result], [_follow(result, a.ndim, addend), left, right])
        for result, left, right in _splits(a.ndim)
    ]


def _activated_rules(_a: Any, _b: Any, bias: Any, _activation: str) -> list[Rule]:
    """An activation needs the whole sum, so K is never split."""
    return [
        ([result], [left, right] + ([] if bias is None else [_follow(result, 2, bias)]))
        for result, left, right in _splits(2)
        if not result.is_partial()
    ]


def _saving_rules(*arguments: Any) -> list[Rule]:
    return [(2 * outputs, inputs) for outputs, inputs in _activated_rules(*arguments)]


def _scaled_mm_rules(
    a: Any,
    b: Any,
    scale_a: Any,
    scale_b: Any,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: torch.dtype | None = None,
    *_: Any,
) -> list[Rule]:
    rules = []
    # A shard may end inside a block, so a product with block scales is not split.
    has_blocks = not takes_scales((a.shape[0], b.shape[1]), scale_a.shape, scale_b.shape)
    for result, left, right in _splits(2):
        if has_blocks and not result.is_replicate():
            continue
        if result.is_partial() and (out_dtype or a.tensor_meta.dtype).itemsize == 1:
            continue
        whole = Replicate() if result.is_partial() else result
        inputs = [left, right, _follow(whole, 2, scale_a), _follow(whole, 2, scale_b)]
        inputs += [] if bias is None else [_follow(result, 2, bias)]
        inputs += [] if scale_result is None else [Replicate()]
        rules.append(([result], inputs))
    return rules


def _grouped_rules(a: Any, b: Any, offs: Any = None, *_: Any) -> list[Rule]:
    """Every rank has all the offsets, so the size that they cut is never split."""
    if offs is None:
        return _mm_rules(a)
    cut = cut_dimension(a.ndim, b.ndim)
    rank = 3 if cut == "k" else 2
    splits = {
        "none": (Replicate(), Replicate(), Replicate()),
        "m": (Shard(rank - 2), Shard(a.ndim - 2), Replicate()),
        "n": (Shard(rank - 1), Replicate(), Shard(b.ndim - 1)),
        "k": (Partial(), Shard(a.ndim - 1), Shard(b.ndim - 2)),
    }
    return [([x[0]], [*x[1:], Replicate()]) for size, x in splits.items() if size != cut]


def register() -> None:
    if not torch.distributed.is_available():
        return
    register_sharding([ops.mm.default, ops.bmm.default])(_mm_rules)
    register_sharding([ops.addmm.default, ops.baddbmm.default])(_addmm_rules)
    register_sharding(ops._activated_mm.default)(_activated_rules)
    register_sharding(ops._activated_mm_saving.default)(_saving_rules)
    register_sharding(ops.scaled_mm.default)(_scaled_mm_rules)
    register_sharding(GROUPED_MM)(_grouped_rules)
