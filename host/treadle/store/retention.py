"""Finding and deleting what is old, a little at a time. A family of tasks goes whole, once all of it is over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from treadle.core import clock
from treadle.core.events import Status
from treadle.store import cursors, instructions
from treadle.store.budget import ledger
from treadle.store.engine.database import Tx
from treadle.store.journal import prefixes
from treadle.store.journal.troubled import ANSWERS_TO_A_PERSON

# An escalated task is kept for its person, if it has one.
ENDED = f"(status IN ('done', 'failed', 'cancelled') OR status = 'escalated' AND NOT ({ANSWERS_TO_A_PERSON}))"
OVER = f"({ENDED} AND (events_waiting = 0 OR status = 'cancelled'))"  # A thread's unread events were acknowledged.
EVENTS_A_BATCH = 2000
EVENTS_A_PIECE = 50  # Deleting a piece of a file is about as much work as deleting these.
ROWS_A_BATCH = 500
CLONE_CURSOR = "pruned_clone/"


@dataclass(frozen=True, slots=True)
class OldTask:
    """What pruning needs to know of a task."""

    n: int
    id: str
    seq: int
    workspace: str
    updated_at: float
    status: Status
    is_over: bool


@dataclass(frozen=True, slots=True)
class OldDelivery:
    """A delivery id, and the task that it started."""

    delivery: str
    task_id: str
    n: int | None  # None if the task has gone


@dataclass(frozen=True, slots=True)
class PrunedClone:
    """The cursor that names a pruned task's clone, until its folder is removed."""

    name: str
    value: str  # JSON: its `path`, and `at` what time the task was pruned


def candidates(tx: Tx, cutoff: float, after: int) -> tuple[list[list[OldTask]], int | None]:
    """A batch of families that may go, and the `after` for the next; None at the end."""
    sql = f"SELECT n, id FROM tasks WHERE n > ? AND parent IS NULL AND {OVER} AND updated_at < ? ORDER BY n LIMIT 100"
    roots, families, events = tx.all(sql, after, cutoff), [], 0
    for root in roots:
        if family := _expired_family(tx, root["id"], cutoff):
            families.append(family)
            events += sum(task.seq + EVENTS_A_PIECE * _pieces(tx, task) for task in family)
        if events >= EVENTS_A_BATCH:
            return families, root["n"]
    return families, roots[-1]["n"] if roots else None


def _pieces(tx: Tx, task: OldTask) -> int:
    return int(tx.all("SELECT COUNT(*) AS n FROM file_pieces WHERE task_id = ?", task.id)[0]["n"])


def delete(tx: Tx, roots: Sequence[str], cutoff: float) -> list[OldTask]:
    """Each family is judged again, as it may have been resumed since. Returns the tasks that went."""
    gone = [task for root in roots for task in _expired_family(tx, root, cutoff)]
    for task in gone:
        tx.run("DELETE FROM events WHERE task = ?", task.n)
        tx.run("DELETE FROM snapshots WHERE task = ?", task.n)
        prefixes.release(tx, task.n)
        tx.run("DELETE FROM approvals WHERE task_id = ?", task.id)
        tx.run("DELETE FROM sub_agents WHERE task_id = ?", task.id)
        tx.run("DELETE FROM file_pieces WHERE task_id = ?", task.id)
        tx.run("DELETE FROM task_words WHERE task = ?", task.n)
        tx.run("DELETE FROM tasks WHERE n = ?", task.n)
        if task.updated_at < ledger.window_start(tx) * 60:  # Left open by a damaged journal.
            tx.run("DELETE FROM reservations WHERE task_id = ?", task.id)
        if has_clone(task):  # Noted here, so that a crash before the folder is removed does not strand it.
            cursors.put(tx, CLONE_CURSOR + task.id, {"path": task.workspace, "at": clock.now()})
            instructions.forget_folder(tx, task.workspace)
    return gone


def has_clone(task: OldTask) -> bool:
    """Whether the task's workspace is a clone that Treadle made for it."""
    return PurePath(task.workspace).parts[-2:] == ("clones", task.id)


def pruned_clones(tx: Tx) -> list[PrunedClone]:
    """The clones that have yet to be removed."""
    sql = "SELECT name, value FROM marks WHERE SUBSTR(name, 1, ?) = ?"
    return tx.rows(PrunedClone, sql, len(CLONE_CURSOR), CLONE_CURSOR)


def busy_workspaces(tx: Tx) -> list[str]:
    """The workspaces of the tasks that may still go on."""
    sql = "SELECT DISTINCT workspace FROM tasks WHERE status IN ('queued', 'running', 'waiting', 'escalated')"
    return [row["workspace"] for row in tx.all(sql)]


def missing(tx: Tx, task_ids: Sequence[str]) -> list[str]:
    """Those of these ids that no task has."""
    return [task_id for task_id in task_ids if not tx.one("SELECT 1 FROM tasks WHERE id = ?", task_id)]


def deliveries(tx: Tx, cutoff: float, after: str) -> list[OldDelivery]:
    """A page of old delivery ids."""
    return tx.rows(
        OldDelivery,
        "SELECT d.delivery, d.task_id, t.n FROM deliveries d LEFT JOIN tasks t ON t.id = d.task_id"
        " WHERE d.delivery > ? AND d.at < ? ORDER BY d.delivery LIMIT ?",
        *(after, cutoff, ROWS_A_BATCH),
    )


def delete_deliveries(tx: Tx, stale: Sequence[OldDelivery]) -> None:
    """Forget these delivery ids, so that a repeat of one would start a new task."""
    for row in stale:  # The same id may have come again since, for a new task.
        tx.run("DELETE FROM deliveries WHERE delivery = ? AND task_id = ?", row.delivery, row.task_id)


def old_ledger_rows(tx: Tx, cutoff: float) -> int:
    """How many rows `delete_ledger_rows` would delete in all."""
    return int(tx.all("SELECT COUNT(*) AS n FROM ledger WHERE minute < ?", _first_kept_minute(tx, cutoff))[0]["n"])


def delete_ledger_rows(tx: Tx, cutoff: float) -> int:
    """Delete a batch of old spend that no cap still counts, and return how many rows."""
    first_kept = _first_kept_minute(tx, cutoff)
    tx.run("DELETE FROM delegated_spend WHERE minute < ?", first_kept)
    oldest = "SELECT minute FROM ledger WHERE minute < ? ORDER BY minute LIMIT ?"
    return tx.run(f"DELETE FROM ledger WHERE minute IN ({oldest})", first_kept, ROWS_A_BATCH)


def _first_kept_minute(tx: Tx, cutoff: float) -> int:
    """An hour beyond the window, for a clock that is set back or a node that runs behind."""
    return min(int(cutoff // 60), ledger.window_start(tx) - 60)


def _expired_family(tx: Tx, root: str, cutoff: float) -> list[OldTask]:
    select = f"SELECT n, id, seq, workspace, updated_at, status, {OVER} AS is_over FROM tasks WHERE"
    family = tx.rows(OldTask, f"{select} id = ?", root)
    for task in family:  # It grows as it is walked.
        if not task.is_over or task.updated_at >= cutoff:
            return []
        family.extend(tx.rows(OldTask, f"{select} parent = ?", task.id))
    return family
