"""Unchanged Hugging Face models with random weights, and one step of work for each."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from bench.model_layers import Dit, Lora

# The batch and the tokens of each sample. In decoding, those are the cache's.
SHAPES = {
    "gpt2-forward": (8, 1024),
    "bert-forward": (16, 512),
    "gpt2-train": (8, 1024),
    "llama-prefill": (1, 4096),
    "llama-decode": (1, 1024),
    "llama-32-decode": (32, 1024),
    "llama-int4-decode": (1, 1024),
    "llama-lora": (1, 4096),
    "qwen3-decode": (4, 512),
    "phi3-prefill": (1, 4096),
    "moe-prefill": (1, 4096),
    "moe-our-experts": (1, 4096),
    "vit-forward": (128, 196),
    "dit-forward": (64, 256),
}
CASES = tuple(SHAPES)
LORA_RANK = 16
# A vocabulary is cut with the layers, so that the head keeps its share, and then kept aligned.
LLAMA_VOCABULARY_PER_LAYER = 4008  # 128,256 over 32
QWEN3_VOCABULARY_PER_LAYER = 5424  # 151,936 over 28
PHI3_VOCABULARY_PER_LAYER = 1000  # 32,064 over 32
MOE_VOCABULARY_PER_LAYER = 3168  # 151,936 over 48

# Takes the model, compiled or not, and returns the tensors to check, by name.
Step = Callable[[Any], dict[str, Any]]


def _model(case: str, layers: int, small: bool) -> Any:
    """Dropout is off, so that every mode computes the same function."""
    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    if case.startswith("gpt2"):
        sizes = {"n_embd": 64, "n_head": 2, "vocab_size": 1001} if small else {}
        dropouts = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
        config = transformers.GPT2Config(n_layer=layers, use_cache=False, **dropouts, **sizes)
        return transformers.GPT2LMHeadModel(config)
    narrow = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 8}
    if case.startswith("bert"):
        sizes = {**narrow, "vocab_size": 1001} if small else {}
        config = transformers.BertConfig(num_hidden_layers=layers, **sizes)
        return transformers.BertForMaskedLM(config)
    if case.startswith("vit"):
        sizes = {**narrow, "image_size": 32} if small else {}
        config = transformers.ViTConfig(num_hidden_layers=max(layers * 3 // 4, 1), **sizes)
        return transformers.ViTModel(config)
    depth = layers if case.endswith("decode") else max(layers // 2, 1)
    if case.startswith("dit"):
        return Dit(64 if small else 1152, 16, depth)
    common = {"num_hidden_layers": depth, "num_key_value_heads": 4, "use_cache": False}
    if case.startswith("moe"):  # Qwen3 30B-A3B
        sizes = {"hidden_size": 2048, "num_attention_heads": 32, "head_dim": 128}
        sizes |= {"num_experts": 128, "moe_intermediate_size": 768}
        toy = {**narrow, "num_experts": 16, "moe_intermediate_size": 32}
        config = transformers.Qwen3MoeConfig(
            num_experts_per_tok=8,
            norm_topk_prob=True,
            vocab_size=MOE_VOCABULARY_PER_LAYER * depth,
            **common | (toy if small else sizes),
        )
        return transformers.Qwen3MoeForCausalLM(config)
    if case.startswith("phi3"):  # Mini, whose gate and up weights are merged
        sizes = narrow if small else {"num_key_value_heads": 32}
        tokens = {"vocab_size": PHI3_VOCABULARY_PER_LAYER * depth, "pad_token_id": 0}
        return transformers.Phi3ForCausalLM(transformers.Phi3Config(**common | sizes | tokens))
    if case.startswith("qwen3"):  # 0.6B
        sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16}
        config = transformers.Qwen3Config(
            vocab_size=QWEN3_VOCABULARY_PER_LAYER * depth,
            **common | (narrow if small else sizes | {"num_key_value_heads": 8}),
        )
        return transformers.Qwen3ForCausalLM(config)
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32}  # 3 8B
    config = transformers.LlamaConfig(
        vocab_size=LLAMA_VOCABULARY_PER_LAYER * depth,
        **common | (narrow if small else sizes | {"num_key_value_heads": 8}),
    )
    return transformers.LlamaForCausalLM(config)


def _add_lora(model: Any) -> None:
    model.requires_grad_(False)
    for name, layer in list(model.model.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            with layer.weight.device:
                model.model.set_submodule(name, Lora(layer, LORA_RANK))


def _round_to_int4(model: Any, stays_packed: bool) -> None:
    """Unpacked again, the weights give the other modes the same function to compute."""
    twt = importlib.import_module("tilewright.torch")
    layers = {name: x for name, x in model.named_modules() if isinstance(x, torch.nn.Linear)}
    twt.quantize(model, "int4")
    for name, dense in () if stays_packed else layers.items():
        if (ours := model.get_submodule(name)) is not dense:
            dense.weight.data = ours.weight.unpack(dense.weight.dtype)
            model.set_submodule(name, dense)


def _decoding(model: Any, tokens: Any) -> Step:
    """One new token for each sequence, always at the same place in a static cache."""
    cache = importlib.import_module("transformers").StaticCache(model.config, tokens.shape[1])
    with torch.no_grad():
        model(tokens[:, :-1], past_key_values=cache, use_cache=True)
    last = tokens[:, -1:].clone()
    lengths = [layer.cumulative_length for layer in cache.layers]
    filled = [length.clone() for length in lengths]

    def step(run: Any) -> dict[str, Any]:
        with torch.no_grad():
            torch._foreach_copy_(lengths, filled)
            return {"output": run(last, past_key_values=cache, use_cache=True)[0]}

    return step


def _inputs(model: Any, shape: tuple[int, int], device: str) -> list[Any]:
    if isinstance(model, Dit):
        shapes = [(*shape, model.width), (shape[0], model.width)]
    elif side := getattr(model.config, "image_size", 0):
        shapes = [(shape[0], 3, side, side)]
    else:
        return [torch.randint(model.config.vocab_size, shape, device=device)]
    dtype = next(model.parameters()).dtype
    return [torch.randn(each, device=device).bfloat16().to(dtype) for each in shapes]


def build(
    case: str, device: str, layers: int, small: bool, in_f32: bool, is_ours: bool = False
) -> tuple[Any, Step]:
    """The same bf16 weights and tokens in every process. `in_f32` widens them, as a reference."""
    torch.manual_seed(0)
    with torch.device(device):
        model = _model(case, layers, small)
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().to(torch.float32 if in_f32 else torch.bfloat16)
    if "int4" in case:
        _round_to_int4(model, is_ours)
    if "lora" in case:
        _add_lora(model)
    if case.endswith("our-experts") and is_ours:
        importlib.import_module("tilewright.torch").register_experts()
        model.set_experts_implementation("tilewright")
    model.train(case.endswith(("train", "lora")))
    inputs = _inputs(model, (2, 32) if small else SHAPES[case], device)
    autocasts = "lora" in case and not in_f32

    def forward(run: Any) -> dict[str, Any]:
        with torch.no_grad():
            return {"output": run(*inputs)[0]}

    def train(run: Any) -> dict[str, Any]:
        for weight in weights.values():
            weight.grad = None
        with torch.autocast(device, torch.bfloat16, enabled=autocasts):
            result = run(*inputs, labels=inputs[0])
        result.loss.backward()
        return {"output": result.logits, **{name: x.grad for name, x in weights.items()}}

    weights = {name: x for name, x in model.named_parameters() if x.requires_grad}
    if case.endswith("decode"):
        return model, _decoding(model, *inputs)
    return model, train if model.training else forward
