"""What people have said to a task, and whether the model has read it yet."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(slots=True)
class Messages:
    statement: list[str] = field(default_factory=list)  # the prompt, then each later message
    unread: int = 0  # later messages that were in no request which the model has answered
    in_flight: int = 0  # how many of those the model call under way carries
    calls_decided_since: set[str] = field(default_factory=set)  # ids of calls that a person decided after the last one

    def begin_with(self, prompt: str) -> None:
        self.statement.append(prompt)

    def receive(self, message: str) -> None:
        """A later message, which outweighs any approval given before it."""
        self.statement.append(message)
        self.unread += 1
        self.calls_decided_since = set()

    def receive_event(self, message: str) -> None:
        """A thread's event. It holds back no call, since those that it follows were made without it."""
        self.statement.append(message)

    def send(self) -> None:
        """A model call has begun, which carries every message so far."""
        self.in_flight = self.unread

    def mark_read(self) -> None:
        """The model has answered that call. Messages that came meanwhile are still unread."""
        self.unread -= self.in_flight

    def note_decision(self, call_id: str) -> None:
        self.calls_decided_since.add(call_id)

    def come_before(self, call_id: str) -> bool:
        """Whether the model must read a message before this call may begin. A person's later word on it wins."""
        return self.unread > 0 and call_id not in self.calls_decided_since
