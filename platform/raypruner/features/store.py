"""The feature store: one safetensors file per output, named by all that decides its content."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.prompts import Prompt
from raypruner.errors import UserError, summary
from raypruner.storage import replacing

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Features:
    hidden: Tensor
    """bfloat16 [tokens, width]."""
    token_lines: Tensor
    """int32 [tokens]."""


def feature_key(backbone: BackboneConfig, prompt: Prompt) -> str:
    """For a pinned backbone whose precision is settled. Token ids stand for the template, window and tokenizer."""
    chunks = prompt.chunks()
    sizes = [len(prompt.context), *map(len, chunks)]
    digest = hashlib.sha256(json.dumps([backbone.revision, backbone.layer, backbone.precision, sizes]).encode())
    for array in (prompt.context, prompt.output, prompt.token_lines):
        digest.update(np.asarray(array, "<i4").tobytes())
    return digest.hexdigest()[:40]


class FeatureStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def __contains__(self, key: str) -> bool:
        return self.path(key).exists()

    def path(self, key: str) -> Path:
        return self.root / f"v{FORMAT_VERSION}" / key[:2] / f"{key}.safetensors"

    def write(self, key: str, features: Features) -> None:
        tensors = {"hidden": features.hidden.contiguous(), "token_lines": features.token_lines}
        with replacing(self.path(key)) as partial:
            save_file(tensors, partial, {"format_version": str(FORMAT_VERSION)})

    def read(self, key: str) -> Features:
        try:
            with safe_open(self.path(key), "pt") as file:
                return Features(file.get_tensor("hidden"), file.get_tensor("token_lines"))
        except (OSError, SafetensorError) as error:
            raise UserError(f"{self.path(key)}: unreadable ({summary(error)}); delete it and run again") from None
