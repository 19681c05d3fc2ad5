"""The fold of the operator's commands: `setup`, `sync` and `finish`."""

from __future__ import annotations

from treadle.core import events as ev
from treadle.core import words
from treadle.core.lifecycle.unknown_writes import UnknownWrite
from treadle.core.state.task_state import State

UNRESOLVED_ATTEMPTS = 3  # for an agent with no verifier


def command_started(state: State, event: ev.CommandStarted) -> None:
    state.writes.begin(event.name, event.name)
    state.commands.begin(event.name, event.repeatable)


def command_finished(state: State, event: ev.CommandFinished) -> None:
    """A failure fails the task, and an unknown outcome escalates it, unless the command may be tried again."""
    assert event.name in state.writes.in_flight, "the end of a command that never started"
    state.conversation.count_kept_output(event.clipped)
    repeatable = state.commands.end()
    if repeatable and (event.try_again or event.outcome_unknown) and state.commands.take_retry():
        state.writes.end(event.name)
        state.syncs.expire()
    elif event.outcome_unknown:
        state.writes.cut(event.name, UnknownWrite(tool=event.name, why=event.output.rpartition("\n")[2]))
    elif event.ok:
        state.writes.end(event.name)
        state.commands.succeed(event.name)
    else:
        state.writes.end(event.name)
        state.outcome.fail(f"the {event.name} command failed: {event.output.strip()[-300:]}", state.outcome.answer)


def forgive_repeatable(state: State) -> None:
    """A run was cut. A command that the operator has declared repeatable is in no doubt: it just runs again."""
    if name := state.commands.end():
        state.writes.end(name)


def synced(state: State, event: ev.Synced) -> None:
    """What came in goes to the model, and so puts off any answer that it has given."""
    if event.error:
        _retry_or_fail(state, event)
        return
    if event.report and event.report != state.syncs.report:
        state.conversation.add_note(words.SYNC_REPORT.format(report=event.report))
    if event.commits and state.prepared:
        _take_commits(state, event)
    elif event.conflicts and state.outcome.answer and not state.conversation.notes:
        _refuse_unresolved(state, event)
    state.syncs.succeed(event, state.messages.received, state.commands.answers)


def _retry_or_fail(state: State, event: ev.Synced) -> None:
    if not (event.try_again and state.commands.take_retry()):
        state.outcome.fail(f"the sync command failed: {event.error}", state.outcome.answer)


def _take_commits(state: State, event: ev.Synced) -> None:
    """What others did to protected files is how those must now stay."""
    assert state.prepared
    protected = {path: digest for path, digest in (state.prepared.protected | event.protected).items() if digest}
    state.prepared = state.prepared.model_copy(update={"protected": protected})
    state.conversation.add_note(words.NEW_COMMITS.format(commits=event.commits))
    if event.conflicts:
        state.conversation.add_note(words.CONFLICTS.format(files=", ".join(event.conflicts)))


def _refuse_unresolved(state: State, event: ev.Synced) -> None:
    """Like a failed check, so that conflict markers are never published."""
    assert state.prepared
    files, verify = ", ".join(event.conflicts), state.prepared.verify
    state.conversation.add_note(words.CONFLICTS.format(files=files))
    state.streaks.count_failed_check()
    if state.streaks.failed_checks >= (verify.attempts if verify else UNRESOLVED_ATTEMPTS):
        state.outcome.escalate("unverified", f"{state.outcome.answer}\n\nConflicts are left in: {files}")
