"""Owns every MCP server: which ones run, what tools a task gets, and where a call goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import anyio
from pydantic_core import PydanticSerializationError, to_json

from treadle.config.server_entry import ServerEntry
from treadle.core.tools import Answer, Catalog, Outcome
from treadle.core.values import Json, ToolSpec
from treadle.tools.names import prefix
from treadle.tools.server import Server, refusal
from treadle.tools.text import Redact
from treadle.tools.toolset import Toolset, build_toolset
from treadle.tools.vitals import Vitals, launch_problem
from treadle_servers import sandbox
from treadle_servers.settings import Confinement

START_PATIENCE_SECONDS = 15
IDLE_SECONDS = 60  # for a lazy server
WORKSPACE_IDLE_SECONDS = 600  # longer, because such a server may hold a task's state between its calls
SWEEP_SECONDS = 5
MAX_ON_DEMAND = 64
MAX_CACHED = 64
NO_TOOLS = Toolset()

K = TypeVar("K")
V = TypeVar("V")
Key = tuple[str, str, str]  # the entry, then its workspace and its confinement where they matter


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
        self._catalogs: dict[object, Catalog] = {}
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
        gone = {entry.key for entry in before.values()} - {entry.key for entry in self._entries.values()}
        retired = [self._servers.pop(key) for key in list(self._servers) if key[0] in gone]
        for server in retired:
            server.retire()
        self._catalogs.clear()
        predecessors = {server.entry.name: server for server in retired}
        for entry in self._entries.values():
            key = (entry.key, "", "")
            wanted = self._eager and not (entry.disabled or entry.error or _on_demand(entry))
            if wanted and self._tasks and key not in self._servers:
                self._start(key, entry, None, predecessors.get(entry.name))

    async def catalog(self, scope: Scope) -> Catalog:
        """The tools for a new task, after a bounded wait for servers that are starting."""
        while True:
            configured, entries = self._entries, self._visible(scope)
            listed = [entry for entry in entries.values() if entry.known_tools is None and not entry.error]
            servers = {entry.name: self._server(entry, scope) for entry in listed}
            for server in filter(None, servers.values()):
                await server.settle(START_PATIENCE_SECONDS)
            if configured is self._entries or not any(server and server.retired for server in servers.values()):
                break
        parts = [(name, *self._offer(entry, servers.get(name))) for name, entry in entries.items()]
        unknown = [name for name in scope.names or () if name not in entries and name not in self._entries]
        key = (*parts, *((name, NO_TOOLS, "no such server is configured") for name in unknown))
        if key not in self._catalogs:
            _remember(self._catalogs, key, _assemble(key))
        return self._catalogs[key]

    async def call(
        self,
        scope: Scope,
        tool: ToolSpec,
        arguments: Json,
        *,
        on_progress: Callable[[str], None],
        answer: Answer | None = None,
    ) -> Outcome:
        """Send the call at most once. An error result means that its outcome is known, and `Lost` that it is not."""
        try:
            to_json(arguments)
        except PydanticSerializationError:
            return refusal("its arguments hold a lone surrogate, or are nested too deeply")
        if tool.renamed:
            arguments = {tool.renamed.get(key, key): value for key, value in arguments.items()}
        for _ in range(3):
            entry = self._entry(scope, tool.server or "")
            if entry is None or entry.error:
                return refusal(
                    f"server {tool.server} cannot be used: {entry.error if entry else 'it is not configured'}"
                )
            if (server := self._server(entry, scope)) is None:
                return refusal(f"{MAX_ON_DEMAND} servers are busy for other workspaces; try again")
            if (outcome := await server.call(tool, arguments, on_progress, answer)) is not None:
                return outcome
        return refusal(f"server {tool.server} keeps being replaced, or forgetting its session")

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
        vitals = server.vitals if server else Vitals(self._redact)
        toolset, error = self._offer(entry, server)
        status = server.status if server else "idle"
        if server is None:
            error = launch_problem(entry.within(scope.workspace)) or (sandbox.problem() if entry.sandbox else None)
        elif status == "failed":
            error = server.error
        earlier = [f"Its last failure: {server.error}"] if server and server.error and status != "failed" else []
        failed = status == "failed" or (server is None and error)
        return {
            "name": entry.name,
            "status": "failed" if failed else status,
            "error": self._redact(error) if failed and error else None,
            "tools": sorted(spec.name for spec in toolset.tools.values()),
            "tokens": toolset.tokens,
            "restarts": server.restarts if server else 0,
            "stderr": vitals.stderr_tail(2000),
            "warnings": [*entry.warnings, *toolset.warnings, *vitals.warnings, *earlier],
            "source": entry.source,
            "transport": vitals.transport or entry.transport or ("http" if entry.url else "stdio"),
            "pid": vitals.pid,
        }

    def _entry(self, scope: Scope, name: str) -> ServerEntry | None:
        entry = self._entries.get(name) or next((entry for entry in scope.builtins if entry.name == name), None)
        return entry if entry and not entry.disabled and (scope.names is None or name in scope.names) else None

    def _visible(self, scope: Scope) -> dict[str, ServerEntry]:
        names = sorted({*self._entries, *(entry.name for entry in scope.builtins)})
        return {name: entry for name in names if (entry := self._entry(scope, name))}

    def _offer(self, entry: ServerEntry, server: Server | None) -> tuple[Toolset, str | None]:
        """What the entry gives a new task, or why it gives nothing."""
        if entry.error:
            return NO_TOOLS, entry.error
        if entry.known_tools is not None:
            if entry.key not in self._known:
                _remember(self._known, entry.key, build_toolset(entry, entry.known_tools, "", self._redact))
            return self._known[entry.key], None
        if server is None:
            return NO_TOOLS, f"{MAX_ON_DEMAND} servers are busy for other workspaces"
        if server.status == "ready":
            return server.toolset, None
        return NO_TOOLS, server.error or "it is still starting"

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
        return {key: server for key, server in self._servers.items() if key[1] or server.entry.known_tools is not None}

    async def _sweep(self) -> None:
        while True:
            await anyio.sleep(SWEEP_SECONDS)
            for key, server in self._on_demand_servers().items():
                limit = WORKSPACE_IDLE_SECONDS if server.entry.known_tools is None else IDLE_SECONDS
                if not server.users and anyio.current_time() - server.used_at > limit:
                    self._servers.pop(key).retire()


def _key(entry: ServerEntry, scope: Scope) -> Key:
    return entry.key, scope.workspace if entry.per_workspace else "", repr(scope.confinement) if entry.sandbox else ""


def _on_demand(entry: ServerEntry) -> bool:
    return entry.per_workspace or entry.known_tools is not None


def _with_distinct_prefixes(entries: Mapping[str, ServerEntry]) -> dict[str, ServerEntry]:
    """Where two names would give their tools one prefix, a name that is legal as it stands keeps it."""
    distinct, owners = dict(entries), dict[str, str]()
    for name in sorted(entries, key=lambda name: (prefix(name) != name, name)):
        if not entries[name].disabled and (owner := owners.setdefault(prefix(name), name)) != name:
            distinct[name] = replace(entries[name], error=f"its tools would be named like those of {owner}; rename it")
    return distinct


def _assemble(parts: tuple[tuple[str, Toolset, str | None], ...]) -> Catalog:
    tools = sorted((spec for _, toolset, _ in parts for spec in toolset.tools.values()), key=lambda spec: spec.name)
    warnings = [f"Server {name} is not available: {why}" for name, _, why in parts if why]
    warnings += [f"Server {name}: {warning}" for name, toolset, _ in parts for warning in toolset.warnings]
    instructions = [
        (name, toolset.instructions) for name, toolset, _ in parts if toolset.instructions and toolset.tools
    ]
    return Catalog(tuple(tools), tuple(instructions), tuple(warnings))


def _remember(cache: dict[K, V], key: K, value: V) -> None:
    if len(cache) >= MAX_CACHED:
        del cache[next(iter(cache))]
    cache[key] = value
