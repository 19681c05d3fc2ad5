"""The store in Postgres, shared by every node. As in SQLite there is one writer at a time, so the SQL is the same."""

from __future__ import annotations

import re
import select
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.adapt import Buffer, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row

from treadle.cluster import postgres_schema
from treadle.cluster.postgres_schema import TURN
from treadle.errors import TreadleError, Unavailable

CONNECT_SECONDS = 5
ANSWER_SECONDS = 30  # for one statement; then the server is taken to have hung
REFUSE_SECONDS = 1  # after a connection has timed out, so that callers do not each wait for their own
TURN_TRIES = 3

# The server's own timeout misses a holder that froze halfway through sending or reading a message.
EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND (classid, objid) = ({TURN}) AND granted AND datname = current_database()
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - make_interval(secs => ?)"""


class Postgres:
    def __init__(self, url: str, name: str = "treadle", stall_seconds: float = 5) -> None:
        """Connects at first use, and again after a failure. A writer that stalls for `stall_seconds` loses its turn."""
        given = _parse(url)
        self.where = f"Postgres at {given.get('host', 'localhost')}:{given.get('port', 5432)}/{given.get('dbname', '')}"
        self._options: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS, **given}
        self._options |= {"application_name": name, "client_encoding": "utf8"}
        self._stall_seconds = stall_seconds
        self._sessions: dict[int, Session] = {}  # by thread
        self._refusal = (0.0, "")  # until when, and why

    @contextmanager
    def writing(self, flush: bool) -> Iterator[Session]:
        """Always flushed: here a runner outlives a crash of the database, and must find all that it wrote."""
        with self.reading() as session, self._turn(session):
            yield session

    @contextmanager
    def reading(self) -> Iterator[Session]:
        try:
            yield self._session()
        except (psycopg.IntegrityError, psycopg.DataError, psycopg.errors.ProgramLimitExceeded):
            raise  # One operation's fault, not the database's.
        except psycopg.Error as error:
            if isinstance(error, psycopg.ProgrammingError) and error.sqlstate != "42501":  # Insufficient privilege.
                raise
            self._disconnect()
            raise Unavailable(self._explain(error)) from error

    def close(self) -> None:
        for session in self._sessions.values():
            session.raw.close()

    @contextmanager
    def _turn(self, session: Session) -> Iterator[None]:
        try:
            self._begin(session)
            yield
        except BaseException:
            try:
                session.execute("ROLLBACK")
            except psycopg.Error:
                self._disconnect()  # Its state is unknown, so it is not used again.
            raise
        try:
            session.execute("COMMIT")
        except psycopg.Error as error:
            self._disconnect()
            raise Unavailable(f"{self._explain(error)} The last change may have been stored.") from error

    def _begin(self, session: Session) -> None:
        for tries in range(1, TURN_TRIES + 1):
            try:  # Read committed, so that what follows sees all that the last holder wrote.
                session.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({TURN})")
                return
            except psycopg.errors.LockNotAvailable:
                if tries == TURN_TRIES:
                    raise
                session.execute("ROLLBACK")
                session.execute(EVICT, (self._stall_seconds,))

    def _session(self) -> Session:
        session = self._sessions.get(threading.get_ident())
        if session and session.usable():
            return session
        self._disconnect()
        if time.monotonic() < self._refusal[0]:
            raise Unavailable(self._refusal[1])
        try:
            session = Session(_Impatient.connect(autocommit=True, row_factory=dict_row, **self._options))
        except psycopg.errors.ConnectionTimeout as error:
            self._refusal = (time.monotonic() + REFUSE_SECONDS, self._explain(error))
            raise
        try:
            self._set_up(session)
        except BaseException:
            session.raw.close()
            raise
        self._sessions[threading.get_ident()] = session
        return session

    def _set_up(self, session: Session) -> None:
        if session.raw.info.parameter_status("server_encoding") != "UTF8":
            raise Unavailable(f"{self.where} is not in UTF8. Make one with `createdb -E UTF8 -T template0`.")
        session.raw.adapters.register_loader("numeric", _Sum)
        stall_ms = int(self._stall_seconds * 1000)
        session.execute(
            f"SET idle_in_transaction_session_timeout = {stall_ms}; SET lock_timeout = {stall_ms};"
            f" SET statement_timeout = {ANSWER_SECONDS * 1000};"
            # So that the sessions of a machine that lost power end within half a minute.
            " SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;"
            " SET tcp_user_timeout = 25000;"
            " SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
        with self._turn(session):
            postgres_schema.prepare(session, self.where)

    def _disconnect(self) -> None:
        if session := self._sessions.pop(threading.get_ident(), None):
            session.raw.close()

    def _explain(self, error: psycopg.Error) -> str:
        cause = str(error).partition("\n")[0].rpartition("failed: ")[2].rstrip(".")
        return f"Cannot use {self.where}: {' '.join(cause.split())}. Check that it is up, and cluster.postgres."


class Session:
    """A connection that takes the SQL which SQLite takes."""

    def __init__(self, raw: psycopg.Connection[DictRow]) -> None:
        self.raw = raw

    def execute(self, sql: str, parameters: Sequence[object] = (), /) -> psycopg.Cursor[DictRow]:
        if not parameters:
            return self.raw.execute(sql.encode(), prepare=False)
        return self.raw.execute(_dialect(sql), [int(p) if isinstance(p, bool) else p for p in parameters])

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        self.raw.cursor().executemany(_dialect(sql), rows)

    def usable(self) -> bool:
        """An idle connection has nothing to read unless the server has hung up, as it does when it restarts."""
        if self.raw.closed:
            return False
        poll = select.poll()
        poll.register(self.raw.fileno(), select.POLLIN)
        return not poll.poll(0)


def _parse(url: str) -> dict[str, Any]:
    """No message quotes it. A bare @ or / in a password would put part of that in the host or the port."""
    with suppress(psycopg.Error):
        given = conninfo_to_dict(url.strip())
        numbers = f"{given.get('port', '')}{given.get('connect_timeout', '')}"
        if given and "@" not in str(given.get("host")) and re.fullmatch("[0-9,]*", numbers):
            return given
    raise TreadleError(
        "cluster.postgres cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
        " with special characters percent-encoded, and only libpq's options after a ?."
    )


@lru_cache(maxsize=1024)
def _dialect(sql: str) -> bytes:
    sql = sql.replace("%", "%%")
    return re.sub(r"('[^']*')|\?", lambda found: found[1] or "%s", sql).encode()


class _Sum(Loader):
    """A sum of integers is a `numeric`, which would come back as a Decimal."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


class _Impatient(psycopg.Connection[DictRow]):
    """TCP keepalives cannot tell a server that has hung from one that is thinking."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or ANSWER_SECONDS)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"no answer in {ANSWER_SECONDS} s") from None
