"""What the CLI and the public client stand on. It knows how the API pages, streams and may be asked again."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator
from typing import Any

from treadle.client.transport import ConnectionLost, Json, Request, Transport

MAX_PAGE_ITEMS = 1000
RESTART_SECONDS = 300  # how long a follower waits for the daemon to come back
RESEND_SECONDS = 30  # how long a request that is safe to repeat is tried


class RouteClient:
    """A path is given as its segments, so `get("tasks", task_id, "accounting")` is GET /v1/tasks/ID/accounting."""

    def __init__(self, transport: Transport, read_patience: float = 0) -> None:
        """Reads outlast a loss of the daemon for `read_patience` seconds, and for longer once it follows a task."""
        self._transport, self._read_patience = transport, read_patience

    @property
    def daemon(self) -> bool:
        """Whether a daemon answers, which will run what is queued."""
        return self._transport.daemon

    def get(self, *path: str, **query: Any) -> Json:
        return self._repeating(_read(path, query), self._read_patience)

    def post(self, *path: str, body: Json | None = None) -> Json:
        """It is never sent twice, since the first may have acted."""
        return self._transport.send(Request("POST", path, {}, body or {}))

    def post_once(self, *path: str, body: Json, idempotency_key: str | None = None) -> Json:
        """For a route that takes an idempotency key: it is sent until an answer comes, and acts once."""
        key = idempotency_key or (secrets.token_hex(16) if self.daemon else None)
        return self._repeating(Request("POST", path, {}, body, key), RESEND_SECONDS)

    def download(self, *path: str) -> Iterator[bytes]:
        return self._transport.download(_read(path, {}))

    def items(self, *path: str, at_most: int | None = None, **filters: str | None) -> list[Json]:
        """The items of a paged list: all of them, or the first `at_most`."""
        items: list[Json] = []
        cursor = None
        while True:
            limit = min(at_most - len(items), MAX_PAGE_ITEMS) if at_most else MAX_PAGE_ITEMS
            page = self.get(*path, limit=limit, cursor=cursor, **filters)
            items += page["items"]
            if not (cursor := page["next"]) or len(items) == at_most:
                return items

    def events(
        self, task_id: str, after: int = 0, follow: bool = False, live: bool = False, whole: bool = False
    ) -> Iterator[str]:
        """A task's journal, one line of JSON at a time. After a restart it goes on from the last stored event."""
        if follow:
            self._read_patience = RESTART_SECONDS
        outage = _Outage(self._transport, self._read_patience)
        while True:
            query = {"after": after, "follow": follow, "live": live, "whole": whole}
            asked_at = time.monotonic()
            try:
                for text in self._transport.stream(_read(("tasks", task_id, "events"), query), endless=follow):
                    if text.startswith('{"seq":'):  # Live text and progress are not stored, and have no number.
                        after += 1
                    outage.end()
                    yield text
                return
            except ConnectionLost as lost:
                if time.monotonic() - asked_at > RESEND_SECONDS:
                    outage.end()  # The stream stood, so the daemon was there. A proxy may cut one that is silent.
                outage.wait_out(lost)

    def _repeating(self, request: Request, patience: float) -> Json:
        outage = _Outage(self._transport, patience)
        while True:
            try:
                return self._transport.send(request)
            except ConnectionLost as lost:
                outage.wait_out(lost)


class _Outage:
    """Losses in a row share one deadline, so a peer that accepts connections and drops them is not tried for ever."""

    def __init__(self, transport: Transport, patience: float) -> None:
        self._transport, self._patience = transport, patience
        self._deadline: float | None = None

    def wait_out(self, lost: ConnectionLost) -> None:
        """Return when it is worth asking again, or raise the loss."""
        self._deadline = self._deadline or time.monotonic() + self._patience
        if not self._patience:
            raise lost
        if not self._transport.await_restart(self._deadline):
            raise ConnectionLost(f"{lost} It was tried for {self._patience:g} s; tasks that it had taken are safe.")

    def end(self) -> None:
        self._deadline = None


def _read(path: tuple[str, ...], query: Json) -> Request:
    """What is None, false, zero or empty is left to the route's default."""
    return Request("GET", path, {name: value for name, value in query.items() if value})
