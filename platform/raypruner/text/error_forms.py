"""These are the forms in which common tools report errors. `diagnostics` decides what stays of each."""

import re

from raypruner.text.patterns import any_of

ERROR = (
    "(?i:error|fehler|erreur|errore|erro|błąd|chyba|hata|fout|virhe|hiba|lỗi|ошибка|помилка|σφάλμα|fatal|schwerwiegend"
    "|fehlgeschlagen|échec|échoué|falló|fallo|falhou|falha|fallito|сбой|ausnahme|исключение)"
)
_WARNING = "(?i:warn(?:ing)?|warnung|avertissement|attention|advertencia|aviso|avviso|предупреждение|警告|경고)"
_CODE = r"(?:\[[\w/-]++\]| [A-Z]++\d++| ?\(\w++\))?"  # error[E0308], error TS2322
_FILE = r"(?:[A-Za-z]:|file://)?[^\s:(]*?(?:\.[A-Za-z][\w+]{0,9}+|[Mm]akefile|Dockerfile)"
_PLACE = rf"(?:{_FILE}(?::\d++(?::\d++)?|\(\d++(?:,\d++)*+\))|[A-Za-z][\w/.-]*+:\d++:\d++)"
_EXCEPTION = "(?:Error|Exception(?:Group)?|Interrupt|Exit|DoesNotExist|Failure)"
_NOT_CODE = r"(?!.*[,;{]$)"

SHELL_STATUS = any_of(
    r"<returncode>|<tool_use_error>",
    r"\[?(?:Process exited with|(?:Command finished with |The command completed with )?(?i:exit)) (?i:code):? -?\d",
    rf"(?:fatal|error): (?=\w++ \w){_NOT_CODE}|(?:ba|z)?sh:|\(eval\):",
    rf"(?:cat|sed|head|tail|nl|awk|ls|find|e?grep|rg|diff|jq|cd|wc): {_NOT_CODE}\S++ ",
    r"Your proposed edit has introduced|ERRORS:$|- [EF]\d{3} |ERROR \[\d++:\d++\] ",  # editors that lint
)
"""Only these can be errors in a view, a search, a listing or a diff."""

FAILED_STATUS = re.compile(r"(?:<returncode>|Process exited with code |Exit [Cc]ode:? )-?[1-9]")

RESULT = any_of(
    # The first letters come before the rest, so that a search passes over most words at once.
    r"\b(?=[\dBEFPRTert])(?:(?i:(?:exit(?:ed)?(?: with)?[ _](?:code|status)|return ?code)\W{1,4}\d)"
    r"|\d++ (?:passed|failed|passing|failing|examples?,|runs,)|[1-9]\d*+ (?i:problem|error|failure|offense)s?\b"
    r"|Tests run: \d|BUILD (?:FAILURE|FAILED|SUCCESS)|(?:Passed|Failed)! |too many warnings)",
    r"^(?:\s*+(?:Ran \d++ tests?|OK(?: \(.*\))?$|\d++ (?:pass|fail)$|[#ℹ] (?:tests|pass|fail) \d|FAILURES!|Tests: )"
    r"|(?:FAIL|PASS)$|E {2,}+\S"
    r"|(?:freed|previously allocated) by thread|Previous (?:read|write) at)",  # what a sanitizer's next frames did
)
"""An exit status or a total has no details under it."""

HEADLINE = any_of(
    # compilers and linters
    rf"(?:[ew]: |\[\w++\] )?{_PLACE}(?: ?: \S| - \w| \S++.*━|:\[| [A-Z]\w*+[ /]|: ++required from|:$)",
    rf"{_PLACE}:in [`']",  # Ruby
    rf"(?:\S{{1,200}} ?: )?(?:\S++ )??{ERROR}{_CODE} ?:(?: {_NOT_CODE}(?![\w.]++$)|$)",
    r"\d++:\d++:? ++(?:error|✖|[A-Z]++\d++) |Line {2,}+\S++$|In \S++ line \d++:$",
    rf"\[{ERROR}\]|##\[error\]|::error|e: \S|E: \S",
    # build tools and linkers
    r"npm (?:ERR!|error)|g?make(?:\[\d++\])?: \*\*\*|CMake Error|\* What went wrong",
    r"go: (?!download|added|upgraded|finding|found)|package [\w.-]++/\S++$|(?:fail|crit): \S++$",
    r"(?:\S*/)?(?:ld|ld\.\w++|lld|collect2):|Undefined symbols|duplicate symbol|\S+:\(\.\w\S*\): ",
    # exceptions
    r"Traceback \(most recent|Exception in thread|Caused by:|panic:|thread '.*(?:panicked|overflowed)",
    rf"(?:Uncaught |Unhandled exception\. |\| )?[\w$.:\\]*?{_EXCEPTION}(?: ?: {_NOT_CODE}|:$| \[)",
    rf"^(?:[\w$]++\.)*+\w*?{_EXCEPTION}(?:$|: )|^(?:[a-z_]\w*+\.)++[A-Z]\w++: \S|\*\* \(\w|PHP \w++ error",
    r"(?:[A-Z]\w++::)++[A-Z]\w++: \S|Suppressed: \w++\.|Diff in \S|Snapshot: \S++$",
    # crashes and memory checkers
    r"Segmentation fault|Killed$|Aborted\b|==\d++== ?ERROR|SUMMARY: \w+Sanitizer|WARNING: (?:DATA RACE|\w+Sanitizer)",
    r"terminate called|(?:free|malloc|realloc)\(\): |\*\*\* .* \*\*\*|Thread \d++ .*[Cc]rashed:",
    r"Invalid (?:read|write|free)|Conditional jump|[\d,]++ .* are definitely lost",
    # failed tests
    r"(?:--- |> Task \S++ )?(?:FAIL|FAILED|ERROR|FAILURE)(?:[:\t ]|$)|not ok \d|[●✕✗✘×✖❌⨯] ?\S|\(fail\) |\d++\) \S",
    r"---- \S++ stdout|Failed \S++.*\]$|\[ ++FAILED ++\]|Failure:$|Failure/Error:|rspec \./|Assertion failed",
    r"failed \S.* \(\d[\dms ]++\)$|<(?:failure|error) message=",
    indented=True,
)
"""A line that starts in one of these ways begins the report of an error."""

INSIDE_HEADLINE = any_of(
    r": (?:command not found|not found$|No such file or directory|Permission denied|undefined reference|Assertion `)",
    r" (?:FAILED|ERROR|FAIL|\[FAIL\])(?: ++\[ *+\d++%\])?$|<<< (?:FAILURE|ERROR)",
    r"\*\*\* ?(?:FAILED|Failed|Timeout|Exception|Not Run)|\(core dumped\)|\.\.\.Failed$| \[E\]$",
    # a place after a path of any shape
    rf"\.\w{{1,6}}(?::\d++: {ERROR}\b|(?::\d++:\d++|\(\d++,\d++\))(?:: \S| - error))",
)
TIMED_TEST = re.compile(r" ++(?=.*\w\.\w).* \[[<\d][\w ]++\]$")
"""In any language, .NET follows such a line with a label only if the test failed."""
ARROW = re.compile(r"\s*+(?:-->|┌─|╭─\[?|,-\[) ?\S+:\d")
"""Rust and Ruff give the place under the headline."""
TEST_TITLE = re.compile(r"(?=.*[^_ ])_++ \S.* _++$")
HEADING = any_of(
    r"(?=\S*[./])(?:[A-Z]:|file://)?[^\s:]*+(?<=\w)(?::\d++){0,2}:?$",
    r"# \S++(?: \[\S++\])?$|\S++: (?:In|in|At) |In file included|FILE: |\*++ Module | ++Line ++\S++$",
    r"TASK \[| *+<testcase |.* => \S++(?<=\d)$",
)
"""A heading names the file, package or function of the errors under it."""

ERROR_WORD = any_of(
    rf"(?<![\w/.-])(?:{ERROR}|(?i:errors|failed|failure|exception|panic|critical|severe|cannot|can't|could not"
    r"|couldn't|unable to|not found|denied|refused|rejected|timed out|unauthorized|forbidden|out of memory"
    r"|no space left|not met)|ERR|CRIT|FTL|FAIL|E[A-Z]{4,}+(?=:)|\w+(?:Error|Exception)(?=:))(?![\w/-]|\.\w)",
    "エラー|错误|錯誤|오류|에러|失败|失敗|실패|异常|異常|例外|致命|严重|无法|無法|できません",
    r'^[EF]\d{4} \d\d:|HTTP/[\d.]++"? 5\d\d\b|"level":[56]0\b|\[(?:emerg|alert|crit)\]',
)
NO_ERROR = any_of(
    r"(?i:\b(?:no|0|without) (?:errors?|fail\w++))",
    r'(?i:(?:errors?|fail\w++)"?[=:] ?(?:0|null|nil|<nil>|false|none|""|\[\])(?!\w))',
)
WARNING = any_of(
    r"(?:\d++:\d++ ++|\S{1,300}(?: ?:| -) |(?:[A-Z]:)?[^:]{1,300}+(?:(?::\d++)++|(?<=\d\))): )?"
    rf"\[?(?:{_WARNING}{_CODE}[\]:： ]|\w+Warning: )"
    r"(?! ?DATA RACE| \w+Sanitizer)",
    "w: ",
    indented=True,
)
FAILED_ON_WARNINGS = re.compile(r"too many warnings|warnings found and -Werror|warnings? treated as (?:an )?error")
LOGGED_WARNING = re.compile(r'level"?[=:] ?"?(?:warn|debug)|\b(?:WARN|WARNING|DEBUG)\b|\bWarning: ')

ROUTINE = any_of(
    r"[✓✔√] |\(pass\) |ok\s|PASS\s|--- (?:PASS|SKIP)|=== (?:RUN|PAUSE|CONT|NAME)|\[ ++(?:OK|RUN) ++\]|Passed \S",
    r".*(?: PASSED\b|\.\.\. (?:ok|ignored)$)|# Subtest|-++ Captured|Shadow byte|=++ (?:warnings summary|short test)",
    r"(?!\d{10})[0-9a-f]{7,40} (?!\[?(?:ERROR|FATAL)\b)(?=\S++ \S)",  # a commit's subject
    indented=True,
)
"""These lines end a report, and are never errors whatever words they hold."""
PROGRESS = any_of(
    r"\s*+(?:Compiling|Checking|Download\w++|Running|Collecting|Installing|Requirement already) ",
    r"\s*+\[ *+\d++[%/]|\[?(?:INFO|DEBUG)\b|(?:info|dbug|trce): ",
    r'\[?(?:\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d|[A-Z][a-z]{2} ++\d++ \d\d:)|time=|\{"(?:time|ts|level)',
)
"""A line of progress or a log entry ends a report, and may begin another."""
ALL_PASSED = re.compile(r" *+0 fail$|[#ℹ] fail 0$| *+Tests:? ++\d++ passed|=++ \d++ passed|test result: ok")
TESTS_BEGIN = any_of(
    r"running \d++ tests?$|=++ test session starts|bun test v|RUN ++v\d|TAP version|[✓✔√] |\(pass\) |PASS\s",
    r"\S++\.(?:test|spec)\.\w++:$",
    indented=True,
)
SOME_FAILED = any_of(
    r"(?:Test(?:s| Suites| Files):? ++)?[1-9]\d*+ fail|[#ℹ] fail [1-9]|test result: FAILED|=.* \d++ (?:failed|error)",
    indented=True,
)

COMPARISON = re.compile(r"(?i)panick|assert|expect|want|mismatch|differ|fail|[●✖×]|not ok|^\s*+\d++\) ")
"""A difference of two values may follow such a headline."""
VALUE = any_of(
    r"(?:[-+] )?(?i:expected|expecting|actual|received|got|want(?:ed)?|left|right|but was|but got|diff|which is"
    r"|value of|to (?:be )?equal(?: to)?|found|required|erwartet|tatsächlich)\b[^:]{0,30}+(?::|$)",
    r"(?:[-+] )?(?i:expected) \S|Error (?:Message|Trace):|Failed asserting|assertion ",
    r"However, there |Did you mean\?|(?:Description|Additional Info):$|The conflict is caused by",
    r"[-+](?:old|new) (?:snap|res)",
    indented=True,
)
EXPECTED = re.compile(r"\s*+(?:Expected|Actual|Received|want|got): +\S")
"""Under a headline of an unknown form, this line still shows that a test failed."""
CHANGED = re.compile(r"\s*+(?:[-+](?![-+][-+>])|[<>?] )")
POINTED_AT = re.compile(r"E {2,}+\S|> {2,}+\S|\s*+> ?\d++ ?[|│]")
CARET = re.compile(r"[\s|]*+[~^]*\^[~^]*+(?:$|[ -])")
GUTTER = re.compile(r"\s*+(?:\d*+ *+[|│]|\d++ |= \w++:|\.\.\.$|(?:note|help|hint): )")

VARYING = any_of(
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d(?:[.,]\d++)?|\b\d[\d.]{0,12}+ ?ms\b",
    r"\b(?:0x[0-9a-f]{6,}+|[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,}+)",
)
"""Times, addresses and generated ids do not make two errors distinct."""
