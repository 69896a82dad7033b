"""Which lines are expected to pay for leaving out: what that saves over the turns to come, against what it risks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from raypruner.heads.light.ranking import best_lines
from raypruner.pruning.prices import prices_for, tariff_of
from raypruner.support.settings import Settings

# The first is more than a marker takes, since many small gaps are hard to read.
_GAP_CHARS, _NOTE_CHARS = 70, 140
# The agent writes about this many tokens to ask for text again.
_REREAD_OUTPUT_TOKENS = 250


class GainSettings(Settings):
    turns_to_come: float = Field(default=60, gt=0)
    """An output is expected to stay in the prompt for this many more requests."""
    line_tokens: float = Field(default=30, ge=0)
    """A needed line is worth this many tokens of prompt. No bill shows the harm of losing it."""
    quote_weight: float = Field(default=35, ge=0)
    """A line that the agent will quote or edit is worth this many needed lines."""
    reread_chance: float = Field(default=0.02, ge=0, le=1)
    """Each such line that is hidden adds this much to the chance of a re-read, which is dearer in a long prompt."""


@dataclass(frozen=True)
class Gain:
    settings: GainSettings
    model: str
    prompt_chars: int
    was_read: bool
    """The model has read the output whole, so the first reading is paid for already."""

    def lines_to_keep(
        self, lines: Sequence[str], needed: np.ndarray, quoted: np.ndarray, staying: set[int]
    ) -> set[int]:
        """Choose from each line's chances of being needed and quoted. The lines in `staying` are kept in any case."""
        settings, chars = self.settings, np.fromiter(map(len, lines), np.float32)
        line_worth = settings.line_tokens * tariff_of(self.model).chars_per_token
        quote_worth = settings.quote_weight * line_worth + settings.reread_chance * self._reread_chars(chars.sum() / 2)
        gains = needed * line_worth + quoted * quote_worth - chars
        gains[list(staying)] = np.inf
        keep = best_lines(gains, _GAP_CHARS)
        pays = -gains[~keep].sum() > _NOTE_CHARS + _GAP_CHARS
        return set(np.flatnonzero(keep).tolist() if pays else range(len(lines)))

    def _reread_chars(self, hidden_chars: float) -> float:
        """Price a re-read, as the number of characters that must be left out to save as much."""
        prices, chars_per_token = prices_for(self.model), tariff_of(self.model).chars_per_token
        staying = self.settings.turns_to_come * prices.cached_read
        turn = self.prompt_chars * prices.cached_read + _REREAD_OUTPUT_TOKENS * chars_per_token * prices.output
        reread = turn + hidden_chars * (staying + prices.cache_write)
        return reread / (staying + (0 if self.was_read else prices.cache_write))
