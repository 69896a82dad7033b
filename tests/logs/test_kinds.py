"""A call tells its kind of output, its effect, and the file's own line numbers."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raypruner.logs.kinds import KINDS, kind_of, only_reads, safe_to_repeat
from raypruner.logs.step import Call, Step
from raypruner.logs.views import file_line_numbers, viewed_files
from raypruner.text.lines import split_lines

CODEX = "Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code 0\nOriginal token count: 9\nOutput:\n"
SCRIPT = "Script completed\nWall time 0.1 seconds\nOutput:\n\n"


def bash(command):
    return Call("Bash", {"command": command})


def script(command, printed="r.output"):
    return Call("exec", {"input": f'const r = await tools.exec_command({{cmd:"{command}"}}); text({printed});'})


def step(call, output="text\n"):
    return Step((), "", call, output)


@pytest.mark.parametrize(
    ("call", "kind", "files"),
    [
        (Call("Read", {"file_path": "a.py"}), "file", ["a.py"]),
        (Call("read", {"filePath": "a.py"}), "file", ["a.py"]),
        (Call("file_editor", {"command": "view", "path": "a.py"}), "file", ["a.py"]),
        (
            bash("cd src && nl -ba 'a b.py' | sed -n '1,9p'; echo ---; head -n 5 c.py 2>/dev/null"),
            "file",
            ["a b.py", "c.py"],
        ),
        (bash("git -C repo show main:src/a.rs"), "file", ["src/a.rs"]),
        (bash("python3 -c \"print(open('a.py').read())\""), "file", ["a.py"]),
        (bash("node - <<'EOF'\nconsole.log(fs.readFileSync('a.js', 'utf8'))\nEOF"), "file", ["a.js"]),
        (Call("shell", {"command": ["bash", "-lc", "cat a.py"]}), "file", ["a.py"]),
        (script("sed -n '1,9p' a.go"), "file", ["a.go"]),
        (bash("git show HEAD~1 --format=%h:%s"), "diff", []),
        (bash("find . -name '*.py' | xargs grep -n 'cat a; make'"), "search", []),
        (bash("rg --files"), "listing", []),
        (bash("cat a.py; FOO=1 timeout 9 cargo test | tail -5"), "run", ["a.py"]),
        (bash("cat > a.py <<EOF\nls\nEOF"), "edit", []),
        (Call("write_stdin", {"session_id": 1}), "run", []),
        (Call("mcp__files__read", {"path": "a.py"}), "other", []),
    ],
)
def test_kinds_and_viewed_files(call, kind, files):
    assert (kind_of(step(call)), viewed_files(step(call))) == (kind, files)


READS = [
    "cat a.py 2>&1 | head",
    "rg -n 'a > b; rm' src",
    "git --no-pager diff $(git merge-base main HEAD)",
    "git branch -a",
    "find . -name '*.go' -exec grep -n x {} \\;",
    "for f in *.py; do wc -l $f; done",
    "sed -n '/^def /,/^$/p' a.py",
    "awk 'NR>=3 && NR<=9' a.py",
    "gh api repos/o/r/pulls",
    "kubectl -n shop get pods",
    "bash -lc 'ls >/dev/null'",
]
REPEATABLE = [
    "tox -e py312",
    "CI=1 cmake --build out -j4",
    "go test ./... 2>&1 | tail",
    "uv run python -m pytest -q",
    "npm run test:unit -- --run cart",
    "make -j 4",
    "npx tsc",
    "cargo fmt --all --check",
    "./gradlew :app:test",
    "mvn -q verify",
    "cd web && pnpm lint",
    "cargo build --release",
]
CHANGES = [
    "tox -e publish",
    "nox -s release",
    "zig build deploy",
    "cmake --build out --target deploy",
    "dotnet build /t:Publish",
    "UPDATE_GOLDEN=1 go test ./...",
    "make test ENV=prod",
    "git push",
    "git branch -D old",
    "git stash",
    "git diff --output=a",
    "sed -i s/a/b/ a.py",
    "sed -n 'w out' a",
    "cat a > b",
    "cat a | tee b",
    "ls; rm a",
    "ls & rm a",
    "echo $(rm a)",
    'echo "$(echo $(rm a))"',
    "echo `rm a`",
    "find . -delete",
    "find . -exec rm {} +",
    "ls | xargs rm",
    "awk '{print > \"b\"}' a",
    "sort -o a a",
    "gh api -X POST repos/o/r/issues",
    "gh api repos/o/r/issues -f title=x",
    "kubectl delete pod a",
    "npm install",
    "npm run deploy",
    "npm run lint:fix",
    "npm run lint -- --fix",
    "make test deploy",
    "make install",
    "mvn verify deploy",
    "npx jest -u",
    "cargo fmt",
    "yarn",
    "python manage.py migrate",
    "./test.sh",
    "curl -d x localhost",
    "cat <<EOF | sh\nls\nEOF",
    "bash -c 'ls; rm a'",
    "cat <<EOF\n$(rm a)\nEOF",
    "git -c core.pager=rm log",
    "./cat a",
    "",
]


@pytest.mark.parametrize("command", READS + REPEATABLE + CHANGES)
def test_effects_of_commands(command):
    assert (only_reads(bash(command)), safe_to_repeat(bash(command))) == (command in READS, command not in CHANGES)


def test_effects_of_tools():
    assert all(map(only_reads, [Call("Read", {}), Call("Grep", {}), Call("list_directory", {}), script("cat a.py")]))
    computed = Call("exec", {"input": "await tools.exec_command({cmd: 'ls'}); await tools.exec_command({cmd: other})"})
    joined = Call("exec", {"input": "await tools.exec_command({cmd: 'ls ' + other})"})
    patched = Call("exec", {"input": "await tools.apply_patch(patch); await tools.exec_command({cmd: 'ls'})"})
    typed = Call("execute_bash", {"command": "ls", "is_input": "true"})
    others = [Call(name, {}) for name in ("Edit", "write_stdin", "wait", "BashOutput", "mcp__files__read")]
    assert not any(map(safe_to_repeat, [computed, joined, patched, typed, *others]))


@given(st.text("ab '\"\\$()`<>|&;\n#=-", max_size=40))
def test_any_text_is_a_command_of_some_kind(command):
    assert kind_of(step(bash(command))) in KINDS
    assert len(file_line_numbers(step(bash(f"cat {command}")))) == 1


@pytest.mark.parametrize("header", ["", CODEX])
@pytest.mark.parametrize(
    "command",
    [
        "cat f",
        "cat -n f",
        "head f",
        "head -n 7 f",
        "sed -n '5,9p' f",
        "sed -n '2,3p;8p' f",
        "cat f | sed -n 4,8p | head -2",
        "nl -ba f | sed -n '11,14p'",
        "sed -n 9,12p f; sed -n 1,3p f",
        "tail -n +4 f | head -3",
        "cd . && sed -n 1,99p f",
    ],
)
def test_numbers_are_the_files_own(tmp_path, command, header):
    (tmp_path / "f").write_text("".join(f"{100 - n}\tline {n}\n" for n in range(1, 21)))
    output = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    own = [int(line.split()[-1]) for line in split_lines(output)]
    assert file_line_numbers(step(bash(command), header + output)) == [None] * header.count("\n") + own


@pytest.mark.parametrize(
    ("call", "output", "numbers"),
    [
        (
            Call("Read", {"file_path": "f"}),
            "   7→a\n   8→\n\n<system-reminder>\n1\tx\n</system-reminder>",
            [7, 8, *[None] * 4],
        ),
        (
            Call("read", {"filePath": "f"}),
            "<path>f</path>\n<content>\n4: a\n5: b\n</content>",
            [None, None, 4, 5, None],
        ),
        (
            Call("read", {"path": "f", "offset": 4}),
            "1: a\nb\n\n[9 more lines in file. Use offset=6]",
            [4, 5, None, None],
        ),
        (Call("open", {"path": "f"}), "[File: f (9 lines total)]\n3:a\n(6 more lines below)", [None, 3, None]),
        (bash("sed -n 3,9p f"), "<returncode>0</returncode>\n<output>\n\nb\n</output>", [None, None, 3, 4, None]),
        (script("sed -n 3,9p f"), f"{SCRIPT}\nb\n", [None] * 4 + [3, 4]),
        (
            bash("cat f"),
            f"{CODEX}Total output lines: 90\n\na\nb…9 tokens truncated…y\nz\n",
            [None] * 7 + [1, None, None],
        ),
    ],
)
def test_numbers_allow_for_the_harness(call, output, numbers):
    assert file_line_numbers(step(call, output)) == numbers


@pytest.mark.parametrize(
    "call",
    [
        bash("cat f g"),
        bash("cat *.py"),
        bash("tail -3 f"),
        bash("cat f | grep a"),
        bash("echo title; cat f"),
        bash("nl f"),
        bash("sed -n 5,7p f | cat -n"),
        bash("cat -s f"),
        bash("cat f; cd a; cat f"),
        bash("sed -n '/a/,+2p' f"),
        bash("sed -n 1,2p f"),
        bash("cat f; cat f"),
        bash("head -3 f; git status"),
        bash("sed -n 5,9p f"),  # two lines are missing, and Claude Code trims blank ones from the start
    ],
)
def test_no_number_is_given_where_it_is_not_certain(call):
    assert file_line_numbers(step(call, "1\ta\n2\tb\n3\tc\n")) == [None] * 3
