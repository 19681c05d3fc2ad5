"""What goes into the outbox: a task has stopped, a cap is near, or a trigger has paused. A row holds no URL."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterable

from treadle.config.folder import Config
from treadle.config.notify import Notify
from treadle.core.budget.daily_caps import Cap
from treadle.core.budget.price import nano, usd
from treadle.core.clip import head_and_tail
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.values import Json
from treadle.store import outbox
from treadle.store.budget import ledger
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.views import need_view, task_view, timestamp
from treadle.store.trigger_history import Streak

RESULT_BYTES = 8000
NEAR = 0.8  # of a cap
DAY_SECONDS = 24 * 3600


def notices_for(config: Config, task: TaskRow) -> list[Json]:
    """Called on the store's thread, in the transaction that stops the task."""
    status = task.status
    if task.parent and status != "waiting":  # Its parent hears of it, and has the last word.
        return []
    if task.is_trial or not (addresses := _addresses(config, status, (task.agent, task.payer))):
        return []
    view = task_view(task)
    view["result"] = view["result"] and head_and_tail(view["result"], RESULT_BYTES)
    return _addressed(addresses, status, f"task.{status}", {"task": view})


def notices_of_pause(config: Config, name: str, pause: Streak) -> list[Json]:
    agent = config.triggers[name].agent
    facts = {"name": name, "agent": agent, "after": pause.in_a_row, "last_task": pause.last_task}
    return _addressed(_addresses(config, "paused", (agent, "")), "paused", "trigger.paused", {"trigger": facts})


def target_of(config: Config, notice: Json) -> Notify | None:
    """The entry that the notice was for or, if that has been edited since, the one that stands in its place."""
    entries = _entries(config, notice["agent"])
    same = [entry for entry in entries if entry.fingerprint == notice["target"]]
    successor = [entry for entry in entries[notice["position"] :][:1] if notice["occasion"] in entry.on]
    return next(iter(same + successor), None)


async def warn_of_caps(config: Config, store: Store) -> bool:
    """Post a notice for each cap that is near or holds tasks, once a day for each. True if there was any."""
    if not _addresses(config, "daily_cap", ("", *config.agents)):
        return False
    news = await store.read(_cap_news, config)
    for subject, notices in news.items():
        await store.write(outbox.post_once, subject, DAY_SECONDS, notices)
    return bool(news)


def _cap_news(tx: Tx, config: Config) -> dict[str, list[Json]]:
    """The notices about caps that have not been posted in the last day, by subject."""
    spent = {cap: ledger.standing(tx, cap)[0] for cap in _caps(config)}
    holding = _held_by_cap(tx, spent)
    states = [(cap, "near") for cap in spent if 0 < NEAR * cap.nano_usd <= spent[cap]]
    news = {}
    for cap, state in states + [(cap, "held") for cap in holding]:
        subject, addresses = _subject(cap, state), _addresses_for_cap(config, cap)
        if addresses and outbox.is_new(tx, subject, DAY_SECONDS):
            facts = _cap_facts(cap, spent[cap], holding.get(cap, []))
            news[subject] = _addressed(addresses, "daily_cap", f"daily_cap.{state}", {"cap": facts})
    return news


def _held_by_cap(tx: Tx, spent: dict[Cap, int]) -> dict[Cap, list[outbox.HeldGroup]]:
    """Each group of held tasks is put down to whichever of its caps has the least room."""
    holding: dict[Cap, list[outbox.HeldGroup]] = {}
    for held in outbox.held(tx):
        if not held.is_trial:
            over = [
                cap for cap in spent if cap.agent in (None, held.payer) and cap.trigger in (None, held.trigger_name)
            ]
            holding.setdefault(min(over, key=lambda cap: cap.nano_usd - spent[cap]), []).append(held)
    return holding


def _subject(cap: Cap, state: str) -> str:
    return f"daily_cap/{cap.agent or ''}/{cap.trigger or ''}/{state}"


def _addresses_for_cap(config: Config, cap: Cap) -> list[Json]:
    """Those of the cap's agent or, for the overall cap, everyone's."""
    agent = config.triggers[cap.trigger].agent if cap.trigger else cap.agent
    return _addresses(config, "daily_cap", (agent,) if agent else ("", *config.agents))


def _cap_facts(cap: Cap, spent_nano_usd: int, groups: list[outbox.HeldGroup]) -> Json:
    return {
        "agent": cap.agent,
        "trigger": cap.trigger,
        "daily_usd": usd(cap.nano_usd),
        "usd": usd(spent_nano_usd),
        "held": sum(group.tasks for group in groups),
        "held_until": timestamp(min((group.until for group in groups), default=None)),
        "need": need_view(groups[0].need) if groups else None,  # of one of the held tasks
    }


def _caps(config: Config) -> list[Cap]:
    ceiling = config.settings.budget.daily_usd
    agents = {name: agent.budget.daily_usd for name, agent in config.agents.items()}
    return [
        Cap(nano(ceiling)),
        *(Cap(nano(own), agent=name) for name, own in agents.items() if own < ceiling),
        *(Cap(nano(t.daily_usd), trigger=name) for name, t in config.triggers.items() if t.daily_usd is not None),
    ]


def _entries(config: Config, agent: str) -> tuple[Notify, ...]:
    """An agent whose file has gone falls back on treadle.toml's, so that its failure is still told."""
    return config.agents.get(agent, config.settings).notify


def _addresses(config: Config, occasion: str, agents: Iterable[str]) -> list[Json]:
    found: dict[str, Json] = {}
    for agent in agents:
        for position, entry in enumerate(_entries(config, agent)):
            if occasion in entry.on:
                target = entry.fingerprint  # It comes first in a payload, where the outbox looks for it.
                found.setdefault(target, {"target": target, "agent": agent, "position": position})
    return list(found.values())


def _addressed(addresses: list[Json], occasion: str, kind: str, data: Json) -> list[Json]:
    notice = {"occasion": occasion, "id": f"msg_{secrets.token_hex(12)}", "type": kind, "at": time.time(), "data": data}
    return [address | notice for address in addresses]
