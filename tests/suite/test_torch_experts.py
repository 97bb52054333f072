"""twt.register_experts(), beside the experts of transformers themselves."""

import functools
import os

import pytest

import tilewright as tw
from support.experts import TOP_K, E, H, T, model_of, transformers
from support.pytorch import QUICK_CPP, Interpreter, assert_close, launches, torch, with_gradients

twt = pytest.importorskip("tilewright.torch")
twt.register_experts()

MODELS = ["Mixtral", "Qwen3Moe", "GptOss"]


def experts_of(name, device, dtype=torch.float32, **settings):
    return model_of(name, **settings).model.layers[0].mlp.experts.to(device, dtype)


def routing(randn, dtype=torch.float32, tokens=T):
    """The second expert gets no token. The routing weights are f32, as many routers leave them."""
    scores = randn(tokens, E)
    scores[:, 1] = -torch.inf
    weights, choices = scores.softmax(1).topk(TOP_K)
    return randn(tokens, H, dtype=dtype, grad=True), choices, weights.requires_grad_()


def run(experts, implementation, *arguments, through=None):
    """The result and every gradient."""
    experts.config._experts_implementation = implementation
    layer = experts if through is None else through
    parameters = experts.parameters() if torch.is_grad_enabled() else ()
    return with_gradients(lambda *x: layer(*x[:3]), *arguments, *parameters)


def check(experts, arguments, tolerance=1e-4, through=None):
    ours = run(experts, "tilewright", *arguments, through=through)
    assert_close(ours, run(experts, "eager", *arguments), tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_and_generates(device, name):
    model = model_of(name).to(device)
    tokens = torch.randint(model.config.vocab_size, (2, 9), device=device)
    results = []
    for implementation in ("tilewright", "eager"):
        model.set_experts_implementation(implementation)
        before = launches()
        output = model(tokens, labels=tokens)
        assert launches() == before + 2 * (implementation == "tilewright")
        gradients = torch.autograd.grad(output.loss, list(model.parameters()))
        generated = model.generate(tokens, max_new_tokens=2, do_sample=False)
        results.append([output.logits, generated, *gradients])
    assert_close(*results, 1e-3)


@pytest.mark.parametrize("tokens", [1, T])
@pytest.mark.parametrize("name", MODELS)
def test_bf16(device, randn, name, tokens):
    experts, arguments = (
        experts_of(name, device, torch.bfloat16),
        routing(randn, torch.bfloat16, tokens),
    )
    experts.limit = 100  # At a clamp, one rounding can turn a whole derivative on or off.
    ours = run(experts, "tilewright", *arguments)
    exact = run(experts.float(), "eager", arguments[0].float(), *arguments[1:])
    assert [x.dtype for x in ours[:3]] == [torch.bfloat16, torch.bfloat16, torch.float32]
    for actual, expected in zip(ours, exact, strict=True):
        assert (actual - expected).norm() < 2e-2 * expected.norm()


@pytest.mark.parametrize("name", MODELS)
def test_no_tokens(device, randn, name):
    result, _, _, *of_weights = run(
        experts_of(name, device), "tilewright", *routing(randn, tokens=0)
    )
    assert result.shape == (0, H)
    assert not any(x.any() for x in of_weights)


@pytest.mark.parametrize(
    "activation", ["silu", "swish", "gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "mish"]
)
def test_known_activations_are_fused_and_others_called(device, randn, activation):
    experts, calls = experts_of("Mixtral", device, hidden_act=activation), []
    experts.act_fn.register_forward_hook(
        lambda *_: calls.append(experts.config._experts_implementation)
    )
    arguments = routing(randn)
    check(experts, arguments)
    with torch.no_grad():
        check(experts, [x.detach() for x in arguments])
    assert ("tilewright" in calls) == (activation == "mish")


def like_batched(experts, arguments):
    """Eager experts ignore the flags, which the other implementations obey."""
    assert_close(*(run(experts, name, *arguments) for name in ("tilewright", "batched_mm")), 1e-4)


@pytest.mark.parametrize("owner", ["instance", "class"])
def test_an_unknown_gate(device, randn, monkeypatch, owner):
    def gate(y):
        return y[:, 1::2].cos() + y[:, ::2]

    experts = experts_of("Qwen3Moe", device)
    if owner == "class":
        monkeypatch.setattr(type(experts), "_apply_gate", staticmethod(gate))
    else:
        experts._apply_gate = gate
    like_batched(experts, routing(randn))


@pytest.mark.parametrize("flag", ["has_bias", "is_transposed", "has_gate", "has_post_expert_norm"])
def test_each_flag(device, randn, flag):
    experts = experts_of("Mixtral", device)
    if not hasattr(experts, flag):
        pytest.skip(f"this transformers lacks {flag}")
    setattr(experts, flag, not getattr(experts, flag))
    for name, weight in list(experts.named_parameters()):
        if flag == "is_transposed":
            weight.data = weight.data.mT.contiguous()
        elif flag != "has_gate":
            experts.has_bias = True
            setattr(experts, f"{name}_bias", torch.nn.Parameter(randn(*weight.shape[:2])))
    if flag == "has_gate":
        experts.up_proj = torch.nn.Parameter(experts.gate_up_proj.data.chunk(2, 1)[0])
    experts._apply_post_expert_norm = lambda y, ids: y.softmax(-1) * (ids[:, None] + 1)
    like_batched(experts, routing(randn))


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("name", ["Qwen3Moe", "GptOss"])
def test_an_expert_that_is_not_here_adds_zero(device, randn, name, compiles):
    experts = experts_of(name, device)
    x, choices, weights = routing(randn)
    is_away = randn(T, TOP_K) > 0
    is_away[0] = True
    away = torch.tensor([E, E + 2**16, -1], device=device)[torch.arange(T) % 3, None]
    through = torch.compile(experts, backend=Interpreter(), fullgraph=True) if compiles else None
    # This fills new tensors with NaN.
    torch.use_deterministic_algorithms(device == "cpu")
    try:
        ours = run(experts, "tilewright", x, away.where(is_away, choices), weights, through=through)
    finally:
        torch.use_deterministic_algorithms(False)
    expected = run(
        experts, "eager", x, choices, weights, through=lambda x, i, p: experts(x, i, p * ~is_away)
    )
    assert_close(ours, expected, 1e-4)


def test_one_graph_serves_every_routing_and_length(device, randn):
    experts = experts_of("Qwen3Moe", device).requires_grad_(False)
    options = QUICK_CPP | {"fallback_by_default": device == "cpu"}
    compiled = torch.compile(
        experts, backend="tilewright", fullgraph=True, dynamic=True, options=options
    )
    with torch.no_grad(), torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in (T, 7):
            check(experts, [x.detach() for x in routing(randn, tokens=tokens)], through=compiled)


@pytest.mark.parametrize("name", MODELS)
def test_no_value_is_read_on_the_host(name):
    experts = experts_of(name, "meta")
    arguments = routing(
        lambda *size, dtype=None, grad=False: torch.empty(size, device="meta", requires_grad=grad)
    )
    assert [x.shape for x in run(experts, "tilewright", *arguments)[:3]] == [
        (T, H),
        (T, H),
        (T, TOP_K),
    ]


@pytest.mark.real_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_cuda_graph_follows_new_routing(device, randn, name):
    experts, graph = experts_of(name, device), torch.cuda.CUDAGraph()
    with torch.no_grad():
        captured, later = ([x.detach() for x in routing(randn)] for _ in range(2))
        run(experts, "tilewright", *captured)
        with torch.cuda.graph(graph):
            results = run(experts, "tilewright", *captured)
        for old, new in zip(captured, later, strict=True):
            old.copy_(new)
        graph.replay()
        assert_close(results, run(experts, "eager", *later), 1e-4)


def test_autocast(device, randn):
    experts, arguments = experts_of("Mixtral", device), routing(randn)
    with torch.autocast(device, torch.bfloat16):
        result = run(experts, "tilewright", *arguments)
    exact = run(experts, "eager", *arguments)
    assert_close(result, exact, 5e-2)
    assert result[0].equal(result[0].bfloat16().float())


def test_what_they_cannot_do_is_an_error(device, randn):
    experts, (x, choices, weights) = experts_of("Mixtral", device), routing(randn)
    experts.config._experts_implementation = "tilewright"
    with pytest.raises(tw.UnsupportedError, match="no second derivative"):
        torch.autograd.grad(experts(x, choices, weights).sum(), x, create_graph=True)
    layer = functools.partial(experts, top_k_index=choices, top_k_weights=weights)
    with (
        torch.no_grad(),
        torch.autograd.forward_ad.dual_level(),
        pytest.raises(tw.UnsupportedError, match="no tangent"),
    ):
        layer(torch.autograd.forward_ad.make_dual(x, x))
    with pytest.raises(tw.ArgumentValueError, match=r"\(T, H\), \(T, k\) and \(T, k\)"):
        layer(x[1:])
    with pytest.raises(tw.ArgumentTypeError, match=r"'gate_up_proj' is torch\.float8_e4m3fn"):
        experts.to(torch.float8_e4m3fn)(x, choices, weights)


@pytest.mark.skipif(
    not os.getenv("TILEWRIGHT_TEST_PRETRAINED"),
    reason="downloads 2.7 GB: TILEWRIGHT_TEST_PRETRAINED=1",
)
def test_a_pretrained_model(device):
    name = "ibm-granite/granite-3.1-1b-a400m-instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, experts_implementation="tilewright"
    ).to(device)
    prompt = tokenizer("The capital of France is", return_tensors="pt").to(device)
    settings = {"max_new_tokens": 8, "do_sample": False, "output_logits": True}
    before = launches()
    ours = model.generate(**prompt, **settings, return_dict_in_generate=True)
    assert launches() == before + 2 * model.config.num_hidden_layers * len(ours.logits)
    model.set_experts_implementation("eager")
    theirs = model.generate(**prompt, **settings, return_dict_in_generate=True)
    assert_close([ours.sequences, ours.logits], [theirs.sequences, theirs.logits], 1e-4)
    assert "Paris" in tokenizer.decode(ours.sequences[0])
