"""What a thread's event adds to its task's budget, and keeping a long thread's history within that."""

from __future__ import annotations

from treadle.core.budget.limits import Budget, Tally, message_bound, prefix_bound
from treadle.core.budget.price import nano, usd
from treadle.core.model import ModelInfo
from treadle.core.state import State

LEAST_STEPS = 4  # that an event's allowance should pay for, with nothing cached
LEAST_HISTORY_BYTES = 16_000  # A summary of less would save little.
LEAST_ROOM_BYTES = 2000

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


def history_is_too_dear(state: State, model: ModelInfo) -> bool:
    """Whether a new event's allowance would go on sending the thread's past, so that a summary should come first."""
    conversation = state.conversation
    if not (state.messages.unread_events and conversation.messages):
        return False
    if conversation.estimate(conversation.next_message()) * LEAST_STEPS <= _affordable_tokens(state, model):
        return False
    never_dropped = prefix_bound(conversation.prefix) + message_bound(conversation.messages[0])
    return conversation.known_bytes + conversation.new_bytes - never_dropped >= LEAST_HISTORY_BYTES


def affordable_room(state: State, model: ModelInfo) -> int:
    """Bytes for each part of a fresh conversation's opening, so that it does not use up the allowance in its turn."""
    return max(_affordable_tokens(state, model) // (2 * LEAST_STEPS), LEAST_ROOM_BYTES)


def _affordable_tokens(state: State, model: ModelInfo) -> int:
    """Of prompts, in all."""
    token_price = max(model.price.worst(2, 0) - model.price.worst(1, 0), 1)
    return min(state.left.tokens, state.left.nano_usd // token_price)
