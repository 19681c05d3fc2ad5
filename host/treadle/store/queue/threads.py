"""Finding a thread's task, and giving it an event. What that means is in `core/lifecycle/threads.py`."""

from __future__ import annotations

from functools import partial

from treadle.core import events as ev
from treadle.core.lifecycle import threads
from treadle.core.lifecycle.rows import TaskRow
from treadle.errors import Busy, Conflict
from treadle.store.engine.database import Tx
from treadle.store.journal import questions
from treadle.store.journal.appending import append, hurry, wake_thread
from treadle.store.journal.reading import children, state_or_damage, task_row, tasks_where
from treadle.store.queue import event_options


def task_to_continue(tx: Tx, drafted: ev.TaskCreated) -> TaskRow | None:
    """The task that takes `drafted` as an event. None if it names no thread, or must begin its thread afresh."""
    if drafted.thread is None:
        return None
    latest = _latest_task(tx, drafted.agent, drafted.thread, drafted.submitted_by)
    return latest if latest and threads.goes_on(latest, partial(state_or_damage, tx, latest)) else None


def _latest_task(tx: Tx, agent: str, thread: str, token: str | None) -> TaskRow | None:
    """The newest task of the thread that this sender means by the name, whether or not it takes more events.

    Triggers and admins share their names. Any other token has its own, so it cannot take one that others will use.
    """
    named, newest = "thread = ? AND agent = ?", "ORDER BY n DESC LIMIT 1"
    if token is None or tx.one(f"SELECT 1 WHERE {_is_an_admin('?')}", token):
        shared = f"(submitted_by IS NULL OR {_is_an_admin('tasks.submitted_by')})"
        found = tasks_where(tx, f"{named} AND {shared} {newest}", thread, agent)
    else:
        found = tasks_where(tx, f"{named} AND submitted_by = ? {newest}", thread, agent, token)
    return next(iter(found), None)


def _is_an_admin(name: str) -> str:
    """An SQL condition on the token that has this name now, or that had it last."""
    last = "ORDER BY revoked_at IS NULL DESC, revoked_at DESC LIMIT 1"
    return f"(SELECT role FROM tokens WHERE name = {name} {last}) = 'admin'"


def add_event(tx: Tx, task: TaskRow, drafted: ev.TaskCreated, limit: int) -> None:
    """Store the event, and wake the task if the event may. At most `limit` wait for one task."""
    _refuse_other_options(task, drafted)
    drafted = event_options.fitted_to(tx, task, drafted)
    if task.events_waiting >= min(limit, threads.MAX_WAITING_EVENTS):
        raise Busy(
            f"This thread has {task.events_waiting} events that its task {task.id} has yet to read. "
            "Try again once the task has gone on, or cancel it."
        )
    append(tx, task, *questions.withdraw_open(tx, task), threads.arrival(drafted))
    wake_thread(tx, task_row(tx, task.id))
    if not task.has_ended:
        _wake_sub_agents(tx, task)


def _wake_sub_agents(tx: Tx, parent: TaskRow) -> None:
    for child in children(tx, parent):
        if not (child.has_ended or hurry(tx, child)):
            _wake_sub_agents(tx, child)


def _refuse_other_options(task: TaskRow, drafted: ev.TaskCreated) -> None:
    """A task's model is fixed when it begins, so to accept another would be to ignore it."""
    known = {task.model, task.first_model} - {None}
    if drafted.model and drafted.model not in known:
        raise Conflict(
            f"This thread's task {task.id} keeps the model that it began with. Leave it out, or use another thread."
        )
