"""Reads one layer of a quantised checkpoint: its tensors by last name, and the config's word.

A layer computes x @ W.T, with W of (N, K). What is read here is W.T.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from tilewright._errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from tilewright.torch._calls import FLOATS, block_count
from tilewright.torch._quantised.codes import CODE_DTYPES, MX_BLOCK, Codes, fields

Config = Mapping[str, Any]
Tensors = Mapping[str, Tensor]

# The saved form of our own modules, which docs/quantised.md describes.
OWN_METHOD = "tilewright"
VERSION = 1

_WORD = (torch.int32,)
_BYTE = (torch.uint8,)
_WHOLE_NUMBERS = (torch.int32, torch.int64)
_E4M3, _E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
_SCALES = (*FLOATS, _E4M3, _E8M0)
# Stands for a block as long as the weight.
_WHOLE = -1
# Column 8j + i of an AWQ weight is in this nibble of word j.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]

# ---- Checks ----


def _take(tensors: Tensors, name: str, dtypes: tuple[Any, ...], *shape: int | None) -> Tensor:
    """A size of None may be any."""
    if name not in tensors:
        raise ArgumentValueError(f"the tensor '{name}' is missing, beside {sorted(tensors)}")
    tensor = tensors[name]
    if not isinstance(tensor, Tensor) or tensor.dtype not in dtypes:
        found = getattr(tensor, "dtype", type(tensor))
        raise ArgumentTypeError(f"'{name}' is {found}, but must be {' or '.join(map(str, dtypes))}")
    # One value is stored with any rank.
    if tensor.numel() == 1 and set(shape) <= {1}:
        tensor = tensor.reshape(shape)
    pairs = zip(shape, tensor.shape, strict=False)
    if tensor.dim() != len(shape) or any(size not in (None, found) for size, found in pairs):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ArgumentValueError(f"'{name}' has shape {tuple(tensor.shape)}, but needs ({wanted})")
    return tensor.detach()


def _setting(config: Config, name: str, allowed: tuple[Any, ...], default: Any = None) -> Any:
    value = default if config.get(name) is None else config[name]
    if value is None:
        raise ArgumentValueError(f"the quantization_config has no '{name}'")
    value = value.lower() if isinstance(value, str) else value
    if value not in allowed:
        choices = ", ".join(map(repr, allowed))
        raise UnsupportedError(f"'{name}' is {value!r}, but tilewright reads only {choices}")
    return value


def _part(config: Config, name: str, kind: Any = dict) -> Any:
    """A dict or a list inside the config, which is empty if it is absent."""
    value = config.get(name) or kind()
    if not isinstance(value, Mapping if kind is dict else list | tuple):
        raise ArgumentValueError(
            f"the quantization_config's '{name}' is {value!r}, not a {kind.__name__}"
        )
    return value


def _blocks(size: int, side: Any, name: str) -> int:
    """The packer finds a block's side from this count, which only a power of two allows."""
    if not isinstance(side, int):
        raise ArgumentValueError(f"the quantization_config's '{name}' is {side!r}, not a size")
    if side == _WHOLE or side >= size:
        return 1
    if side < 1 or side & (side - 1):
        raise UnsupportedError(f"'{name}' is {side}, but tilewright needs a power of two")
    return block_count(size, side)


def _pair(config: Config, name: str) -> tuple[Any, Any]:
    sides = config.get(name)
    if not isinstance(sides, list | tuple) or len(sides) != 2:
        raise ArgumentValueError(f"the quantization_config's '{name}' is {sides!r}, not two sizes")
    return sides[0], sides[1]


# ---- Parts that formats share ----


def _whole_codes(words: Tensor, bits: int, dimension: int) -> Tensor:
    """8-bit fields hold the value plus 128. As s8, codes and zero points both lose that much."""
    spread = fields(words, bits, dimension)
    return spread if bits == 4 else (spread ^ 0x80).view(torch.int8)


def _whole_format(bits: int) -> str:
    return "u4" if bits == 4 else "s8"


def _sorted_by_group(read: Codes, tensors: Tensors, name: str, side: Any) -> Codes:
    """Rows of one group may lie apart. Sorting them here leaves only x to permute in each call."""
    k = read.codes.shape[0]
    groups, order = _take(tensors, name, _WHOLE_NUMBERS, k).sort(stable=True)
    places = torch.arange(k, device=order.device)
    if not torch.equal(groups.long(), places // (k if side == _WHOLE else min(side, k))):
        raise ArgumentValueError(
            f"'{name}' must put {side} rows in each of the groups 0 to {read.scale.shape[0] - 1}"
        )
    if torch.equal(order, places):
        return read
    return read._replace(codes=read.codes[order], order=order)


# ---- GPTQ and AWQ ----


def _gptq(tensors: Tensors, config: Config, _name: str | None) -> Codes:
    bits = _setting(config, "bits", (4, 8))
    style = _setting(config, "checkpoint_format", ("gptq", "gptq_v2"), config.get("format", "gptq"))
    codes = _whole_codes(_take(tensors, "qweight", _WORD, None, None), bits, 0)
    (k, n), side = codes.shape, config.get("group_size")
    count = _blocks(k, side, "group_size")
    scale = _take(tensors, "scales", FLOATS, count, n)
    words = _take(tensors, "qzeros", _WORD, count, block_count(n, 32 // bits))
    # The original format stores each zero point less 1.
    zero = _whole_codes(words, bits, 1)[:, :n].int() + int(style == "gptq")
    read = Codes(_whole_format(bits), codes, scale, zero)
    if "g_idx" in tensors or config.get("desc_act"):
        return _sorted_by_group(read, tensors, "g_idx", side)
    return read


def _awq(tensors: Tensors, config: Config, _name: str | None) -> Codes:
    def columns(words: Tensor) -> Tensor:
        return fields(words, 4, 1).unflatten(1, (-1, 8))[..., _AWQ_NIBBLES].flatten(1)

    _setting(config, "bits", (4,))
    _setting(config, "version", ("gemm",), config.get("format", "gemm"))
    codes = columns(_take(tensors, "qweight", _WORD, None, None))
    k, n = codes.shape
    count = _blocks(k, config.get("group_size"), "group_size")
    scale = _take(tensors, "scales", FLOATS, count, n)
    return Codes("u4", codes, scale, columns(_take(tensors, "qzeros", _WORD, count, n // 8)))


# ---- Block fp8 and MXFP4 ----


def _scale(tensors: Tensors, name: str, *shape: int | None) -> Tensor:
    """Transposed. Bytes are E8M0, for which not every reader of files has a dtype."""
    scale = _take(tensors, name, (*_SCALES, *_BYTE), *shape)
    return (scale.view(_E8M0) if scale.dtype == torch.uint8 else scale).mT


def _fp8(tensors: Tensors, config: Config, _name: str | None) -> Codes:
    """Both names are of a scale that multiplies."""
    weight = _take(tensors, "weight", (_E4M3,), None, None)
    name, counts = "weight_scale" if "weight_scale" in tensors else "weight_scale_inv", [1, 1]
    if config.get("weight_block_size") is not None:
        sides = zip(weight.shape, _pair(config, "weight_block_size"), strict=True)
        counts = [_blocks(size, side, "weight_block_size") for size, side in sides]
    return Codes("e4m3", weight.mT, _scale(tensors, name, *counts))


def _mxfp4(tensors: Tensors, _config: Config, _name: str | None) -> Codes:
    experts = [None] * (getattr(tensors.get("blocks"), "ndim", 0) == 4)
    blocks = _take(tensors, "blocks", _BYTE, *experts, None, None, MX_BLOCK // 2)
    scale = _scale(tensors, "scales", *blocks.shape[:-1])
    return Codes("e2m1", fields(blocks.flatten(-2), 4, -1).mT, scale)


# ---- compressed-tensors ----


def _names(target: Any, name: str) -> bool:
    try:
        return bool(re.match(target[3:], name)) if str(target)[:3] == "re:" else target == name
    except re.error as error:
        raise ArgumentValueError(f"the target {target!r} is no pattern: {error}") from error


def _scheme(config: Config, name: str | None) -> dict[str, Any]:
    """A group that names the layer comes before one that names its class."""
    if config.get("transform_config"):
        raise UnsupportedError("tilewright does not apply a 'transform_config'")
    _setting(_part(config, "sparsity_config"), "format", ("dense",), "dense")
    listed = _part(config, "config_groups")
    groups = [listed[key] for key in listed if _part(_part(listed, key), "weights")]
    if name is not None:
        named = [x for x in groups if any(_names(t, name) for t in _part(x, "targets", list))]
        groups = named or [x for x in groups if "Linear" in _part(x, "targets", list)] or groups
    schemes = [{**x["weights"], "format": x.get("format") or config.get("format")} for x in groups]
    if not schemes or any(each != schemes[0] for each in schemes):
        raise ArgumentValueError(
            f"'config_groups' must have one scheme of weights for this layer, not {len(schemes)}"
        )
    return dict(schemes[0])


def _scale_shape(scheme: Config, k: int, n: int) -> tuple[int, int]:
    strategy = _setting(scheme, "strategy", ("tensor", "channel", "group", "tensor_group", "block"))
    if strategy == "block":
        across, along = _pair(scheme, "block_structure")
        return _blocks(n, across, "block_structure"), _blocks(k, along, "block_structure")
    if strategy in ("tensor", "channel"):
        return n if strategy == "channel" else 1, 1
    return n, _blocks(k, scheme.get("group_size"), "group_size")


def _in_words(tensors: Tensors, scheme: Config) -> Codes:
    bits = _setting(scheme, "num_bits", (4, 8))
    n, k = _take(tensors, "weight_shape", _WHOLE_NUMBERS, 2).tolist()
    words = _take(tensors, "weight_packed", _WORD, n, block_count(k, 32 // bits))
    shape = _scale_shape(scheme, k, n)
    # Each 4-bit field holds its value plus 8.
    zero: Any = 8 * (bits == 4)
    if not scheme.get("symmetric", True) and scheme["strategy"] in ("group", "channel"):
        zeros = _take(tensors, "weight_zero_point", _WORD, block_count(n, 32 // bits), shape[1])
        zero = _whole_codes(zeros, bits, 0)[:n].mT
    elif not scheme.get("symmetric", True):
        zero += _take(tensors, "weight_zero_point", (torch.int8,), *shape).mT.int()
    codes = _whole_codes(words, bits, 1)[:, :k].mT
    return Codes(_whole_format(bits), codes, _scale(tensors, "weight_scale", *shape), zero)


def _in_bytes(tensors: Tensors, scheme: Config) -> Codes:
    is_whole = _setting(scheme, "type", ("int", "float")) == "int"
    _setting(scheme, "num_bits", (4, 8) if is_whole else (8,))
    format = "s8" if is_whole else "e4m3"
    codes = _take(tensors, "weight", (CODE_DTYPES[format],), None, None).mT
    shape = _scale_shape(scheme, *codes.shape)
    zero = 0
    if not scheme.get("symmetric", True):
        zero = _take(tensors, "weight_zero_point", (codes.dtype, *FLOATS), *shape).mT
    return Codes(format, codes, _scale(tensors, "weight_scale", *shape), zero)


def _fp4(tensors: Tensors, scheme: Config) -> Codes:
    _setting(scheme, "num_bits", (4,))
    _setting(scheme, "symmetric", (True,), True)
    codes = fields(_take(tensors, "weight_packed", _BYTE, None, None), 4, 1).mT
    scale = _scale(tensors, "weight_scale", *_scale_shape(scheme, *codes.shape))
    if scheme["format"].startswith("mx"):
        return Codes("e2m1", codes, scale)
    # As a gain, NVFP4's second scale leaves the first in one byte.
    gain = 1 / _take(tensors, "weight_global_scale", FLOATS, 1).float()
    return Codes("e2m1", codes, scale, gain=gain.expand(codes.shape[1]))


_COMPRESSORS = {
    "pack-quantized": _in_words,
    "int-quantized": _in_bytes,
    "float-quantized": _in_bytes,
    "naive-quantized": _in_bytes,
    "mxfp8-quantized": _in_bytes,
    "nvfp4-pack-quantized": _fp4,
    "mxfp4-pack-quantized": _fp4,
}


def _compressed_tensors(tensors: Tensors, config: Config, name: str | None) -> Codes:
    scheme = _scheme(config, name)
    read = _COMPRESSORS[_setting(scheme, "format", tuple(_COMPRESSORS))](tensors, scheme)
    if "weight_g_idx" in tensors or scheme.get("actorder") in ("group", "dynamic", True):
        return _sorted_by_group(read, tensors, "weight_g_idx", scheme.get("group_size") or _WHOLE)
    return read


# ---- Our own ----


def saved_form(weight: Codes) -> dict[str, Tensor]:
    codes, device = weight.codes.mT, weight.codes.device
    header = [VERSION, list(CODE_DTYPES).index(weight.format), *weight.codes.shape]
    if codes.dtype == torch.uint8:
        codes = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
        codes = codes[..., ::2] | codes[..., 1::2] << 4
    zero = torch.as_tensor(weight.zero, device=device)
    tensors = {"header": torch.tensor(header, device=device), "codes": codes}
    scale = weight.scale.view(torch.uint8) if weight.scale.dtype == _E8M0 else weight.scale
    tensors |= {"scale": scale.mT, "zero": zero.mT if zero.dim() else zero}
    tensors |= {"gain": weight.gain, "order": weight.order}
    return {name: x.contiguous() for name, x in tensors.items() if x is not None}


def _own(tensors: Tensors, _config: Config, _name: str | None) -> Codes:
    header = _take(tensors, "header", (torch.int64,), None).tolist()
    if header[:1] != [VERSION]:
        raise UnsupportedError(f"'header' is {header}, but this release reads version {VERSION}")
    if len(header) not in (4, 5) or header[1] not in range(len(CODE_DTYPES)):
        raise ArgumentValueError(f"'header' is {header}, not a version, a format and a shape")
    _, number, *experts, k, n = header
    format, dtype = list(CODE_DTYPES.items())[number]
    has_pairs = dtype == torch.uint8
    codes = _take(tensors, "codes", (dtype,), *experts, n, block_count(k, 1 + has_pairs))
    codes = fields(codes, 4, -1)[..., :k] if has_pairs else codes
    scale = _scale(tensors, "scale", *[None] * codes.dim())
    if getattr(tensors.get("zero"), "ndim", 0) == 0:
        zero = _take(tensors, "zero", (torch.int64,)).item()
    else:
        zero = _take(tensors, "zero", (*_SCALES, torch.uint8, torch.int8), *scale.mT.shape).mT
    gain = _take(tensors, "gain", (torch.float32,), *experts, n) if "gain" in tensors else None
    order = _take(tensors, "order", (torch.int64,), *experts, k) if "order" in tensors else None
    if order is not None and (order.sort().values != torch.arange(k, device=order.device)).any():
        raise ArgumentValueError(f"'order' must hold each number from 0 to {k - 1} once")
    return Codes(format, codes.mT, scale, zero, gain, order)


_READERS: dict[str, Callable[[Tensors, Config, str | None], Codes]] = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
    "mxfp4": _mxfp4,
    OWN_METHOD: _own,
}


def method_of(config: Config) -> str:
    if not isinstance(config, Mapping):
        raise ArgumentTypeError(f"the quantization_config must be a dict, not {type(config)}")
    return str(_setting(config, "quant_method", tuple(_READERS)))


def read_layer(tensors: Tensors, config: Config, name: str | None = None) -> Codes:
    """`name` is the layer's, in a checkpoint whose layers differ."""
    return _READERS[method_of(config)](tensors, config, name)
