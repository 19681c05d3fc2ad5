"""What people have said to a task, and whether the model has read it yet."""

from __future__ import annotations

from dataclasses import dataclass, field

from treadle.core.untrusted import shortened

MAX_OLDER_MESSAGES = 20
OLDER_MESSAGE_BYTES = 1000


@dataclass(slots=True)
class Messages:
    statement: list[str] = field(default_factory=list)  # the prompt, then each later message
    received: int = 0  # later messages and events in all, of which `statement` may no longer have every one
    unread: int = 0  # later messages that were in no request which the model has answered
    in_flight: int = 0  # how many of those the model call under way carries
    unread_events: int = 0  # the same two, for a thread's events
    events_in_flight: int = 0
    calls_decided_since: set[str] = field(default_factory=set)  # ids of calls that a person decided after the last one

    def begin_with(self, prompt: str) -> None:
        self.statement.append(prompt)

    def receive(self, message: str) -> None:
        """A later message, which outweighs any approval given before it."""
        self.statement.append(message)
        self.received += 1
        self.unread += 1
        self.calls_decided_since = set()

    def receive_event(self, message: str) -> None:
        """A thread's event. Unlike a person's message, it holds back no call."""
        self.statement.append(message)
        self.received += 1
        self.unread_events += 1

    def abridge(self, keep_whole: int) -> None:
        """Keep a thread's statement from growing. Of what the model has read, the latest `keep_whole` stay whole."""
        prompt, *later = self.statement
        older = max(len(later) - self.unread - self.unread_events - keep_whole, 0)
        brief = [shortened(text, OLDER_MESSAGE_BYTES) for text in later[:older][-MAX_OLDER_MESSAGES:]]
        self.statement = [prompt, *brief, *later[older:]]

    def send(self) -> None:
        """A model call has begun, which carries every message so far."""
        self.in_flight, self.events_in_flight = self.unread, self.unread_events

    def mark_read(self) -> None:
        """The model has answered that call. Messages that came meanwhile are still unread."""
        self.unread -= self.in_flight
        self.unread_events -= self.events_in_flight

    def note_decision(self, call_id: str) -> None:
        self.calls_decided_since.add(call_id)

    def come_before(self, call_id: str) -> bool:
        """Whether the model must read a message before this call may begin. A person's later word on it wins."""
        return self.unread > 0 and call_id not in self.calls_decided_since
