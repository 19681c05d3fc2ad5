"""Getting into the queue, being claimed from it, and going back when a run is cut.

What a cut run means for its task and its reservation is in `core/lifecycle/recovery.py`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.lifecycle import recovery
from treadle.core.lifecycle.rows import TaskRow
from treadle.errors import Busy
from treadle.store.engine.database import Tx
from treadle.store.journal.appending import append, create, state_or_fail
from treadle.store.journal.reading import children, task_row, tasks_where
from treadle.store.queue import lengths, threads

CANDIDATE_COLUMNS = "id, generation, lane, agent, turn_trigger AS trigger_name"
LACKING_CONFIG = "hold = 'config' AND not_before IS NULL AND COALESCE(pinned, '') = ?"


@dataclass(frozen=True, slots=True)
class Claim:
    """The right to run a task. Every append checks it, so a runner that has been replaced cannot write."""

    task_id: str
    generation: int
    attempt: int

    def holds(self, task: TaskRow) -> bool:
        """Whether the task is running under this claim."""
        return (task.status, task.generation, task.attempt) == ("running", self.generation, self.attempt)

    def seq_if_held(self, tx: Tx) -> int | None:
        """How many events the task has, if it is running under this claim."""
        sql = "SELECT seq FROM tasks WHERE id = ? AND status = 'running' AND generation = ? AND attempt = ?"
        records = tx.all(sql, self.task_id, self.generation, self.attempt)
        return records[0]["seq"] if records else None


@dataclass(frozen=True, slots=True)
class Candidate:
    """What a dispatcher needs to know of a task to share the workers fairly."""

    id: str
    generation: int
    lane: str
    agent: str
    trigger_name: str | None


@dataclass(frozen=True, slots=True)
class ConfigWait:
    """Tasks that wait for the same missing piece of config."""

    reason: str
    payer: str
    tasks: int  # how many
    id: str  # of one of them


def delivered(tx: Tx, delivery: str) -> TaskRow | None:
    """The task that first came with this delivery id, unless it has been pruned."""
    return next(iter(tasks_where(tx, "id = (SELECT task_id FROM deliveries WHERE delivery = ?)", delivery)), None)


def submit(tx: Tx, task: ev.TaskCreated, delivery: str | None, limit: int, pinned: str | None = None) -> TaskRow:
    """The new task, the one of its thread that takes it as an event, or the first that came with this delivery id."""
    if delivery and (first := delivered(tx, delivery)):
        return first
    continued = threads.task_to_continue(tx, task)
    if not pinned and (continued is None or continued.has_ended):
        _refuse_if_full(tx, task.trigger, limit)
    if continued:
        threads.add_event(tx, continued, task, limit)
    else:
        create(tx, task, pinned)
    task_id = (continued or task).id
    if delivery:
        tx.run("DELETE FROM deliveries WHERE delivery = ?", delivery)  # Its first task may have been pruned.
        tx.run("INSERT INTO deliveries VALUES (?, ?, ?)", delivery, task_id, task.at)
    return task_row(tx, task_id)


def _refuse_if_full(tx: Tx, trigger: str | None, limit: int) -> None:
    if lengths.of_source(tx, trigger) >= limit:
        raise Busy(f"The queue is full ({limit} tasks from this source). Try again later, or raise queue_limit.")


def lanes(tx: Tx) -> Iterator[str]:
    """Each pair of trigger and agent with something queued, found without reading the queue itself."""
    lane = ""
    while row := tx.one("SELECT lane FROM tasks WHERE status = 'queued' AND lane > ? ORDER BY lane LIMIT 1", lane):
        lane = row["lane"]
        yield lane


def due(tx: Tx, each: int, pinned: str | None = None) -> tuple[list[list[Candidate]], float | None]:
    """The first tasks of each lane that could start now, and when the next held one can."""
    now, found, later = clock.now(), [], []
    mine, values = ("pinned = ?", (pinned,)) if pinned else ("pinned IS NULL", ())
    queued = f"FROM tasks WHERE status = 'queued' AND lane = ? AND {mine}"
    for lane in lanes(tx):
        sql = f"SELECT {CANDIDATE_COLUMNS} {queued} AND not_before <= ? ORDER BY not_before LIMIT ?"
        if rows := tx.rows(Candidate, sql, lane, *values, now, each):
            found.append(rows)
        sql = f"SELECT not_before {queued} AND not_before > ? ORDER BY not_before LIMIT 1"
        later += [row["not_before"] for row in tx.all(sql, lane, *values, now)]
    return found, min(later, default=None)


def claim(tx: Tx, wanted: Claim, owner: str) -> bool:
    """Start a run in the process `owner`, if it may. A later attempt at the same generation takes the task over."""
    task = task_row(tx, wanted.task_id)
    if task.generation != wanted.generation or task.attempt >= wanted.attempt:
        return wanted.holds(task) and task.owner == owner  # Our own claim, whose answer was lost.
    if task.status == "running":
        if (state := state_or_fail(tx, task)) is None:
            return False
        append(tx, task, *recovery.take_over(state))
        # The cut began a new generation, but this run goes on in the one that it was dispatched for.
        tx.run("UPDATE tasks SET generation = ? WHERE n = ?", wanted.generation, task.n)
        task = task_row(tx, task.id)
    elif task.status != "queued" or task.hold == "key":
        return False
    append(tx, task, ev.RunStarted(), owner=owner, attempt=wanted.attempt)
    return True


def cut_claimed(tx: Tx, claimed: Claim, cause: recovery.Cause, elapsed: float | None = None) -> None:
    """End a run that did not reach a stop of its own. Does nothing if the claim has been lost."""
    if claimed.holds(task := task_row(tx, claimed.task_id)):
        _cut(tx, task, cause, elapsed)


def release(tx: Tx, owner: str, cause: recovery.Cause) -> None:
    """Let go of all that a process had: the daemon's tasks go back to the queue, a foreground run's are interrupted."""
    # Each row is read at its turn, since seeing to one task may change its relatives.
    for running in tx.all("SELECT id FROM tasks WHERE status = 'running' AND owner = ?", owner):
        _cut(tx, task_row(tx, running["id"]), cause)
    for pinned in tx.all("SELECT id FROM tasks WHERE pinned = ? ORDER BY n DESC", owner):  # Children first.
        _interrupt(tx, task_row(tx, pinned["id"]), cause)
    tx.run("UPDATE tasks SET pinned = NULL WHERE pinned = ?", owner)


def owners(tx: Tx) -> set[str]:
    """Every process that is running a task, or has one pinned to it."""
    sql = "SELECT owner FROM tasks WHERE status = 'running' UNION SELECT pinned FROM tasks WHERE pinned IS NOT NULL"
    return {row["owner"] for row in tx.all(sql)}


def cancelling(tx: Tx) -> list[str]:
    """The ids of the running tasks that have been asked to stop."""
    return [row["id"] for row in tx.all("SELECT id FROM tasks WHERE status = 'running' AND cancelling = 1")]


def wake(tx: Tx, kind: ev.HoldKind, pinned: str | None = None) -> None:
    """Make the tasks that are under this kind of hold due now."""
    now, held = clock.now(), "status = 'queued' AND hold = ? AND COALESCE(pinned, '') = ?"
    tx.run(f"UPDATE tasks SET not_before = ?, queued_at = ? WHERE {held}", now, now, kind, pinned or "")


def lacking_config(tx: Tx, pinned: str | None = None) -> list[ConfigWait]:
    """The tasks that wait for their config, in groups with the same reason: how many, and the id of one."""
    return tx.rows(
        ConfigWait,
        "SELECT reason, payer, COUNT(*) AS tasks, MIN(id) AS id FROM tasks"
        f" WHERE {LACKING_CONFIG} GROUP BY reason, payer ORDER BY reason, payer",
        pinned or "",
    )


def wake_lacking(tx: Tx, group: ConfigWait, pinned: str | None = None) -> None:
    """Make due one of the groups that `lacking_config` gave, in the order in which its tasks were held."""
    sql = f"UPDATE tasks SET not_before = queued_at WHERE {LACKING_CONFIG} AND reason = ? AND payer = ?"
    tx.run(sql, pinned or "", group.reason, group.payer)


def _cut(tx: Tx, task: TaskRow, cause: recovery.Cause, elapsed: float | None = None) -> None:
    if state := state_or_fail(tx, task):
        append(tx, task, *recovery.cut_run(state, cause, elapsed))


def _interrupt(tx: Tx, task: TaskRow, cause: recovery.Cause) -> None:
    has_waiting_child = any(child.status in ("waiting", "queued") for child in children(tx, task))
    if recovery.stops_with_its_process(task, has_waiting_child) and (state := state_or_fail(tx, task)):
        append(tx, task, recovery.interrupt_foreground(state, cause))
