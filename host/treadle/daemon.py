"""`treadle serve`: a host that listens, until it is told to stop."""

from __future__ import annotations

import fcntl
import logging
import signal
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress

import anyio
import anyio.to_thread

from treadle.errors import TreadleError
from treadle.host import Host, open_host
from treadle.intake.api import make_api
from treadle.intake.listening import serving, tcp_socket, unix_socket
from treadle.intake.triggers import Triggers
from treadle.places import Places
from treadle_servers import sandbox

log = logging.getLogger(__name__)


def serve(places: Places) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("treadle").setLevel(logging.INFO)
    with _only_daemon(places):
        anyio.run(_serve, places, backend_options={"use_uvloop": True})


async def _serve(places: Places) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with open_host(places, "daemon") as host, AsyncExitStack() as stack, anyio.create_task_group() as jobs:
            settings = host.parts.config.now.settings
            await anyio.to_thread.run_sync(_warm_up, host)
            triggers = Triggers(host.parts, host.tasks)
            host.reports.triggers = triggers.describe
            api = make_api(host.tasks, host.reports, host.dispatch.healthy)
            if settings.webhooks:
                listener = stack.enter_context(tcp_socket(settings.webhooks.listen, "webhooks"))
                await stack.enter_async_context(serving(triggers.app, listener))
            if settings.dashboard:
                from treadle.web.app import make_dashboard

                listener = stack.enter_context(tcp_socket(settings.dashboard.listen, "dashboard"))
                await stack.enter_async_context(serving(make_dashboard(api, settings.dashboard, places), listener))
            listener = stack.enter_context(unix_socket(places.socket, settings.socket_group))
            await stack.enter_async_context(serving(api, listener))
            jobs.start_soon(triggers.run)
            log.info("ready on %s", places.socket)
            async for received in signals:
                if received != signal.SIGHUP:
                    break
                host.parts.config.reload()
            log.info("draining")
            jobs.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                await host.drain(host.parts.config.now.settings.drain_seconds)


def _warm_up(host: Host) -> None:
    """Say what is wrong now, and pay for imports before the first task arrives."""
    config = host.parts.config.now
    for problem in config.problems:
        log.error("%s", problem)
    if any(agent.sandbox.enabled for agent in config.agents.values()) and sandbox.problem():
        log.warning("no sandbox, so every command will ask for approval: %s", sandbox.problem())
    for model in {agent.model for agent in config.agents.values()}:
        try:
            host.parts.models.info(model)
            host.parts.models.warm(model)
        except TreadleError as error:
            log.error("%s", error)
    with suppress(OSError):
        host.parts.places.workspace.mkdir(parents=True, exist_ok=True)


@contextmanager
def _only_daemon(places: Places) -> Iterator[None]:
    places.make_state()
    with (places.state / "daemon.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TreadleError(
                f"A daemon is already running on {places.state}. Stop it, or use another --state."
            ) from None
        yield
