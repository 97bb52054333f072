"""Rows in DeepSeek's recipe: e4m3, with a scale for each 1x128 of A and each 128x128 of B."""

from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from bench import torch_peers
from bench.check import sum_error
from bench.grouped import GroupedProblem
from bench.problem import Contender, NewArray, Operands
from bench.shapes import GroupedRow

BLOCK = 128
# Scales lie this near 1, so the error's bound for unscaled factors nearly holds.
SPREAD = 0.25
PEER_ROWS = 4  # cuBLAS takes only a multiple of this many


def _scales(new: NewArray, *shape: int) -> Any:
    return 1 + SPREAD * torch_peers.as_tensor(new(shape, "f32")).clamp(-1, 1)


def _scaled(codes: Any, scales: Any, side: int) -> Any:
    """Return in f64 the lines of K that these stand for."""
    spread = scales.repeat_interleave(side, -2).repeat_interleave(BLOCK, -1)
    return codes.double() * spread[..., : codes.shape[-2], : codes.shape[-1]]


class BlockProblem(GroupedProblem):
    """One group is a dense product. For more, PyTorch needs a loop that knows their sizes."""

    def __init__(self, row: GroupedRow, options: dict[str, Any]) -> None:
        super().__init__(row, options)
        # The peer gets for free its spare rows, and each group's scales by columns and apart.
        self._for_peer = WeakTensorKeyDictionary()

    def _count_work(self) -> None:
        row = self.row
        self.bytes = int(self.sizes.count_nonzero()) * row.n * row.k + row.m * (2 * row.n + row.k)

    def operands(self, new: NewArray) -> Operands:
        row = self.row
        depth = -(-row.k // BLOCK)
        a, weights, named = super().operands(new)
        a_scale = _scales(new, depth, row.m).T
        b_scale = _scales(new, row.groups, -(-row.n // BLOCK), depth).mT
        if row.groups == 1:
            weights, b_scale, named = weights[0], b_scale[0], {}
        operands = Operands(a, weights, named | {"a_scale": a_scale, "b_scale": b_scale})
        self._for_peer[a] = self._padded(operands)
        return operands

    def _padded(self, operands: Operands) -> list[tuple[int, slice, Any, Any]]:
        """Each group runs on into the next one's rows, whose results are then overwritten."""
        a, scale = (
            torch.cat([x, x[:1].expand(PEER_ROWS, -1)])
            for x in (operands.a.view(torch.uint8), operands.named["a_scale"])
        )
        spans = [slice(x.start, x.stop + (x.start - x.stop) % PEER_ROWS) for x in self._spans()]
        return [
            (g, span, a[span].view(operands.a.dtype), scale[span].T.contiguous().T)
            for g, span in enumerate(spans)
            if span.stop > span.start
        ]

    def _by_group(self, operands: Operands) -> tuple[Any, Any]:
        pair = operands.b, operands.named["b_scale"]
        return pair if self.row.groups > 1 else (pair[0][None], pair[1][None])

    def exact(self, operands: Operands) -> tuple[Any, Any]:
        weights, b_scale = self._by_group(operands)
        a = _scaled(operands.a, operands.named["a_scale"], 1)
        b = _scaled(weights.mT, b_scale.mT, BLOCK).mT
        return self._exact_rows(a, b), sum_error(self) * (1 + SPREAD) ** 2

    def peers(self) -> dict[str, Contender]:
        def scaled_mm(x: Operands) -> Any:
            weights, b_scale = self._by_group(x)
            y = x.a.new_empty((self.row.m + PEER_ROWS, self.row.n), dtype=torch.bfloat16)
            for g, span, a, a_scale in self._for_peer[x.a]:
                torch._scaled_mm(a, weights[g], a_scale, b_scale[g], out_dtype=y.dtype, out=y[span])
            return y[: self.row.m]

        return {"_scaled_mm": scaled_mm}
