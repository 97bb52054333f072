"""Lets attention use one of PyTorch's fused kernels when its mask only keeps or drops whole rows.

Those kernels refuse a mask that is broadcast along the keys. PyTorch then widens everything to f32
and stores the scores, which costs more than all the other products of a transformer's layer. It
makes that choice while Inductor traces, so this works on Dynamo's graph.

A contiguous copy of the mask would not do: cuDNN's kernel does not zero a wholly masked row.
"""

import operator

import torch
from torch.fx import GraphModule, Node

from tilewright.torch._log import log
from tilewright.torch._nodes import is_row_major, same_size
from tilewright.torch._private import statically_known_true

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def _selects_rows(node: object) -> bool:
    mask = node.meta.get("example_value") if isinstance(node, Node) else None
    # The CPU's kernel takes any strides.
    if not isinstance(mask, torch.Tensor) or mask.is_cpu or mask.is_nested or mask.dim() < 2:
        return False
    repeats = statically_known_true(mask.shape[-1] > 1) and same_size(mask.stride(-1), 0)
    return bool(repeats and mask.dtype == torch.bool)


def _mask_afterwards(node: Node) -> bool:
    named = dict(zip(_PARAMETERS, node.args, strict=False)) | node.kwargs
    mask = named.pop("attn_mask", None)
    if not _selects_rows(mask) or named.get("dropout_p") or named.get("is_causal"):
        return False
    if not is_row_major(node.meta["example_value"]):
        return False
    graph = node.graph
    with graph.inserting_before(node):
        unmasked = graph.call_function(node.target, (), named)
        rows = graph.call_method("narrow", (mask, -1, 0, 1))
        # Unlike `where`, a product lets NaN through, as weights of zero do.
        masked = graph.call_function(operator.mul, (unmasked, rows))
        # A fused kernel has its own layout, which a later view may not allow.
        result = graph.call_method("contiguous", (masked,))
    for new in (unmasked, masked, result):
        new.meta = dict(node.meta)
    rows.meta["example_value"] = mask.meta["example_value"].narrow(-1, 0, 1)
    node.replace_all_uses_with(result)
    graph.erase_node(node)
    return True


def move_row_masks(root: GraphModule) -> None:
    """Also in subgraphs, such as those of activation checkpointing."""
    attention = torch.nn.functional.scaled_dot_product_attention
    for module in root.modules():
        if isinstance(module, GraphModule):
            for node in module.graph.find_nodes(op="call_function", target=attention):
                if _mask_afterwards(node):
                    module.recompile()
                    log.info("%s is masked afterwards, so that a fused kernel can run", node.name)
