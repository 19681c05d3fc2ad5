"""When a task must stop, and the checkpoint that it leaves when the model cannot write one."""

from __future__ import annotations

import json
from typing import cast, get_args

from treadle.core import events as ev
from treadle.core.budget.flags import FLAGS
from treadle.core.budget.limits import Limit, Need
from treadle.core.budget.needs import need_of_task
from treadle.core.budget.planning import PlannedCall, plan_work
from treadle.core.clip import one_line
from treadle.core.state import State
from treadle.core.state.outcome import Escalate, Fail
from treadle.core.state.streaks import MAX_CRASHES


def forced_stop(state: State) -> ev.Stopped | None:
    """The stop that must come before anything else is done, if there is one. The loop asks before every step."""
    if state.outcome.cancelling:
        return cancelled(state)
    if state.writes.cut_off:
        return escalation(state, "outcome_unknown")
    if state.streaks.crashes >= MAX_CRASHES:
        return escalation(state, "interrupted", f"Treadle died {MAX_CRASHES} times in a row while running this task.")
    if state.outcome.due_stop:
        return _as_event(state, state.outcome.due_stop)
    if state.approvals.open:
        return ev.Stopped(status="waiting", reason=_waits_for(state))
    return None


def _waits_for(state: State) -> str:
    requests = state.approvals.open.values()
    if any(request.question for request in requests):
        return "question"
    return f"approval of {', '.join(request.tool for request in requests)}"


def _as_event(state: State, due: Escalate | Fail) -> ev.Stopped:
    """The stop that the last event made certain, with what only the whole state can say."""
    if isinstance(due, Fail):
        return ev.Stopped(status="failed", reason=due.why, result=due.result)
    reason, result = due.reason, due.result
    if result is None:
        return escalation(state, reason)
    if reason in get_args(ev.CheckpointReason) and state.conversation.replies.cut_off and not state.first_revision:
        result = f"{result}\n\n[The checkpoint was cut off here.]\n\n{_latest_calls(state)}"
    verified = False if reason == "unverified" else None
    return ev.Stopped(status="escalated", reason=reason, result=result, verified=verified, need=_need(state, reason))


def cancelled(state: State, checkpoint: str | None = None) -> ev.Stopped:
    """The stop for a cancel. Its result names any write that was cut off, or else keeps an earlier checkpoint."""
    return ev.Stopped(status="cancelled", reason="cancelled by request", result=_unknown(state) or checkpoint)


def escalation(
    state: State, reason: ev.EscalationReason, headline: str = "", refused: PlannedCall | None = None
) -> ev.Stopped:
    """The stop for a task that needs a person, with a checkpoint made from the journal alone.

    `refused` is the call that the budget forbade, if that was not the next step.
    """
    need = _need(state, reason, refused)
    hint = "" if state.task.parent else resume_hint(state.task.id, reason, need)
    parts = (headline or f"Stopped: {reason}.", _unknown(state), progress(state), hint)
    return ev.Stopped(status="escalated", reason=reason, need=need, result="\n\n".join(filter(None, parts)))


def _need(state: State, reason: ev.EscalationReason, refused: PlannedCall | None = None) -> Need | None:
    if reason not in get_args(Limit) or state.first_revision:
        return None
    assert state.prepared and state.policy
    began_as = state.prepared.model
    model = next((changed for changed in state.policy.models if changed.name == began_as.name), began_as)
    return need_of_task(state, cast(Limit, reason), refused or plan_work(state, model))


def progress(state: State) -> str:
    """What the journal alone can say of the work so far."""
    last_words = f"The model last said:\n{state.progress.last_words[:4000]}" if state.progress.last_words else ""
    return "\n\n".join(filter(None, (_latest_calls(state), last_words)))


def _latest_calls(state: State) -> str:
    calls = "\n".join(
        f"- {call.name} {one_line(json.dumps(call.arguments, ensure_ascii=False), 120)}"
        f" -> {'error: ' if result.is_error else ''}{one_line(result.text, 120)}"
        for call, result in state.progress.recent
    )
    return f"Latest calls:\n{calls}" if calls else "No tool call has finished."


def _unknown(state: State) -> str:
    arguments = {
        call.id: one_line(json.dumps(call.arguments, ensure_ascii=False), 500) for call in state.conversation.calls
    }
    own = (
        f"{name} {arguments.get(call_id, 'command')} was under way and may have run. It will not be sent again."
        for call_id, name in state.writes.cut_off.items()
    )
    return "\n".join((*own, *state.children.in_doubt))


def resume_hint(task_id: str, reason: str, need: Need | None) -> str:
    """The command that goes on with an escalated task. It ends each checkpoint that the journal writes."""
    if need:
        flags = " ".join(f"{FLAGS[limit]} {total}" for limit, total in need.totals.items())
        return f"To go on: treadle resume {task_id} {flags}"
    return f"To go on: treadle resume {task_id}" + (f" {FLAGS[reason]} NEW_TOTAL" if reason in FLAGS else "")
