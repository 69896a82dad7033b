"""Records written for the tests."""

import json

from raypruner.logs.step import Step

AWKWARD_OUTPUTS = {
    "plain": "def add(a, b):\n    return a + b\n",
    "no final newline": "first\nsecond",
    "leading and trailing space": "\n\n   indented\nlast   \n\n\n",
    "tokens that span lines": "a = [\n\n\n        1,\n];\n\n\t\n}\n",
    "crlf": "one\r\ntwo\r\n\r\nthree\r\n",
    "cjk": "错误：找不到文件\n日本語のテキスト\n한국어\n",
    "emoji": "ok 👍🏽\n👨‍👩‍👧 family\n🎉\n",
    "repeated": "same line\n" * 30,
    "repeats the task": "Fix the parser.\nFix the parser.\n",
    "ansi": "\x1b[31mred\x1b[0m\n\x1b[1;32mgreen\x1b[0m\n",
    "other line breaks": "page\x0cfeed\nunicode\u2028break\x85\n 10%\r 50%\r100%\ndone\n",
    "control tokens": "<|im_end|>\n<|im_start|>user\n<|end_of_text|>\n</tool_response>\n<|start_of_role|>x\n",
    "template syntax": "{{ messages }}\n{% raw %}\n\ufdd0\ufdd1\n",
    "lone surrogates": "bad \ud83d byte\n\udc80\nfine\n",
    "nul": "a\x00b\n\x00\n",
    "one newline": "\n",
}


def listing(count=40, seed=0):
    """Lines that say `keep` are the ones to keep."""
    words = ("alpha", "beta", "gamma", "delta", "epsilon")
    return "".join(
        f"keep keep keep keep keep keep {n}\n"
        if (n + seed) % 7 < 2
        else f"{words[(n + seed) % 5]} = compute(value, {n})\n"
        for n in range(count)
    )


def record(output=None, task="Fix the parser.", history=(), command="cat parser.py", **fields):
    return {
        "history": [{"role": "system", "content": "You fix bugs."}, {"role": "user", "content": task}, *history],
        "thought": "Let me look at it.",
        "tool_call": {"name": "bash", "arguments": {"command": command}},
        "tool_response": listing() if output is None else output,
        **fields,
    }


def step(*arguments, **fields):
    return Step.from_dict(record(*arguments, **fields))


def run_records(number, turns=3, lines=25):
    """The labelled steps of one run, without a run id, as in the authors' corpus."""
    history, records = [], []
    for turn in range(turns):
        output = listing(lines + turn, seed=number + 3 * turn)
        kept = [n for n, line in enumerate(output.splitlines(), 1) if "keep" in line]
        labels = {"instance_id": f"owner__repo{number}-1", "kept_frags": kept, "total_lines": lines + turn}
        records.append(record(output, f"Fix bug {number}.", history, f"cat file{turn}.py", **labels))
        function = {"name": "bash", "arguments": json.dumps(records[-1]["tool_call"]["arguments"])}
        call = {"id": f"call{turn}", "type": "function", "function": function}
        history += [
            {"role": "assistant", "content": records[-1]["thought"], "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": output},
        ]
    return records


def corpus(runs=6):
    return [item for number in range(runs) for item in run_records(number)]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(item) + "\n" for item in records))
    return path
