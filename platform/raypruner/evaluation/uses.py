"""The lines that an agent went back to. Use recall is the share of them that a pruner keeps."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from raypruner.logs.quotes import edited_lines
from raypruner.logs.run import Run
from raypruner.logs.step import Step
from raypruner.text.quotes import QuoteIndex, Words, quotable_lines

Use = tuple[int, ...]
"""Lines of one output, from 0, that read the same. Keeping any one of them serves."""

# An edit by line number is of the newest numbered view, looked for this far back.
_VIEWS_BACK = 30


def later_uses(run: Run) -> dict[int, dict[Use, int]]:
    """For each output, by its place among the messages: its uses, each with the place of the last that made it.

    The agent's next message does not count, since it read the output whole. A line counts for the newest
    output that held it.
    """
    steps, index = dict(run.steps()), QuoteIndex()
    newest: dict[Words, tuple[int, Use]] = {}
    views: list[tuple[int, Step]] = []
    uses: dict[int, dict[Use, int]] = defaultdict(dict)
    last_turn = -1
    for place, message in enumerate(run.messages):
        if message.role == "assistant":
            found = [newest[words] for words in index.quoted_in(message.text())]
            edits = ((source, edited_lines(step, message)) for source, step in reversed(views[-_VIEWS_BACK:]))
            source, lines = next((edit for edit in edits if edit[1]), (0, set()))
            for output, use in (*found, *((source, (line,)) for line in lines)):
                if use and output < last_turn:
                    uses[output][use] = place
            last_turn = place
        else:
            # Within a longer line, as in a traceback, it can be had from there too.
            newest.update(dict.fromkeys(index.quoted_in(message.text()), (place, ())))
            if place in steps:
                views.append((place, steps[place]))
                for words, same in quotable_lines(message.content).items():
                    index.add(words)
                    newest[words] = place, tuple(same)
    return dict(uses)


def count_kept(uses: Iterable[Use], kept_lines: Collection[int]) -> int:
    """`kept_lines` count from 1."""
    kept = set(kept_lines)
    return sum(any(line + 1 in kept for line in use) for use in uses)
