"""Unchanged Hugging Face models with random weights, and one step of work for each."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

CASES = (
    "gpt2-forward",
    "bert-forward",
    "gpt2-train",
    "llama-prefill",
    "llama-decode",
    "llama-int4-decode",
    "qwen3-prefill",
)
DECODE_CONTEXT = 512
# 151,936 over 48 layers, rounded to stay aligned.
QWEN3_VOCABULARY_PER_LAYER = 3168
# 128,256 over 32 layers.
LLAMA_VOCABULARY_PER_LAYER = 4008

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
    if case.startswith("qwen3"):
        # Qwen3 30B-A3B's layers. Its vocabulary is cut with them, so the head keeps its share.
        depth = max(layers // 2, 1)
        sizes = {"hidden_size": 2048, "num_attention_heads": 32, "head_dim": 128}
        sizes |= {"num_experts": 128, "moe_intermediate_size": 768}
        toy = {**narrow, "num_experts": 16, "moe_intermediate_size": 32}
        config = transformers.Qwen3MoeConfig(
            num_hidden_layers=depth,
            num_key_value_heads=4,
            num_experts_per_tok=8,
            norm_topk_prob=True,
            vocab_size=QWEN3_VOCABULARY_PER_LAYER * depth,
            use_cache=False,
            **(toy if small else sizes),
        )
        return transformers.Qwen3MoeForCausalLM(config)
    # Llama 3 8B's layers, without its whole vocabulary, which would outweigh a few of them.
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32}
    has_head = "int4" in case
    config = transformers.LlamaConfig(
        num_hidden_layers=layers if has_head else max(layers // 2, 1),
        num_key_value_heads=8,
        vocab_size=LLAMA_VOCABULARY_PER_LAYER * layers if has_head else 1024,
        use_cache=False,
        **(narrow if small else sizes),
    )
    return (transformers.LlamaForCausalLM if has_head else transformers.LlamaModel)(config)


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
    cache = importlib.import_module("transformers").StaticCache(model.config, DECODE_CONTEXT)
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
    model.train(case.endswith("train"))
    shapes = {"bert-forward": (16, 512), "llama-prefill": (1, 2048), "qwen3-prefill": (1, 4096)}
    shapes |= {"llama-decode": (16, DECODE_CONTEXT), "llama-int4-decode": (1, DECODE_CONTEXT)}
    shape = (2, 32) if small else shapes.get(case, (8, 1024))
    tokens = torch.randint(model.config.vocab_size, shape, device=device)

    def forward(run: Any) -> dict[str, Any]:
        with torch.no_grad():
            return {"output": run(tokens)[0]}

    def train(run: Any) -> dict[str, Any]:
        for weight in weights.values():
            weight.grad = None
        result = run(tokens, labels=tokens)
        result.loss.backward()
        return {"output": result.logits, **{name: x.grad for name, x in weights.items()}}

    weights = dict(model.named_parameters())
    if case.endswith("decode"):
        return model, _decoding(model, tokens)
    return model, train if model.training else forward
