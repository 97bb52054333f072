"""Hands PyTorch's attention its work in the forms that its fastest kernels take.

PyTorch chooses a kernel while Inductor traces, so these rewrites work on Dynamo's graph.
"""

import operator
from typing import Any

import torch
from torch.fx import Node

from tilewright.torch._dynamo import arguments_of, replace, traced
from tilewright.torch._masks import is_causal
from tilewright.torch._nodes import DeclinedError, same_size, same_sizes
from tilewright.torch._private import prefers_cudnn_to_math, statically_known_true

_ATTENTION = torch.nn.functional.scaled_dot_product_attention
_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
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


def _has_grouped_kernel(node: Node, named: dict[str, Any]) -> bool:
    """Whether a fused kernel takes `enable_gqa`. Otherwise it stores the scores, or fails."""
    if any("sdpa_kernel" in str(x.target) for x in node.graph.nodes):
        return False
    if not traced(node).is_cuda:
        return bool(traced(node).is_cpu and torch.backends.cuda.flash_sdp_enabled())
    cuda = torch.backends.cuda
    # Autocast may have narrowed them.
    query, key, value = (traced(named[name]).to(traced(node).dtype) for name in _PARAMETERS[:3])
    mask, causal = traced(named.get("attn_mask")), bool(named.get("is_causal"))
    call = cuda.SDPAParams(query, key[:, :, 0], value[:, :, 0], mask, 0.0, causal, True)
    return bool(
        cuda.can_use_flash_attention(call)
        or (prefers_cudnn_to_math() and cuda.can_use_cudnn_attention(call))
    )


def _attend_to_shared_heads(query: Any, key: Any, value: Any, as_rows: bool, **rest: Any) -> Any:
    key, value = key.select(2, 0), value.select(2, 0)
    if not as_rows:
        return _ATTENTION(query, key, value, **rest | {"enable_gqa": True})
    rows = query.squeeze(2).unflatten(1, (key.size(1), -1))
    return _ATTENTION(rows, key, value, **rest).flatten(1, 2).unsqueeze(2)


def share_heads(node: Node) -> bool:
    """Reads each head of K and V where it is, and not from a copy for each query head.

    With one query, the heads that share keys can pass as rows of one head, which every kernel
    takes. On a GPU that is a last resort, since it hides the call from the kernels for decoding.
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
    fits_rows = same_size(query.shape[2], 1) and is_same_for_heads and not named.get("is_causal")
    named |= {"key": key, "value": value}
    is_grouped = not (fits_rows and query.is_cpu) and _has_grouped_kernel(node, named)
    if not (fits_rows or is_grouped):
        raise DeclinedError("no fused kernel shares heads in such a call")
    replace(node, _attend_to_shared_heads, **named, as_rows=not is_grouped)
    return True
