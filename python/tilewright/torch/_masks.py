"""Proves that a mask is causal, for every size, without computing it.

A mask that depends on no data is built from `arange`, so each tensor on the way is a ramp: a linear
function of its indices. This runs those steps on fake tensors, and follows the ramps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg

from tilewright.torch._dynamo import traced
from tilewright.torch._nodes import same_size, same_sizes
from tilewright.torch._private import (
    HigherOrderOperator,
    TorchDispatchMode,
    enable_python_dispatcher,
    statically_known_true,
)

_MOST_STEPS = 200


class _Ramp(NamedTuple):
    """Element i is `start + sum(steps[d] * i[d])`. That of a bool is true if this is 0 or more.

    Dimensions count from the end, as in broadcasting, and one that is left out has a step of 0.
    """

    start: int
    steps: dict[int, int]

    def plus(self, other: "_Ramp", times: int = 1) -> "_Ramp":
        axes = {*self.steps, *other.steps}
        steps = {d: self.steps.get(d, 0) + times * other.steps.get(d, 0) for d in axes}
        return _Ramp(self.start + times * other.start, {d: x for d, x in steps.items() if x})

    def within(self, tensor: Any) -> "_Ramp":
        """The plainest ramp with the same elements."""
        steps = {d: x for d, x in self.steps.items() if not same_size(tensor.shape[d], 1)}
        if tensor.dtype != torch.bool:
            return _Ramp(self.start, steps)
        least = self.start + sum(min(x, 0) * (tensor.shape[d] - 1) for d, x in steps.items())
        return _TRUE if statically_known_true(least >= 0) else _Ramp(self.start, steps)


_TRUE = _ZERO = _Ramp(0, {})
_FALSE = _Ramp(-1, {})
_CAUSAL = _Ramp(0, {-2: 1, -1: -1})


class _NoRampError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NoRampError


class _Follower(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        # The tensors are kept, so that no other can take their ids.
        self._ramps: dict[int, tuple[Any, _Ramp]] = {}

    def ramp(self, x: Any, dtype: torch.dtype | None = torch.int64) -> _Ramp:
        if type(x) is int and dtype == torch.int64:
            return _Ramp(x, {})
        _require(id(x) in self._ramps and dtype in (None, x.dtype))
        return self._ramps[id(x)][1]

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            name = op.overloadpacket.__name__
            _require(result.dtype in (torch.int64, torch.bool) and "alpha" not in (kwargs or {}))
            self._ramps[id(result)] = result, self._follow(name, result, *args).within(result)
        return result

    def _follow(self, name: str, result: Any, *args: Any) -> _Ramp:
        if name in ("le", "lt", "ge", "gt"):
            low, high = map(self.ramp, args if name[0] == "l" else args[::-1])
            return high.plus(low, -1).plus(_FALSE, name[1] == "t")
        if name in ("eq", "ne"):
            gap = self.ramp(args[0]).plus(self.ramp(args[1]), -1)
            _require(not gap.steps)
            return _TRUE if (gap.start == 0) == (name == "eq") else _FALSE
        if name in ("add", "sub") and len(args) == 2:
            return self.ramp(args[0]).plus(self.ramp(args[1]), 1 if name == "add" else -1)
        if name in ("bitwise_and", "logical_and"):
            first, second = (self.ramp(x, torch.bool) for x in args)
            _require(_TRUE in (first, second))
            return second if first == _TRUE else first
        if name in ("bitwise_not", "logical_not"):
            return _FALSE.plus(self.ramp(args[0], torch.bool), -1)
        if name in ("expand", "alias", "detach", "clone", "_to_copy"):
            return self.ramp(args[0], result.dtype)
        rule: Callable[..., _Ramp] | None = getattr(self, f"_of_{name.lstrip('_')}", None)
        if rule is None:
            raise _NoRampError
        return rule(result, *args)

    def _of_arange(self, _: Any, *bounds: Any) -> _Ramp:
        _require(len(bounds) < 3 or bounds[2] == 1)
        return self.ramp(bounds[0] if len(bounds) > 1 else 0).plus(_Ramp(0, {-1: 1}))

    def _of_ones(self, result: Any, *_: Any) -> _Ramp:
        return _TRUE if result.dtype == torch.bool else _Ramp(1, {})

    _of_new_ones = _of_ones

    def _of_tril(self, _: Any, x: Any, diagonal: Any = 0) -> _Ramp:
        _require(self.ramp(x, torch.bool) == _TRUE)
        return _CAUSAL.plus(self.ramp(diagonal))

    def _of_triu(self, result: Any, x: Any, diagonal: Any = 0) -> _Ramp:
        return _ZERO.plus(self._of_tril(result, x, diagonal), -1)

    def _of_cumsum(self, result: Any, x: Any, *_: Any) -> _Ramp:
        _require(self.ramp(x, torch.bool) == _FALSE and result.dtype == torch.int64)
        return _ZERO

    def _of_view(self, result: Any, x: Any, *_: Any) -> _Ramp:
        """It may only add and remove dimensions of 1."""
        old, new = (
            [d for d in range(-y.dim(), 0) if not same_size(y.shape[d], 1)] for y in (x, result)
        )
        _require(same_sizes([x.shape[d] for d in old], [result.shape[d] for d in new]))
        start, steps = self.ramp(x, result.dtype)
        return _Ramp(start, {new[old.index(d)]: step for d, step in steps.items()})

    _of_unsqueeze = _of_view

    def _of_slice(self, _: Any, x: Any, axis: int = 0, first: Any = 0, *rest: Any) -> _Ramp:
        skipped, ramp = self.ramp(0 if first is None else first).start, self.ramp(x, None)
        _require(skipped >= 0 and rest[1:] in ((), (1,)))
        return ramp.plus(_Ramp(skipped * ramp.steps.get(axis % x.dim() - x.dim(), 0), {}))

    def _of_cat(self, result: Any, parts: Any, axis: int = 0) -> _Ramp:
        """A ramp, after the few elements that would come before it."""
        _require(len(parts) == 2 and parts[0].dim() == parts[1].dim())
        first, second = map(self.ramp, parts)
        step = second.steps.get(axis % result.dim() - result.dim(), 0)
        whole = second.plus(self.ramp(parts[0].shape[axis]), -step)
        _require(whole.within(parts[0]) == first)
        return whole

    def _of_index(self, _: Any, x: Any, indices: Any) -> _Ramp:
        _require(len(indices) == x.dim())
        start, steps = self.ramp(x, None)
        ramp = _Ramp(start, {})
        for axis, index in enumerate(map(self.ramp, indices), -x.dim()):
            # A negative index would count from the end.
            _require(min([index.start, *index.steps.values()]) >= 0)
            ramp = ramp.plus(index, steps.get(axis, 0))
        return ramp


def _steps_to(mask: Node) -> list[Node]:
    """The tensors that the mask is made from, in order. Sizes may come from anywhere."""
    found: set[Node] = set()
    waiting = [mask]
    while waiting:
        node = waiting.pop()
        if node not in found and not isinstance(traced(node), int | torch.SymInt):
            _require(isinstance(traced(node), torch.Tensor))
            _require(node.op in ("call_function", "call_method") and len(found) < _MOST_STEPS)
            found.add(node)
            waiting += node.all_input_nodes
    return [node for node in mask.graph.nodes if node in found]


def _require_unchanged(steps: list[Node]) -> None:
    """Tracing counts each change in place, but for those in a subgraph or in a Triton kernel."""
    values = [traced(node) for node in steps]
    _require(not any(x.is_inference() or x._version for x in values))
    storages = {x.untyped_storage() for x in values}
    for node in steps[0].graph.nodes:
        if isinstance(node.target, HigherOrderOperator):
            given = [x for x in map(traced, node.all_input_nodes) if isinstance(x, torch.Tensor)]
            _require(storages.isdisjoint(x.untyped_storage() for x in given))


def is_causal(mask: Node) -> bool:
    """Whether each query sees the keys up to its own place, and no others."""
    values: dict[Node, Any] = {}
    try:
        steps = _steps_to(mask)
        _require_unchanged(steps)
        with traced(mask).fake_mode, enable_python_dispatcher(), _Follower() as follower:
            for node in steps:
                args, kwargs = map_arg((node.args, node.kwargs), lambda x: values.get(x, traced(x)))
                is_method = node.op == "call_method"
                call = getattr(torch.Tensor, node.target) if is_method else node.target
                values[node] = call(*args, **kwargs)
        return bool(follower.ramp(values[mask], torch.bool) == _CAUSAL)
    except _NoRampError:
        return False
