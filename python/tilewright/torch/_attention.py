"""Hands PyTorch's attention its work in the forms that its fastest kernels take.

PyTorch chooses a kernel while Inductor traces, so these rewrites work on Dynamo's graph.
"""

import operator
from typing import Any

import torch
from torch.fx import Node

from tilewright.torch._calls import HALVES, can_multiply
from tilewright.torch._dynamo import arguments_of, replace, traced
from tilewright.torch._masks import is_causal
from tilewright.torch._nodes import DeclinedError, same_size, same_sizes
from tilewright.torch._private import statically_known_true

_ATTENTION = torch.nn.functional.scaled_dot_product_attention
_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_MOST_FLASH_DEPTH = 256
# Sums beat the fused kernels up to this many heads in a batch, and from this many keys.
_MOST_SUMMED_HEADS = 32
_LEAST_SUMMED_KEYS = 512
# These change no tensor.
_READING = (
    "expand",
    "reshape",
    "view",
    "unsqueeze",
    "contiguous",
    "flatten",
    "size",
    "item",
    operator.getitem,
    operator.mul,
)


def _arguments(node: Node) -> dict[str, Any] | None:
    """Another kernel would drop other weights, so a call with dropout stays as it is."""
    if node.target is not _ATTENTION or traced(node) is None or traced(node).is_nested:
        return None
    named = arguments_of(node, _PARAMETERS)
    return None if named.get("dropout_p") else named


def move_row_mask(node: Node) -> bool:
    """The fused kernels refuse a mask that is broadcast along the keys, and PyTorch then stores the
    scores in f32. Such a mask keeps or drops whole rows, so it can be applied to the result.

    A contiguous copy of the mask would not do: cuDNN's kernel does not zero a wholly masked row.
    """
    named = _arguments(node)
    mask = traced(named.get("attn_mask")) if named and not named.get("is_causal") else None
    # The CPU's kernel takes any strides.
    if named is None or mask is None or mask.is_cpu or mask.dim() < 2 or mask.dtype != torch.bool:
        return False
    if not (statically_known_true(mask.shape[-1] > 1) and same_size(mask.stride(-1), 0)):
        return False
    # Unlike `where`, a product lets NaN through, as weights of zero do.
    replace(
        node, lambda attn_mask, **rest: _ATTENTION(**rest) * attn_mask.narrow(-1, 0, 1), **named
    )
    return True


def drop_causal_mask(node: Node) -> bool:
    """With `is_causal`, a kernel skips the half of the scores that a mask would only cancel."""
    named = _arguments(node)
    if named is None or named.get("is_causal") or traced(named.get("attn_mask")) is None:
        return False
    mask = named.pop("attn_mask")
    scores = [traced(named[name]).shape[-2] for name in ("query", "key")]
    if not same_sizes(traced(mask).shape[-2:], scores) or not is_causal(mask):
        raise DeclinedError("the mask depends on data, or is not causal")
    replace(node, _ATTENTION, **named | {"is_causal": True})
    return True


def _attend_by_sums(
    query: Any, key: Any, value: Any, attn_mask: Any, scale: float, is_boolean: bool
) -> Any:
    # This makes Inductor store the query. It would otherwise work out RoPE again for every key.
    stored = query.float().flatten().as_strided((query.numel(),), (1,)).view_as(query)
    scores = (stored * key.float()).sum(-1).unsqueeze(-2) * scale
    scores = scores + (torch.where(attn_mask, 0.0, -torch.inf) if is_boolean else attn_mask)
    # A query that may see no key gives zeros.
    weights = torch.where(scores.amax(-1, keepdim=True) == -torch.inf, 0, scores.softmax(-1))
    return (weights.mT * value.float()).sum(-2, keepdim=True).type_as(query)


def spread_keys(node: Node) -> bool:
    """Given a mask, the fused kernels go through each head's keys on one SM, so a decoding step
    with few heads leaves the GPU idle. Written as sums, its keys are spread over all SMs.

    Inductor reads repeated heads of K and V where they are, since the sums are its own kernels.
    """
    named = _arguments(node)
    if named is None or named.get("is_causal") or traced(named.get("attn_mask")) is None:
        return False
    query, key, value, mask = (traced(named[name]) for name in _PARAMETERS[:4])
    if query.is_cpu or query.dim() != 4 or not same_size(query.shape[2], 1):
        return False
    if not all(same_sizes(x.shape[:-2], query.shape[:2]) for x in (key, value)):
        return False
    if _is_kernel_chosen(node) or traced(node).requires_grad:
        raise DeclinedError("the program chooses a kernel, or needs a gradient")
    if any(x.dtype not in HALVES or x.dtype != traced(node).dtype for x in (query, key, value)):
        raise DeclinedError("its tensors are not all of one 16-bit dtype")
    is_few = statically_known_true(query.shape[0] * query.shape[1] <= _MOST_SUMMED_HEADS)
    if not is_few or statically_known_true(key.shape[2] < _LEAST_SUMMED_KEYS):
        raise DeclinedError("a fused kernel is as fast for these sizes")
    scale = query.shape[3] ** -0.5 if named.get("scale") is None else named["scale"]
    tensors = {name: named[name] for name in _PARAMETERS[:4]}
    replace(node, _attend_by_sums, **tensors, scale=scale, is_boolean=mask.dtype == torch.bool)
    return True


def _before_repeating(node: Node, reader: Node) -> Node | None:
    """The x of `x[:, :, None].expand(B, H, G, S, D).reshape(B, H * G, S, D)`, however spelled."""
    if node.target not in ("reshape", "view", "flatten", torch.reshape) or traced(node).dim() != 4:
        return None
    wide = node.args[0]
    if traced(wide) is None or traced(wide).dim() != 5 or not same_size(traced(wide).stride(2), 0):
        return None
    batch, heads, group, *rest = traced(wide).shape
    if not same_sizes(traced(node).shape, [batch, heads * group, *rest]):
        return None
    # The copy and its source must still be equal when attention reads them.
    while (node := node.next) is not reader:
        if node.target not in _READING:
            raise DeclinedError("other work comes between the copy and attention")
    return wide


def _is_kernel_chosen(node: Node) -> bool:
    return any("sdpa_kernel" in str(x.target) for x in node.graph.nodes)


def _has_grouped_kernel(node: Node, named: dict[str, Any]) -> bool:
    """Whether the flash kernel will run. Without it, `enable_gqa` stores the scores, or fails."""
    query, key, value = (traced(named[name]) for name in _PARAMETERS[:3])
    if _is_kernel_chosen(node) or not torch.backends.cuda.flash_sdp_enabled():
        return False
    is_square = not named.get("is_causal") or same_size(query.shape[2], key.shape[2])
    fits = statically_known_true(query.shape[3] <= _MOST_FLASH_DEPTH) and is_square
    fits = fits and same_size(query.shape[3], value.shape[3]) and named.get("attn_mask") is None
    is_half = traced(node).dtype in HALVES and can_multiply(query.dtype, query.device)
    return bool(query.is_cpu or (fits and is_half))


def _attend_to_shared_heads(query: Any, key: Any, value: Any, as_rows: bool, **rest: Any) -> Any:
    key, value = key.select(2, 0), value.select(2, 0)
    if not as_rows:
        return _ATTENTION(query, key, value, **rest | {"enable_gqa": True})
    rows = query.squeeze(2).unflatten(1, (key.size(1), -1))
    return _ATTENTION(rows, key, value, **rest).flatten(1, 2).unsqueeze(2)


def share_heads(node: Node) -> bool:
    """Reads each head of K and V where it is, and not from a copy for each query head.

    With one query, the heads that share keys pass as rows of one head, which every kernel takes.
    """
    named = _arguments(node)
    if named is None or traced(named["query"]).dim() != 4:
        return False
    key, value = (_before_repeating(named[name], node) for name in ("key", "value"))
    if (
        key is None
        or value is None
        or not same_sizes(traced(key).shape[:3], traced(value).shape[:3])
    ):
        return False
    query, mask = traced(named["query"]), traced(named.get("attn_mask"))
    if not same_sizes(query.shape[:2], traced(named["key"]).shape[:2]):
        return False
    is_same_for_heads = mask is None or mask.dim() < 3 or same_size(mask.shape[-3], 1)
    as_rows = same_size(query.shape[2], 1) and is_same_for_heads and not named.get("is_causal")
    if not as_rows and not _has_grouped_kernel(node, named):
        raise DeclinedError("no fused kernel shares heads in such a call")
    replace(node, _attend_to_shared_heads, **named | {"key": key, "value": value}, as_rows=as_rows)
    return True
