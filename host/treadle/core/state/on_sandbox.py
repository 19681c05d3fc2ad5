"""The fold of what happens to a task's sandbox and jobs. The model is told once of whatever it loses."""

from __future__ import annotations

from collections.abc import Iterable

from treadle.core import words
from treadle.core.clip import one_line
from treadle.core.gates.typed_text import UNKNOWN_KEYS, is_job_input, unfinished_part
from treadle.core.lifecycle.unknown_writes import unknown_write
from treadle.core.state.sandbox import Job, Sandbox
from treadle.core.state.task_state import State
from treadle.core.values import Call, Result, SandboxReport

COMMAND_CHARACTERS = 80


def call_ran(state: State, call: Call, result: Result) -> None:
    """Only a shell's result has a report."""
    tool, report = state.tools.get(call.name), result.sandbox
    if tool and is_job_input(tool):
        _note_typing(state, call, report)
    if not (tool and report):
        return
    if report.id != state.sandbox.id:
        sandbox_lost(state)
    state.sandbox.note_report(report, tool.server or "")
    if report.started:
        offline = state.policy is not None and state.policy.shell_is_offline
        if_lost = None if offline else unknown_write(call, tool, "it was a job, and was lost before its end was read")
        state.sandbox.start(report.started, Job(str(call.arguments.get("command")), tool.name, if_lost))


def _note_typing(state: State, call: Call, report: SandboxReport | None) -> None:
    if not (job := state.sandbox.jobs.get(call.arguments["id"])):
        return
    text = call.arguments["text"]
    if report:
        job.unfinished = unfinished_part(job.unfinished + text.encode()[: report.typed_bytes].decode(errors="ignore"))
    else:  # No answer came, so any part of it may have been typed.
        job.unfinished += UNKNOWN_KEYS


def sandbox_lost(state: State) -> None:
    """One that held nothing is not worth a word."""
    if state.sandbox.holds_anything:
        _tell_of_loss(state, state.sandbox)
    state.sandbox.forget()


def _tell_of_loss(state: State, lost: Sandbox) -> None:
    """A job that could reach beyond its folders is now a write of unknown outcome."""
    jobs = [*lost.stopped_untold, *lost.running]
    note = words.SANDBOX_GONE + (words.JOBS_GONE.format(jobs=_listed(lost, jobs)) if jobs else "")
    unknown = [write for job_id in lost.running if (write := lost.jobs[job_id].if_lost)]
    for write in unknown:
        state.writes.note_unknown(write)
    state.conversation.add_note(note + (words.JOBS_UNKNOWN if unknown else ""))


def jobs_stopped(state: State) -> None:
    """The model hears of it only if it is to go on, as it is if a message has just come."""
    state.sandbox.stop_jobs()
    if state.conversation.notes:
        tell_of_stopped_jobs(state)


def tell_of_stopped_jobs(state: State) -> None:
    """For when the model has more work to do after all."""
    if stopped := state.sandbox.tell_of_stopped():
        state.conversation.add_note(words.JOBS_STOPPED.format(jobs=_listed(state.sandbox, stopped)))


def _listed(sandbox: Sandbox, job_ids: Iterable[str]) -> str:
    return ", ".join(f"{each} ({one_line(sandbox.jobs[each].command, COMMAND_CHARACTERS)})" for each in job_ids)
