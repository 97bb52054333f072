"""A packed weight as a module: it moves with its model, and is saved in a documented form."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from tilewright import _core
from tilewright._errors import Error
from tilewright._packed import pack
from tilewright.torch._packed import as_packed
from tilewright.torch._quantised.codes import CODE_DTYPES, Codes
from tilewright.torch._quantised.formats import OWN_METHOD, read_layer, saved_form

_CODES, _SCALE, _ZERO = 1, 2, 3


def _plainest_zero(zero: Any) -> Any:
    """Symmetric checkpoints repeat one zero point, which as a number costs no memory or time."""
    is_whole = isinstance(zero, Tensor) and not zero.is_floating_point() and zero.numel()
    return int(zero.max()) if is_whole and zero.min() == zero.max() else zero


def _from_saved(tensors: Mapping[str, Tensor]) -> "PackedWeight":
    return PackedWeight(read_layer(tensors, {"quant_method": OWN_METHOD}))


class PackedWeight(torch.nn.Module):  # type: ignore[misc]
    """Stands for weights of (N, K), as a linear layer's are, or (G, N, K) for experts."""

    gain: Any
    # Models ask these of a layer's weight.
    dtype = torch.uint8
    requires_grad = False

    def __init__(self, weight: Codes) -> None:
        super().__init__()
        zero = _plainest_zero(weight.zero)
        packed = pack(weight.codes, weight.format, scale=weight.scale, zero=zero)
        self.format = weight.format
        self.form = (packed.coding, *packed.shape)
        self.scale_shape = tuple(weight.scale.shape)
        self.scale_dtype = self._kept_dtype(weight.scale)
        self.zero = self._kept_dtype(zero) if isinstance(zero, Tensor) else zero
        for name, x in {"packed": packed.data, "gain": weight.gain, "order": weight.order}.items():
            self.register_buffer(name, x if x is None else x.contiguous(), persistent=False)

    def _kept_dtype(self, part: Tensor) -> torch.dtype:
        """As tw_unpack gives it back."""
        if not part.is_floating_point():
            return torch.uint8 if self.format == "u4" else torch.int8
        return torch.float32 if part.dtype == torch.float64 else part.dtype

    @property
    def device(self) -> torch.device:
        return self.packed.device

    @property
    def shape(self) -> torch.Size:
        *experts, k, n = self.form[1:]
        return torch.Size((*experts, n, k))

    def unpack(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """The weights as an ordinary tensor."""
        weights = as_packed(self.packed, self.form).unpack()
        if self.gain is not None:
            weights *= self.gain.unsqueeze(-2)
        if self.order is not None:
            weights = weights.take_along_dim(self.order.argsort().unsqueeze(-1), -2)
        return weights.mT.to(dtype, memory_format=torch.contiguous_format, copy=True)

    def extra_repr(self) -> str:
        return f"{self.format}, shape={tuple(self.shape)}"

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        """Seeing this, nn.TransformerEncoderLayer leaves the path that would read the weight."""
        return NotImplemented

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`model.half()` must not round the gain."""
        gain = self.gain
        super()._apply(change, recurse)
        if gain is not None and self.gain.dtype != gain.dtype:
            self.gain = gain.to(self.device)
        return self

    # ---- Saving and loading ----

    def _saved(self) -> dict[str, Tensor]:
        packed = as_packed(self.packed, self.form)
        codes = _core.unpack(packed, _CODES, CODE_DTYPES[self.format], packed.shape)
        scale = _core.unpack(packed, _SCALE, self.scale_dtype, self.scale_shape)
        zero = self.zero
        if isinstance(zero, torch.dtype):
            zero = _core.unpack(packed, _ZERO, zero, self.scale_shape)
        return saved_form(Codes(self.format, codes, scale, zero, self.gain, self.order))

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return _from_saved, (self._saved(),)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, _keep_vars: bool) -> None:
        state.update({prefix + name: x for name, x in self._saved().items()})

    def _become(self, other: "PackedWeight") -> None:
        """The old buffers are filled if they fit, since a CUDA graph may have their addresses."""
        for name, new in other._buffers.items():
            old = self._buffers[name]
            if old is not None and new is not None and old.shape == new.shape:
                other._buffers[name] = old.copy_(new)
        for name in ("format", "form", "scale_shape", "scale_dtype", "zero", *other._buffers):
            setattr(self, name, getattr(other, name))

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        _metadata: Any,
        _strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        tensors = {
            key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)
        }
        if not tensors:
            missing.append(f"{prefix}header")
            return
        unexpected += [prefix + x for x in tensors if x not in ("header", *Codes._fields[1:])]
        try:
            loaded = _from_saved({name: x.to(self.device) for name, x in tensors.items()})
        except Error as error:
            errors.append(f"{prefix[:-1]}: {error}")
            return
        if loaded.shape == self.shape:
            self._become(loaded)
        else:
            errors.append(f"{prefix[:-1]} has shape {self.shape}, but was saved as {loaded.shape}")
