"""Variables in other hosts' notations. They look like ordinary text, so only a plain case is filled in."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from treadle.config.variables import VARIABLE

WHOLE_VALUE = re.compile(r"((?i:Bearer) )?\$([A-Za-z_][A-Za-z0-9_]*)")
# A $ in the middle of a word is a password's, and one before small letters may be.
SUSPECT = re.compile(
    r"(?<![\w$\\])\$([A-Z_][A-Z0-9_]+)\b|%([A-Z_][A-Z0-9_]{2,})%|\{env:(\w+)\}"
    r"|\$\{\{? *(?:[a-z]+\.){1,2}(\w+) *\}|\$\{[A-Z_]+[-:?]|\{file:"
)


def in_our_notation(value: str, environ: Container[str]) -> str:
    """For an `env` or header value: `$NAME` and `Bearer $NAME` get their braces, if the variable is set."""
    whole = WHOLE_VALUE.fullmatch(value)
    return f"{whole[1] or ''}${{{whole[2]}}}" if whole and whole[2] in environ else value


def warnings_about(written: str, where: str) -> Iterator[str]:
    """For what looks like a variable but will reach the server as it is. A value may be secret, so is not quoted."""
    found = SUSPECT.search(VARIABLE.sub(" ", written))
    if found and found.lastindex:
        name = found[found.lastindex]
        yield f"In {where}, the variable {name} is passed on as text; set it for Treadle, and write ${{{name}}}."
    elif found or WHOLE_VALUE.fullmatch(written):
        yield f"In {where}, what looks like a variable is passed on as text; if it is one, set it and write ${{NAME}}."
