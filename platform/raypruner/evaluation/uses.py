"""The lines that an agent went back to. Use recall is the share of them that a pruner keeps."""

from collections import defaultdict
from dataclasses import dataclass

from raypruner.logs.quotes import edited_lines
from raypruner.logs.run import Run
from raypruner.logs.step import Step
from raypruner.text.quotes import QuoteIndex, Words, quotable_lines

# An edit by line number is of the newest numbered view, looked for this far back.
_VIEWS_BACK = 30


@dataclass(frozen=True)
class FirstUse:
    words: Words
    places: tuple[int, ...]
    """These outputs held the line, the newest last."""


class FirstUses:
    """The lines that an agent wrote out when only tool outputs held them. `replay` looks for each in the prompt."""

    def __init__(self, run: Run) -> None:
        wanted, self._index = _lines_by_turn(run), QuoteIndex()
        for words in set().union(*wanted.values()):
            self._index.add(words)
        holders: dict[Words, list[int]] = defaultdict(list)
        said: set[Words] = set()  # a person's words and the agent's own are never pruned
        self._by_turn: dict[int, list[FirstUse]] = defaultdict(list)
        turn = 0
        for place, message in enumerate(run.messages):
            if message.role == "assistant":
                turn = turn if place and run.messages[place - 1].role == "assistant" else place
                fresh = sorted(words for words in wanted[place] - said if holders[words])
                self._by_turn[turn] += [FirstUse(words, tuple(holders[words])) for words in fresh]
                said |= wanted[place]
            found = self.words_in(message.text())
            if message.role == "tool":
                for words in found:
                    holders[words].append(place)
            else:
                said |= found

    def of_turn(self, start: int) -> list[FirstUse]:
        """Return the uses in the answer that starts at this message."""
        return self._by_turn.get(start, [])

    def words_in(self, text: str) -> set[Words]:
        return self._index.quoted_in(text)


def _lines_by_turn(run: Run) -> dict[int, set[Words]]:
    """For each assistant message, find the lines of earlier outputs that it quotes, or edits by number."""
    outputs: dict[int, list[Step]] = defaultdict(list)
    for place, step in Run(run.messages).outputs():  # the inherited ones too
        outputs[place].append(step)
    index, views, found = QuoteIndex(), list[Step](), {}
    for place, message in enumerate(run.messages):
        if message.role == "assistant":
            found[place] = index.quoted_in(message.text())
            edits = ((step, edited_lines(step, message)) for step in reversed(views[-_VIEWS_BACK:]))
            if edit := next((edit for edit in edits if edit[1]), None):
                found[place] |= {words for words, same in quotable_lines(edit[0].output).items() if edit[1] & set(same)}
        for step in outputs.get(place, ()):
            views.append(step)
            for words in quotable_lines(step.output):
                index.add(words)
    return found
