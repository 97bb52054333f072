"""Keeps attention in one of PyTorch's fused kernels when only its mask's strides rule them out.

Those kernels need each row of the mask to be contiguous. Otherwise PyTorch widens everything to
f32 and stores the scores, which costs more than all the other products of a transformer's layer.
It makes that choice while Inductor traces, so this works on Dynamo's graph.
"""

import torch
from torch.fx import GraphModule, Node

from tilewright.torch._fusion import log
from tilewright.torch._nodes import same_size

_MASK_POSITION = 3


def _has_scattered_rows(mask: object) -> bool:
    # The CPU's kernel takes any strides.
    if not isinstance(mask, torch.Tensor) or mask.is_cpu or mask.is_nested or mask.dim() < 2:
        return False
    return not same_size(mask.shape[-1], 1) and not same_size(mask.stride(-1), 1)


def _copy_masks(module: GraphModule) -> None:
    attention = torch.nn.functional.scaled_dot_product_attention
    for node in module.graph.find_nodes(op="call_function", target=attention):
        is_positional = len(node.args) > _MASK_POSITION
        mask = node.args[_MASK_POSITION] if is_positional else node.kwargs.get("attn_mask")
        if isinstance(mask, Node) and _has_scattered_rows(mask.meta.get("example_value")):
            with module.graph.inserting_before(node):
                copy = module.graph.call_method("contiguous", (mask,))
            copy.meta["example_value"] = mask.meta["example_value"].contiguous()
            node.replace_input_with(mask, copy)
            module.recompile()
            log.info("copied the mask of %s, so that a fused kernel can take it", node.name)


def make_masks_contiguous(root: GraphModule) -> None:
    """Also in subgraphs, such as those of activation checkpointing."""
    for module in root.modules():
        if isinstance(module, GraphModule):
            _copy_masks(module)
