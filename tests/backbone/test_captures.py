"""Gathering hidden states over vLLM's passes, under any schedule. This needs no vLLM."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from raypruner.backbone.vllm_engine.captures import Captures

LENGTH = 40
PASSES = st.lists(st.tuples(st.sampled_from("ab"), st.none() | st.integers(0, LENGTH - 1), st.integers(1, 25)))
STRETCHES = st.lists(st.integers(0, LENGTH), min_size=2, max_size=2, unique=True).map(sorted)


def states(request):
    return torch.arange(LENGTH, dtype=torch.bfloat16)[:, None] + 100 * (request == "b")


@given(PASSES, STRETCHES, STRETCHES)
def test_a_stretch_is_its_requests_own_states_or_is_missing(passes, first, second):
    """A pass goes on from the last, or from anywhere, as after a hit of the cache or a preemption."""
    captures, reached, computed = Captures(), {"a": 0, "b": 0}, {"a": set(), "b": set()}
    for request in "ab":
        captures.begin(request, [(f"{request}0", *first), (f"{request}1", *second)])
    skipped = set()
    for request, jump, count in passes:
        position = reached[request] if jump is None else jump
        skipped |= {request} if position > len(computed[request]) else set()
        buffer = states(request)[position : position + count]
        if request in captures.open:
            captures.add(request, position, buffer)
        reached[request] = position + len(buffer)
        computed[request] |= set(range(position, reached[request]))
        buffer.fill_(-1)
    for request in "ab":
        captures.end(request)
        for number, (start, stop) in enumerate((first, second)):
            found, is_computed = captures.take([f"{request}{number}"]), set(range(start, stop)) <= computed[request]
            if found is None:
                assert not is_computed or request in skipped
            else:
                assert is_computed and torch.equal(found, states(request)[start:stop])
    assert not captures.open and not captures.finished


def test_the_chunks_of_an_output_come_together_or_not_at_all():
    captures = Captures()
    for request in "ab":
        captures.begin(request, [(request, 1, 3), (f"{request} again", 1, 3)])
        captures.add(request, 0, states(request))
    assert captures.take(["b", "a"]).flatten().tolist() == [101, 102, 1, 2]
    assert captures.take(["a", "b again"]) is None and list(captures.finished) == ["a again"]
