"""A task's budget, and what it has used of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from treadle.core import events as ev
from treadle.core.budget.limits import Budget, Tally


@dataclass(slots=True)
class Spending:
    budget: Budget
    spent: Tally = field(default_factory=Tally)
    last_event_at: float = 0.0  # for journals of the first release, whose events have no `elapsed`

    @property
    def left(self) -> Tally:
        return self.spent.left_of(self.budget)

    def start_run(self, at: float) -> None:
        """Running time is counted from here, and not from the last run's end."""
        self.last_event_at = at

    def count_time(self, event: ev.Event, running: bool) -> float:
        """Count the time that led up to one of a run's own events, and return it."""
        elapsed = max(0.0, event.at - self.last_event_at) if event.elapsed is None else event.elapsed
        self.last_event_at = event.at
        # What comes just before these two is waiting for room under a cap, which is free.
        if running and event.type not in ("model_called", "held"):
            self.spent.seconds += elapsed
        return elapsed

    def count_waiting(self, seconds: float, as_running_time: bool) -> None:
        """Add what a `wait` lasted."""
        self.spent.wait_seconds += seconds
        if as_running_time:
            self.spent.seconds += seconds

    def charge(self, charge: ev.Charge) -> None:
        """Add what one of the task's own model calls cost."""
        self.spent.steps += charge.steps
        self.spent.tokens += charge.usage.total
        self.spent.nano_usd += charge.nano_usd

    def charge_for_child(self, ended: ev.ChildEnded) -> None:
        """Add all that a child used, once it has ended."""
        self.spent.steps += ended.steps
        self.spent.tokens += ended.tokens
        self.spent.nano_usd += ended.nano_usd
        self.spent.seconds += ended.seconds
        self.spent.wait_seconds += ended.wait_seconds

    def change_budget(self, budget: Budget) -> None:
        """The limits are totals for the task's life, so what is spent still counts."""
        self.budget = budget
