"""`treadle.AsyncClient`. Each request is `Client`'s, on a thread; a wait holds no thread between its looks."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import anyio
import anyio.to_thread

from treadle.client import answers
from treadle.client.answers import Event, Task
from treadle.client.public import Client

P = ParamSpec("P")
T = TypeVar("T")


async def _on_a_thread(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Cancelling returns at once, though the request may still reach the daemon."""
    return await anyio.to_thread.run_sync(partial(function, *arguments, **options), abandon_on_cancel=True)


def _awaitable(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: AsyncClient, /, *arguments: P.args, **options: P.kwargs) -> T:
        return await _on_a_thread(method, self._client, *arguments, **options)

    return call


class AsyncClient:
    """`Client`, with the same methods and arguments, for asyncio or Trio."""

    def __init__(self, url: str | None = None, *, token: str | None = None) -> None:
        self._client = Client(url, token=token)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """There is nothing to close, and tasks go on."""

    submit = _awaitable(Client.submit)
    task = _awaitable(Client.task)
    tasks = _awaitable(Client.tasks)
    steer = _awaitable(Client.steer)
    cancel = _awaitable(Client.cancel)
    approvals = _awaitable(Client.approvals)
    decide = _awaitable(Client.decide)
    answer = _awaitable(Client.answer)
    files = _awaitable(Client.files)
    download = _awaitable(Client.download)

    async def wait(self, task: Task | str, timeout: float | None = None) -> Task:
        """The task, once it has ended or only a person can move it on: see its `status`. Or WaitTimeout."""
        watch = await _on_a_thread(self._client._watch, task, timeout)
        while not (at_rest := await _on_a_thread(watch.look)):
            await anyio.sleep(watch.pause())
        return answers.task(at_rest)

    async def events(self, task: Task | str, *, after: int = 0, follow: bool = True) -> AsyncIterator[Event]:
        """The journal from `seq` `after` + 1, each event once. With `follow`, until `wait` would return."""
        watch = await _on_a_thread(self._client._watch, task, None)
        while True:
            is_last = not follow or await _on_a_thread(watch.look) is not None
            for event in await _on_a_thread(self._client._events_so_far, task, after):
                after = event.seq
                yield event
            if is_last:
                return
            await anyio.sleep(watch.pause())
