"""The daemon's part in `[sandbox] hosts`: what the proxies are told, and journalling what they report."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import anyio

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.lifecycle import network
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.appending import append
from treadle.store.journal.reading import task_row
from treadle_servers.http.addresses import names
from treadle_servers.sandbox.network import reports
from treadle_servers.sandbox.network.destinations import Destination, Url
from treadle_servers.sandbox.network.journal_link import take_report
from treadle_servers.settings import Confinement, ProxySettings

log = logging.getLogger(__name__)


def proxy_settings(config: Config, places: Places, root: Agent, trial: bool) -> ProxySettings:
    """For the sandbox of the outermost agent, `root`. Credentialed writes would publish a trial's work."""
    return ProxySettings(
        private_hosts=root.http.private_hosts,
        headers=root.http.headers,
        blocked_ports=config.settings.own_ports,
        write_urls=root.sandbox.write_urls,
        reads_only=trial,
        upstream=config.proxy_variables,
        journal_socket=places.journal_socket,
        journal_token=places.journal_token,
    )


def without_writes(confinement: Confinement) -> Confinement:
    """For the verifier, whose command runs the model's code but passes no gate."""
    return replace(confinement, proxy=replace(confinement.proxy, reads_only=True))


def idle_settings(root: Agent) -> Iterator[str]:
    """Warnings of settings that will not do what they seem to."""
    sandbox = root.sandbox
    if sandbox.hosts and not sandbox.enabled:
        yield "[sandbox] hosts limits nothing, since the sandbox is switched off."
    if sandbox.hosts and sandbox.network:
        yield "[sandbox] network = true does not apply, since hosts is set."
    for entry in filter(_is_tasks_own, sandbox.hosts):
        yield f"[sandbox] hosts names {entry}, which in the sandbox is the task's own. Serve on 127.0.0.2 instead."
    for text in sandbox.write_urls:
        destination = Url.parse(text.strip()).destination
        for key, entries in (("[sandbox] hosts", sandbox.hosts), ("[http] headers", root.http.headers)):
            if not any(names(entry, destination.host, destination.port, destination.address) for entry in entries):
                yield f"[sandbox] write_urls has {text}, but {key} does not name {destination}."


def _is_tasks_own(entry: str) -> bool:
    try:
        return Destination.parse(entry.strip().rpartition("//")[2].rstrip("/"), default_port=80).is_tasks_own
    except ValueError:
        return False


def with_journal_socket(places: Places) -> Places:
    """Each process has its own, since a proxy reports to the one that runs its task."""
    return replace(places, journal_socket=f"treadle-{secrets.token_hex(16)}", journal_token=secrets.token_hex(16))


class NetworkJournal:
    """A job may use the network while its task is parked, so reports are appended from outside, as approvals are."""

    def __init__(self, config: LiveConfig, store: Store, owner: str) -> None:
        self._config, self._store, self._owner = config, store, owner
        self._is_needed = anyio.Event()

    async def serve(self, places: Places) -> None:
        """For the life of the process. It opens no socket until some agent has hosts."""
        self._config.listeners.append(self._notice_hosts)
        self._notice_hosts(self._config.now)
        await self._is_needed.wait()
        async with await anyio.create_unix_listener(f"\0{places.journal_socket}") as listener:
            await listener.serve(partial(take_report, token=places.journal_token, store=self.store))

    async def store(self, task_id: str, report: reports.Journalled) -> str | None:
        """None once it is safely in the journal, and otherwise why the proxy must not go on."""
        try:
            return await self._store.write(_append_unless_objection, task_id, self._owner, self._event(report))
        except TreadleError as error:
            log.error("task %s: cannot journal its use of the network: %s", task_id, error)
            return "the task's journal cannot be written"

    def _notice_hosts(self, config: Config) -> None:
        if any(agent.sandbox.hosts for agent in config.agents.values()):
            self._is_needed.set()

    def _event(self, report: reports.Journalled) -> ev.NetworkEvent:
        redact = self._config.redact
        match report:
            case reports.Reached(host):
                return ev.HostReached(host=redact(host))
            case reports.Refused(host, reason, line):
                return ev.HostRefused(host=redact(host), reason=redact(reason), line=line and redact(line))
            case reports.WriteStarted(write_id, sender, method, url, repeatable):
                return ev.NetworkWriteStarted(
                    id=write_id, sender=sender, method=redact(method), url=redact(url), repeatable=repeatable
                )
            case reports.WriteEnded(write_id, status):
                return ev.NetworkWriteEnded(id=write_id, status=status)


def _append_unless_objection(tx: Tx, task_id: str, owner: str, event: ev.NetworkEvent) -> str | None:
    task = task_row(tx, task_id)
    if objection := network.objection(task, owner, event):
        return objection
    if network.is_news(task, event):
        append(tx, task, event)
    return None
