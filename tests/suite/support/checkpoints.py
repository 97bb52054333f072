"""Quantised layers as checkpoints hold them. Importing this skips a module without safetensors."""

import json
from pathlib import Path

import pytest

from support.pytorch import torch

safetensors = pytest.importorskip("safetensors", reason="needs transformers: make test-torch")

_FILE = safetensors.safe_open(Path(__file__).parents[2] / "references/layers.safetensors", "pt")
CASES = sorted(_FILE.metadata())
E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def reference(case, device="cpu"):
    """The tensors and config that a format's own package made, and an input with its result."""
    keys = (key for key in _FILE.offset_keys() if key.startswith(f"{case}/"))
    tensors = {key.split("/")[1]: _FILE.get_tensor(key).to(device, copy=True) for key in keys}
    y = tensors.pop("y")
    return tensors, json.loads(_FILE.metadata()[case]), _FILE.get_tensor("x").to(device), y


# ---- Random layers of any size. Each maker gives the tensors, and the weights as (N, K). ----


def _words(fields):
    """Packs the last dimension, eight nibbles to a word."""
    shifted = fields.long().unflatten(-1, (-1, 8)) << 4 * torch.arange(8)
    return shifted.sum(-1).to(torch.int32)


def _e2m1(*shape):
    codes = torch.randint(16, shape)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).byte(), E2M1[codes]


def gptq(n, k):
    codes, zeros = torch.randint(16, (n, k)), torch.randint(6, 10, (k // 16, n))
    scales, groups = (torch.rand(k // 16, n) / 16).half(), torch.randperm(k) // 16
    tensors = {"qweight": _words(codes).T, "qzeros": _words(zeros - 1), "scales": scales}
    return tensors | {"g_idx": groups.int()}, (codes - zeros[groups].T) * scales[groups].T.float()


def fp8(n, k):
    codes, scale = (torch.randn(n, k) * 50).to(E4M3), torch.rand(-(-n // 16), -(-k // 16)) / 200
    spread = scale.repeat_interleave(16, 0).repeat_interleave(16, 1)[:n, :k]
    return {"weight": codes, "weight_scale_inv": scale}, codes.float() * spread


def nvfp4(n, k):
    pairs, values = _e2m1(n, k)
    scale, whole = (torch.rand(n, k // 16) * 448).to(E4M3), torch.rand(1) * 4000 + 3000
    tensors = {"weight_packed": pairs, "weight_scale": scale, "weight_global_scale": whole}
    return tensors, values * scale.float().repeat_interleave(16, 1) / whole


def mxfp4(*shape):
    pairs, values = _e2m1(*shape)
    scales = torch.randint(121, 125, (*shape[:-1], shape[-1] // 32))
    tensors = {"blocks": pairs.unflatten(-1, (-1, 16)), "scales": scales.byte()}
    return tensors, values * (scales - 127.0).exp2().repeat_interleave(32, -1)


CONFIGS = {
    gptq: {"quant_method": "gptq", "bits": 4, "group_size": 16, "desc_act": True},
    fp8: {"quant_method": "fp8", "weight_block_size": [16, 16]},
    nvfp4: reference("ct-nvfp4")[1],
    mxfp4: {"quant_method": "mxfp4"},
}
