"""The fold of the end of a `wait`. It has no event of its own: it ends when the task next runs, or stops."""

from __future__ import annotations

from treadle.core.state.task_state import State


def run_started(state: State, at: float) -> None:
    """A sleeping task runs only when its time is up, or a message has come."""
    if state.parking.sleep:
        _count(state, state.parking.wake(at, "message" if state.has_news else "time").seconds)


def stopped(state: State, at: float) -> None:
    """A resume does not go back to sleep."""
    if state.parking.sleep:
        _count(state, state.parking.wake(at, "stop").seconds)


def _count(state: State, seconds: float) -> None:
    state.spending.count_waiting(seconds, as_running_time=state.task.foreground)
    state.streaks.forget_rounds()  # Looking again after a wait is not going in circles.
