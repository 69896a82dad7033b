"""What an agent gets: kept lines, markers and guards."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples import AWKWARD_OUTPUTS, listing, step
from raypruner.pruning.decision import choose_lines
from raypruner.pruning.guards import GuardConfig, reason_to_skip
from raypruner.text.diagnostics import Origin, error_lines
from raypruner.text.lines import split_lines
from raypruner.text.markers import render

FILLER = "an ordinary line that nobody needs to read again\n"


def prune(text, wanted, **guards):
    """With a head that likes only the lines holding one of the wanted strings."""
    lines = split_lines(text)
    scores = [0.9 if any(part in line for part in wanted) else 0.1 for line in lines]
    return render(lines, choose_lines(lines, scores, 0.5, GuardConfig(**guards)))


def test_lines_end_at_newline_and_nowhere_else():
    assert split_lines("a\r\nb\rc\x0cd\u2028e\n\nf") == ["a\r\n", "b\rc\x0cd\u2028e\n", "\n", "f"]
    assert split_lines("a\n") == ["a\n"]


def test_every_gap_has_its_count_and_range():
    text = FILLER * 2 + "wanted\r\n" + FILLER + "wanted too\n" + FILLER * 2 + "end"
    assert prune(text, ["wanted"]) == (
        "(filtered 2 lines: 1-2)\nwanted\r\n(filtered 1 lines: 4-4)\nwanted too\n(filtered 3 lines: 6-8)"
    )


def test_a_gap_shorter_than_its_marker_stays():
    assert prune("wanted\n\nx = 1\nwanted\n", ["wanted"]) == "wanted\n\nx = 1\nwanted\n"


def test_the_best_line_stays_when_none_passes():
    lines = [FILLER, "\n", "best\n", FILLER]
    assert choose_lines(lines, [0.1, 0.9, 0.3, 0.2], 0.5, GuardConfig()) == [False, True, True, False]


pieces = st.sampled_from(
    [FILLER, "@@ -1 +1 @@\n", "--- a\n", "+++ b\n", "+x\n", "ValueError: x\n", *AWKWARD_OUTPUTS.values()]
)


@given(st.lists(pieces | st.text(min_size=1), min_size=1, max_size=12).map("".join), st.randoms(), st.floats(0, 1))
def test_the_original_can_be_pieced_together_from_the_result(text, random, threshold):
    lines = split_lines(text)
    keep = choose_lines(lines, [random.random() for _ in lines], threshold, GuardConfig())
    result = render(lines, keep)
    assert any(keep)
    assert 0 < len(result) <= len(text)
    rebuilt = []
    for line in split_lines(result):
        if marker := re.fullmatch(r"\(filtered (\d+) lines: (\d+)-(\d+)\)\n?", line):
            count, first, last = map(int, marker.groups())
            assert (first, last) == (len(rebuilt) + 1, len(rebuilt) + count)
            assert len(line) < len("".join(lines[first - 1 : last]))
            rebuilt += lines[first - 1 : last]
        else:
            rebuilt.append(line)
    assert rebuilt == lines


@pytest.mark.parametrize(
    "line",
    [
        "<returncode>2</returncode>",
        "[Command finished with exit code 1]",
        "Exit code: 127",
        "Process exited with code 1",
        "Traceback (most recent call last):",
        "KeyError: 'name'",
        "AssertionError",
        "django.core.exceptions.ImproperlyConfigured: no settings",
        'Exception in thread "main" java.lang.NullPointerException',
        "Caused by: java.io.IOException: closed",
        "E       assert 1 == 2",
        "FAILED tests/test_a.py::test_b - assert False",
        "\x1b[31mFAILED\x1b[0m tests/test_a.py::test_b",
        "tests/test_a.py::test_b FAILED          [ 50%]",
        "FAIL: test_b (tests.Case)",
        "test_b (tests.Case) ... ERROR",
        "--- FAIL: TestParse (0.00s)",
        "________ test_b ________",
        "===== 2 failed, 10 passed in 0.51s =====",
        "Ran 12 tests in 0.003s",
        "OK (skipped=1)",
        "Tests run: 5, Failures: 1, Errors: 0, Skipped: 0",
        "error[E0308]: mismatched types",
        "main.c:3:5: error: expected ';'",
        "fatal: not a git repository",
        "bash: pyest: command not found",
        "make: *** [Makefile:2: all] Error 1",
        " 10%\r 90%\rOSError: disk full",
    ],
)
def test_error_lines_stay(line):
    text = f"wanted\n{FILLER}{line}{' ' * 30}\n{FILLER}"
    assert line in prune(text, ["wanted"])
    assert line not in prune(text, ["wanted"], error_lines=False)


def test_code_that_mentions_errors_is_not_an_error():
    code = ["    except ValueError:", "        raise KeyError(name)", "class ParseError(Exception):", "    error: str"]
    assert error_lines([*code, "    ValueError", "tests/test_a.py::test_b PASSED"], Origin.MIXED) == set()


DIFF = f"""\
diff --git a/first.py b/first.py
index 1111111..2222222 100644
--- a/first.py
+++ b/first.py
@@ -1,2 +1,2 @@ def untouched_function():
-{FILLER}+{FILLER}diff --git a/second.sql b/second.sql
index 3333333..4444444 100644
--- a/second.sql
+++ b/second.sql
@@ -1,2 +1,2 @@ first hunk of the second file
--- a removed SQL comment
+{FILLER}@@ -20,3 +20,3 @@ second hunk of the second file
 {FILLER}+wanted
 {FILLER}"""


@pytest.mark.parametrize(
    "dress", [str, lambda text: text.replace("\n", "\r\n"), lambda text: re.sub("(?m)^(?=.)", "\x1b[1m", text)]
)
def test_a_kept_hunk_line_keeps_its_own_headers_and_no_others(dress):
    lines = split_lines(dress(DIFF))
    keep = choose_lines(lines, [float("wanted" in line) for line in lines], 0.5, GuardConfig())
    assert [number for number, kept in enumerate(keep, 1) if kept] == [8, 9, 10, 11, 15, 17]


def test_text_after_a_diff_keeps_no_headers():
    assert "@@" not in prune(DIFF + "</output>\n", ["</output>"])


def test_one_line_json_stays_whole_inside_a_wrapper():
    document = json.dumps([{"id": n} for n in range(100)])
    text = f"<returncode>0</returncode>\n<output>\n{document}\n</output>"
    assert document in prune(text, [])
    assert document not in prune(text, ["returncode"], json=False)


@given(st.randoms())
def test_pruned_json_never_parses(random):
    text = json.dumps([{"id": n, "name": f"the record with the number {n}"} for n in range(8)], indent=1)
    lines = split_lines(text)
    result = render(lines, choose_lines(lines, [random.random() for _ in lines], 0.5, GuardConfig()))
    if result != text:
        with pytest.raises(json.JSONDecodeError):
            json.loads(result)


@pytest.mark.parametrize(
    ("changes", "guards", "reason"),
    [
        ({}, {}, None),
        ({"output": "x\n" * 1249}, {}, "short"),
        ({"output": "x\n" * 1250}, {}, None),
        ({"output": ""}, {"min_chars": 0}, "short"),
        ({"output": json.dumps(listing(100)) + "\n"}, {}, "one_line"),
        ({"command": "cat ./docs/AGENTS.md | head"}, {}, "exempt_path"),
        ({"command": 'type "C:\\work\\CLAUDE.md"'}, {}, "exempt_path"),
        ({"command": "cat NOT_AGENTS.md"}, {}, None),
        ({"command": "cat /repo/plans/next.md"}, {"exempt_paths": ("plans/*.md",)}, "exempt_path"),
        ({}, {"exempt_tools": ("ba*",)}, "exempt_tool"),
    ],
)
def test_outputs_that_pass_through(changes, guards, reason):
    assert reason_to_skip(step(**{"output": listing(100), **changes}), GuardConfig(**guards)) == reason
