"""The records and tokenizer that the benchmarks run on."""

import gzip
import json
import sysconfig
from pathlib import Path

import numpy as np

_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}\n{{ call.function | tojson }}{% endfor %}<|end|>\n{% endfor %}"
)


def read_jsonl(paths):
    rows = []
    for path in paths:
        with (gzip.open if str(path).endswith(".gz") else open)(path, "rb") as file:
            rows += [json.loads(line) for line in file if line.strip()]
    return rows


def steps_of_runs(runs, min_chars=800):
    """A record for every long output of whole runs, given as OpenAI chat messages."""
    records = []
    for messages in runs:
        calls = {}
        for index, message in enumerate(messages):
            calls |= {call["id"]: (index, call["function"]) for call in message.get("tool_calls") or ()}
            if message["role"] == "tool" and len(message["content"]) > min_chars:
                turn, call = calls[message["tool_call_id"]]
                records.append({"history": messages[:turn], "tool_call": call, "tool_response": message["content"]})
    return records


def _python_source():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(path.read_text(errors="replace") for path in files)


def synthetic_records(runs):
    """Runs made of standard-library source, with log-normal lengths like those of real agents and 5 samples each."""
    rng, source = np.random.default_rng(0), _python_source()

    def text(log_mean, log_spread):
        length = int(min(rng.lognormal(log_mean, log_spread), 10_000)) + 1
        start = rng.integers(len(source) - length)
        return source[start : start + length]

    records, system = [], {"role": "system", "content": text(6.2, 0)}
    for _ in range(runs):
        messages = [system, {"role": "user", "content": text(8.4, 0.5)}]
        for turn in range(5 + int(rng.lognormal(3, 0.7))):
            call = {"id": str(turn), "function": {"name": "bash", "arguments": {"command": text(4.5, 1)}}}
            messages.append({"role": "assistant", "content": text(5.5, 0.9), "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": str(turn), "content": text(6.3, 1.5)})
        steps = steps_of_runs([messages], min_chars=700)
        records += [steps[index] for index in sorted(rng.permutation(len(steps))[:5])]
    return records


def offline_tokenizer():
    """A byte-level BPE with a chat template, for machines that reach no hub."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet, controls = pre_tokenizers.ByteLevel.alphabet(), ["<|start|>", "<|end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=16384, initial_alphabet=alphabet, special_tokens=controls, show_progress=False
    )
    tokenizer.train_from_iterator(_python_source().splitlines(keepends=True), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=_TEMPLATE)
