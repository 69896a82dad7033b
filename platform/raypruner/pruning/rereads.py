"""A call that asks for hidden lines gets them whole."""

from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

from raypruner.apis.conversation import Output
from raypruner.logs.calls import commands_of
from raypruner.logs.kinds import only_reads
from raypruner.logs.step import Call, Step
from raypruner.logs.views import viewed_files
from raypruner.pruning.shown import Earlier, wording
from raypruner.text.lines import split_lines

# The agent may first see an output pruned one turn after it read it whole, and take another to miss it.
_RECENT_TURNS = 3


class Asked(NamedTuple):
    everything: bool = False
    lines: frozenset[int] = frozenset()
    """These lines of the output were hidden before, and the model has them nowhere else."""


def asked_for(output: Output, earlier: Sequence[Earlier]) -> Asked:
    """Tell how much of an output is the answer to a marker."""
    step, seen = output.step, [one for one in earlier if one.turns_since > output.turns_since]
    pruned = [one for one in seen if one.decision.edits]
    recent = [one for one in pruned if one.turns_since - output.turns_since <= _RECENT_TURNS]
    if any(_is_same(one.step.call, step.call) for one in recent):
        return Asked(everything=True)
    if not pruned:
        return Asked()
    if _repeats_with_no_change(output, pruned):
        return Asked(everything=True)
    # A test that is run again much later prints the same noise, without anyone having asked for it.
    again = [one for one in pruned if one.step.output == step.output]
    sources = pruned if only_reads(step.call) else [*recent, *again]
    words = list(map(wording, split_lines(step.output)))
    present = set(filter(None, words))
    missing = set().union(*(present & one.view().hidden for one in sources))
    shown = set().union(*(present & one.view().shown for one in seen if missing))
    if not (missing := missing - shown):
        return Asked()
    files = _file_names(step)
    is_same_view = any(
        _is_same(one.step.call, step.call) or files & _file_names(one.step)
        for one in sources
        if not missing.isdisjoint(one.view().hidden)
    )
    # A view that mostly shows new lines, such as the next part of a file, is no answer to a marker as a whole.
    old = missing | shown if is_same_view else missing
    return Asked(2 * len(old) >= len(present), _lines_with(missing, words))


def _lines_with(missing: set[int], words: Sequence[int | None]) -> frozenset[int]:
    """Find the missing lines, with the lines beside them that are too short to be recognised."""
    found = set()
    for order in (range(len(words)), reversed(range(len(words)))):
        is_beside = False
        for index in order:
            is_beside = words[index] in missing or (is_beside and words[index] is None)
            if is_beside:
                found.add(index)
    return frozenset(found)


def _repeats_with_no_change(output: Output, pruned: Sequence[Earlier]) -> bool:
    """If the agent has only read since it last made this call, it makes it again for the lines that it lacks."""
    call = output.step.call
    if not any(_is_same(one.step.call, call) for one in pruned):
        return False
    made = (earlier for message in reversed(output.step.history) for earlier in reversed(message.calls))
    last = next((earlier for earlier in made if _is_same(earlier, call) or not only_reads(earlier)), None)
    return last is not None and any(one.step.call.id == last.id and _is_same(one.step.call, call) for one in pruned)


def _is_same(first: Call, second: Call) -> bool:
    """A shell call's description and timeout do not count."""
    commands = commands_of(first)
    return first == second or (bool(commands) and commands == commands_of(second))


def _file_names(step: Step) -> set[str]:
    return {PureWindowsPath(path).name for path in viewed_files(step)}
