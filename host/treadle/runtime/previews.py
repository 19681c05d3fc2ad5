"""What a person is shown of a call: the command, the diff or the request, whole."""

from __future__ import annotations

import difflib
import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import anyio.to_thread

from treadle.core.clip import head_and_tail
from treadle.core.state.sandbox import Job
from treadle.core.tools import Preview
from treadle.core.values import Call, Json
from treadle.errors import TreadleError
from treadle.runtime.long_text import redact_long
from treadle_servers import worker
from treadle_servers.fs import near_match, write_back
from treadle_servers.fs.workspace import Workspace
from treadle_servers.fs.writing import MAX_FILE_BYTES, edited
from treadle_servers.paths import follow, open_file
from treadle_servers.results import ToolError
from treadle_servers.settings import Confinement

MAX_DIFFED_BYTES = 300_000
MAX_KEPT_DIFF_BYTES = 100_000
SHORT_FILE_LINES = 300  # Whatever they hold, comparing this many takes a bounded moment.
EDIT_OPTIONS: tuple[Json, ...] = ({}, {"replace_all": True}, {"replace_all": False}, {"replace_all": None})
HUNK_HEADER = re.compile(r"^@@ .*$", re.MULTILINE)
DIFF_LIMITS = worker.Limits(cpu_seconds=3, megabytes=512)
COARSE_LIMITS = worker.Limits(cpu_seconds=30, megabytes=1024)

Differ = Callable[[str, list[str], list[str]], list[str]]  # a file's name and its lines before and after -> a diff


async def preview(call: Call, confinement: Confinement) -> Preview:
    """The model chooses both sides of a diff, so that is made in a worker: the shortest one, or else a coarse one."""
    if call.name not in ("fs__write", "fs__edit"):
        return _preview(call, confinement, _coarse_diff)
    with suppress(worker.OverLimit):
        return await worker.run(DIFF_LIMITS, _preview, call, confinement, _shortest_diff)
    try:
        return await worker.run(COARSE_LIMITS, _preview, call, confinement, _coarse_diff)
    except worker.OverLimit as error:
        raise TreadleError(f"Showing what {call.name} would change {error}. Resume the task to try again.") from None


async def change_to_record(call: Call, confinement: Confinement, redact: Callable[[str], str]) -> str | None:
    """The diff of a write or an edit that is about to be made, for the journal. Most need no worker."""
    try:
        shown = await anyio.to_thread.run_sync(_preview, call, confinement, _diff_if_short, abandon_on_cancel=True)
    except _TooLong:
        try:
            shown = await preview(call, confinement)
        except TreadleError:
            return None  # The write was allowed, and does not depend on this.
    text = await redact_long(redact, shown.text)
    return head_and_tail(text, MAX_KEPT_DIFF_BYTES, "\\ The middle of this diff was too long to keep")


def of_typing(call: Call, job: Job) -> Preview:
    """Text means little without the program that reads it, and what it follows. Quotes show every key."""
    after = f"\nAfter: {json.dumps(job.unfinished, ensure_ascii=False)}" if job.unfinished else ""
    return Preview(f"Into: $ {job.command}{after}\nType: {json.dumps(call.arguments['text'], ensure_ascii=False)}")


def _preview(call: Call, confinement: Confinement, differ: Differ) -> Preview:
    # A drop-in may stand in for a built-in server, so a short form is used only if it leaves no argument out.
    match call.name, call.arguments:
        case "fs__write", {"path": str(path), "content": str(content), **rest} if not rest:
            return _of_write(_target(confinement, path), content, Workspace(confinement).room, differ)
        case "fs__edit", {"path": str(path), "old": str(old), "new": str(new), **rest} if rest in EDIT_OPTIONS:
            return _of_edit(_target(confinement, path), path, old, new, bool(rest.get("replace_all")), differ)
    return Preview(_short_form(call.name, call.arguments) or json.dumps(call.arguments, indent=2, ensure_ascii=False))


def _short_form(tool: str, arguments: Json) -> str | None:
    match tool, arguments:
        case "shell__run", {"command": str(command), **rest} if rest.keys() <= {"timeout_seconds"}:
            return f"$ {command}"
        case "shell__run", {"command": str(command), "background": bool(job), **rest} if not rest:
            return f"$ {command}" + ("\n(as a background job)" if job else "")
        case "http__get", {"url": str(url), **rest} if not rest:
            return f"GET {url}"
        case "http__send", {"method": str(method), "url": str(url), **rest} if rest.keys() <= {"headers", "body"}:
            return _request(f"{method} {url}", rest.get("headers") or {}, rest.get("body") or "")
    return None


def _request(first_line: str, headers: object, body: object) -> str | None:
    if not isinstance(headers, dict):
        return None
    return "\n".join([first_line, *(f"{name}: {value}" for name, value in headers.items()), "", str(body)]).strip()


@dataclass(frozen=True)
class _Target:
    """The file that a call would really change."""

    name: str
    data: bytes | None = None  # None if there is no such file; cut off just past the largest that can be edited
    version: str = ""  # tells apart two files whose `data` was cut off
    problem: str | None = None  # why it cannot be edited


def _target(confinement: Confinement, path: str) -> _Target:
    name = path
    try:
        real, links = follow(Path(confinement.workspace).resolve() / path)
        if links:
            name += f" (which leads to {os.fsencode(real).decode(errors='replace')})"
        with open_file(Workspace(confinement).to_write(path)) as file:
            data, status = file.read(MAX_FILE_BYTES + 1), os.fstat(file.fileno())
    except FileNotFoundError:
        return _Target(name, problem=near_match.no_such_file(Workspace(confinement), path))
    except OSError as error:
        return _Target(name, problem=f"{path}: {error.strerror or error}.")
    except (ToolError, ValueError) as error:
        return _Target(name, problem=str(error))
    return _Target(name, data, f"{status.st_size} {status.st_mtime_ns}" if len(data) > MAX_FILE_BYTES else "")


def _of_write(target: _Target, content: str, longest_line: int, differ: Differ) -> Preview:
    """A write replaces all of the file, so an approval of it holds only while all of the file is as it was."""
    before, fault = target.data or b"", None
    try:
        after, _ = write_back.to_write(target.data, content, target.name, longest_line)
    except ToolError as error:
        after, fault = content.encode(), str(error)
    basis = _digest(f"{target.name} {target.data is None} {target.version}".encode(), before)
    if len(before) > MAX_DIFFED_BYTES:
        before = f"({len(before):,} bytes, too many to compare)\n".encode()
    return Preview(_diff(differ, target.name, before, after), basis, fault)


def _of_edit(target: _Target, path: str, old: str, new: str, replace_all: bool, differ: Differ) -> Preview:
    """An edit leaves the rest of the file alone, so an approval of it holds while the lines shown are the same."""
    try:
        if target.data is None:
            raise ToolError(target.problem)
        after, _, places = edited(target.data, path, old, new, replace_all)
    except ToolError as error:
        text = _diff(differ, target.name, old.encode(), new.encode()) + ("\n\\ In all places" if replace_all else "")
        return Preview(text, "cannot apply", fault=str(error))
    sides = (target.data, after) if len(target.data) <= MAX_DIFFED_BYTES else (old.encode(), new.encode())
    text = _diff(differ, target.name, *sides) + (f"\n\\ In all {places:,} places" if places > 1 else "")
    return Preview(text, _digest(HUNK_HEADER.sub("", text).encode()))


def _diff(differ: Differ, name: str, before: bytes, after: bytes) -> str:
    lines = differ(name, _lines(before), _lines(after))
    return "\n".join([*(lines or [f"{name}: no line changes"]), *_unseen_changes(before, after)])


def _shortest_diff(name: str, before: list[str], after: list[str]) -> list[str]:
    return list(difflib.unified_diff(before, after, name, name, lineterm=""))


class _TooLong(Exception):
    """To be compared in the daemon's own process."""


def _diff_if_short(name: str, before: list[str], after: list[str]) -> list[str]:
    if before and max(len(before), len(after)) > SHORT_FILE_LINES:
        raise _TooLong
    return _shortest_diff(name, before, after)


def _coarse_diff(name: str, before: list[str], after: list[str]) -> list[str]:
    """One hunk, from the first line that differs to the last."""
    if before == after:
        return []
    start = _common_start(before, after)
    end = _common_start(before[start:][::-1], after[start:][::-1])
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    header = f"@@ -{_hunk_range(start, old)} +{_hunk_range(start, new)} @@"
    return [f"--- {name}", f"+++ {name}", header, *(f"-{line}" for line in old), *(f"+{line}" for line in new)]


def _hunk_range(skipped: int, lines: list[str]) -> str:
    """In a unified diff, an empty range is named by the line before it."""
    return f"{skipped + 1 if lines else skipped},{len(lines)}"


def _common_start(first: list[str], second: list[str]) -> int:
    """How many lines both begin with."""
    return sum(1 for _ in takewhile(bool, map(str.__eq__, first, second)))


def _lines(data: bytes) -> list[str]:
    return data.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n") if data else []


def _unseen_changes(before: bytes, after: bytes) -> list[str]:
    """What a diff by lines does not show."""
    notes = []
    if b"\n" in before and b"\n" in after and (b"\r\n" in before) != (b"\r\n" in after):
        notes.append("\\ Line ends change " + ("from CRLF to LF" if b"\r\n" in before else "from LF to CRLF"))
    if write_back.is_utf8(after) and not write_back.is_utf8(before):
        notes.append("\\ The file is not UTF-8, and the bytes shown as \ufffd are lost")
    return notes


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]
