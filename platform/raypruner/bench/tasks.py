"""The benchmarks' tasks and their expected answers, from the hub's files or from others in their format."""

import ast
import contextlib
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

import dateutil.parser
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator

from raypruner.logs.files import read_records
from raypruner.support.errors import UserError

Benchmark = Literal["swe-qa", "swe-qa-pro", "oolong", "swe-bench"]

# Its files are named after a repository, and their rows say no more of it.
_SWE_QA_REPOS = {
    "conan": ("conan-io/conan", "52f43d9"),
    "reflex": ("reflex-dev/reflex", "fe0f946"),
    "streamlink": ("streamlink/streamlink", "ab1f365"),
}
HUB_FILES: dict[Benchmark, list[str]] = {
    "swe-qa": [f"hf://datasets/swe-qa/SWE-QA-Benchmark/**/{name}.jsonl" for name in _SWE_QA_REPOS],
    "swe-qa-pro": ["hf://datasets/TIGER-Lab/SWE-QA-Pro-Bench/data/test.jsonl"],
    "oolong": ["hf://datasets/oolongbench/oolong-synth/data/test-*.parquet"],
    "swe-bench": ["hf://datasets/princeton-nlp/SWE-bench_Verified/data/test-*.parquet"],
}

# These become file names and git's arguments.
_Id = Annotated[str, Field(pattern=r"^\w[\w.-]{0,199}$")]
_Repo = Annotated[str, Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")]
_Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{7,64}$")]
_Text = Annotated[str, Field(min_length=1)]
_COMPARISONS = ("more common", "less common", "same frequency")
_SHORT = 20
_CREDIT_PER_UNIT_OFF = 0.75


@dataclass(frozen=True)
class Task:
    id: str
    text: str
    reference: str = ""
    answer_type: str = ""
    repo: str | None = None
    commit: str | None = None
    data: str | None = None
    """The content of `data.txt`, where there is no repository."""
    image: str | None = None

    def digest(self) -> str:
        """Hash all that the agent is given."""
        given = self.text, self.repo, self.commit, self.data, self.image
        return hashlib.sha256(ascii(given).encode()).hexdigest()[:12]


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Question(_Row):
    question: _Text
    answer: _Text = Field(validation_alias=AliasChoices("ground_truth", "answer"))
    repo: _Repo | None = None
    commit_id: _Commit | None = None


class _Oolong(_Row):
    id: _Id
    context_len: int
    context_window_text: str
    question: _Text
    answer: str
    answer_type: str

    @field_validator("answer")
    @classmethod
    def _check_answer(cls, answer: str) -> str:
        expected_answer(answer)
        return answer


class _Issue(_Row):
    instance_id: _Id
    repo: _Repo
    base_commit: _Commit
    problem_statement: _Text
    image_name: str | None = Field(default=None, pattern=r"^\w\S*$")


def load_tasks(benchmark: Benchmark, data: str | None, max_context_len: int, limit: int | None) -> list[Task]:
    locations = [data] if data else HUB_FILES[benchmark]
    found = (pair for location in locations for pair in _read(benchmark, location, max_context_len))
    tasks: dict[str, Task] = {}
    for place, task in islice(found, limit):
        if tasks.setdefault(task.id, task) is not task:
            raise UserError(f"{place}: the task {task.id} is there twice")
    if not tasks:
        raise UserError(f"data: {', '.join(locations)} holds no task")
    return list(tasks.values())


def _read(benchmark: Benchmark, location: str, max_context_len: int) -> Iterator[tuple[str, Task]]:
    if benchmark == "oolong":
        contexts: dict[str, str] = {}  # many questions are about one
        for place, row in read_records(location, _Oolong):
            if row.context_len <= max_context_len:
                data = contexts.setdefault(row.context_window_text, row.context_window_text)
                yield place, Task(row.id, row.question, row.answer, row.answer_type, data=data)
    elif benchmark == "swe-bench":
        for place, issue in read_records(location, _Issue):
            checkout = {"repo": issue.repo, "commit": issue.base_commit, "image": issue.image_name}
            yield place, Task(issue.instance_id, issue.problem_statement, **checkout)  # type: ignore[arg-type]
    else:
        yield from ((place, _question(place, row)) for place, row in read_records(location, _Question))


def _question(place: str, row: _Question) -> Task:
    if row.repo and row.commit_id:
        repo, commit = row.repo, row.commit_id
    elif named := re.search(rf"(?:^|/)({'|'.join(_SWE_QA_REPOS)})\.[^/]*$", place):
        repo, commit = _SWE_QA_REPOS[named[1]]
    else:
        raise UserError(f"{place}: needs repo and commit_id, unless its file is named after {', '.join(_SWE_QA_REPOS)}")
    name = f"{repo.replace('/', '__')}-{hashlib.sha256(ascii(row.question).encode()).hexdigest()[:12]}"
    return Task(name, row.question, row.answer, repo=repo, commit=commit)


def expected_answer(column: str) -> str | datetime:
    """Oolong's column holds a list as Python prints it. Its first item counts."""
    try:
        if "datetime" in column:
            return datetime.strptime(column, "[datetime.date(%Y, %m, %d)]")
        [first, *_] = items = ast.literal_eval(column)
        if isinstance(items, list):
            return str(first)
    except (ValueError, SyntaxError, TypeError):
        pass
    raise ValueError("expected a list such as [3], ['spam'] or [datetime.date(2024, 1, 31)]")


def oolong_score(reply: str, column: str, answer_type: str) -> float:
    """Score a reply from 0 to 1, as Oolong's own scorer does for its synthetic split."""
    given, expected = _given_answer(reply), expected_answer(column)
    if given == str(expected) or (given in _COMPARISONS and given in str(expected)):
        return 1.0
    with contextlib.suppress(ValueError, OverflowError):
        if answer_type.endswith("NUMERIC"):
            return _CREDIT_PER_UNIT_OFF ** abs(int(given) - int(str(expected)))
        if answer_type.endswith("DATE"):
            return float(dateutil.parser.parse(given) == expected)
    return 0.0


def _given_answer(reply: str) -> str:
    _, colon, rest = reply.rpartition(":")
    if not colon:
        return reply if len(reply) < _SHORT else "".join(reply.split()[-1:])
    rest = rest.strip().translate(dict.fromkeys(b"*[]"))
    return rest if len(rest) < _SHORT else next((words for words in _COMPARISONS if words in rest), rest)
