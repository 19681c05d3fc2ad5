"""What a thread's event adds to its task's budget, whose limits are totals for the task's life."""

from __future__ import annotations

from treadle.core.budget.limits import Budget, Tally
from treadle.core.budget.price import nano, usd

# The most that each limit may be. A journal with a larger one could not be read back.
CEILINGS = {
    name: next(rule.le for rule in field.metadata if hasattr(rule, "le")) for name, field in Budget.model_fields.items()
}


def with_allowance(spent: Tally, kept: Budget | None, allowance: Budget) -> Budget:
    """Totals that leave the whole `allowance` to spend, and also whatever is left of `kept`."""
    left = spent.left_of(kept) if kept else Tally()
    totals = {"usd": usd(spent.nano_usd + max(left.nano_usd, 0) + nano(allowance.usd))}
    for name in Budget.model_fields.keys() - {"usd", "output_tokens"}:
        totals[name] = getattr(spent, name) + max(getattr(left, name), 0) + getattr(allowance, name)
    return allowance.model_copy(update={name: min(total, CEILINGS[name]) for name, total in totals.items()})
