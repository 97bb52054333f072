"""The order of the rewrites and the fusion, in Dynamo's graph and then in Inductor's."""

from functools import partial
from typing import Any

from torch.fx import Graph, GraphModule

from tilewright.torch import _attention, _norms, _parts, _patches, _updates, _variances, _views
from tilewright.torch._fusion import choose, fuse, products_of, takes_all
from tilewright.torch._log import log
from tilewright.torch._lowering import FUSED
from tilewright.torch._narrowing import erase_unused_factors
from tilewright.torch._nodes import DeclinedError
from tilewright.torch._private import named_arguments, reason_to_stand_aside, remove_no_ops
from tilewright.torch._products import is_product, read_product
from tilewright.torch._region import window_from
from tilewright.torch._repeats import number_values, pin
from tilewright.torch._rewrites import PREFIX, Rewrite, Tally, apply

_OF_CALLS: dict[str, Rewrite] = {
    "row_masks": _attention.move_row_mask,
    "causal_masks": _attention.drop_causal_mask,
    "shared_heads": _attention.share_heads,
    "patches": _patches.multiply_patches,
}


def _of_products(always: bool) -> dict[str, Rewrite]:
    return {
        "einsums": _views.skip_permutation,
        "gates": partial(_views.split_gate, takes_all=always),
        "samples": partial(_views.batch_by_sample, takes_all=always),
        "updates": partial(_updates.rewrite, takes_all=always),
        "norms": partial(_norms.fold_norm, takes_all=always),
        "variances": partial(_variances.split_variance, takes_all=always),
    }


_OF_FUSED: dict[str, Rewrite] = {"parts": _parts.join_calls}

REWRITE_OPTIONS = [PREFIX + name for name in (*_OF_CALLS, *_of_products(False), *_OF_FUSED)]


def rewrite_calls(root: GraphModule, options: dict[str, Any]) -> Tally:
    """Also in subgraphs, such as those of activation checkpointing."""
    tally = Tally()
    for module in root.modules():
        if isinstance(module, GraphModule):
            apply(_OF_CALLS, module.graph, options, tally)
            module.recompile()
    return tally


def fuse_products(graph: Graph, options: dict[str, Any]) -> None:
    if reason := reason_to_stand_aside():
        log.warning("all products stay with Inductor: %s", reason)
        return
    remove_no_ops(graph)
    number_values(graph)
    pin(graph)
    tally = Tally()
    apply(_of_products(takes_all(options)), graph, options, tally)
    for node in products_of(graph):
        try:
            chosen = choose(read_product(node), window_from(node), options)
        except DeclinedError as declined:
            log.info("%s stays with Inductor: %s", node.name, declined)
        else:
            fuse(*chosen, options)
    erase_unused_factors(graph)
    calls = [named_arguments(node) for node in graph.nodes if node.target is FUSED]
    taken = sum(len(call["b"]) + bool(call["update"]) for call in calls)
    apply(_OF_FUSED, graph, options, tally)
    tally.report()
    left = sum(map(is_product, graph.nodes))
    log.info("products in this graph: %d taken, %d left to Inductor", taken, left)
