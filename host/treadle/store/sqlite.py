"""The store in one SQLite file, shared safely by every Treadle process on the machine."""

from __future__ import annotations

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from treadle.errors import Unavailable
from treadle.store import schema
from treadle.store.database import Connection

FILE = "treadle.db"
REMEDIES = {
    "SQLITE_FULL": "Free some disk space; nothing that was accepted is lost.",
    "SQLITE_NOTADB": "Restore it from a backup, or move it aside to start afresh.",
    "SQLITE_CORRUPT": "Restore it from a backup, or move it aside to start afresh.",
}


class SQLite:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._local = threading.local()
        self._readers: list[sqlite3.Connection] = []
        self._flushing = True
        with self._explained():
            self._turn = (folder / "write.lock").open("a")
            self._in_use = (folder / "schema.lock").open("a")
            with self._my_turn():
                if not self.path.exists():
                    os.close(os.open(self.path, os.O_CREAT, 0o600))
                self._writer = self._connect()
                for pragma in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 16777216"):
                    self._writer.execute(f"PRAGMA {pragma}")
            self._migrate()

    @contextmanager
    def writing(self, flush: bool) -> Iterator[Connection]:
        with self._explained(), self._my_turn():
            if flush != self._flushing:
                self._writer.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
                self._writer.execute(f"PRAGMA wal_autocheckpoint = {1000 * flush}")  # A checkpoint flushes.
                self._flushing = flush
            self._writer.execute("BEGIN IMMEDIATE")
            with self._writer:
                yield self._writer

    def take_turn(self) -> bool:
        try:
            fcntl.flock(self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained():
            if not hasattr(self._local, "connection"):
                self._local.connection = self._connect()
                self._local.connection.execute("PRAGMA query_only = ON")
                self._readers.append(self._local.connection)
            yield self._local.connection

    def close(self) -> None:
        with self._my_turn():  # The last connection to close checkpoints.
            for connection in (*self._readers, self._writer):
                connection.close()
        self._turn.close()
        self._in_use.close()

    def _migrate(self) -> None:
        with self.writing(flush=True) as connection:
            if names := schema.outstanding(connection, str(self.path)):
                try:
                    fcntl.flock(self._in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise Unavailable(
                        f"{self.path} needs upgrading. Stop the older Treadle that has it open."
                    ) from None
                schema.migrate(connection, names, serial="INTEGER PRIMARY KEY AUTOINCREMENT")
            fcntl.flock(self._in_use, fcntl.LOCK_SH)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    @contextmanager
    def _my_turn(self) -> Iterator[None]:
        """SQLite before 3.51.3 has a rare WAL race between connections that write and checkpoint at once."""
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise  # Our own bugs.
        except (sqlite3.DatabaseError, OSError) as error:
            remedy = REMEDIES.get(getattr(error, "sqlite_errorname", ""), "Check its permissions and the disk's space.")
            raise Unavailable(f"Cannot use the database {self.path}: {error}. {remedy}") from error
