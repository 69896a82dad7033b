"""Whether leaving lines out is expected to pay: what it saves over the turns to come, against a re-read."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from raypruner.pruning.prices import prices_for, tariff_of
from raypruner.support.settings import Settings

_MARKER_CHARS, _NOTE_CHARS = 35, 140
# The agent writes about this many tokens to ask for text again.
_REREAD_OUTPUT_TOKENS = 250


class GainSettings(Settings):
    turns_to_come: float = Field(default=40, ge=0)
    """An output is expected to stay in the prompt for this many more requests."""
    reread_chance: float = Field(default=0.01, ge=0, le=1)
    """Each needed line that is hidden makes the agent read the output again with this chance."""


@dataclass(frozen=True)
class Gain:
    settings: GainSettings
    model: str
    prompt_chars: int
    was_read: bool
    """The model has read the output whole, so the first reading is paid for already."""

    def worthwhile(self, gaps: Sequence[range], lines: Sequence[str], chances: Sequence[float]) -> list[range]:
        """Return the gaps that are expected to pay, or none if together they do not pay for the note."""
        prices, chars_per_token = prices_for(self.model), tariff_of(self.model).chars_per_token
        sizes = [sum(map(len, lines[gap.start : gap.stop])) for gap in gaps]
        staying = self.settings.turns_to_come * prices.cached_read
        saved_per_char = (staying + (0 if self.was_read else prices.cache_write)) / chars_per_token
        turn = self.prompt_chars / chars_per_token * prices.cached_read + _REREAD_OUTPUT_TOKENS * prices.output
        reread = turn + sum(sizes) / chars_per_token * (staying + prices.cache_write)
        risk = self.settings.reread_chance * reread
        gains = [
            (size - _MARKER_CHARS) * saved_per_char - risk * sum(chances[gap.start : gap.stop])
            for gap, size in zip(gaps, sizes, strict=True)
        ]
        pays = sum(gain for gain in gains if gain > 0) > _NOTE_CHARS * saved_per_char
        return [gap for gap, gain in zip(gaps, gains, strict=True) if pays and gain > 0]
