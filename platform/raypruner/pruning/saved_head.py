"""A head on disk, with everything that decides its features."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from raypruner.backbone.config import RENDERING_VERSION, BackboneConfig, ContextConfig
from raypruner.backbone.identity import fit, pin, width
from raypruner.errors import UserError, summary
from raypruner.pruning.head import Head, HeadConfig
from raypruner.storage import Location, write_bytes

FORMAT_VERSION = 1
FILES = _WEIGHTS, _DESCRIPTION = "head.safetensors", "head.json"


@dataclass(frozen=True)
class SavedHead:
    backbone: BackboneConfig
    context: ContextConfig
    config: HeadConfig
    weights: dict[str, Tensor]

    def save(self, folder: Location) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "rendering_version": RENDERING_VERSION,
            "backbone": {name: value for name, value in asdict(self.backbone).items() if name != "trust_remote_code"},
            "context": asdict(self.context),
            "head": asdict(self.config),
        }
        write_bytes(folder / _WEIGHTS, safetensors.torch.save(self.weights))
        write_bytes(folder / _DESCRIPTION, json.dumps(description, indent=1).encode())

    @classmethod
    def load(cls, folder: Location) -> Self:
        try:
            description = json.loads((folder / _DESCRIPTION).read_bytes())
            if description["format_version"] > FORMAT_VERSION or description["rendering_version"] > RENDERING_VERSION:
                raise UserError(f"{folder}: this head needs a newer raypruner")
            saved = cls(
                # A file must never be able to ask for code to be run.
                BackboneConfig(**description["backbone"], trust_remote_code=False),
                ContextConfig(**description["context"]),
                HeadConfig(**description["head"]),
                safetensors.torch.load((folder / _WEIGHTS).read_bytes()),
            )
            saved.module()
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise UserError(f"{folder}: not a head ({type(error).__name__}: {summary(error)})") from None
        return saved

    @property
    def width(self) -> int:
        return len(self.weights["mlp.0.weight"])

    def module(self) -> Head:
        head = Head(self.width, self.config)
        head.load_state_dict(self.weights, strict=True)
        return head.eval().requires_grad_(False)

    def on(self, model: str | None = None, trust_remote_code: bool | None = None) -> Self:
        """Check the backbone, which `model` may name at a new place. Any other weights are refused."""
        trained = self.backbone
        stays_on_hub = model in (None, trained.model) and not Path(trained.model).is_dir()
        found = pin(trained if stays_on_hub else replace(trained, model=model or trained.model, revision=None))
        # The authors' heads record no revision, so only their width can be checked.
        if trained.revision not in (None, found.revision):
            raise UserError(
                f"--backbone: the head is for {trained.model}@{trained.revision}, not {found.model}@{found.revision}"
            )
        if (found_width := width(found)) not in (None, self.width):
            raise UserError(f"--backbone: the head is {self.width} wide, and {found.model} is {found_width}")
        if trust_remote_code is not None:
            found = replace(found, trust_remote_code=trust_remote_code)
        return replace(self, backbone=found, context=fit(found, self.context))
