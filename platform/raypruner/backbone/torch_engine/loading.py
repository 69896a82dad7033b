"""Loading a frozen backbone up to the layer that the head reads, whole or one weight at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.torch_engine.hardware import compute_dtype
from raypruner.support.errors import UserError, summary

_PER_LAYER_SETTINGS = ("layer_types", "mlp_layer_types", "no_rope_layers")
# How transformers builds a stack of experts from a checkpoint that holds each on its own.
_STACKING = (["MergeModulelist"], ["MergeModulelist", "Concatenate"])
SCALE_SUFFIX = "_scale_inv"


def load_model(backbone: BackboneConfig, device: torch.device) -> Any:
    """Load the model without its LM head. Its last hidden state is transformers' `hidden_states[layer]`."""
    return _load(backbone, AutoModel, compute_dtype(backbone.precision, device), device).to(device)


def load_language_model(backbone: BackboneConfig, loaded: Any) -> Any:
    """Load all layers and the LM head. The weights that `loaded`, from `load_model`, has are shared with it."""
    model = _load(replace(backbone, layer=None), AutoModelForCausalLM, loaded.dtype, torch.device("cpu"))
    own = dict(model.base_model.named_parameters())
    for name, weight in loaded.named_parameters():
        if name in own:  # a new Parameter would undo the tie between the embeddings and the LM head
            own[name].data = weight.data
    return model.to(loaded.device)


def _load(backbone: BackboneConfig, kind: Any, dtype: torch.dtype, device: torch.device) -> Any:
    with loading(backbone):
        config, cut_short = _config(backbone)
        if is_fp8(config):  # transformers' own reading of MiMo's scales is wrong: see `dequantize`
            model = empty_model(backbone, dtype, kind)
            checkpoint, tied = Checkpoint(backbone, model, device), model.all_tied_weights_keys
            weights = {
                name: checkpoint.read(name, like) for name, like in model.state_dict().items() if name not in tied
            }
            model.load_state_dict(weights | {name: weights[source] for name, source in tied.items()}, assign=True)
            model.tie_weights()
            return model
        model, report = kind.from_pretrained(
            backbone.model,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            output_loading_info=True,
            **backbone.source(),
        )
    if report["missing_keys"]:
        raise UserError(f"backbone.model: {backbone.model} lacks the weight {min(report['missing_keys'])}")
    return _frozen(model, cut_short)


def empty_model(backbone: BackboneConfig, dtype: torch.dtype, kind: Any = AutoModel) -> Any:
    """Build the model with its parameters on the meta device, which takes no memory."""
    from accelerate import init_empty_weights

    with loading(backbone), init_empty_weights(include_buffers=False):
        config, cut_short = _config(backbone)
        model = kind.from_config(config, dtype=dtype, trust_remote_code=backbone.trust_remote_code)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if any(part in name for part in model._keep_in_fp32_modules_strict or ()):
            tensor.data = tensor.data.float()
    return _frozen(model, cut_short)


def quiet_transformers() -> None:
    """Its report would list the LM head and the later layers, which are left out on purpose."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


@contextmanager
def loading(backbone: BackboneConfig) -> Iterator[None]:
    """Turn a library's failure to read the backbone into one line."""
    quiet_transformers()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{backbone.model} needs its own code to run; set trust_remote_code to allow that"
            ) from None
        raise UserError(f"backbone.model: cannot load {backbone.model}: {summary(error)}") from None


def _config(backbone: BackboneConfig) -> tuple[Any, bool]:
    config = AutoConfig.from_pretrained(backbone.model, **backbone.source())
    cut_short = backbone.layer is not None and backbone.layer < config.num_hidden_layers
    if cut_short:
        config.num_hidden_layers = backbone.layer
        for name in _PER_LAYER_SETTINGS:
            if getattr(config, name, None):
                setattr(config, name, getattr(config, name)[: backbone.layer])
    return config, cut_short


def _frozen(model: Any, cut_short: bool) -> Any:
    if cut_short:
        if not hasattr(model, "norm"):
            raise UserError(f"backbone.layer: {model.config.model_type} models can be read at their last layer only")
        model.norm = nn.Identity()
    return model.eval().requires_grad_(False)


class Checkpoint:
    def __init__(self, backbone: BackboneConfig, model: Any, device: torch.device) -> None:
        folder = Path(backbone.model)
        if not folder.is_dir():
            folder = Path(
                snapshot_download(backbone.model, revision=backbone.revision, allow_patterns="model*.safetensors")
            )
        self._name, self._config, self._device = backbone.model, model.config, device
        self._files: dict[str, Path] = {}
        for path in sorted(folder.glob("model*.safetensors")):
            with safe_open(path, "pt") as file:
                self._files |= dict.fromkeys(file.keys(), path)

        transforms = get_model_conversion_mapping(model)
        renamings = [transform for transform in transforms if isinstance(transform, WeightRenaming)]
        self._converters = [transform for transform in transforms if isinstance(transform, WeightConverter)]
        wanted = model.state_dict()
        self._sources: dict[str, dict[str | None, list[str]]] = defaultdict(lambda: defaultdict(list))
        for key in sorted((key for key in self._files if not key.endswith(SCALE_SUFFIX)), key=dot_natural_key):
            name, pattern = rename_source_key(key, renamings, self._converters, model.base_model_prefix, wanted)
            self._sources[name][pattern].append(key)

    def read(self, name: str, like: Tensor, experts: slice = slice(None)) -> Tensor:
        """Read the model's weight `name`, in the type of `like`, cut along its first axis to `experts`."""
        sources = self._sources.get(name)
        if not sources:
            raise UserError(f"backbone.model: {self._name} lacks the weight {name}")
        if None in sources:
            weight = self._values(sources[None][0], experts).to(like.dtype, copy=True)
        else:
            converter = next(found for found in self._converters if set(sources) <= set(found.source_patterns))
            if [type(operation).__name__ for operation in converter.operations] not in _STACKING:
                raise UserError(f"backbone.model: the layout of {name} in {self._name} cannot be read in parts")
            if any(len(sources[pattern]) != len(like) for pattern in converter.source_patterns):
                raise UserError(f"backbone.model: {self._name} lacks some experts of {name}")
            parts = zip(*(sources[pattern][experts] for pattern in converter.source_patterns), strict=True)
            weight = torch.stack([torch.cat([self._values(key).to(like.dtype) for key in keys]) for keys in parts])
        if weight.shape != like[experts].shape:
            raise UserError(f"backbone.model: {name} in {self._name} does not have the shape that its config gives")
        return weight

    def _values(self, key: str, rows: slice = slice(None)) -> Tensor:
        if key + SCALE_SUFFIX in self._files:
            return dequantize(key, self._stored, self._config)[rows]
        stored = self._stored(key, rows)
        if stored.dtype.itemsize == 1:
            raise UserError(f"backbone.model: {key} in {self._name} is quantized in a way that is not supported")
        return stored

    def _stored(self, key: str, rows: slice = slice(None)) -> Tensor:
        # Opened each time: an open file keeps every page that was read mapped into this process.
        with safe_open(self._files[key], "pt") as file:
            return file.get_tensor(key)[rows].to(self._device)


def is_fp8(config: Any) -> bool:
    return (getattr(config, "quantization_config", None) or {}).get("quant_method") == "fp8"


def dequantize(key: str, read: Callable[[str], Tensor], config: Any) -> Tensor:
    """Multiply the checkpoint's tensor `key` by the scale of each block."""
    weight, scales = read(key), read(key + SCALE_SUFFIX).float()
    rows, columns = config.quantization_config.get("weight_block_size") or weight.shape
    row_blocks = torch.arange(len(weight), device=weight.device) // rows
    attention, _, projection = key.removesuffix(".weight").rpartition(".")
    if config.model_type == "mimo_v2_flash" and projection in ("k_proj", "v_proj"):
        key_scales, value_scales = (read(f"{attention}.{name}_proj.weight{SCALE_SUFFIX}").float() for name in "kv")
        key_width, value_width = config.head_dim, config.v_head_dim
        heads = len(weight) // (key_width if projection == "k_proj" else value_width)
        if len(key_scales) != -(-heads * key_width // rows):
            # MiMo's full-attention layers were quantized with each head's keys and values as one matrix.
            # A block runs across the seam, so its scale, stored with the keys, also covers the first values.
            joined = torch.cat([key_scales.unflatten(0, (heads, -1)), value_scales.unflatten(0, (heads, -1))], dim=1)
            blocks = torch.arange(key_width + value_width, device=weight.device) // rows
            own = blocks[:key_width] if projection == "k_proj" else blocks[key_width:]
            _require_grid(key, joined.shape[1], int(blocks[-1]) + 1)
            scales, row_blocks = joined[:, own].flatten(0, 1), torch.arange(len(weight), device=weight.device)
    _require_grid(key, tuple(scales.shape), (int(row_blocks[-1]) + 1, -(-weight.shape[1] // columns)))
    return weight.float() * scales[row_blocks].repeat_interleave(columns, dim=1)[:, : weight.shape[1]]


def _require_grid(key: str, found: object, expected: object) -> None:
    if found != expected:
        raise UserError(f"backbone.model: the FP8 scales of {key} are {found} blocks, not {expected}")
