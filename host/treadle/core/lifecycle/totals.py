"""A resume gives new totals for a task's whole life. One below what it has spent is a mistake, and is refused."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from treadle.core.budget.price import usd
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.state import State
from treadle.core.values import Json


@dataclass(frozen=True, slots=True)
class BelowSpent:
    limit: str
    total: float
    spent: float

    def explain(self, task: TaskRow) -> str:
        """The cause and the remedy."""
        return (
            f"Task {task.id} has already used {self._amount(self.spent)}, which is more than the new total of"
            f" {self._amount(self.total)}. A total counts what is already spent, so give a larger one."
        )

    def _amount(self, figure: float) -> str:
        digits = f"{figure:,.{9 if self.limit == 'usd' else 1}f}".rstrip("0").rstrip(".")
        return f"${digits}" if self.limit == "usd" else f"{digits} {self.limit}"


def below_spent(task: TaskRow, totals: Json, read_state: Callable[[], State]) -> BelowSpent | None:
    """The first such total, if any. Only the journal knows the running time."""
    spent: dict[str, Callable[[], float]] = {
        "usd": lambda: usd(task.nano_usd),
        "steps": lambda: task.steps,
        "tokens": lambda: task.tokens,
        "seconds": lambda: read_state().spending.spent.seconds,
    }
    for limit, used in spent.items():
        if limit in totals and totals[limit] < (figure := used()):
            return BelowSpent(limit, totals[limit], figure)
    return None
