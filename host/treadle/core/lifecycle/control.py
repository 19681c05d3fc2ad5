"""What is done to a task from outside its run: a cancel, a resume, an approval's decision, or a relative's end.

Each function returns the events to append, or a `Refusal`. The store calls it in the transaction that appends them:
see `store/journal/control.py`. A journal is dear to fold, so `read_state` is called only when the answer depends on it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from treadle.core import events as ev
from treadle.core import words
from treadle.core.budget.flags import FLAGS
from treadle.core.budget.limits import Budget
from treadle.core.lifecycle.delegation import report
from treadle.core.lifecycle.recovery import DamagedJournal
from treadle.core.lifecycle.rows import ApprovalRow, TaskRow
from treadle.core.lifecycle.stopping import cancelled
from treadle.core.lifecycle.totals import BelowSpent, below_spent
from treadle.core.state import State
from treadle.core.values import Json, Result


class Refusal(Enum):
    """Why a task cannot be cancelled or resumed. The value is what `explain` tells a person."""

    ALREADY_ENDED = "has already ended as {task.status}, so there is nothing to cancel."
    CHILD_HAS_REPORTED = "was delegated and has reported back. Resume its parent, {task.parent}."
    TRIAL_IS_OVER = "was a trial of an eval or a replay. Run that again instead."
    BUDGET_IS_PARENTS = "spends a share of its parent's budget. Raise that instead: task {task.parent}."
    NEEDS_MESSAGE = "is done. Give a message{flag} to add a turn."
    NEEDS_BUDGET = "has used its budget. Give a new total for {task.reason}{flag}."
    NOTHING_TO_RUN_AGAIN = "has no setup or finish of unknown outcome to run again.{flag}"

    def explain(self, task: TaskRow, flags: bool = True) -> str:
        """The cause and the remedy, in a sentence or two. Without `flags`, for someone who has no command line."""
        flag = {
            Refusal.NEEDS_MESSAGE: " (--message)",
            Refusal.NEEDS_BUDGET: f" ({FLAGS.get(task.escalated_for or '')})",
            Refusal.NOTHING_TO_RUN_AGAIN: " Leave out --run-again.",
        }.get(self)
        return f"Task {task.id} {self.value.format(task=task, flag=flag if flags else '')}"


class ApprovalRefusal(Enum):
    """Why an approval cannot be decided."""

    CLOSED = "is closed: {decision}{by}."
    EXPIRED = "has expired. The model may ask again."

    def explain(self, approval: ApprovalRow) -> str:
        """What became of it, for a person."""
        decision = "answered" if approval.answer else approval.decision
        by = f" by {approval.decided_by}" if approval.decided_by else ""
        noun = "Question" if approval.is_question else "Approval"
        return f"{noun} {approval.id} {self.value.format(decision=decision, by=by)}"


@dataclass(frozen=True, slots=True)
class Resume:
    """What a person gives with a resume."""

    message: str | None
    limits: Json  # new totals, by the names of `Budget`'s fields
    run_again: bool  # the `setup` or `finish` whose outcome is unknown


def cancel(task: TaskRow, read_state: Callable[[], State | DamagedJournal]) -> list[ev.Event] | Refusal:
    """A running task is asked to stop, and its runner stops it. Any other stops at once. A repeat does nothing."""
    match task.status:
        case "done" | "failed" if not task.thread:  # To cancel a thread's task closes the thread.
            return Refusal.ALREADY_ENDED
        case "cancelled":
            return []
        case "running":
            return [ev.CancelRequested()]
    state = read_state()
    if isinstance(state, DamagedJournal):
        stopped = ev.Stopped(status="cancelled", reason="cancelled by request", result=state.why)
    else:
        stopped = cancelled(state, checkpoint=task.result)
    return [ev.CancelRequested(), stopped]


def resume(task: TaskRow, asked: Resume, read_state: Callable[[], State]) -> list[ev.Event] | Refusal | BelowSpent:
    """Queue a task that has ended, or give a message or a new budget to one that has not."""
    obstacle = _why_not_this_task(task, asked) or _what_is_lacking(task, asked)
    if refusal := obstacle or below_spent(task, asked.limits, read_state):
        return refusal
    if asked.run_again and not (task.has_ended and read_state().commands.in_doubt):
        return Refusal.NOTHING_TO_RUN_AGAIN
    if not (asked.message or asked.limits or task.has_ended):
        return []
    return [ev.Resumed(message=asked.message, budget=_new_budget(task, asked.limits), run_again=asked.run_again)]


def _why_not_this_task(task: TaskRow, asked: Resume) -> Refusal | None:
    if task.has_ended and task.parent:
        return Refusal.CHILD_HAS_REPORTED
    if task.has_ended and task.is_trial:
        return Refusal.TRIAL_IS_OVER
    if asked.limits and task.parent:
        return Refusal.BUDGET_IS_PARENTS
    return None


def _what_is_lacking(task: TaskRow, asked: Resume) -> Refusal | None:
    if task.status == "done" and not asked.message:
        return Refusal.NEEDS_MESSAGE
    if task.escalated_for in FLAGS and not asked.limits:
        return Refusal.NEEDS_BUDGET
    return None


def _new_budget(task: TaskRow, limits: Json) -> Budget | None:
    return Budget.model_validate_json(task.budget).model_copy(update=limits) if limits else None


def pass_on(message: str) -> ev.Resumed:
    """What each unfinished sub-agent hears of a message to a task: the writes that it must hold back may be theirs."""
    return ev.Resumed(message=words.PASSED_ON.format(message=message))


def decide(approval: ApprovalRow, decided: ev.ApprovalDecided, now: float) -> ev.ApprovalDecided | ApprovalRefusal:
    """An approval is decided once, however many try, and only in time. `decided.id` may be a prefix of its id."""
    if approval.decision:
        return ApprovalRefusal.CLOSED
    if approval.expires_at and approval.expires_at <= now:
        return ApprovalRefusal.EXPIRED
    return decided.model_copy(update={"id": approval.id})


def expire(approval: ApprovalRow) -> ev.ApprovalDecided:
    """Close an approval that nobody decided in time. Its call does not run."""
    return ev.ApprovalDecided(id=approval.id, decision="expire", by="treadle")


def withdraw(question: ApprovalRow) -> ev.ApprovalDecided:
    """Close a question, unanswered, so that its task wakes for a message."""
    return ev.ApprovalDecided(id=question.id, decision="withdrawn", by="treadle")


def cancels_its_children(task: TaskRow) -> bool:
    """Whether a task's stop cancels its unfinished sub-agents. An interrupted family stops each for itself."""
    return task.has_ended and task.escalated_for != "interrupted"


def report_to_parent(
    parent: State, child: TaskRow, stopped: ev.Stopped, read_state: Callable[[], State | DamagedJournal]
) -> list[ev.Event]:
    """Tell a parent, once, how its sub-agent ended and what it spent. `read_state` gives the child's."""
    if child.id not in parent.children.running:
        return []
    state = read_state()
    ended = _report_damage(child) if isinstance(state, DamagedJournal) else report(state, stopped)
    return [ended.model_copy(update={"estimated": child.estimated})]


def _report_damage(child: TaskRow) -> ev.ChildEnded:
    text = f"The sub-agent did not finish: its journal (task {child.id}) is damaged. It may have done a part."
    return ev.ChildEnded(
        child_id=child.id,
        result=Result(text=text, is_error=True),
        steps=child.steps,
        tokens=child.tokens,
        nano_usd=child.nano_usd,
        seconds=0,
    )
