"""The rewrites of products: where each applies, where it must not, and that results stay."""

import logging
import os

import pytest

from support.pytorch import (
    QUICK_CPP,
    Interpreter,
    assert_close,
    free_arithmetic,
    launches,
    torch,
    with_gradients,
)
from support.rewrites import B, T, checked, either, summaries

twt = pytest.importorskip("tilewright.torch")
F = torch.nn.functional

fusing_everywhere = pytest.fixture(autouse=True)(free_arithmetic)
tally = pytest.fixture(summaries)

K, N, D = 32, 48, 16
BF16 = torch.bfloat16


# ---- Patches ----


@either
@pytest.mark.parametrize("kernel", [(4,), (5, 2), (2, 3, 4)])
def test_patches_become_a_product(randn, tally, kernel, dynamic):
    def embed(x, weight, bias):
        y = getattr(F, f"conv{len(kernel)}d")(x, weight, bias, stride=kernel)
        return y.view(y.shape[0], N, -1)

    shapes = (B, 4, *(T, 7, 9)[: len(kernel)]), (N, 4, *kernel), (N,)
    arguments = [randn(*shape, dtype=torch.float64, grad=True) for shape in shapes]
    fused = checked(embed, *arguments, dynamic=dynamic and B not in kernel)
    assert tally("patches") == "1 taken"
    assert "convolution" not in fused.left


@pytest.mark.parametrize(
    "settings", [{"stride": 2}, {"padding": 1}, {"dilation": 2}, {"groups": 2}, {"stride": (4, 3)}]
)
def test_other_convolutions_stay(randn, settings):
    x, weight = (
        randn(B, 4, 12, 12, dtype=BF16),
        randn(N, 4 // settings.get("groups", 1), 4, 4, dtype=BF16),
    )
    assert (
        "convolution"
        in checked(lambda *a: F.conv2d(*a, **{"stride": 4} | settings), x, weight).left
    )


def test_patches_keep_channels_last(randn):
    def embed(x, weight):
        return F.conv2d(x, weight, stride=4).permute(0, 2, 3, 1).view(-1, N)

    x = randn(B, 4, 12, 8, dtype=BF16).contiguous(memory_format=torch.channels_last)
    assert "convolution" not in checked(embed, x, randn(N, 4, 4, 4, dtype=BF16)).left


# ---- Views ----


@either
@pytest.mark.parametrize("equation", ["btk,nk->btn", "btk,kn->btn"])
def test_einsum_takes_an_epilogue(randn, equation, dynamic):
    x, w = randn(B, T, K), randn(K, K)
    fused = checked(lambda *a: F.gelu(torch.einsum(equation, *a)), x, w, dynamic=dynamic)
    assert (fused.epilogues, fused.left) == (["gelu(acc)"], [])


def test_an_einsum_that_transposes_is_still_right(randn):
    checked(lambda *a: torch.einsum("btk,nk->tbn", *a).relu(), randn(T, T, K), randn(T, K))


HALVES = {
    "chunk": lambda y: y.chunk(2, -1),
    "slices": lambda y: (y[..., N:], y[..., :N]),
    "sizes": lambda y: y.split([N, N], 2),
}


@either
@pytest.mark.parametrize("name", HALVES)
def test_a_merged_gate_is_one_call(randn, name, dynamic):
    def layer(x, w, bias):
        gate, up = HALVES[name](F.linear(x, w, bias))
        return F.silu(gate) * up

    fused = checked(layer, randn(B, T, K), randn(2 * N, K), randn(2 * N), dynamic=dynamic)
    assert (len(fused.epilogues), fused.left) == (1, [])
    assert "acc2" in fused.epilogues[0]
    checked(
        layer, randn(B, T, K, grad=True), randn(2 * N, K, grad=True), randn(2 * N), dynamic=dynamic
    )


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y[..., ::2] * y[..., 1::2],
        lambda y: torch.mul(*y.chunk(2, 1)),
        lambda y: y[..., 1 : N + 1] * y[..., N:],
    ],
)
def test_other_parts_are_not_gates(randn, tally, after):
    checked(lambda x, w: after(F.linear(x, w)), randn(B, 2 * N, K), randn(2 * N, K))
    assert not tally("gates")


@either
def test_operands_may_vary_by_sample_or_by_position(randn, tally, dynamic):
    def block(x, w, bias, gate, positions):
        return positions + gate[:, None] * F.linear(x, w, bias)

    shapes = (B, 128, K), (N, K), (N,), (B, N), (128, N)
    fused = checked(block, *(randn(*shape) for shape in shapes), dynamic=dynamic)
    assert (fused.epilogues, fused.left) == (["x0[m,n] + x1[n] * (acc + x2[n])"], [])
    assert tally("samples") == "1 taken"
    checked(block, *(randn(*shape, grad=True) for shape in shapes), dynamic=dynamic)


# ---- Norms ----


def llamas(h, gamma):
    wide = h.float() if h.dtype.itemsize < 4 else h
    return gamma * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(h.dtype)


def gemmas(h, gamma):
    wide = h.float()
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
    return (normed * (1 + gamma.float())).type_as(h)


NORMS = {
    "llama": llamas,
    "gemma": gemmas,
    "torch": lambda h, gamma: F.rms_norm(h, (N,), gamma, 1e-5),
}


def mlp(norm, after=lambda y: 0):
    def layer(x, residual, out, gamma, gate, up, down):
        h = residual + F.linear(x, out)
        y = norm(h, gamma)
        return h + F.linear(F.silu(F.linear(y, gate)) * F.linear(y, up), down) + after(y)

    return layer


def mlp_tensors(randn, dtype=BF16, grad=False):
    shapes = (B, T, K), (B, T, N), (N, K), (N,), (K, N), (K, N), (N, K)
    return [
        (randn(*x, dtype=dtype) / (6 if len(x) == 2 else 1)).requires_grad_(grad) for x in shapes
    ]


@either
@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=str)
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_leaves_no_kernel(randn, name, dtype, dynamic):
    tolerance = 4e-2 if dtype == BF16 else None
    fused = checked(
        mlp(NORMS[name]), *mlp_tensors(randn, dtype), dynamic=dynamic, tolerance=tolerance
    )
    assert (len(fused.epilogues), fused.left) == (3, [])
    assert "[m] = sum(" in fused.epilogues[0]
    assert "rsqrt" in fused.epilogues[1]


@pytest.mark.parametrize("size", [0, 1e-20, 1e15])
def test_a_folded_norm_takes_rows_of_any_size(randn, size):
    x, residual, *weights = mlp_tensors(randn)
    checked(mlp(llamas), x * size, residual * size, *weights, tolerance=4e-2)


def test_the_norms_that_stay(randn, tally):
    checked(mlp(llamas), *mlp_tensors(randn, torch.float16), tolerance=1e-2)
    assert "taken" not in tally("norms")
    checked(mlp(llamas, torch.sin), *mlp_tensors(randn, torch.float32))
    assert "more than products read" in tally("norms")
    checked(mlp(llamas), *mlp_tensors(randn, torch.float32, grad=True), tolerance=1e-4)
    assert "taken" not in tally("norms")
    checked(mlp(llamas), *mlp_tensors(randn, torch.float32), **{"rewrite.norms": False})
    assert not tally("norms")


@either
def test_a_long_layer_norm_takes_two_passes(randn, tally, dynamic):
    def normed(x):
        return F.layer_norm(x + 100, x.shape[-1:])

    fused = checked(normed, randn(B, T, 1152, grad=True), dynamic=dynamic, tolerance=1e-4)
    assert tally("variances") == "1 taken"
    assert "var_mean" not in fused.left
    for function in (lambda x: F.layer_norm(x[..., :64], (64,)), lambda x: torch.var_mean(x, -1)):
        assert "var_mean" in checked(function, randn(B, T, 1152)).left


# ---- Parts and updates ----


def qkv(x, q, k, v, *biases):
    results = [F.linear(x, *pair) for pair in zip((q, k, v), biases or [None] * 3, strict=True)]
    return [each.unflatten(-1, (-1, D)).softmax(-1) for each in results]


def qkv_tensors(randn, widths=(128, 64, 64), biases=False, **keywords):
    shapes = [(B, T, K), *((n, K) for n in widths), *((n,) for n in widths if biases)]
    return [randn(*shape, **keywords) for shape in shapes]


@either
@pytest.mark.parametrize("biases", [False, True])
def test_products_that_share_a_are_one_call(randn, tally, biases, dynamic):
    fused = checked(qkv, *qkv_tensors(randn, biases=biases), dynamic=dynamic)
    assert (len(fused.epilogues), tally("parts")) == (1, "1 taken")
    checked(qkv, *qkv_tensors(randn, biases=biases, grad=True), dynamic=dynamic, tolerance=1e-3)
    assert tally("parts").startswith("1 taken")


def test_the_products_that_stay_apart(randn, tally):
    assert len(checked(qkv, *qkv_tensors(randn, (96, 64, 64))).epilogues) == 2
    assert len(checked(qkv, *qkv_tensors(randn), **{"rewrite.parts": False}).epilogues) == 3
    checked(lambda x, q, k: (F.linear(x, q), F.linear(x, k)), *qkv_tensors(randn, (64, 64)))
    assert "outlives the graph" in tally("parts")

    def changed(x, q, k):
        first = F.linear(x, q).softmax(-1)
        return F.linear(x, k * first.sum()).softmax(-1)

    checked(changed, *qkv_tensors(randn, (64, 64)), tolerance=1e-2)
    assert "a weight is computed after" in tally("parts")


@pytest.mark.parametrize("weights", [None, "int8"])
def test_inductor_launches_the_parts_once(device, randn, weights):
    layers = torch.nn.ModuleList(torch.nn.Linear(K, n, device=device) for n in (128, 64, 64))
    layers = twt.quantize(layers.bfloat16(), weights) if weights else layers.bfloat16()

    def project(x):
        return [layer(x).float().softmax(-1) for layer in layers]

    options = QUICK_CPP | {"tilewright.always": True}
    compiled, x = (
        torch.compile(project, backend="tilewright", options=options),
        randn(T, K).to(BF16),
    )
    torch._dynamo.mark_dynamic(x, 0) if weights else None
    with torch.no_grad():
        before = launches()
        results = compiled(x)
        assert launches() == before + 1
        assert_close(results, project(x), 3e-2)


def lora(x, w, bias, down, up, scale=2.0):
    with torch.autocast(x.device.type, w.dtype, enabled=w.dtype.itemsize == 2):
        return x + (F.linear(x, w, bias) + F.linear(F.linear(x.float(), down), up) * scale)


def lora_tensors(randn, dtype=BF16, trains=False):
    frozen = randn(N, N, dtype=dtype) / 6, randn(N, dtype=dtype)
    thin = ((randn(*shape) / 6).requires_grad_(trains) for shape in ((4, N), (N, 4)))
    return randn(B, T, N, dtype=dtype, grad=trains), *frozen, *thin


@either
def test_an_update_leaves_no_wide_tensor(randn, tally, dynamic):
    fused = checked(lora, *lora_tensors(randn), dynamic=dynamic, tolerance=4e-2)
    assert (len(fused.epilogues), tally("updates")) == (2, "1 taken")
    assert "add" not in fused.left
    # Backward: dx and its update, and the three thin gradients, of which two take the scale.
    fused = checked(lora, *lora_tensors(randn, trains=True), dynamic=dynamic, tolerance=4e-2)
    assert (len(fused.epilogues), tally("updates")) == (2 + 4, "1 taken; 2 taken")
    assert not {"add", "mul"} & {*fused.left}


def test_the_updates_that_stay(randn, tally):
    checked(lora, *lora_tensors(randn, torch.float32))
    assert "not all in 16 bits" in tally("updates")
    checked(lora, *lora_tensors(randn, torch.float16), tolerance=1e-2)
    assert "taken" not in tally("updates")

    def after_a_norm(x, out, gamma, w, down, up):
        y = llamas(F.linear(x, out), gamma)
        return F.linear(y, w) + F.linear(F.linear(y, down), up)

    shapes = (T, K), (N, K), (N,), (N, N), (8, N), (N, 8)
    checked(after_a_norm, *(randn(*x, dtype=BF16) / 3 for x in shapes), tolerance=4e-2)
    assert "the norm must not scale" in tally("norms")


def test_inductor_trains_an_update(randn):
    options = QUICK_CPP | {"tilewright.always": True}
    compiled, tensors = (
        torch.compile(lora, backend="tilewright", options=options),
        lora_tensors(randn, trains=True),
    )
    before = launches()
    results = with_gradients(compiled, *tensors)
    assert launches() == before + 6
    assert_close(results, with_gradients(lora, *tensors), 4e-2)


# ---- Whole models ----


def small_model(name, device):
    from support.experts import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0}
    config = getattr(transformers, f"{name}Config")(use_cache=False, **sizes, **heads)
    return getattr(transformers, f"{name}ForCausalLM")(config).to(device).eval()


@pytest.mark.parametrize("name", ["Llama", "Qwen3", "Phi3"])
def test_a_language_model_takes_every_rewrite(device, caplog, name):
    caplog.set_level(logging.INFO, "tilewright.torch")
    model = small_model(name, device).bfloat16()
    tokens = torch.randint(50, (B, T), device=device)
    with torch.no_grad():
        ours = torch.compile(model, backend=Interpreter(always=True), fullgraph=True)(tokens).logits
        eager, exact = model(tokens).logits, model.float()(tokens).logits
    assert (ours - exact).norm() < 1.2 * (eager - exact).norm()
    wanted = {"causal_masks: 2", "shared_heads: 2", "norms: 4", *["gates: 2"] * (name == "Phi3")}
    assert {f"rewrite.{line} taken" for line in wanted} <= {*caplog.messages}


def test_a_quantised_model_folds_its_norms_under_inductor(device, tally):
    model = twt.quantize(small_model("Llama", device).bfloat16(), "int8")
    tokens = torch.randint(50, (B, T), device=device)
    options = QUICK_CPP | {"tilewright.always": True, "fx_graph_cache": False}
    torch._dynamo.mark_dynamic(tokens, 1)
    with torch.no_grad():
        ours = torch.compile(model, backend="tilewright", options=options)(tokens)
        assert_close(ours.logits, model(tokens).logits, 4e-2)
    assert "4 taken" in tally("norms")


@pytest.mark.skipif(
    not os.getenv("TILEWRIGHT_TEST_PRETRAINED"),
    reason="downloads 270 MB: TILEWRIGHT_TEST_PRETRAINED=1",
)
def test_a_pretrained_model_generates_the_same_text(device, caplog):
    from support.experts import transformers

    caplog.set_level(logging.INFO, "tilewright.torch")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("Gravity is", return_tensors="pt")
    settings = {"max_new_tokens": 24, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(**prompt.to(device), **settings, disable_compile=True)
    model.forward = torch.compile(
        model.forward, backend="tilewright", options={"tilewright.always": True}
    )
    assert model.generate(**prompt, **settings, disable_compile=True).equal(expected)
    assert "rewrite.norms: 60 taken" in caplog.messages
