"""The fold of the events that begin, interrupt, park and end a task's runs."""

from __future__ import annotations

from treadle.core import events as ev
from treadle.core import words
from treadle.core.model import Prefix
from treadle.core.state import on_parking
from treadle.core.state.on_calls import describe_write, skip_pending_calls
from treadle.core.state.on_commands import forgive_repeatable
from treadle.core.state.on_sandbox import tell_of_stopped_jobs
from treadle.core.state.streaks import Streaks
from treadle.core.state.task_state import State
from treadle.core.values import Result


def task_created(state: State, event: ev.TaskCreated) -> None:
    """The prompt waits to be the first message."""
    state.messages.begin_with(event.prompt)
    state.conversation.add_note(event.prompt)
    state.writes.inherit(event.not_to_repeat)


def run_started(state: State, event: ev.RunStarted) -> None:
    """Running time counts from here."""
    state.status = "running"
    state.spending.start_run(event.at)
    on_parking.run_started(state, event.at)


def run_cut(state: State, event: ev.RunCut) -> None:
    """Back to the queue. Any write that was in flight is now of unknown outcome."""
    state.status = "queued"
    state.spending.spent.seconds += event.elapsed or 0
    if event.why == "crash":
        state.streaks.count_crash()
    if event.why != "cancel":
        forgive_repeatable(state)
    _cut_off_writes(state)


def _cut_off_writes(state: State) -> None:
    for write_id in list(state.writes.in_flight):
        state.writes.cut(write_id, describe_write(state, write_id, "the task was interrupted during it"))


def task_prepared(state: State, event: ev.TaskPrepared) -> None:
    """The first conversation begins."""
    state.prepared = event
    state.tools = {tool.name: tool for tool in (*event.tools, *event.deferred)}
    for model in filter(None, (event.model, event.judge)):
        state.model_calls.note_model(model)
    state.conversation.restart(Prefix(event.system, event.tools, event.effort))
    if event.briefing:
        state.conversation.add_after_prompt(event.briefing)


def attachments_shown(state: State, event: ev.AttachmentsShown) -> None:
    """The words and the pictures go with the next request."""
    state.attachments_shown = event
    state.conversation.add_note(event.text, event.images)


def held(state: State, event: ev.Held) -> None:
    """Back to the queue. A pause for the provider counts towards its outage."""
    state.status = "queued"
    state.model_calls.forget_failure()
    if event.kind == "provider" and event.until:
        state.streaks.outage.count_pause(max(0.0, event.until - event.at))
    elif event.kind == "wait":
        state.parking.fall_asleep(event)


def resumed(state: State, event: ev.Resumed) -> None:
    """An ended task is queued again. A message or a new budget applies whatever the status."""
    if state.status in ev.ENDED:
        state.status, state.streaks = "queued", Streaks()
    if event.budget:
        state.spending.change_budget(event.budget)
        state.outcome.note_new_budget()
        state.model_calls.note_new_budget()
    if event.message:
        tell_of_stopped_jobs(state)
        state.messages.receive(event.message)
        state.conversation.add_note(event.message)
    if event.for_parents_event:
        state.thread.note_hurry()
    if event.run_again and state.commands.in_doubt:
        state.outcome.forget_checks()  # A second `finish` needs the verifier's word afresh.
    state.commands.resolve_doubt(event.run_again)


def stopped(state: State, event: ev.Stopped) -> None:
    """Leave the task so that a resume can go on from it, with no call unanswered that must not run."""
    state.status = event.status
    state.syncs.expire()
    state.commands.note_stop()
    if event.status == "waiting":
        return
    on_parking.stopped(state, event.at)
    had_cut_off_writes = _close_cut_off_writes(state)
    if had_cut_off_writes or event.status == "cancelled":
        skip_pending_calls(state, words.CALL_NOT_RUN)
    state.approvals.withdraw_open()
    state.approvals.keep_decisions_on(call.id for call in state.conversation.pending)
    state.model_calls.forget_failure()
    state.children.forget_doubts()
    state.outcome.note_stop()
    if "finish" not in state.commands.done:
        state.outcome.forget_checks()  # The workspace may change before a resume.
    if event.status == "done":
        state.outcome.drop_answer()
        state.commands.note_task_done()


def _close_cut_off_writes(state: State) -> bool:
    """The stop has told a person of each. Each now counts as made, so that no resume sends it again."""
    _cut_off_writes(state)
    pending = {call.id for call in state.conversation.pending}
    write_ids = state.writes.report_cut_off()
    for write_id in write_ids:
        if write_id in pending:
            state.conversation.add_result(write_id, Result(text=words.CALL_UNKNOWN, is_error=True))
        else:
            state.commands.leave_in_doubt(write_id)
    return bool(write_ids)
