"""The head, the losses and the vote against values worked out on paper."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raypruner.heads.token_head import Head, HeadConfig, length_bucket, line_scores
from raypruner.training.losses import sample_losses


@pytest.mark.parametrize(
    ("lines", "row"),
    [
        (1, 0),
        (2, 0),
        (3, 1),
        (5, 1),
        (6, 2),
        (10, 2),
        (11, 3),
        (20, 3),
        (21, 4),
        (50, 4),
        (51, 5),
        (100, 5),
        (101, 6),
        (200, 6),
        (201, 7),
    ],
)
def test_the_length_row_counts_the_edges_exceeded(lines, row):
    assert length_bucket(lines) == row


def test_a_new_head_has_the_papers_shape():
    head = Head(16, HeadConfig())
    assert torch.equal(head.length_embedding, torch.zeros(8, 16))
    assert [layer.p for layer in head.mlp if isinstance(layer, torch.nn.Dropout)] == [0.4, 0.4]
    assert sum(p.numel() for p in head.parameters()) == 8 * 16 + 2 * 16 + 2 * (16 * 16 + 16) + 17
    assert Head(16, HeadConfig(length_embedding=False)).length_embedding is None


def test_dropout_drops_four_tenths_of_every_column_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Head(4, HeadConfig()).mlp[3](torch.ones(50_001, 4))
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.4] * 4, abs=0.01)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.6])


def test_logits_match_a_worked_example():
    head = Head(2, HeadConfig()).eval()
    weights = head.state_dict()
    weights["length_embedding"][3] = torch.tensor([0.0, 4.0])
    for name, values in {
        "mlp.1.weight": [[1, 0], [0, 2]],
        "mlp.1.bias": [0, 0],
        "mlp.4.weight": [[1, 1], [0, 0]],
        "mlp.4.bias": [0, 1],
        "mlp.7.weight": [[2, -1]],
        "mlp.7.bias": [0.5],
    }.items():
        weights[name].copy_(torch.tensor(values))
    # Row 0: (3, 1) is normed to (1, -1). GELU(1) + GELU(-2) = 0.84134 - 0.04550 = 0.79584, whose GELU is 0.62628.
    # Row 3: (3, 5) is normed to (-1, 1). GELU(-1) + GELU(2) = -0.15866 + 1.95450 = 1.79584, whose GELU is 1.73073.
    expected = [2 * 0.62628 - 0.84134 + 0.5, 2 * 1.73073 - 0.84134 + 0.5]
    logits = head(torch.tensor([[3.0, 1.0]] * 2), torch.tensor([0, 3]))
    assert logits.tolist() == pytest.approx(expected, abs=2e-4)


# Sample one has p = 0.8 (keep), 0.5 and 0.1 (prune). Sample two has p = 0.25 (prune), and sample three 0.6 (keep).
A, B, C, D, E = (-math.log(p_true) for p_true in (0.8, 0.5, 0.9, 0.75, 0.6))
WORKED = {
    "bce": [(A + B + C) / 3, D, E],
    "balanced_focal": [0.04 * A / 2 + (0.25 * B + 0.01 * C) / 4, 0.0625 * D, 0.16 * E],
    "focal": [(0.7 * 0.04 * A + 0.3 * 0.25 * B + 0.3 * 0.01 * C) / 3, 0.3 * 0.0625 * D, 0.7 * 0.16 * E],
    "dice": [1 - 2.6 / 3.4, 1 - 1 / 1.25, 1 - 2.2 / 2.6],
    "tversky": [1 - 1.8 / (0.8 + 0.14 + 0.18 + 1), 1 - 1 / 1.075, 1 - 1.6 / 1.88],
}


@pytest.mark.parametrize("name", WORKED)
def test_losses_match_worked_examples(name):
    logits, labels = torch.tensor([0.8, 0.5, 0.1, 0.25, 0.6]).logit(), torch.tensor([1.0, 0, 0, 0, 1])
    losses = sample_losses(name, logits, labels, torch.tensor([3, 1, 1]), keep_rate=0.3)
    assert losses.tolist() == pytest.approx(WORKED[name], rel=1e-5)


@pytest.mark.parametrize("name", WORKED)
def test_saturated_logits_give_finite_gradients(name):
    logits = torch.tensor([200.0, -200, 200, -200], requires_grad=True)
    sample_losses(name, logits, torch.tensor([1.0, 1, 0, 0]), torch.tensor([2, 2]), 0.3).sum().backward()
    assert logits.grad.isfinite().all()


def test_a_tie_drops_the_line_and_a_line_without_tokens_follows_the_token_over_it():
    probabilities = torch.tensor([0.875, 0.25, 0.125, 0.625, 0.75, 0.5])
    scores = line_scores(probabilities, torch.tensor([0, 0, 1, 1, 1, 3]), line_count=5)
    assert scores.tolist() == [0.25, 0.625, 0.75, 0.5, 0.5]


@given(st.lists(st.lists(st.integers(0, 8), min_size=1, max_size=6), min_size=1, max_size=8), st.integers(0, 8))
def test_a_line_is_above_the_threshold_exactly_when_most_of_its_tokens_are(lines, threshold):
    probabilities = torch.tensor([p / 8 for line in lines for p in line])
    token_lines = torch.tensor([index for index, line in enumerate(lines) for _ in line])
    kept = line_scores(probabilities, token_lines, len(lines)) > threshold / 8
    assert kept.tolist() == [2 * sum(p > threshold for p in line) > len(line) for line in lines]
