"""Bases for a stream that stands between a transport and the SDK's session, to watch or change what passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import anyio


class Stream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class Incoming(Stream, ABC):
    @abstractmethod
    async def receive(self) -> Any:
        """The next item for the session. Raises EndOfStream."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None
