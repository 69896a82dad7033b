"""Pinning a backbone to exact weights, without loading them."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.support.errors import UserError, summary

_SAMPLED_BYTES = 4096


def pin(backbone: BackboneConfig) -> BackboneConfig:
    """Fill in `revision` with a hub commit or a folder's digest. A folder must match a revision that is given."""
    folder = Path(backbone.model).expanduser()
    if not folder.is_dir():
        return replace(backbone, revision=_config_file(backbone).parent.name)
    digest = _folder_digest(folder)
    if backbone.revision not in (None, digest):
        raise UserError(f"backbone.model: {folder} holds revision {digest}, not {backbone.revision}")
    return replace(backbone, model=str(folder.resolve()), revision=digest)


def fit(backbone: BackboneConfig, context: ContextConfig) -> ContextConfig:
    """Check the layer against the model, and cap the window at the model's own."""
    shape = json.loads(_config_file(backbone).read_bytes())
    layers = shape.get("num_hidden_layers")
    if backbone.layer and layers and backbone.layer > layers:
        raise UserError(f"backbone.layer: is {backbone.layer}, but {backbone.model} has {layers} layers")
    limit = shape.get("max_position_embeddings") or context.max_tokens
    return replace(context, max_tokens=min(context.max_tokens, limit))


def width(backbone: BackboneConfig) -> int | None:
    return json.loads(_config_file(backbone).read_bytes()).get("hidden_size")


def _config_file(backbone: BackboneConfig) -> Path:
    if Path(backbone.model).is_dir():
        return Path(backbone.model, "config.json")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(backbone.model, "config.json", revision=backbone.revision))
    except Exception as error:  # the hub client raises its own, its HTTP library's and ValueError
        name = backbone.model + (f"@{backbone.revision}" if backbone.revision else "")
        raise UserError(f"backbone.model: {name} is no folder, and the hub says: {summary(error)}") from None


def _folder_digest(folder: Path) -> str:
    """Hash the model's config and the middle of every tensor: reading all of a large model takes minutes."""
    weights = sorted(folder.glob("*.safetensors"))
    if not weights or not (folder / "config.json").is_file():
        raise UserError(f"backbone.model: {folder} needs config.json and *.safetensors")
    digest = hashlib.sha256()
    for name in ("config.json", "tokenizer.json", "chat_template.jinja"):
        if (folder / name).is_file():
            digest.update((folder / name).read_bytes())
    for path in weights:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            try:
                header = json.loads(file.read(min(size, path.stat().st_size)))
            except ValueError:
                raise UserError(f"backbone.model: {path} is not a safetensors file") from None
            header.pop("__metadata__", None)
            for name, tensor in sorted(header.items()):
                start, stop = tensor["data_offsets"]
                length = min(_SAMPLED_BYTES, stop - start)
                file.seek(8 + size + (start + stop - length) // 2)
                digest.update(name.encode() + file.read(length))
    return digest.hexdigest()[:40]
