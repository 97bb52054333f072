"""Tiny mixtures of experts. Importing this skips a module if transformers is missing."""

import pytest

from support.pytorch import torch

transformers = pytest.importorskip("transformers", "5.17", "needs transformers: make test-torch")

E, H, T, TOP_K = 4, 32, 19, 2


def model_of(name, width=24, **settings):
    """One layer, with weights large enough for every expert, bias and clamp to matter."""
    config = getattr(transformers, f"{name}Config")(
        vocab_size=50,
        hidden_size=H,
        intermediate_size=width,
        moe_intermediate_size=width,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        num_experts_per_tok=TOP_K,
        **{"num_experts" if name == "Qwen3Moe" else "num_local_experts": E},
        **settings,
    )
    model = getattr(transformers, f"{name}ForCausalLM")(config)
    experts = model.model.layers[0].mlp.experts
    experts.limit = 1.5
    for weight in experts.parameters():
        torch.nn.init.normal_(weight, std=H**-0.5)
    return model
