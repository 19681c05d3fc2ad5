"""The store in one SQLite file, shared safely by every Treadle process on the machine."""

from __future__ import annotations

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from treadle.errors import Unavailable
from treadle.store.engine import disk, migrations
from treadle.store.engine.database import Connection
from treadle.store.engine.write_lock import WriteLock

FILE = "treadle.db"
SERIAL = "INTEGER PRIMARY KEY AUTOINCREMENT"
LOG_BYTES = 4 * 2**20  # A larger write-ahead log is checkpointed, and cut back to this when it is begun again.
TRANSACTIONS_BETWEEN_LOG_CHECKS = 32
PAGE_FACTS = ("page_size", "page_count", "freelist_count")
REMEDIES = {
    "SQLITE_FULL": "Free some disk space, as with `treadle prune --days 7`; nothing that was accepted is lost.",
    "SQLITE_NOTADB": "Restore it from a backup, or move it aside to start afresh.",
    "SQLITE_CORRUPT": "Restore it from a backup, or move it aside to start afresh.",
}


class SQLite:
    """An `Engine`, and a `Local` one. Opening it makes the file, or brings its tables up to date."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._explained = _Explained(self.path)
        self._local = threading.local()
        self._readers: list[sqlite3.Connection] = []
        self._flushing = True
        self._until_log_check = 1  # transactions. A brief process makes few, so its first has the check.
        self._changes_at_checkpoint = 0  # The log may be empty when it is opened, too.
        with self._explained:
            self._lock = WriteLock(folder)
            self._in_use = (folder / "schema.lock").open("a")
            if not self.path.exists():
                os.close(os.open(self.path, os.O_CREAT, 0o600))
            self._writer = self._connect()
            if self._writer.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
                with self._my_turn():
                    self._writer.execute("PRAGMA journal_mode = WAL")
            for pragma in ("synchronous = FULL", "wal_autocheckpoint = 0", f"journal_size_limit = {LOG_BYTES}"):
                self._writer.execute(f"PRAGMA {pragma}")
            self._migrate()
            self._writer.execute("PRAGMA busy_timeout = 0")  # `_begin` may run on the event loop.
        disk.keep_reserve(folder)

    @contextmanager
    def writing(self, flush: bool) -> Iterator[Connection]:
        with self._explained:
            if not self._writer.in_transaction:  # Else `take_turn` has begun it.
                self._lock.wait_until(lambda: self._begin(flush))
            try:
                with self._writer:
                    yield self._writer
            finally:
                self._until_log_check -= 1
                if not self._until_log_check:
                    self._check_log()
                self._lock.give_back()

    def take_turn(self, flush: bool) -> bool:
        # Even an unflushed commit may flush: if the log is checked after it, or if it begins the log again.
        # The second is a guess, which a rollback or another process's checkpoint can defeat, at the cost of one flush.
        if self._until_log_check == 1 or self._writer.total_changes == self._changes_at_checkpoint:
            return False
        try:
            return self._begin(flush)
        except (sqlite3.DatabaseError, OSError):
            return False  # `writing` will meet it again, and explain it.

    def _begin(self, flush: bool) -> bool:
        """Take the lock and begin a transaction. False if either needs a wait."""
        if not self._lock.try_take():
            return False
        try:
            if flush != self._flushing:
                self._writer.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
                self._flushing = flush
            self._writer.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            self._lock.give_back()
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                return False
            raise
        return True

    def _check_log(self) -> None:
        """In place of SQLite's own checkpoints, which could flush in a commit that runs on the event loop."""
        self._until_log_check = TRANSACTIONS_BETWEEN_LOG_CHECKS
        with suppress(sqlite3.Error, OSError):  # The transaction is over, and its outcome stands.
            if Path(f"{self.path}-wal").stat().st_size > LOG_BYTES and self._has_room_to_checkpoint():
                self._changes_at_checkpoint = self._writer.total_changes
                self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _has_room_to_checkpoint(self) -> bool:
        """One that ran out of space would have used up the last of it, which pruning needs."""
        size, pages, _ = _page_facts(self._writer)
        return size * pages - self.path.stat().st_size <= disk.free_bytes(self.path.parent)

    def give_back_space(self) -> None:
        """Shrink the file if there is room to, and empty the write-ahead log. On a full disk either may fail."""
        with self._explained, self._my_turn(), closing(self._connect()) as connection:
            size, pages, unused = _page_facts(connection)
            # First, since emptying the log would otherwise make the file grow by pages that are no longer used.
            if unused and (pages - unused) * size < disk.free_bytes(self.path.parent):
                with suppress(sqlite3.OperationalError):
                    connection.execute("VACUUM")
            self._changes_at_checkpoint = self._writer.total_changes
            with suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained:
            if not hasattr(self._local, "connection"):
                self._local.connection = self._connect()
                self._local.connection.execute("PRAGMA query_only = ON")
                self._readers.append(self._local.connection)
            yield self._local.connection

    def close(self) -> None:
        # The last connection to close checkpoints. If another process has the turn, ours is not the last.
        has_turn = self._lock.try_take()
        for connection in (*self._readers, self._writer):
            connection.close()
        if has_turn:
            self._lock.give_back()
        self._lock.close()
        self._in_use.close()

    def _is_current(self) -> bool:
        """Found with no write, so that a command which only reads need not wait for its turn."""
        try:
            fcntl.flock(self._in_use, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        exists = self._writer.execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'").fetchone()
        if exists and not migrations.outstanding(self._writer, str(self.path)):
            return True
        fcntl.flock(self._in_use, fcntl.LOCK_UN)
        return False

    def _migrate(self) -> None:
        if self._is_current():
            return
        with self.writing(flush=True) as connection:
            if names := migrations.outstanding(connection, str(self.path)):
                try:
                    fcntl.flock(self._in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise Unavailable(
                        f"{self.path} needs upgrading. Stop the older Treadle that has it open."
                    ) from None
                migrations.migrate(connection, names, SERIAL)
            fcntl.flock(self._in_use, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    @contextmanager
    def _my_turn(self) -> Iterator[None]:
        """SQLite before 3.51.3 has a rare WAL race between connections that write and checkpoint at once."""
        self._lock.wait_until(self._lock.try_take)
        try:
            yield
        finally:
            self._lock.give_back()


def _page_facts(connection: sqlite3.Connection) -> list[int]:
    return [connection.execute(f"PRAGMA {name}").fetchone()[0] for name in PAGE_FACTS]


class _Explained:
    """A context in which the failures of the database become Unavailable."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):  # Our own bugs.
            return
        if isinstance(error, sqlite3.DatabaseError | OSError):
            remedy = REMEDIES.get(getattr(error, "sqlite_errorname", ""), "Check its permissions and the disk's space.")
            raise Unavailable(f"Cannot use the database {self._path}: {error}. {remedy}") from error
