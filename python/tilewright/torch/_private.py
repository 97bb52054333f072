"""Everything that the back end and the autotune candidates take from PyTorch's private modules."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from tilewright._errors import UnsupportedError

TESTED_VERSIONS = "2.10 to 2.16"


def _unsupported(lack: object) -> UnsupportedError:
    return UnsupportedError(
        f"tilewright cannot plug into the compiler of PyTorch {torch.__version__} ({lack}); "
        f"it supports PyTorch {TESTED_VERSIONS}"
    )


try:
    from torch import _TorchCompileInductorWrapper as Inductor
    from torch._dispatch.python import enable_python_dispatcher
    from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
    from torch._inductor import config, ir
    from torch._inductor.choices import InductorChoices
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.custom_graph_pass import (
        CustomGraphPass,
        CustomPartitionerFn,
        get_hash_for_files,
    )
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.fx_passes.post_grad import remove_assert_ops, remove_noop_ops
    from torch._inductor.lowering import add_needs_realized_inputs, register_lowering
    from torch._inductor.select_algorithm import ExternKernelChoice, extern_kernels
    from torch._inductor.utils import convert_shape_to_inductor, convert_shape_to_symint
    from torch._inductor.virtualized import V
    from torch._ops import HigherOrderOperator
    from torch.fx.experimental.symbolic_shapes import statically_known_true
    from torch.utils._python_dispatch import TorchDispatchMode
except ImportError as error:
    raise _unsupported(error) from error

for _owner, _name in (
    (config, "post_grad_custom_pre_pass"),
    (config, "custom_partitioner_fn"),
    (config, "inductor_choices_class"),
    (InductorChoices, "get_template_configs"),
    (V, "set_choices_handler"),
    (ir, "ExternKernelOut"),
    (ir, "ExternKernelAlloc"),
    (ir, "MultiOutput"),
    (ir, "DtypeView"),
):
    if not hasattr(_owner, _name):
        raise _unsupported(f"it has no {_name}")

__all__ = [
    "CustomGraphPass",
    "CustomPartitionerFn",
    "ExternKernelChoice",
    "HigherOrderOperator",
    "Inductor",
    "InductorChoices",
    "TorchDispatchMode",
    "compile_fx",
    "config",
    "enable_python_dispatcher",
    "extern_kernels",
    "get_hash_for_files",
    "ir",
    "min_cut_rematerialization_partition",
    "must_recompute",
    "select_decomp_table",
    "statically_known_true",
]


def remove_no_ops(graph: torch.fx.Graph) -> None:
    """Inductor does this only after our pass, which would mistake such nodes for work."""
    remove_noop_ops(graph)
    remove_assert_ops(graph)


def lower_with(operator: Any, lowering: Callable[..., Any]) -> None:
    register_lowering(operator, type_promotion_kind=None)(lowering)
    add_needs_realized_inputs(operator)


def traced_strides() -> list[Any]:
    """Of the first result of the node that is being lowered."""
    return list(convert_shape_to_inductor(V.graph.current_node.meta["val"][0].stride()))


def reason_to_stand_aside() -> str | None:
    """Why the present settings need every product to stay as it is."""
    if config.cpp_wrapper or getattr(config, "fx_wrapper", False):
        return "only Inductor's Python wrapper can call tilewright"
    if getattr(config, "_micro_pipeline_tp", False):
        return "asynchronous tensor parallelism rewrites them itself"
    return None


def prefers_cudnn_to_math() -> bool:
    """On most GPUs, attention would sooner store its scores than call cuDNN."""
    kinds, order = torch.nn.attention.SDPBackend, torch._C._get_sdp_priority_order()
    return bool(order.index(int(kinds.CUDNN_ATTENTION)) < order.index(int(kinds.MATH)))


def mutates(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and bool(schema.is_mutable)


def named_arguments(node: torch.fx.Node) -> dict[str, Any]:
    """An operator's arguments in the order of its schema, with defaults filled in."""
    schema = node.target._schema.arguments
    named = {
        argument.name: node.kwargs.get(argument.name, argument.default_value) for argument in schema
    }
    named.update(zip(named, node.args, strict=False))
    return named


def example_size(size: Any, otherwise: int) -> int:
    """A size as it was when traced, without a guard. One that depends on data has no such value."""
    hint = size if isinstance(size, int) else size.node.hint
    return otherwise if hint is None else int(hint)


def example_sizes(expressions: list[Any], otherwise: int) -> tuple[int, ...]:
    """The same, for sizes in the form that Inductor's layouts have."""
    return tuple(example_size(size, otherwise) for size in convert_shape_to_symint(expressions))


def reset_cuda_graphs() -> None:
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()


def install_choices(factory: Callable[[], Any]) -> None:
    """Set the hook through which max-autotune asks for candidates."""
    config.inductor_choices_class = factory
    # From 2.12 on a setting holds in one thread only, and autograd compiles in others.
    config._config["inductor_choices_class"].default = factory
    # A thread that has compiled before has made its handler already.
    V.set_choices_handler(factory())
