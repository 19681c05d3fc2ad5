"""Finding the tasks that are in trouble, or wait for a person. Each query has an index, since pages ask often."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from treadle.core.lifecycle.rows import ApprovalRow, TaskRow
from treadle.store.engine.database import Tx
from treadle.store.journal.reading import task_row, tasks_where

T = TypeVar("T")
Agents = Collection[str] | None  # only their tasks, with all that those delegate; None for everyone's

# Nobody can resume any other: a sub-agent has reported to its parent, and a trial to its eval.
ANSWERS_TO_A_PERSON = "parent IS NULL AND is_trial = 0"


@dataclass(frozen=True, slots=True)
class Some(Generic[T]):
    """The first few, and how many there are in all."""

    first: list[T]
    total: int


@dataclass(frozen=True, slots=True)
class Outage:
    """The unfinished tasks that one model has failed, and has not answered since."""

    model: str | None
    tasks: int
    message: str


def stopped_short(
    tx: Tx, status: Literal["failed", "escalated"], since: float, limit: int, agents: Agents
) -> Some[TaskRow]:
    """Those that a person could resume, by when they stopped and not by when they began, latest first."""
    scope, names = of_agents(agents)
    where = f"status = '{status}' AND {ANSWERS_TO_A_PERSON} AND updated_at >= ? {scope}"
    first = tasks_where(tx, f"{where} ORDER BY updated_at DESC LIMIT ?", since, *names, limit)
    return Some(first, _count(tx, f"tasks WHERE {where}", since, *names))


def asking(tx: Tx, limit: int, agents: Agents) -> Some[tuple[ApprovalRow, TaskRow]]:
    """The open approvals and questions, oldest first, each with its task."""
    theirs, names = approvals_of_agents(agents)
    source = f"approvals WHERE decision IS NULL {theirs}"
    first = tx.rows(ApprovalRow, f"SELECT * FROM {source} ORDER BY created_at LIMIT ?", *names, limit)
    return Some([(approval, task_row(tx, approval.task_id)) for approval in first], _count(tx, source, *names))


def outages(tx: Tx, agents: Agents) -> list[Outage]:
    """By model. A task counts while it tries again too, so that an outage does not flicker."""
    scope, names = of_agents(agents)
    sql = f"SELECT model, COUNT(*) AS tasks, MAX(outage) AS message FROM tasks WHERE outage IS NOT NULL {scope}"
    return tx.rows(Outage, f"{sql} GROUP BY model ORDER BY model", *names)


def held_by_a_cap(tx: Tx, agents: Agents) -> Some[TaskRow]:
    """The oldest of the tasks that a daily cap holds back."""
    scope, names = of_agents(agents)
    where = f"status = 'queued' AND hold = 'daily_usd' {scope}"
    return Some(tasks_where(tx, f"{where} ORDER BY n LIMIT 1", *names), _count(tx, f"tasks WHERE {where}", *names))


def latest_clones(tx: Tx, task_ids: Iterable[str]) -> set[str]:
    """Those of these tasks after which their agent has got no other under way."""
    tasks = sorted((task for each in task_ids for task in tasks_where(tx, "id = ?", each)), key=lambda task: task.n)
    later = "agent = ? AND n > ? AND steps > 0 LIMIT 1"
    by_agent = {task.agent: task for task in tasks}
    return {task.id for task in by_agent.values() if not tasks_where(tx, later, task.agent, task.n)}


def approvals_of_agents(agents: Agents) -> tuple[str, list[str]]:
    """As `of_agents`, for a query of approvals."""
    scope, names = of_agents(agents)
    return scope and f"AND EXISTS (SELECT 1 FROM tasks WHERE tasks.id = task_id {scope})", names


def of_agents(agents: Agents) -> tuple[str, list[str]]:
    """What to add to a condition on tasks to keep to these agents', with its values."""
    if agents is None:
        return "", []
    return f"AND payer IN ({', '.join('?' * len(agents)) or 'NULL'})", list(agents)


def _count(tx: Tx, source: str, *parameters: object) -> int:
    return int(tx.all(f"SELECT COUNT(*) AS n FROM {source}", *parameters)[0]["n"])
