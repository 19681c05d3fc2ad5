"""Threads: later events go on with the task that the first began.

An event is stored as `EventArrived`, and waits in line. If the task has ended, `ThreadWoken` queues it again. The loop
then moves each event into the conversation with `EventTaken`, which is what makes it reach the model once, in order.
The store's side is `store/queue/threads.py`.
"""

from __future__ import annotations

from collections.abc import Callable

from treadle.core import events as ev
from treadle.core import words
from treadle.core.budget.allowance import with_allowance
from treadle.core.lifecycle.recovery import DamagedJournal
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.own_tools import is_parking
from treadle.core.state import State

MAX_WAITING_EVENTS = 1000
ONLY_A_PERSON_ENDS: tuple[ev.EscalationReason, ...] = ("outcome_unknown", "interrupted")

ReadState = Callable[[], State | DamagedJournal]


def goes_on(task: TaskRow, read_state: ReadState) -> bool:
    """Whether a thread's latest task takes its next event. If not, that event starts a new task."""
    if task.status == "cancelled" or task.cancelling:
        return False
    return task.status != "failed" or isinstance(read_state(), State)


def arrival(drafted: ev.TaskCreated) -> ev.EventArrived:
    """The event that stands for the task which would have been created, had the thread been new."""
    return ev.EventArrived(
        at=drafted.at,
        prompt=drafted.prompt,
        allowance=drafted.budget,
        trigger=drafted.trigger,
        trigger_usd=drafted.trigger_usd,
        untrusted=drafted.untrusted,
        attachments=drafted.attachments,
        metadata=drafted.metadata,
    )


def wake(task: TaskRow, read_state: ReadState) -> list[ev.Event]:
    """Queue a task that has ended while an event waits, unless only a person may do that."""
    if not (task.events_waiting and task.has_ended):
        return []
    if task.status == "cancelled" or task.escalated_for in ONLY_A_PERSON_ENDS:
        return []
    if task.status == "failed":  # Perhaps for a damaged journal, or in the middle of `setup` or `finish`.
        state = read_state()
        if isinstance(state, DamagedJournal) or state.commands.in_doubt:
            return []
    return [ev.ThreadWoken()]


def hurry() -> ev.Resumed:
    """Wakes a sub-agent that sleeps or asks, which would hold up its parent's event. It is not shown that event."""
    return ev.Resumed(message=words.EVENT_FOR_PARENT, for_parents_event=True)


def is_yet_to_be_hurried(read_state: ReadState) -> bool:
    """A sub-agent that parks again after it was told has chosen to. Waking it each time would only spend its budget."""
    state = read_state()
    return isinstance(state, State) and not state.thread.hurried


def take(state: State) -> ev.EventTaken:
    """The oldest event's allowance is added to what is left. What an earlier turn left unspent has lapsed."""
    event, spending = state.thread.waiting[0], state.spending
    kept = None if state.thread.between_turns else spending.budget
    return ev.EventTaken(trigger=event.trigger, budget=with_allowance(spending.spent, kept, event.allowance))


def may_join(state: State) -> bool:
    """Whether the oldest event goes with the request that is about to be made, in the middle of a turn."""
    if not state.thread.waiting:
        return False
    event = state.thread.waiting[0]
    return (_is_first_after_a_pause(state) or _may_share_a_turn(state.task, event)) and _has_room(state, event)


def _is_first_after_a_pause(state: State) -> bool:
    """Any trigger's event may end a wait or a question. But the next request is then that trigger's to pay for."""
    has_paused = any(is_parking(state.tools.get(call.name)) for call in state.conversation.calls)
    return has_paused and not state.messages.unread_events


def _may_share_a_turn(task: ev.TaskCreated, event: ev.EventArrived) -> bool:
    """A call is booked to one trigger. So that none gets round its daily cap or uses up another's, they take turns."""
    return event.trigger == task.trigger or (event.trigger_usd is None and task.trigger_usd is None)


def _has_room(state: State, event: ev.EventArrived) -> bool:
    """A backlog is read a part at a time: at most about a quarter of the window, at four bytes a token."""
    assert state.prepared
    unread = sum(len(note.encode()) for note in state.conversation.notes)
    return not unread or unread + len(event.prompt.encode()) <= state.prepared.model.context_window
