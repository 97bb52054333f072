"""Reads the experts modules of Hugging Face's transformers, and runs them with `_experts`."""

from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentTypeError, ArgumentValueError, MissingDependencyError
from tilewright.torch import _experts
from tilewright.torch._calls import FLOATS, autocast_dtype
from tilewright.torch._grouped import GROUPED_MM

try:
    from transformers import activations
    from transformers.integrations.moe import ExpertsInterface, _default_apply_gate
except ImportError as error:
    raise MissingDependencyError(
        f"register_experts needs transformers ({error}): pip install 'transformers>=5.17'"
    ) from error

# A subclass may compute something else, so only these very types count.
_ACTIVATIONS = {
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
    torch.nn.SiLU: "silu",
    torch.nn.ReLU: "relu",
}


def fused_gate(module: Any) -> str | None:
    """The activation, if the gate is the usual one. No flag says that a model has its own.

    Interleaved gates, such as gpt-oss's, are among those. Hopper would copy their weights to read
    them as two factors, which costs more than fusing saves.
    """
    inherited = getattr(type(module), "_apply_gate", None)
    is_usual = inherited is _default_apply_gate and "_apply_gate" not in vars(module)
    return _ACTIVATIONS.get(type(module.act_fn)) if module.has_gate and is_usual else None


def _projection(module: Any, name: str) -> tuple[Tensor, Tensor | None]:
    """The weights as (E, K, N), and any bias, in the dtype that the products will have."""
    weight = getattr(module, name)
    dtype = autocast_dtype(weight)
    if dtype not in FLOATS:
        raise ArgumentTypeError(
            f"tilewright's experts take float64, float32, float16 or bfloat16, "
            f"but '{name}' is {dtype}"
        )
    weight = weight.to(dtype)
    bias = getattr(module, f"{name}_bias").to(dtype) if module.has_bias else None
    return weight if module.is_transposed else weight.mT, bias


def finish_in_steps(module: Any, y: Tensor, scale: Tensor, routes: _experts.Routes) -> Tensor:
    """From the experts' results to each token's weighted sum, by way of any norm."""
    if getattr(module, "has_post_expert_norm", False):
        y = module._apply_post_expert_norm(y, _experts.of_rows(routes))
    is_here = routes.choices.flatten()[routes.slots] < routes.ends.shape[0]
    y = torch.where(is_here[:, None], y * scale[:, None], 0)
    terms = torch.empty_like(y).index_copy(0, routes.slots, y)
    return terms.view(*routes.choices.shape, y.shape[-1]).sum(1)


def check_routing(hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> None:
    shapes = [tuple(x.shape) for x in (hidden_states, top_k_index, top_k_weights)]
    if any(len(x) != 2 or x[0] != shapes[0][0] for x in shapes) or shapes[1] != shapes[2]:
        raise ArgumentValueError(
            f"'hidden_states', 'top_k_index' and 'top_k_weights' must have shapes (T, H), (T, k) "
            f"and (T, k), not {shapes[0]}, {shapes[1]} and {shapes[2]}"
        )


def experts_forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    check_routing(hidden_states, top_k_index, top_k_weights)
    weight, bias = _projection(module, "gate_up_proj" if module.has_gate else "up_proj")
    routes = _experts.sort_routes(top_k_index, weight.shape[0])
    gate = fused_gate(module)
    h = _experts.up(hidden_states.to(weight.dtype), weight, bias, gate, routes)
    if not gate:
        h = (module._apply_gate(h) if module.has_gate else module.act_fn(h)).to(weight.dtype)
    scale = top_k_weights.flatten().gather(0, routes.slots)
    weight, bias = _projection(module, "down_proj")
    if getattr(module, "has_post_expert_norm", False):
        y = GROUPED_MM(h, weight, routes.ends)
        y = y if bias is None else y + bias[_experts.of_rows(routes)]
        result = finish_in_steps(module, y, scale, routes)
    else:
        result = _experts.down(h, weight, bias, scale, routes)
    return result.to(hidden_states.dtype)


def register() -> None:
    ExpertsInterface.register("tilewright", experts_forward)
