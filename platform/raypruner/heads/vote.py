"""From token probabilities to line scores."""

import torch
from torch import Tensor


def line_scores(probabilities: Tensor, token_lines: Tensor, line_count: int) -> Tensor:
    """Each line's lower median, which is above a threshold exactly when most of its tokens are.

    `token_lines` ascends from 0. A line in which no token starts, such as a blank one, takes the
    probability of the token that runs over it.
    """
    by_probability = probabilities.argsort(stable=True)
    ranked = probabilities[by_probability[token_lines[by_probability].argsort(stable=True)]]
    counts = torch.bincount(token_lines, minlength=line_count)
    starts = counts.cumsum(0) - counts
    medians = ranked[(starts + (counts - 1) // 2).clamp(min=0)]
    return torch.where(counts > 0, medians, probabilities[(starts - 1).clamp(min=0)])
