"""What can be asked about the host itself: its health, spend, servers, agents and gates."""

from __future__ import annotations

import os
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version

import anyio

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.config.settings import Agent
from treadle.core.budget.daily_caps import Cap
from treadle.core.budget.price import nano, usd
from treadle.core.gates.admission import gate
from treadle.core.gates.delivery import DELIVER
from treadle.core.own_tools import DELEGATE, READ_OUTPUT, REMEMBER
from treadle.core.values import Json, ToolSpec
from treadle.errors import NotFound, TreadleError
from treadle.models.registry import Models
from treadle.places import Places
from treadle.runtime.effective_config import EffectiveConfig, configured_path, effective_config
from treadle.runtime.world import resolve
from treadle.service import problems
from treadle.service.needs_you import needs_you
from treadle.service.node_problems import NodeProblems
from treadle.service.problems import Problem
from treadle.service.requests import Explain
from treadle.service.triggers import TriggerControl
from treadle.service.unaccepted import Unaccepted
from treadle.store.budget import ledger
from treadle.store.engine import health
from treadle.store.engine.database import Store
from treadle.store.journal import troubled, views
from treadle.store.queue.owners import Owner
from treadle.tools.supervisor import Supervisor
from treadle_servers import sandbox

AGENT_FIELDS = {
    "model", "fallback", "workspace", "workspaces", "servers", "concurrency", "isolate", "delegate", "budget", "gates",
    "verify", "memory",
}  # fmt: skip


class Reports:
    def __init__(
        self,
        *,
        config: LiveConfig,
        places: Places,
        store: Store,
        owner: Owner,
        supervisor: Supervisor,
        models: Models,
        unaccepted: Unaccepted,
        draining: anyio.Event,
        daemon: bool,
    ) -> None:
        self._config, self._places, self._store, self._owner = config, places, store, owner
        self._supervisor, self._unaccepted, self._draining = supervisor, unaccepted, draining
        self._node_problems = NodeProblems(config, places, store, models, daemon)
        self._daemon, self._started = daemon, time.time()
        self.triggers: Callable[[], Awaitable[list[Json]]] | None = None  # set by whatever runs them
        self.trigger_control: TriggerControl | None = None  # likewise
        self.troubles: list[Callable[[], str | None]] = []  # other parts' current complaints

    async def store_problem(self) -> str | None:
        """Why no task can be accepted or go on just now, such as a full disk."""
        return await health.store_problem(self._store, self._places.state)

    async def status(self, agents: troubled.Agents = None) -> Json:
        """With `agents`, only their tasks, spend and problems are given."""
        config = self._config.now
        await self._owner.reap(self._store)
        servers = self._supervisor.statuses(self._effective(None).scope) if "default" in _only(config, agents) else []
        settings, found = config.settings, await self._problems(servers, agents)
        return {
            "version": version("treadle"),
            "daemon": {"pid": os.getpid(), "started_at": views.timestamp(self._started)} if self._daemon else None,
            "draining": self._draining.is_set(),
            "config": str(self._places.config),
            "state": str(self._places.state),
            "model": settings.model,
            "tasks": await self._store.read(views.unfinished_counts, agents),
            "spend": await self._total_standing(config, agents),
            "servers": [{key: server[key] for key in ("name", "status", "error")} for server in servers],
            "sandbox": {"enabled": settings.sandbox.enabled, "problem": sandbox.problem()},
            "webhooks": settings.webhooks and settings.webhooks.listen,
            "dashboard": settings.dashboard and settings.dashboard.base_url,
            "problems": [problem.text for problem in found],
            "needs_you": await self._store.read(needs_you, found, agents),
        }

    async def _problems(self, servers: list[Json], agents: troubled.Agents) -> list[Problem]:
        """`servers` are the default agent's."""
        config = self._config.now
        if agents is not None:  # The rest are the operator's to mend, and may name anything in the config.
            return [
                *await self._store.read(problems.of_queue, agents),
                *problems.of_triggers(config, await self.triggers_of(agents)),
            ]
        store_problem = await self.store_problem()
        complaints = [store_problem, *(trouble() for trouble in self.troubles)]
        return [
            *problems.of_config(config),
            *problems.of_agents(config),
            *await self._node_problems.everywhere(),
            *problems.of_daemon(complaints),
            *await self._store.read(problems.of_queue, agents),
            *problems.of_servers(config, [*servers, *self._servers_of_others(config)]),
            *problems.of_triggers(config, await self.triggers_of(None)),
            *problems.of_instructions([] if store_problem else await self._unaccepted.waiting()),  # It may write.
            *problems.of_sandbox(config),
        ]

    def _servers_of_others(self, config: Config) -> Iterator[Json]:
        """Another agent may use a server that the default one does not."""
        by_choice = {agent.servers: name for name, agent in config.agents.items()}
        if "default" in config.agents:
            del by_choice[config.agents["default"].servers]
        for name in by_choice.values():
            with suppress(TreadleError):  # Its file has just gone.
                yield from self._supervisor.statuses(self._effective(name).scope)

    async def triggers_of(self, agents: troubled.Agents) -> list[Json]:
        """One whose file has never loaded has no agent."""
        triggers = await self.triggers() if self.triggers else []
        return [trigger for trigger in triggers if agents is None or trigger["agent"] in agents]

    async def spend(self, days: int = 7, agents: troubled.Agents = None) -> Json:
        """The last 24 hours against each cap, and totals over `days` UTC days."""
        await self._owner.reap(self._store)
        config, today = self._config.now, ledger.minute_now() // ledger.WINDOW_MINUTES
        rows = await self._store.read(ledger.history, (today - days + 1) * ledger.WINDOW_MINUTES, agents)
        recent = await self._store.read(lambda tx: ledger.history(tx, ledger.window_start(tx), agents))
        caps = [*_agent_caps(config, agents), *_trigger_caps(config, agents)]
        return {
            **await self._total_standing(config, agents),
            "caps": [{"agent": cap.agent, "trigger": cap.trigger, **await self._standing(cap)} for cap in caps],
            "last_24_hours": _totals(recent, "hour", lambda row: views.timestamp(row.hour * 3600)),
            "days": days,
            "by_day": _totals(rows, "day", lambda row: f"{datetime.fromtimestamp(row.hour * 3600, UTC):%Y-%m-%d}"),
            "by_hour": _totals(rows, "hour", lambda row: views.timestamp(row.hour * 3600)),
            "by_agent": _totals(rows, "agent", lambda row: row.agent),
            "by_model": _totals(rows, "model", lambda row: row.model),
            "by_trigger": _totals(rows, "trigger", lambda row: row.trigger_name or None),
        }

    async def servers(self, agent: str | None = None) -> list[Json]:
        scope = self._effective(agent).scope
        if not self._daemon:  # Nothing is running, so the only way to know is to try.
            await self._supervisor.catalog(scope)
        faults = self._config.now.servers.file_faults
        return [server | {"file_error": faults.get(server["source"])} for server in self._supervisor.statuses(scope)]

    async def tools(self, agent: str | None = None) -> list[Json]:
        """Each tool with its verdict for a call that no rule on arguments matches."""
        own = self._effective(agent)
        return [
            tool.model_dump(exclude={"renamed"}) | {"verdict": self._verdict(own, tool, {})["verdict"]}
            for tool in await self._catalog(own)
        ]

    async def explain(self, asked: Explain) -> Json:
        own = self._effective(asked.agent)
        for tool in await self._catalog(own):
            if tool.name == asked.tool:
                return self._verdict(own, tool, asked.arguments)
        raise NotFound(f"There is no tool {asked.tool!r}. `treadle tools` shows those that there are.")

    async def agents(self, agents: troubled.Agents = None) -> list[Json]:
        config = self._config.now
        return [
            {
                "name": name,
                **agent.model_dump(mode="json", include=AGENT_FIELDS),
                "error": config.faults.get(name),
            }
            for name, agent in _only(config, agents).items()
        ]

    def _effective(self, agent: str | None) -> EffectiveConfig:
        places = self._places
        self._config.refresh()
        config = self._config.now
        configured = config.agent(agent or "default").workspace
        fallback = places.workspace if self._daemon else os.getcwd()  # noqa: PTH109
        return effective_config(
            config, places, (agent or "default",), str(configured_path(places, configured or str(fallback)))
        )

    async def _catalog(self, own: EffectiveConfig) -> list[ToolSpec]:
        tools = [*(await self._supervisor.catalog(own.scope)).tools, READ_OUTPUT]
        tools += [REMEMBER] if own.agent.memory else []
        tools += [DELIVER] if own.agent.deliver else []
        return [*tools, DELEGATE] if own.policy.agents else tools

    def _verdict(self, own: EffectiveConfig, tool: ToolSpec, arguments: Json) -> Json:
        verdict = gate(own.policy, tool, arguments, partial(resolve, own.scope.workspace))
        return {"tool": tool.name, "verdict": verdict.decision, "reason": verdict.reason}

    async def _standing(self, cap: Cap) -> Json:
        spent, reserved = await self._store.read(ledger.standing, cap)
        estimated = await self._store.read(ledger.estimated, cap) if spent else 0
        return _standing_view(cap.nano_usd, spent, estimated, reserved)

    async def _total_standing(self, config: Config, agents: troubled.Agents) -> Json:
        """Against the daemon's cap. With `agents`, what they have spent against their own caps together."""
        ceiling = nano(config.settings.budget.daily_usd)
        if agents is None:
            return await self._standing(Cap(ceiling))
        most = min(ceiling, sum(cap.nano_usd for cap in _agent_caps(config, agents)))
        return _standing_view(most, *await self._store.read(ledger.standing_of_payers, agents))


def _only(config: Config, agents: troubled.Agents) -> dict[str, Agent]:
    return {name: agent for name, agent in config.agents.items() if agents is None or name in agents}


def _agent_caps(config: Config, agents: troubled.Agents) -> list[Cap]:
    ceiling = config.settings.budget.daily_usd
    return [Cap(nano(min(each.budget.daily_usd, ceiling)), agent=name) for name, each in _only(config, agents).items()]


def _trigger_caps(config: Config, agents: troubled.Agents) -> list[Cap]:
    return [
        Cap(nano(trigger.daily_usd), trigger=name)
        for name, trigger in config.triggers.items()
        if trigger.daily_usd is not None and (agents is None or trigger.agent in agents)
    ]


def _standing_view(most: int, spent: int, estimated: int, reserved: int) -> Json:
    return {
        "daily_usd": usd(most),
        "usd": usd(spent),
        "estimated_usd": usd(estimated),
        "reserved_usd": usd(reserved),
        "left_usd": usd(max(most - spent - reserved, 0)),
    }


def _totals(rows: list[ledger.HourlySpend], label: str, key: Callable[[ledger.HourlySpend], str | None]) -> list[Json]:
    sums: dict[str | None, Counter[str]] = defaultdict(Counter)
    for row in rows:
        sums[key(row)].update(
            calls=row.calls, tokens=row.tokens, nano_usd=row.nano_usd, estimated_nano_usd=row.estimated_nano_usd
        )
    return [
        {label: name, "calls": total["calls"], "tokens": total["tokens"]}
        | {"usd": usd(total["nano_usd"]), "estimated_usd": usd(total["estimated_nano_usd"])}
        for name, total in sums.items()
    ]
