"""The tasks table as the outbox of runs: `dispatched` is the last generation that was handed to Temporal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from treadle.core import clock
from treadle.core.lifecycle.recovery import Cause
from treadle.store.engine.database import Tx
from treadle.store.journal.reading import task_row
from treadle.store.queue import task_queue
from treadle.store.queue.task_queue import CANDIDATE_COLUMNS, Candidate, Claim

# A sub-agent works in its parent's workspace, so `payer`, the outermost agent, decides a task's queue.
OURS = "pinned IS NULL AND payer = ANY(?)"
_UNFINISHED = "status IN ('queued', 'running') AND pinned IS NULL"  # as the index tasks_unfinished has it


@dataclass(frozen=True, slots=True)
class OpenRun(Candidate):
    """A task that is running, or has been handed to Temporal to be run."""

    payer: str
    attempt: int
    owner: str | None
    updated_at: float


_SELECT_RUNS = f"SELECT {CANDIDATE_COLUMNS}, payer, attempt, owner, updated_at FROM tasks"


def open_run(tx: Tx, claim: Claim) -> OpenRun | None:
    """The claim's task, unless that generation of it is over or a foreground process has taken it."""
    sql = f"{_SELECT_RUNS} WHERE id = ? AND generation = ? AND status IN ('queued', 'running') AND pinned IS NULL"
    return next(iter(tx.rows(OpenRun, sql, claim.task_id, claim.generation)), None)


def under_way(tx: Tx, agents: Sequence[str]) -> list[OpenRun]:
    """These agents' tasks that should have an open workflow."""
    busy = "(status = 'running' OR status = 'queued' AND dispatched = generation)"
    return tx.rows(OpenRun, f"{_SELECT_RUNS} WHERE {busy} AND {OURS}", list(agents))


def due(tx: Tx, agents: Sequence[str], each: int) -> list[list[Candidate]]:
    """The first tasks of each lane that could be handed over now."""
    sql = (
        f"SELECT {CANDIDATE_COLUMNS} FROM tasks WHERE status = 'queued' AND lane = ? AND {OURS}"
        " AND dispatched < generation AND not_before <= ? ORDER BY not_before, n LIMIT ?"
    )
    lanes = (tx.rows(Candidate, sql, lane, list(agents), clock.now(), each) for lane in task_queue.lanes(tx))
    return [lane for lane in lanes if lane]


def hand_over(tx: Tx, task: Candidate) -> None:
    """Note that this generation of the task is to have a workflow."""
    tx.run("UPDATE tasks SET dispatched = generation, updated_at = ? WHERE id = ?", clock.now(), task.id)


def take_back(tx: Tx, lost: Claim, cause: Cause) -> None:
    """Have a run dispatched again, unless the task has moved on. The new generation fences out the old."""
    task = task_row(tx, lost.task_id)
    if lost.holds(task):
        task_queue.cut_claimed(tx, lost, cause)
    elif (task.status, task.generation) == ("queued", lost.generation) and not task.pinned:
        tx.run("UPDATE tasks SET generation = generation + 1 WHERE n = ?", task.n)
        tx.changed[task.id] = "queued"


def give_back(tx: Tx, unused: Claim, owner: str) -> None:
    """For a run that did not happen. A foreground `resume` may hold the very same claim, and keeps it."""
    if task_row(tx, unused.task_id).owner in (None, owner):
        take_back(tx, unused, "shutdown")


def my_turn(tx: Tx, chore: str, every_seconds: float) -> bool:
    """True for one caller in the whole cluster in each period, by the database's clock."""
    period = "floor(extract(epoch FROM now()) / ?)::text"
    sql = f"INSERT INTO marks VALUES (?, {period}) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    return tx.run(f"{sql} WHERE marks.value != excluded.value", f"cluster/{chore}", every_seconds) > 0


def payers(tx: Tx) -> list[str]:
    """The agents that have unfinished tasks, found without reading those: many may be asleep or in line."""
    sql, found = f"SELECT payer FROM tasks WHERE {_UNFINISHED} AND payer > ? ORDER BY payer LIMIT 1", [""]
    while row := tx.one(sql, found[-1]):
        found.append(row["payer"])
    return found[1:]


def count_unfinished(tx: Tx, payer: str) -> int:
    return int(tx.all(f"SELECT COUNT(*) AS n FROM tasks WHERE {_UNFINISHED} AND payer = ?", payer)[0]["n"])


def explain_wait(tx: Tx, agent: str, reason: str) -> None:
    """Give the agent's due tasks a reason. They stay due, for any node that can run them."""
    sql = "UPDATE tasks SET reason = ? WHERE status = 'queued' AND reason IS NULL AND pinned IS NULL AND payer = ?"
    tx.run(sql, reason, agent)


def identity(tx: Tx) -> str:
    """The id of this database, and so of the cluster."""
    return str(tx.all("SELECT id FROM cluster")[0]["id"])
