"""How many tasks each lane has queued, kept as they come and go, so that a submit never counts a long queue."""

from __future__ import annotations

from treadle.core.lifecycle.rows import TaskRow
from treadle.store.engine.database import Tx


def of_source(tx: Tx, trigger: str | None) -> int:
    """The queued tasks of a trigger, or else of the API, whatever their agent."""
    source = f"{trigger or ''}/"  # "0" is the character after "/", so the range is this source's lanes
    rows = tx.all("SELECT tasks FROM queue_lengths WHERE lane >= ? AND lane < ?", source, source[:-1] + "0")
    return sum(row["tasks"] for row in rows)


def follow(tx: Tx, before: TaskRow, task: TaskRow) -> None:
    """Count a change of a task's row."""
    if change := _takes_a_place(task) - (before.seq > 0 and _takes_a_place(before)):
        tx.run(
            "INSERT INTO queue_lengths SELECT lane, ? FROM tasks WHERE n = ?"
            " ON CONFLICT (lane) DO UPDATE SET tasks = queue_lengths.tasks + excluded.tasks",
            *(change, task.n),
        )


def _takes_a_place(task: TaskRow) -> bool:
    """One that sleeps in `wait` does not, however many there are."""
    return task.status == "queued" and task.hold != "wait"
