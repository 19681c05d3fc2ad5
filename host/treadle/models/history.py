"""A conversation as bytes. Its past is never encoded again, and a long one is sent as it lies, without a copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from treadle.core.model import Prefix, Request
from treadle.core.values import Message

PIECE_BYTES = 2**17

Body = list[bytes]  # one JSON document, in pieces


@dataclass(slots=True)
class History:
    """A request's messages, oldest first: `past`, `growing`, `recent` and `last`."""

    opening: bytes  # the prefix, up to the first message
    count: int = 0  # of the messages before `last`
    past: list[bytes] = field(default_factory=list)  # full pieces
    growing: bytearray = field(default_factory=bytearray)  # the next piece
    recent: list[bytes] = field(default_factory=list)  # two messages, which an adapter may still alter
    last: bytes = b""
    last_message: Message | None = None  # The next request may have another in its place.

    def add(self, message: bytes) -> None:
        self.count += 1
        self.recent.append(message)
        if len(self.recent) > 2:
            self.growing += self.recent.pop(0) + b","
        if len(self.growing) > PIECE_BYTES:
            self.past.append(bytes(self.growing))
            self.growing.clear()

    @property
    def ending(self) -> list[bytes]:
        """The messages that an adapter may alter, for `body`."""
        return [*self.recent, self.last]

    def body(self, head: bytes, ending: list[bytes]) -> Body:
        """`head` is the options, as an object that is left open."""
        first, rest = head + self.opening, (self.growing, b",".join(ending), b"]}")
        return [first, *self.past, b"".join(rest)] if self.past else [b"".join((first, *rest))]


def history_of(
    request: Request, wire: str, opening: Callable[[Prefix], bytes], encoded: Callable[[Message], bytes]
) -> History:
    """The request's messages, of which only the new ones are encoded. `wire` names the encoding."""
    if wire not in request.cache:
        request.cache[wire] = History(opening(request.prefix))
    history: History = request.cache[wire]
    for message in request.messages[history.count : -1]:
        history.add(history.last if message == history.last_message else encoded(message))
    history.last, history.last_message = encoded(request.messages[-1]), request.messages[-1]
    return history
