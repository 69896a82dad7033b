"""Replaying a logged run through the engine, with the model made to write the logged replies."""

import time
from collections import Counter
from contextlib import contextmanager

from raypruner.generation.wire import ChatRequest
from raypruner.logs.run import Run
from raypruner.logs.step import Message

BASH = {
    "type": "function",
    "function": {
        "name": "bash",
        "description": "Run a command.",
        "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    },
}


@contextmanager
def dictating(engine, token_ids):
    """Every pass runs in full, and then the next of these tokens wins."""
    remaining = iter(token_ids)

    def favour(_module, _inputs, logits):
        logits[..., next(remaining)] += 1e4

    with engine.language_model.model.lm_head.register_forward_hook(favour):
        yield


class Replay:
    """One agent's requests in the paper's timing. Without a pruner, its outputs stay whole."""

    def __init__(self, engine, messages, pruner=None, caller=""):
        self.engine, self.pruner, self.caller, self.messages = engine, pruner, caller, list(messages)
        self.steps = dict(Run(tuple(map(Message.from_dict, messages))).steps())
        self.turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        self.readings, self.seconds = {}, Counter()

    def request(self, turn):
        return ChatRequest.parse({"messages": self.messages[:turn], "tools": [BASH], "temperature": 0})

    def reply_tokens(self, turn):
        """Up to and including the token that ends the turn."""
        before, after = (self.engine.prompts.build(self.request(stop), {}).tokens for stop in (turn, turn + 1))
        tokens = after[len(before) :].tolist()
        return tokens[: min(map(tokens.index, self.engine.language_model.end_tokens() & set(tokens))) + 1]

    def play(self, turn):
        """Asks for the assistant message at that index. Returns the usage."""
        reply, events = self.reply_tokens(turn), []
        started = time.perf_counter()
        for index, reading in self.readings.items():
            text = self.pruner.decide(self.steps[index], reading).text
            self.messages[index] = {**self.messages[index], "content": text}
        previous = max((earlier for earlier in self.turns if earlier < turn), default=0)
        new = [index for index in range(previous, turn) if self.pruner and index in self.steps]
        outputs = {
            index: self.steps[index].output for index in new if not self.pruner.reason_to_skip(self.steps[index])
        }
        self.seconds["decisions"] += time.perf_counter() - started
        with dictating(self.engine, reply):
            self.engine.answer(self.request(turn), outputs, events.append, self.caller)
        self.seconds["all"] += time.perf_counter() - started
        self.readings = events[0]
        assert set(self.readings) == set(outputs) and events[-1]["usage"]["completion_tokens"] == len(reply)
        return events[-1]["usage"]
