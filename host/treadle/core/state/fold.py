"""What each event does to a task's state. An event that `apply` has no case for is a type error."""

from __future__ import annotations

from collections.abc import Iterable
from typing import assert_never

from treadle.core import events as ev
from treadle.core.state import on_calls, on_commands, on_lifecycle, on_replies, on_sandbox, on_thread
from treadle.core.state.spending import Spending
from treadle.core.state.task_state import State

_FROM_OUTSIDE = frozenset(ev.OUTSIDE)


def fold(events: Iterable[ev.Event]) -> State:
    """The state after these events, which must be a journal from its beginning."""
    rest = iter(events)
    created = next(rest)
    assert isinstance(created, ev.TaskCreated)
    state = State(created, Spending(created.budget))
    apply(state, created)
    return fold_on(state, rest)


def fold_on(state: State, events: Iterable[ev.Event]) -> State:
    """The same state, once it has been changed by these later events."""
    for event in events:
        apply(state, event)
    return state


def apply(state: State, event: ev.Event) -> None:
    """Fold in one more event. One that could not follow those before it raises AssertionError or LookupError."""
    if type(event) not in _FROM_OUTSIDE:
        elapsed = state.spending.count_time(event, running=state.status == "running")
        state.streaks.outage.count_time(elapsed)
    match event.type:
        case "task_created":
            on_lifecycle.task_created(state, event)
        case "run_started":
            on_lifecycle.run_started(state, event)
        case "run_cut":
            on_lifecycle.run_cut(state, event)
        case "task_prepared":
            on_lifecycle.task_prepared(state, event)
        case "attachments_shown":
            on_lifecycle.attachments_shown(state, event)
        case "policy_noted":
            state.policy = event.policy
        case "held":
            on_lifecycle.held(state, event)
        case "cancel_requested":
            state.outcome.request_cancel()
        case "resumed":
            on_lifecycle.resumed(state, event)
        case "stopped":
            on_lifecycle.stopped(state, event)

        case "event_arrived":
            on_thread.event_arrived(state, event)
        case "thread_woken":
            on_thread.thread_woken(state)
        case "event_taken":
            on_thread.event_taken(state, event)

        case "model_called":
            on_replies.model_called(state, event)
        case "model_replied":
            on_replies.model_replied(state, event)
        case "model_failed":
            on_replies.model_failed(state, event)
        case "fell_back":
            on_replies.fell_back(state, event)
        case "compacted":
            on_replies.compacted(state, event)

        case "tool_started":
            state.writes.begin(event.call_id, event.tool)
        case "tool_finished":
            on_calls.tool_finished(state, event)
        case "approval_requested":
            on_calls.approval_requested(state, event)
        case "approval_decided":
            on_calls.approval_decided(state, event)
        case "child_started":
            state.children.start(event)
        case "child_ended":
            on_calls.child_ended(state, event)
        case "checked":
            on_calls.checked(state, event)
        case "command_started":
            on_commands.command_started(state, event)
        case "command_finished":
            on_commands.command_finished(state, event)
        case "synced":
            on_commands.synced(state, event)

        case "jobs_stopped":
            on_sandbox.jobs_stopped(state)
        case "sandbox_lost":
            on_sandbox.sandbox_lost(state)

        case "host_reached" | "host_refused" | "network_write_started" | "network_write_ended":
            pass  # The loop decides nothing by these. `lifecycle.network` sums them up in the task's row.
        case _:
            assert_never(event)
