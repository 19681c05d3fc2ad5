"""Owns every MCP server: which ones run, what tools a task gets, and where a call goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import anyio
from pydantic_core import PydanticSerializationError, to_json

from treadle.config.server_entry import ServerEntry
from treadle.core.tools import Answer, Catalog, Outcome
from treadle.core.values import Json, ToolSpec
from treadle.tools.health import Health, default_transport, launch_problem
from treadle.tools.names import prefix
from treadle.tools.server import Caller, Server, refusal
from treadle.tools.text import Redact
from treadle.tools.toolset import Toolset, build_toolset
from treadle_servers import sandbox
from treadle_servers.settings import Confinement

START_PATIENCE_SECONDS = 15
IDLE_SECONDS = 60  # for a lazy server
WORKSPACE_IDLE_SECONDS = 600  # longer, because such a server may hold a task's state between its calls
SWEEP_SECONDS = 5
MAX_ON_DEMAND = 64
MAX_CACHED = 64
MAX_TRIES = 3  # to find a server that reads the call
NO_TOOLS = Toolset()

K = TypeVar("K")
V = TypeVar("V")


class Key(NamedTuple):
    """Tells running servers apart. One entry may run once for each workspace and confinement, where those matter."""

    entry: str
    workspace: str = ""
    confinement: str = ""


class Offer(NamedTuple):
    """What one server gives a new task, or why it gives nothing."""

    name: str
    toolset: Toolset = NO_TOOLS
    problem: str | None = None


class Condition(NamedTuple):
    """How a server is doing, for its status."""

    status: str
    error: str | None = None
    restarts: int = 0
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scope:
    """The servers that one task may use."""

    workspace: str
    builtins: tuple[ServerEntry, ...]
    names: tuple[str, ...] | None  # None means all
    confinement: Confinement  # for entries that ask for the sandbox


class Supervisor:
    """Use as `async with supervisor:`; leaving the block stops every server."""

    def __init__(self, state_dir: Path, redact: Redact, eager: bool) -> None:
        self._state_dir, self._redact, self._eager = state_dir, redact, eager
        self._entries: dict[str, ServerEntry] = {}
        self._servers: dict[Key, Server] = {}
        self._known: dict[str, Toolset] = {}
        self._catalogs: dict[tuple[Offer, ...], Catalog] = {}
        self._tasks: anyio.abc.TaskGroup | None = None
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._tasks = await self._stack.enter_async_context(anyio.create_task_group())
        self._tasks.start_soon(self._sweep)
        self.configure(self._entries)
        return self

    async def __aexit__(self, *exception: object) -> None:
        assert self._tasks
        tasks, self._tasks = self._tasks, None
        for key in list(self._servers):
            self._servers.pop(key).retire()
        tasks.cancel_scope.cancel()
        await self._stack.aclose()  # Without the block's own exception, which would come out wrapped in a group.

    def configure(self, entries: Mapping[str, ServerEntry]) -> None:
        """Use these drop-ins from now on. A server that changed or went stops once its calls have finished."""
        before, self._entries = self._entries, _with_distinct_prefixes(entries)
        predecessors = self._retire_all_of(_keys(before) - _keys(self._entries))
        self._catalogs.clear()
        if not (self._eager and self._tasks):
            return
        for entry in filter(_always_runs, self._entries.values()):
            if (key := Key(entry.key)) not in self._servers:
                self._start(key, entry, None, predecessors.get(entry.name))

    def _retire_all_of(self, entry_keys: set[str]) -> dict[str, Server]:
        """Returns the retired servers by name."""
        retired = [self._servers.pop(key) for key in list(self._servers) if key.entry in entry_keys]
        for server in retired:
            server.retire()
        return {server.entry.name: server for server in retired}

    async def catalog(self, scope: Scope) -> Catalog:
        """The tools for a new task, after a bounded wait for servers that are starting."""
        while True:
            configured, entries = self._entries, self._visible(scope)
            servers = await self._start_and_wait(entries, scope)
            replaced_meanwhile = configured is not self._entries and any(each.retired for each in servers.values())
            if not replaced_meanwhile:
                break
        offers = (*(self._offer(entry, servers.get(name)) for name, entry in entries.items()), *self._unknown(scope))
        if offers not in self._catalogs:
            _remember(self._catalogs, offers, _assemble(offers))
        return self._catalogs[offers]

    async def _start_and_wait(self, entries: Mapping[str, ServerEntry], scope: Scope) -> dict[str, Server]:
        """The servers that must be running for their tools to be known, by name."""
        to_ask = [entry for entry in entries.values() if entry.known_tools is None and not entry.error]
        servers = {entry.name: server for entry in to_ask if (server := self._server(entry, scope))}
        for server in servers.values():
            await server.settle(START_PATIENCE_SECONDS)
        return servers

    def _unknown(self, scope: Scope) -> list[Offer]:
        known = self._configured_names(scope)
        return [Offer(name, problem="no such server is configured") for name in scope.names or () if name not in known]

    async def call(
        self,
        scope: Scope,
        tool: ToolSpec,
        arguments: Json,
        *,
        on_progress: Callable[[str], None],
        answer: Answer | None = None,
        caller: Caller | None = None,
        page_bytes: int | None = None,  # the most that a page of a file should have, for our own fs server
    ) -> Outcome:
        """Send the call at most once. An error result means that its outcome is known, and `Lost` that it is not."""
        try:
            to_json(arguments)
        except PydanticSerializationError:
            return refusal("its arguments hold a lone surrogate, or are nested too deeply")
        arguments = _with_original_keys(tool, arguments)
        for _ in range(MAX_TRIES):
            entry = self._entry(scope, tool.server or "")
            if entry is None:
                return refusal(f"server {tool.server} cannot be used: it is not configured")
            if entry.error:
                return refusal(f"server {tool.server} cannot be used: {entry.error}")
            if (server := self._server(entry, scope)) is None:
                return refusal(f"{MAX_ON_DEMAND} servers are busy for other workspaces; try again")
            if (outcome := await server.call(tool, arguments, on_progress, answer, caller, page_bytes)) is not None:
                return outcome
        return refusal(f"server {tool.server} keeps being replaced, or forgetting its session")

    def would_use(self, scope: Scope, server: Server) -> bool:
        """Whether the scope's calls to a server of that name go to this very one."""
        entry = self._entry(scope, server.entry.name)
        return entry is not None and self._servers.get(_key(entry, scope)) is server

    def release(self, scope: Scope) -> None:
        """Stop the scope's on-demand servers that nobody is using, as when its workspace is about to go."""
        keys = {_key(entry, scope) for entry in self._visible(scope).values()}
        for key, server in self._on_demand_servers().items():
            if key in keys and not server.users:
                self._servers.pop(key).retire()

    def statuses(self, scope: Scope) -> list[Json]:
        return [self._status(entry, scope) for entry in self._visible(scope).values()]

    def _status(self, entry: ServerEntry, scope: Scope) -> Json:
        server = self._servers.get(_key(entry, scope))
        health = server.health if server else Health(self._redact)
        toolset = self._offer(entry, server).toolset
        condition = _condition_of(server) if server else _condition_before_start(entry, scope)
        return {
            "name": entry.name,
            "status": condition.status,
            "error": self._redact(condition.error) if condition.error else None,
            "tools": sorted(spec.name for spec in toolset.tools.values()),
            "tokens": toolset.tokens,
            "restarts": condition.restarts,
            "stderr": health.stderr_tail(2000),
            "warnings": [*entry.warnings, *toolset.warnings, *health.warnings, *condition.warnings],
            "source": entry.source,
            "transport": health.transport or default_transport(entry),
            "pid": health.pid,
        }

    def _entry(self, scope: Scope, name: str) -> ServerEntry | None:
        entry = self._entries.get(name) or next((entry for entry in scope.builtins if entry.name == name), None)
        return entry if entry and not entry.disabled and (scope.names is None or name in scope.names) else None

    def _configured_names(self, scope: Scope) -> set[str]:
        return {*self._entries, *(entry.name for entry in scope.builtins)}

    def _visible(self, scope: Scope) -> dict[str, ServerEntry]:
        return {name: entry for name in sorted(self._configured_names(scope)) if (entry := self._entry(scope, name))}

    def _offer(self, entry: ServerEntry, server: Server | None) -> Offer:
        if entry.error:
            return Offer(entry.name, problem=entry.error)
        if entry.known_tools is not None:
            if entry.key not in self._known:
                _remember(self._known, entry.key, build_toolset(entry, entry.known_tools, "", self._redact))
            return Offer(entry.name, self._known[entry.key])
        if server is None:
            return Offer(entry.name, problem=f"{MAX_ON_DEMAND} servers are busy for other workspaces")
        if server.status == "ready":
            return Offer(entry.name, server.toolset)
        return Offer(entry.name, problem=server.error or "it is still starting")

    def _server(self, entry: ServerEntry, scope: Scope) -> Server | None:
        """The running server, started if need be. None if there is no room for another."""
        if server := self._servers.get(key := _key(entry, scope)):
            return server
        if _on_demand(entry) and len(others := self._on_demand_servers()) >= MAX_ON_DEMAND:
            if not (unused := [other for other, server in others.items() if not server.users]):
                return None
            self._servers.pop(min(unused, key=lambda other: others[other].used_at)).retire()
        resolved = entry.within(scope.workspace) if entry.per_workspace else entry
        return self._start(key, resolved, scope.confinement if entry.sandbox else None, None)

    def _start(self, key: Key, entry: ServerEntry, confinement: Confinement | None, after: Server | None) -> Server:
        assert self._tasks, "use the supervisor inside `async with`"
        server = self._servers[key] = Server(entry, confinement, self._state_dir, self._redact)
        self._tasks.start_soon(server.run, after, name=f"server {entry.name}")
        return server

    def _on_demand_servers(self) -> dict[Key, Server]:
        servers = self._servers.items()
        return {key: server for key, server in servers if key.workspace or server.entry.known_tools is not None}

    async def _sweep(self) -> None:
        while True:
            await anyio.sleep(SWEEP_SECONDS)
            for key, server in self._on_demand_servers().items():
                limit = WORKSPACE_IDLE_SECONDS if server.entry.known_tools is None else IDLE_SECONDS
                if not server.users and anyio.current_time() - server.used_at > limit:
                    self._servers.pop(key).retire()


def _key(entry: ServerEntry, scope: Scope) -> Key:
    workspace = scope.workspace if entry.per_workspace else ""
    return Key(entry.key, workspace, repr(scope.confinement) if entry.sandbox else "")


def _keys(entries: Mapping[str, ServerEntry]) -> set[str]:
    return {entry.key for entry in entries.values()}


def _always_runs(entry: ServerEntry) -> bool:
    return not (entry.disabled or entry.error or _on_demand(entry))


def _with_original_keys(tool: ToolSpec, arguments: Json) -> Json:
    return {tool.renamed.get(key, key): value for key, value in arguments.items()} if tool.renamed else arguments


def _condition_of(server: Server) -> Condition:
    if server.status == "failed":
        return Condition("failed", server.error, server.restarts)
    earlier = (f"Its last failure: {server.error}",) if server.error else ()
    return Condition(server.status, None, server.restarts, earlier)


def _condition_before_start(entry: ServerEntry, scope: Scope) -> Condition:
    problem = launch_problem(entry.within(scope.workspace)) or (sandbox.problem() if entry.sandbox else None)
    return Condition("failed", problem) if problem else Condition("idle")


def _on_demand(entry: ServerEntry) -> bool:
    return entry.per_workspace or entry.known_tools is not None


def _with_distinct_prefixes(entries: Mapping[str, ServerEntry]) -> dict[str, ServerEntry]:
    """Where two names would give their tools one prefix, a name that is legal as it stands keeps it."""
    distinct, owners = dict(entries), dict[str, str]()
    for name in sorted(entries, key=lambda name: (prefix(name) != name, name)):
        if not entries[name].disabled and (owner := owners.setdefault(prefix(name), name)) != name:
            distinct[name] = replace(entries[name], error=f"its tools would be named like those of {owner}; rename it")
    return distinct


def _assemble(offers: tuple[Offer, ...]) -> Catalog:
    tools: list[ToolSpec] = []
    instructions, missing, warnings = [], [], []
    for name, toolset, problem in offers:
        tools += toolset.tools.values()
        warnings += [f"Server {name}: {warning}" for warning in toolset.warnings]
        if problem:
            missing.append(f"Server {name} is not available: {problem}")
        if toolset.instructions and toolset.tools:
            instructions.append((name, toolset.instructions))
    return Catalog(tuple(sorted(tools, key=lambda spec: spec.name)), tuple(instructions), (*missing, *warnings))


def _remember(cache: dict[K, V], key: K, value: V) -> None:
    if len(cache) >= MAX_CACHED:
        del cache[next(iter(cache))]
    cache[key] = value
