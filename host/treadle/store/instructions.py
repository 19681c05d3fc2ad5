"""Which versions of instruction files may be loaded, and when tasks could write where.

`runtime.acceptance` decides all of it. A path here is absolute, with no link among the folders above its workspace.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from treadle.store.engine.database import Tx

# current: the last that was a person's own or accepted. former: that, before another took its place.
# granted: to be loaded when it is next seen. unaccepted: passed over until a person accepts it.
Standing = Literal["current", "former", "granted", "unaccepted"]
CLOSED_WINDOWS_KEPT = 1000  # for reviews that began before they closed


@dataclass(frozen=True, slots=True)
class VersionRow:
    path: str
    digest: str
    standing: Standing
    root: str  # the workspace, or the config folder
    task_id: str | None = None  # for an unaccepted one: a task that could have written it
    source: str | None = None  # for an unaccepted one in a clone: the same file in the checkout that was cloned


@dataclass(frozen=True, slots=True)
class WindowRow:
    """A time in which a task could write."""

    id: str
    task_id: str
    owner: str  # the process that opened it
    node: str  # that process's machine and state folder
    area: str  # where, as JSON
    closed: int = 0  # 0 while it is open, and then its place in the order in which windows closed


@dataclass(frozen=True, slots=True)
class TextRow:
    """What a guide held when it could last be loaded, redacted."""

    path: str
    digest: str
    text: str


def versions_under(tx: Tx, folder: str) -> list[VersionRow]:
    return tx.rows(VersionRow, "SELECT * FROM instruction_versions WHERE path >= ? AND path < ?", *_range(folder))


def versions_of_root(tx: Tx, root: str) -> list[VersionRow]:
    return tx.rows(VersionRow, "SELECT * FROM instruction_versions WHERE root = ?", root)


def versions_at(tx: Tx, path: str) -> list[VersionRow]:
    return tx.rows(VersionRow, "SELECT * FROM instruction_versions WHERE path = ?", path)


def unaccepted(tx: Tx) -> list[VersionRow]:
    return tx.rows(VersionRow, "SELECT * FROM instruction_versions WHERE standing = 'unaccepted' ORDER BY path")


def one_with_digest(tx: Tx, digest: str, standing: Standing) -> VersionRow | None:
    sql = "SELECT * FROM instruction_versions WHERE digest = ? AND standing = ? LIMIT 1"
    return next(iter(tx.rows(VersionRow, sql, digest, standing)), None)


def put_version(tx: Tx, row: VersionRow) -> None:
    """A path has one current version, so an earlier one becomes former."""
    if row.standing == "current":
        retire_current(tx, row.path)
    remove_version(tx, row.path, row.digest)
    values = (row.path, row.digest, row.standing, row.root, row.task_id, row.source)
    tx.run("INSERT INTO instruction_versions VALUES (?, ?, ?, ?, ?, ?)", *values)


def retire_current(tx: Tx, path: str) -> None:
    tx.run("UPDATE instruction_versions SET standing = 'former' WHERE path = ? AND standing = 'current'", path)


def remove_version(tx: Tx, path: str, digest: str) -> None:
    tx.run("DELETE FROM instruction_versions WHERE path = ? AND digest = ?", path, digest)


def remove_unaccepted(tx: Tx, path: str) -> None:
    tx.run("DELETE FROM instruction_versions WHERE path = ? AND standing = 'unaccepted'", path)


def put_text(tx: Tx, row: TextRow) -> None:
    tx.run("DELETE FROM instruction_texts WHERE path = ?", row.path)
    tx.run("INSERT INTO instruction_texts VALUES (?, ?, ?)", row.path, row.digest, row.text)


def has_text(tx: Tx, path: str, digest: str) -> bool:
    return tx.one("SELECT 1 FROM instruction_texts WHERE path = ? AND digest = ?", path, digest) is not None


def current_text(tx: Tx, path: str) -> str | None:
    sql = """SELECT t.* FROM instruction_texts t JOIN instruction_versions v ON v.path = t.path AND v.digest = t.digest
             WHERE t.path = ? AND v.standing = 'current'"""
    return next((row.text for row in tx.rows(TextRow, sql, path)), None)


def kept_under(tx: Tx, folder: str) -> list[VersionRow]:
    """The current versions of guides and imports, which are those whose text is kept."""
    sql = """SELECT v.* FROM instruction_texts t JOIN instruction_versions v ON v.path = t.path AND v.digest = t.digest
             WHERE t.path >= ? AND t.path < ? AND v.standing = 'current' ORDER BY v.path"""
    return tx.rows(VersionRow, sql, *_range(folder))


def forget_folder(tx: Tx, folder: str) -> None:
    """For a clone that has been deleted. What was unaccepted stays so, since its branch may yet be merged."""
    sql = "DELETE FROM instruction_versions WHERE path >= ? AND path < ? AND standing != 'unaccepted'"
    tx.run(sql, *_range(folder))
    tx.run("DELETE FROM instruction_texts WHERE path >= ? AND path < ?", *_range(folder))
    tx.run("DELETE FROM written_folders WHERE path = ?", folder)


def open_window(tx: Tx, window: WindowRow, folders: list[str]) -> None:
    values = (window.id, window.task_id, window.owner, window.node, window.area)
    tx.run("INSERT INTO write_windows VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT (id) DO NOTHING", *values)
    for folder in folders:
        tx.run("INSERT INTO written_folders VALUES (?) ON CONFLICT (path) DO NOTHING", folder)


def set_area(tx: Tx, window_id: str, area: str) -> None:
    tx.run("UPDATE write_windows SET area = ? WHERE id = ?", area, window_id)


def close_window(tx: Tx, window_id: str) -> None:
    place = last_closed(tx) + 1
    tx.run("UPDATE write_windows SET closed = ? WHERE id = ?", place, window_id)
    tx.run("DELETE FROM write_windows WHERE closed > 0 AND closed < ?", place - CLOSED_WINDOWS_KEPT)


def last_closed(tx: Tx) -> int:
    return int(tx.all("SELECT COALESCE(MAX(closed), 0) AS place FROM write_windows")[0]["place"])


def open_windows(tx: Tx) -> list[WindowRow]:
    return tx.rows(WindowRow, "SELECT * FROM write_windows WHERE closed = 0")


def windows_since(tx: Tx, place: int) -> list[WindowRow]:
    """Those that have been open at any time since `last_closed` gave this place."""
    return open_windows(tx) + tx.rows(WindowRow, "SELECT * FROM write_windows WHERE closed > ?", place)


def was_ever_writable(tx: Tx, folder: str, above: list[str]) -> bool:
    """Whether a task has had a window on the folder, on any part of it, or on one of those `above` it."""
    marks = ", ".join("?" for _ in (folder, *above))
    sql = f"SELECT 1 FROM written_folders WHERE path IN ({marks}) OR (path >= ? AND path < ?) LIMIT 1"
    return tx.one(sql, folder, *above, *_range(folder)) is not None


def _range(folder: str) -> tuple[str, str]:
    """Of the paths inside a folder. "0" is the character after "/"."""
    return folder.rstrip("/") + "/", folder.rstrip("/") + "0"
