"""torch.compile(backend="tilewright"): Inductor, with the fusion pass."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tilewright._core import __version__
from tilewright._errors import ArgumentTypeError, ArgumentValueError
from tilewright.torch._attention import move_row_masks
from tilewright.torch._calls import HOPPER, capability, uses_tf32
from tilewright.torch._fusion import fuse_products
from tilewright.torch._private import (
    CustomGraphPass,
    Inductor,
    config,
    get_hash_for_files,
    reason_to_stand_aside,
    reset_cuda_graphs,
)

_PREFIX = "tilewright."
_OPTIONS = {
    "always": bool,
    "batch_invariant": bool,
    "fast_accum": bool,
    "schedule": str,
    "workspace_limit": int,
    "max_sms": int,
    "max_kernels": int,
    "threads": int,
}
_HOOK = "post_grad_custom_pre_pass"


@functools.cache
def _source_hash() -> bytes:
    sources = tuple(sorted(map(str, Path(__file__).parent.glob("*.py"))))
    return bytes(get_hash_for_files(sources, __version__))


class FusionPass(CustomGraphPass):  # type: ignore[misc]
    """Runs before Inductor's own patterns, which differ by device and version, after the user's."""

    def __init__(self, options: dict[str, Any], earlier: Sequence[Any]) -> None:
        self.options = options
        self.earlier = earlier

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
        return _source_hash(), repr(sorted(self.options.items())), settings, earlier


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
    return own


def _is_on_hopper(inputs: Sequence[Any]) -> bool:
    devices = {x.device for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda}
    return set(map(capability, devices)) == {HOPPER}


def compile_graph(
    graph: torch.fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """The entry point. `mode`, and the options that are not ours, go to Inductor."""
    options = options or {}
    theirs = {key: value for key, value in options.items() if not key.startswith(_PREFIX)}
    inductor = Inductor(mode, theirs, None)
    earlier = inductor.config.get(_HOOK, getattr(config, _HOOK)) or ()
    earlier = earlier if isinstance(earlier, list | tuple) else (earlier,)
    inductor.config[_HOOK] = FusionPass(_own_options(options), earlier)
    with config.patch(inductor.config):
        if _is_on_hopper(inputs) and not reason_to_stand_aside():
            # Inductor would copy unaligned operands into padded ones. We need no such help.
            inductor.config.setdefault("shape_padding", False)
    move_row_masks(graph)
    return inductor(graph, inputs)


# torch.compiler.reset() calls this.
compile_graph.reset = reset_cuda_graphs  # type: ignore[attr-defined]
