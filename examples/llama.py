"""Writes a Llama model of Hugging Face's as the file that llama.c reads, or a prompt's tokens."""

import argparse
import struct
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, LlamaForCausalLM


def weights_of(layer: Any, depth: int) -> list[Any]:
    """Q and K come as two matrices each: all heads' first halves, and then their second ones."""
    attention, mlp = layer.self_attn, layer.mlp
    weights = [layer.input_layernorm.weight, layer.post_attention_layernorm.weight]
    for turned in (attention.q_proj, attention.k_proj):
        weights += turned.weight.unflatten(0, (-1, 2, depth // 2)).unbind(1)
    others = attention.v_proj, attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj
    return weights + [each.weight for each in others]


def write_model(model: Any, texts: list[str], last_token: int, path: Path) -> None:
    c, body = model.config, model.model
    if c.attention_bias or c.mlp_bias or c.hidden_act != "silu":
        raise SystemExit("llama.c has no biases, and no activation but SiLU")
    words = [text.encode() + b"\0" for text in texts]
    starts = torch.tensor([0, *map(len, words)]).cumsum(0).int()
    sizes = [c.num_hidden_layers, c.hidden_size, c.intermediate_size, c.num_attention_heads]
    sizes += [c.num_key_value_heads, c.head_dim, c.vocab_size, int(starts[-1]), last_token]
    weights = [body.embed_tokens.weight, model.lm_head.weight, body.norm.weight]
    weights += [x for layer in body.layers for x in weights_of(layer, c.head_dim)]
    with path.open("wb") as file:
        file.write(struct.pack("9if", *sizes, c.rms_norm_eps))
        for x in (body.rotary_emb.inv_freq.float(), *(x.bfloat16() for x in weights), starts[:-1]):
            file.write(x.detach().contiguous().view(torch.uint8).numpy().tobytes())
        file.write(b"".join(words))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the hub")
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument("--write", type=Path, metavar="FILE", help="write the model")
    wanted.add_argument("--ask", metavar="TEXT", help="print the tokens of this question")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    if arguments.write is None:
        chat = [{"role": "user", "content": arguments.ask}]
        print(*tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])
        return
    model = LlamaForCausalLM.from_pretrained(arguments.model)
    # Some tokenizers drop the space that starts a text, so each token is decoded after another.
    first = tokenizer.encode("a", add_special_tokens=False)
    texts = tokenizer.batch_decode([[*first, i] for i in range(model.config.vocab_size)])
    write_model(model, [text[1:] for text in texts], tokenizer.eos_token_id, arguments.write)


if __name__ == "__main__":
    main()
