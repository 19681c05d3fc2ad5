"""The fold of what is done outside the model: tool calls, approvals, children, checks and the operator's commands."""

from __future__ import annotations

from treadle.core import events as ev
from treadle.core import words
from treadle.core.lifecycle.unknown_writes import UnknownWrite, fingerprint, unknown_write
from treadle.core.own_tools import is_giving_up
from treadle.core.state import on_sandbox
from treadle.core.state.mending import call_to_run
from treadle.core.state.streaks import WARN_AFTER_REPEATS
from treadle.core.state.task_state import State
from treadle.core.values import Call, Result


def tool_finished(state: State, event: ev.ToolFinished) -> None:
    """Give the call its result, and note what it changed, was denied or left in doubt."""
    as_written = state.conversation.call(event.call_id)
    assert as_written, "a result without a call"
    call = call_to_run(state, as_written)
    tool = state.tools.get(call.name)
    state.progress.note_effect(call, event, writes=bool(tool and not tool.read_only))
    if event.source == "tool":
        _note_that_it_ran(state, call, event.result)
        on_sandbox.call_ran(state, call, event.result)
    state.writes.end(call.id)
    state.approvals.use_up(call.id)
    state.children.use_result(call.id)
    state.conversation.add_result(call.id, event.result)
    state.progress.note_result(as_written, event)
    if not state.conversation.pending:
        _end_round(state)


def _note_that_it_ran(state: State, call: Call, result: Result) -> None:
    is_write = call.id in state.writes.in_flight
    if is_write and result.outcome_unknown:
        state.writes.note_unknown(describe_write(state, call.id, result.text))
    elif is_write and state.writes.not_to_repeat and not result.is_error:
        state.writes.note_success(fingerprint(call, state.tools[call.name]))
    elif is_giving_up(state.tools.get(call.name)):
        state.outcome.escalate("gave_up", call.arguments["reason"].strip() or words.NO_REASON_GIVEN)
        skip_pending_calls(state, words.CALL_NOT_RUN)


def _end_round(state: State) -> None:
    state.streaks.count_round(state.progress.fingerprint_of_round())
    if state.streaks.repeats == WARN_AFTER_REPEATS:
        state.conversation.add_note(words.REPEATING)


def describe_write(state: State, write_id: str, why: str) -> UnknownWrite:
    """The record of a write whose outcome is unknown, from its call id or its command's name."""
    as_written = state.conversation.call(write_id)
    if as_written is None:
        return UnknownWrite(tool=write_id, why=why)
    call = call_to_run(state, as_written)
    return unknown_write(call, state.tools[call.name], why)


def skip_pending_calls(state: State, why: str) -> None:
    """Answer each call that has not run with an error. Those that started a child will get the child's report."""
    delegated = state.children.call_ids
    for call in state.conversation.pending:
        if call.id not in delegated:
            state.conversation.add_result(call.id, Result(text=why, is_error=True))


def approval_requested(state: State, event: ev.ApprovalRequested) -> None:
    """The loop will see the open approval, and stop the task as `waiting`."""
    state.approvals.request(event)
    state.writes.end(event.call_id)  # A server that asks a question has done nothing yet.


def approval_decided(state: State, event: ev.ApprovalDecided) -> None:
    """The call is judged again from the start, now with this decision."""
    request = state.approvals.decide(event)
    state.messages.note_decision(request.call_id)
    if state.status == "waiting":
        state.status = "queued"


def child_ended(state: State, event: ev.ChildEnded) -> None:
    """Charge the parent. If a child stopped for a write of unknown outcome, so does the parent, after the last."""
    children = state.children
    children.end(event)
    state.spending.charge_for_child(event)
    for write in event.unknown_writes:
        state.writes.note_unknown(write)
    if event.outcome_unknown and state.status not in ev.ENDED:
        children.note_doubt(event.result.text)
    if children.in_doubt and not children.running:
        state.outcome.escalate("outcome_unknown")


def checked(state: State, event: ev.Checked) -> None:
    """A failed check goes back to the model, until the attempts are used up."""
    assert state.prepared and state.prepared.verify
    answer = state.outcome.answer
    state.approvals.keep_decisions_on(())  # An approval to run a check with no sandbox is for one run of it.
    state.conversation.count_kept_output(event.clipped)
    state.outcome.note_check(event)
    if event.passed:
        return
    state.conversation.add_note(words.UNVERIFIED.format(check=event.check, detail=event.detail))
    on_sandbox.tell_of_stopped_jobs(state)
    state.streaks.count_failed_check()
    if state.streaks.failed_checks >= state.prepared.verify.attempts:
        state.outcome.escalate("unverified", f"{answer}\n\nThe {event.check} check failed:\n{event.detail}")
