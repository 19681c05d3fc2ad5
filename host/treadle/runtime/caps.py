"""The daily caps over a task. One whose file cannot be found or read binds as it last did."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.core.budget.daily_caps import Cap
from treadle.core.budget.price import nano
from treadle.core.events import TaskCreated
from treadle.core.lifecycle.rows import TaskRow
from treadle.store import cursors
from treadle.store.budget import ledger
from treadle.store.engine.database import Tx

TRIGGER_CAP = "trigger_cap/"  # cursors: each trigger's `daily_usd` as last read, or null if it had none


class TaskCaps:
    """The caps over one run, which follow the config for as long as their files are there."""

    def __init__(self, config: LiveConfig, last_trigger_usd: dict[str, float | None]) -> None:
        self._config = config
        self._trigger_usd = last_trigger_usd
        self._agent_usd = {name: agent.budget.daily_usd for name, agent in config.now.agents.items()}
        self._latest: tuple[Config, TaskCreated, list[Cap]] | None = None

    def __call__(self, task: TaskCreated) -> list[Cap]:
        config = self._config.now
        if not (self._latest and self._latest[0] is config and self._latest[1] is task):
            self._latest = config, task, self._caps(config, task)
        return self._latest[2]

    def _caps(self, config: Config, task: TaskCreated) -> list[Cap]:
        ceiling = config.settings.budget.daily_usd
        caps = [Cap(nano(ceiling))]
        for name in dict.fromkeys(task.lineage):
            if agent := config.agents.get(name):
                self._agent_usd[name] = agent.budget.daily_usd
            if (own := self._agent_usd.get(name, 0)) < ceiling:
                caps.append(Cap(nano(own), agent=name))
        if (of_trigger := self._cap_of_trigger(config, task)) is not None:
            caps.append(Cap(nano(of_trigger), trigger=task.trigger))
        if task.eval_usd is not None:  # An eval lasts under a day, so this takes in all its trials.
            since = int(task.at // 60) - ledger.WINDOW_MINUTES
            caps.append(Cap(nano(task.eval_usd), trigger=task.trigger, since_minute=since))
        return caps

    def _cap_of_trigger(self, config: Config, task: TaskCreated) -> float | None:
        name = task.trigger or ""
        if name in config.triggers:
            self._trigger_usd[name] = config.triggers[name].daily_usd
        return self._trigger_usd.get(name, task.trigger_usd)


def trigger_cap(config: Config, name: str | None) -> float | None:
    """The trigger's `daily_usd` now, if it has one."""
    return config.triggers[name].daily_usd if name and name in config.triggers else None


def remember_trigger_caps(tx: Tx, config: Config, names: Iterable[str]) -> None:
    """Store the caps of those of these triggers that the config has, for when it no longer does."""
    for name in config.triggers.keys() & names:
        if (cap := config.triggers[name].daily_usd) != last_trigger_cap(tx, name):
            cursors.put(tx, TRIGGER_CAP + name, cap)


def last_trigger_cap(tx: Tx, name: str | None) -> float | None:
    return cursors.get(tx, TRIGGER_CAP + name) if name else None


def last_trigger_caps(tx: Tx, task: TaskRow) -> dict[str, float | None]:
    """The stored caps that a run of this task may need. Any trigger may feed a thread."""
    if task.thread:
        return cursors.under(tx, TRIGGER_CAP)
    return {task.turn_trigger: last_trigger_cap(tx, task.turn_trigger)} if task.turn_trigger else {}


def caps_digest(config: Config) -> str:
    """Changes with each setting that could let a task go on that a daily cap holds: the caps, and the prices."""
    ceiling = config.settings.budget.daily_usd
    agents = {name: cap for name, agent in config.agents.items() if (cap := agent.budget.daily_usd) < ceiling}
    triggers = {name: each.daily_usd for name, each in config.triggers.items()}
    return hashlib.sha256(ascii([ceiling, agents, triggers, config.settings.models]).encode()).hexdigest()
