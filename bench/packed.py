"""Rows with bf16 activations and packed weights, beside PyTorch's int4 and unquantised products."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

import tilewright as tw
from bench import torch_peers
from bench.check import sum_error
from bench.grouped import GroupedProblem
from bench.problem import Contender, NewArray, Operands
from bench.shapes import GroupedRow
from bench.stand_ins import stand_in

# For each suite: the format, the least and greatest code, and the elements of K for each scale.
CODINGS = {
    "int4": ("u4", 0, 15, 128),
    "mxfp4": ("e2m1", 0, 15, 32),
    "int8": ("s8", -127, 127, 128),
}
INT4_ZERO = 8
PACKED_COLUMNS = 64  # which are packed together
# PyTorch's int4 kernel is many times slower than bf16 from here on.
MOST_INT4PACK_ROWS = 512


def _int4pack(codes: Any, scale: Any) -> tuple[Any, Any]:
    """As torch._weight_int4pack_mm takes them. Its zero point is 8 before any that it adds."""
    pairs = (codes[::2] << 4 | codes[1::2]).T.contiguous()
    numbers = torch.stack([scale, torch.zeros_like(scale)], -1).contiguous()
    return torch._convert_weight_to_int4pack(pairs, 8), numbers


class PackedProblem(GroupedProblem):
    """One group is a dense product. The scales are powers of two, so bf16 holds each weight."""

    def __init__(self, row: GroupedRow, options: dict[str, Any]) -> None:
        self.format, self.least, self.most, self.block = CODINGS[row.suite]
        super().__init__(row, options)
        self._for_peers = WeakTensorKeyDictionary()

    def _count_work(self) -> None:
        row = self.row
        each = (1 if self.format == "s8" else 0.5) + (1 + (self.format != "e2m1")) / self.block
        weights = int(self.sizes.count_nonzero()) * row.n * row.k
        self.bytes = int(weights * each) + 2 * row.m * (row.n + row.k)

    def _has_int4pack(self, x: Any) -> bool:
        row = self.row
        fits = row.groups == 1 and row.k % self.block == 0 and row.n % 8 == 0
        return bool(x.is_cuda and self.format == "u4" and fits and row.m < MOST_INT4PACK_ROWS)

    def operands(self, new: NewArray) -> Operands:
        row = self.row
        x = torch_peers.as_tensor(new((row.m, row.k), "bf16"))
        lines = (row.groups, row.n) if row.groups > 1 else (row.n,)
        dtype = torch.int8 if self.least else torch.uint8
        codes = x.new_empty((*lines, row.k), dtype=dtype).random_(self.least, self.most + 1).mT
        scale = x.new_empty((*lines, -(-row.k // self.block))).random_(-1, 1).exp2().mT
        scale /= {"u4": 4, "e2m1": 2, "s8": 64}[self.format]
        if self.format == "e2m1":
            scale = scale.to(torch.float8_e8m0fnu)
        zero = INT4_ZERO * (self.format == "u4")
        weights = tw.pack(codes, self.format, scale=scale, zero=zero, block=(self.block, 1))
        dense = weights.unpack("bf16").mT.contiguous().mT
        self._for_peers[x] = dense, _int4pack(codes, scale) if self._has_int4pack(x) else None
        return Operands(x, weights, {"offsets": self._ends(x)} if row.groups > 1 else {})

    def stand_ins(self) -> Operands:
        """Packing on the CPU is slow, and the first few columns tell the coding and the size."""
        row = self.row
        small = dataclasses.replace(row, groups=1, m=1, n=PACKED_COLUMNS)
        packed = PackedProblem(small, {}).operands(stand_in).b
        count = row.groups * -(-row.n // PACKED_COLUMNS)
        shape = (row.groups, row.k, row.n)[row.groups == 1 :]
        weights = tw.Packed(packed.data.new_empty(count * packed.nbytes), packed.coding, shape)
        x = self._tensor(stand_in, row.m, row.k)
        return Operands(x, weights, {"offsets": self._ends(x)} if row.groups > 1 else {})

    def exact(self, operands: Operands) -> tuple[Any, Any]:
        dense = self._for_peers[operands.a][0]
        return self._exact_rows(operands.a, dense.view(-1, *dense.shape[-2:])), sum_error(self)

    def peers(self) -> dict[str, Contender]:
        def grouped(x: Operands) -> Any:
            return torch._grouped_mm(x.a, self._for_peers[x.a][0], x.named["offsets"])

        def through(library: str) -> Callable[[Operands], Any]:
            def product(x: Operands) -> Any:
                if x.a.is_cuda:
                    torch.backends.cuda.preferred_blas_library(library)
                return x.a @ self._for_peers[x.a][0]

            return product

        def int4pack(x: Operands) -> Any:
            codes, numbers = self._for_peers[x.a][1]
            return torch._weight_int4pack_mm(x.a, codes, self.block, numbers)

        if self.row.groups > 1:
            return {"bf16 _grouped_mm": grouped}
        peers = {f"bf16 {library}": through(library) for library in ("cublaslt", "cublas")}
        return peers | (
            {"int4pack": int4pack} if any(map(self._has_int4pack, self._for_peers)) else {}
        )
