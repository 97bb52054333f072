"""A linear layer whose weight is packed."""

import math
from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentValueError
from tilewright.torch._calls import FLOATS, autocast_dtype
from tilewright.torch._packed import PACKED_MM
from tilewright.torch._quantised.formats import Config, Tensors, read_layer
from tilewright.torch._quantised.weight import PackedWeight


class QuantLinear(torch.nn.Linear):  # type: ignore[misc]
    """As torch.nn.Linear, with a quantised weight that no gradient reaches.

    `from_checkpoint`, `quantize` and `load_model` make these. `weight.unpack()` gives the weight.
    """

    def __init__(self, weight: PackedWeight, bias: torch.nn.Parameter | None = None) -> None:
        # The base class would allocate a weight. It is the base so that PEFT finds these layers.
        torch.nn.Module.__init__(self)
        if len(weight.shape) != 2:
            raise ArgumentValueError(f"a linear layer's weight is (N, K), not {weight.shape}")
        self.out_features, self.in_features = weight.shape
        if bias is not None and (bias.shape != weight.shape[:1] or bias.dtype not in FLOATS):
            raise ArgumentValueError(
                f"'bias' must be {self.out_features} floats, not {bias.dtype} {tuple(bias.shape)}"
            )
        self.weight = weight
        self.register_parameter("bias", bias)

    @classmethod
    def from_checkpoint(cls, tensors: Tensors, config: Config) -> "QuantLinear":
        """`tensors` are one layer's, by last name, and `config` is the quantization_config."""
        weight, bias = PackedWeight(read_layer(tensors, config)), tensors.get("bias")
        return cls(weight, bias if bias is None else torch.nn.Parameter(bias.clone(), False))

    def forward(self, input: Tensor) -> Any:
        weight, rows = self.weight, input.shape[:-1]
        if input.dim() == 0 or input.shape[-1] != self.in_features:
            raise ArgumentValueError(
                f"the input has shape {tuple(input.shape)}, but must end in {self.in_features}"
            )
        x = input.to(autocast_dtype(input)).reshape(math.prod(rows), self.in_features)
        if weight.order is not None:
            x = x.index_select(1, weight.order)
        y = PACKED_MM(x, weight.packed, weight.form, weight.gain, None, self.bias)
        return y if input.dim() == 2 else y.view(*rows, self.out_features)
