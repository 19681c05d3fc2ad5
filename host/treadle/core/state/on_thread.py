"""The fold of a thread's events. What an event forbids binds as soon as it arrives; what it brings, once taken."""

from __future__ import annotations

from datetime import UTC, datetime

from treadle.core import events as ev
from treadle.core import words
from treadle.core.own_tools import is_giving_up
from treadle.core.state.on_sandbox import tell_of_stopped_jobs
from treadle.core.state.streaks import Streaks
from treadle.core.state.task_state import State
from treadle.core.values import Result

WHOLE_WITHIN_A_TURN = 3  # earlier events, which the model may still be working on


def event_arrived(state: State, event: ev.EventArrived) -> None:
    """It waits in line. No approval, doubt or stop is touched."""
    state.thread.receive(event)
    state.approvals.revoke_always()
    if event.untrusted:
        state.task = state.task.model_copy(update={"untrusted": True})


def thread_woken(state: State) -> None:
    """An ended task is queued again. Unlike a resume, this is no person's word on anything."""
    assert state.status in ev.ENDED, "woken before it had ended"
    state.thread.wake()
    state.status, state.streaks = "queued", Streaks()
    conversation = state.conversation
    for call in conversation.calls:
        result = conversation.results.get(call.id)
        if result and not result.is_error and is_giving_up(state.tools.get(call.name)):
            conversation.add_result(call.id, Result(text=words.GAVE_UP_UNTIL_EVENT))


def event_taken(state: State, taken: ev.EventTaken) -> None:
    """The oldest event goes with the next request, and its trigger pays from here on."""
    state.messages.abridge(keep_whole=0 if state.thread.between_turns else WHOLE_WITHIN_A_TURN)
    event = state.thread.take()
    if event.attachments:
        state.task = state.task.model_copy(update={"attachments": (*state.task.attachments, *event.attachments)})
    state.task = state.task.model_copy(update={"trigger": event.trigger, "trigger_usd": event.trigger_usd})
    state.spending.change_budget(taken.budget)
    state.approvals.revoke_always()  # Any that was given while the event waited was given without it.
    state.streaks.forget_rounds()
    tell_of_stopped_jobs(state)
    message = _as_message(event)
    state.messages.receive_event(message)
    state.conversation.add_note(message)


def _as_message(event: ev.EventArrived) -> str:
    source = f" from the trigger {event.trigger}" if event.trigger else ""
    at = f"{datetime.fromtimestamp(event.at, UTC):%Y-%m-%d %H:%M} UTC"
    return words.EVENT.format(source=source, at=at, prompt=event.prompt)
