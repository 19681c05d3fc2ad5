"""The table of agents' notes. `core/memory.py` says what they are. They outlive the tasks that wrote them."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.lifecycle.status import column_text
from treadle.core.memory import MAX_NOTES, NoteRow
from treadle.store.engine.database import Tx


def remember(tx: Tx, task: TaskRow, note: ev.Note) -> None:
    """Replace what the task knew under that name. What others wrote there after it began stays, beside its own."""
    if task.is_trial:
        return
    sql = "DELETE FROM notes WHERE agent = ? AND name = ? AND (n <= ? OR task_id = ?)"
    tx.run(sql, task.agent, column_text(note.name), note.replaces_up_to, task.id)
    if note.text:
        _insert(tx, task.agent, note.name, note.text, task_id=task.id)


def edit(tx: Tx, agent: str, name: str, text: str, by: str) -> None:
    """A person's text replaces every note of that name, and an empty one deletes them."""
    tx.run("DELETE FROM notes WHERE agent = ? AND name = ?", agent, column_text(name))
    if text:
        _insert(tx, agent, name, text, by=by)


def notes(
    tx: Tx, agent: str | None, limit: int = MAX_NOTES, before: int | None = None, among: Sequence[str] | None = None
) -> list[NoteRow]:
    """Newest first: one agent's, or everyone's. With `among`, no other agents'."""
    tests = {test: value for test, value in (("agent = ?", agent), ("n < ?", before)) if value}
    scope = "1 = 1" if among is None else f"agent IN ({', '.join('?' * len(among))})"
    sql = f"SELECT * FROM notes WHERE {' AND '.join([*tests, scope])} ORDER BY n DESC LIMIT ?"
    return tx.rows(NoteRow, sql, *tests.values(), *(among or ()), limit)


def named(tx: Tx, agent: str, name: str) -> NoteRow | None:
    """The newest note of that name."""
    sql = "SELECT * FROM notes WHERE agent = ? AND name = ? ORDER BY n DESC LIMIT 1"
    return next(iter(tx.rows(NoteRow, sql, agent, column_text(name))), None)


def has_room(tx: Tx, agent: str, name: str) -> bool:
    """Whether a note of this name may be written. One that exists can always be replaced."""
    count: int = tx.all("SELECT COUNT(*) AS n FROM notes WHERE agent = ?", agent)[0]["n"]
    return count < MAX_NOTES or named(tx, agent, name) is not None


def _insert(tx: Tx, agent: str, name: str, text: str, task_id: str | None = None, by: str | None = None) -> None:
    sql = "INSERT INTO notes (agent, name, text, task_id, edited_by, written_at) VALUES (?, ?, ?, ?, ?, ?)"
    tx.run(sql, agent, column_text(name), column_text(text), task_id, by, clock.now())
