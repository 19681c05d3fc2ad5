"""Making room: a fresh conversation from the task statement, a summary and the latest results."""

from __future__ import annotations

import json

from treadle.core import events as ev
from treadle.core.clip import head_and_tail, one_line
from treadle.core.ports import Journal, World
from treadle.core.state import State
from treadle.core.stopping import progress

MAX_OLDER_MESSAGES = 20


async def compact(journal: Journal, world: World) -> None:
    state = journal.state
    assert state.prepared
    # In bytes. Each overflow in a row shows that the window is smaller than we think, so it quarters the room.
    room = min(world.model(state.prepared.model.name).info.context_window // 2, 64_000) >> 2 * state.streaks.overflows
    summary = state.summary or f"{head_and_tail(state.last_summary, room // 2)}\n\n{progress(state)}".strip()
    summary = head_and_tail(summary, max(room, 400))
    await journal.decide(ev.Compacted(summary=summary, opening=_opening(state, summary, room)))


def _opening(state: State, summary: str, room: int) -> str:
    talk = state.talk
    prompt, *later = state.statement
    # Messages that have had their turn are in the summary too, so only the latest are kept, and those in brief.
    whole = max(1, sum(note in later for note in talk.notes))
    older = later[:-whole][-MAX_OLDER_MESSAGES:]
    later = [head_and_tail(text, room // len(older)) for text in older] + later[-whole:]
    parts = [prompt, *(f"A later message from the user:\n{text}" for text in later)]
    parts.append(f"You began this work earlier, and the conversation was restarted to free space. So far:\n{summary}")
    for call in talk.calls:
        result = talk.results[call.id]
        arguments = one_line(json.dumps(call.arguments, ensure_ascii=False), 300)
        text = head_and_tail(result.text, max(room // len(talk.calls), 300))
        images = " (and images, which are not carried over)" if result.images else ""
        parts.append(f"Your call {call.name} {arguments} {'failed' if result.is_error else 'gave'}{images}:\n{text}")
    # An earlier opening that was never answered is replaced by this one.
    unsent = talk.notes if talk.messages else talk.notes[1:]
    return "\n\n".join(parts + [note for note in unsent if note not in state.statement])
