"""The one place where the parts are wired together."""

from __future__ import annotations

import math
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import anyio

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.dispatch import Dispatch
from treadle.dispatch.local import LocalDispatch
from treadle.errors import TreadleError, Unavailable
from treadle.intake.reports import Reports
from treadle.intake.tasks import Tasks
from treadle.models.registry import Models
from treadle.ops.notices import notices_for
from treadle.places import Places
from treadle.running.parts import Parts
from treadle.running.runner import Runner
from treadle.store import queue
from treadle.store.database import Store
from treadle.store.outputs import Outputs
from treadle.store.owners import Owner
from treadle.store.sqlite import SQLite
from treadle.tools.supervisor import Supervisor

# A daemon runs the queue. A foreground host runs only what it submits or resumes. A visitor runs nothing.
Role = Literal["daemon", "foreground", "visitor"]
FOREGROUND_STORE_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Host:
    parts: Parts
    tasks: Tasks
    reports: Reports
    runner: Runner
    dispatch: Dispatch

    async def drain(self, grace_seconds: float) -> None:
        """Let calls in flight finish, begin no others, and leave every task resumable."""
        self.parts.draining = True
        await self.dispatch.drain(grace_seconds)


@asynccontextmanager
async def open_host(places: Places, role: Role, environ: Mapping[str, str] = os.environ) -> AsyncIterator[Host]:
    """Leaving the block cuts whatever still runs. Call `drain` first to be gentler."""
    try:
        async with _parts(places, role, environ) as parts, anyio.create_task_group() as background:
            foreground = role == "foreground"
            runner = Runner(parts, FOREGROUND_STORE_PATIENCE_SECONDS if foreground else math.inf)
            dispatch = LocalDispatch(parts, runner, foreground)
            host = Host(parts, Tasks(parts, foreground), Reports(parts, role == "daemon"), runner, dispatch)
            await parts.reap()
            if role != "visitor":
                background.start_soon(dispatch.run)
                background.start_soon(parts.config.watch)
            yield host
            background.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise _first(group) from None


@asynccontextmanager
async def _parts(places: Places, role: Role, environ: Mapping[str, str]) -> AsyncIterator[Parts]:
    config = LiveConfig(places.config, environ)
    faults = config.now.faults
    if faults and (role == "daemon" or (role == "foreground" and "" in faults)):
        raise TreadleError(next(iter(faults.values())))
    places.make_state()
    async with AsyncExitStack() as stack:
        store = Store(SQLite(places.state), lambda task: notices_for(config.now, task))
        stack.callback(store.close)
        owner = stack.enter_context(Owner(places.state))
        models = Models(config.environ)
        supervisor = Supervisor(places.state, config.redact, eager=role == "daemon")
        parts = Parts(places, config, store, Outputs(places.state), owner, models, supervisor)
        await stack.enter_async_context(supervisor)

        def configure(now: Config) -> None:
            models.configure(now.settings.providers, now.settings.models)
            supervisor.configure(now.servers.entries)

        configure(config.now)
        config.listeners.append(configure)
        store.listeners.append(lambda task_id, _: parts.feed.tell(task_id))
        try:
            yield parts
        finally:
            with anyio.move_on_after(10, shield=True), suppress(Unavailable):  # Else the next process will reap us.
                await models.aclose()
                if role != "visitor":
                    await store.write(queue.release, owner.id, "shutdown")


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
