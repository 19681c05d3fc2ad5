"""The lines of one file that match a pattern, and those around them."""

import codecs
import math
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import regex

from treadle_servers import documents
from treadle_servers.fs.passed_over import Reason
from treadle_servers.paths import open_file
from treadle_servers.results import ToolError

MAX_PATTERN_CHARACTERS = 2000
MAX_REPEATS = 1_000_000  # Counted repeats are unrolled in memory, and nested ones multiply.
BLOCK_BYTES = 1_000_000
SHOWN_CHARACTERS = 240
SEPARATOR = "--"  # before each run of lines, when there is context
_SPANS_LINES = re.compile(r"\n|\\[nR]|\(\?[a-z]*s[a-z]*[:)]")  # A pattern that names a line end, or has the s flag.

Hit = tuple[int, str]  # a line's number, and what is shown of it


class Late(Exception):
    """The deadline has passed. Not TimeoutError, which is an OSError."""


def seconds_until(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise Late
    return seconds


class Search:
    def __init__(self, pattern: str, context: int, deadline: float) -> None:
        self._pattern, self._context, self._deadline = _compile(pattern), context, deadline
        self._may_span_lines = bool(_SPANS_LINES.search(pattern))

    def lines_of(self, real: Path, name: str, pass_over: Callable[[Reason], None]) -> Iterator[str]:
        """As grep prints them. `pass_over` is told, once, if the file could not be searched in full."""
        reasons: list[Reason] = []
        with open_file(real) as file:
            hits = self._hits(self._blocks(file, reasons))
            if self._context:
                yield from _with_context(hits, real, name, self._context)
            else:
                yield from (f"{name}:{number}:{text}" for number, text in hits)
        if reasons:
            pass_over(reasons[-1])

    def _blocks(self, file: BinaryIO, reasons: list[Reason]) -> Iterator[str]:
        """The file's text, in whole lines if they allow it."""
        decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        while block := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES):
            if reason := _why_not_text(block):
                reasons.append(reason)
                return
            text = decoder.decode(block, final=len(block) < BLOCK_BYTES).replace("\r\n", "\n")
            if len(block) == 2 * BLOCK_BYTES:
                reasons.append(Reason.LONG_LINE)
            if not self._pattern.pattern.isascii() and text.count("\ufffd") > block.count("\ufffd".encode()):
                reasons.append(Reason.ENCODING)
            yield text

    def _hits(self, blocks: Iterator[str]) -> Iterator[Hit]:
        number = 1
        for text in blocks:
            position, end = 0, len(text.removesuffix("\n"))
            while position <= end and (match := self._next_match(text, position, end)):
                at = match.start()
                number += text.count("\n", position, at)
                left = text.rfind("\n", 0, at) + 1
                right = newline if (newline := text.find("\n", at)) >= 0 else end
                if match.end() > right and not self._may_span_lines:  # As \s* does, from an empty line above.
                    match = self._next_match(text, left, right)
                if match:
                    yield number, _around(text[left:right], match.start() - left)
                number += 1 if newline >= 0 else 0
                position = right + 1
            number += text.count("\n", position)

    def _next_match(self, text: str, start: int, end: int) -> regex.Match[str] | None:
        try:
            return self._pattern.search(text, start, end, concurrent=True, timeout=seconds_until(self._deadline))
        except (TimeoutError, MemoryError):
            raise Late from None


def _why_not_text(block: bytes) -> Reason | None:
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return Reason.ENCODING
    return Reason.BINARY if b"\0" in block[: documents.SNIFFED_BYTES] or documents.is_pdf(block) else None


def _with_context(hits: Iterator[Hit], real: Path, name: str, context: int) -> Iterator[str]:
    with open_file(real) as file:
        others = _OtherLines(file, name)
        previous = 0  # the number of the last hit
        for number, text in hits:
            if previous:
                yield from others.between(previous + 1, min(previous + context, number - 1))
            if not previous or number - previous > 2 * context + 1:
                yield SEPARATOR
            yield from others.between(max(previous + 1, number - context), number - 1)
            yield f"{name}:{number}:{text}"
            previous = number
        if previous:
            yield from others.between(previous + 1, previous + context)


class _OtherLines:
    """A second pass over a file, which only goes forward, and so gives no line twice."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name, self._number = file, name, 0

    def between(self, first: int, last: int) -> Iterator[str]:
        while self._number < last and (line := self._file.readline(BLOCK_BYTES)):
            self._number += 1
            piece = line
            while piece and not piece.endswith(b"\n"):  # The rest of a very long line.
                piece = self._file.readline(BLOCK_BYTES)
            if self._number >= first:
                text = line.decode("utf-8-sig", "replace").removesuffix("\n").removesuffix("\r")
                yield f"{self._name}-{self._number}-{_around(text, 0)}"


def _around(line: str, column: int) -> str:
    start = max(min(column - SHOWN_CHARACTERS // 3, len(line) - SHOWN_CHARACTERS), 0)
    end = start + SHOWN_CHARACTERS
    before, after = "…" if start > 0 else "", "…" if end < len(line) else ""
    return before + line[start:end] + after


def _compile(pattern: str) -> regex.Pattern[str]:
    repeats = (max(int(count), 1) for count in re.findall(r"\{\s*([0-9]+)", pattern))
    if len(pattern) > MAX_PATTERN_CHARACTERS or math.prod(repeats) > MAX_REPEATS:
        raise ToolError(f"The pattern is over {MAX_PATTERN_CHARACTERS} characters or repeats too much. Simplify it.")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise ToolError(f"Not a regular expression: {error}. Put a backslash before literal ( [ * + ?") from None
