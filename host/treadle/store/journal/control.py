"""The transactions in which a person cancels a task, resumes it, or decides an approval.

What each means, and when it is refused, is in `core/lifecycle/control.py`. A refusal is raised as a Conflict.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.lifecycle import control
from treadle.core.lifecycle.rows import ApprovalRow, TaskRow
from treadle.core.lifecycle.totals import BelowSpent
from treadle.core.values import Json
from treadle.errors import Conflict
from treadle.store.engine.database import Tx
from treadle.store.journal import questions
from treadle.store.journal.appending import append
from treadle.store.journal.reading import children, state_of, state_or_damage, task_row
from treadle.store.journal.views import find, find_approval


def cancel(tx: Tx, prefix: str) -> TaskRow:
    """Cancel the task whose id begins so, and return its row."""
    task = find(tx, prefix)
    events = control.cancel(task, partial(state_or_damage, tx, task))
    if isinstance(events, control.Refusal):
        raise Conflict(events.explain(task))
    append(tx, task, *events)
    return task_row(tx, task.id)


def resume(
    tx: Tx, prefix: str, message: str | None, limits: Json, pin: str | None = None, run_again: bool = False
) -> TaskRow:
    """`limits` are new totals. With `pin`, that foreground process takes the task, unless another is running it."""
    task = find(tx, prefix)
    events = control.resume(task, control.Resume(message, limits, run_again), partial(state_of, tx, task))
    if isinstance(events, control.Refusal):
        raise Conflict(events.explain(task), plain=events.explain(task, flags=False))
    if isinstance(events, BelowSpent):
        raise Conflict(events.explain(task))
    if message:
        _tell_descendants(tx, task, message)
        events = [*questions.withdraw_open(tx, task), *events]
    append(tx, task, *events)
    if pin:
        _pin_family(tx, task, pin)
        tx.changed[task.id] = task_row(tx, task.id).status
    return task_row(tx, task.id)


def once(tx: Tx, prefix: str, delivery: str | None, change: Callable[[Tx], TaskRow]) -> TaskRow:
    """Make a change to a task, unless it has had one with this delivery id. One that was refused does not count."""
    if delivery is None:
        return change(tx)
    task = find(tx, prefix)
    delivery = f"task:{task.id}{delivery}"  # No trigger has such a name.
    if tx.one("SELECT 1 FROM deliveries WHERE delivery = ?", delivery):
        return task
    tx.run("INSERT INTO deliveries VALUES (?, ?, ?)", delivery, task.id, clock.now())
    return change(tx)


def decide(tx: Tx, decided: ev.ApprovalDecided) -> ApprovalRow:
    """Close the approval whose id begins with `decided.id`. The caller has checked any answer against its form."""
    approval = find_approval(tx, decided.id)
    event = control.decide(approval, decided, clock.now())
    if isinstance(event, control.ApprovalRefusal):
        raise Conflict(event.explain(approval))
    append(tx, task_row(tx, approval.task_id), event)
    return find_approval(tx, approval.id)


def next_expiry(tx: Tx) -> float | None:
    """When the first open approval runs out, if any does."""
    sql = "SELECT MIN(expires_at) AS at FROM approvals WHERE decision IS NULL AND expires_at IS NOT NULL"
    at: float | None = tx.all(sql)[0]["at"]
    return at


def expire(tx: Tx) -> None:
    """Close each open approval whose time has run out."""
    sql = "SELECT * FROM approvals WHERE decision IS NULL AND expires_at <= ?"
    for approval in tx.rows(ApprovalRow, sql, clock.now()):
        append(tx, task_row(tx, approval.task_id), control.expire(approval))


def _tell_descendants(tx: Tx, parent: TaskRow, message: str) -> None:
    for child in children(tx, parent):
        if not child.has_ended:
            append(tx, child, *questions.withdraw_open(tx, child), control.pass_on(message))
            _tell_descendants(tx, child, message)


def _pin_family(tx: Tx, task: TaskRow, pin: str) -> None:
    sql = "UPDATE tasks SET pinned = ? WHERE id = ? AND pinned IS NULL AND status IN ('queued', 'waiting')"
    tx.run(sql, pin, task.id)
    for child in children(tx, task):
        _pin_family(tx, child, pin)
