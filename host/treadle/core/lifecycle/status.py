"""What each event does to a task's row. An event that `after` has no case for is a type error."""

from __future__ import annotations

import json
from typing import assert_never

from treadle.core import events as ev
from treadle.core.budget.limits import Need
from treadle.core.lifecycle import files, network
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.model import Failure
from treadle.core.state import State


def after(task: TaskRow, event: ev.Event, now: float) -> TaskRow:
    """The task's row once this event has happened."""
    match event.type:
        case "task_created":
            return _queued(task if event.parent else files.with_extras(task, event), now)
        case "run_cut":
            return _queued(task, now)
        case "run_started":
            return task._replace(status="running", hold="", reason=None, not_before=None, need=None)
        case "held":
            return _held(task, event)
        case "stopped":
            return _stopped(task, event)
        case "cancel_requested":
            return task._replace(cancelling=True)
        case "resumed":
            return _resumed(task, event, now)
        case "approval_decided":
            return _approval_decided(task, now)
        case "child_ended":
            return _child_ended(task, event, now)

        case "event_arrived":
            return _event_arrived(task, event, now)
        case "thread_woken":
            return _queued(task._replace(need=None), now)
        case "event_taken":
            return _event_taken(task, event)

        case "task_prepared":
            return task._replace(model=event.model.name)
        case "tool_finished":
            return files.with_delivery(task, event.result.delivered) if event.result.delivered else task
        case "fell_back":
            return _fell_back(task, event)
        case "model_replied":
            return _charged(task._replace(outage=None) if task.outage else task, event.charge)
        case "model_failed":
            return _charged(_model_failed(task, event.failure), event.charge)
        case "host_reached" | "host_refused" | "network_write_started" | "network_write_ended":
            return task._replace(network=network.after(network.use_of(task), event).model_dump_json())

        case (
            "policy_noted" | "model_called" | "compacted" | "tool_started" | "approval_requested"
            | "synced" | "attachments_shown"
            | "child_started" | "checked" | "command_started" | "command_finished" | "jobs_stopped" | "sandbox_lost"
        ):  # fmt: skip
            return task
        case _:
            assert_never(event)


def may_leave_unknown_writes(event: ev.Event) -> bool:
    """Whether the row's `unknown_writes` may be out of date after this event. Only the whole journal can say."""
    match event:
        case ev.ToolFinished():
            return event.result.outcome_unknown or bool(event.result.sandbox and event.result.sandbox.replaced)
        case ev.CommandFinished():
            return event.outcome_unknown
        case ev.ChildEnded():
            return bool(event.unknown_writes)
        case ev.Stopped():
            return event.status == "failed"
    return isinstance(event, ev.RunCut | ev.SandboxLost)


def with_unknown_writes(task: TaskRow, state: State) -> TaskRow:
    """The row, listing each write of the task's that may or may not have taken effect."""
    writes = [write.model_dump(exclude={"fingerprint"}) for write in state.writes.unknown]
    return task._replace(unknown_writes=json.dumps(writes)) if writes else task


def column_text(text: str | None) -> str | None:
    """Text as a row can hold it: Postgres allows no NUL. The journal keeps the exact text."""
    return text and text.replace("\0", "\ufffd")


def _queued(task: TaskRow, now: float) -> TaskRow:
    """Due at once, in a new generation, which fences out whoever ran the last one."""
    return task._replace(
        status="queued",
        hold="",
        reason=None,
        result=None,
        verified=None,
        not_before=now,
        queued_at=now,
        owner=None,
        generation=task.generation + 1,
        attempt=0,
    )


def _held(task: TaskRow, held: ev.Held) -> TaskRow:
    queued = _queued(task, held.at)  # The event's own time, since the clock may have stepped before it was stored.
    if held.kind == "provider":
        queued = queued._replace(outage=task.outage or "")
    return queued._replace(
        hold=held.kind, reason=column_text(held.reason), not_before=held.until, need=_json(held.need)
    )


def _stopped(task: TaskRow, stopped: ev.Stopped) -> TaskRow:
    return task._replace(
        status=stopped.status,
        reason=column_text(stopped.reason),
        result=column_text(stopped.result),
        verified=stopped.verified,
        need=_json(stopped.need),
        hold="",
        not_before=None,
        owner=None,
        cancelling=False,
        outage=None,
    )


def _resumed(task: TaskRow, resumed: ev.Resumed, now: float) -> TaskRow:
    """A task that is running hears of it at its next step, and one that waits for an approval goes on waiting."""
    task = task._replace(need=None, budget=resumed.budget.model_dump_json() if resumed.budget else task.budget)
    if task.has_ended and task.network:
        task = task._replace(network=network.resumed(network.use_of(task)).model_dump_json())
    sleeps_on = task.hold == "wait" and not resumed.message
    return task if sleeps_on or task.status in ("running", "waiting") else _queued(task, now)


def _event_arrived(task: TaskRow, event: ev.EventArrived, now: float) -> TaskRow:
    task = files.with_extras(task, event)
    if task.hold == "wait":
        task = _queued(task, now)
    if task.has_ended and not task.events_waiting:  # This event is the one to wake it, so it queues in that lane.
        task = _in_lane_of(task, event.trigger)
    return task._replace(events_waiting=task.events_waiting + 1)


def _event_taken(task: TaskRow, taken: ev.EventTaken) -> TaskRow:
    task = _in_lane_of(task, taken.trigger)._replace(turn_trigger=taken.trigger)
    if task.network:
        task = task._replace(network=network.event_taken(network.use_of(task)).model_dump_json())
    return task._replace(events_waiting=task.events_waiting - 1, budget=taken.budget.model_dump_json())


def _in_lane_of(task: TaskRow, trigger: str | None) -> TaskRow:
    return task._replace(lane=f"{trigger or ''}/{task.agent}")


def _approval_decided(task: TaskRow, now: float) -> TaskRow:
    return _queued(task, now) if task.status == "waiting" else task


def _child_ended(task: TaskRow, ended: ev.ChildEnded, now: float) -> TaskRow:
    """The parent pays for its child, and is due again if it was in the queue."""
    steps, tokens, nano_usd = task.steps + ended.steps, task.tokens + ended.tokens, task.nano_usd + ended.nano_usd
    task = task._replace(steps=steps, tokens=tokens, nano_usd=nano_usd, estimated=task.estimated or ended.estimated)
    return _queued(task, now) if task.status == "queued" else task


def _fell_back(task: TaskRow, fell_back: ev.FellBack) -> TaskRow:
    if fell_back.role != "worker":
        return task
    return task._replace(model=fell_back.model.name, first_model=task.first_model or fell_back.previous, outage=None)


def _model_failed(task: TaskRow, failure: Failure) -> TaskRow:
    """The call of a run that was cut is failed too, once the task is back in the queue. That is no outage."""
    is_outage = task.status == "running" and failure.kind in ("transient", "unreachable")
    return task._replace(outage=column_text(failure.message)) if is_outage else task


def _charged(task: TaskRow, charge: ev.Charge) -> TaskRow:
    return task._replace(
        steps=task.steps + charge.steps,
        tokens=task.tokens + charge.usage.total,
        nano_usd=task.nano_usd + charge.nano_usd,
        estimated=task.estimated or charge.estimated,
    )


def _json(need: Need | None) -> str | None:
    return need.model_dump_json() if need else None
