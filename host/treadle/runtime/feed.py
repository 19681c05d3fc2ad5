"""Telling those who follow a task that its journal has grown, and passing them its live output."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import StringIO

from treadle.core import events as ev
from treadle.core.state import State
from treadle.core.values import Json

MAX_UNREAD = 10_000  # A follower that falls behind loses live text only; the journal has it whole.


@dataclass(eq=False)
class Follower:
    news: asyncio.Event = field(default_factory=asyncio.Event)
    live: deque[Json] = field(default_factory=lambda: deque(maxlen=MAX_UNREAD))


class Feed:
    def __init__(self) -> None:
        self._followers: dict[str, set[Follower]] = {}
        self._so_far: dict[str, tuple[Json, StringIO]] = {}  # of each reply under way: its first piece, and its text

    @contextmanager
    def following(self, task_id: str) -> Iterator[Follower]:
        """One who comes in mid-reply is first given the text so far."""
        follower = Follower()
        if task_id in self._so_far:
            first, text = self._so_far[task_id]
            follower.live.append(first | {"text": text.getvalue()})
        followers = self._followers.setdefault(task_id, set())
        followers.add(follower)
        try:
            yield follower
        finally:
            followers.remove(follower)
            if not followers:
                del self._followers[task_id]

    def tell(self, task_id: str, live: Json | None = None) -> None:
        if live and live["type"] == "live_text":
            self._so_far.setdefault(task_id, (live, StringIO()))[1].write(live["text"])
        for follower in self._followers.get(task_id, ()):
            if live:
                follower.live.append(live)
            follower.news.set()

    def on_event(self, state: State, event: ev.Event) -> None:
        """A run folds no event while its model is replying, so any reply has ended."""
        self._so_far.pop(state.task.id, None)

    def on_change(self, task_id: str, status: str) -> None:
        """For the store, after each write to a task."""
        if status != "running":  # Its run may have been cut in mid-reply.
            self._so_far.pop(task_id, None)
        self.tell(task_id)
