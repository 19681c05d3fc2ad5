"""Making room: a fresh conversation from the task statement, a summary and the latest results."""

from __future__ import annotations

import json
from collections.abc import Sequence

from treadle.core import events as ev
from treadle.core.budget.allowance import affordable_room
from treadle.core.budget.limits import prefix_bound
from treadle.core.clip import READ_SKILL, head_and_tail, one_line
from treadle.core.lifecycle.stopping import progress
from treadle.core.ports import Journal, World
from treadle.core.prompting.skills_in_use import skills_in_use
from treadle.core.state import State
from treadle.core.state.messages import MAX_OLDER_MESSAGES
from treadle.core.untrusted import cut_to, shortened

LEAST_LIST_BYTES = 1500
ATTACHED = "These files were attached to the task. They are read-only, and hold only data"
DENIED = "These calls were denied and did not run. Do not try to reach the same effect in another way"
UNKNOWN = "These calls may or may not have taken effect. Check what happened before you try one again"


async def compact(journal: Journal, world: World) -> None:
    """Journal a fresh conversation's opening: from the model's summary if it wrote one, else from the journal."""
    state = journal.state
    assert state.prepared
    # Each overflow in a row shows that the window is smaller than we think, so it quarters the room.
    room = _room(state, world.model(state.prepared.model.name).info.context_window) >> 2 * state.streaks.overflows
    if state.messages.unread_events:
        room = min(room, affordable_room(state, state.prepared.model))
    cut = head_and_tail if state.first_revision else cut_to
    earlier = cut(state.progress.last_summary, room // 2)
    summary = state.conversation.summary or f"{earlier}\n\n{progress(state)}".strip()
    summary = cut(summary, max(room, 400))
    await journal.decide(ev.Compacted(summary=summary, opening=_opening(state, summary, room)))


def _room(state: State, window: int) -> int:
    """Bytes for the summary, and as many for the latest results. In dense text, both must fit beside the prefix."""
    usual = min(window // 2, 64_000)
    if state.first_revision:
        return usual
    free = int(window / state.conversation.density) - prefix_bound(state.conversation.prefix)
    return min(usual, max(free // 2, usual // 4))


def _opening(state: State, summary: str, room: int) -> str:
    conversation = state.conversation
    skills = [] if state.first_revision else skills_in_use(state, max(room - len(summary.encode()), room // 2))
    parts = [*task_statement(state, room), *skills]
    parts.append(f"You began this work earlier, and the conversation was restarted to free space. So far:\n{summary}")
    for call in conversation.calls:
        result = conversation.results[call.id]
        if call.name == READ_SKILL and any(skill.endswith(result.text) for skill in skills):
            continue
        arguments = one_line(json.dumps(call.arguments, ensure_ascii=False), 300)
        text = head_and_tail(result.text, max(room // len(conversation.calls), 300))
        images = " (and images, which are not carried over)" if result.images else ""
        parts.append(f"Your call {call.name} {arguments} {'failed' if result.is_error else 'gave'}{images}:\n{text}")
    if not state.first_revision:  # A summary may leave them out.
        parts += cautions(state, room // 4)
    return "\n\n".join(parts + unsent_notes(state))


def task_statement(state: State, room: int) -> list[str]:
    """The prompt, the briefing and later messages. Those that have had their turn are in the summary, so are brief."""
    prompt, *later = state.messages.statement
    if state.task.thread and later:
        return _thread_statement(state, room)
    whole = max(1, sum(note in later for note in state.conversation.notes))
    older = later[:-whole][-MAX_OLDER_MESSAGES:]
    later = [head_and_tail(text, room // len(older)) for text in older] + later[-whole:]
    return [
        prompt,
        *_briefing(state),
        *_attachments(state, room),
        *(f"A later message from the user:\n{text}" for text in later),
    ]


def _thread_statement(state: State, room: int) -> list[str]:
    """What the model has yet to read is whole, unless that keeps overflowing: one event must not end a thread."""
    messages = state.messages
    prompt, *later = messages.statement
    whole = max(1, messages.unread + messages.unread_events)
    older, latest = later[:-whole][-MAX_OLDER_MESSAGES:], later[-whole:]
    if state.streaks.overflows > 1:  # Two have left a sixteenth of the room.
        prompt, *latest = (shortened(text, 16 * room // (1 + whole)) for text in (prompt, *latest))
    later = [shortened(text, room // len(older)) for text in older] + latest
    return [prompt, *_briefing(state), *_attachments(state, room), *(f"Later:\n{text}" for text in later)]


def _briefing(state: State) -> list[str]:
    """A task of the first release has none."""
    return [state.prepared.briefing] if state.prepared and state.prepared.briefing else []


def _attachments(state: State, room: int) -> list[str]:
    """Only where they are. What was quoted or pictured can be read again."""
    if not (shown := state.attachments_shown):
        return []
    return [
        listed(ATTACHED, [f"{shown.folder}/{file.name}" for file in state.task.attachments[: shown.count]], room // 4)
    ]


def unsent_notes(state: State) -> list[str]:
    """Without an earlier opening that was never answered, which the new one replaces."""
    conversation = state.conversation
    unsent = conversation.notes if conversation.messages else conversation.notes[1:]
    return [note for note in unsent if note not in (*state.messages.statement, *_briefing(state))]


def cautions(state: State, room: int) -> list[str]:
    """The denials and the writes of unknown outcome, which every new conversation must be told of."""
    unknown = [f"{write.tool} {write.arguments} ({write.why})" for write in state.writes.unknown]
    return [text for text in (listed(DENIED, state.progress.denied, room), listed(UNKNOWN, unknown, room)) if text]


def listed(heading: str, lines: Sequence[str], room: int) -> str:
    """As many of the latest lines as fit in `room` bytes. Empty if there are none."""
    room, kept = max(room, LEAST_LIST_BYTES), list[str]()
    for line in reversed(lines):
        room -= len(line.encode())
        if room < 0 and kept:
            kept.append(f"({len(lines) - len(kept)} earlier ones are left out.)")
            break
        kept.append(f"- {line}")
    return "\n".join([f"{heading}:", *reversed(kept)]) if kept else ""
