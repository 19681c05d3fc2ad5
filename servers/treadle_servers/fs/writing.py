"""Changes that happen whole or not at all, and leave every other byte alone."""

import errno
import itertools
import os
import re
import secrets
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle_servers.fs import write_back
from treadle_servers.fs.workspace import Workspace
from treadle_servers.paths import open_file, opened_folder
from treadle_servers.redaction import REDACTED
from treadle_servers.results import ToolError

MAX_FILE_BYTES = 32_000_000
MAX_REPLACEMENTS = 10_000

# Tasks share this process, and two edits of one file must both land.
_LOCKS = [threading.Lock() for _ in range(64)]


def write(workspace: Workspace, path: str, content: str) -> str:
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Name a file: its folders are made for it.")
    real = workspace.to_write(path)
    with _LOCKS[hash(real) % len(_LOCKS)]:
        before = _present(real)
        data, notes = write_back.to_write(before, content, path, workspace.room)
        existed = _replace(real, data)
    if before and len(before) - len(data) > workspace.room:  # Perhaps the model read only a page of it.
        notes.append(f"It had {'over ' if len(before) > MAX_FILE_BYTES else ''}{len(before):,} bytes before.")
    return " ".join([f"{'Replaced' if existed else 'Created'} {workspace.name(real)} ({len(data):,} bytes).", *notes])


def _present(real: Path) -> bytes | None:
    """What a write would replace. None if there is nothing that could have been read."""
    try:
        with open_file(real) as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError:
        return None


def edit(workspace: Workspace, path: str, old: str, new: str, replace_all: bool = False) -> str:
    real = workspace.to_write(path)
    with _LOCKS[hash(real) % len(_LOCKS)]:
        with open_file(real) as file:
            change = edited(file.read(MAX_FILE_BYTES + 1), path, old, new, replace_all)
        _replace(real, change.data)
    where = f"in {change.places} places, the first at" if change.places > 1 else "at"
    return f"Edited {workspace.name(real)} {where} line {change.first_line}."


class Edited(NamedTuple):
    data: bytes
    first_line: int
    places: int


def edited(data: bytes, path: str, old: str, new: str, replace_all: bool = False) -> Edited:
    """What a file's bytes become, and where they change. Raises ToolError if the edit cannot apply."""
    _check_edit(data, path, old, new)
    old_bytes, new_bytes = old.encode(), new.encode()
    spans = _locate(data, old_bytes, path, replace_all)
    if len(spans) * (len(new_bytes) - len(old_bytes)) > MAX_FILE_BYTES:
        raise ToolError(f"That would add over {MAX_FILE_BYTES:,} bytes to {path}. Use a command.")
    write_back.check_edit(data, new, path)
    pieces, done, line_end = [], 0, -1
    for start, end in spans:
        if line_end < end:  # Many places may share one huge line.
            line_end, usual = _end_of_line(data, end)
        pieces += [data[done:start], _with_line_ends(data[start:end], old_bytes, new_bytes, usual)]
        done = end
    return Edited(b"".join([*pieces, data[done:]]), data.count(b"\n", 0, spans[0][0]) + 1, len(spans))


def _check_edit(data: bytes, path: str, old: str, new: str) -> None:
    if old == new:
        raise ToolError("old and new are the same, so there is nothing to change.")
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large to edit. Use a command.")
    if not (old + new).isascii() and not write_back.is_utf8(data):
        raise ToolError(f"{path} is not UTF-8, so old and new must be ASCII. Convert it first, as with iconv.")


def _locate(data: bytes, old: bytes, path: str, replace_all: bool) -> list[tuple[int, int]]:
    """Where each `old` starts and ends, taking LF and CRLF as the same."""
    plain, old = data.replace(b"\r\n", b"\n"), old.replace(b"\r\n", b"\n")
    if (start := plain.find(old)) < 0:
        raise ToolError(f"old was not found in {path}.{_hint(plain, old)} Read the file and copy the text exactly.")
    if not replace_all and (again := plain.find(old, start + 1)) >= 0:
        raise ToolError(
            f"old matches {max(plain.count(old), 2)} times in {path}, first at lines {_line_at(plain, start)} and "
            f"{_line_at(plain, again)}. Add nearby lines to make it unique, or set replace_all."
        )
    if plain.count(old) > MAX_REPLACEMENTS:
        raise ToolError(f"old matches over {MAX_REPLACEMENTS:,} times in {path}. Use a command.")
    edges = []
    while start >= 0:
        edges += [start, start + len(old)]
        start = plain.find(old, start + len(old))
    in_data = list(_with_carriage_returns(data, edges))
    return list(zip(in_data[::2], in_data[1::2], strict=True))


def _with_carriage_returns(data: bytes, positions: list[int]) -> Iterator[int]:
    """Where rising positions in the text with LF alone are in `data`."""
    passed, next_one = 0, data.find(b"\r\n")
    for position in positions:
        while 0 <= next_one < position + passed:
            passed, next_one = passed + 1, data.find(b"\r\n", next_one + 2)
        yield position + passed


def _line_at(plain: bytes, position: int) -> int:
    return plain.count(b"\n", 0, position) + 1


def _hint(plain: bytes, old: bytes) -> str:
    if REDACTED.encode() in old and REDACTED.encode() not in plain:
        return f" {REDACTED} stands for a secret and is not in the file: match the text beside it."
    if re.match(rb" +\d+\t", old):
        return " Leave out the line numbers that read shows."
    near = plain.find(opening) if (opening := old.strip().partition(b"\n")[0].strip()) else -1
    return f" Its first line is at line {_line_at(plain, near)}: check the rest, and whitespace." if near >= 0 else ""


def _end_of_line(data: bytes, position: int) -> tuple[int, bytes]:
    """Where the line at this position ends, and with what. A last line that has no end goes by the one before."""
    newline = data.find(b"\n", position)
    nearest = newline if newline >= 0 else data.rfind(b"\n")
    ending = b"\r\n" if nearest > 0 and data[nearest - 1 : nearest] == b"\r" else b"\n"
    return newline if newline >= 0 else len(data), ending


def _with_line_ends(matched: bytes, old: bytes, new: bytes, usual: bytes) -> bytes:
    """`new` with the line ends of the text that it replaces, unless the caller spelled those out."""
    if b"\r" in old and matched == old:
        return new
    replaced = re.findall(rb"\r?\n", matched) or [usual]
    ends = itertools.chain(replaced, itertools.repeat(replaced[-1]))
    return re.sub(rb"\r?\n", lambda _: next(ends), new)


def _replace(real: Path, data: bytes) -> bool:
    """Write beside the file, sync, and rename over it. Returns whether it existed."""
    draft = f".treadle-{secrets.token_hex(8)}.tmp"
    with opened_folder(real.parent, create=True) as folder:
        before = _replaceable(real.name, folder)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if before else 0o666, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if before:
                    with suppress(OSError):  # Only root may give a file away.
                        os.fchown(descriptor, before.st_uid, before.st_gid)
                    os.fchmod(descriptor, before.st_mode & 0o777)
                os.fsync(descriptor)
            os.rename(draft, real.name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise
        listing = os.open(".", os.O_RDONLY, dir_fd=folder)
        try:
            os.fsync(listing)
        finally:
            os.close(listing)
    return before is not None


def _replaceable(name: str, folder: int) -> os.stat_result | None:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "Is a folder")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "Not a regular file")
    if not status.st_mode & 0o222:  # A rename would ignore this.
        raise OSError(errno.EACCES, "The file is marked read-only")
    return status
