"""Offers tilewright's kernels to Inductor's max-autotune, which times them beside its own."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright._core import __version__
from tilewright.torch import _calls
from tilewright.torch._calls import FLOATS, FP8
from tilewright.torch._kernels import reason_not_to_use
from tilewright.torch._private import (
    ExternKernelChoice,
    InductorChoices,
    config,
    install_choices,
    reason_to_stand_aside,
)

# The planner's own choice, and both answers to the question on which its model is least sure.
_SCHEDULES = {"cpu": (None,), "cuda": (None, "split=none", "split=stream-k")}


# Inductor stores timings by a candidate's keywords, so each takes the version and ignores it.
def tilewright_mm(a: Tensor, b: Tensor, *, version: str, **keywords: Any) -> None:
    _calls.product(a, b, **keywords)


def tilewright_addmm(c: Tensor, a: Tensor, b: Tensor, *, version: str, **keywords: Any) -> None:
    _calls.add_product(c, a, b, **keywords)


def tilewright_scaled_mm(*tensors: Tensor, version: str, **keywords: Any) -> None:
    _calls.scaled_product(*tensors, **keywords)


_MM = ExternKernelChoice(tilewright_mm)
_ADDMM = ExternKernelChoice(tilewright_addmm)
_SCALED_MM = ExternKernelChoice(tilewright_scaled_mm)
_CHOICES = {"mm": _MM, "bmm": _MM, "addmm": _ADDMM, "baddbmm": _ADDMM, "scaled_mm": _SCALED_MM}


def _can_run(name: str, inputs: Any, layout: Any) -> bool:
    a, b = inputs.mat1mat2()
    if layout.dtype not in FLOATS or not _calls.can_multiply(a.get_dtype(), layout.device):
        return False
    if reason_not_to_use(layout.device):
        return False
    if name != "scaled_mm":
        dtypes = {node.get_dtype() for node in inputs.nodes()}
        return a.get_dtype() == b.get_dtype() and dtypes <= set(FLOATS)
    scale_a, scale_b = inputs.nodes()[2:4]
    return (
        {a.get_dtype(), b.get_dtype()} <= set(FP8)
        and scale_a.get_dtype() == scale_b.get_dtype() == torch.float32
        and _calls.takes_scales(layout.size, scale_a.get_size(), scale_b.get_size())
    )


def _candidates(name: str, inputs: Any, atens_keywords: dict[str, Any]) -> list[Any]:
    layout = inputs.output_layout(flexible=False)
    if not _can_run(name, inputs, layout):
        return []
    keywords: dict[str, Any] = {"version": __version__}
    if _CHOICES[name] is _ADDMM:
        keywords |= {factor: inputs.get_scalar(factor) for factor in ("beta", "alpha")}
    if name == "scaled_mm":
        keywords["fast_accum"] = bool(atens_keywords.get("use_fast_accum"))
    return [
        _CHOICES[name].bind(inputs.nodes(), layout, schedule=schedule, **keywords)
        for schedule in _SCHEDULES[layout.device.type]
    ]


class _Choices:
    """Extends the handler that was there before."""

    def get_template_configs(
        self,
        kernel_inputs: Any,
        templates: list[Any],
        op_name: str,
        kwarg_overrides: dict[str, dict[str, Any]] | None = None,
    ) -> list[Any]:
        inherited = super().get_template_configs  # type: ignore[misc]
        choices = list(inherited(kernel_inputs, templates, op_name, kwarg_overrides))
        is_tuning = config.max_autotune or config.max_autotune_gemm
        # One product may ask several times, and only once with ATen's candidate.
        aten = next((x for x in templates if isinstance(x, ExternKernelChoice)), None)
        if is_tuning and aten and op_name in _CHOICES and not reason_to_stand_aside():
            choices += _candidates(
                op_name, kernel_inputs, (kwarg_overrides or {}).get(aten.uid, {})
            )
        return choices

    def uuid(self) -> Any:
        return "tilewright", __version__, getattr(super(), "uuid", lambda: None)()


def _make_handler(version: str, earlier: Callable[[], Any]) -> Any:
    base = earlier()
    handler: Any = object.__new__(type("TilewrightChoices", (_Choices, type(base)), {}))
    handler.__dict__.update(base.__dict__)
    return handler


def enable() -> None:
    factory = config.inductor_choices_class or InductorChoices
    if getattr(factory, "func", None) is not _make_handler:
        # Before 2.12 the cache's key holds this, pickled, in place of the handler's uuid.
        factory = functools.partial(_make_handler, __version__, factory)
    install_choices(factory)
