"""Reading a checkpoint one weight at a time, and only the experts that are asked for."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.torch_engine.fp8 import SCALE_SUFFIX, dequantize
from raypruner.support.errors import UserError

# How transformers builds a stack of experts from a checkpoint that holds each on its own.
_STACKING = (["MergeModulelist"], ["MergeModulelist", "Concatenate"])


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
        """The model's weight `name`, in the type of `like`, cut along its first axis to `experts`."""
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
