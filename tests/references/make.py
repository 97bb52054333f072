"""Writes layers.safetensors: a layer in each checkpoint format, made by the format's own package.

Beside each layer's tensors is `y`, which is `x` times the weights as that package reads them. The
file's metadata has each layer's quantization_config. The suite reads only the file. To remake it:

    pip install torch transformers accelerate compressed-tensors==0.21.0 torchao==0.18.0
    pip install --no-deps auto-round==0.16.1 autoawq==0.2.7
"""

import importlib.util
import json
import sys
import types
from pathlib import Path

import torch
from safetensors.torch import save_file

N, K = 32, 256


def without_its_init(package):
    """These packages import much that their packers do not need."""
    sys.modules[package] = module = types.ModuleType(package)
    module.__path__ = importlib.machinery.PathFinder.find_spec(package).submodule_search_locations


def on_a_grid(bits, group, symmetric=False):
    """A linear layer that such codes hold exactly, with its scales and zeros as (N, groups)."""
    scales = (torch.rand(N, K // group) + 0.5).half().float()
    zeros = torch.randint(1, 2**bits, scales.shape).float()
    zeros = zeros.fill_(2 ** (bits - 1)) if symmetric else zeros
    codes = torch.randint(2**bits, (N, K // group, group))
    linear = torch.nn.Linear(K, N, bias=False).requires_grad_(False)
    linear.weight.copy_(((codes - zeros[..., None]) * scales[..., None]).flatten(1))
    return linear, scales, zeros


def gptq(bits=4, group=128, v2=False, shuffles=False, symmetric=False):
    without_its_init("auto_round")
    utilities = sys.modules["auto_round.utils"] = types.ModuleType("auto_round.utils")
    utilities.__path__ = [f"{sys.modules['auto_round'].__path__[0]}/utils"]
    utilities.get_packing_device = torch.device
    module = "qlinear_torch" if v2 else "qlinear_torch_zp"
    kind = importlib.import_module(f"auto_round_extension.torch.{module}").QuantLinear
    side = K if group == -1 else group
    layer = kind(bits, side, K, N, False, g_idx=True)
    layer.device = "cpu"
    layer.pack(*on_a_grid(bits, side, symmetric), device="cpu")
    if shuffles:
        layer.g_idx = layer.g_idx[torch.randperm(K)]
    tensors = layer.state_dict()
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": shuffles}
    config |= {"checkpoint_format": "gptq_v2"} if v2 else {}
    return tensors, config, layer.float()(torch.eye(K)).T


def awq():
    without_its_init("awq")
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    linear, scales, zeros = on_a_grid(4, 64)
    layer = WQLinear_GEMM.from_linear(linear, 4, 64, False, scales.T, zeros.T)
    config = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"}
    weight = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, 64)
    return layer.state_dict(), config, weight.T


def compressed_tensors(preset, format, n=N, k=K, **changes):
    from compressed_tensors import quantization
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import utils

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = arguments = scheme.weights.model_copy(update=changes)
    weight = torch.randn(n, k) * (torch.rand(n, 1) + 0.1) + 0.2
    sides = {"tensor": (n, k), "channel": (1, k), "block": arguments.block_structure}
    sides = sides.get(arguments.strategy, (1, arguments.group_size))
    high, low = (
        sign * torch.max_pool2d(sign * weight[None], sides, ceil_mode=True)[0] for sign in (1, -1)
    )
    state = {"weight": weight}
    if arguments.strategy == "tensor":
        high, low = high[0], low[0]
    if arguments.strategy == "tensor_group":
        state["weight_global_scale"] = utils.generate_gparam(low.min(), high.max())
    found = utils.calculate_qparams(low, high, arguments, state.get("weight_global_scale"))
    state["weight_scale"], state["weight_zero_point"] = found
    compressor = BaseCompressor.get_value_from_registry(format)
    tensors = compressor.compress(state, scheme)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, format=format)
    return tensors, config.model_dump(mode="json"), compressor.decompress(tensors, scheme)["weight"]


def block_fp8():
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = {"quant_method": "fp8", "weight_block_size": [16, 128]}
    quantizer = types.SimpleNamespace(quantization_config=FineGrainedFP8Config(**config))
    weight = torch.randn(N, K) * torch.rand(N, 1) * torch.linspace(1, 3, K)
    made = Fp8Quantize(quantizer).convert({"layer.weight": [weight]})
    tensors = {name.removeprefix("layer."): x for name, x in made.items()}
    return tensors, config, Fp8Dequantize(quantizer)._dequantize_one(*tensors.values())


def gpt_oss():
    from torchao.prototype.mx_formats.mx_tensor import to_mx
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    weight = torch.randn(N, K) * torch.logspace(-2, 2, K)
    scales, blocks = to_mx(weight, torch.float4_e2m1fn_x2, 32)
    blocks, scales = blocks.view(torch.uint8).view(N, -1, 16), scales.view(torch.uint8).view(N, -1)
    weight = convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)[0].T
    return {"blocks": blocks, "scales": scales}, {"quant_method": "mxfp4"}, weight


def layers():
    pack, whole, real = "pack-quantized", "int-quantized", "float-quantized"
    return {
        "gptq": gptq(),
        "gptq-v2": gptq(v2=True, group=32),
        "gptq-g_idx": gptq(group=64, shuffles=True),
        "gptq-symmetric-columns": gptq(group=-1, symmetric=True),
        "gptq-8": gptq(bits=8),
        "ct-int4": compressed_tensors("W4A16", pack),
        "ct-int4-zeros": compressed_tensors("W4A16_ASYM", pack, n=27),
        "ct-int4-columns": compressed_tensors(
            "W4A16_ASYM", pack, k=101, strategy="channel", group_size=None
        ),
        "ct-int8-words": compressed_tensors("W8A16", pack, symmetric=False),
        "ct-int8": compressed_tensors("W8A8", whole),
        "ct-int8-zeros": compressed_tensors("W8A8", whole, symmetric=False),
        "ct-fp8-tensor": compressed_tensors("FP8", real),
        "ct-fp8-columns": compressed_tensors("FP8_DYNAMIC", real),
        "ct-fp8-blocks": compressed_tensors("FP8_BLOCK", real, n=136, k=192),
        "ct-nvfp4": compressed_tensors("NVFP4A16", "nvfp4-pack-quantized"),
        "ct-mxfp4": compressed_tensors("MXFP4A16", "mxfp4-pack-quantized"),
        "ct-mxfp8": compressed_tensors("MXFP8A16", "mxfp8-quantized"),
        "fp8": block_fp8(),
        "mxfp4": gpt_oss(),
        "awq": awq(),
    }


def main():
    torch.manual_seed(0)
    x = torch.randint(-4, 5, (4, K)).float()
    stored, configs = {"x": x}, {}
    for case, (tensors, config, weight) in layers().items():
        y = x[:, : weight.shape[1]].double() @ weight.double().T
        stored |= {f"{case}/{name}": x.contiguous() for name, x in (tensors | {"y": y}).items()}
        configs[case] = json.dumps(config)
    save_file(stored, Path(__file__).with_name("layers.safetensors"), configs)


if __name__ == "__main__":
    main()
