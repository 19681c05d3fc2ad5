"""The one place where a process's objects are wired together."""

from __future__ import annotations

import math
import os
import platform
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import anyio

from treadle.cluster import node
from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.core.budget.price import Margin
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.values import Json
from treadle.dispatch import Dispatch
from treadle.dispatch.local import LocalDispatch
from treadle.errors import TreadleError, Unavailable
from treadle.models.registry import Models
from treadle.notify.notices import notices_for
from treadle.places import Places
from treadle.runtime import network
from treadle.runtime.acceptance.windows import WriteWindows
from treadle.runtime.feed import Feed
from treadle.runtime.runner import Runner
from treadle.runtime.sandboxes import Sandboxes
from treadle.runtime.world import RealWorld, WorldServices
from treadle.service.instructions import Instructions
from treadle.service.jobs import Jobs
from treadle.service.reports import Reports
from treadle.service.tasks import Tasks
from treadle.service.unaccepted import Unaccepted
from treadle.store.budget import margins
from treadle.store.engine.database import Store
from treadle.store.engine.sqlite import SQLite
from treadle.store.journal import snapshots
from treadle.store.outputs.files import Outputs
from treadle.store.queue import task_queue
from treadle.store.queue.owners import Owner
from treadle.tools.supervisor import Supervisor

# A daemon runs the queue. A foreground host runs only what it submits or resumes. A visitor runs nothing.
Role = Literal["daemon", "foreground", "visitor"]
STORE_PATIENCE_SECONDS = {"daemon": math.inf, "foreground": 10, "visitor": 0}


@dataclass(frozen=True, kw_only=True)
class Host:
    """Everything that one process has open. Only entry points take it whole: others are passed what they need."""

    config: LiveConfig
    places: Places
    store: Store
    outputs: Outputs
    owner: Owner
    models: Models
    supervisor: Supervisor
    draining: anyio.Event
    world_services: WorldServices
    tasks: Tasks
    reports: Reports
    runner: Runner
    dispatch: Dispatch

    async def drain(self, grace_seconds: float) -> None:
        """Let calls in flight finish, begin no others, and leave every task resumable."""
        self.draining.set()
        await self.dispatch.drain(grace_seconds)


@asynccontextmanager
async def open_host(places: Places, role: Role, environ: Mapping[str, str] = os.environ) -> AsyncIterator[Host]:
    """Leaving the block cuts whatever still runs. Call `drain` first to be gentler."""
    _require_linux()
    places = network.with_journal_socket(places)
    config = LiveConfig(places.config, environ)
    _require_usable_config(config.now, places, role)
    places.make_state()
    try:
        async with AsyncExitStack() as stack:
            host = _wire(config, places, role, *_storage(places, role, config, stack))
            stack.push_async_callback(host.world_services.windows.close_promptly)  # once the servers have ended
            await stack.enter_async_context(host.supervisor)
            _follow_config(config, host.models, host.supervisor)
            stack.push_async_callback(_sign_off, host, role)
            if isinstance(host.dispatch, LocalDispatch):  # A cluster's node starts even while Postgres is away.
                await host.owner.reap(host.store)
            if role != "visitor" and isinstance(host.dispatch, LocalDispatch):
                await host.world_services.windows.close_abandoned()
            async with anyio.create_task_group() as background:
                if role != "visitor":
                    background.start_soon(network.NetworkJournal(config, host.store, host.owner.id).serve, places)
                    background.start_soon(host.dispatch.run)
                    background.start_soon(config.watch)
                    background.start_soon(host.world_services.sandboxes.watch)
                if role == "daemon":
                    background.start_soon(snapshots.get_ready, host.store)
                yield host
                background.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise _first(group) from None


def _require_linux() -> None:
    """The store's clock, the socket's check of its peer and the sandbox are all Linux's own."""
    if platform.system() != "Linux":
        raise TreadleError("Treadle runs tasks only on Linux. Use a Linux machine, or see docs/container.md.")


def _require_usable_config(config: Config, places: Places, role: Role) -> None:
    faults = config.faults
    # Without treadle.toml a visitor cannot know where a cluster's tasks are, and must not show SQLite's instead.
    needs_settings = role == "foreground" or node.belongs_to_cluster(places.state)
    if faults and (role == "daemon" or (needs_settings and "" in faults)):
        raise TreadleError(next(iter(faults.values())))
    node.check_membership(places, has_cluster=config.settings.cluster is not None)


def _wire(config: LiveConfig, places: Places, role: Role, store: Store, outputs: Outputs, owner: Owner) -> Host:
    """Make each object and hand it the others that it needs. Nothing is started."""
    feed, draining, models = Feed(), anyio.Event(), Models(config.environ)
    models.margins.save = partial(_save_margin, store)
    store.listeners.append(feed.on_change)
    supervisor = Supervisor(places.state, config.redact, eager=role == "daemon")
    windows = WriteWindows(store, places, owner, config.redact)
    sandboxes = Sandboxes(config, places, store, supervisor, owner.id)
    sandboxes.after_parked_end = windows.close
    services = WorldServices(
        config=config,
        places=places,
        store=store,
        outputs=outputs,
        models=models,
        supervisor=supervisor,
        sandboxes=sandboxes,
        feed=feed,
        draining=draining,
        windows=windows,
    )
    runner = Runner(
        partial(RealWorld, services),
        config=config,
        store=store,
        owner=owner,
        models=models,
        windows=windows,
        sandboxes=sandboxes,
        store_patience_seconds=STORE_PATIENCE_SECONDS[role],
    )
    runner.observers.append(feed.on_event)
    tasks = Tasks(
        config=config,
        places=places,
        store=store,
        outputs=outputs,
        owner=owner,
        models=models,
        feed=feed,
        instructions=Instructions(config, store, windows),
        jobs=Jobs(config, store, sandboxes, daemon=role == "daemon"),
        foreground=role == "foreground",
    )
    reports = Reports(
        config=config,
        places=places,
        store=store,
        owner=owner,
        supervisor=supervisor,
        models=models,
        unaccepted=Unaccepted(store, windows, places.clones),
        draining=draining,
        daemon=role == "daemon",
    )
    dispatch: Dispatch
    if role == "daemon" and (cluster := config.now.settings.cluster):
        from treadle.cluster.dispatch import TemporalDispatch

        dispatch = TemporalDispatch(
            runner, cluster, config=config, places=places, store=store, owner=owner, models=models, draining=draining
        )
        reports.troubles.append(dispatch.trouble)
    else:
        pin = owner.id if role == "foreground" else None
        dispatch = LocalDispatch(runner, pin, config=config, store=store, models=models, draining=draining)
    return Host(
        config=config,
        places=places,
        store=store,
        outputs=outputs,
        owner=owner,
        models=models,
        supervisor=supervisor,
        draining=draining,
        world_services=services,
        tasks=tasks,
        reports=reports,
        runner=runner,
        dispatch=dispatch,
    )


def _follow_config(config: LiveConfig, models: Models, supervisor: Supervisor) -> None:
    def configure(now: Config) -> None:
        models.configure(now.settings.providers, now.settings.models)
        supervisor.configure(now.servers.entries)

    configure(config.now)
    config.listeners.insert(0, configure)  # First, so that whoever a reload wakes finds the new models and servers.


async def _sign_off(host: Host, role: Role) -> None:
    with anyio.move_on_after(10, shield=True), suppress(Unavailable):  # Else the next process will reap us.
        await host.models.aclose()
        if role != "visitor":
            await host.store.write(task_queue.release, host.owner.id, "shutdown")


def _save_margin(store: Store, key: str, margin: Margin) -> None:
    """Writes land in order, so this one precedes the reply that showed it. If the store is away, that write says so."""
    store.write(margins.raise_to, key, margin).add_done_callback(lambda done: done.cancelled() or done.exception())


def _storage(places: Places, role: Role, config: LiveConfig, stack: AsyncExitStack) -> tuple[Store, Outputs, Owner]:
    def notices(task: TaskRow) -> list[Json]:
        return notices_for(config.now, task)

    if cluster := config.now.settings.cluster:
        return node.open_cluster_storage(cluster, places.state, notices, STORE_PATIENCE_SECONDS[role], stack)
    store = Store(SQLite(places.state), notices)
    stack.callback(store.close)
    return store, Outputs(places.state), stack.enter_context(Owner(places.state))


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
