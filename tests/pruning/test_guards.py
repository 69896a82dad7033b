"""The guards hold against a head that drops every line."""

import json
import time
from dataclasses import replace
from pathlib import Path

import pytest

from pruning.written_outputs import CONTEXT, ERRORS, STATE
from raypruner.logs.step import Call, Message, Step
from raypruner.logs.views import file_line_numbers
from raypruner.pruning.decision import choose_lines
from raypruner.pruning.guards import GuardConfig, protected, reason_to_skip, required_lines
from raypruner.text.diagnostics import Origin
from raypruner.text.lines import plain, split_lines
from raypruner.text.markers import render
from raypruner.text.state import conflict_lines

HERE = Path(__file__).parent
CASES = [json.loads(line) for line in (HERE / "cases.jsonl").read_text().splitlines()]
NOISE = "".join(f"step {n} of the work went as it was meant to\n" for n in range(80))


def made(tool, output=NOISE, request="Fix it.", history=(), **arguments):
    return Step((Message("user", request), *history), "", Call(tool, arguments), output)


def ran(command, output=NOISE, **fields):
    return made("Bash", output, command=command, **fields)


def script(text, output=NOISE):
    return made("exec", output, input=text)


def pruned(step, **guards):
    """The head keeps only the lines that say `wanted`."""
    config, lines = GuardConfig(**guards), split_lines(step.output)
    if reason_to_skip(step, config):
        return step.output
    return render(lines, choose_lines(lines, [float("wanted" in line) for line in lines], 0.5, config, step))


@pytest.mark.parametrize("has_reply", [False, True])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reported_faults(case, has_reply):
    step = Step.from_dict(case)
    result = pruned(step if has_reply else replace(step, reply=None))
    assert result == step.output if case.get("must_stay_whole") else all(text in result for text in case["must_keep"])


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case["kind"] not in ("lists", "source files") and case["name"] != "kubectl-yaml"],
    ids=lambda case: case["name"],
)
def test_reported_faults_do_not_rest_on_being_short(case):
    step = Step.from_dict(case)
    result = pruned(step, min_chars=0)
    assert result == step.output if case.get("must_stay_whole") else all(text in result for text in case["must_keep"])


# Each file holds a tool's real output. The command is followed by what must stay, and then by what must go.
REAL = {
    "cargo-build-colour": (
        "cargo build",
        ["src/lib.rs:2:21", "src/lib.rs:3:21", "src/lib.rs:4:42", "found `&str`", "E0382]"],
        ["HashMap"],
    ),
    "cargo-test": (
        "cargo test",
        [
            "adds_tax ... FAILED",
            "left: 118",
            "right: 119",
            "InvalidDigit",
            "ledger::cents",
            "./src/lib.rs:6:34",
            "2 failed",
        ],
        ["/rustc/", "handles_error_input"],
    ),
    "eslint-colour": (
        "npm run check",
        ["lib/cart.js", "lib/order.js", "'fetchRow' is not", "eqeqeq", "6 problems"],
        ["'spare'"],
    ),
    "gcc": ("make", ["cart.c:4:14: error", "cart.c:8:18", "cart.c:8:26", "n + missing_rate"], ["unused variable"]),
    "gcc-colour": ("make", ["cart.c:4:14: error", "cart.c:8:18", "cart.c:8:26"], ["unused variable"]),
    "gxx-template": ("make", ["sort.cpp:6:18", "no match for"], ["candidate"]),
    "ld": ("make", ["in function `total'", "`tax_rate'", "`round_cents'"], []),
    "git-merge": (
        "git merge vat; git status; git diff",
        ["CONFLICT", "unmerged paths", "both modified", "vat = 7", "vat = 19"],
        [],
    ),
    "git-merge-german": ("git status", ["Sie haben nicht", "von beiden geändert"], []),
    "go-build": (
        "go build ./...",
        ["cart.go:4:2", "cart.go:5:16", "have (int, int)", "want (int)", "cart.go:7:33"],
        [],
    ),
    "go-test": (
        "go test -v ./...",
        ["got: 118", "want: 119", "FAIL: TestRate", "index out of range", "tax.Rate(", "tax/tax.go:4", "tax_test.go:9"],
        ["testing.go", "PASS: TestErrorInput"],
    ),
    "java": ("java Importer", ["row 7", "Importer.java:4", '"12,50"', "Importer.java:2"], ["Integer.java"]),
    "javac": ("javac Billing.java", ["Billing.java:2", "symbol:   class Money", "Billing.java:3"], []),
    "javac-chinese": ("javac Billing.java", ["Billing.java:2", "类 Money", "Billing.java:3"], []),
    "jest-colour": (
        "npm test",
        [
            '"gross": 119',
            '"gross": 118',
            'Expected: "SUMMER"',
            'Received: "SPRING"',
            "a.test.js:2:60",
            "a.test.js:3:51",
            "2 failed",
        ],
        ["✓"],
    ),
    "mocha": ("npm test", ["applies tax:", "gross: 118", "gross: 119", "m.cjs:2:88", "1 failing"], ["node:internal"]),
    "node": ("node cart.js", ["cart.items.length", "TypeError", "cart.js:1:42", "cart.js:2:30"], ["node:internal"]),
    "node-test": ("node --test", ["not ok 2", "gross: 118", "gross: 119", "n.mjs:3:36", "# fail 1"], ["node:internal"]),
    "node-test-spec": ("node --test", ["✖ applies tax", "gross: 118", "gross: 119", "n.mjs:3:36"], ["node:internal"]),
    "pytest-colour": (
        "pytest",
        [
            "{'gross': 118} != {'gross': 119}",
            "test_cart.py:15",
            "test_cart.py:19",
            "test_cart.py:6",
            "Expecting property",
            "2 failed",
        ],
        ["Decode a JSON", "PASSED"],
    ),
    "unittest": (
        "python check.py",
        [
            "ERROR: test_load",
            'test_cart.py", line 6',
            "json.loads(text)",
            "JSONDecodeError",
            "+ ['tea', 'rice']",
            "Ran 2",
        ],
        ["raw_decode"],
    ),
    "ruff": ("ruff check", ["F401", "test_cart.py:2:8"], []),
    "asan": ("./san", ["san.c:4:61", "use-after-free", "freed by thread", "in drop", "in make"], ["redzone"]),
    "cargo-test-kinds": (
        "cargo test",
        ["did not panic", '"empty cart"', "no rate for DE", "sixth: 42", "src/lib.rs:12:24", "right: 119"],
        ["/rustc/"],
    ),
    "dotnet-build": ("dotnet build", ["Program.cs(1,50)", "Program.cs(1,80)", "2 Error(s)"], ["CS0168"]),
    "dotnet-build-de": ("dotnet build", ["Program.cs(1,50)", "Program.cs(1,80)"], []),
    "dotnet-run": ("dotnet run", ["row 7", "'12,50'", "P.Parse", "P.Main"], ["System.Int32.Parse"]),
    "git-rebase-fr": ("git status", ["en train de rebaser", "a.txt", "b.txt"], ["désindexer"]),
    "go-deadlock": ("go run .", ["deadlock", "main.wait", "main.go:2", "main.go:3"], []),
    "go-json": ("go test -json", ["Gross: 119", "Gross: 118", "line c 118", '"118\\n"', '"119\\n"'], ["=== RUN"]),
    "maven-pom": ("mvn compile", ["b:rates:jar is missing", "pom.xml"], []),
    "minitest": ("ruby cart_test.rb", ["gross: 119", "gross: 118", "divided by 0", "<ArgumentError>"], ["--seed"]),
    "py-group": ("python run.py", ["line 5, in <module>", "import stopped", "KeyError: 'cents'"], []),
    "ruby-error": ("ruby e.rb", ["'lenght'", "Did you mean?", "e.rb:4"], []),
    "ruff-grouped": ("ruff check", ["ty.py:", "1:1 I001", "1:8 F401"], []),
    "tsc-next": ("npx tsc", ["app/(shop)/[id]/page.tsx:1:7"], []),
    "vitest": ("npx vitest run", ['"bob"', '"ann"', "gross 118", "v.spec.mjs:7:5", "after the end"], ["node:internal"]),
    "tsc": ("npx tsc", ["t.ts(3,14)", "Type 'string' is not", "t.ts(4,30)"], []),
    "tsc-colour": ("npx tsc", ["t.ts:3:14", "Type 'string' is not", "t.ts:4:30"], []),
}


PREFIXES = {
    "read": "{n:6}\t",
    "opencode": "{n}: ",
    "actions": "{n}→test\tRun tests\t2026-11-03T02:17:10.1234567Z ",
    "turbo": "@shop/web:test:unit: ",
    "pnpm": "packages/web build: ",
    "concurrently": "[0] ",
    "jenkins": "[2026-11-03T02:17:10.123Z] ",
    "compose": "api  | ",
    "journal": "Nov 03 02:17:09 host shop[412]: ",
    "hook": "remote: ",
}


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_before_each_line_hides_no_error_or_state(prefix):
    for path in sorted((HERE / "outputs").iterdir()):
        lines = [f"{plain(line)}\n" for line in split_lines(path.read_text())]
        dressed = [PREFIXES[prefix].format(n=n) + line for n, line in enumerate(lines, 1)]
        bare, found = (required_lines(one, Origin.PROGRAM, GuardConfig()) for one in (lines, dressed))
        # Conflicts are looked for in files and diffs, to which no runner adds a prefix.
        assert bare ^ found <= conflict_lines(lines), path.name


def test_the_errors_of_a_log_stay_when_it_is_read_as_a_file():
    lines = split_lines(f"{NOISE}./cart.go:4:2: declared and not used: spare\n{NOISE}")
    numbered = "".join(f"{n:6}\t{line}" for n, line in enumerate(lines, 1))
    assert "spare" in pruned(made("Read", numbered, file_path="/tmp/build.log"))


def test_an_exception_that_passing_tests_log_keeps_its_place_alone():
    trace = "error: item 3 failed\n      at rate (/repo/tax.ts:4:9)\n      at total (/repo/cart.ts:12:20)\n"
    passed, failed = (pruned(ran("bun test", f"bun test v1.3\n{trace}\n{NOISE} {n} fail\n")) for n in (0, 1))
    assert "tax.ts:4:9" in passed and "cart.ts" not in passed and "cart.ts" in failed


@pytest.mark.parametrize("dress", ["plain", "crlf", "chained", "log"])
@pytest.mark.parametrize("name", REAL)
def test_real_errors_stay_and_their_noise_goes(name, dress):
    command, needed, noise = REAL[name]
    output = NOISE + (HERE / "outputs" / f"{name}.txt").read_text() + "\n" + NOISE
    command = {"chained": f"cat src/cart.ts && {command}", "log": "cat /tmp/build.log"}.get(dress, command)
    result = pruned(ran(command, output.replace("\n", "\r\n") if dress == "crlf" else output))
    result = "\n".join(map(plain, split_lines(result)))
    assert [text for text in needed if text not in result] == []
    assert [text for text in [*noise, "step 40 "] if text in result] == []


@pytest.mark.parametrize(
    ("command", "marked"), [*ERRORS.items(), *STATE.items(), *CONTEXT.items()], ids=lambda text: text[:24]
)
def test_written_outputs(command, marked):
    lines = split_lines(marked)
    output = "".join(line[1:] if line[0] in "!~" else line for line in lines)
    result = split_lines(pruned(ran(command, f"{NOISE}\n{output}\n{NOISE}")))
    assert [line for line in lines if line[0] == "!" and line[1:] not in result] == []
    assert [line for line in lines if line[0] == "~" and line[1:] in result] == []


def test_a_failure_in_an_unknown_form_keeps_its_last_lines():
    def result(status, last):
        return pruned(ran("./check", f"Exit code {status}\n{NOISE}{last}\n{NOISE[:200]}"))

    assert "rate 7 is too low" in result(1, "rate 7 is too low")
    assert "rate 7 is too low" not in result(0, "rate 7 is too low")
    assert "step 70 " not in result(1, "cart.c:4:14: error: no rate")


def test_every_one_of_a_thousand_errors_stays():
    errors = [f"pkg/file{n}.go:{n}:2: declared and not used: spare\n" for n in range(1000)]
    assert set(errors) <= set(
        split_lines(pruned(ran("go build", "".join(f"{line}\n{NOISE[:200]}\n" for line in errors))))
    )


def test_a_difference_deep_in_a_long_comparison_stays():
    same = "".join(f'        "field{n}": {n},\n' for n in range(300))
    changed = '    -   "gross": 119,\n    +   "gross": 118,\n'
    output = f"  ● applies tax\n\n    - Expected\n    + Received\n\n{same}{changed}{same}"
    result = pruned(ran("npx jest", output))
    assert '"gross": 119' in result and '"gross": 118' in result and "field200" not in result


def test_rows_with_a_rare_status_stay_under_their_header():
    rows = "".join(f"{1000 + n}  customer-{n:<4}  {'stuck  ' if n % 97 == 5 else 'shipped'}  {n}\n" for n in range(300))
    result = pruned(ran("sqlite3 a.db 'select * from orders'", f"id    customer       status   cents\n{rows}"))
    assert result.startswith("id  ") and result.count("stuck") == 4 and "shipped" not in result


@pytest.mark.parametrize(
    ("guard", "command", "outputs"),
    [("state_lines", "git status -sb", STATE), ("data_context", "cat orders.csv", CONTEXT)],
)
def test_a_guard_can_be_turned_off(guard, command, outputs):
    step = ran(command, f"{NOISE}\n{outputs[command].replace('!', '')}")
    assert len(pruned(step, **{guard: False})) < len(pruned(step))


@pytest.mark.parametrize(
    "block",
    [
        f"<system-reminder>\nContents of CLAUDE.md:\n\n{NOISE[:900]}\n</system-reminder>\n",
        f"the last line<system-reminder>\n{NOISE[:900]}</system-reminder>\n",
        f"<system-reminder>\n<system-reminder>\nx\n</system-reminder>\n{NOISE[:900]}\n</system-reminder>\n",
        "<system-reminder>This memory is 40 days old.</system-reminder>\n",
        f"Thank you for your work on this issue. Please follow these steps.\n{NOISE[:900]}\n<diff>\n",
        "Process running with session ID 22173\n",
        "the start of one line…4951 tokens truncated…the end of another\n",
        "(Showing lines 4-8 of 120. Use offset=9 to continue.)\n",
    ],
)
def test_what_the_harness_says_stays(block):
    result = pruned(made("Read", NOISE + block + NOISE, file_path="/repo/cart.py"), error_lines=False)
    assert block in result and "step 40 " not in result


@pytest.mark.parametrize(
    "status", ["Process exited with code 2", "Exit code 2", "Exit Code: 2", "[Command finished with exit code 2]"]
)
def test_the_exit_status_of_a_view_stays(status):
    assert status in pruned(ran("cat cart.go", f"{NOISE}{status}\n{NOISE}"))


def test_source_that_names_the_reminder_tag_is_still_pruned():
    assert "step 40 " not in pruned(ran("cat tags.go", f'\topen := "<system-reminder>" + name\n{NOISE}'))


def polled(command):
    start = Message("assistant", "", (Call("exec_command", {"cmd": command}, "one"),))
    running = Message("tool", "Chunk ID: 1\nProcess running with session ID 71\nOutput:\n", call_id="one")
    return made("write_stdin", history=(start, running), session_id=71, chars="")


def read_back(command, path):
    saving = Message("assistant", "", (Call("Bash", {"command": command}),))
    return made("Read", history=(saving,), file_path=path)


NEVER_PRUNED = {
    "person": [
        made("AskUserQuestion"),
        made("question"),
        made("request_user_input"),
        made("ask_user"),
        made("Edit", f"The file a.py has been updated.  The user modified your proposed changes.\n{NOISE}"),
        ran("./deploy.sh", f"The user doesn't want to proceed with this tool use. The user said:\n{NOISE}"),
        made(
            "edit", f"Error: The user rejected permission to use this specific tool call with this feedback:\n{NOISE}"
        ),
    ],
    "instructions": [
        made("Skill"),
        made("activate_skill"),
        made("read", filePath="/repo/GEMINI.md"),
        made("Read", file_path="C:\\repo\\.claude\\skills\\release\\reference.md"),
        made("read_file", file_path=".cursor/rules/style.mdc"),
        made("read_many_files", paths=["a.py", ".cursorrules"]),
        made("str_replace_editor", command="view", path="/repo/.openhands/microagents/repo.md"),
        ran("git show main:CONTRIBUTING.md"),
        ran("cat .github/instructions/go.instructions.md"),
        ran("cd .agents/skills/release && cat steps.md"),
        ran("for f in skills/*/SKILL.md; do cat $f; done"),
        ran("find . -name SKILL.md -exec cat {} +"),
        ran("cat .cursor/rules/*"),
        ran("type docs\\CONVENTIONS.md"),
        ran("python3 - <<'EOF'\nprint(open('tools/SKILL.md').read())\nEOF"),
        ran("cat CLAUDE.local.md"),
        ran('SKILL=tools/release/SKILL.md; cat "$SKILL"'),
        ran('echo "$(cat tools/SKILL.md)"'),
        ran('while read -r line; do echo "$line"; done < GEMINI.md'),
        ran("grep -r '' .claude/skills/release"),
        ran("rg -A40 Release -g SKILL.md"),
        ran("grep -r --include=SKILL.md '' ."),
        ran("find .cursor/rules -type f -exec cat {} +"),
        ran("git diff main -- skills/release/SKILL.md README.md"),
        ran("cat .gemini/commands/release.toml"),
        ran("cat .github/agents/reviewer.md"),
        ran("cat .rules"),
        ran("rg -n tax src; sed -n '1,220p' ~/.codex/skills/yeet/SKILL.md; git status"),
        ran("./show-skill release", f"---\nname: release\ndescription: How to release\n---\n{NOISE}"),
        made("shell", command=["bash", "-lc", "cat SKILL.md"]),
        script('const r = await tools.exec_command({cmd:"ls; cat a/SKILL.md"}); text(r.output);'),
        script('for (const f of ["a/SKILL.md"]) text((await tools.exec_command({cmd:`cat ${f}`})).output);'),
    ],
    "plan": [
        made("ExitPlanMode"),
        made("todoread"),
        made("TaskList"),
        made("Read", file_path="/repo/docs/plans/redis.md"),
        ran("cat TODO"),
        ran("jq . prd.json"),
        ran("cat redis.md", f"## Task 1: Add the store\n{NOISE}"),
        ran("cat specs/001-pause/data-model.md"),
        ran("head -400 IMPLEMENTATION_PLAN.md"),
        ran("cat notes.md", f"- [ ] one\n- [x] two\n- [ ] three\n{NOISE}"),
        made("Read", f"1\t# Migration plan\n{NOISE}", file_path="/repo/redis.md"),
        ran("cat docs/pausing.md", request="Build what docs/pausing.md describes."),
    ],
    "report": [
        made("Agent"),
        made("task"),
        made("TaskOutput"),
        made("wait_agent"),
        ran("claude -p 'review the payments'"),
        made("Read", file_path="/tmp/claude/tasks/a2a389edb4fbfe65e.output"),
        polled("codex review --base main"),
        read_back("codex exec 'review it' -o /tmp/last.txt", "/tmp/last.txt"),
    ],
    "ticket": [
        ran("gh issue view 412 --comments"),
        ran("gh pr view 7 --json reviews | jq ."),
        ran("glab mr view 3"),
        ran("gh api repos/o/r/pulls/7/comments"),
        ran("jira issue view SHOP-88"),
        ran("cat tickets/SHOP-88.md"),
        ran("gh api graphql -f query='{ pullRequest { reviewThreads(first: 9) { body } } }'"),
        ran("curl -s https://tracker.example.org/rest/api/2/issue/SHOP-88"),
        polled("gh issue view 412"),
        ran("gh issue -R o/r view 412"),
        ran("gh pr list --json number,latestReviews"),
        read_back("gh issue view 412 --json body > $TMPDIR/412.json", "/tmp/412.json"),
    ],
    "fetched": [
        ran("raypruner fetch call_1 12-40"),
        made("Read", file_path="/home/dev/.claude/projects/a/tool-results/b1.txt"),
    ],
    "unknown_tool": [
        made("mcp__tracker__get_ticket"),
        made("WebFetch"),
        made("mcp__files__read_file", path="a.py"),
        made("run_it", command="cat a.py"),
        script("text(await tools.mcp__github__fetch_pr({number: 7}));"),
    ],
}


@pytest.mark.parametrize(
    ("reason", "step"), [(reason, step) for reason, steps in NEVER_PRUNED.items() for step in steps]
)
def test_what_is_never_pruned(reason, step):
    assert reason_to_skip(step, GuardConfig()) == reason
    assert protected(replace(step, output=step.output * 200), GuardConfig(prune_tools=("other",))) == reason


@pytest.mark.parametrize(
    "step",
    [
        made("Read", file_path="/repo/src/plan.ts"),
        made("Read", file_path="/repo/spec/cart_spec.rb"),
        made("Read", file_path="/repo/.claude/worktrees/one/docs/usage.md"),
        made("Grep", pattern="SKILL.md"),
        made("Read", file_path="/home/dev/tasks/shop/src/skills/loader.go"),
        ran("cat requirements.txt"),
        ran("cat README.md", request="Fix the link in README.md."),
        ran("cat docs/explanation.md"),
        ran("git add docs/plan.md && npm test"),
        ran("ls -R .claude/skills"),
        ran("gh pr diff 7"),
        ran("gh pr view 7 --json statusCheckRollup,reviewDecision,files"),
        ran("git diff main -- src/cart.go docs/issue-list.md"),
        ran("rg -n 'plan --mode' cmd"),
        ran("git commit -m \"$(cat <<'EOF'\nUpdate CLAUDE.md\nEOF\n)\""),
        made("Write", file_path="/repo/find.ts", content="// Find each CLAUDE.md\n"),
        read_back("gh issue view 412 > /tmp/412.txt", "/repo/cart.go"),
        polled("cargo test"),
        made("run_shell_command", command="make"),
        made("execute_bash", command="make"),
        made("open", path="a.py"),
        script('const r = await tools.exec_command({cmd:"cat a.py"}); text(r.output);'),
    ],
)
def test_ordinary_outputs_are_scored(step):
    assert reason_to_skip(step, GuardConfig()) is None


def test_a_setting_names_other_tools_to_prune_but_never_a_report():
    config = GuardConfig(prune_tools=("mcp__logs__*", "Agent"))
    reasons = [reason_to_skip(made(tool), config) for tool in ("mcp__logs__tail", "mcp__mail__read", "Agent")]
    assert reasons == [None, "unknown_tool", "report"]


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("x\n" * 10_000, None),
        ("x\n" * 10_001, "too_large"),
        ("\n" * 40_000, "too_large"),
        ("x" * 2_000_000, "too_large"),
    ],
    ids=["at the limit", "one line more", "blank lines", "one line"],
)
def test_outputs_past_the_limits_pass(output, reason):
    assert reason_to_skip(ran("make", output), GuardConfig()) == reason


def cpu_seconds(step):
    started = time.process_time()
    pruned(step, max_chars=10**8, max_lines=10**8)
    file_line_numbers(step)
    return time.process_time() - started


@pytest.mark.parametrize(
    "piece",
    [
        "\n",
        " ",
        "a.",
        "a:1",
        "_ ",
        "at (",
        "- a: 1\n",
        '{\n"id": 1,\n',
        "\x1b[",
        "Error: x\n",
        "<system-reminder>\n",
        "a,",
        "[a] ",
        " a.a ",
        "1 ",
    ],
)
def test_guards_take_linear_time(piece):
    def made_of(count):
        return ran("make", ((piece * 300)[:900] + "\n") * count + "wanted\n" + piece * 100 * count)

    assert cpu_seconds(made_of(16)) < 10 * cpu_seconds(made_of(4)) + 0.1


@pytest.mark.parametrize(
    "piece", ["'", '"\\', "$(", "a=b ", "cat a |", "<<E\n", "plan/", "sed -n 1p a;", "find -exec "]
)
def test_long_commands_take_linear_time(piece):
    assert cpu_seconds(ran("cat " + piece * 4000)) < 10 * cpu_seconds(ran("cat " + piece * 1000)) + 0.1
