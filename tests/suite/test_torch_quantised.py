"""twt.QuantLinear and twt.quantize."""

import copy
import io
import itertools
from pathlib import Path

import pytest

import tilewright as tw
from support import checkpoints
from support.checkpoints import CASES, reference
from support.pytorch import (
    QUICK_CPP,
    assert_close,
    check,
    free_arithmetic,
    launches,
    torch,
    with_gradients,
)

twt = pytest.importorskip("tilewright.torch")
safetensors = pytest.importorskip("safetensors.torch")
F = torch.nn.functional

BF16 = torch.bfloat16
SCHEMES = ["int4", "int8", "fp8", "mxfp4"]
# Between them, these have every tensor that the saved form can.
VARIED = ["gptq-g_idx", "ct-int4", "ct-int8-zeros", "ct-fp8-blocks", "ct-nvfp4", "mxfp4"]
SAMPLES = sorted((Path(__file__).parents[1] / "samples").glob("layers-*"))


def layer_of(case, device, **more):
    tensors, config, *_ = reference(case, device)
    return twt.QuantLinear.from_checkpoint(tensors | more, config)


def quantised(scheme, k, n, device, bias=True):
    layers = torch.nn.Sequential(torch.nn.Linear(k, n, bias, device, BF16))
    return twt.quantize(layers, scheme)[0]


def check_against_reference(layer, case):
    """NVFP4's own package unpacks to bf16."""
    _, _, x, y = reference(case, layer.weight.device)
    x = x[:, : layer.in_features]
    assert_close((x @ layer.weight.unpack().T).double(), y, 3e-3 if "nvfp4" in case else 1e-5)
    for dtype in (torch.float16, BF16, *[torch.float32] * (not x.is_cuda)):
        assert_close(layer(x.to(dtype)), F.linear(x, layer.weight.unpack()).to(dtype))


# ---- Checkpoints ----


@pytest.mark.parametrize("case", CASES)
def test_a_layer_agrees_with_its_formats_own_package(device, case):
    check_against_reference(layer_of(case, device), case)


def test_g_idx_is_obeyed(device):
    tensors = {
        "qweight": torch.full((32, 8), 0x22222222, dtype=torch.int32),
        "qzeros": torch.zeros(2, 1, dtype=torch.int32),
        "scales": torch.tensor([[1.0], [4.0]]).half().expand(2, 8),
        "g_idx": torch.arange(256, dtype=torch.int32) % 2,
    }
    config = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    x = (torch.arange(256, device=device) % 2 == 0).half()
    for more, expected in (({}, 128), ({"checkpoint_format": "gptq_v2"}, 256)):
        layer = twt.QuantLinear.from_checkpoint(tensors, config | more).to(device)
        assert layer(x).tolist() == [expected] * 8
    tensors["qzeros"] -= 1
    layer = twt.QuantLinear.from_checkpoint(tensors, config).to(device)
    assert layer(x).tolist() == [128 * (2 - 16)] * 8


def first_group(config):
    return config["config_groups"]["group_0"]


BAD_CONFIGS = [
    ("gptq", lambda c: c.update(quant_method="bitsandbytes"), "'quant_method' is 'bitsandbytes'"),
    ("gptq", lambda c: c.pop("quant_method"), "no 'quant_method'"),
    ("gptq", lambda c: c.update(bits=3), "'bits' is 3"),
    ("gptq", lambda c: c.pop("bits"), "no 'bits'"),
    ("gptq", lambda c: c.update(checkpoint_format="marlin"), "'checkpoint_format' is 'marlin'"),
    ("gptq", lambda c: c.update(group_size=64), r"'scales' has shape \(2, 32\), but needs \(4, "),
    ("gptq", lambda c: c.update(group_size=160), "'group_size' is 160.*power of two"),
    ("gptq", lambda c: c.pop("group_size"), "'group_size' is None"),
    ("awq", lambda c: c.update(version="GEMV"), "'version' is 'gemv'"),
    ("awq", lambda c: c.update(bits=8), "'bits' is 8"),
    ("fp8", lambda c: c.pop("weight_block_size"), "'weight_scale_inv' has shape"),
    ("fp8", lambda c: c.update(weight_block_size=128), "'weight_block_size' is 128"),
    ("ct-int4", lambda c: first_group(c)["weights"].update(num_bits=2), "'num_bits' is 2"),
    ("ct-int4", lambda c: first_group(c)["weights"].update(symmetric=False), "'weight_zero_point'"),
    ("ct-int4", lambda c: first_group(c)["weights"].update(actorder="group"), "'weight_g_idx'"),
    ("ct-int4", lambda c: first_group(c).update(format="marlin-24"), "'format' is 'marlin-24'"),
    ("ct-int4", lambda c: c.update(transform_config={"u": 1}), "'transform_config'"),
    ("ct-int4", lambda c: c.update(sparsity_config={"format": "sparse-bitmask"}), "sparse-bitmask"),
    ("ct-int4", lambda c: c["config_groups"].update(x={"weights": {"num_bits": 8}}), "one scheme"),
]
BAD_TENSORS = [
    ("gptq", "qweight", lambda x: x.long(), "'qweight' is torch.int64"),
    ("gptq", "qzeros", lambda x: x.T, "'qzeros' has shape"),
    ("gptq", "g_idx", lambda x: x + 1, "'g_idx' must put 128 rows in each of the groups 0 to 1"),
    ("gptq", "g_idx", lambda x: x * 0, "'g_idx' must put"),
    ("gptq", "bias", lambda _: torch.zeros(3), "'bias' must be 32 floats"),
    ("fp8", "weight", lambda x: x.bfloat16(), "'weight' is torch.bfloat16"),
    ("ct-int4", "weight_shape", lambda x: x + 8, "'weight_packed' has shape"),
    ("mxfp4", "blocks", lambda x: x.flatten(1), "'blocks' has shape"),
]


@pytest.mark.parametrize(("case", "change", "message"), BAD_CONFIGS)
def test_a_config_that_cannot_be_read_is_named(case, change, message):
    tensors, config, *_ = reference(case)
    change(config)
    with pytest.raises(tw.Error, match=message):
        twt.QuantLinear.from_checkpoint(tensors, config)


@pytest.mark.parametrize(("case", "name", "change", "message"), BAD_TENSORS)
def test_a_wrong_tensor_is_named(case, name, change, message):
    tensors, config, *_ = reference(case)
    with pytest.raises(tw.Error, match=message):
        twt.QuantLinear.from_checkpoint(tensors | {name: change(tensors.get(name))}, config)


@pytest.mark.parametrize("case", ["gptq-g_idx", "awq", "fp8", "ct-int4-zeros", "ct-nvfp4", "mxfp4"])
def test_a_missing_tensor_is_named(case):
    tensors, config, *_ = reference(case)
    for name in tensors:
        with pytest.raises(ValueError, match=f"'{name}' is missing"):
            twt.QuantLinear.from_checkpoint({x: tensors[x] for x in tensors if x != name}, config)


# ---- Rounding ----


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_weight_goes_to_the_nearest_code(device, randn, scheme):
    model = torch.nn.Sequential(torch.nn.Linear(200, 9, device=device))
    weight = model[0].weight.detach()
    weight.copy_(randn(9, 200) * torch.logspace(-30, 30, 9, device=device)[:, None])
    weight[3] = 0
    error = (twt.quantize(model, scheme)[0].weight.unpack() - weight).abs()
    side = {"int4": 128, "mxfp4": 32}.get(scheme, 200)
    for errors, block in zip(error.split(side, 1), weight.split(side, 1), strict=True):
        largest = block.abs().amax(1, keepdim=True)
        half_a_step = {
            "int4": largest / 15,
            "int8": largest / 254,
            "fp8": block.abs() / 16 + largest / 448 / 1024,
            "mxfp4": (block.abs() / 4).maximum(largest / 12),
        }
        assert (errors <= 1.07 * half_a_step[scheme]).all()
    assert error[4].max() > 0


def test_what_quantize_takes_and_leaves(device, randn):
    class Doubling(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    shared = torch.nn.Linear(32, 32)
    model = torch.nn.Sequential(shared, shared, Doubling(32, 32))
    model.append(torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True))
    model.add_module("lm_head", torch.nn.Linear(32, 8))
    x = randn(2, 5, 32, dtype=BF16)
    with torch.no_grad():
        before = model.to(device, BF16).eval()(x)
        assert twt.quantize(twt.quantize(model, "int8"), "int4") is model
        assert_close(model(x), before, 5e-2)
    ours = [name for name, x in model.named_modules() if isinstance(x, twt.QuantLinear)]
    assert ours == ["0", "3.linear1", "3.linear2"]
    assert model[0] is model[1]
    assert model[0].bias is shared.bias


def test_quantize_refuses_before_it_changes_anything():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    with pytest.raises(ValueError, match="int4, int8, fp8, mxfp4, not 'nf4'"):
        twt.quantize(model, "nf4")
    with pytest.raises(ValueError, match="Sequential"):
        twt.quantize(model[0], "int4")
    model[1].weight.data[2, 2] = torch.nan
    with pytest.raises(ValueError, match=r"^1: a weight is NaN"):
        twt.quantize(model, "int4")
    model[1].to("meta")
    with pytest.raises(TypeError, match=r"^1: .* on meta"):
        twt.quantize(model, "int4")
    assert type(model[0]) is torch.nn.Linear


# ---- As a module ----


@pytest.mark.parametrize("rows", [(), (0,), (3,), (2, 70)])
def test_any_leading_shape(device, randn, rows):
    layer, x = quantised("int4", 100, 37, device), randn(*rows, 100, dtype=BF16)
    assert_close(layer(x), F.linear(x, layer.weight.unpack(BF16), layer.bias))


def test_a_wrong_input_is_an_error(device, randn):
    layer = quantised("int4", 64, 8, device)
    with pytest.raises(ValueError, match=r"shape \(2, 32\), but must end in 64"):
        layer(randn(2, 32, dtype=BF16))
    with pytest.raises(TypeError, match="float16 or bfloat16"):
        layer(randn(2, 64, dtype=torch.float64))
    with pytest.raises(TypeError):
        F.linear(randn(2, 64), layer.weight)
    with torch.autocast(device, torch.float16):
        assert layer(randn(2, 64)).dtype == torch.float16


@pytest.mark.parametrize("case", VARIED)
def test_derivatives_reach_the_input_and_the_bias(device, randn, case):
    layer = layer_of(case, device)
    weight = layer.weight.unpack()
    x, bias = randn(5, layer.in_features, dtype=BF16, grad=True), randn(len(weight), grad=True)

    def ours(x, bias):
        return torch.func.functional_call(layer, {"bias": bias}, x)

    def theirs(x, bias):
        return F.linear(x.float(), weight, bias).bfloat16()

    def derivatives(f):
        tangent = torch.func.jvp(f, (x, bias), (x.flip(0), bias.flip(0)))[1]
        second = with_gradients(torch.func.grad(lambda x: f(x, bias).square().sum()), x)
        return [*with_gradients(f, x, bias), tangent, *second]

    assert_close(derivatives(ours), derivatives(theirs), 3e-2)


def test_a_change_of_dtype_leaves_the_weights_alone(device):
    layer = layer_of("ct-nvfp4", "cpu")
    before = layer.weight.unpack()
    assert layer.half().to(device, BF16).weight.unpack().cpu().equal(before)
    assert layer.weight.device.type == device


@pytest.mark.real_gpu
def test_a_cuda_graph_follows_new_inputs_and_loaded_weights(device, randn):
    layer, other = (quantised("int4", 256, 64, device) for _ in range(2))
    x, graph = randn(3, 256, dtype=BF16), torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.graph(graph):
            y = layer(x)
        layer.load_state_dict(other.state_dict())
        x.neg_()
        graph.replay()
        assert y.equal(other(x))


# ---- Saving ----


def pickled(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("case", [*VARIED, "ct-int4-columns"])
def test_every_way_of_saving_keeps_every_bit(device, randn, case):
    layer = layer_of(case, device)
    blank = quantised("int8", layer.in_features, layer.out_features, device, bias=False)
    blank.load_state_dict(safetensors.load(safetensors.save(layer.state_dict())))
    x = randn(3, layer.in_features, dtype=BF16)
    for again in (blank, pickled(layer), copy.deepcopy(layer)):
        assert again(x).equal(layer(x))
        assert again.weight.packed.data_ptr() != layer.weight.packed.data_ptr()
        assert safetensors.save(again.state_dict()) == safetensors.save(layer.state_dict())


@pytest.mark.parametrize(("sample", "case"), list(itertools.product(SAMPLES, VARIED)), ids=str)
def test_a_stored_sample_opens(device, sample, case):
    saved = safetensors.load_file(sample / f"{case}.safetensors")
    _, _, k, n = saved["weight.header"].tolist()
    layer = quantised("int4", k, n, device, bias=False)
    layer.load_state_dict(saved)
    check_against_reference(layer, case)


def test_the_saved_form_is_as_documented():
    tensors, weights = checkpoints.gptq(8, 32)
    layer = twt.QuantLinear.from_checkpoint(tensors, checkpoints.CONFIGS[checkpoints.gptq])
    saved = {name.removeprefix("weight."): x for name, x in layer.state_dict().items()}
    assert saved["header"].tolist() == [1, 0, 32, 8]
    codes = torch.stack([saved["codes"] % 16, saved["codes"] // 16], 2).flatten(1)
    zero, scale = (saved[x].float().repeat_interleave(16, 1) for x in ("zero", "scale"))
    assert ((codes - zero) * scale).equal(weights[:, saved["order"]])


def test_a_state_that_does_not_fit_changes_no_weight():
    layer = layer_of("gptq-g_idx", "cpu")
    state = layer.state_dict()
    for message, wrong in {
        "Missing.*weight.header": {},
        "'scale' is missing": {x: state[x] for x in state if x != "weight.scale"},
        "reads version 1": state | {"weight.header": state["weight.header"] + 1},
        "'order' must hold each": state | {"weight.order": state["weight.order"] // 2},
        "was saved as": quantised("int4", 8, 8, "cpu", bias=False).state_dict(),
        "Unexpected.*weight.other": state | {"weight.other": torch.ones(1)},
    }.items():
        with pytest.raises(RuntimeError, match=message):
            layer.load_state_dict(wrong)
    check_against_reference(layer, "gptq-g_idx")


# ---- Under the back end ----


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gated_layer_is_one_call(device, randn, monkeypatch, dynamic):
    free_arithmetic(monkeypatch)
    gate, up = (quantised("int4", 128, 48, device, bias=False) for _ in range(2))
    down, x = quantised("mxfp4", 48, 128, device), randn(2, 5, 128, dtype=BF16)
    with torch.no_grad():
        fused = check(lambda x: x + down(F.silu(gate(x)) * up(x)), x, dynamic=dynamic)
    assert fused.epilogues == ["bf16(silu(acc)) * acc2", "x0[m,n] + (acc + x1[n])"]
    assert not [name for name in fused.left if not name.startswith("sym_")]


def test_weights_of_two_codings_are_two_calls(device, randn, monkeypatch):
    free_arithmetic(monkeypatch)
    gate, up = (quantised(x, 128, 48, device, bias=False) for x in ("int8", "fp8"))
    assert len(check(lambda x: gate(x).relu() * up(x), randn(5, 128, dtype=BF16)).epilogues) == 2


def test_lora_trains_under_the_back_end(device, randn):
    layer = layer_of("ct-nvfp4", device, bias=randn(32))
    arguments = (randn(*x, dtype=BF16, grad=True) for x in ((5, 256), (256, 4), (4, 32)))
    fused = check(lambda x, a, b: layer(x) + x @ a @ b / 64, *arguments, tolerance=4e-2)
    assert any("acc * x0[n] + x1[n]" in text for text in fused.epilogues)
    assert "_packed_transposed_mm" in fused.left


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_calls_the_library(device, randn, monkeypatch, dynamic):
    free_arithmetic(monkeypatch)
    gate, up = (quantised("int4", 128, 48, device) for _ in range(2))

    def gated(x):
        return F.silu(gate(x)) * up(x)

    compiled = torch.compile(gated, backend="tilewright", dynamic=dynamic, options=QUICK_CPP)
    with torch.no_grad():
        for rows in (5, 9)[: 1 + dynamic]:
            x, before = randn(rows, 128, dtype=BF16), launches()
            result = compiled(x)
            assert launches() == before + 1
            assert_close(result, gated(x))
