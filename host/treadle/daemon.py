"""`treadle serve`: a host that listens, until it is told to stop.

The host is imported only once the sockets are ours, so that a taken port is reported at once.
"""

from __future__ import annotations

import gc
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from treadle.api.listeners import serving
from treadle.config.live import LiveConfig
from treadle.errors import TreadleError
from treadle.ops.process import listeners, only_daemon, prepare_process
from treadle.ops.systemd import CLEAN_UP_SECONDS, Manager, passed_sockets
from treadle.places import Places
from treadle.telemetry.logs import LineFormatter, start_logging

if TYPE_CHECKING:
    from treadle.host import Host
    from treadle.telemetry.metrics import Metrics
    from treadle.triggers.running import Triggers

log = logging.getLogger(__name__)

Signals = AsyncIterator[signal.Signals]
LAST_NOTICES_SECONDS = 3
RESTART_JOB_SECONDS = 10


def serve(places: Places) -> None:
    manager, passed, formatter = Manager(), passed_sockets(), start_logging()
    prepare_process()
    try:
        with only_daemon(places):
            anyio.run(_claim_and_serve, places, manager, passed, formatter, backend_options={"use_uvloop": True})
    except TreadleError as error:
        manager.tell(STATUS=formatter.redact(str(error)))
        raise
    except Exception:
        log.critical("the daemon crashed", exc_info=True)  # Here, because Python's own report would not be redacted.
        raise SystemExit(1) from None


async def _claim_and_serve(
    places: Places, manager: Manager, passed: list[socket.socket], formatter: LineFormatter
) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        config = LiveConfig(places.config, os.environ)
        formatter.redact = config.redact
        if config.now.faults:
            raise TreadleError(next(iter(config.now.faults.values())))
        with listeners(passed, places.socket, config.now.settings) as sockets:
            from treadle.host import open_host

            # The sandbox hides the socket by its path, so that must be the one that is really in use.
            places = replace(places, socket=Path(sockets["api"].getsockname()))
            async with open_host(places, "daemon") as host:
                formatter.redact = host.config.redact
                await _serve(host, sockets, manager, signals)
    log.info("stopped")


async def _serve(host: Host, sockets: dict[str, socket.socket], manager: Manager, signals: Signals) -> None:
    from treadle.notify.notifier import Notifier
    from treadle.telemetry.metrics import Metrics
    from treadle.telemetry.observers import observing
    from treadle.triggers.running import Triggers

    metrics = Metrics(host.store, host.reports, host.dispatch.healthy)
    notifier = Notifier(host.config, host.places, host.store)
    host.reports.troubles.append(notifier.trouble)
    with observing(host.store, host.runner, metrics):  # Before any await, by when tasks are running.
        await anyio.to_thread.run_sync(_warm_up, host)
        triggers = Triggers(host.config, host.places, host.store, host.tasks)
        host.reports.triggers, host.reports.trigger_control = triggers.describe, triggers
        async with _listening(host, sockets, triggers, metrics), anyio.create_task_group() as to_the_end:
            gc.freeze()  # The imports live for ever, and a collection that walks them stalls every task for 0.2 s.
            to_the_end.start_soon(manager.feed_watchdog, host.dispatch.healthy)
            to_the_end.start_soon(_keep_running, "notifying", notifier.run)
            await _work_until_stopped(host, triggers, manager, signals)
            await _drain(host, manager, signals)
            await notifier.finish(LAST_NOTICES_SECONDS)
            to_the_end.cancel_scope.cancel()


@asynccontextmanager
async def _listening(
    host: Host, sockets: dict[str, socket.socket], triggers: Triggers, metrics: Metrics
) -> AsyncIterator[None]:
    """Serve the API, and the webhooks and dashboard if they have sockets."""
    from treadle.api.app import make_api
    from treadle.ops.routes import service_routes

    settings = host.config.now.settings
    api = make_api(host.tasks, host.reports, host.dispatch.healthy)
    api.include_router(service_routes(host.config, host.places, host.store, host.models, host.reports, metrics))
    async with AsyncExitStack() as stack:
        if "webhooks" in sockets:
            await stack.enter_async_context(serving(triggers.app, sockets["webhooks"]))
        if "dashboard" in sockets and settings.dashboard:
            from treadle.web.app import make_dashboard

            dashboard = make_dashboard(api, settings.dashboard, host.places, host.tasks.tokens)
            await stack.enter_async_context(serving(dashboard, sockets["dashboard"]))
        await stack.enter_async_context(serving(api, sockets["api"]))
        yield


async def _work_until_stopped(host: Host, triggers: Triggers, manager: Manager, signals: Signals) -> None:
    """Run the triggers and the upkeep, and reload at each SIGHUP, until another signal comes."""
    from treadle.ops.memory import keep_trimmed
    from treadle.ops.pruning import keep_pruned
    from treadle.telemetry.observers import keep_status, status_line

    config, store = host.config, host.store
    async with anyio.create_task_group() as jobs:
        jobs.start_soon(triggers.run)
        jobs.start_soon(_keep_running, "pruning", partial(keep_pruned, config, store, host.outputs, host.places))
        jobs.start_soon(keep_trimmed, store)
        log.info("ready on %s", host.places.socket)
        if manager.present:
            manager.tell(READY=1, STATUS=await status_line(config.now, store))
            jobs.start_soon(keep_status, config, store, lambda line: manager.tell(STATUS=line))
        while await anext(signals) == signal.SIGHUP:
            manager.reloading()
            config.reload()
            manager.tell(READY=1)
        jobs.cancel_scope.cancel()


async def _drain(host: Host, manager: Manager, signals: Signals) -> None:
    """The listeners stay open, so what is submitted meanwhile is stored for the next start."""
    seconds = host.config.now.settings.drain_seconds
    log.info("draining for up to %g s; a second signal cuts at once", seconds)
    manager.tell(STOPPING=1, STATUS="Draining", EXTEND_TIMEOUT_USEC=int((seconds + CLEAN_UP_SECONDS) * 1e6))

    async def cut_on_signal() -> None:
        while await anext(signals) == signal.SIGHUP:
            pass
        log.warning("cutting the runs that are left")
        await host.drain(0)

    async with anyio.create_task_group() as group:
        group.start_soon(cut_on_signal)
        await host.drain(seconds)
        group.cancel_scope.cancel()


def _warm_up(host: Host) -> None:
    """Say what is wrong now, and pay for imports before the first task arrives."""
    import jsonschema.validators  # noqa: F401 - or the first tool call would hold up every task while it loads

    from treadle_servers import sandbox

    config = host.config.now
    for problem in config.problems:
        log.error("%s", problem)
    if any(agent.sandbox.enabled for agent in config.agents.values()) and sandbox.problem():
        log.warning("no sandbox, so every command will ask for approval: %s", sandbox.problem())
    for model in {name for agent in config.agents.values() for name in (agent.model, *agent.fallback)}:
        try:
            host.models.info(model)
            host.models.warm(model)
        except TreadleError as error:
            log.error("%s", error)
    with suppress(OSError):
        host.places.workspace.mkdir(parents=True, exist_ok=True)


async def _keep_running(name: str, job: Callable[[], Awaitable[None]]) -> None:
    """A bug in upkeep must not stop the tasks."""
    while True:
        try:
            return await job()
        except Exception:
            log.exception("%s crashed, and starts again in %d s", name, RESTART_JOB_SECONDS)
        await anyio.sleep(RESTART_JOB_SECONDS)
