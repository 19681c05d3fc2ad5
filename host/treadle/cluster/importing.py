"""Copying a SQLite state into Postgres, whole or not at all."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from treadle.cluster.postgres import Postgres, Session
from treadle.cluster.shared_outputs import INSERT, digest, pieces
from treadle.errors import Conflict, NotFound
from treadle.store.engine.database import Connection, Tx
from treadle.store.engine.sqlite import FILE, SQLite
from treadle.store.queue import task_queue

BATCH_ROWS = 200
TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'migrations' AND name NOT GLOB 'sqlite_*'"


def import_state(state: Path, target: Postgres) -> dict[str, int]:
    """How many rows each table got. The source is left as it was."""
    with _alone(state) as source, target.writing(flush=True) as session:
        tx = Tx(session, lambda task: ())
        if tx.one("SELECT 1 FROM tasks UNION ALL SELECT 1 FROM ledger UNION ALL SELECT 1 FROM notes LIMIT 1"):
            raise Conflict(f"{target.where} already holds tasks, spend or notes. Import into an empty database.")
        counts = {row["name"]: _copy(source, session, row["name"]) for row in source.execute(TABLES).fetchall()}
        for row in source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0").fetchall():
            tx.run("SELECT setval(pg_get_serial_sequence(?, 'n'), ?)", row["name"], row["seq"])
        counts["outputs"] = _copy_outputs(state / "outputs", tx)
        for owner in task_queue.owners(tx):  # Nothing has the state open, so these died.
            task_queue.release(tx, owner, "crash")
        tx.run("ANALYZE tasks")
    return counts


@contextmanager
def _alone(state: Path) -> Iterator[Connection]:
    if not (state / FILE).is_file():
        raise NotFound(f"There is no {FILE} in {state}. Name the state folder to copy.")
    SQLite(state).close()  # Brings its tables up to date.
    with (state / "schema.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"Treadle is using {state}. Stop it, so that nothing is left behind.") from None
        fcntl.flock(lock, fcntl.LOCK_SH)
        with closing(SQLite(state)) as engine, engine.writing(flush=False) as source:  # Keeps other writers out.
            yield source


def _copy(source: Connection, session: Session, table: str) -> int:
    session.execute(f"DELETE FROM {table}")  # A node that has only been started may have left cursors.
    rows, count = source.execute(f"SELECT * FROM {table}"), 0
    columns = [column[0] for column in rows.description]
    sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    while batch := rows.fetchmany(BATCH_ROWS):
        session.execute_many(sql, [tuple(row) for row in batch])
        count += len(batch)
    return count


def _copy_outputs(folder: Path, tx: Tx) -> int:
    count = 0
    for path in folder.glob("*/out-*.txt"):
        if tx.one("SELECT 1 FROM tasks WHERE id = ?", path.parent.name):
            whole = digest(path)
            for start, piece in pieces(path):
                tx.run(INSERT, path.parent.name, path.stem, whole, start, piece)
            count += 1
    return count
