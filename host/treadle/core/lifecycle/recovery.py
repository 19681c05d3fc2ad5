"""What happens to a task whose run ended in mid-step: by a crash, a shutdown, a cancel or a takeover.

A model call that was in flight is charged at its worst case, which settles its reservation. A write that was in flight
becomes one of unknown outcome when `RunCut` is folded, and the task then stops for a person rather than repeat it.
The store appends the events that these functions return: see `store/queue/task_queue.py`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from treadle.core import events as ev
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.lifecycle.stopping import cancelled, escalation
from treadle.core.model import Failure
from treadle.core.state import State, apply

Cause = Literal["crash", "shutdown"]


@dataclass(frozen=True, slots=True)
class DamagedJournal:
    """Stands for the state of a task whose events cannot be read or folded."""

    why: str


def cut_run(state: State, cause: Cause, elapsed: float | None = None) -> list[ev.Event]:
    """End a run that reached no stop of its own. The task goes back to the queue, unless it was being cancelled.

    `elapsed` is the running time since its last event, which only a runner that outlived the cut can know.
    It may change `state`, so pass one that was folded for this.
    """
    if not state.outcome.cancelling:
        return [ev.RunCut(why=cause, elapsed=elapsed), *settle_reservation_after_crash(state)]
    events = [ev.RunCut(why="cancel", elapsed=elapsed), *settle_reservation_after_crash(state)]
    for event in events:
        apply(state, event)  # So that the stop names the writes that were cut off.
    return [*events, cancelled(state)]


def take_over(state: State) -> list[ev.Event]:
    """End the run of a process that has gone silent. The new run, which starts at once, sees to any cancel."""
    return [ev.RunCut(why="crash"), *settle_reservation_after_crash(state)]


def settle_reservation_after_crash(state: State) -> list[ev.Event]:
    """Charge the model call that a cut run left open at all that was reserved: the provider may have billed it."""
    if not state.model_calls.in_flight:
        return []
    failure = Failure(kind="transient", message="the call was lost when its run was cut", billed=True)
    return [ev.ModelFailed(failure=failure, charge=ev.at_reservation(state.model_calls.in_flight))]


def stops_with_its_process(task: TaskRow, has_waiting_child: bool) -> bool:
    """Whether a foreground task is interrupted when its process goes, so that no daemon takes it up unasked.

    Runs are cut, and children are seen to, before this is asked. So a child that still waits does so for an
    approval. It stays as it is, and so does its parent, which goes on when the child does.
    """
    return task.status == "queued" and not (task.hold == "delegate" and has_waiting_child)


def interrupt_foreground(state: State, cause: Cause) -> ev.Stopped:
    """The stop of a foreground task whose process has gone. `treadle resume` goes on from it."""
    in_doubt = cause == "crash" and (state.writes.cut_off or state.children.in_doubt)
    return escalation(state, "outcome_unknown" if in_doubt else "interrupted")


def fail_damaged(task: TaskRow, damage: DamagedJournal) -> list[ev.Event]:
    """Fail a task that cannot go on. Any reservation stays open, which errs on the side of the cap."""
    return [] if task.has_ended else [ev.Stopped(status="failed", reason=damage.why)]
