"""The events that have come for a task's thread, and whose turn it is."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from treadle.core import events as ev


@dataclass(slots=True)
class Thread:
    """A turn lasts from the task's start, or from the event that woke it, until it next ends."""

    waiting: deque[ev.EventArrived] = field(default_factory=deque)  # stored, and not yet in the conversation
    between_turns: bool = False  # it was woken, and has yet to take the event that woke it
    turns: int = 1
    hurried: bool = False  # a sub-agent has been told that an event waits for its report

    def receive(self, event: ev.EventArrived) -> None:
        self.waiting.append(event)

    def wake(self) -> None:
        assert self.waiting, "woken by no event"
        self.between_turns = True
        self.turns += 1

    def note_hurry(self) -> None:
        self.hurried = True

    def take(self) -> ev.EventArrived:
        """The oldest event leaves the line."""
        self.between_turns = False
        return self.waiting.popleft()
