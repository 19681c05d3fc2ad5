"""Keeping `[redacted]` and U+FFFD out of files, where they stand for something that the model was not shown.

Only the host knows the secrets, and which files a task has read, so the fs server cannot make this check. The same
words are written freely wherever they stand for nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import anyio.to_thread

from treadle.core.state import State
from treadle.core.values import Call, UserMessage
from treadle_servers.fs.workspace import Workspace
from treadle_servers.fs.writing import MAX_FILE_BYTES
from treadle_servers.paths import read_small
from treadle_servers.redaction import REDACTED
from treadle_servers.results import ToolError
from treadle_servers.settings import Confinement

Redact = Callable[[str], str]

WRITTEN_TEXT = {"fs__write": "content", "fs__edit": "new"}  # the argument of each tool that reaches the disk
STANDS_FOR = {REDACTED: "a secret", "\ufffd": "bytes that are not UTF-8"}
MAX_FILES_READ = 20  # the latest, of those in which the model saw a stand-in
MAX_READ_BYTES = 2_000_000  # of each of those
CONTEXT_CHARACTERS = 16


async def refusal(state: State, call: Call, confinement: Confinement, redact: Redact) -> str | None:
    """Why the call must not be made, if it would write a stand-in in place of the real thing."""
    text, path = call.arguments.get(WRITTEN_TEXT.get(call.name, "")), call.arguments.get("path")
    if call.name not in WRITTEN_TEXT or not (isinstance(text, str) and isinstance(path, str) and _has_stand_in(text)):
        return None
    files_read = list(dict.fromkeys(_files_read_with_stand_ins(state)))[:MAX_FILES_READ]
    check = _Check(confinement, redact, path, text)
    why = await anyio.to_thread.run_sync(check.fault, call.name == "fs__write", files_read, abandon_on_cancel=True)
    return why and f"{path} was not changed: {why}. Edit only the text around it, or copy the file with a command."


def _has_stand_in(text: str) -> bool:
    return any(stand_in in text for stand_in in STANDS_FOR)


def _files_read_with_stand_ins(state: State) -> Iterator[str]:
    """The latest first."""
    for message in reversed(state.conversation.messages):
        for call, result in message.results if isinstance(message, UserMessage) else ():
            path = call.arguments.get("path")
            if call.name == "fs__read" and isinstance(path, str) and _has_stand_in(result.text):
                yield path


class _Check:
    def __init__(self, confinement: Confinement, redact: Redact, path: str, text: str) -> None:
        self._confinement, self._redact, self._path, self._text = confinement, redact, path, text

    def fault(self, replaces_file: bool, files_read: Sequence[str]) -> str | None:
        before = self._read(self._path, MAX_FILE_BYTES)
        added = set(self._text.splitlines()) - set(before.splitlines())
        if (
            replaces_file
            and any(REDACTED in line for line in added)
            and self._hidden(before) > self._hidden(self._text)
        ):
            return f"it holds a secret, which you were shown as {REDACTED}, and those words would replace it"
        for path in dict.fromkeys([self._path, *files_read]):
            source = before if path == self._path else self._read(path, MAX_READ_BYTES)
            if stand_in := self._copied_from(source, added):
                return f"{stand_in} is not in {path}, but stands there for {STANDS_FOR[stand_in]}"
        return None

    def _hidden(self, text: str) -> int:
        """How many secrets the text holds."""
        return self._redact(text).count(REDACTED) - text.count(REDACTED)

    def _copied_from(self, source: str, lines: set[str]) -> str | None:
        """A stand-in that is in one of the lines, beside the same text as when the source was shown."""
        shown = self._redact(source.encode(errors="surrogateescape").decode(errors="replace"))
        altered = set(shown.splitlines()) - set(source.splitlines())
        return next((each for each in STANDS_FOR if _places(each, altered) & _places(each, lines)), None)

    def _read(self, path: str, max_bytes: int) -> str:
        """Bytes that are not UTF-8 stay distinct from U+FFFD. A file that the model cannot read counts as empty."""
        try:
            real = Workspace(self._confinement).to_read(path)
        except ToolError:
            return ""
        return read_small(real, max_bytes).decode("utf-8-sig", "surrogateescape")


def _places(stand_in: str, lines: set[str]) -> set[tuple[str, str]]:
    """Each use of the stand-in, known by the text before it or, at the start of a line, after it."""
    places = set()
    for line in lines:
        parts = line.split(stand_in)
        for before, after in pairwise(parts):
            lead = before.strip()[-CONTEXT_CHARACTERS:]
            places.add((lead, "" if lead else after.strip()[:CONTEXT_CHARACTERS]))
    return places
