"""Checks of everything that a task will need, each with its remedy. They run where tasks do, and cost nothing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio.to_thread

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.config.providers import CLOUD_APIS
from treadle.config.server_entry import ServerEntry
from treadle.core.budget.price import usd
from treadle.core.values import Json
from treadle.errors import TreadleError, Unavailable
from treadle.models.endpoints import Endpoint, MissingKey, endpoint_of
from treadle.models.registry import Models
from treadle.places import Places
from treadle.runtime.effective_config import configured_path
from treadle.service.reports import Reports
from treadle.store.engine.database import Store
from treadle.store.journal import views
from treadle.tools.health import search_path
from treadle.triggers.running import file_faults
from treadle_servers import sandbox

LOW_DISK_BYTES = 1 << 30
FULL_DISK_BYTES = 50 << 20
ASK_SECONDS = 10
KEY_REMEDY = "For the service, put it in credentials/VARIABLE in the config folder, and restart."


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    remedy: str | None = None


async def examine(
    config: LiveConfig, places: Places, store: Store, models: Models, reports: Reports, online: bool = False
) -> list[Check]:
    """With `online`, each provider is asked for its list of models, which proves the key and is not billed."""
    config.refresh()
    checks = [
        *_config(config.now, places),
        *await _models(config, models, online),
        *_workspaces(config, places),
        *await _servers(config, reports),
    ]
    checks += [await _sandbox(config), *await _store_and_triggers(config, store, reports), *_disks(places)]
    for trouble in filter(None, (trouble() for trouble in reports.troubles)):
        checks.append(Check("daemon", "warn", trouble, "Its log has more: journalctl -u treadle."))
    redact = config.redact
    return [Check(check.name, check.status, redact(check.detail), check.remedy) for check in checks]


def _config(config: Config, places: Places) -> Iterator[Check]:
    folder = places.config
    for problem in config.problems:
        yield Check("config", "fail", problem, "Correct that. A running daemon reads a changed file by itself.")
    if not config.problems:
        counts = (
            f"agents: {len(config.agents)}, drop-ins: {len(config.servers.entries)}, triggers: {len(config.triggers)}"
        )
        absent = f"none in {folder}, so the defaults apply; `treadle init` writes one"
        yield Check("config", "ok", f"{folder} ({counts})" if folder.exists() else absent)


async def _models(live: LiveConfig, models: Models, online: bool) -> list[Check]:
    """Each provider's key, and each model's price."""
    config, checks = live.now, dict[str, Check]()
    for name in sorted(_models_in_use(config)):
        provider = name.partition(":")[0]
        key = f"key {provider}"
        try:
            endpoint = endpoint_of(provider, config.settings.providers, live.environ)
        except TreadleError as error:
            remedy = KEY_REMEDY if isinstance(error, MissingKey) else "Correct `model`."
            checks[key] = Check(key, "fail", str(error), remedy)
            continue
        if key not in checks:
            checks[key] = await _key(key, endpoint, online)
        checks[f"price {name}"] = await _price(models, name)
    return list(checks.values())


def _models_in_use(config: Config) -> set[str]:
    names: set[str] = set()
    for agent in config.agents.values():
        names |= {agent.model, *agent.fallback}
        if agent.verify and agent.verify.model:
            names.add(agent.verify.model)
    return names


async def _price(models: Models, model: str) -> Check:
    name = f"price {model}"
    try:
        rates = (await anyio.to_thread.run_sync(models.info, model)).price.tiers[0]
    except TreadleError as error:
        return Check(name, "fail", str(error), "No task runs on it until then, since no cap could hold.")
    return Check(name, "ok", f"${usd(rates.input):g} in, ${usd(rates.output):g} out, a million tokens")


async def _key(name: str, endpoint: Endpoint, online: bool) -> Check:
    if endpoint.settings.api in CLOUD_APIS:
        return Check(name, "ok", "not tried: the cloud's credentials are looked up at the first call")
    if online:
        return await _try_key(name, endpoint)
    return Check(name, "ok", "set; --online tries it" if endpoint.settings.api_key else "none is needed")


async def _try_key(name: str, endpoint: Endpoint) -> Check:
    import httpx2

    key = endpoint.settings.api_key
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    if endpoint.settings.api == "anthropic":
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    try:
        async with (
            httpx2.AsyncClient(timeout=ASK_SECONDS, headers=headers | endpoint.headers) as client,
            client.stream("GET", endpoint.models_url) as reply,
        ):
            status = reply.status_code
    except httpx2.HTTPError as error:
        why = str(error) or type(error).__name__
        return Check(name, "fail", f"{endpoint.address} cannot be reached: {why}", "Check base_url and the network.")
    if status == 401:
        return Check(name, "fail", f"{endpoint.address} refuses the key", f"Set a valid one in {endpoint.key_source}.")
    if status != 200:
        detail = f"{endpoint.address} answered {status} when asked for its models, which proves nothing"
        return Check(name, "warn", detail, "Try the key with a small task: treadle run --max-usd 0.05 'Say hello'.")
    return Check(name, "ok", f"{endpoint.address} accepts it")


def _workspaces(config: LiveConfig, places: Places) -> Iterator[Check]:
    isolations: dict[Path, set[str]] = {}
    for agent in config.now.agents.values():
        if agent.workspace and not agent.queue:  # One with a queue may run on another node.
            isolations.setdefault(configured_path(places, agent.workspace), set()).add(agent.isolate)
    for path in sorted(isolations):
        yield _workspace(path, isolations[path])
    listed = (each for agent in config.now.agents.values() if not agent.queue for each in agent.workspaces)
    for path in sorted({configured_path(places, each) for each in listed}):
        yield _workspace(path, isolations=set())  # The repositories are inside it.


def _workspace(path: Path, isolations: set[str]) -> Check:
    """`isolations` holds the `isolate` of each agent that works there."""
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where it may not look
        return Check("workspace", "fail", f"{path} is not a folder in reach", "Create it, or change `workspace`.")
    if "none" in isolations and not os.access(path, os.W_OK):
        remedy = "Give Treadle's user the right to write there, and run `treadle service install` again."
        return Check("workspace", "warn", f"{path} is read-only", remedy)
    if "clone" in isolations and not _is_repository(path):
        return Check("workspace", "fail", f"{path} is not a git repository", 'Run git init, or set isolate = "none".')
    return Check("workspace", "ok", str(path))


def _is_repository(path: Path) -> bool:
    return any(os.path.lexists(path / name) for name in (".git", "HEAD"))


async def _servers(config: LiveConfig, reports: Reports) -> list[Check]:
    """One check for each server. If it has failed or is still starting for any agent, that is what shows."""
    checks: dict[str, Check] = {}
    entries = config.now.servers.entries
    for agent, settings in config.now.agents.items():
        await reports.tools(agent)  # Waits for those that are starting, and starts those that run on demand.
        servers = await reports.servers(agent)
        for absent in set(settings.servers or ()) - {server["name"] for server in servers} - entries.keys():
            detail = f"agent {agent} names it, but there is no such server"
            checks[absent] = Check(f"server {absent}", "fail", detail, "Add it to servers.d, or correct `servers`.")
        for server in servers:
            check = _server(server, entries.get(server["name"]))
            if server["status"] in ("failed", "starting") or check.name not in checks:
                checks[check.name] = check
    return list(checks.values())


def _server(server: Json, entry: ServerEntry | None) -> Check:
    name, remedy = f"server {server['name']}", f"Correct its entry in {server['source'] or 'servers.d'}."
    if server["status"] == "failed":
        if entry and _is_not_on_path(entry):
            remedy += " The service's PATH is set by `treadle service install`."
        return Check(name, "fail", server["error"] or "it failed", remedy)
    if server["status"] == "starting":
        return Check(name, "warn", "it is still starting", "Try again; a first download can be slow.")
    if server["warnings"]:
        return Check(name, "warn", " ".join(server["warnings"]), remedy)
    return Check(name, "ok", f"{server['status']}, tools: {len(server['tools'])}")


def _is_not_on_path(entry: ServerEntry) -> bool:
    if not entry.command or "/" in entry.command:
        return False
    return not shutil.which(entry.command, path=search_path(entry))


async def _sandbox(config: LiveConfig) -> Check:
    agents = config.now.agents
    off = [name for name, agent in agents.items() if not agent.sandbox.enabled]
    if (len(off) < len(agents) or not agents) and (problem := await anyio.to_thread.run_sync(sandbox.problem)):
        return Check("sandbox", "fail", problem, "Until then, every command asks a person. Restart the daemon after.")
    if off:
        detail = f"it is off for {', '.join(off)}, so commands can reach all that Treadle's user can"
        return Check("sandbox", "warn", detail, "Remove `enabled = false` under [sandbox].")
    if problem := await anyio.to_thread.run_sync(sandbox.sharing_problem):
        return Check("sandbox", "warn", "a task's commands cannot share /tmp, processes or localhost", f"{problem}.")
    return Check("sandbox", "ok", "bubblewrap works")


async def _store_and_triggers(config: LiveConfig, store: Store, reports: Reports) -> list[Check]:
    try:
        await store.read(views.unfinished_counts)
        triggers = await reports.triggers() if reports.triggers else []
    except Unavailable as error:
        return [Check("store", "fail", str(error), "Tasks wait until it is back.")]
    if problem := await reports.store_problem():
        return [Check("store", "fail", problem, "Tasks wait until it takes writes again.")]
    already_told = dict(file_faults(config.now))  # among the config's problems
    remedy = "See its file in triggers.d. A refused delivery shows here until the next is accepted."
    return [
        Check(f"trigger {trigger['name']}", "fail", trigger["error"], remedy)
        for trigger in triggers
        if trigger["error"] and trigger["name"] not in already_told
    ]


def _disks(places: Places) -> Iterator[Check]:
    folders = (places.state, places.data)
    existing = [next(p for p in (place, *place.parents) if os.path.exists(p)) for place in folders]  # noqa: PTH110
    for path in {path.stat().st_dev: path for path in reversed(existing)}.values():
        free = shutil.disk_usage(path).free
        detail = f"{free / (1 << 30):.1f} GB free for {path}"
        if free < LOW_DISK_BYTES:
            remedy = "Free some space. `treadle prune --days 7` removes old tasks with their clones."
            yield Check("disk", "fail" if free < FULL_DISK_BYTES else "warn", detail, remedy)
        else:
            yield Check("disk", "ok", detail)
    if places.state.stat().st_mode & 0o007:
        detail = f"any user may enter {places.state}, which holds the journals"
        yield Check("state", "warn", detail, f"Run chmod 700 {places.state}.")
