"""The folded states of long threads, kept between runs so that a wake need not fold the whole journal again.

A snapshot is only ever the fold of a journal's first `seq` events, and a journal only grows. So it cannot go stale: the
next run folds in whatever came after, whoever wrote it. It lives in this process's memory, so it also cannot outlive
the code that folded it. Without one, the run folds from the beginning and reaches the same state.
"""

from __future__ import annotations

from dataclasses import dataclass

from treadle.core import events as ev
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.state import State
from treadle.core.values import Message, UserMessage
from treadle.store.engine.database import Tx
from treadle.store.journal.reading import bodies, decode

LEAST_EVENTS = 40  # A shorter journal is folded in about a millisecond.
MAX_BYTES = 32 * 2**20  # of all that are kept, as `_size` guesses it
BYTES_AN_EVENT = 200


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
