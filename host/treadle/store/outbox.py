"""Notices that have yet to be delivered. A row is leased for each attempt, so any number of processes can send."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from treadle.core import clock
from treadle.core.lifecycle.rows import ApprovalRow
from treadle.core.values import Json
from treadle.store import cursors
from treadle.store.engine.database import Tx

# Every payload opens with {"target": " and 16 characters. No way to read JSON is common to both databases.
TARGET = "SUBSTR(payload, 13, 16)"


@dataclass(frozen=True, slots=True)
class OutboxRow:
    """One notice for one target."""

    n: int
    payload: str  # JSON
    created_at: float
    attempts: int  # before this one


@dataclass(frozen=True, slots=True)
class OwedTarget:
    """A target with notices to come."""

    target: str
    notices: int  # how many
    due: float  # when the first is


@dataclass(frozen=True, slots=True)
class HeldGroup:
    """The tasks of one agent and trigger that wait for a daily cap."""

    payer: str
    trigger_name: str | None
    is_trial: bool
    tasks: int  # how many
    until: float  # when the first is due
    need: str | None  # JSON, of one of them


def post(tx: Tx, notices: Iterable[Json]) -> None:
    """Add notices, due at once."""
    for notice in notices:
        tx.run("INSERT INTO outbox (payload, created_at) VALUES (?, ?)", json.dumps(notice), clock.now())


def targets(tx: Tx) -> list[OwedTarget]:
    """Each target that is owed something."""
    sql = f"SELECT {TARGET} AS target, COUNT(*) AS notices, MIN(not_before) AS due FROM outbox GROUP BY 1"
    return tx.rows(OwedTarget, sql)


def lease(tx: Tx, target: str, seconds: float) -> OutboxRow | None:
    """The oldest notice that is due. If its sender dies, it is due again after `seconds`."""
    now = clock.now()
    due = f"SELECT n, payload, created_at, attempts FROM outbox WHERE not_before <= ? AND {TARGET} = ?"
    oldest = next(iter(tx.rows(OutboxRow, f"{due} ORDER BY n LIMIT 1", now, target)), None)
    if oldest:
        sql = "UPDATE outbox SET not_before = ?, postponed_at = ?, attempts = attempts + 1 WHERE n = ?"
        tx.run(sql, now + seconds, now, oldest.n)
    return oldest


def postpone(tx: Tx, leased: OutboxRow, until: float) -> None:
    """Does nothing if the lease has passed to another sender."""
    sql = "UPDATE outbox SET not_before = ?, postponed_at = ? WHERE n = ? AND attempts = ?"
    tx.run(sql, until, clock.now(), leased.n, leased.attempts + 1)


def remove(tx: Tx, leased: OutboxRow) -> None:
    """Forget a notice that has been delivered."""
    tx.run("DELETE FROM outbox WHERE n = ?", leased.n)


def abandon(tx: Tx, target: str, created_before: float) -> int:
    """Drop a target's old notices undelivered, and return how many."""
    return tx.run(f"DELETE FROM outbox WHERE created_at < ? AND {TARGET} = ?", created_before, target)


def is_new(tx: Tx, subject: str, seconds: float) -> bool:
    """Whether nothing has been posted on this subject for `seconds`."""
    last = cursors.get(tx, f"notified/{subject}") or 0
    return not tx.clock_steps.ago(seconds) < last < clock.now() + seconds


def post_once(tx: Tx, subject: str, seconds: float, notices: Iterable[Json]) -> None:
    """Post the notices, unless some were posted on this subject in the last `seconds`."""
    if is_new(tx, subject, seconds):
        cursors.put(tx, f"notified/{subject}", clock.now())
        post(tx, notices)


def asked(tx: Tx, task_id: str, at: float) -> list[ApprovalRow]:
    """The approvals that a task stopped for at that moment: those still open, or else the last."""
    sql = "SELECT * FROM approvals WHERE task_id = ? AND created_at <= ? ORDER BY created_at DESC LIMIT 16"
    rows = tx.rows(ApprovalRow, sql, task_id, at)
    return [row for row in reversed(rows) if not row.decision] or rows[:1]


def held(tx: Tx) -> list[HeldGroup]:
    """Tasks that wait for a daily cap, by who pays. A short hold is only a wait for others' reservations."""
    groups = tx.rows(
        HeldGroup,
        "SELECT payer, turn_trigger AS trigger_name, is_trial, COUNT(*) AS tasks, MIN(not_before) AS until,"
        " MAX(need) AS need"
        " FROM tasks WHERE status = 'queued' AND hold = 'daily_usd' AND not_before > updated_at + 5"
        " AND not_before > ? GROUP BY 1, 2, 3",
        clock.now(),
    )
    return [replace(group, is_trial=bool(group.is_trial)) for group in groups]
