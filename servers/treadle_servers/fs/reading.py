"""A file as a model can take it in: text and PDFs in pages that together are the whole, and a picture as a picture."""

import codecs
import io
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from treadle_servers import documents
from treadle_servers.fs.workspace import NOTE_BYTES, Workspace
from treadle_servers.paths import open_file
from treadle_servers.results import Illustrated, ToolError

MAX_FILE_BYTES = 1_000_000_000
COUNTED_BYTES = 2_000_000  # The lines of a larger file are not counted for every page.
SMALL_BYTES = 200_000
EMPTY = "(empty file)"
NOT_UTF8 = "[Not UTF-8: \ufffd stands for other bytes. Use edit, not write.]"


@dataclass(frozen=True)
class Wanted:
    """The part of a file to show. In a PDF, `offset` and `limit` count pages, and otherwise lines."""

    page_bytes: int
    offset: int = 1
    limit: int | None = None
    line_numbers: bool = False

    @property
    def first(self) -> int:
        return max(int(self.offset), 1)


def read_if_quick(workspace: Workspace, path: str, wanted: Wanted) -> str | Illustrated | None:
    """None for a PDF, or a file in which finding a line may take long."""
    with open_file(workspace.to_read(path)) as file:
        if documents.is_pdf_file(file) or os.fstat(file.fileno()).st_size > SMALL_BYTES:
            return None
        return _picture_or_text(file, path, wanted, workspace.room)


def read(workspace: Workspace, path: str, wanted: Wanted) -> str | Illustrated:
    """For a worker, since it may take long."""
    with open_file(workspace.to_read(path)) as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
            raise ToolError(f"{path} has {size:,} bytes, and the most is {MAX_FILE_BYTES:,}. Use search or a command.")
        if documents.is_pdf_file(file):
            return _pdf_pages(documents.Pdf(file), path, wanted)
        return _picture_or_text(file, path, wanted, workspace.room)


def _picture_or_text(file: BinaryIO, path: str, wanted: Wanted, longest_line: int) -> str | Illustrated:
    start, size = os.pread(file.fileno(), documents.SNIFFED_BYTES, 0), os.fstat(file.fileno()).st_size
    if media_type := documents.picture_type(start):
        if size > documents.MAX_PICTURE_BYTES:
            raise ToolError(f"{path} is a picture of over {documents.MAX_PICTURE_BYTES:,} bytes. Shrink it first.")
        return Illustrated(f"{path} ({media_type}, {size:,} bytes)", media_type, file.read(size))
    if b"\0" in start:
        raise ToolError(f"{path} is binary or UTF-16 ({size:,} bytes). Use a command to inspect or convert it.")
    return _text_page(file, path, size, wanted, longest_line)


def _text_page(file: BinaryIO, path: str, size: int, wanted: Wanted, longest_line: int) -> str:
    lines = _Lines(io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="\n"), longest_line)
    first = wanted.first
    rest = itertools.islice(lines, min(first - 1, size), None)
    page, more_follow = _fill_page(_numbered(rest) if wanted.line_numbers else (line.text for line in rest), wanted)
    if not page and size and first > 1:
        raise ToolError(f"{path} ends at line {lines.count}. Use a smaller offset.")
    text = "".join(page)
    if more_follow:
        text += _how_to_read_on(lines, size, first, last=first + len(page) - 1)
    return _with_encoding_note(text, file) or EMPTY


def _with_encoding_note(text: str, file: BinaryIO) -> str:
    if "\ufffd" in text:
        try:
            codecs.getincrementaldecoder("utf-8")().decode(os.pread(file.fileno(), COUNTED_BYTES, 0))
        except UnicodeDecodeError:
            return f"{text}\n{NOT_UTF8}"
    return text


def _pdf_pages(pdf: documents.Pdf, path: str, wanted: Wanted) -> str:
    first = wanted.first
    if first > pdf.page_count:
        raise ToolError(f"{path} has {pdf.page_count} pages, and in a PDF offset counts pages. Use a smaller one.")
    pages, more_follow = _fill_page(map(pdf.page, range(first, pdf.page_count + 1)), wanted)
    last = first + len(pages) - 1
    note = f"\n[Pages {first}-{last} of {pdf.page_count}. Read on with offset={last + 1}.]" if more_follow else ""
    return "".join(pages) + note


def _fill_page(parts: Iterator[str], wanted: Wanted) -> tuple[list[str], bool]:
    """The parts that fit, and whether more follow. The first is always taken, so that reading goes on."""
    page: list[str] = []
    room = wanted.page_bytes - NOTE_BYTES
    for part in parts:
        room -= len(part.encode())
        if len(page) == wanted.limit or (page and room < 0):
            return page, True
        page.append(part)
    return page, False


def _how_to_read_on(lines: "_Lines", size: int, first: int, last: int) -> str:
    split = " A very long line counts as several." if lines.split else ""
    total = lines.count + sum(1 for _ in lines) if size <= COUNTED_BYTES else f"a file of {size:,} bytes"
    return f"\n[Lines {first}-{last} of {total}.{split} Read on with offset={last + 1}.]"


class _Line(NamedTuple):
    text: str
    number: int  # as an editor counts, so the pieces of a long line share one
    continues: bool  # it is a later piece of a long line


def _numbered(lines: Iterator[_Line]) -> Iterator[str]:
    """As `cat -n` does. A page that begins inside a line marks the cut, where redaction looks for part of a secret."""
    for index, line in enumerate(lines):
        if not line.continues:
            yield f"{line.number:6}\t{line.text}"
        else:
            yield line.text if index else f"{line.number:6}\t…{line.text}"


class _Lines(Iterator[_Line]):
    """A file's lines, where one of over `longest` bytes comes in pieces.

    `longest` does not depend on a call's room, so an offset means the same in every call.
    """

    def __init__(self, text: io.TextIOBase, longest: int) -> None:
        self._text, self._longest = text, longest
        self._rest, self._number = "", 0
        self.count, self.split = 0, False

    def __next__(self) -> _Line:
        line, continues = self._rest, bool(self._rest)
        if not line.endswith("\n"):
            line += self._text.readline(self._longest + 1 - len(line))
        if not line:
            raise StopIteration
        piece = line.encode()[: self._longest].decode(errors="ignore")
        self._rest = line[len(piece) :]
        self._number += not continues
        self.count += 1
        self.split |= bool(self._rest)
        return _Line(piece, self._number, continues)
