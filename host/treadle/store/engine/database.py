"""Transactions off the event loop: one writer thread that commits in groups, and a few readers."""

from __future__ import annotations

import asyncio
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, runtime_checkable

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.values import Json
from treadle.errors import TreadleError, Unavailable

P = ParamSpec("P")
T = TypeVar("T")
Record = Mapping[str, Any]  # what a query gave, by column. Operations turn it into a typed row before they return it.
Change = Literal[ev.Status, "cancelling"]  # what a write left a task as
Notices = Callable[[TaskRow], Sequence[Json]]  # a task that has just stopped -> what to put in the outbox

MAX_GROUP = 200
GATHER_SECONDS = 0.005  # after the last write, for the next
LONGEST_GATHER_SECONDS = 0.05


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[object] = (), /) -> Any: ...


class Engine(Protocol):
    """A database. SQL has `?` for parameters, rows are read by column name, and its failures become Unavailable."""

    def writing(self, flush: bool) -> AbstractContextManager[Connection]:
        """One transaction, with no other writer anywhere. Without `flush` it need only survive a killed process."""
        ...

    def reading(self) -> AbstractContextManager[Connection]: ...

    def close(self) -> None: ...


@runtime_checkable
class Local(Protocol):
    """An engine whose reads and unflushed writes wait for no disk or network."""

    def take_turn(self, flush: bool) -> bool:
        """Become the one writer, if that needs no waiting. The next `writing` gives the turn back, on any thread."""
        ...


@dataclass(slots=True)
class Tx:
    """What an operation on the store is given: a transaction if it writes, and only a connection if it reads."""

    connection: Connection
    notices: Notices
    clock_steps: clock.Steps = field(default_factory=clock.Steps)
    changed: dict[str, Change] = field(default_factory=dict)  # by task id; listeners are told after the commit

    def run(self, sql: str, *parameters: object) -> int:
        """Run a statement, and return how many rows it changed."""
        return int(self.connection.execute(sql, parameters).rowcount)

    def all(self, sql: str, *parameters: object) -> list[Record]:
        """All that a query finds."""
        return list(self.connection.execute(sql, parameters).fetchall())

    def one(self, sql: str, *parameters: object) -> Record | None:
        """The first that a query finds, if any."""
        records = self.all(sql, *parameters)
        return records[0] if records else None

    def rows(self, row_type: Callable[..., T], sql: str, *parameters: object) -> list[T]:
        """All that a query finds, as dataclasses whose fields are its columns."""
        return [row_type(**record) for record in self.all(sql, *parameters)]


@dataclass(slots=True)
class _Write:
    operation: Callable[[Tx], Any]
    flush: bool
    done: asyncio.Future[Any]
    may_refuse: bool
    is_urgent: bool = False
    commit: Callable[[], None] | None = None  # of a transaction in which the operation has run already
    value: Any = None
    error: Exception | None = None
    changed: dict[str, Change] = field(default_factory=dict)


class Store:
    """Runs operations, which are plain functions of a `Tx`, against one database."""

    def __init__(self, engine: Engine, notices: Notices = lambda task: ()) -> None:
        self.engine, self._notices = engine, notices
        self._take_turn = engine.take_turn if isinstance(engine, Local) else lambda flush: False
        self._is_local = isinstance(engine, Local)
        self._unannounced = 0
        self._is_crowded = False  # whether the last group had several writes
        self.clock_steps = clock.Steps()
        self.failure: str | None = None  # why a write was refused, until whoever reports it sees one succeed
        self.listeners: list[Callable[[str, Change], None]] = []  # told of each task that this process changes
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[_Write] = deque()
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._urgent_has_come = threading.Event()
        self._readers = ThreadPoolExecutor(2, "store-reader")
        self._writer = threading.Thread(target=self._write_groups, name="store-writer", daemon=True)
        self._writer.start()

    def write(self, op: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Run `op` all or nothing, and durably, even if the caller is cancelled.

        Writes land in the order given, except that an urgent one may overtake the others.
        """
        return self.submit(lambda tx: op(tx, *args, **kwargs), flush=True)

    def write_urgently(self, operation: Callable[[Tx], T]) -> asyncio.Future[T]:
        """Like `write`, for a caller who waits for the answer. It may overtake any write that is not urgent."""
        write = _Write(operation, True, self._loop.create_future(), may_refuse=True, is_urgent=True)
        self._unannounced += 1
        self._send_soon(write)
        return write.done

    def submit(
        self, operation: Callable[[Tx], T], flush: bool, may_refuse: bool = True, is_brief: bool = False
    ) -> asyncio.Future[T]:
        """Like `write`. Without `flush` it survives a killed process, but perhaps not a power cut.

        Without `may_refuse` it needs no savepoint, and if it raises after all, each write of its group is tried alone.
        With `is_brief` its statements may run on the event loop even if it is flushed, since they cost less there.
        """
        write = _Write(operation, flush, self._loop.create_future(), may_refuse)
        self._unannounced += 1
        may_run_here = self._unannounced == 1 and (not flush or (is_brief and not self._is_crowded))
        if not (may_run_here and self._take_turn(flush)):
            self._send_soon(write)
        elif flush:
            self._run_up_to_the_commit(write)
        else:  # With no flush and nobody to wait for, the write costs less than waking the writer would.
            self._commit([write])
            self._announce([write])
        return write.done

    async def read(self, op: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `op`, which must not write, on a reader's thread."""

        def run() -> T:
            with self.engine.reading() as connection:
                return op(Tx(connection, self._notices, self.clock_steps), *args, **kwargs)

        return await self._loop.run_in_executor(self._readers, run)

    async def glance(self, op: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `read`, for few rows that an index finds. From a local file that costs less than waking a reader."""
        if not self._is_local:
            return await self.read(op, *args, **kwargs)
        with self.engine.reading() as connection:
            return op(Tx(connection, self._notices, self.clock_steps), *args, **kwargs)

    def close(self) -> None:
        """Commit the writes that have been given, then close the database."""
        self._wake_writer()
        self._writes.put(None)
        self._writer.join()
        self._readers.shutdown()
        self.engine.close()

    def _run_up_to_the_commit(self, write: _Write) -> None:
        """The commit waits for the disk, so it is left to the writer."""
        try:
            with ExitStack() as transaction:
                connection = transaction.enter_context(self.engine.writing(flush=True))
                write.value = write.operation(Tx(connection, self._notices, self.clock_steps, write.changed))
                write.commit = transaction.pop_all().close
        except Exception as error:
            self._fail([write], error)
            self._announce([write])
        else:
            self._hand_to_writer(write)

    def _hand_to_writer(self, write: _Write) -> None:
        """At once, since its open transaction keeps every other writer waiting."""
        self._writes.put(write)

    def _send_soon(self, write: _Write) -> None:
        """Woken at once, the writer would only wait for the interpreter until this turn of the loop is over."""
        self._unsent.append(write)
        self._loop.call_soon(self._wake_writer)

    def _wake_writer(self) -> None:
        while self._unsent:
            self._writes.put(write := self._unsent.popleft())
            if write.is_urgent:
                self._urgent_has_come.set()

    def _write_groups(self) -> None:
        while first := self._writes.get():
            # A transaction is left open only when no other write is under way, so `_gather` never meets one.
            goes_alone = first.commit or self._unannounced == 1  # A lone task is never kept waiting.
            if group := [first] if goes_alone else self._gather(first):
                self._is_crowded = len(group) > 1
                self._commit_and_announce(group)

    def _gather(self, first: _Write) -> list[_Write]:
        """While more keep coming. They share a flush, and the writer does not fight a busy loop for the interpreter.

        Urgent ones are committed meanwhile, and are left out of the group.
        """
        group: list[_Write] = []
        deadline = time.monotonic() + LONGEST_GATHER_SECONDS
        arrived = [first, *self._take_waiting(MAX_GROUP - 1)]
        while arrived:
            group += [write for write in arrived if not write.is_urgent]
            if urgent := [write for write in arrived if write.is_urgent]:
                self._commit_and_announce(urgent)
            if not 0 < len(group) < MAX_GROUP or time.monotonic() >= deadline:
                break
            self._urgent_has_come.wait(GATHER_SECONDS)
            arrived = self._take_waiting(MAX_GROUP - len(group))
        return group

    def _take_waiting(self, most: int) -> list[_Write]:
        self._urgent_has_come.clear()
        taken: list[_Write] = []
        while len(taken) < most and not self._writes.empty():
            if (write := self._writes.get()) is None:
                self._writes.put(None)  # It is the last, and ends `_write_groups`.
                break
            taken.append(write)
        return taken

    def _commit_and_announce(self, group: list[_Write]) -> None:
        self._commit(group)
        self._loop.call_soon_threadsafe(self._announce, group)

    def _commit(self, group: list[_Write]) -> None:
        try:
            if group[0].commit:
                group[0].commit()
            else:
                self._run_together(group)
        except Exception as error:
            if len(group) > 1 and type(error) is not Unavailable:
                for write in group:  # A fault in one operation must not fail its neighbours.
                    self._commit([write])
            else:
                self._fail(group, error)

    def _run_together(self, group: list[_Write]) -> None:
        with self.engine.writing(any(write.flush for write in group)) as connection:
            for write in group:
                tx = Tx(connection, self._notices, self.clock_steps)
                write.error, write.changed = None, tx.changed
                if write.may_refuse and len(group) > 1:
                    _run_apart(tx, write)
                else:
                    write.value = write.operation(tx)

    def _fail(self, group: list[_Write], error: Exception) -> None:
        if type(error) is Unavailable:  # Not its subclass for one damaged journal.
            self.failure = str(error)
        for write in group:  # A future cannot carry StopIteration, and would never finish.
            write.error = RuntimeError(repr(error)) if isinstance(error, StopIteration) else error

    def _announce(self, group: list[_Write]) -> None:
        self._unannounced -= len(group)
        for write in group:
            if not write.done.cancelled():
                if write.error:
                    write.done.set_exception(write.error)
                else:
                    write.done.set_result(write.value)
        for write in group:  # Only now, so that a fault in a listener leaves no caller waiting.
            for task_id, status in () if write.error else write.changed.items():
                for listener in self.listeners:
                    listener(task_id, status)


def _run_apart(tx: Tx, write: _Write) -> None:
    """A refusal undoes this write and no other of its group."""
    tx.run("SAVEPOINT one")
    try:
        write.value = write.operation(tx)
    except TreadleError as refusal:
        tx.run("ROLLBACK TO SAVEPOINT one")
        write.error = refusal
    tx.run("RELEASE SAVEPOINT one")
