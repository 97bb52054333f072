"""torch.compile(backend="tilewright"): Inductor, with the fusion pass."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tilewright._core import __version__
from tilewright._errors import ArgumentTypeError, ArgumentValueError
from tilewright.torch._calls import HOPPER, capability, uses_tf32
from tilewright.torch._checkpoints import fuse_checkpoints
from tilewright.torch._fusion import takes_all
from tilewright.torch._kernels import reason_not_to_use
from tilewright.torch._passes import REWRITE_OPTIONS, fuse_products, rewrite_calls
from tilewright.torch._private import (
    CustomGraphPass,
    CustomPartitionerFn,
    Inductor,
    compile_fx,
    config,
    get_hash_for_files,
    min_cut_rematerialization_partition,
    reason_to_stand_aside,
    reset_cuda_graphs,
)
from tilewright.torch._repeats import is_pinned, number_values, pin
from tilewright.torch._thin import decompositions_that_keep_products

_PREFIX = "tilewright."
_OPTIONS = {
    "always": bool,
    "batch_invariant": bool,
    "fast_accum": bool,
    "precision": str,
    "schedule": str,
    "workspace_limit": int,
    "max_sms": int,
    "max_kernels": int,
    "threads": int,
    **dict.fromkeys(REWRITE_OPTIONS, bool),
}
_HOOK = "post_grad_custom_pre_pass"
_PARTITIONER = "custom_partitioner_fn"


@functools.cache
def _source_hash() -> bytes:
    sources = tuple(sorted(map(str, Path(__file__).parent.glob("*.py"))))
    return bytes(get_hash_for_files(sources, __version__))


class FusionPass(CustomGraphPass):  # type: ignore[misc]
    """Runs before Inductor's own patterns, which differ by device and version, after the user's."""

    def __init__(self, options: dict[str, Any], earlier: Sequence[Any], are_usable: bool) -> None:
        self.options = options
        self.earlier = earlier
        self.are_usable = are_usable

    def __call__(self, graph: torch.fx.Graph) -> None:
        for user_pass in self.earlier:
            user_pass(graph)
        fuse_products(graph, self.options)

    def uuid(self) -> Any:
        """All that shapes the graph. None turns Inductor's cache off."""
        earlier = tuple(getattr(each, "uuid", lambda: None)() for each in self.earlier)
        if None in earlier:
            return None
        settings = torch.get_num_threads(), uses_tf32(torch.float32, torch.device("cuda"))
        return (
            _source_hash(),
            repr(sorted(self.options.items())),
            settings,
            earlier,
            self.are_usable,
        )


class Partitioner(CustomPartitionerFn):  # type: ignore[misc]
    """Splits a joint graph as Inductor or the user would, and pins what both parts compute."""

    def __init__(self, options: dict[str, Any] | None, theirs: Any = None) -> None:
        """With no `options`, checkpoints are left for the pass."""
        self.options = options
        self.theirs = theirs

    def __call__(self, joint: torch.fx.GraphModule, inputs: Any, **keywords: Any) -> Any:
        if self.options is not None:
            fuse_checkpoints(joint.graph, self.options)
        number_values(joint.graph)
        parts = (self.theirs or min_cut_rematerialization_partition)(joint, inputs, **keywords)
        pin(*(part.graph for part in parts))
        for part in parts:
            # Inductor's cache sees each part alone, and of metadata only the module's.
            part.meta["tilewright_pinned"] = [x.name for x in part.graph.nodes if is_pinned(x)]
        return parts

    def uuid(self) -> Any:
        """The pass's own covers our source and options."""
        return "tilewright" if self.theirs is None else self.theirs.uuid()


def _own_options(options: dict[str, Any]) -> dict[str, Any]:
    own = {key.removeprefix(_PREFIX): x for key, x in options.items() if key.startswith(_PREFIX)}
    for name, value in own.items():
        if name not in _OPTIONS:
            known = ", ".join(_PREFIX + option for option in _OPTIONS)
            raise ArgumentValueError(f"unknown option '{_PREFIX}{name}'; the options are {known}")
        if type(value) is not _OPTIONS[name]:
            raise ArgumentTypeError(
                f"'{_PREFIX}{name}' must be of type {_OPTIONS[name].__name__}, not {value!r}"
            )
    if own.get("precision", "split") != "split":
        raise ArgumentValueError(f"'{_PREFIX}precision' takes only 'split'; PyTorch sets TF32")
    return own


def compile_graph(
    graph: torch.fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
) -> Any:
    """The entry point. `mode`, `name`, and the options that are not ours, go to Inductor."""
    options = options or {}
    theirs = {key: value for key, value in options.items() if not key.startswith(_PREFIX)}
    own = _own_options(options)
    patches = Inductor(mode, theirs, None).config
    gpus = {x.device for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda}
    are_usable = not any(map(reason_not_to_use, gpus))
    keywords: dict[str, Any] = {"compile_region_name": name} if name else {}
    with config.patch(patches):
        earlier = getattr(config, _HOOK) or ()
        earlier = earlier if isinstance(earlier, list | tuple) else (earlier,)
        patches[_HOOK] = FusionPass(own, earlier, are_usable)
        # The user's own pass is promised the first look at every product.
        patches[_PARTITIONER] = Partitioner(None if earlier else own, getattr(config, _PARTITIONER))
        if are_usable and not reason_to_stand_aside():
            if own.get("batch_invariant") or set(map(capability, gpus)) == {HOPPER}:
                # Inductor would copy unaligned operands into padded ones. We need no such help.
                patches.setdefault("shape_padding", False)
            if takes_all(own):
                keywords["decompositions"] = decompositions_that_keep_products()
    tally = rewrite_calls(graph, own)
    compiled = compile_fx(graph, inputs, config_patches=patches, **keywords)
    tally.report()
    return compiled


# torch.compiler.reset() calls this.
compile_graph.reset = reset_cuda_graphs  # type: ignore[attr-defined]
