"""The feature store: one safetensors file per output, named by all that decides its content."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BufferedIOBase, BytesIO
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save, save_file
from torch import Tensor

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.prompts import Prompt
from raypruner.support.errors import UserError, summary
from raypruner.support.prefetch import map_ahead
from raypruner.support.storage import PARALLEL_REQUESTS, Location, replacing, write_bytes

FORMAT_VERSION = 1
_LARGEST_HEADER = 4096


@dataclass(frozen=True)
class Features:
    hidden: Tensor
    """bfloat16 [tokens, width]."""
    token_lines: Tensor
    """int32 [tokens]."""


def feature_key(backbone: BackboneConfig, prompt: Prompt, pooled_rows: int | None = None) -> str:
    """For a pinned backbone whose precision is settled. Token ids stand for the template, window and tokenizer."""
    chunks = prompt.chunks()
    sizes = [len(prompt.context), *map(len, chunks)]
    code = ["remote code"] if backbone.trust_remote_code else []
    code += [f"{pooled_rows} line means"] if pooled_rows else []
    code += [f"vllm {backbone.vllm_args}"] if backbone.engine == "vllm" else []  # its options may quantize
    digest = hashlib.sha256(json.dumps([backbone.revision, backbone.layer, backbone.precision, sizes, *code]).encode())
    for array in (prompt.context, prompt.output, prompt.token_lines):
        digest.update(np.asarray(array, "<i4").tobytes())
    return digest.hexdigest()[:40]


class FeatureStore:
    def __init__(self, root: Location) -> None:
        self.root, self.is_local = root, isinstance(root, Path)

    def __contains__(self, key: str) -> bool:
        return self.path(key).is_file()

    def path(self, key: str) -> Location:
        return self.root / f"v{FORMAT_VERSION}" / key[:2] / f"{key}.safetensors"

    def write(self, key: str, features: Features) -> None:
        tensors = {"hidden": features.hidden.contiguous(), "token_lines": features.token_lines}
        path, metadata = self.path(key), {"format_version": str(FORMAT_VERSION)}
        if isinstance(path, Path):  # spares a copy that a GPU's worker would feel
            with replacing(path) as partial:
                save_file(tensors, partial, metadata)
        else:
            write_bytes(path, save(tensors, metadata))

    def read(self, keys: Sequence[str], pinned: bool = False) -> tuple[Features, list[int]]:
        """The features end to end, and each one's token count.

        Read straight into place, in memory that a GPU can copy from: mapping the files is several times slower.
        """
        with ExitStack() as open_files:
            opened = (
                map(self._open, keys) if self.is_local else map_ahead(self._open, keys, PARALLEL_REQUESTS, len(keys))
            )
            files, headers = [open_files.enter_context(file) for file in opened], []
            for key, file in zip(keys, files, strict=True):
                with self._naming(key):
                    size = int.from_bytes(file.read(8), "little")
                    header = json.loads(file.read(min(size, _LARGEST_HEADER)))
                    headers.append({name: header[name] for name in ("hidden", "token_lines")})
            lengths = [header["hidden"]["shape"][0] for header in headers]
            shape = sum(lengths), headers[0]["hidden"]["shape"][1]
            hidden = torch.empty(shape, dtype=torch.bfloat16, pin_memory=pinned)
            token_lines = torch.empty(shape[0], dtype=torch.int32, pin_memory=pinned)
            targets = {"hidden": hidden.view(torch.int16).numpy(), "token_lines": token_lines.numpy()}
            for key, file, header, rows in zip(keys, files, headers, pairwise([0, *accumulate(lengths)]), strict=True):
                with self._naming(key):
                    for name in sorted(header, key=lambda name: header[name]["data_offsets"]):
                        target = targets[name][slice(*rows)]
                        if file.readinto(target.data) != target.nbytes:
                            raise ValueError("the file is cut short")
        return Features(hidden, token_lines), lengths

    def _open(self, key: str) -> BufferedIOBase:
        path = self.path(key)
        with self._naming(key):
            return path.open("rb") if isinstance(path, Path) else BytesIO(path.read_bytes())

    @contextmanager
    def _naming(self, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"storage: {summary(error)}") from None
        except (ValueError, KeyError) as error:
            raise UserError(f"{self.path(key)}: unreadable ({summary(error)}); delete it and run again") from None
