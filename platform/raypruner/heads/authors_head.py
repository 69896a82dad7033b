"""The heads that the SWE-Pruner Pro authors release and train."""

import io
import json
import pickle

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.heads.config import HeadConfig
from raypruner.heads.saved_head import SavedHead
from raypruner.support.errors import UserError, summary
from raypruner.support.storage import Location

FILES = _DESCRIPTION, _WEIGHTS = "model_config.json", "best_model.pt"
# Their files do not name the backbone, but the names of their releases do.
_BACKBONES = {"qwen3-coder-next": "Qwen/Qwen3-Coder-Next", "mimo-v2-flash": "XiaomiMiMo/MiMo-V2-Flash"}
# Their training prompt: the whole history, an assistant message that holds only the call, and no tool schema.
_CONTEXT = ContextConfig(mode="history", max_tokens=16384, thought=False)


def holds_one(folder: Location) -> bool:
    try:
        return (folder / _DESCRIPTION).is_file()
    except OSError as error:
        raise UserError(f"--head: {summary(error)}") from None


def load(folder: Location, name: str, backbone: str | None) -> SavedHead:
    """`name` is the folder or hub id as the user gave it."""
    HeadConfig().head_class()  # says what to install, if torch is missing
    import torch

    backbone = backbone or next((model for part, model in _BACKBONES.items() if part in name.lower()), None)
    if backbone is None:
        raise UserError(f"{name}: the authors' format does not name the backbone; give it with --backbone")
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        stored = torch.load(io.BytesIO((folder / _WEIGHTS).read_bytes()), map_location="cpu", weights_only=True)
        weights = {_our_name(key): weight.detach().float().numpy() for key, weight in stored.items()}
        embedded = description.get("use_size_emb", description.get("use_size_embedding", False))
        config = HeadConfig(dropout=description.get("dropout", 0.4), length_embedding=embedded)
        saved = SavedHead(BackboneConfig(backbone), _CONTEXT, config, weights)
        if saved.check() != description["hidden_dim"]:
            raise ValueError("hidden_dim is not the width of the weights")
    except pickle.UnpicklingError:
        raise UserError(f"{name}: {_WEIGHTS} holds more than tensors, so it is not loaded") from None
    except (OSError, ValueError, KeyError, AttributeError, RuntimeError, EOFError) as error:
        detail = summary(ValueError(" ".join(str(error).split())))
        raise UserError(f"{name}: not a head in the authors' format ({type(error).__name__}: {detail})") from None
    return saved


def _our_name(key: str) -> str:
    return "length_embedding" if key == "size_embedding.weight" else key.replace("compression_head.", "mlp.")
