"""What agents lack on the machines that run them. Only a node can tell for itself, so it leaves word in the store."""

from __future__ import annotations

import socket
from collections import defaultdict
from dataclasses import asdict, replace

import anyio.to_thread

from treadle.config.live import LiveConfig
from treadle.core import clock
from treadle.core.values import Json
from treadle.models.registry import Models
from treadle.places import Places
from treadle.service import problems
from treadle.service.problems import Problem
from treadle.store import cursors
from treadle.store.engine.database import Store, Tx

CURSOR = "node_problems"  # a report for each node that has any: its problems, and until when they count
NAMED_NODES = 3  # in one problem


class NodeProblems:
    def __init__(self, config: LiveConfig, places: Places, store: Store, models: Models, daemon: bool) -> None:
        self._config, self._places, self._store, self._models = config, places, store, models
        self._daemon, self._cluster = daemon, config.now.settings.cluster  # A change to that takes a restart.
        self._node = f"{socket.gethostname()}:{places.state}"  # The same after a restart, so its old report goes.

    async def everywhere(self) -> list[Problem]:
        """This process's as they are now, and those that other nodes have reported. Nodes that agree share one."""
        if not self._cluster:
            return await self._here()
        reports = await self._store.read(_live_reports)
        by_node = {node: [Problem(**each) for each in report["problems"]] for node, report in reports.items()}
        if self._daemon:
            by_node[self._node] = await self._here()
        nodes_with: dict[Problem, list[str]] = defaultdict(list)
        for node in sorted(by_node):
            for problem in by_node[node]:
                nodes_with[problem].append(node)
        return [replace(each, detail=f"On {_listed(nodes)}: {each.detail}") for each, nodes in nodes_with.items()]

    async def report(self, lasting_seconds: float) -> None:
        """Call this again before the report lapses, as a dead node's does. A healthy node writes nothing."""
        found = await self._here()
        if found or self._node in await self._store.read(_live_reports):
            await self._store.write(_replace_report, self._node, found, lasting_seconds)

    async def _here(self) -> list[Problem]:
        """A sub-agent runs where its parent does, with its own model and its parent's workspace."""
        if not self._daemon:
            return []
        config = self._config.now
        served = {
            name: agent
            for name, agent in problems.agents_in_use(config).items()
            if not self._cluster or (agent.queue or "default") in self._cluster.queues
        }
        named = {name for agent in served.values() if isinstance(agent.delegate, tuple) for name in agent.delegate}
        running = {name: agent for name, agent in config.agents.items() if name in served or name in named}
        # In a thread, since a shared file system that has gone away can hang whoever looks at it.
        missing = await anyio.to_thread.run_sync(
            lambda: [*problems.of_workspaces(served, self._places)], abandon_on_cancel=True
        )
        return [*missing, *problems.of_models(running, self._models)]


def _live_reports(tx: Tx) -> dict[str, Json]:
    return {node: report for node, report in (cursors.get(tx, CURSOR) or {}).items() if report["until"] > clock.now()}


def _replace_report(tx: Tx, node: str, found: list[Problem], lasting_seconds: float) -> None:
    reports = _live_reports(tx) | {node: {"problems": [*map(asdict, found)], "until": clock.now() + lasting_seconds}}
    cursors.put(tx, CURSOR, {node: report for node, report in reports.items() if report["problems"]})


def _listed(nodes: list[str]) -> str:
    others = len(nodes) - NAMED_NODES
    return ", ".join(nodes[:NAMED_NODES]) + (f" and {others:,} more" if others > 0 else "")
