"""Attention by bfloat16 matrix products against a softmax in float64."""

import pytest
import torch

from raypruner.backbone.torch_engine import cpu_attention

pytestmark = pytest.mark.skipif(not cpu_attention._HAS_FASTER_PRODUCTS, reason="this CPU keeps to torch's kernel")


def exact(query, key, value, scale):
    key, value = (one.double().repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
    scores = torch.einsum("qhw,khw->hqk", query.double(), key) * scale
    unseen = torch.ones(scores.shape[1:], dtype=torch.bool).triu(len(key) - len(query) + 1)
    return torch.einsum("hqk,khw->qhw", scores.masked_fill(unseen, -torch.inf).softmax(-1), value)


@pytest.mark.parametrize(
    ("spread", "sink", "by_products"),
    [(1, 0, True), (4, 0, True), (1, 30, True), (1, -200, True), (1, 50, False), (1, 400, False)],
)
def test_products_are_as_exact_as_the_kernel_or_give_way_to_it(spread, sink, by_products, monkeypatch):
    """`sink` is what the first key adds to every score, and sizes are cut so that each kind of block repeats."""
    for name, size in {"_FEWEST_WEIGHTS": 0, "_DIAGONAL_TOKENS": 50, "_ROWS": 64, "_KEYS": 100}.items():
        monkeypatch.setattr(cpu_attention, name, size)
    results, extend = [], cpu_attention._extend_by_products
    monkeypatch.setattr(
        cpu_attention, "_extend_by_products", lambda *given: results.append(extend(*given)) or results[-1]
    )
    torch.manual_seed(0)
    query, key, value = spread * torch.randn(120, 6, 16), torch.randn(301, 2, 16), torch.randn(301, 2, 16)
    query[..., 0], key[0, :, 0] = 4, sink
    inputs = [one.bfloat16() for one in (query, key, value)]

    def error():
        found, expected = cpu_attention.attend_causally(*inputs, 0.25)[0].bfloat16(), exact(*inputs, 0.25)
        return ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max()

    ours = error()
    assert [result is not None for result in results] == [by_products] * 3
    monkeypatch.setattr(cpu_attention, "_HAS_FASTER_PRODUCTS", False)
    assert ours < max(2 * error(), 2**-7)
