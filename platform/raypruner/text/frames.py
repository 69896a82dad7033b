"""The frames of a stack trace belong either to the user's code or to a library."""

import re

_FRAME = re.compile(
    r"""\s*+(?:
      File\ "[^"]++",\ line\ \d                           # Python
    | (?:at|bei|à|en|em|в|場所|在|위치:)\ (?=\S).*?(?:[(:]\S*\d\)?|\)(?:\ ~?\[.*\])?|:\w+\ \d+)(?:\ \{)?$  # JVM, Node, .NET, Rust
    | (?:❯|from|\#|\#\d++)\ .*?\w(?::\d|\(\d++\))         # Vitest, Ruby, PHP, sanitizers, gdb
    | (?:at|by)\ 0x[0-9A-F]++:                            # Valgrind
    | \S+\.go:\d++(?:\ \+0x[0-9a-f]++.*)?$                # Go
    | \S+\.\w++:\d++:\ ?in\                               # pytest, Ruby
    | \S+\ \(\S+:\d++:\d++\)$                             # node:test
    )""",
    re.VERBOSE,
)
_LIBRARY = re.compile(
    r"""
      (?:site|dist)-packages|[/\\]lib[/\\]python\d|<frozen\ |node_modules|\bnode:|\(internal/|\(<anonymous>\)
    | \bat\ (?:[\w.@]*/)*(?:javax?|jdk|sun|com\.sun|kotlinx?|scala|junit|org\.(?:junit|testng|gradle|opentest4j|assertj
        |mockito|hamcrest|springframework|apache\.(?:maven|catalina|coyote|tomcat))|worker\.org\.gradle)\.
    | \ (?:System|Microsoft|Xunit|NUnit)\.[\w.`]++[(\[<]|/rustc/|/\.cargo/registry/|/\.rustup/|/gems/|/lib/ruby/|/vendor/
    | /src/(?:runtime|testing|reflect|net/http)/|/pkg/mod/|_testmain\.go|libsanitizer|sysdeps/|/csu/|/usr/(?:include|lib)/
    """,
    re.VERBOSE,
)


def is_frame(text: str) -> bool:
    return bool(_FRAME.match(text))


def is_library(text: str) -> bool:
    return bool(_LIBRARY.search(text))
