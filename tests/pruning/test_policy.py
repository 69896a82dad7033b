"""The policy that the proxy, `replay` and the adapters share, with a scorer that keeps the lines that say `keep`."""

import copy
import errno
import json
import os
import random
import re
import stat
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raypruner.apis.conversation import Conversation
from raypruner.heads.scorer import Scorer
from raypruner.pruning.gain import GainSettings
from raypruner.pruning.memory import Memory
from raypruner.pruning.originals import Originals
from raypruner.pruning.policy import Policy, PolicySettings
from raypruner.pruning.pruner import Pruned, Pruner
from raypruner.text.lines import split_lines

GAP = re.compile(r"\(filtered (\d+) lines: (\d+)-(\d+)( of this output)?\)\n?")
NOTE = re.compile(r"\[Lines were left out above\. .*\]\n?")
TIMINGS = pytest.mark.parametrize("timing", ["auto", "next_turn"])


class KeywordScorer(Scorer):
    """It also keeps the lines whose first word the agent's reply names."""

    def read(self, steps, should_stop=None):
        return [np.array([float("keep" in line) for line in split_lines(step.output)]) for step in steps]

    def score(self, step, reading):
        named = step.reply.content.split() if step.reply else ()
        lines = split_lines(step.output)
        return [max(score, line.split(" ")[0] in named) for score, line in zip(reading, lines, strict=True)]


PRUNER = Pruner(KeywordScorer())


def source(name="a", count=120, kept=(0, 1, 60, 61)):
    return [f"{name}_{n} = {'keep' if n in kept else 'compute'}(value, factor={n})\n" for n in range(count)]


def text(*arguments, **options):
    return "".join(source(*arguments, **options))


def numbered(lines, first=1):
    return "".join(f"{number:6}\t{line}" for number, line in enumerate(lines, first))


class Run:
    """An agent's history in OpenAI's format, which goes through the policy at every turn."""

    def __init__(self, memory=None, task="Fix it.", model="gpt-test", choose=PRUNER.prune, originals=None, **values):
        self.memory, self.model, self.choose = memory or Memory(), model, choose
        self.policy = Policy(PolicySettings(**values), PRUNER.reason_to_skip, PRUNER.guards, originals)
        self.messages = [{"role": "user", "content": task}]
        self.send()

    def add(self, output="ok", command=None, said="", tool="bash", send=True, call_id=None, **arguments):
        call_id = call_id or f"call_{len(self.messages)}"
        arguments = arguments or {"command": command or f"cat file{len(self.messages)}.py"}
        call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        self.messages += [
            {"role": "assistant", "content": said, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": output},
        ]
        return self.send()[-1] if send else None

    def send(self):
        """Returns the outputs as the model gets them."""
        body = {"model": self.model, "messages": copy.deepcopy(self.messages)}
        self.rewrite = self.policy.apply(Conversation(body), self.memory, self.choose)
        self.outcomes = [self.rewrite.outcomes[output.key] for output in self.rewrite.conversation.outputs]
        return [message.content for message in self.rewrite.conversation.messages_now() if message.role == "tool"]


def test_an_output_is_pruned_on_arrival_and_says_once_how_to_get_the_rest():
    lines = source()
    assert Run().add("".join(lines), "cat a.py") == "".join(
        [
            *lines[:2],
            "(filtered 58 lines: 3-60)\n",
            *lines[60:62],
            "(filtered 58 lines: 63-120)\n",
            "[Lines were left out above. Before you edit, rewrite or rely on them, ",
            "read their range of the file again.]\n",
        ]
    )


@pytest.mark.parametrize(
    ("output", "call"),
    [
        (numbered(source(), 100), {"tool": "Read", "file_path": "/repo/a.py", "offset": 100}),
        (numbered(source(), 100), {"command": "nl -ba a.py | sed -n '100,219p'"}),
        (text(), {"command": "sed -n '100,219p' a.py"}),
        (
            "Chunk ID: 1a\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n" + text(),
            {"tool": "exec_command", "cmd": "sed -n '100,219p' a.py"},
        ),
    ],
    ids=range(4),
)
def test_a_marker_gives_the_files_own_line_numbers(output, call):
    sent = Run().add(output, **call)
    assert [gap[0] for gap in GAP.finditer(sent)][-2:] == [
        "(filtered 58 lines: 102-159)\n",
        "(filtered 58 lines: 162-219)\n",
    ]


def test_a_gap_across_two_numbered_views_gets_a_marker_for_each():
    output = numbered(source("a", 70, [0]), 100) + numbered(source("b", 70, [69]), 20)
    sent = Run().add(output, "nl -ba a.py | sed -n 100,169p; nl -ba b.py | sed -n 20,89p")
    assert [gap.group(2, 3) for gap in GAP.finditer(sent)] == [("101", "169"), ("20", "88")]


def test_beside_other_numbers_a_range_says_that_it_counts_this_output():
    hits = "".join(f"src/a.py:{100 + 3 * n}:{line}" for n, line in enumerate(source()))
    sent = Run().add(hits, "grep -rn value src")
    assert "(filtered 58 lines: 3-60 of this output)" in sent
    assert "repeat this call" in sent


@pytest.mark.parametrize("command", ["./deploy.sh", "git push origin main", "npm install", "cat a.py && rm a.py"])
def test_a_command_that_changes_things_is_never_to_be_repeated(command, tmp_path):
    run = Run(originals=Originals(tmp_path / "originals"))
    note = NOTE.search(run.add(text(), command))[0]
    path = Path(re.search(r"read them in (\S+),", note)[1])
    assert "repeat" not in note.replace(str(path), "")
    assert path.read_text() == text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    assert run.add(text() + "more\n", f"cat {path}") == text() + "more\n"
    path.unlink()
    run.send()
    assert path.read_text() == text()

    remote = Run()
    assert remote.add(text(), command) == text()
    assert remote.outcomes == ["no_way_back"]


def test_nothing_is_left_out_when_its_file_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    run = Run(originals=Originals(tmp_path / "file" / "originals"))
    assert run.add(text(), "./deploy.sh") == text()
    assert run.outcomes == ["store_error"]


def test_an_output_keeps_its_bytes_when_its_file_cannot_be_touched(tmp_path, monkeypatch):
    run = Run(originals=Originals(tmp_path))
    pruned = run.add(text(), "./deploy.sh")
    monkeypatch.setattr(os, "utime", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert run.send() == [pruned] != [text()]


def test_old_files_of_originals_expire_and_others_stay(tmp_path):
    originals = Originals(tmp_path)
    for name in "abc":
        originals.save(name * 2**19)
    (tmp_path / "notes.txt").touch()
    originals.expire(max_days=1, max_mb=1)
    assert len(list(tmp_path.glob("*.txt"))) == 3
    originals.expire(max_days=-1, max_mb=1)
    assert [path.name for path in tmp_path.glob("*.txt")] == ["notes.txt"]


@TIMINGS
@pytest.mark.parametrize("turns_between", [1, 30])
@pytest.mark.parametrize(
    ("output", "call"),
    [
        (text(), {"command": "cat a.py"}),
        ("".join(source()[2:110]), {"command": "sed -n 3,110p ./a.py"}),
        (numbered(source(count=170)[61:], 62), {"tool": "Read", "file_path": "/repo/a.py", "offset": 62}),
        ("".join(f"a.py:{n}:{line}" for n, line in enumerate(source(), 1)), {"command": "grep -Hn value a.py"}),
    ],
    ids=range(4),
)
def test_any_later_call_that_asks_for_hidden_lines_gets_them_whole(timing, turns_between, output, call):
    run = Run(timing=timing)
    run.add(text(), "cat a.py")
    for _ in range(turns_between):
        run.add()
    run.add(output, **call)
    run.add()
    assert run.send()[-2] == output
    assert (run.outcomes[0], run.outcomes[-2]) == ("pruned", "reread")


@pytest.mark.parametrize(("between", "outcome"), [("ls", "reread"), ("sed -i s/a/b/ a.py", "pruned")])
def test_a_test_that_is_run_again_much_later_comes_whole_unless_something_has_changed(between, outcome):
    run = Run()
    run.add(text("a"), "pytest")
    for _ in range(9):
        run.add(command=between)
    run.add(text("b"), "pytest")
    assert run.outcomes[-1] == outcome


@pytest.mark.parametrize("command", ["tail -120 a.py", "sed -n 200,259p a.py; sed -n 300,359p b.py"])
def test_a_view_of_unknown_lines_says_that_its_ranges_are_not_the_files(command):
    assert "this output's lines, not a file's" in NOTE.search(Run().add(text(), command))[0]


def test_a_wide_search_keeps_the_hidden_lines_that_it_finds():
    run = Run()
    run.add(text(), "cat a.py")
    hits = [f"b.py:{n}:{line}" for n, line in enumerate(source("b"), 1)]
    hits.insert(30, hidden := f"a.py:31:{source()[30]}")
    sent = run.add("".join(hits), "grep -rn factor .")
    assert hidden in sent
    assert hits[31] not in sent


def test_another_part_of_the_same_file_is_pruned():
    run, lines = Run(), source(count=240, kept=[0, 130])
    run.add("".join(lines[:120]), "sed -n 1,120p a.py")
    assert "(filtered 109 lines: 132-240)" in run.add("".join(lines[120:]), "sed -n 121,240p a.py")


def keep_all(step):
    count = len(split_lines(step.output))
    return Pruned(step.output, list(range(1, count + 1)), [1.0] * count)


def test_a_repeat_says_where_the_model_has_it_even_if_the_lines_have_moved():
    run, lines = Run(choose=keep_all), source()
    run.add(numbered(lines), tool="Read", file_path="a.py")
    edited = numbered([*lines[:50], "one = 1\n", "two = 2\n", *lines[51:]])
    assert run.add(edited, tool="Read", file_path="a.py") == (
        "(repeated 50 lines: 1-50, the same as 1-50 of `Read a.py` above)\n    51\tone = 1\n    52\ttwo = 2\n"
        "(repeated 69 lines: 53-121, the same as 52-120 of `Read a.py` above)\n"
    )


def test_a_file_that_the_agent_wrote_is_a_repeat_until_that_call_is_cleared():
    run = Run(choose=keep_all)
    run.add(tool="Write", file_path="a.py", content=text())
    sent = run.add(numbered(source()), tool="Read", file_path="a.py")
    assert sent == numbered(source()[:1]) + "(repeated 119 lines: 2-120, the same as 2-120 of `Write a.py` above)\n"
    run.add()
    run.messages[1]["tool_calls"][0]["function"]["arguments"] = "{}"
    assert run.send()[1] == numbered(source())


def test_only_what_the_model_really_has_counts_as_a_repeat():
    run, kept = Run(), range(40)
    run.add(text(kept=kept), "cat a.py")
    run.choose = keep_all
    sent = run.add(text(kept=kept) + text("b", 200), "./build.sh")
    assert "(repeated " in sent
    assert "".join(source(kept=kept)[40:]) in sent


def test_a_repeat_comes_back_when_its_source_leaves_the_prompt():
    run, again = Run(choose=keep_all), text() + "new = 1\n"
    run.add(text(), "cat a.py")
    assert "(repeated " in run.add(again, "cat b.py")
    run.add()
    run.messages[2]["content"] = "[Old tool result content cleared]"
    assert run.send()[1] == again


def test_a_repeated_error_stays():
    run, log = Run(choose=keep_all), text("a", 60) + "src/a.c:3:1: error: expected ';'\n" + text("b", 60)
    run.add(log, "make")
    sent = run.add(log, "make all")
    assert "(repeated " in sent
    assert "src/a.c:3:1: error: expected ';'\n" in sent


def test_instructions_stay_whole_even_when_they_repeat():
    run = Run()
    assert [run.add(text(), command) for command in ("cat AGENTS.md", "head -200 AGENTS.md")] == [text()] * 2


def compact_the_opening(messages):
    messages[0]["content"] = "A summary of the run so far."


def drop_the_first_turn(messages):
    messages[:3] = [{"role": "user", "content": "A summary of the run so far."}]


def clear_the_arguments(messages):
    for message in messages[:-2]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = "{}"


def change_the_system_prompt(messages):
    messages.insert(0, {"role": "system", "content": "It is a new day."})


def rewind(messages):
    del messages[5:]


def rewind_and_ask_again(messages):
    messages[5:] = [{"role": "user", "content": "Try another way."}]


@TIMINGS
@pytest.mark.parametrize(
    "change",
    [
        compact_the_opening,
        drop_the_first_turn,
        clear_the_arguments,
        change_the_system_prompt,
        rewind,
        rewind_and_ask_again,
    ],
)
def test_an_output_keeps_its_bytes_when_the_agent_changes_its_history(timing, change):
    run = Run(timing=timing)
    for output in ("ok", text(), "ok", "ok"):
        run.add(output)
    pruned = run.send()[1]
    assert "(filtered " in pruned
    change(run.messages)
    assert pruned in run.send()
    for _ in range(2):
        run.add(said="Something else.", call_id=f"new_{len(run.messages)}")
        assert pruned in run.send()


@pytest.mark.parametrize("at_once", [False, True])
def test_a_second_run_of_the_task_is_decided_against_its_own_reply(at_once):
    first = Run(timing="next_turn")
    second = Run(first.memory, timing="next_turn") if at_once else None
    first.add(text())
    if second:
        assert second.add(text()) == text()
    first.add(said="Look at a_30 now")
    if not second:
        second = Run(first.memory, timing="next_turn")
        assert second.add(text()) == text()
    second.add(said="Look at a_90 now")
    for _ in range(2):
        for run, own, other in ((first, "a_30 =", "a_90 ="), (second, "a_90 =", "a_30 =")):
            assert own in run.send()[0]
            assert other not in run.send()[0]
            run.add()


def test_a_run_with_another_history_does_not_inherit_a_decision():
    first = Run()
    second = Run(first.memory, task="Explain it.", choose=keep_all)
    assert [first.add(text()) == text(), second.add(text()) == text()] == [False, True]
    for run in (first, second):
        run.add()
    assert [first.outcomes[0], second.outcomes[0]] == ["pruned", "kept"]


def test_a_run_that_began_elsewhere_keeps_its_history():
    run = Run()
    run.add(text("a"), send=False)
    run.add(text("b"), send=False)
    run.add(text("c"))
    assert run.outcomes == ["unseen", "unseen", "pruned"]


@pytest.mark.parametrize(
    ("model", "timing", "outcome"),
    [("gpt-test", "auto", "pruned"), ("gpt-test", "arrival", "late"), ("claude-opus-5-5", "auto", "late")],
)
def test_an_output_that_is_scored_too_late_is_pruned_a_turn_later_only_where_history_may_change(model, timing, outcome):
    run = Run(model=model, timing=timing, choose=lambda step: Pruned.whole(step.output, "late"))
    assert run.add(text()) == text()
    run.choose = PRUNER.prune
    assert run.send() == [text()]
    run.add()
    assert run.outcomes[0] == outcome


def test_the_next_part_of_a_file_has_the_hidden_lines_that_it_overlaps_and_is_pruned_further_on():
    run, lines = Run(), source(count=300, kept=(0, 299))
    lines[119] = "}\n"
    assert "a_110" not in run.add("".join(lines[:120]), "sed -n 1,120p a.py")
    sent = run.add("".join(lines[100:]), "sed -n 101,300p a.py")
    assert sent.startswith("".join(lines[100:120]) + "(filtered 179 lines: 121-299)")


def with_chances(needed, quoted):
    """The first line is surely needed, and the second half of the output has these chances."""

    def choose(step):
        first = [1.0] + [0.0] * 59
        return Pruned("", [], [], chances=first + [needed] * 60, quote_chances=[0.0] * 60 + [quoted] * 60)

    return choose


@pytest.mark.parametrize(
    ("needed", "quoted", "gain", "last_hidden"),
    [
        (0.1, 0, {}, "120"),
        (0.5, 0, {}, "60"),
        (0.5, 0, {"line_tokens": 5}, "120"),
        (0, 0.1, {}, "60"),
        (0, 0.1, {"quote_weight": 0, "reread_chance": 0}, "120"),
        (0, 0.1, {"quote_weight": 0, "reread_chance": 0.5}, "60"),
    ],
)
def test_lines_are_left_out_only_if_that_is_expected_to_pay(needed, quoted, gain, last_hidden):
    sent = Run(choose=with_chances(needed, quoted), gain=GainSettings(**gain)).add(text())
    assert [(gap[2], gap[3]) for gap in GAP.finditer(sent)] == [("2", last_hidden)]


def test_a_longer_prompt_makes_a_reread_dearer_and_so_keeps_more():
    choose, gain = with_chances(0, 0.1), GainSettings(quote_weight=0, reread_chance=0.01)
    short, long = (Run(task="Fix it. " * times, choose=choose, gain=gain).add(text()) for times in (1, 500_000))
    assert "a_119" in long and "a_119" not in short


def test_a_line_that_the_model_has_elsewhere_risks_no_reread():
    run = Run(choose=lambda step: Pruned.whole(step.output, "kept"))
    run.add("".join(reversed(source())))
    run.choose = with_chances(0, 0.1)
    assert [gap[3] for gap in GAP.finditer(run.add(text()))] == ["120"]


@pytest.mark.parametrize(("command", "is_marked"), [("cat a.py", True), ("cat SKILL.md", False)])
def test_a_short_output_loses_only_what_the_model_already_has(command, is_marked):
    run, short = Run(), text(count=30)
    assert run.add(short, "head -30 a.py") == short
    sent = run.add(short, command)
    assert ("(repeated " in sent) == is_marked and "filtered" not in sent
    assert run.add() and run.send()[:2] == [short, sent]


def test_a_failure_on_one_output_leaves_the_others_as_they_were():
    run = Run()
    first = run.add(text("a"))
    run.choose = lambda step: Pruned("", None, [])
    assert run.add(text("b")) == text("b")
    assert (run.send()[0], run.outcomes) == (first, ["pruned", "error"])


def test_pruned_text_is_not_pruned_again():
    once = Run().add(text(count=400, kept=range(100)))
    run = Run(choose=lambda step: pytest.fail("it was scored"))
    assert run.add(once) == once


@settings(max_examples=40)
@given(seed=st.integers(), timing=st.sampled_from(["auto", "next_turn"]))
def test_markers_account_for_every_line_and_bytes_never_change(seed, timing):
    chance, run, had = random.Random(seed), Run(timing=timing), []
    files = {name: source(name, 200, chance.sample(range(200), chance.randrange(200))) for name in "ab"}
    views = []
    for _ in range(6):
        name, first = chance.choice("ab"), chance.randrange(1, 100)
        views.append((name, first, first + 100))
        run.add("".join(files[name][first - 1 : first + 100]), f"sed -n {first},{first + 100}p {name}.py")
        sent = run.send()
        assert sent[: len(had)] == had
        had = sent[: -1 if timing == "next_turn" else None]
    shown = set()
    for (name, first, last), output in zip(views, sent, strict=True):
        lines, restored = files[name], []
        for line in split_lines(NOTE.sub("", output)):
            marker = re.match(r"\((filtered|repeated) (\d+) lines: (\d+)-(\d+)", line)
            part = lines[int(marker[3]) - 1 : int(marker[4])] if marker else [line]
            assert not marker or len(part) == int(marker[2])
            assert not marker or marker[1] == "filtered" or shown.issuperset(part)
            restored += part
        assert restored == lines[first - 1 : last]
        assert len(output) <= len("".join(restored))
        assert ("(filtered " in output) == bool(NOTE.search(output))
        shown.update(split_lines(output))
