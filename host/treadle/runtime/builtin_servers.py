"""How the fs, shell and http servers are started for a task. Each is told its limits once, in its environment."""

from __future__ import annotations

import fnmatch
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from treadle.config.server_entry import ServerEntry
from treadle.config.settings import Agent, Settings
from treadle.core.gates.rules import Gates
from treadle_servers.definitions import TOOLS
from treadle_servers.git.config import LOCATION_VARIABLES
from treadle_servers.instruction_files import GUIDES, PROSE
from treadle_servers.settings import SETTINGS_VARIABLE, Confinement, HttpAccess, ProxySettings

BUILT_IN_TIMEOUTS = {"fs": 300, "shell": 3700, "http": 300}  # each above the server's own


def builtin_servers(settings: Settings, agents: Sequence[Agent], confinement: Confinement) -> tuple[ServerEntry, ...]:
    """`agents` are the task's own and those above it, the outermost first."""
    without_proxy = replace(confinement, proxy=ProxySettings())  # It holds secrets.
    return (
        _built_in("fs", _for_writers(("fs__write", "fs__edit"), agents, without_proxy)),
        _built_in("shell", _for_writers(("shell__run",), agents, confinement), "--host-checks-instructions"),
        _built_in("http", _http_access(settings, agents[0])),
    )


def _http_access(settings: Settings, root: Agent) -> HttpAccess:
    return HttpAccess(root.http.private_hosts, root.http.headers, settings.own_ports)


def _for_writers(tools: Sequence[str], agents: Sequence[Agent], confinement: Confinement) -> Confinement:
    gates = [agent.gates for agent in agents]
    return replace(confinement, unprotected=named_instructions(gates, tools, confinement.workspace))


def named_instructions(gates: Sequence[Gates], tools: Sequence[str], workspace: str) -> tuple[str, ...]:
    """The instruction files that these tools may change: each agent's gates have a rule that names them outright."""
    return tuple(sorted(set.intersection(*(_named_by(each, tools, workspace) for each in gates))))


def _named_by(gates: Gates, tools: Sequence[str], workspace: str) -> set[str]:
    paths = (PurePath(workspace, text) for text in _paths_in_rules(gates, tools))
    inside = (path.relative_to(workspace) for path in paths if path.is_relative_to(workspace))
    return {str(path) for path in inside if _may_instruct(path)}


def _may_instruct(path: PurePath) -> bool:
    """Any text may be one that a guide imports."""
    return path.suffix in PROSE or "skills" in path.parts or f"/{path}".endswith(tuple(f"/{name}" for name in GUIDES))


def _paths_in_rules(gates: Gates, tools: Sequence[str]) -> Iterator[str]:
    """What is named by the rules that let these tools run, with or without a person."""
    for rule in gates.rules:
        if rule.verdict != "deny" and fnmatch.filter(tools, rule.tool):
            values = (matcher.under or matcher.equals for matcher in rule.where.values())
            yield from (value for value in values if isinstance(value, str))


def _built_in(name: str, settings: Confinement | HttpAccess, *flags: str) -> ServerEntry:
    git = {variable: os.environ[variable] for variable in LOCATION_VARIABLES if variable in os.environ}
    return ServerEntry(
        name=name,
        command=sys.executable,
        args=("-P", "-m", f"treadle_servers.{name}", *flags),
        env={SETTINGS_VARIABLE: settings.to_json(), **git},
        cwd="/",
        call_timeout_seconds=BUILT_IN_TIMEOUTS[name],
        known_tools=TOOLS[name],
    )
