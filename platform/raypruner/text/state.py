"""These rules find state that someone must act on, such as conflicts, unhealthy pods or a destructive plan."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from raypruner.text.lines import split_number
from raypruner.text.patterns import any_of
from raypruner.text.prefixes import printed_text
from raypruner.text.tables import cells_of, tables_in

_STATE = any_of(
    # git
    r"You have unmerged|Unmerged paths|You are (?:currently|in the middle|still)|All conflicts fixed|On branch ",
    r"(?:interactive )?rebase in progress|(?:Cherry-pick|Revert) currently|HEAD detached|Not currently on any",
    r"Your branch (?:is (?:ahead|behind)|and )|and have \d++ and|## \S++ .*(?:ahead|behind|no branch)",
    r"(?:both (?:modified|added|deleted)|(?:added|deleted) by (?:us|them)):|(?:u )?(?:UU|AA|DD|AU|UA|DU|UD) \S",
    r"CONFLICT |KONFLIKT |CONFLIT |CONFLICTO |冲突|双方(?:修改|添加|删除)|由[他我]们|Automatic merge failed",
    r"! \[(?:remote )?rejected|Stopped at \w{7}|The stash entry is kept|\* \((?:no branch|HEAD detached)",
    # Terraform, and Kubernetes events
    r'# \S++ .*(?:will be |must be replaced|has been deleted)|(?:-/\+|\+/-|[-+~]) resource "|Plan: \d|Warning {2}',
    r'(?i:"?ready"?:? ++false)|State: ++(?:Waiting|Terminated)|Reason: {2,}+\w|Restart Count: ++[1-9]',
    r"(?:\S++ ++){1,2}(\d++)/(?!\1 )\d++ {2,}+(?!Completed)[A-Z]\w++ ++\d",  # a pod that is not ready
    # services, migrations and audits
    r"Active: (?:failed|inactive|activating)|\[ \] \d{4}_|down ++\d{8}",
    r"Severity: (?:high|critical)|\d++ .*vulnerabilit",
    indented=True,
)
_INSIDE_STATE = any_of(
    r"\b(?:CrashLoopBackOff|ImagePullBackOff|ErrImage|CreateContainer|OOMKilled|Evicted|NotReady|Unschedulable"
    r"|SchedulingDisabled|Terminating|ContainerCreating|Pending|Init:\S|Degraded|OutOfSync|[Uu]nhealthy"
    r"|Restarting \(|Up .*\(Paused|Exited \([1-9]|CONFLICTING|DIRTY|BACKOFF|forces replacement"
    r"|(?:unapplied|pending) migration|not yet been applied)",
    r"\t(?:fail|pending)\t",  # the checks of a pull request
    r" (?:9\d|100)% ++(?:\S++ ++\S++ ++\d++% ++)?/",  # a full disk
    r"(?i:\[y/n\]|\(y/n\)|\(yes/no\S{0,20}\)|password):?\??$",  # a program that waits for an answer
)
# Git's hints name the same commands in every language. An unmerged file's label has several words.
_GIT_HINT = re.compile(r" ++[(（].*git (?:merge|rebase|cherry-pick|revert|am|bisect) (?:--|reset)")
_UNMERGED = re.compile(r"\t(?!new file)[^\s:]++ [^:]++: ")
_READY = re.compile(r"\S++ ++(?:\S++ ++)??(\d{1,6})/(\d{1,6}) {2}")
_CONFLICT_MARK = re.compile(r"[ +-]{0,2}(<{7}|>{7})(?: |$)")
_STATUS_COLUMN = re.compile(r"(?i)(?:\w+[ _])?(?:status|state|phase|health|result|conclusion)")
_BAD_STATUS = re.compile(r"(?i)fail|error|lost|dead|stuck|crash|pending-")
# A status that at most this share of a table's rows have is the exception that the reader looks for.
_RARE = 0.2


def state_lines(lines: Sequence[str]) -> set[int]:
    """Find the state in a program's output."""
    texts = list(map(printed_text, lines))
    found = {index for index, text in enumerate(texts) if _STATE.match(text) or _INSIDE_STATE.search(text)}
    if hints := [index for index, text in enumerate(texts) if _GIT_HINT.match(text)]:
        found.update(range(max(hints[0] - 2, 0), hints[0]), hints)
        found.update(index for index, text in enumerate(texts) if _UNMERGED.match(text))
    for table in tables_in(texts):
        found.update(_odd_rows(texts, table.header[0], table.rows))
    return found


def _odd_rows(texts: Sequence[str], header: int, rows: range) -> Iterator[int]:
    names = cells_of(texts[header])
    if "READY" in names:
        yield from (
            row
            for row in rows
            if (ready := _READY.match(texts[row])) and ready[1] != ready[2] and "Completed" not in texts[row]
        )
    for column in [column for column, name in enumerate(names) if _STATUS_COLUMN.fullmatch(name)][:3]:
        values = {row: _status(texts[row], column, names, texts[header]) for row in rows}
        counts = Counter(values.values())
        yield from (row for row, value in values.items() if value and counts[value] <= _RARE * len(rows))
        yield from (row for row, value in values.items() if _BAD_STATUS.match(value))


def _status(row: str, column: int, names: list[str], header: str) -> str:
    cells = cells_of(row)
    # An empty cell shifts those after it, and then the column is found by its place under the header.
    cell = cells[column] if len(cells) == len(names) else row[header.find(names[column]) :]
    return cell.strip().partition(" ")[0]


def conflict_lines(lines: Sequence[str]) -> set[int]:
    """Find both sides of each merge conflict in a file or a diff, and every marker that a search found."""
    found: set[int] = set()
    start: int | None = None
    for index, line in enumerate(lines):
        if ("<<<<<<<" in line or ">>>>>>>" in line) and (
            mark := _CONFLICT_MARK.match(split_number(line)[1].removeprefix(" "))
        ):
            found.update(range(start, index + 1) if start is not None and mark[1][0] == ">" else [index])
            start = index if mark[1][0] == "<" else None
    return found
