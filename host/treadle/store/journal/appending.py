"""Appending events. Every other table is brought up to date from them, in the same transaction.

What an event means for a task and its family is decided in `core/lifecycle`. This stores it.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.gates.delivery import DELIVER
from treadle.core.lifecycle import control, recovery, status, threads
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.state import State
from treadle.store import files, memory, outbox, search, trigger_history
from treadle.store.budget import ledger
from treadle.store.engine.database import Tx
from treadle.store.journal import prefixes, questions
from treadle.store.journal.reading import children, state_or_damage, task_row
from treadle.store.queue import keys, lengths

PROMPT_PREVIEW = 500


def append(tx: Tx, before: TaskRow, *events: ev.Event, **columns: Any) -> TaskRow:
    """Add events to a task's journal, and give its row after them.

    `before` must be its row as it stands; `columns` are set with them.
    """
    if not events:
        return before
    now = clock.now()
    task = before._replace(**columns) if columns else before
    for seq, event in enumerate(events, before.seq + 1):
        body = prefixes.stored_form(tx, task.n, event) if event.type == "task_prepared" else event.model_dump_json()
        tx.run("INSERT INTO events VALUES (?, ?, ?)", task.n, seq, body)
        _update_other_tables(tx, task, event)
        task = status.after(task, event, now)
    if any(map(status.may_leave_unknown_writes, events)) and isinstance(state := state_or_damage(tx, task), State):
        task = status.with_unknown_writes(task, state)
    if task.status == "queued":
        task = keys.in_turn(tx, before, task)
    task = _save(tx, before, task, seq=before.seq + len(events), updated_at=now)
    if isinstance(events[-1], ev.Held | ev.Stopped):
        _follow_run(tx, before, events[-1])
    return task


def _follow_run(tx: Tx, before: TaskRow, last: ev.Held | ev.Stopped) -> None:
    """A sub-agent that is hurried on at once has not stopped for anyone to hear of."""
    if before.parent and _hurry_if_it_holds_up_an_event(tx, before.id):
        return
    if isinstance(last, ev.Stopped):
        _follow_stop(tx, task_row(tx, before.id), last, had_ended=before.has_ended)


def create(tx: Tx, task: ev.TaskCreated, pinned: str | None, parents_key: str | None = None) -> None:
    """Add a task, with `task` as its first event. With `pinned`, only that foreground process may run it."""
    columns = {
        "id": task.id,
        "agent": task.agent,
        "trigger_name": task.trigger,
        "turn_trigger": task.trigger,
        "submitted_by": task.submitted_by,
        "thread": task.thread,
        "is_trial": task.is_trial,
        "parent": task.parent,
        "payer": task.lineage[0],
        "lane": f"{task.trigger or ''}/{task.agent}",
        "task_key": parents_key or status.column_text(task.key),
        "prompt": status.column_text(task.prompt[:PROMPT_PREVIEW]),
        "workspace": task.workspace,
        "model": task.model,
        "budget": task.budget.model_dump_json(),
        "status": "queued",
        "created_at": task.at,
        "updated_at": task.at,
        "pinned": pinned,
    }
    tx.run(f"INSERT INTO tasks ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", *columns.values())
    ledger.note_sub_agents(tx, task)
    row = task_row(tx, task.id)
    search.add(tx, row.n, row.id, row.prompt)
    append(tx, row, task)


def state_or_fail(tx: Tx, task: TaskRow) -> State | None:
    """The task's state, or None if its journal is damaged. That fails this task, and holds up no other."""
    state = state_or_damage(tx, task)
    if isinstance(state, State):
        return state
    append(tx, task, *recovery.fail_damaged(task, state))
    return None


def wake_thread(tx: Tx, task: TaskRow) -> None:
    """Queue the task again if it has ended while an event waits, and an event may do that."""
    append(tx, task, *threads.wake(task, partial(state_or_damage, tx, task)))


def hurry(tx: Tx, child: TaskRow) -> bool:
    """Wake a sub-agent to report, if it sleeps or asks."""
    if child.has_ended:
        return False
    withdrawals = questions.withdraw_open(tx, child)
    if parked := bool(withdrawals) or child.hold == "wait":
        append(tx, child, *withdrawals, threads.hurry())
    return parked


def _hurry_if_it_holds_up_an_event(tx: Tx, child_id: str) -> bool:
    """For one that was still at work when the event came, and has parked since."""
    root = child = task_row(tx, child_id)
    while root.parent:
        root = task_row(tx, root.parent)
    if not (root.events_waiting and threads.is_yet_to_be_hurried(partial(state_or_damage, tx, child))):
        return False
    return hurry(tx, child)


def _update_other_tables(tx: Tx, task: TaskRow, event: ev.Event) -> None:
    match event.type:
        case "model_called":
            ledger.reserve(tx, task, event)
        case "model_replied" | "model_failed":
            ledger.settle(tx, task, event.charge)
        case "approval_requested":
            sql = "INSERT INTO approvals (id, task_id, request, created_at, expires_at) VALUES (?, ?, ?, ?, ?)"
            tx.run(sql, event.id, task.id, event.model_dump_json(), event.at, event.expires_at)
        case "approval_decided":
            sql = "UPDATE approvals SET decision = ?, decided_by = ?, answer = ? WHERE id = ?"
            tx.run(sql, event.decision, event.by, status.column_text(event.text), event.id)
        case "tool_finished" if event.note:
            memory.remember(tx, task, event.note)
        case "tool_finished" if event.tool == DELIVER.name:
            files.drop_unlisted(tx, status.after(task, event, event.at))
        case "child_started":
            create(tx, event.child, task.pinned, task.task_key)


def _save(tx: Tx, before: TaskRow, task: TaskRow, seq: int, updated_at: float) -> TaskRow:
    """Only the columns that changed, so that the indexes on the others are left alone."""
    changes: dict[str, object] = {"seq": seq, "updated_at": updated_at}
    if task is not before:  # Most of a step's events leave the row as it is.
        changes |= {column: new for column, old, new in zip(task._fields, before, task, strict=True) if new != old}
    tx.run(f"UPDATE tasks SET {' = ?, '.join(changes)} = ? WHERE n = ?", *changes.values(), task.n)
    lengths.follow(tx, before, task)
    tx.changed[task.id] = "cancelling" if task.cancelling else task.status
    return task._replace(seq=seq, updated_at=updated_at)


def _follow_stop(tx: Tx, task: TaskRow, stopped: ev.Stopped, had_ended: bool) -> None:
    """Pass a stop on to all that it bears on: the operator, open approvals, the family, and the next with its key."""
    outbox.post(tx, tx.notices(task))
    if task.has_ended:
        tx.run("UPDATE approvals SET decision = 'withdrawn' WHERE task_id = ? AND decision IS NULL", task.id)
    if task.has_ended and not had_ended:  # To cancel one that has ended, as to close its thread, is no new ending.
        trigger_history.note_end(tx, task)
    if task.has_ended and task.parent:
        _tell_parent(tx, task_row(tx, task.parent), task, stopped)
    if control.cancels_its_children(task):
        _cancel_children(tx, task)
    keys.pass_on(tx, task)
    if task.events_waiting:
        wake_thread(tx, task_row(tx, task.id))


def _tell_parent(tx: Tx, parent: TaskRow, child: TaskRow, stopped: ev.Stopped) -> None:
    if state := state_or_fail(tx, parent):
        append(tx, parent, *control.report_to_parent(state, child, stopped, partial(state_or_damage, tx, child)))


def _cancel_children(tx: Tx, parent: TaskRow) -> None:
    for child in children(tx, parent):
        if not child.has_ended:
            events = control.cancel(child, partial(state_or_damage, tx, child))
            assert not isinstance(events, control.Refusal)  # Only a task that has ended refuses.
            append(tx, child, *events)
