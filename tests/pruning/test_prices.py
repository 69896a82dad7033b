"""Prices and the cache model, against values worked out by hand."""

import pytest

from raypruner.logs.usage import Usage
from raypruner.pruning.cache import CacheSettings, PromptCache, shared_messages
from raypruner.pruning.prices import Prices, PriceSettings, prices_for, tariff_of


@pytest.mark.parametrize(
    ("model", "prices", "cache"),
    [
        ("claude-opus-4-5-20251101", (5, 0.5, 6.25, 25), "breakpoints"),
        ("us.anthropic.claude-opus-5-5-v1:0", (4, 0.2, 5, 20), "breakpoints"),
        ("anthropic/claude-fable-5.1", (10, 0.25, 12.5, 50), "breakpoints"),
        ("gpt-5.1-codex-mini", (0.25, 0.025, 0.25, 2), "automatic"),
        ("gpt-5-2025-08-07", (1.25, 0.125, 1.25, 10), "automatic"),
        ("openai/gpt-5.6-terra", (2, 0.2, 2.5, 12), "implicit"),
        ("llama", (3, 0.3, 3.75, 15), None),
        (None, (3, 0.3, 3.75, 15), None),
    ],
)
def test_a_model_is_found_under_its_many_names(model, prices, cache):
    assert (tuple(prices_for(model).model_dump().values()), tariff_of(model).cache) == (prices, cache)


@pytest.mark.parametrize("model", ["gpt-5.9", "gpt-5.5-pro", "claude-opus-5-9", "claude-sonnet-5-7-20270301"])
def test_a_later_version_does_not_pass_for_a_listed_one(model):
    assert not tariff_of(model).listed


def test_an_unlisted_version_costs_what_the_newest_of_its_family_does():
    assert prices_for("claude-opus-5-9") == prices_for("claude-opus-5-5") != Prices()
    assert prices_for("gpt-6.9-astra") == prices_for("gpt-6.2-astra")
    assert prices_for("gpt-5.5-pro") == prices_for("llama-4") == Prices()


def test_the_users_prices_come_before_the_listed_ones():
    assert prices_for("claude-opus-5-5", PriceSettings(input=8, output=1)) == Prices(
        input=8, cached_read=0.4, cache_write=10, output=1
    )
    assert prices_for("claude-opus-5-5", PriceSettings(read=0.5, write=2)) == Prices(
        input=4, cached_read=2, cache_write=8, output=20
    )


def test_a_write_that_is_kept_for_an_hour_costs_twice_the_input():
    assert Prices().for_lifetimes(Usage(cache_write=100, cache_write_1h=50)).cache_write == (3.75 + 6) / 2


def costs(*prompts, **cache):
    """Each letter is a message of 100 tokens. Returns the cost under an automatic cache, and under breakpoints."""
    prices = Prices(input=1e6, cached_read=1e5, cache_write=1.25e6)
    settings = CacheSettings(**{"min_tokens": 0, "step_tokens": 1, **cache})
    sizes = [[100] * len(prompt) for prompt in prompts]
    shared = list(map(shared_messages, ["", *prompts], [*prompts, prompts[-1]]))
    runs = [map(PromptCache(settings, kind).charge, sizes, shared, shared[1:]) for kind in ("automatic", "breakpoints")]
    return pytest.approx([sum(prices.of(*request) for request in run) for run in runs])


def test_a_growing_prompt_is_paid_for_once_and_then_read():
    assert costs("a", "abc", "abcde") == [500 + 40, 625 + 40]
    assert costs("a", "abc", "abcde", min_tokens=200) == [600 + 30, 100 + 625 + 30]


def test_a_rewritten_message_takes_all_after_it_out_of_the_cache():
    # The breakpoint of the second prompt stays before `c`, which is about to change.
    assert costs("a", "abc", "abXde") == [600 + 30, 125 * 5 + 100 + 30]
    assert costs("abc", "Xbcd") == [700, 300 + 500]


def test_a_breakpoint_finds_no_entry_beyond_its_lookback():
    assert costs("ab", "abcde", lookback=3) == [500 + 20, 250 + 10 + 500]
