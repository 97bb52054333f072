"""twt.load_model, and whole quantised models."""

import copy
import json
import os
import re

import pytest

import tilewright as tw
from support import checkpoints
from support.checkpoints import CONFIGS, fp8, gptq, mxfp4, nvfp4
from support.experts import TOP_K, E, H, T, model_of, transformers
from support.pytorch import Interpreter, assert_close, launches, torch, with_gradients

twt = pytest.importorskip("tilewright.torch")
safetensors = pytest.importorskip("safetensors.torch")

LAYER = re.compile(r"(.*(?:_proj|\.w\d))\.weight")


def small(name):
    if name != "Llama":
        return model_of(name, width=32)
    sizes = {"hidden_size": H, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=50, num_hidden_layers=2, tie_word_embeddings=True, attention_bias=True, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def write(folder, tensors, config):
    """As two shards."""
    (folder / "model.safetensors").unlink(missing_ok=True)
    places = {key: f"part-{index % 2}.safetensors" for index, key in enumerate(tensors)}
    for shard in set(places.values()):
        part = {key: x.contiguous() for key, x in tensors.items() if places[key] == shard}
        safetensors.save_file(part, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(settings | {"quantization_config": config}))


def checkpoint(folder, name, maker):
    """Returns the tensors, in the names of published files, and a model with the same weights."""
    model = small(name)
    model.generation_config.max_new_tokens = 3
    model.save_pretrained(folder)
    dense, tensors = safetensors.load_file(folder / "model.safetensors"), {}
    for key, weight in dense.items():
        if maker is mxfp4 and key.endswith("_proj"):
            parts, values = maker(*weight.mT.shape)
            tensors |= {f"{key}_{last}": x for last, x in parts.items()}
            dense[key] = values.mT.contiguous()
        elif maker is not mxfp4 and (layer := LAYER.fullmatch(key)):
            parts, dense[key] = maker(*weight.shape)
            tensors |= {f"{layer[1]}.{last}": x for last, x in parts.items()}
        else:
            tensors[key] = weight.clone()
    write(folder, tensors, CONFIGS[maker])
    return tensors, type(model).from_pretrained(None, config=model.config, state_dict=dense)


def dtype_for(device):
    """The dtype, and a tolerance for a whole model."""
    return (torch.float32, 1e-4) if device == "cpu" else (torch.float16, 3e-2)


def dequantised(model, dense):
    """Gives `dense` the weights of `model`."""
    from tilewright.torch._quantised.layers import dense_weights

    for name, module in dense.named_modules():
        for part, weight in dense_weights(module).items():
            packed = getattr(model.get_submodule(name), part)
            if not isinstance(packed, torch.Tensor):
                weight.detach().copy_(packed.unpack().mT)
    return dense


# ---- Checkpoints ----


@pytest.mark.parametrize(
    ("name", "maker"),
    [
        ("Llama", gptq),
        ("Llama", fp8),
        ("Mixtral", gptq),
        ("Mixtral", nvfp4),
        ("Qwen3Moe", fp8),
        ("GptOss", mxfp4),
    ],
)
def test_a_checkpoint_loads_generates_and_is_saved_again(device, tmp_path, capfd, name, maker):
    _, dense = checkpoint(tmp_path, name, maker)
    dtype, tolerance = dtype_for(device)
    capfd.readouterr()
    model = twt.load_model(str(tmp_path), device, dtype)
    assert "Packing weights: 100%" in capfd.readouterr().err
    assert not model.training
    assert all(0 not in x.stride() and x.device.type == device for x in model.parameters())
    tokens = torch.randint(50, (2, 9), device=device)
    with torch.no_grad():
        logits = model(tokens).logits
        assert_close(logits, dense.to(device, dtype)(tokens).logits, tolerance)
    assert model.generate(tokens, min_new_tokens=3).shape == (2, 12)
    model.save_pretrained(tmp_path / "again")
    again = twt.load_model(tmp_path / "again", device)
    # Dense weights lie where their files put them, and PyTorch's BLAS may round by their alignment.
    for weight in (*model.parameters(), *again.parameters()):
        weight.data = weight.data.clone()
    with torch.no_grad():
        assert again(tokens).logits.equal(model(tokens).logits)


def test_no_quantised_weight_is_ever_held_dense(tmp_path, monkeypatch):
    from tilewright.torch._quantised import loading

    checkpoint(tmp_path, "Mixtral", fp8)
    sizes, replace = [], loading.replace

    def watch(model, names, weights):
        old = model.get_submodule(names[0]).parameters()
        sizes.extend(x.untyped_storage().nbytes() for x in old)
        replace(model, names, weights)

    monkeypatch.setattr(loading, "replace", watch)
    assert twt.load_model(tmp_path, dtype=torch.bfloat16).dtype == torch.bfloat16
    assert sizes == [2] * 6


def test_layers_may_have_different_schemes(tmp_path):
    tensors, dense = checkpoint(tmp_path, "Llama", nvfp4)
    config, other = copy.deepcopy(CONFIGS[nvfp4]), checkpoints.reference("ct-fp8-tensor")[1]
    group = other["config_groups"]["group_0"] | {"format": other["format"]}
    config["config_groups"]["group_1"] = group | {"targets": [r"re:.*1\.mlp\.up"]}
    name, codes = "model.layers.1.mlp.up_proj", torch.randn(48, H).to(checkpoints.E4M3)
    tensors = {key: x for key, x in tensors.items() if not key.startswith(name)}
    tensors |= {f"{name}.weight": codes, f"{name}.weight_scale": torch.tensor(0.25)}
    write(tmp_path, tensors, config)
    dense.get_submodule(name).weight.data = codes.float() / 4
    tokens = torch.arange(5)[None]
    assert_close(twt.load_model(tmp_path)(tokens).logits, dense(tokens).logits, 1e-4)


def test_a_faulty_checkpoint_is_named(tmp_path):
    tensors, _ = checkpoint(tmp_path, "Qwen3Moe", fp8)
    q, expert = "model.layers.0.self_attn.q_proj", "model.layers.0.mlp.experts.2.up_proj"

    def without(prefix):
        return {key: x for key, x in tensors.items() if not key.startswith(prefix)}

    def with_layer(name, *shape):
        return tensors | {f"{name}.{last}": x for last, x in fp8(*shape)[0].items()}

    for message, wrong in {
        f"'{q}.weight' is torch.float8_e4m3fn, but its scales": without(f"{q}.weight_scale"),
        f"lacks.*{q}.weight": without(q),
        "lacks.*model.norm.weight": without("model.norm"),
        r"experts.up: the model has 4 experts.* in \[2\]": without(expert),
        "experts 0 and 2 differ": with_layer(expert, 16, H),
        rf"{q}.*shape \(16, 32\), but the model needs \(32, 32\)": with_layer(q, 16, H),
        "model.embed_tokens: it is quantised, but": with_layer("model.embed_tokens", 50, H),
        "'model.norm.weight' has shape": tensors | {"model.norm.weight": torch.ones(3)},
    }.items():
        write(tmp_path, wrong, CONFIGS[fp8])
        with pytest.raises(tw.Error, match=message):
            twt.load_model(tmp_path)
    for message, config in {"'hqq'": {"quant_method": "hqq"}, "no 'quantization_c": None}.items():
        write(tmp_path, tensors, config)
        with pytest.raises(tw.Error, match=message):
            twt.load_model(tmp_path)
    write(tmp_path, tensors, CONFIGS[fp8])
    os.truncate(tmp_path / "part-1.safetensors", 100)
    with pytest.raises(OSError, match=r"cannot read .*part-1"):
        twt.load_model(tmp_path)
    for text in ("{", "[]", "{}", '{"weight_map": 1}'):
        (tmp_path / "model.safetensors.index.json").write_text(text)
        with pytest.raises(OSError, match=r"index\.json has no 'weight_map'"):
            twt.load_model(tmp_path)
    with pytest.raises(OSError, match=r"not a folder with a config\.json"):
        twt.load_model(tmp_path / "nowhere")


# ---- Experts ----


def experts_and_routing(name, scheme, device, randn, change=lambda experts: None):
    dtype, _ = dtype_for(device)
    dense = small(name).to(device, dtype).requires_grad_(False)
    dense.set_experts_implementation("eager")
    change(dense.model.layers[0].mlp.experts)
    model = twt.quantize(copy.deepcopy(dense), scheme)
    pair = [x.model.layers[0].mlp.experts for x in (model, dequantised(model, dense))]
    weights, choices = randn(T, E).softmax(1).topk(TOP_K)
    return *pair, [randn(T, H, dtype=dtype), choices, weights.to(dtype)]


@pytest.mark.parametrize(
    ("name", "scheme"), [("Mixtral", "int4"), ("Qwen3Moe", "fp8"), ("GptOss", "mxfp4")]
)
def test_experts_take_two_launches_and_have_gradients(device, randn, name, scheme):
    ours, theirs, (x, choices, weights) = experts_and_routing(name, scheme, device, randn)
    _, tolerance = dtype_for(device)
    before = launches()
    assert_close(ours(x, choices, weights), theirs(x, choices, weights), tolerance)
    assert launches() == before + 2
    arguments = x.requires_grad_(), choices, weights.requires_grad_()
    assert_close(with_gradients(ours, *arguments), with_gradients(theirs, *arguments), tolerance)


def test_an_unknown_gate_and_absent_experts(device, randn):
    def change(experts):
        experts._apply_gate = lambda both: both[:, ::2].sin() - both[:, 1::2]

    ours, theirs, (x, choices, weights) = experts_and_routing(
        "GptOss", "int8", device, randn, change
    )
    expected = theirs(x, choices, weights * (choices != 1))
    choices[choices == 1] = E
    for grad in (False, True):
        assert_close(ours(x.requires_grad_(grad), choices, weights), expected, dtype_for(device)[1])


@pytest.mark.parametrize("trains", [False, True])
def test_experts_compile_whole(device, randn, trains):
    ours, _, (x, *routing) = experts_and_routing("GptOss", "mxfp4", device, randn)
    compiled = torch.compile(ours, backend=Interpreter(), fullgraph=True)
    results = (with_gradients(f, x.requires_grad_(trains), *routing) for f in (compiled, ours))
    assert_close(*results, dtype_for(device)[1])


# ---- Whole models ----


def test_the_head_stays_and_gpt2s_layers_do_not(device):
    config = transformers.GPT2Config(vocab_size=50, n_embd=H, n_layer=1, n_head=2, pad_token_id=0)
    dtype, tolerance = dtype_for(device)
    tokens = torch.randint(1, 50, (2, 9), device=device)
    for kind in (transformers.GPT2LMHeadModel, transformers.GPT2ForSequenceClassification):
        dense = kind(config).to(device, dtype).eval()
        model = twt.quantize(copy.deepcopy(dense), "int4")
        ours = [name for name, x in model.named_modules() if isinstance(x, twt.QuantLinear)]
        assert len(ours) == 4
        assert all(name.startswith("transformer.h.0.") for name in ours)
        assert_close(model(tokens).logits, dequantised(model, dense)(tokens).logits, tolerance)


@pytest.mark.skipif(
    not os.getenv("TILEWRIGHT_TEST_PRETRAINED"),
    reason="downloads 270 MB: TILEWRIGHT_TEST_PRETRAINED=1",
)
@pytest.mark.parametrize("scheme", ["int4", "int8", "fp8", "mxfp4"])
def test_a_pretrained_model(device, scheme):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    dtype, tolerance = dtype_for(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    dense = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    model = twt.quantize(copy.deepcopy(dense), scheme)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    ).to(device)
    with torch.no_grad():
        assert_close(model(**prompt).logits, dequantised(model, dense)(**prompt).logits, tolerance)
    answer = model.generate(**prompt, max_new_tokens=8, do_sample=False)
    assert "Paris" in tokenizer.decode(answer[0])
