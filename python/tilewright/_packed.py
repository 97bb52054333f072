"""Quantised weights in the library's own layout."""

from collections.abc import Sequence
from typing import Any, final

from tilewright import _core

_WEIGHTS = 0


@final
class Packed:
    """What `pack` returns: a B for `matmul`, `compile`, `explain` and `tune`.

    `data` is an array of bytes, of the codes' library and on their device. Its layout, and the
    number `coding` that names it, are private to this version.
    """

    __slots__ = ("coding", "data", "shape")

    def __init__(self, data: Any, coding: int, shape: Sequence[int]) -> None:
        self.data = data
        self.coding = coding
        self.shape = tuple(shape)

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return int(self.data.shape[0])

    def unpack(self, dtype: Any = "f32") -> Any:
        """Return the weights, (code - zero) * scale, in f32, f16 or bf16."""
        return _core.unpack(self, _WEIGHTS, dtype, self.shape)

    def __repr__(self) -> str:
        return (
            f"tilewright.Packed(coding={self.coding:#x}, shape={self.shape}, nbytes={self.nbytes})"
        )

    def __reduce__(self) -> Any:
        raise TypeError(
            "a packed weight's layout is private to this version, so it cannot be pickled; save "
            "its codes, scale and zero"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "Packed":
        return self  # Nothing changes it.


def pack(
    codes: Any,
    format: str,
    *,
    scale: Any = None,
    zero: Any = 0,
    block: tuple[int, int] | None = None,
) -> Packed:
    """Pack the weights (codes - zero) * scale, on the device of `codes`.

    `codes` is (K, N) or (G, K, N). The formats are "u4" and "e2m1", whose codes are uint8 with one
    in each byte, "s8" and "e4m3". `scale` has a value for each block, whose sides along K and N
    `block` may state. `zero` is a number, or has the shape of `scale`.
    """
    return Packed(*_core.pack(codes, format, scale, 0 if zero is None else zero, block))
