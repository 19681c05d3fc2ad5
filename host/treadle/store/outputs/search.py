"""Searching a saved output for a pattern that the model chose. This runs in a worker process."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

CONTEXT_BYTES = 200  # of a long line, on each side of a match
BLOCK_BYTES = 1_000_000  # decoded at a time
OVERLAP_BYTES = 10_000  # so that a match which begins in one block may end in the next
DROPPED = re.compile(r"\n\[… ([\d,]+) bytes dropped …\]\n".encode())  # the shell's note


def search(path: str, room: int, offset: int, pattern: str) -> str:
    """The matching lines, each after its offset, in at most `room` bytes. Raises ValueError for a bad pattern."""
    import regex

    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, KeyError, OverflowError) as error:
        raise ValueError(str(error)) from None
    lines: list[str] = []
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        shown = offset
        for at in _match_offsets(data, offset, compiled):
            if at < shown:
                continue
            line, shown = _line_around(data, at)
            room -= len(line.encode()) + 1
            if room < 0 and lines:
                return "\n".join([*lines, f"[More lines match. Go on with offset={at}.]"])
            lines.append(line)
        return "\n".join(lines) or _no_match(data, offset)


def _match_offsets(data: mmap.mmap, start: int, pattern: regex.Pattern[str]) -> Iterator[int]:
    """Searched as text, since in bytes a pattern would miss `É` for `(?i)é`, and take `é` for two characters."""
    ends_lines = "$" in pattern.pattern and "\\r" not in pattern.pattern
    while start < len(data):
        limit = min(start + 2 * BLOCK_BYTES, len(data))
        end = data.find(b"\n", min(start + BLOCK_BYTES, limit), limit) + 1 or limit
        text = data[start : end + OVERLAP_BYTES].decode(errors="surrogateescape")
        at, counted = start, 0
        for match in pattern.finditer(text.replace("\r\n", "\n\n") if ends_lines else text):  # The length is kept.
            at += len(text[counted : match.start()].encode(errors="surrogateescape"))
            counted = match.start()
            if at >= end:
                break
            yield at
        start = end


def _no_match(data: mmap.mmap, offset: int) -> str:
    """Says what was not searched."""
    text = "No line matches."
    if offset:
        text += f" What is before offset {offset} was not searched."
    if dropped := DROPPED.search(data):
        text += f" The {dropped[1].decode()} bytes that the tool dropped were not searched."
    return text


def _line_around(data: mmap.mmap, at: int) -> tuple[str, int]:
    """The line to show, and the offset at which it ends."""
    first, last = max(at - CONTEXT_BYTES, 0), min(at + CONTEXT_BYTES, len(data))
    start = data.rfind(b"\n", first, at) + 1 or first
    end = data.find(b"\n", at, last) + 1 or last
    return f"{start}: {data[start:end].decode(errors='ignore').rstrip()}", end
