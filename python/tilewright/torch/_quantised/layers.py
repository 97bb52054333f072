"""Finds the modules of a model that can have packed weights, and puts ours in their place."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from tilewright._errors import ArgumentTypeError, ArgumentValueError, Error
from tilewright.torch._calls import FLOATS
from tilewright.torch._quantised.formats import OWN_METHOD
from tilewright.torch._quantised.linear import QuantLinear
from tilewright.torch._quantised.rounding import SCHEMES, rounded
from tilewright.torch._quantised.weight import PackedWeight

# The name of a linear layer's one weight. Those of experts are gate, up and down.
LINEAR = "weight"


@contextlib.contextmanager
def naming(layer: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{layer}: {error}") from None


def _experts() -> Any:
    """That module needs transformers, which a model with experts has."""
    from tilewright.torch._quantised import experts

    return experts


def dense_weights(module: Any) -> dict[str, Tensor]:
    """As (K, N) or (E, K, N), by our names for them. Other kinds of module have none."""
    kind = type(module)
    # A subclass with its own forward may compute anything. PyTorch's attention never calls its own.
    if kind.forward is torch.nn.Linear.forward and kind is not NonDynamicallyQuantizableLinear:
        return {LINEAR: module.weight.mT}
    if kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
        return {LINEAR: module.weight}
    if hasattr(module, "is_concatenated") and isinstance(getattr(module, "down_proj", 0), Tensor):
        places = _experts().places(module)
        return {part: _experts().dense_weight(module, *place) for part, place in places.items()}
    return {}


def replace(model: Any, names: list[str], weights: dict[str, PackedWeight]) -> None:
    """`names` all lead to one module."""
    old = model.get_submodule(names[0])
    if LINEAR in weights:
        new = QuantLinear(weights[LINEAR], old.bias).train(old.training)
    else:
        new = _experts().QuantExperts(old, weights)
    for name in names:
        model.set_submodule(name, new)
    if hasattr(model, "save_pretrained") and hasattr(model, "config"):
        # With this, load_model opens what save_pretrained writes.
        model.config.quantization_config = {"quant_method": OWN_METHOD}


def _heads(model: Any) -> set[torch.nn.Module]:
    """In a model of transformers, the head is all that lies outside its base model."""
    body = set(getattr(model, "base_model", model).modules())
    named = (x for name, x in model.named_modules() if name.rpartition(".")[2] == "lm_head")
    heads = {*named, *(x for x in model.modules() if x not in body)}
    return heads | {getattr(model, "get_output_embeddings", lambda: None)()}


def _layers(model: Any) -> list[list[str]]:
    """The names of each module to quantise. Holding the modules would keep their weights alive."""
    heads = _heads(model)
    found: dict[torch.nn.Module, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        for weight in () if module in heads else dense_weights(module).values():
            if weight.dtype not in FLOATS or weight.device.type not in ("cpu", "cuda"):
                raise ArgumentTypeError(
                    f"{name}: the weights must be floats of 16 bits or more, on the CPU or a GPU, "
                    f"not {weight.dtype} on {weight.device}"
                )
            if weight.numel() and not weight.detach().abs().max().float().isfinite():
                raise ArgumentValueError(f"{name}: a weight is NaN, infinite or past float32")
            if weight.numel() and name not in found.setdefault(module, []):
                found[module].append(name)
    return list(found.values())


def quantize(model: Any, scheme: str) -> Any:
    """Round every linear layer and expert but the output head, in place, and return the model.

    `scheme` is "int4", "int8", "fp8" or "mxfp4".
    """
    if scheme not in tuple(SCHEMES):
        raise ArgumentValueError(f"'scheme' takes one of {', '.join(SCHEMES)}, not {scheme!r}")
    if not isinstance(model, torch.nn.Module):
        raise ArgumentTypeError(f"'model' must be a torch.nn.Module, not {type(model)}")
    if dense_weights(model):
        raise ArgumentValueError(
            "a layer cannot replace itself in place; put it in a torch.nn.Sequential"
        )
    for names in _layers(model):
        with naming(names[0]):
            dense = dense_weights(model.get_submodule(names[0]))
            replace(model, names, {x: PackedWeight(rounded(dense[x], scheme)) for x in dense})
    return model
