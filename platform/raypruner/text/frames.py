"""The frames of a stack trace belong either to the user's code or to a library."""

import re
from collections.abc import Sequence

from raypruner.text.lines import indent_of
from raypruner.text.patterns import any_of

_FRAME = any_of(
    r'(?:\| ++)?File "[^"]++", line \d',  # Python
    # the JVM, Node, Rust, and .NET in several languages
    r"(?:at|bei|à|en|em|в|場所|在|위치:) (?=\S).*?(?::\d++\)?|\)(?: ~?\[[^\]]*+\])?|:\w++ \d++\.?)(?: \{)?$",
    r"(?:❯|from|#|#\d++) .*?\w(?::\d|\(\d++\))",  # Vitest, Ruby, PHP, sanitizers and gdb
    r"(?:at|by) 0x[0-9A-F]++:",  # Valgrind
    r"\d++ ++(?:\[\w++\] ++)*+0x\w++ .* at \S+\.swift:\d",
    r"\S+\.go:\d++(?: \+0x[0-9a-f]++.*)?$",
    r"\S+\.\w++:\d++: ?in (?:\S++|['`][^']*+')$",  # pytest and Ruby
    r"\S++ \(\S+:\d++:\d++\)$|\S+\.php:\d++$",  # node:test and PHPUnit
    indented=True,
)
_JVM_LIBRARIES = (
    r"javax?|jdk|sun|com\.sun|kotlinx?|scala|junit|worker\.org\.gradle|org\.apache\.(?:maven|catalina|coyote|tomcat)"
    r"|org\.(?:junit|testng|gradle|opentest4j|assertj|mockito|hamcrest|springframework)"
)
_LIBRARY = any_of(
    r"(?:site|dist)-packages|[/\\]lib[/\\]python\d|<frozen ",
    r"node_modules|\bnode:|\(internal/|\(<anonymous>\)",
    rf"\bat (?:[\w.@]*+/)*+(?:{_JVM_LIBRARIES})\.",
    r"^\s*+\S++ (?:System|Microsoft|Xunit|NUnit)\.",
    r"/rustc/|/\.cargo/registry/|/\.rustup/|/gems/|/lib/ruby/|/vendor/",
    r"/src/(?:runtime|testing|reflect|net/http)/\w++\.go|/pkg/mod/|_testmain\.go",
    r"libsanitizer|sysdeps/|/csu/|/usr/(?:include|lib)/",
)


def is_frame(text: str) -> bool:
    return bool(_FRAME.match(text))


def is_library(text: str) -> bool:
    return bool(_LIBRARY.search(text))


def frame_lines(index: int, texts: Sequence[str]) -> list[int]:
    """Return a frame with the line of code that Python prints under it, or the name that Go and Rust print above."""
    text = texts[index]
    is_python = text.lstrip().startswith("File ") or ".py:" in text
    if is_python and index + 1 < len(texts) and indent_of(texts[index + 1]) > indent_of(text):
        return [index, index + 1]
    is_named_above = index > 0 and (".go:" in text or re.match(r"\s*+\d++: \S", texts[index - 1]))
    return [index - 1, index] if is_named_above else [index]
