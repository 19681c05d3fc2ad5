"""Testing one argument of a call against a rule's `where`. Doubt always counts against the call."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable
from enum import Enum, auto
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import PurePath
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator, model_validator

from treadle.core.values import Setting

Resolve = Callable[[str], PurePath]  # a path as the tool would find it: absolute, with links followed

# One command and its words: no operator, redirection, substitution, comment or second line outside quotes.
PLAIN_COMMAND = re.compile(r"""(?:[^;&|<>()$`#\n\r\\'"]|\\[^\n]|'[^']*'|"(?:[^"$`\\]|\\[^\n])*+")*+""")
SEPARATOR = re.compile(r"[;&|()`\n]")
# Where a separator does not end the command around it.
ENCLOSED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|\$\([^()]*\)|`[^`]*`|[<>]&|&>""", re.DOTALL)
SHELL_SIGNS = ";&|()`\n'\"\\<> "
# Past these, an argument would take long to judge, so it counts as doubtful.
MAX_SHELL_SIGNS = 50_000
MAX_LEXED = MAX_PATH = 4096
MAX_ITEMS = 1000


class Matcher(Setting):
    """One entry of a rule's `where`, as the operator writes it."""

    under: str | None = None
    """The argument is a path in this folder."""
    host: str | None = None
    """It is a URL whose host fits this glob."""
    words: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """It is a command that begins with these words."""
    equals: JsonValue = None
    """It has this value."""

    @field_validator("under")
    @classmethod
    def _a_folder(cls, folder: str | None) -> str | None:
        if folder and "${" in folder:
            raise ValueError("variables are not filled in here; give the folder itself, or begin with ~/")
        return folder and os.path.expanduser(folder)  # noqa: PTH111 - Path.expanduser raises for an unknown user

    @field_validator("host")
    @classmethod
    def _a_host(cls, host: str | None) -> str | None:
        if host is not None and (not re.fullmatch(r"[\w.*?:\[\]!-]+", host, re.ASCII) or host.count(":") == 1):
            raise ValueError('give only the host, in ASCII, with no scheme, port or path, as in host = "*.example.com"')
        return host

    @model_validator(mode="after")
    def _just_one(self) -> Self:
        if sum(value is not None for value in (self.under, self.host, self.words, self.equals)) != 1:
            raise ValueError("give exactly one of under, host, words and equals")
        if any(word.split() != [word] for word in self.words or ()):
            raise ValueError('give each word by itself, as in words = ["git", "status"]')
        return self


def surely_matches(matcher: Matcher, value: object, resolve: Resolve) -> bool:
    """The test for an `allow` rule, which doubt does not satisfy."""
    if matcher.equals is not None:
        return _is_exactly(value, matcher.equals)
    if matcher.words:
        command = _as_command(value)
        return command is not None and _begins_with(command, matcher.words)
    return all(_locate(matcher, text, resolve) is _Found.YES for text in _as_texts(value))


def may_match(matcher: Matcher, value: object, resolve: Resolve) -> bool:
    """The test for an `ask` or `deny` rule, which doubt does satisfy."""
    if matcher.equals is not None:
        return _resembles(value, matcher.equals)
    if matcher.words:
        command = _as_command(value)
        return command is None or _may_mention(command, matcher.words)
    return any(_locate(matcher, text, resolve) is not _Found.NO for text in _as_texts(value))


def _is_exactly(value: object, wanted: JsonValue) -> bool:
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)  # In Python, True == 1.


def _resembles(value: object, wanted: JsonValue) -> bool:
    if isinstance(value, list) and value != wanted:
        return any(_resembles(item, wanted) for item in value)
    if isinstance(value, str) and isinstance(wanted, str):
        return value.strip().casefold() == wanted.casefold()
    return _is_exactly(value, wanted)


def _as_command(value: object) -> str | None:
    if isinstance(value, str):
        return value
    return shlex.join(words) if (words := _list_of_texts(value)) else None


def _as_texts(value: object) -> list[str] | list[None]:
    """The paths or URLs that the argument holds. None stands for one that cannot be judged."""
    if isinstance(value, str):
        return [value]
    texts = _list_of_texts(value)
    return texts if 0 < len(texts) <= MAX_ITEMS else [None]


def _list_of_texts(value: object) -> list[str]:
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else []


class _Found(Enum):
    YES = auto()
    NO = auto()
    UNCLEAR = auto()


def _locate(matcher: Matcher, text: str | None, resolve: Resolve) -> _Found:
    """Whether a URL is on the matcher's host, or a path under its folder."""
    if text is None:
        return _Found.UNCLEAR
    try:
        if matcher.host:
            found = fnmatchcase(_host(text), matcher.host.lower().rstrip("."))
        else:
            found = _path(text, resolve).is_relative_to(resolve(matcher.under or "."))
    except ValueError:
        return _Found.UNCLEAR
    return _Found.YES if found else _Found.NO


def _path(text: str, resolve: Resolve) -> PurePath:
    if "://" in text or len(text) > MAX_PATH:
        raise ValueError("some tools take file:// for a path")
    return resolve(text)


def _host(url: str) -> str:
    host = urlsplit(url).hostname
    if not host or not host.isascii() or "%" in host or re.search(r"[\\\x00-\x20]", url.partition("?")[0]):
        raise ValueError("parsers disagree about such a URL's host")
    return host.rstrip(".")


def _begins_with(command: str, words: tuple[str, ...]) -> bool:
    if not PLAIN_COMMAND.fullmatch(command):
        return False
    # shlex is slow, so it gets only the beginning. The NUL keeps a word that is cut there from matching.
    lexer = shlex.shlex(command[:MAX_LEXED] + "\0" * (len(command) > MAX_LEXED), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return tuple(islice(lexer, len(words))) == words
    except ValueError:  # The cut fell inside quotes.
        return False


def _may_mention(command: str, words: tuple[str, ...]) -> bool:
    """Whether some part of the command has the words in order, so `x && /bin/git -C . push` mentions `git push`."""
    unquoted = command.replace("\\\n", "").replace("\\", "").replace("'", "").replace('"', "")
    if not all(word in unquoted for word in words):
        return False
    if sum(map(command.count, SHELL_SIGNS)) > MAX_SHELL_SIGNS:
        return True  # Too intricate to read quickly.
    # Read twice: quoted text may be a command, as after `sh -c`, or one word, as after `git commit -m`.
    readings = command + "\n\n" + ENCLOSED.sub(lambda text: SEPARATOR.sub(" ", text[0]), command)
    for part in SEPARATOR.split(re.sub(r"""\\\n|['"\\]""", "", readings)):
        tokens = iter(re.split(r"[\s<>]+", part) if words[0] in part else ())
        if all(any(word in (token, token.rpartition("/")[2]) for token in tokens) for word in words):
            return True
    return False
