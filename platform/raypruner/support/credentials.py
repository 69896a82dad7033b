"""Hiding credentials in text that is about to leave the machine. Every line stays a line."""

import os
import re

from raypruner.support.errors import redact

HIDDEN = "[REDACTED]"
_NAME = r"""(?: secret | token | passw(?:or)?d | passphrase | (?<![a-z])pass | _pwd | credentials? | (?<![a-z])auth
    | (?:api|access|account|private|secret|signing|encryption|master|license|client)[_-]?key (?:[_-](?:base|data))? )"""
_KNOWN_SHAPE = re.compile(
    r"""
    \b(?: sk-[\w-]{16,} | [sr]k_(?:live|test)_\w{12,} | gh[pousr]_\w{20,} | github_pat_\w{20,} | glpat-[\w-]{16,}
        | (?:hf|npm|gsk|whsec)_[A-Za-z0-9]{24,} | pypi-[\w-]{40,} | xox[a-z]-[\w-]{10,} | xai-[A-Za-z0-9]{30,}
        | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | ya29\.[\w-]{20,} | SG\.[\w-]{16,}\.[\w-]{16,}
        | (?<!-)eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]* | hooks\.slack\.com/services/[\w/]+ )
    """,
    re.VERBOSE,
)
_RANDOM = r"(?=[\w.~+/=-]{0,40}\d) [\w.~+/=-]"
# What leads up to a secret, and the secret.
_INTRODUCED = [
    re.compile(rf"({lead})(?:{secret})", re.VERBOSE | re.IGNORECASE)
    for lead, secret in (
        (r"""authorization \\?["']? \ ?[:=]\ ? \\?["']? (?:basic|token|bearer)\ """, r"[\w.~+/=-]{4,}"),
        (r"\b(?:bearer|password)\ ", _RANDOM + "{8,}"),
        (r"\bcookie:\ ", r"[\w.-]{1,80}=[^\r\n]+"),
        (rf"""--[\w-]{{0,24}} {_NAME} [ =]["']?""", r"""[^\s"'$-][^\s"']*"""),
        (r"""\ (?:-u|--user)\ ["']?[\w.@-]{1,80}:""", r"""(?!\d+\s)[^\s"'$]+"""),
        (r"\b(?:mysql\w{0,5}|sshpass)\b[^\n]{0,200}?\ -p\ ?", r"\S+"),
        (rf"<[\w-]{{0,24}} {_NAME} >", r"[^<\r\n]{4,}"),
        (rf"""{_NAME} \\?["']? (?::\ ?str)? [ \t]{{0,8}} (?:=>|:=|[:=]) [ \t]{{0,8}} \\?["']""", r"""[^"'\r\n]{4,}"""),
        (r"""(?-i:_KEY) \ ?[:=]\ ? \\?["']?""", _RANDOM + "{12,}"),
    )
]
_UNQUOTED = re.compile(rf"""({_NAME} ([ \t]{{0,8}}[:=][ \t]{{0,8}})) ([^\s"'=\[\\][^\s"'\\]{{3,}})""", re.X | re.I)
_CODE = re.compile(r"[$(\[{<]|[A-Za-z_.:]+(?:[(\[]|[,;)\]:]*$)")
_KEY_BLOCK = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----)(.*?)(?=-----END|\Z)", re.DOTALL)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{16,}=*|[A-Za-z0-9+/]{2,15}=+")
_SECRET_VARIABLE = re.compile(rf"(?:{_NAME}|_key)$", re.VERBOSE | re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK](?!\Z)")
_SHORTEST_SECRET_VALUE = 12


def hide_credentials(text: str) -> str:
    """Hide keys of well-known shapes, values that are named as secrets, and the secrets in our own environment."""
    text = _COLOUR.sub("", text)  # `grep --color` puts codes between a name and its value
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET_VALUE and "\n" not in value and _SECRET_VARIABLE.search(name):
            text = text.replace(value, HIDDEN)
    text = _KEY_BLOCK.sub(lambda block: block[1] + _KEY_LINE.sub(HIDDEN, block[2]), text)
    text = _KNOWN_SHAPE.sub(HIDDEN, redact(text))
    for pattern in _INTRODUCED:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return _UNQUOTED.sub(_hide_unless_code, text)


def hide_setting(name: str, value: str) -> str:
    return (
        HIDDEN if _SECRET_VARIABLE.search(name) or name.lower().endswith("authorization") else hide_credentials(value)
    )


def _hide_unless_code(found: re.Match[str]) -> str:
    """`token = next_token` and `token: str` are code. `DB_PASSWORD=word` and `password: word` are not."""
    lead, sign, value = found.groups()
    is_setting = (lead.isupper() and sign == "=") or (lead[:5].lower() == "passw" and "=" not in sign)
    return found[0] if _CODE.match(value) and not is_setting else lead + HIDDEN
