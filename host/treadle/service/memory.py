"""Listing, editing and deleting agents' notes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from treadle.config.live import LiveConfig
from treadle.core.memory import MAX_NOTES, NoteRow, tidy_name
from treadle.core.values import Json
from treadle.errors import Conflict, NotFound
from treadle.service.requests import NoteEdit
from treadle.store import memory
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.views import timestamp


class Memory:
    def __init__(self, config: LiveConfig, store: Store) -> None:
        self._config, self._store = config, store

    async def page(self, agent: str | None, limit: int, cursor: int | None, among: Sequence[str] | None = None) -> Json:
        """Newest first. An agent that has left the config may still have notes."""
        rows = await self._store.read(memory.notes, agent, limit + 1, cursor, among)
        if agent and not (rows or cursor):
            self._require_agent(agent)
        return {"items": [*map(_view, rows[:limit])], "next": str(rows[limit - 1].n) if rows[limit:] else None}

    async def edit(self, edit: NoteEdit, by: str) -> Json:
        """The note as it now stands. Its text is empty if it was deleted."""
        name, text = tidy_name(edit.name), self._config.redact(edit.text.strip())
        if not text:
            return _view(await self._store.write(_delete, edit.agent, name, by))
        self._require_agent(edit.agent)
        return _view(await self._store.write(_write, edit.agent, name, text, by))

    def _require_agent(self, name: str) -> None:
        self._config.refresh()
        self._config.now.agent(name)


def _write(tx: Tx, agent: str, name: str, text: str, by: str) -> NoteRow:
    if not memory.has_room(tx, agent, name):
        raise Conflict(f"Agent {agent} has {MAX_NOTES:,} notes, which is the limit. Delete one first.")
    memory.edit(tx, agent, name, text, by)
    return memory.notes(tx, agent, 1)[0]


def _delete(tx: Tx, agent: str, name: str, by: str) -> NoteRow:
    note = memory.named(tx, agent, name)
    if note is None:
        raise NotFound(f"Agent {agent} has no note {name!r}. `treadle memory` shows those that there are.")
    memory.edit(tx, agent, name, "", by)
    return replace(note, text="")


def _view(note: NoteRow) -> Json:
    return {
        "agent": note.agent,
        "name": note.name,
        "text": note.text,
        "task_id": note.task_id,
        "by": note.edited_by,
        "updated_at": timestamp(note.written_at),
    }
