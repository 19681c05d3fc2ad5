"""Reading a file and writing it back changes nothing unnoticed.

What `read` and `search` show is not always what a file holds. A byte order mark and line ends are put back. Text that
holds something which we added, or lacks something which we cut, is refused. Each check compares with the file as it is,
so that one which really holds such words can be written.
"""

import codecs
import re
from collections import defaultdict, deque
from collections.abc import Iterator

from treadle_servers import documents
from treadle_servers.fs.reading import EMPTY, NOT_UTF8
from treadle_servers.results import ToolError

_PAGE_NOTE = re.compile(
    r"\n\[Lines (?P<first>\d{1,12})-(?P<last>\d{1,12}) of (?P<total>[^.\n]{1,40})\.(?P<split> A [^.\n]{1,60}\.)?"
    r" Read on with offset=\d+\.\]"
)
_CLIP_NOTE = re.compile(r"\n\n\[Clipped: the whole output is [\d,]+ bytes, saved at [^\n]{1,4200}\"\)\.\]\n\n")
_NUMBERED = re.compile(r"^(?=[ \d]{6}\t) *\d+\t(.*)$", re.MULTILINE)
_EXCERPT = re.compile(r"^(?=…|.{200,300}…$)…?(.{200,300}?)…?$", re.MULTILINE)
MAX_EXCERPTS = 20  # looked for in the file, each in one pass
ENDING_CHARACTERS = 200


def to_write(before: bytes | None, content: str, path: str, longest_line: int) -> tuple[bytes, list[str]]:
    """The bytes for a whole file, and what to tell the model of them. Raises ToolError if they would do damage.

    `before` is None for a new file. `longest_line` is where `read` cuts a line.
    """
    old, new = _as_shown(before or b""), content.replace("\r\n", "\n")
    faults = [*_additions(old, new)]
    if before is not None:
        faults += [*_stand_ins(before, old, new), *_cuts(old, new, longest_line)]
    _refuse_first(faults, path, "Use edit to change part of a file, or a command to copy it.")
    return _in_form_of(before or b"", content.encode())


def check_edit(before: bytes, new: str, path: str) -> None:
    """Raises ToolError if an edit's new text holds something that was only shown with the file."""
    _refuse_first([*_additions(_as_shown(before), new.replace("\r\n", "\n"))], path, "Leave that out of new.")


def is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def _as_shown(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _refuse_first(faults: list[str], path: str, remedy: str) -> None:
    if faults:
        raise ToolError(f"{path} was not changed: {faults[0]}. {remedy}")


def _additions(old: str, new: str) -> Iterator[str]:
    if (note := _PAGE_NOTE.search(new)) and note[0].strip() not in old and _is_under_a_page(note, old, new):
        yield f"the text holds the note under a page, {note[0].strip()}, so the rest of the file may be missing"
    if (note := _CLIP_NOTE.search(new)) and note[0] not in old:
        yield "the text holds the notice of a clipped result, which stands where its middle was left out"
    if _has_line_numbers(old, new):
        yield "its lines begin with the numbers that read shows, which are not in the file"
    if any(excerpt not in old and core in old for excerpt, core in _excerpts(new)):
        yield "the text holds a long line as search shows it, cut short at a …"


def _is_under_a_page(note: re.Match[str], old: str, new: str) -> bool:
    """Whether the note is true of the file, or of the text above it. Otherwise it is only being quoted."""
    lines_in_file = old.count("\n") + (not old.endswith("\n"))
    lines_above = new.count("\n", 0, note.start())
    is_inexact = bool(note["split"]) or not note["total"].isdecimal()
    fits_file = bool(old) and (is_inexact or note["total"] == str(lines_in_file))
    ends_page = bool(note["split"]) or new.endswith("\n", 0, note.start())
    return fits_file or (ends_page and lines_above == int(note["last"]) - int(note["first"]) + 1)


def _has_line_numbers(old: str, new: str) -> bool:
    """Whether half of its lines have a number that the file's lack, and some are the file's own."""
    numbered = _NUMBERED.findall(new)
    if not numbered or 2 * len(numbered) < new.count("\n") or _NUMBERED.match(old):
        return False
    return not set(old.split("\n")).isdisjoint(filter(None, numbered))


def _excerpts(new: str) -> list[tuple[str, str]]:
    """Lines that look like what `search` shows of a long one, each with and without its ellipses."""
    found = _EXCERPT.finditer(new) if "…" in new else ()
    return [(match[0], match[1]) for match in found][:MAX_EXCERPTS]


def _stand_ins(before: bytes, old: str, new: str) -> Iterator[str]:
    if "\ufffd" in new and not is_utf8(before):
        yield "it is not UTF-8, and each \ufffd would replace bytes that could not be shown (iconv converts a file)"
    if new.endswith(NOT_UTF8) and NOT_UTF8 not in old:
        yield "the text ends with the note that read adds"
    if not before and new.strip() == EMPTY:
        yield f"it is empty, and {EMPTY} is only how read says so"
    if documents.is_pdf(before) and not documents.is_pdf(new.encode()):
        yield "it is a PDF, of which read shows only the text"


def _cuts(old: str, new: str, longest_line: int) -> Iterator[str]:
    """A page that is written back without its note."""
    last_line = new.removesuffix("\n").rpartition("\n")[2]
    if len(last_line.encode()) > longest_line - 4 and _is_cut_short(last_line, old):
        yield "the text ends partway through a long line of the file, as a page does"
    if len(new) > longest_line // 2 and len(old) - len(new) > longest_line and old.startswith(new):
        yield "the text is only the start of the file, as a page is, and the rest would be lost"


def _is_cut_short(line: str, old: str) -> bool:
    """Whether the line ends as the inside of a longer one does, and as none of the file's lines ends."""
    ending = line[-ENDING_CHARACTERS:]
    longer = [whole for whole in old.split("\n") if len(whole) > len(line) and ending in whole]
    is_whole = f"{line}\n" in f"{old}\n"
    return not is_whole and any(whole.startswith(line) or not whole.endswith(ending) for whole in longer)


def _in_form_of(before: bytes, data: bytes) -> tuple[bytes, list[str]]:
    """With the file's line ends and byte order mark, which a model cannot be relied on to see or to type."""
    notes = []
    if b"\r\n" in before and b"\n" in data and b"\r\n" not in data:
        data = _with_line_ends_of(before, data)
        notes.append("Its CRLF line ends were kept; a command can change them.")
    if data and before.startswith(codecs.BOM_UTF8) and not data.startswith(codecs.BOM_UTF8):
        data = codecs.BOM_UTF8 + data
        notes.append("Its byte order mark was kept.")
    if not is_utf8(before):
        notes.append("It was not UTF-8, and now is.")
    return data, notes


def _with_line_ends_of(before: bytes, data: bytes) -> bytes:
    """Where ends are mixed, a line that was there keeps its own, and a new one gets the usual."""
    if before.count(b"\r\n") == before.count(b"\n"):
        return data.replace(b"\n", b"\r\n")
    ends: defaultdict[bytes, deque[bytes]] = defaultdict(deque)
    for line in before.removeprefix(codecs.BOM_UTF8).split(b"\n")[:-1]:
        ends[line.removesuffix(b"\r")].append(b"\r\n" if line.endswith(b"\r") else b"\n")
    usual = b"\r\n" if 2 * before.count(b"\r\n") > before.count(b"\n") else b"\n"
    *lines, unended = data.split(b"\n")
    return b"".join(line + (ends[line].popleft() if ends.get(line) else usual) for line in lines) + unended
