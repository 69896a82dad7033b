"""From the chance that each line is needed to scores whose every threshold gives the best choice of lines."""

import numpy as np

from raypruner.heads.config import HeadConfig

# A price is the number of characters that one needed line is worth. A line of score 0.5 stays from this price up.
_MIDDLE_PRICE = 50
_PRICES = np.geomspace(0.5, 200_000, 40, dtype=np.float32)


def scores_from(logits: np.ndarray, chars: np.ndarray, config: HeadConfig) -> np.ndarray:
    """`logits` has a column for being needed, and one for being quoted later."""
    needed, quoted = 1 / (1 + np.exp(-logits.T / config.temperature))
    worth = needed + config.quote_weight * quoted
    return line_scores(worth, chars, config.marker_chars) if config.weigh_length else needed


def line_scores(worth: np.ndarray, chars: np.ndarray, marker_chars: float) -> np.ndarray:
    """Score each line by the lowest price at which keeping it pays.

    At one price, the best choice maximises the worth of the kept lines less their characters and the markers of the
    gaps. A higher price only ever adds lines to that choice, so one score for each line describes all of them.
    """
    gains = (worth[:, None] * _PRICES - chars[:, None]).astype(np.float32)
    margins = gains + _pull_of_neighbours(gains, marker_chars / 2)
    first = np.clip((margins <= 0).sum(1), 1, len(_PRICES) - 1)
    below, above = (np.take_along_axis(margins, (first + step)[:, None], 1)[:, 0] for step in (-1, 0))
    share = np.clip(-below / np.maximum(above - below, 1e-6), 0, 1)
    price = _PRICES[first - 1] + share * (_PRICES[first] - _PRICES[first - 1])
    return (_MIDDLE_PRICE / (_MIDDLE_PRICE + price)).astype(np.float32)


def best_lines(gains: np.ndarray, marker_chars: float) -> np.ndarray:
    """Choose the lines whose gains, less the markers of the gaps, add up to the most."""
    return gains + _pull_of_neighbours(gains[:, None], marker_chars / 2)[:, 0] > 0


def _pull_of_neighbours(gains: np.ndarray, edge: float) -> np.ndarray:
    """Find what keeping each line gains through the lines above and below it, where each edge of a gap has a cost."""
    both_ways = np.stack([gains, gains[::-1]], axis=1)
    pulls = np.full_like(both_ways, edge)
    for gain, pull, following in zip(both_ways, pulls, pulls[1:], strict=False):
        np.minimum(np.maximum(gain + pull, -edge), edge, out=following)
    return pulls[:, 0] + pulls[::-1, 1]
