"""The two models of the benchmark that transformers lacks, in plain PyTorch."""

from typing import Any

import torch
from torch.nn import Linear, Module
from torch.nn import functional as F


class Lora(Module):  # type: ignore[misc]
    """A frozen layer and a trained f32 update of low rank, in the order in which PEFT runs them."""

    def __init__(self, frozen: Any, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = Linear(frozen.in_features, rank, bias=False)
        self.up = Linear(rank, frozen.out_features, bias=False)

    def forward(self, x: Any) -> Any:
        result = self.frozen(x)
        return (result + self.up(self.down(x.float())) * 2.0).to(result.dtype)


class _DitBlock(Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = Linear(width, 6 * width)
        self.qkv, self.out = Linear(width, 3 * width), Linear(width, width)
        self.up, self.down = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, x: Any, condition: Any) -> Any:
        terms = self.modulation(F.silu(condition))[:, None].chunk(6, -1)

        def normed(h: Any, shift: Any, scale: Any) -> Any:
            return F.layer_norm(h, h.shape[-1:], eps=1e-6) * (1 + scale) + shift

        qkv = self.qkv(normed(x, *terms[:2])).unflatten(2, (3, self.heads, -1))
        mixed = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        x = x + terms[2] * self.out(mixed.transpose(1, 2).flatten(2))
        return x + terms[5] * self.down(F.gelu(self.up(normed(x, *terms[3:5])), approximate="tanh"))


class Dit(Module):  # type: ignore[misc]
    """Blocks of a diffusion transformer, whose norms and gates vary by sample."""

    def __init__(self, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.width = width
        self.blocks = torch.nn.ModuleList(_DitBlock(width, heads) for _ in range(depth))

    def forward(self, x: Any, condition: Any) -> tuple[Any]:
        for block in self.blocks:
            x = block(x, condition)
        return (x,)
