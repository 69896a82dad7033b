"""Asking an LLM for the labels of many records, after saying what that will take."""

import gzip
import json
import tempfile
import time
from collections.abc import Iterable, Iterator
from typing import Any

from raypruner.labelling.llm_labels import INSTRUCTIONS, VERSION, Choice, prompt_for
from raypruner.logs.entries import place_of
from raypruner.logs.step import Message, Step
from raypruner.support.console import say
from raypruner.support.errors import UserError
from raypruner.support.llm import Llm, LlmSettings, NoAnswer

Record = dict[str, Any]

# Tokenizers differ. This is SmolLM2's rate on these prompts, which is on the costly side.
_CHARS_PER_TOKEN = 3.0
_ANSWER_TOKENS = 200
# An endpoint that fails this often before its first success would fail every step, and charge for it.
_MOST_FAILURES_AT_FIRST = 10
_PROGRESS_EVERY_S = 10


def ask_for_labels(records: Iterable[Record], settings: LlmSettings, dry_run: bool = False) -> Iterator[Record]:
    """The records that got labels. The others are named, and a later run asks for those alone."""
    llm = Llm(settings)
    with tempfile.TemporaryFile() as scratch:
        count = unanswered = characters = 0
        with gzip.open(scratch, "wt", compresslevel=1) as spool:
            for record in records:
                prompt, count = _prompt(record), count + 1
                spool.write(json.dumps([record, prompt]) + "\n")
                if not llm.has_answer(INSTRUCTIONS, prompt, Choice):
                    unanswered, characters = unanswered + 1, characters + len(INSTRUCTIONS) + len(prompt)
        say(
            f"estimate: {unanswered:,} requests, about {characters / _CHARS_PER_TOKEN:,.0f} input and "
            f"{unanswered * _ANSWER_TOKENS:,} output tokens; {count - unanswered:,} answers are already stored"
        )
        if not dry_run:
            scratch.seek(0)
            with gzip.open(scratch, "rt") as spool:
                yield from _ask_all(llm, map(json.loads, spool), count)


def _prompt(record: Record) -> str:
    return prompt_for(Step.from_dict(record), [Message.from_dict(message) for message in record["next_turn"]])


def _ask_all(llm: Llm, asked: Iterable[tuple[Record, str]], count: int) -> Iterator[Record]:
    labelled, failed, shown = 0, 0, time.monotonic()
    for result in llm.map(lambda pair: _ask(llm, *pair), asked):
        if isinstance(result, NoAnswer):
            failed += 1
            say(f"not labelled: {result}")
            if not labelled and failed == min(count, _MOST_FAILURES_AT_FIRST):
                raise UserError(
                    f"llm: the first {failed} steps got no usable answer; see llm.model and llm.json_schema"
                )
        else:
            labelled += 1
            yield result
        if time.monotonic() - shown > _PROGRESS_EVERY_S:
            shown = time.monotonic()
            say(f"labelled {labelled:,}/{count:,}")
    say("used {requests:,} requests, {input_tokens:,} input and {output_tokens:,} output tokens".format_map(llm.usage))
    if failed:
        say(f"warning: {failed:,} of {count:,} steps got no labels and are left out; run again to ask for those alone")


def _ask(llm: Llm, record: Record, prompt: str) -> Record:
    try:
        choice = llm.ask(INSTRUCTIONS, prompt, Choice, context=record["total_lines"])
    except NoAnswer as failure:
        raise NoAnswer(f"{place_of(record)}: {failure}") from None
    labeller = {"method": "llm", "version": VERSION, "model": llm.settings.model}
    said = {"confidence": choice.confidence, "reasoning": choice.reasoning}
    return record | {"kept_frags": choice.numbers(), **said, "labeller": labeller}
