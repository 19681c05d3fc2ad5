"""The folded states of long threads, kept between runs so that a wake need not fold the whole journal again.

A snapshot is only ever the fold of a journal's first `seq` events, and a journal only grows. So it cannot go stale: the
next run folds in whatever came after, whoever wrote it. It lives in this process's memory, so it also cannot outlive
the code that folded it. Without one, the run folds from the beginning and reaches the same state.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from treadle.core import events as ev
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.state import State
from treadle.core.values import Message, UserMessage
from treadle.errors import NotFound, Unavailable
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.reading import Damaged, bodies, decode, folded, task_row

LEAST_EVENTS = 40  # A shorter journal is folded in about a millisecond.
MAX_BYTES = 32 * 2**20  # of all that are kept, as `_size` guesses it
BYTES_AN_EVENT = 200
MOST_LOADED = 100  # when a daemon starts


@dataclass(frozen=True, slots=True)
class Snapshot:
    state: State
    seq: int  # how many events are folded in
    last: ev.Event


@dataclass(frozen=True, slots=True)
class JournalSoFar:
    """A task's journal as a run begins with it."""

    snapshot: Snapshot | None
    lines: list[str]  # the events after the snapshot, or all of them


def read_from(tx: Tx, task: TaskRow, snapshot: Snapshot | None) -> JournalSoFar:
    """The snapshot is passed over unless its last event is still there. A database can lose its end in a failover."""
    if snapshot and (lines := bodies(tx, task, after=snapshot.seq - 1)):
        [stored] = decode(lines[:1])
        if (stored.type, stored.at) == (snapshot.last.type, snapshot.last.at):
            return JournalSoFar(snapshot, lines[1:])
    return JournalSoFar(None, bodies(tx, task))


class Snapshots:
    """When there is no more room, those that have waited longest go."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Snapshot, int]] = {}  # with its size, by task id, oldest first
        self._bytes = 0

    async def load(self, store: Store) -> None:
        """Fold the long threads that were last active, so that a restart does not slow their next wake."""
        loaded, room = [], MAX_BYTES
        with suppress(Unavailable):
            for task_id in await store.read(_long_threads):
                if snapshot := await store.read(_folded, task_id):
                    if (room := room - _size(snapshot)) < 0:
                        break
                    loaded.append(snapshot)
        for snapshot in reversed(loaded):
            if snapshot.state.task.id not in self._kept:  # A run may have left a later one meanwhile.
                self.keep(snapshot)

    def take(self, task_id: str) -> Snapshot | None:
        """It is removed, since the run will change its state. One that ends badly gives nothing back."""
        snapshot, size = self._kept.pop(task_id, (None, 0))
        self._bytes -= size
        return snapshot

    def keep(self, snapshot: Snapshot) -> None:
        """Nothing may change its state from here on."""
        task, size = snapshot.state.task, _size(snapshot)
        self.take(task.id)
        if not task.thread or snapshot.seq < LEAST_EVENTS or size > MAX_BYTES:
            return
        self._kept[task.id] = (snapshot, size)
        self._bytes += size
        while self._bytes > MAX_BYTES:
            self.take(next(iter(self._kept)))


def _long_threads(tx: Tx) -> list[str]:
    sql = "SELECT id FROM tasks WHERE thread IS NOT NULL AND seq >= ? AND status != 'cancelled'"
    return [row["id"] for row in tx.all(f"{sql} ORDER BY updated_at DESC LIMIT ?", LEAST_EVENTS, MOST_LOADED)]


def _folded(tx: Tx, task_id: str) -> Snapshot | None:
    """None if the task has gone, or its journal is damaged."""
    try:
        events = decode(bodies(tx, task_row(tx, task_id)))
        return Snapshot(folded(events), len(events), events[-1])
    except (NotFound, Damaged):
        return None


def _size(snapshot: Snapshot) -> int:
    """The conversation is held twice: as messages, and as the bytes that its provider is sent."""
    state = snapshot.state
    conversation = state.conversation
    history = conversation.known_bytes + conversation.new_bytes + sum(map(_picture_bytes, conversation.messages))
    texts = (*state.messages.statement, *(event.prompt for event in state.thread.waiting))
    protected = len(state.prepared.protected) if state.prepared else 0
    return 2 * history + sum(map(len, texts)) + BYTES_AN_EVENT * (snapshot.seq + protected)


def _picture_bytes(message: Message) -> int:
    if not isinstance(message, UserMessage):
        return 0
    pictures = [*message.images, *(image for _, result in message.results for image in result.images)]
    return sum(len(image.data) for image in pictures)
