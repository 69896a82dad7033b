"""Tokenizing in which only the chat template can write control tokens."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

# Unicode noncharacters: reserved for a program's own use, and left alone by templates.
_BREAK = "\ufdd0"
OUTPUT_SLOT = "\ufdd1"
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSAFE = re.compile("[\ud800-\udfff\ufdd0\ufdd1]")
_MARKUP = re.compile(r"<.+>|\[.+\]")


@dataclass(frozen=True)
class Slot:
    """A place in a rendered prompt."""

    text: str
    """The text from the control token before it to the one after it."""
    position: int
    """The index of the place in `text`."""
    first_token: int
    """The index in the prompt of the first token of `text`."""


class TextTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        # Some control tokens, such as Granite's <tool_response>, are not flagged as special.
        self._control = {
            token.content: token_id
            for token_id, token in self._plain.get_added_tokens_decoder().items()
            if token.special or _MARKUP.fullmatch(token.content)
        }
        self._plain.add_special_tokens([AddedToken(text, special=True, normalized=False) for text in self._control])
        self._plain.encode_special_tokens = True
        self._plain.post_processor = None  # some trim spaces from offsets
        self._plain.no_truncation()
        self._plain.no_padding()
        longest_first = sorted(self._control, key=len, reverse=True)
        self._any_control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        # The steps of a run repeat its messages, and text between control tokens tokenizes on its own.
        self._piece_ids = lru_cache(maxsize=2048)(self._encode_piece)

    def escape(self, text: str) -> str:
        """Break up control tokens in users' text before it goes through the template."""
        return self._any_control.sub(lambda match: _BREAK.join(match[0]), self.sanitize(text))

    def sanitize(self, text: str) -> str:
        """Replace the characters that a prompt cannot hold, one for one."""
        return text if text.isascii() else _UNSAFE.sub("\ufffd", text)

    def split_at_slot(self, rendered: str) -> tuple[str, str, str]:
        """Return the prompt up to the last control token before the output, and the plain text on both sides of it."""
        before, _, after = rendered.partition(OUTPUT_SLOT)
        lead = self._any_control.split(before)[-1]
        return before[: len(before) - len(lead)], lead.replace(_BREAK, ""), self._any_control.split(after)[0]

    def encode_rendered(self, rendered: str) -> np.ndarray:
        return np.concatenate([self._piece_ids(piece) for piece in self._any_control.split(rendered)])

    def encode_with_slots(self, rendered: str) -> tuple[np.ndarray, list[Slot]]:
        """Return the ids of the prompt without its slots, and where each of those was."""
        parts, slots, length = [], [], 0
        for piece in self._any_control.split(rendered):
            if OUTPUT_SLOT in piece:
                stretches = piece.replace(_BREAK, "").split(OUTPUT_SLOT)
                text = "".join(stretches)
                slots += [Slot(text, position, length) for position in accumulate(map(len, stretches[:-1]))]
            parts.append(self._piece_ids(piece.replace(OUTPUT_SLOT, "")))
            length += len(parts[-1])
        return np.concatenate(parts), slots

    def encode_text(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return token ids, and the characters [start, stop) of each, with nothing read as a control token."""
        encoding = self._plain.encode_batch([_SURROGATE.sub("\ufffd", text)], add_special_tokens=False)[0]
        return np.array(encoding.ids, np.int32), np.array(encoding.offsets, np.int64).reshape(-1, 2)

    def count(self, text: str) -> int:
        return len(self._ids(_SURROGATE.sub("\ufffd", text)))

    def _encode_piece(self, piece: str) -> np.ndarray:
        ids = [self._control[piece]] if piece in self._control else self._ids(piece.replace(_BREAK, ""))
        return np.array(ids, np.int32)

    def _ids(self, text: str) -> list[int]:
        # The batch call releases the GIL, and its fast form skips offsets.
        return self._plain.encode_batch_fast([text], add_special_tokens=False)[0].ids
