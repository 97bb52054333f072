"""Fuzzes the readers of checkpoints. A damaged layer must be refused clearly, or else work.

TILEWRIGHT_TEST_DAMAGES=N tries N for each format, and TILEWRIGHT_TEST_SEED draws others.
"""

import copy
import os

import pytest

import tilewright as tw
from support.checkpoints import CASES, E4M3, reference
from support.generate import choose
from support.pytorch import torch

twt = pytest.importorskip("tilewright.torch")

DAMAGES = int(os.getenv("TILEWRIGHT_TEST_DAMAGES", "60"))
WORDS = ("", "re:(", "group", "channel", "block", "tensor", "int", "gptq", "awq", "fp8", "mxfp4")
SETTINGS = (None, True, False, -1, 0, 1, 3, 4, 8, 32, 2**70, 0.5, [], [1], [0, 0], {}, {"a": 1})
DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.half, E4M3)


def places(settings):
    """Every dict or list inside a config, with each of its keys."""
    for key in list(settings) if isinstance(settings, dict) else range(len(settings)):
        yield settings, key
        if isinstance(settings[key], dict | list):
            yield from places(settings[key])


def damage_config(rng, config):
    if not (found := list(places(config))):
        return
    owner, key = choose(rng, found)
    if rng.random() < 0.2:
        del owner[key]
    else:
        owner[key] = copy.deepcopy(choose(rng, SETTINGS + WORDS))


def noise_like(rng, x):
    if x.dtype == torch.int64:
        return torch.from_numpy(rng.integers(-2, 300, x.numel())).view(x.shape)
    raw = torch.from_numpy(rng.integers(0, 256, x.numel() * x.itemsize, "uint8"))
    return raw.view(x.dtype).view(x.shape) if x.numel() and x.dtype != torch.bool else x


def damage_tensors(rng, tensors):
    name = choose(rng, sorted(tensors))
    x = tensors.pop(name)
    axis = int(rng.integers(max(x.dim(), 1)))
    changes = [
        lambda: None,
        lambda: x.float().to(choose(rng, DTYPES)),
        lambda: x[None],
        lambda: x.flatten(),
        lambda: x.transpose(0, -1),
        lambda: noise_like(rng, x),
        lambda: x.narrow(axis, 0, x.shape[axis] // 2) if x.dim() else x,
        lambda: x.narrow(axis, 0, 0) if x.dim() else x,
    ]
    if (changed := choose(rng, changes)()) is not None:
        tensors[name] = changed


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_damaged_layer_is_refused_or_works(rng, case, is_saved_again):
    whole, settings, *_ = reference(case)
    if is_saved_again:
        whole = twt.QuantLinear.from_checkpoint(whole, settings).weight.state_dict()
        settings = {"quant_method": "tilewright"}
    refused = 0
    for _ in range(DAMAGES):
        tensors, config = dict(whole), copy.deepcopy(settings)
        for _ in range(rng.integers(1, 3)):
            if rng.random() < 0.5 and not is_saved_again:
                damage_config(rng, config)
            else:
                damage_tensors(rng, tensors)
        try:
            layer = twt.QuantLinear.from_checkpoint(tensors, config)
        except tw.Error:
            refused += 1
            continue
        weights = layer.weight.unpack()
        if weights.numel() and weights.abs().max() < 1e30:
            row = torch.eye(layer.in_features)[-1:]
            torch.testing.assert_close(layer(row), row @ weights.T)
    assert 0 < refused < DAMAGES
