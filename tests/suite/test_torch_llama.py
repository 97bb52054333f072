"""examples/llama.c against transformers."""

import os
import runpy
import subprocess
import sys

import pytest

from support.command import built, environment
from support.experts import transformers
from support.kernels import ROOT
from support.pytorch import torch

pytestmark = pytest.mark.host

SCRIPT = ROOT / "examples" / "llama.py"
VOCABULARY = 90
PROMPT = [5, 17, 3, 88, 41, 0, 17]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    program = built(tmp_path_factory.mktemp("llama"), (ROOT / "examples" / "llama.c").read_text())

    def run(*words):
        command = [program, *map(str, words)]
        return subprocess.run(command, env=environment(), text=True, capture_output=True)

    return run


def written_model(path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 160, "head_dim": 24, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, initializer_range=0.1, **sizes, **heads
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for weight in model.parameters():
        weight.copy_((weight if weight.ndim == 2 else torch.rand_like(weight) + 0.5).bfloat16())
    texts = [f"<{i}>" for i in range(VOCABULARY)]
    runpy.run_path(str(SCRIPT))["write_model"](model, texts, -1, path)
    return model


def round_to_int4(weight):
    blocks = weight.view(-1, 32)
    high, low = blocks.amax(1, keepdim=True), blocks.amin(1, keepdim=True)
    scale = (torch.where(high > -low, high, low) / -8).bfloat16().float()
    blocks.copy_(((blocks / scale + 8).clamp(0, 15).round() - 8) * scale)


@pytest.mark.parametrize("flags", [[], ["--int4"]], ids=["bf16", "int4"])
def test_the_logits_are_transformers(tmp_path, llama, flags):
    model = written_model(tmp_path / "model")
    for name, weight in model.named_parameters():
        if flags and name.endswith("_proj.weight"):
            round_to_int4(weight)
    lines = llama(*flags, "--logits", tmp_path / "model", 6, *PROMPT).stdout.strip().splitlines()
    ours = torch.tensor([[float(x) for x in line.split()] for line in lines])
    tokens = ours.argmax(1).tolist()
    theirs = model(torch.tensor([PROMPT + tokens[:-1]])).logits[0, -6:]
    assert (ours - theirs).norm() < 0.02 * theirs.norm()
    text = llama(*flags, tmp_path / "model", 6, *PROMPT).stdout
    assert text == "".join(f"<{token}>" for token in tokens) + "\n"


def test_bad_input_is_refused(tmp_path, llama):
    path = tmp_path / "model"
    written_model(path)
    assert "not in the vocabulary" in llama(path, 1, VOCABULARY).stderr
    assert "COUNT must be" in llama(path, "many", 1).stderr
    assert "cannot read" in llama(tmp_path / "absent", 1, 1).stderr
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut short" in llama(path, 1, 1).stderr


@pytest.mark.skipif(
    not os.getenv("TILEWRIGHT_TEST_PRETRAINED"),
    reason="downloads 270 MB: TILEWRIGHT_TEST_PRETRAINED=1",
)
def test_a_pretrained_model(tmp_path, llama):
    script = [sys.executable, SCRIPT, "HuggingFaceTB/SmolLM2-135M-Instruct"]
    subprocess.run([*script, "--write", tmp_path / "model"], check=True)
    prompt = subprocess.check_output(
        [*script, "--ask", "What is the capital of France?"], text=True
    )
    for flags in ([], ["--int4"]):
        answer = llama(*flags, tmp_path / "model", 20, *prompt.split()).stdout
        assert answer.startswith("The capital of France is Paris.")
