"""These rules find what a program reports as wrong: each error with its place and its details.

A report starts at a headline. Its details run on until the next headline or the next line of routine output.
Every pattern reads a bounded part of a line, and each line is read once.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from raypruner.text.frames import is_frame, is_library
from raypruner.text.lines import plain


class Origin(Enum):
    """What an output holds decides which of its lines can be errors."""

    SOURCE = "files, searches, listings or diffs, in which only the shell's own complaints are errors"
    MIXED = "those beside a program's output, so an error must have a known form"
    PROGRAM = "a program's output or a log, in which an error word is enough"
    LINTER = "a linter's output, in which warnings count too"


# CI logs, Docker builds, Compose, task runners, Valgrind and Terraform put these before each line.
_PREFIX = re.compile(
    r"(?:[^\t]++\t[^\t]++\t)?\ufeff?\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7}Z ?|#\d++ \d++\.\d++ |[\w.-]+[-_]\d++ ++\| "
    r"|@?[\w/-]++:(?:build|test|lint|check|type-?check): |\[(?:[\w-]++:)?(?:build|test|lint|check)[\w:-]*+\] |==\d++== |│ ?"
)
_ERROR = (
    r"error|fehler|erreur|errore|erro|błąd|chyba|hata|fout|virhe|hiba|lỗi|ошибка|помилка|σφάλμα|fatal|schwerwiegend"
    r"|fehlgeschlagen|échec|échoué|falló|fallo|falhou|falha|fallito|сбой|ausnahme|исключение"
)
_ERROR_IN_CJK = "エラー|错误|錯誤|오류|에러|失败|失敗|실패|异常|異常|例外|致命|严重|无法|無法|できません"
_WARNING = r"warn(?:ing)?|warnung|avertissement|attention|advertencia|aviso|avviso|предупреждение|警告|경고"
_PLACE = r"(?:[A-Za-z]:|file://)?[^\s:(]*?(?:\.[A-Za-z][\w+]{0,9}+|[Mm]akefile|Dockerfile)(?::\d++(?::\d++)?|\(\d++(?:,\d++)*+\))"

_STATUS = re.compile(
    r"<returncode>|\W{0,3}(?:(?:Process|Command|The command) \w++ )?(?:with )?(?i:exit(?:ed with)? (?:code|status))\W{1,3}\d"
    r"|(?:fatal|error): (?=\w++ \w)(?!.*[,;{]$)|(?:ba|z)?sh:|\(eval\):|<tool_use_error>"
    r"|(?:cat|sed|head|tail|nl|awk|ls|find|e?grep|rg|diff|jq|cd|wc): (?!.*[,;{]$)\S++ "
    r"|Your proposed edit has introduced|ERRORS:$|- [EF]\d{3} |ERROR \[\d++:\d++\] "
)
# A result needs no details: an exit status, a total, or a compiler's note of where it was.
_RESULT = re.compile(
    r"""
      (?i:\b(?:exit(?:ed)?(?:\ with)?[ _](?:code|status)|return\ ?code)\W{1,4}\d)
    | \b\d++\ (?:passed|failed|passing|failing|examples?,|runs,)|\b[1-9]\d*+\ (?:problem|error|failure|offense)s?\b
    | ^\s*+(?:Ran\ \d++\ tests?|OK(?:\ \(.*\))?$|\d++\ (?:pass|fail)$|[\#ℹ]\ (?:tests|pass|fail)\ \d|FAILURES!|Tests:\ )
    | ^E\ {2,}+\S|\bTests\ run:\ \d|\bBUILD\ (?:FAILURE|FAILED|SUCCESS)|\b(?:Passed|Failed)!\ |^(?:FAIL|PASS)$
    """,
    re.VERBOSE,
)
_HEADLINE = re.compile(
    rf"""\s*+(?:
    # compilers, linters and linkers
      (?:[ew]:\ |\[\w++\]\ )?{_PLACE}(?:\ ?:\ \S|\ -\ \w|\ \S++.*━|:\[|\ [A-Z]\w*+[\ /]|:\ ++required\ from|:$)
    | \d++:\d++:?\ ++(?:error|✖)\ |In\ \S++\ line\ \d++:$|\#\#\[error\]|::error
    | (?:\S{{1,200}}\ ?:\ )?(?:\S++\ )??(?i:{_ERROR})(?:\[[\w/-]++\]|\ [A-Z]++\d++|\ ?\(\w++\))?\ ?:(?:\ (?!.*[,;{{]$|[\w.]++$)|$)
    | \[(?i:{_ERROR})\]|npm\ (?:ERR!|error)|g?make(?:\[\d++\])?:\ \*\*\*|CMake\ Error|\*\ What\ went\ wrong
    | (?:\S*/)?(?:ld|ld\.\w++|lld|collect2):|Undefined\ symbols|duplicate\ symbol|\S+:\(\.\w\S*\):\ |E:\ \S
    # exceptions and crashes
    | Traceback\ \(most\ recent|Exception\ in\ thread|Caused\ by:|panic:|thread\ '.*(?:panicked|overflowed)
    | (?:Uncaught\ |Unhandled\ exception\.\ )?[\w$.:\\]*?(?:Error|Exception|Interrupt|Exit|DoesNotExist|Failure)
        (?:\ ?:\ (?!.*[,;{{]$)|:$|\ \[)
    | Segmentation\ fault|Killed$|Aborted\b|==\d++==\ ?ERROR|SUMMARY:\ \w+Sanitizer|WARNING:\ (?:DATA\ RACE|\w+Sanitizer)
    | Invalid\ (?:read|write|free)|Conditional\ jump|.*\ are\ definitely\ lost|\*\*\ \(\w|PHP\ \w++\ error
    # failed tests
    | (?:---\ |>\ Task\ \S++\ )?(?:FAIL|FAILED|ERROR|FAILURE)(?:[:\t\ ]|$)|not\ ok\ \d|[●✕✗✘×✖❌⨯]\ ?\S|\(fail\)\ |\d++\)\ \S
    | ----\ \S++\ stdout|Failed\ \S+.*\]$|\[\ ++FAILED\ ++\]|Failure:$|Failure/Error:|rspec\ \./|Assertion\ failed
    )
    | (?:[\w$]++\.)*+\w*?(?:Error|Exception|Interrupt|Exit|DoesNotExist)(?:$|:\ )|(?:[a-z_]\w*+\.)++[A-Z]\w++:\ \S
    """,
    re.VERBOSE,
)
_HEADLINE_INSIDE = re.compile(
    r": (?:command not found|not found$|No such file or directory|Permission denied|undefined reference|Assertion `)"
    r"| (?:FAILED|ERROR|FAIL|\[FAIL\])(?: ++\[ *+\d++%\])?$|<<< (?:FAILURE|ERROR)|\.\w{1,6}(?::\d++|\(\d++,\d++\)): error "
)
_ERROR_WORD = re.compile(
    rf"(?<![\w/.-])(?:(?i:{_ERROR}|errors|failed|failure|exception|panic|critical|severe|cannot|can't|could not|couldn't"
    r"|unable to|not found|denied|refused|rejected|timed out|unauthorized|forbidden|out of memory|no space left)"
    rf"|ERR|CRIT|FTL|E[A-Z]{{4,}}(?=:)|\w+(?:Error|Exception)(?=:))(?![\w/-]|\.\w)|{_ERROR_IN_CJK}|^[EF]\d{{4}} \d\d:"
)
_NO_ERROR = re.compile(
    r"""(?i)\b(?:no|0|without) (?:errors?|fail\w++)|(?:errors?|fail\w++)"?[=:] ?(?:0|null|nil|<nil>|false|none|""|\[\])(?!\w)"""
)
_WARNING_LINE = re.compile(
    rf"\s*+(?:\d++:\d++ ++|\S{{1,300}}(?: ?:| -) )?\[?(?:(?i:{_WARNING})(?:\[\S*\]| [A-Z]++\d++| ?\(\w++\))?[\]:： ]|\w+Warning: )|w: "
)
# These lines end a report, and are never errors whatever words they hold.
_ROUTINE = re.compile(
    r"\s*+(?:[✓✔√] |\(pass\) |ok\s|PASS|--- (?:PASS|SKIP)|=== (?:RUN|PAUSE|CONT|NAME)|\[ ++(?:OK|RUN) ++\]|Passed \S|# Subtest"
    r"|(?:Compiling|Checking|Download\w++|Running|Collecting|Installing|Requirement already) |\[INFO\]|\[ *+\d++[%/]"
    r"|-++ Captured|Shadow byte|=++ (?:warnings summary|short test)|[0-9a-f]{7,40} (?=\S++ \S))"
    r"|.*(?: PASSED\b|\.\.\. (?:ok|ignored)$)"
)
_LOG_ENTRY = re.compile(
    r"\W?(?:\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d|[A-Z][a-z]{2} ++\d++ \d\d:|time=|\"(?:time|ts|level)|INFO|DEBUG)"
)
_LOGGED_WARNING = re.compile(r'level"?[=:] ?"?(?:warn|debug)|\b(?:WARN|WARNING|DEBUG)\b|\bWarning: ')
_ALL_PASSED = re.compile(r" *+0 fail$|[#ℹ] fail 0$|Tests: ++\d++ passed|=++ \d++ passed|test result: ok")
_TEST_TITLE = re.compile(r"_++ \S.* _++$")
# These are the values that a failed test compared, and the line of code at which it failed.
_VALUE = re.compile(
    r"\s*+(?:[-+] )?(?:(?i:expected|expecting|actual|received|got|want(?:ed)?|left|right|but was|but got|diff|which is"
    r"|value of|to (?:be )?equal(?: to)?|found|required|erwartet|tatsächlich)\b[^:]{0,30}+(?::|$)|(?i:expected) \S"
    r"|Error (?:Message|Trace):|Failed asserting|assertion )"
)
_POINTED_AT = re.compile(r"E {2,}+\S|> {2,}+\S|\s*+> ?\d++ ?[|│]")
_ARROW = re.compile(r"\s*+(?:-->|┌─|╭─\[?) ?\S+:\d")
_COMPARISON = re.compile(r"(?i)assert|expect|want|mismatch|differ|fail|[●✖×]|not ok|^\s*+\d++\) ")
_CHANGED = re.compile(r"\s*+(?:[-+](?![-+]{3})|[<>?] )")
_CARET = re.compile(r"[\s|]*+[~^]*\^[~^]*+(?:$|[ -])")
_GUTTER = re.compile(r"\s*+(?:\d*+ *+[|│]|\d++ [-+~ ]|\d++ \S|= \w++:|\.\.\.$|(?:note|help|hint): )")
# Such a line names the file, package or function of the errors under it.
_HEADING = re.compile(
    r"(?=\S*[./])(?:[A-Z]:|file://)?[^\s:]*+(?<=\w)(?::\d++)?:?$|# \S++(?: \[\S++\])?$|\S++: (?:In|in|At) |In file included|FILE: "
    r"|\*++ Module | ++Line ++\S++$"
)
_VARIES = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d(?:[.,]\d++)?|\b0x[0-9a-f]{6,}+|\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b[0-9a-f]{16,}+|\b[\d.]++ ?ms\b"
)
_PATCH_HEADER = ("index ", "--- ", "+++ ", "new ", "old ", "deleted ", "similarity ", "rename ", "copy ", "Binary ")
_MOST_FLUSH_LINES, _MOST_INDENTED_LINES, _MOST_VALUE_LINES = 4, 24, 60


class _Role(Enum):
    HEADLINE = auto()
    TITLE = auto()
    RESULT = auto()
    ROUTINE = auto()
    OTHER = auto()


@dataclass
class _Report:
    """A report collects the lines of one error."""

    lines: list[int]
    indent: int
    flush_left: int = _MOST_FLUSH_LINES
    """This many more lines may follow straight on without being indented under the headline."""
    indented_left: int = _MOST_INDENTED_LINES
    values_left: int = 0
    compares: bool = False
    frames: set[str] = field(default_factory=set)

    def take(self, index: int, texts: Sequence[str]) -> bool:
        """Take the line if it is a detail of this error, and say whether it was."""
        text, count = texts[index], len(self.lines)
        if not text:
            self.flush_left = self.values_left = 0
        elif is_frame(text):
            if not is_library(text) and text not in self.frames:
                self.lines += _frame_lines(index, texts)
            self.frames.add(text)
            self.flush_left = self.values_left = self.indented_left = 0
        elif _VALUE.match(text):
            self.compares, self.values_left = True, _MOST_VALUE_LINES
            self.lines.append(index)
        elif _POINTED_AT.match(text) or (self.compares and _CHANGED.match(text)) or self._has_room_for(text):
            self.lines.append(index)
        return len(self.lines) > count

    def _has_room_for(self, text: str) -> bool:
        if self.values_left:
            self.values_left -= 1
        elif self.indented_left and (_indent(text) > self.indent or _GUTTER.match(text)):
            self.indented_left -= 1
        elif self.flush_left:
            self.flush_left -= 1
        else:
            self.indented_left = 0
            return False
        return True


def error_lines(lines: Sequence[str], origin: Origin = Origin.PROGRAM) -> set[int]:
    """Find exit statuses, totals, and each distinct error with its place, its values and the user's own frames."""
    texts = [_without_prefix(plain(line)) for line in lines]
    found = {index for index, text in enumerate(texts) if _STATUS.match(text)}
    if origin is Origin.SOURCE:
        return found
    seen: set[tuple[str, ...]] = set()
    for report in _reports(_without_patches(texts), origin):
        key = tuple(_VARIES.sub("", texts[index]) for index in report)
        if key not in seen:
            seen.add(key)
            found.update(report)
    return found


def _reports(texts: Sequence[str], origin: Origin) -> Iterator[list[int]]:
    """Yield the lines of each error, and each other line that stays by itself."""
    report: _Report | None = None
    heading: list[int] = []
    # Tests log errors on purpose. Above the total of a run that passed, an error word is not enough.
    passed = max((index for index, text in enumerate(texts) if _ALL_PASSED.match(text)), default=-1)
    words_count_from = len(texts) if origin is Origin.MIXED else passed
    for index, (text, role) in enumerate(zip(texts, _roles(texts, origin), strict=True)):
        if report and (role in (_Role.HEADLINE, _Role.TITLE, _Role.ROUTINE) or _LOG_ENTRY.match(text)):
            yield report.lines
            report = None
        if role is _Role.HEADLINE:
            report = _start_report(index, texts, heading)
        elif role is _Role.TITLE:
            # pytest prints the test's source under its title, and marks the lines that matter.
            report = _Report([index], 0, flush_left=0, indented_left=0)
        elif role is _Role.RESULT:
            yield [index]
        elif role is _Role.OTHER and not (report and report.take(index, texts)) and index > words_count_from:
            if is_frame(text):
                yield [] if report or is_library(text) else _frame_lines(index, texts)
            elif not report and _has_error_word(text):
                report = _Report([index], _indent(text), flush_left=0)
            elif report and not _indent(text) and _has_error_word(text):
                yield [index]
        if role is not _Role.HEADLINE and _HEADING.match(text):
            heading = [index]
    if report:
        yield report.lines


def _roles(texts: Sequence[str], origin: Origin) -> Iterator[_Role]:
    role, in_warning = _Role.OTHER, False
    for text in texts:
        is_warning = bool(_WARNING_LINE.match(text))
        is_note = ": note: " in text
        in_warning = (
            (is_warning and origin is not Origin.LINTER)
            or (is_note and (in_warning or is_library(text)))
            or (in_warning and bool(_GUTTER.match(text) or _ARROW.match(text)))
        )
        if in_warning or _ROUTINE.match(text):
            role = _Role.ROUTINE
        elif _ARROW.match(text):
            # It gives the place of the line above it.
            role = _Role.OTHER if role is _Role.HEADLINE else _Role.HEADLINE
        elif is_warning or _is_headline(text):
            role = _Role.HEADLINE
        elif _TEST_TITLE.match(text) and text.strip("_ "):
            role = _Role.TITLE
        else:
            role = _Role.RESULT if _RESULT.search(text) else _Role.OTHER
        yield role


def _is_headline(text: str) -> bool:
    return bool(_HEADLINE.match(text) or _HEADLINE_INSIDE.search(text)) and not is_frame(text)


def _has_error_word(text: str) -> bool:
    return bool(
        _ERROR_WORD.search(text) and _ERROR_WORD.search(_NO_ERROR.sub("", text)) and not _LOGGED_WARNING.search(text)
    )


def _start_report(index: int, texts: Sequence[str], heading: list[int]) -> _Report:
    text, above = texts[index], []
    if _ARROW.match(text) and index:
        above = [index - 1]
    elif carets := [line for line in range(max(index - 2, 1), index) if _CARET.match(texts[line])]:
        # Node and Bun print the line of code first.
        above = [carets[0] - 1, carets[0]] if re.match(r"\w*(?:Error|error)\b", text) else []
    return _Report([*heading, *above, index], _indent(text), compares=bool(_COMPARISON.search(text)))


def _frame_lines(index: int, texts: Sequence[str]) -> list[int]:
    """Return a frame with the line of code under it, or the function's name above it."""
    text = texts[index].lstrip()
    if text.startswith("File ") and index + 1 < len(texts) and _indent(texts[index + 1]) > _indent(texts[index]):
        return [index, index + 1]
    is_named_above = ".go:" in text or (index > 0 and bool(re.match(r"\s*+\d++: \S", texts[index - 1])))
    return [index - 1, index] if index and is_named_above else [index]


def _without_prefix(text: str) -> str:
    prefix = _PREFIX.match(text + " ")
    return text[prefix.end() :] if prefix else text


def _without_patches(texts: Sequence[str]) -> list[str]:
    """Blank out what `git diff` printed, because an error word in a changed file is not an error."""
    kept, in_patch, in_hunk = [], False, False
    for text in texts:
        if text.startswith(("diff --git ", "diff --cc ")):
            in_patch, in_hunk = True, False
        elif in_patch and text.startswith("@@"):
            in_hunk = True
        elif in_patch and text and not text.startswith(tuple(" +-\\") if in_hunk else _PATCH_HEADER):
            in_patch = False
        kept.append("" if in_patch else text)
    return kept


def _indent(text: str) -> int:
    return len(text[: len(text) - len(text.lstrip())].expandtabs(4))
