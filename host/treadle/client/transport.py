"""What carries a request to the API's routes. Only the standard library is imported, so that commands start at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol

from treadle.errors import Unavailable

Json = dict[str, Any]


class Request(NamedTuple):
    method: Literal["GET", "POST"]
    path: tuple[str, ...]  # its segments under /v1, unescaped
    query: Json
    body: Json | None = None
    idempotency_key: str | None = None


class ConnectionLost(Unavailable):
    """The connection to the daemon broke, or could not be made."""


class Transport(Protocol):
    """Every method blocks. A refusal is raised as a TreadleError."""

    daemon: bool  # whether a daemon answers, which will run what is queued

    def send(self, request: Request) -> Json:
        """The route's answer."""
        ...

    def stream(self, request: Request, endless: bool) -> Iterator[str]:
        """The answer line by line, without newlines. If it is `endless`, no silence is too long."""
        ...

    def download(self, request: Request) -> Iterator[bytes]:
        """A file, in pieces."""
        ...

    def await_restart(self, deadline: float) -> bool:
        """After ConnectionLost: whether it became worth asking again before `deadline`, on the monotonic clock."""
        ...
