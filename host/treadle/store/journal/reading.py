"""Reading a task's row, its events, and the state that they fold to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from treadle.core import events as ev
from treadle.core.lifecycle.recovery import DamagedJournal
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.state import State, apply, fold
from treadle.errors import NotFound, Unavailable
from treadle.store.engine.database import Record, Tx
from treadle.store.journal import prefixes, snapshots
from treadle.store.journal.snapshots import Snapshot

_COLUMNS = TaskRow._fields
_FLAG_POSITIONS = [_COLUMNS.index(flag) for flag in ("verified", "estimated", "cancelling", "is_trial")]
_SELECT_TASKS = f"SELECT {', '.join(_COLUMNS)} FROM tasks"


class Damaged(Unavailable):
    """One task's journal cannot be read. Trying again will not help."""


@dataclass(frozen=True, slots=True)
class JournalSoFar:
    """All that is needed to know a task's state."""

    snapshot: Snapshot | None
    lines: list[str]  # the events after the snapshot, or all of them


def task_row(tx: Tx, task_id: str) -> TaskRow:
    """The task with exactly this id. Raises NotFound."""
    for task in tasks_where(tx, "id = ?", task_id):
        return task
    raise NotFound(f"There is no task {task_id}. `treadle list` shows those that there are.")


def children(tx: Tx, parent: TaskRow) -> list[TaskRow]:
    """The task's own sub-agents, finished or not."""
    return tasks_where(tx, "parent = ?", parent.id)


def tasks_where(tx: Tx, condition: str, *parameters: object) -> list[TaskRow]:
    """The tasks that meet an SQL condition, which may end with an order and a limit."""
    return [_task(record) for record in tx.all(f"{_SELECT_TASKS} WHERE {condition}", *parameters)]


def _task(record: Record) -> TaskRow:
    """By position, since every append reads a row and that is several times quicker. Flags are stored as 0 and 1."""
    values: list[Any] = list(record.values() if isinstance(record, dict) else record)
    for position in _FLAG_POSITIONS:
        if values[position] is not None:
            values[position] = bool(values[position])
    return TaskRow._make(values)


def bodies(tx: Tx, task: TaskRow, after: int = 0, limit: int = 2**31) -> list[str]:
    """The task's events as JSON, in order, leaving out the first `after`."""
    sql = "SELECT body FROM events WHERE task = ? AND seq > ? ORDER BY seq LIMIT ?"
    part_of = partial(prefixes.part, tx)
    return [prefixes.whole(record["body"], part_of) for record in tx.all(sql, task.n, after, limit)]


def journal_so_far(tx: Tx, task: TaskRow, cached: Snapshot | None = None) -> JournalSoFar:
    """A snapshot is passed over unless its last event is still there. A database can lose its end in a failover."""
    if (snapshot := snapshots.latest(tx, task, cached)) and (lines := bodies(tx, task, after=snapshot.seq - 1)):
        [stored] = decode(lines[:1])
        if (stored.type, stored.at) == (snapshot.last.type, snapshot.last.at):
            return JournalSoFar(snapshot, lines[1:])
    return JournalSoFar(None, bodies(tx, task))


def first_event(tx: Tx, task: TaskRow) -> ev.TaskCreated:
    """Raises Damaged."""
    return folded(decode(bodies(tx, task, limit=1))).task


def decode(lines: Iterable[str]) -> list[ev.Event]:
    """Events from their JSON. Raises Damaged."""
    try:
        return [ev.EVENT.validate_json(line) for line in lines]
    except ValueError as error:
        cause = " ".join(str(error).split())[:200]
        raise Damaged(f"A journal cannot be read ({cause}). If a newer Treadle wrote it, upgrade.") from error


def folded(events: Sequence[ev.Event], snapshot: Snapshot | None = None) -> State:
    """The state after these events, which follow any snapshot. Raises Damaged if they tell no possible story."""
    seq = snapshot.seq if snapshot else 1
    try:
        state, rest = (snapshot.state, events) if snapshot else (fold(events[:1]), events[1:])
        for event in rest:
            seq += 1
            apply(state, event)
    except Exception as error:
        raise Damaged(
            f"This task's journal is damaged: event {seq} does not follow from those before it. Submit the task again."
        ) from error
    return state


def state_of(tx: Tx, task: TaskRow) -> State:
    """The task's state, read afresh from the store. Raises Damaged."""
    so_far = journal_so_far(tx, task)
    return folded(decode(so_far.lines), so_far.snapshot)


def state_or_damage(tx: Tx, task: TaskRow) -> State | DamagedJournal:
    """Like `state_of`, for callers that must go on whatever they find."""
    try:
        return state_of(tx, task)
    except Damaged as error:
        return DamagedJournal(str(error))
