"""Reading an agent's notes for a new task, and answering its calls of `remember`."""

from __future__ import annotations

from collections.abc import Callable

from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.memory import MAX_NOTES, MAX_SHOWN_BYTES, shown
from treadle.core.values import Result
from treadle.store import memory
from treadle.store.engine.database import Store


async def with_notes(
    store: Store, agent: str, prepared: ev.TaskPrepared, redact: Callable[[str], str]
) -> ev.TaskPrepared:
    """The notes end the briefing, which is journalled and opens each of the task's conversations."""
    notes = await store.read(memory.notes, agent)
    if not notes:
        return prepared
    text = redact(shown(notes, min(MAX_SHOWN_BYTES, prepared.model.context_window // 2)))
    return prepared.model_copy(update={"briefing": f"{prepared.briefing}\n\n{text}", "last_note": notes[0].n})


async def answer_remember(store: Store, name: str, agent: Agent, note: ev.Note) -> Result:
    """This writes nothing: the note is stored with the result, unless that is an error."""
    if not agent.memory:
        return Result(text="Not saved: the operator has switched memory off.", is_error=True)
    if not note.name:
        return Result(text="Not saved: the name is blank.", is_error=True)
    if not note.text:
        known = await store.read(memory.named, name, note.name)
        return Result(text="Forgotten." if known else "There is no note of that name.")
    if not await store.read(memory.has_room, name, note.name):
        return Result(text=f"Not saved: there are {MAX_NOTES:,} notes. Forget or replace one.", is_error=True)
    return Result(text="Saved.")
