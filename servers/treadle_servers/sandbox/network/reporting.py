"""Reporting to the journal, and going no further where it cannot keep the report."""

import os

import anyio

from treadle_servers.sandbox.network.destinations import Destination, Url
from treadle_servers.sandbox.network.reports import (
    Journal,
    Reached,
    Refusal,
    Refused,
    Unreachable,
    WriteEnded,
    WriteStarted,
)

MAX_URL_CHARACTERS = 1000


class Reporter:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._reached: set[Destination] = set()
        self._sender = os.urandom(8).hex()

    async def reached(self, destination: Destination) -> None:
        """Raises Refusal unless the journal has it."""
        if destination not in self._reached:
            if objection := await self._journal(Reached(str(destination))):
                raise Refusal(destination, objection)
            self._reached.add(destination)

    async def refused(self, refused: Refused) -> None:
        await self._journal(refused)

    async def unreachable(self, cause: str) -> None:
        await self._journal(Unreachable(cause))

    async def write_started(self, method: str, url: Url, repeatable: bool) -> str:
        """The write's id. Raises Refusal unless the journal has it."""
        shown = str(url)[:MAX_URL_CHARACTERS]
        started = WriteStarted(os.urandom(8).hex(), self._sender, method[:20], shown, repeatable)
        if objection := await self._journal(started):
            raise Refusal(url.destination, f"{started.method} {started.url} was not sent, because {objection}")
        return started.id

    async def write_ended(self, write_id: str, status: int | None) -> None:
        with anyio.CancelScope(shield=True):
            await self._journal(WriteEnded(write_id, status))
