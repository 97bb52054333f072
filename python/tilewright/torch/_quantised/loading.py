"""Builds a model of transformers from a quantised checkpoint, one layer at a time.

transformers loads all that is not quantised. For each quantised weight it gets a stand-in, which
has the right shape and takes no memory. Our modules then replace those that hold the stand-ins.
"""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright._errors import (
    ArgumentValueError,
    FileError,
    MissingDependencyError,
    UnsupportedError,
)
from tilewright.torch._calls import FLOATS
from tilewright.torch._quantised.codes import Codes, stacked
from tilewright.torch._quantised.formats import Config, method_of, read_layer
from tilewright.torch._quantised.layers import LINEAR, dense_weights, naming, replace
from tilewright.torch._quantised.weight import PackedWeight

try:
    import safetensors
    import transformers
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, rename_source_key

    from tilewright.torch._quantised.experts import places
except ImportError as error:
    raise MissingDependencyError(
        f"load_model needs transformers ({error}): pip install 'transformers>=5.17'"
    ) from error

# A tensor with one of these last names shows that its layer is quantised.
_MARKS = re.compile(r"qweight|qzeros|scales|blocks|header|codes|weight_(packed|scale|scale_inv)")
_EXPERTS_TOGETHER = re.compile(r"(.*_proj)_(blocks|scales)")
_MERGES = {"MergeModulelist", "Concatenate"}

Files = dict[str, Any]  # for each tensor's name, the open file that has it


class Layer(NamedTuple):
    """Tensors of the checkpoint that make one of our weights, or one expert's share of it."""

    name: str
    keys: dict[str, str]  # by last name
    expert: int | None = None
    columns: slice | None = None


# ---- Files ----


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[Files]:
    index = folder / "model.safetensors.index.json"
    with contextlib.ExitStack() as stack:
        files: Files = {}
        paths = sorted(folder.glob("*.safetensors"))
        if index.exists():
            try:
                shards = set(json.loads(index.read_bytes())["weight_map"].values())
                paths = [folder / name for name in sorted(shards)]
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise FileError(f"{index} has no 'weight_map' of files: {error!r}") from error
        if not paths:
            raise FileError(f"{folder} has no .safetensors file")
        for path in paths:
            try:
                file = stack.enter_context(safetensors.safe_open(path, "pt"))
            except (OSError, safetensors.SafetensorError) as error:
                raise FileError(f"cannot read {path}: {error}") from error
            if twice := files.keys() & file.keys():
                raise FileError(f"'{min(twice)}' is in {path} and in another file")
            files |= dict.fromkeys(file.keys(), file)
        yield files


def _quantised_layers(files: Files, own_names: Container[str]) -> list[Layer]:
    """`own_names` are those of the model's tensors, which may look like marks."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    marked = {}
    for key in files:
        together = _EXPERTS_TOGETHER.fullmatch(key)
        name, last = together.groups() if together else key.rpartition(".")[::2]
        if last != "bias":
            groups[name][last] = key
        if _MARKS.fullmatch(last) and key not in own_names:
            marked[name] = Layer(name, groups[name])
    return list(marked.values())


def _plain_tensors(files: Files, layers: list[Layer]) -> dict[str, Tensor]:
    taken = {key for layer in layers for key in layer.keys.values()}
    return {key: file.get_tensor(key) for key, file in files.items() if key not in taken}


# ---- From the checkpoint's names to the model's ----


class _Names:
    def __init__(self, skeleton: Any) -> None:
        self.skeleton = skeleton
        self.state = skeleton.state_dict()
        transforms = get_model_conversion_mapping(skeleton)
        self.converters = [x for x in transforms if isinstance(x, WeightConverter)]
        self.renamings = [x for x in transforms if not isinstance(x, WeightConverter)]
        self.ignored = skeleton._keys_to_ignore_on_load_unexpected or ()

    def target(self, key: str) -> tuple[str, Any]:
        """The model's name for a tensor, and the pattern of any converter that takes it."""
        prefix = self.skeleton.base_model_prefix
        name, pattern = rename_source_key(key, self.renamings, self.converters, prefix, self.state)
        return name, pattern

    def _part_of_expert(self, pattern: str, parts: list[str]) -> str:
        """A converter lists the gate's weight before the other."""
        converter = next(x for x in self.converters if pattern in x.source_patterns)
        steps = {type(step).__name__ for step in converter.operations}
        if not steps <= _MERGES or len(converter.source_patterns) != len(parts):
            raise UnsupportedError("transformers rearranges this weight as it loads")
        return parts[int(converter.source_patterns.index(pattern))]

    def homes(self, layer: Layer) -> Iterator[tuple[str, str, Layer]]:
        """The module, and our weight in it, for each use of a layer."""
        if "header" in layer.keys and not layer.name.endswith(f".{LINEAR}"):
            owner, _, part = layer.name.rpartition(".")
            name = self.target(f"{owner}.down_proj")[0]
            if name in self.state:
                yield name.rpartition(".")[0], part, layer
                return
        is_whole_name = "header" in layer.keys or f"{layer.name}_blocks" in layer.keys.values()
        name, pattern = self.target(layer.name if is_whole_name else f"{layer.name}.{LINEAR}")
        owner, _, last = name.rpartition(".")
        if name not in self.state and any(re.search(x, name) for x in self.ignored):
            return
        module = self.skeleton.get_submodule(owner) if name in self.state else None
        weights = {} if module is None else dense_weights(module)
        if not weights or (LINEAR in weights and pattern):
            raise UnsupportedError("it is quantised, but is no linear layer or expert of the model")
        if LINEAR in weights:
            yield owner, LINEAR, layer
            return
        held = {part: columns for part, (x, columns) in places(module).items() if x == last}
        number = re.search(r"experts\.(\d+)\.", layer.name)
        if pattern and number:
            part = self._part_of_expert(pattern, list(held))
            yield owner, part, layer._replace(expert=int(number[1]))
        else:
            yield from ((owner, part, layer._replace(columns=x)) for part, x in held.items())


def _by_module(names: _Names, layers: list[Layer]) -> dict[str, dict[str, list[Layer]]]:
    modules: dict[str, dict[str, list[Layer]]] = defaultdict(lambda: defaultdict(list))
    for layer in layers:
        with naming(layer.name):
            for owner, part, placed in names.homes(layer):
                modules[owner][part].append(placed)
    return modules


# ---- Quantised weights ----


def _read(files: Files, layer: Layer, config: Config, device: torch.device) -> Codes:
    tensors = {last: files[key].get_tensor(key).to(device) for last, key in layer.keys.items()}
    with naming(layer.name):
        codes = read_layer(tensors, config, layer.name)
    return codes if layer.columns is None else codes.columns(layer.columns)


def _packed(
    files: Files, layers: list[Layer], shape: torch.Size, config: Config, device: torch.device
) -> PackedWeight:
    if len(layers) == 1 and layers[0].expert is None:
        codes = _read(files, layers[0], config, device)
    else:
        by_number = {layer.expert: layer for layer in layers}
        if odd := set(range(shape[0])) ^ by_number.keys():
            raise ArgumentValueError(
                f"the model has {shape[0]} experts, but the checkpoint's quantised ones differ "
                f"in {sorted(odd, key=str)[:8]}"
            )
        codes = stacked([_read(files, by_number[x], config, device) for x in range(shape[0])])
    if codes.codes.shape != shape:
        raise ArgumentValueError(
            f"the weights have shape {tuple(codes.codes.mT.shape)}, but the model needs "
            f"{(*shape[:-2], shape[-1], shape[-2])}"
        )
    return PackedWeight(codes)


# ---- The model ----


def _configs(folder: Path) -> tuple[Any, Config]:
    """The model's config with no word of quantisation, which transformers would act on."""
    if not (folder / "config.json").is_file():
        raise FileError(f"{folder} is not a folder with a config.json")
    config = transformers.AutoConfig.from_pretrained(folder)
    found = [vars(x).pop("quantization_config", None) for x in (config, config.get_text_config())]
    if not any(found):
        raise ArgumentValueError(
            f"{folder / 'config.json'} has no 'quantization_config'; load such a model with "
            f"transformers, and give it to quantize"
        )
    quantisation = found[0] or found[1]
    method_of(quantisation)
    return config, quantisation


def _model_class(config: Any) -> Any:
    if not config.architectures:
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    if not hasattr(transformers, config.architectures[0]):
        raise UnsupportedError(f"transformers has no class {config.architectures[0]}")
    return getattr(transformers, config.architectures[0])


def _check_plain(names: _Names, plain: dict[str, Tensor]) -> None:
    """transformers would take the codes of a layer that has lost its scales for its weights."""
    for key, tensor in plain.items():
        wanted = names.state.get(names.target(key)[0])
        if wanted is not None and wanted.is_floating_point() and tensor.dtype not in FLOATS:
            raise ArgumentValueError(f"'{key}' is {tensor.dtype}, but its scales are missing")


def _stand_ins(skeleton: Any, owner: str, dtype: torch.dtype) -> dict[str, Tensor]:
    module = skeleton.get_submodule(owner)
    held = [LINEAR] if LINEAR in dense_weights(module) else [x for x, _ in places(module).values()]
    zero = torch.zeros((), dtype=dtype)
    return {f"{owner}.{name}": zero.expand(getattr(module, name).shape) for name in held}


def _from_state(skeleton: Any, folder: Path, state: dict[str, Tensor], dtype: torch.dtype) -> Any:
    model, report = type(skeleton).from_pretrained(
        None,
        config=skeleton.config,
        state_dict=state,
        dtype=dtype,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    if report["missing_keys"]:
        raise ArgumentValueError(f"the checkpoint lacks {sorted(report['missing_keys'])[:8]}")
    for key, found, wanted in report["mismatched_keys"]:
        raise ArgumentValueError(f"'{key}' has shape {tuple(found)}, but needs {tuple(wanted)}")
    if (folder / "generation_config.json").exists() and model.can_generate():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model


def load_model(folder: Path, device: torch.device, dtype: torch.dtype | None) -> Any:
    config, quantisation = _configs(folder)
    with torch.device("meta"):
        skeleton = _model_class(config)(config)
    names = _Names(skeleton)
    with _opened(folder) as files:
        layers = _quantised_layers(files, names.state)
        modules = _by_module(names, layers)
        state = _plain_tensors(files, layers)
        _check_plain(names, state)
        floats = (x.dtype for x in state.values() if x.dtype in FLOATS)
        dtype = dtype or config.dtype or next(floats, torch.bfloat16)
        for owner in modules:
            state |= _stand_ins(skeleton, owner, dtype)
        model = _from_state(skeleton, folder, state, dtype)
        for owner in transformers.utils.logging.tqdm(modules, desc="Packing weights"):
            weights = {}
            for part, like in dense_weights(skeleton.get_submodule(owner)).items():
                with naming(f"{owner}.{part}"):
                    layers = modules[owner][part]
                    weights[part] = _packed(files, layers, like.shape, quantisation, device)
            replace(model, [owner], weights)
    return model.to(device)
