"""`treadle files` and `diff`: what a task has made."""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click

from treadle.cli import options
from treadle.cli.connecting import connect
from treadle.cli.display.narration import warning
from treadle.cli.display.terminal import emit, emit_json, is_terminal, line, prose, safe, say, style, table
from treadle.cli.display.wording import count
from treadle.client.transport import Json
from treadle.core.file_names import numbered, plain_name
from treadle.errors import TreadleError, Unavailable
from treadle.places import Places

COLOURS = {"+": "green", "-": "red", "@": "cyan"}
MAX_NOTES = 20


@click.command()
@options.task_id
@click.option("--save", metavar="DIR", callback=options.filled, help="Copy them into DIR. No file there is replaced.")
@click.option("--attached", is_flag=True, help="The files that it was given, instead.")
@options.as_json
@click.pass_obj
def files(places: Places, task_id: str, save: str | None, attached: bool, as_json: bool) -> None:
    """List or save the files that a task has delivered."""
    with connect(places) as client:
        task = client.get("tasks", task_id)
        listed = task.get("attachments" if attached else "files", [])  # An older daemon gives neither.
        if save:
            folder = Path(os.path.expanduser(save))  # noqa: PTH111 - leaves an unknown user as it is
            for file in listed:
                file["saved_as"] = str(_save(file, client.download("tasks", task["id"], "files", file["id"]), folder))
    if as_json:
        emit_json(listed)
    elif not listed:
        say("The task has no attachments." if attached else "The task has delivered no files.")
    elif save:
        emit("\n".join(safe(file["saved_as"]) for file in listed))
    else:
        table(("BYTES", "TYPE", "NAME"), map(_file_row, listed), right=(0,))


def _file_row(file: Json) -> list[str]:
    return [f"{file['size']:,}", line(file["media_type"], 40), line(file["name"])]


def _save(file: Json, pieces: Iterable[bytes], folder: Path) -> Path:
    """The file appears whole or not at all: under its name, or a numbered one if something else has that."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".treadle-", dir=folder) as scratch:
            with (copy := Path(scratch, "partial")).open("wb") as partial:
                partial.writelines(pieces)
            if not _is_same(copy, file):
                raise Unavailable(f"{file['name']} did not arrive whole. Try again.")
            # The daemon has made the name plain, but it is this machine's files that are at stake.
            paths = (folder / name for name in numbered(plain_name(file["name"])))
            return next(path for path in paths if _is_same(path, file) or _take_name(copy, path))
    except OSError as error:
        raise TreadleError(f"Cannot save in {folder}: {error.strerror or error}. Choose another folder.") from None


def _is_same(path: Path, file: Json) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size != file["size"]:
        return False
    with path.open("rb") as there:
        return bool(hashlib.file_digest(there, "sha256").hexdigest() == file["sha256"])


def _take_name(copy: Path, path: Path) -> bool:
    try:
        path.touch(exist_ok=False)  # Fails for a link too, even one that leads nowhere.
    except FileExistsError:
        return False
    copy.replace(path)
    return True


@click.command()
@options.task_id
@click.option("--stat", is_flag=True, help="Only list the files, with the lines added and removed.")
@options.as_json
@click.pass_obj
def diff(places: Places, task_id: str, stat: bool, as_json: bool) -> None:
    """Show what a task has changed in its clone."""
    with connect(places) as client:
        changes = client.get("tasks", task_id, "diff")
    if as_json:
        return emit_json(changes)
    if not changes["files"]:
        say("The task has changed nothing.")
    elif stat:
        table(("CHANGE", "ADDED", "REMOVED", "PATH"), map(_stat_row, changes["files"]), right=(1, 2))
    else:
        _print_patch(changes["patch"])
    for text in _omissions(changes):
        say(warning(text))
    return None


def _stat_row(file: Json) -> list[str]:
    counts = ("-" if file[key] is None else f"{file[key]:,}" for key in ("added", "removed"))
    return [file["change"], *counts, line(file["path"])]


def _print_patch(patch: str) -> None:
    """Control characters are spelt out wherever the text goes, since a pipe may end in a terminal."""
    if (text := prose(patch)) != patch:
        say(warning("control and invisible characters are spelt out, so to apply the patch take it from --json"))
    if is_terminal(sys.stdout):
        text = "\n".join(style(each, COLOURS.get(each[:1]), bold=each.startswith("diff ")) for each in text.split("\n"))
    emit(text, end="")


def _omissions(changes: Json) -> list[str]:
    noted = [
        f"{file['path']} ({file['change']}) is not shown: {file['note']}" for file in changes["files"] if file["note"]
    ]
    more = [f"and {count(len(noted) - MAX_NOTES, 'more file')}; see --stat"] if len(noted) > MAX_NOTES else []
    whole = ["this is not all that has changed; `treadle show` says where the clone is"] if changes["truncated"] else []
    return [*noted[:MAX_NOTES], *more, *whole]
