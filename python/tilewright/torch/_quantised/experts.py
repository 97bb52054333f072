"""An experts module of transformers, with packed weights."""

from typing import Any

import torch
from torch import Tensor

from tilewright.torch import _experts, _transformers
from tilewright.torch._calls import autocast_dtype
from tilewright.torch._packed import PACKED_MM, ROUTED_MM, column_terms
from tilewright.torch._quantised.weight import PackedWeight


def places(source: Any) -> dict[str, tuple[str, slice]]:
    """For each of our weights, the source's tensor that holds it, and its columns there."""
    down = {"down": ("down_proj", slice(None))}
    if not source.has_gate:
        return {"up": ("up_proj", slice(None))} | down
    width = source.gate_up_proj.shape[2 if source.is_transposed else 1] // 2
    halves = slice(width), slice(width, None)
    gate, up = halves if source.is_concatenated else (slice(0, None, 2), slice(1, None, 2))
    return {"gate": ("gate_up_proj", gate), "up": ("gate_up_proj", up)} | down


def dense_weight(source: Any, name: str, columns: slice) -> Tensor:
    """As (E, K, N)."""
    weight = getattr(source, name)
    return (weight if source.is_transposed else weight.mT)[..., columns]


def _gate_text(source: Any) -> str | None:
    """The gate as an epilogue of g and u, if we know what it computes."""
    if activation := _transformers.fused_gate(source):
        return f"{activation}(g) * u"
    if type(source).__name__ == "GptOssExperts" and "_apply_gate" not in vars(source):
        limit, alpha = float(source.limit), float(source.alpha)
        return (
            f"t = minimum(g, {limit}); (clamp(u, -{limit}, {limit}) + 1) * t * sigmoid(t * {alpha})"
        )
    return None


class QuantExperts(torch.nn.Module):  # type: ignore[misc]
    """Takes the place of `source`, and its biases. What is left of that computes unknown gates."""

    def __init__(self, source: Any, weights: dict[str, PackedWeight]) -> None:
        super().__init__()
        self.places = places(source)
        self.num_experts = weights["down"].shape[0]
        self.gate_text = _gate_text(source)
        self.has_norm = getattr(source, "has_post_expert_norm", False)
        for part, weight in weights.items():
            self.add_module(part, weight)
        for name in dict.fromkeys(name for name, _ in self.places.values()):
            delattr(source, name)
            self.register_parameter(f"{name}_bias", source._parameters.pop(f"{name}_bias", None))
        self.source = source
        self.train(source.training)

    def _bias(self, part: str) -> Tensor | None:
        name, columns = self.places[part]
        bias = getattr(self, f"{name}_bias")
        return None if bias is None else bias[:, columns]

    def _terms(self, part: str, acc: str, operands: dict[str, Tensor]) -> str:
        return column_terms(acc, getattr(self, part).gain, self._bias(part), operands)

    # ---- In separate steps, each with a gradient ----

    def _product(self, part: str, x: Tensor, routes: _experts.Routes) -> Tensor:
        weight, bias = getattr(self, part), self._bias(part)
        experts = _experts.of_rows(routes)
        if weight.order is not None:
            x = x.gather(1, weight.order[experts])
        y = PACKED_MM(x, weight.packed, weight.form, weight.gain, routes.ends, None)
        return y if bias is None else y + bias[experts].to(y.dtype)

    def _up_in_steps(self, x: Tensor, routes: _experts.Routes) -> Tensor:
        x = x.index_select(0, routes.tokens)
        up = self._product("up", x, routes)
        if not self.source.has_gate:
            return self.source.act_fn(up).to(x.dtype)
        halves = [self._product("gate", x, routes), up]
        both = torch.stack(halves, 1 if self.source.is_concatenated else 2).flatten(1)
        return self.source._apply_gate(both).to(x.dtype)

    # ---- In one launch each ----

    def _up(self, x: Tensor, routes: _experts.Routes) -> Tensor:
        operands: dict[str, Tensor] = {}
        g, u = self._terms("gate", "acc", operands), self._terms("up", "acc2", operands)
        call = self.up.form, f"g = {g}; u = {u}; {self.gate_text}", list(operands.values())
        factors = [self.gate.packed, self.up.packed]
        return ROUTED_MM(x, factors, *call, routes.ends, routes.tokens, False, False)

    def _down(self, h: Tensor, scale: Tensor, routes: _experts.Routes) -> Tensor:
        operands = {"x0": scale}
        epilogue = f"({self._terms('down', 'acc', operands)}) * x0[m]"
        call = h, [self.down.packed], self.down.form, epilogue, list(operands.values())
        return _experts.sum_by_token(
            lambda clears: ROUTED_MM(*call, routes.ends, routes.slots, True, clears), routes
        )

    def _gate_is_fusable(self) -> bool:
        if not self.gate_text or self.gate.form != self.up.form:
            return False
        return self.gate.order is None and self.up.order is None

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        _transformers.check_routing(hidden_states, top_k_index, top_k_weights)
        x = hidden_states.to(autocast_dtype(hidden_states))
        routes = _experts.sort_routes(top_k_index, self.num_experts)
        scale = top_k_weights.flatten().gather(0, routes.slots)
        inputs = x, scale, *self.parameters()
        trains = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        h = (self._up if not trains and self._gate_is_fusable() else self._up_in_steps)(x, routes)
        if trains or self.has_norm or self.down.order is not None:
            y = self._product("down", h, routes)
            result = _transformers.finish_in_steps(self.source, y, scale, routes)
        else:
            result = self._down(h, scale, routes)
        return result.to(hidden_states.dtype)
