"""The contents of attached and delivered files.

They are in the database, so that they are accepted, backed up and pruned together with their task, and every node of a
cluster has them. They are kept in pieces, so that no file need be in memory whole.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from functools import partial

from treadle.core.lifecycle import files
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.values import TaskFile
from treadle.errors import NotFound
from treadle.store.engine.database import Store, Tx
from treadle.store.engine.retry import retry_while_unavailable

PIECE_BYTES = 2**20


def put_attachments(tx: Tx, task: TaskRow, contents: Mapping[str, bytes]) -> None:
    """Store those that the task lists, by their ids. It lists none that came with a repeated request."""
    for file in files.attached(task) if contents else ():
        data = contents.get(file.id, b"")
        for start in range(0, len(data), PIECE_BYTES):
            put_piece(tx, task.id, file.id, start, data[start : start + PIECE_BYTES])


def put_piece(tx: Tx, task_id: str, file_id: str, start: int, piece: bytes) -> None:
    """It may be tried twice, if the answer to the first try was lost."""
    tx.run("INSERT INTO file_pieces VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", task_id, file_id, start, piece)


async def read(store: Store, task_id: str, file: TaskFile, patience_seconds: float = 0) -> AsyncIterator[bytes]:
    """A file's contents, in order. Raises NotFound if it goes meanwhile."""
    for start in range(0, file.size, PIECE_BYTES):
        yield await retry_while_unavailable(partial(store.read, _piece, task_id, file, start), patience_seconds)


def _piece(tx: Tx, task_id: str, file: TaskFile, start: int) -> bytes:
    sql = "SELECT body FROM file_pieces WHERE task_id = ? AND file_id = ? AND start = ?"
    if row := tx.one(sql, task_id, file.id, start):
        return bytes(row["body"])
    raise NotFound(f"Task {task_id} no longer has {file.name!r}. See `treadle files {task_id}`.")


def drop(tx: Tx, task_id: str, file_id: str) -> None:
    tx.run("DELETE FROM file_pieces WHERE task_id = ? AND file_id = ?", task_id, file_id)


def drop_unlisted(tx: Tx, task: TaskRow) -> None:
    """Delete the copies that were replaced, and any that a crash left halfway."""
    listed = {file.id for file in (*files.attached(task), *files.delivered(task))}
    for row in tx.all("SELECT DISTINCT file_id FROM file_pieces WHERE task_id = ?", task.id):
        if row["file_id"] not in listed:
            drop(tx, task.id, row["file_id"])
