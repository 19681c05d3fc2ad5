"""The snapshots of the long threads that this process has lately run, kept in memory for their next runs."""

from __future__ import annotations

from treadle.core.values import Message, UserMessage
from treadle.store.journal import snapshots
from treadle.store.journal.snapshots import Snapshot

MAX_BYTES = 32 * 2**20  # of all that are kept, as `_size` guesses it
BYTES_AN_EVENT = 200


class SnapshotCache:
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
        if not task.thread or snapshot.seq < snapshots.LEAST_EVENTS or size > MAX_BYTES:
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
