"""Which call to ask of the model next: a step, a summary, or the closing checkpoint; and when to try again."""

from __future__ import annotations

import random
import time

from treadle.core import events as ev
from treadle.core.budget import Closing
from treadle.core.compaction import compact
from treadle.core.door import Errand, call_model
from treadle.core.model import Model
from treadle.core.ports import Journal, World
from treadle.core.state import LONGEST_RETRY_SECONDS, State
from treadle.core.stopping import escalation

STUCK_AFTER_REPEATS = 6
CROWDED = 0.9  # of the window, for the next prompt and its reply together
FULL = 0.95  # past this, even the request for a summary would not fit
CLOSING_NOTE_TOKENS = 400
MAX_GROWTH_TOKENS = 10_000
MAX_BACKOFF_SECONDS = 60
MAX_FIRST_CONNECTS = 3  # a provider that this task has never reached is more likely mistyped than down


async def ask(journal: Journal, world: World) -> None:
    state = journal.state
    assert state.prepared
    model = world.model(state.prepared.model.name)
    reason: str | None
    if state.streaks.repeats >= STUCK_AFTER_REPEATS:
        reason = "stuck"
    elif state.left.seconds <= 0:
        reason = "seconds"
    else:
        talk, window = state.talk, model.info.context_window
        estimate = talk.estimate(talk.next_message())  # Of the request to come, not the last one.
        if talk.messages and estimate > FULL * window:
            return await compact(journal, world)
        # A conversation of one round has nothing that a summary could drop.
        crowded = len(talk.messages) > 2 and estimate + _reply_room(state, model) > CROWDED * window
        purpose: ev.Purpose = "compaction" if crowded else "step"
        reason = await call_model(journal, world, _errand(state, model, purpose, keep_back=True))
        if reason and state.fresh:  # There is nothing to write a checkpoint about, so keep nothing back.
            reason = await call_model(journal, world, _errand(state, model, purpose))
    if reason and (state.fresh or await call_model(journal, world, _errand(state, model, "checkpoint", reason=reason))):
        await journal.decide(escalation(state, reason))
    return None


def _reply_room(state: State, model: Model) -> int:
    return min(state.budget.output_tokens, model.info.max_output_tokens, model.info.context_window // 4)


def _errand(
    state: State, model: Model, purpose: ev.Purpose, keep_back: bool = False, reason: str | None = None
) -> Errand:
    talk, window = state.talk, model.info.context_window
    message = talk.next_message(*state.instruction(purpose, reason))
    bound, room = talk.bound(message), max(window - talk.estimate(message), window // 25)
    wanted = min(_reply_room(state, model), room, window if purpose == "step" else window // 10)
    # The next round's results are guessed to be like this one's. If they are larger, the journal's checkpoint serves.
    last_round = bound - talk.known_tokens - talk.hidden_tokens if talk.known_tokens else 0
    closing = Closing(min(last_round, MAX_GROWTH_TOKENS) + CLOSING_NOTE_TOKENS, talk.cached_tokens)
    request = talk.request(message, wanted, purpose == "step")
    return Errand(purpose, model, request, bound, closing if keep_back else None, reason)


async def back_off(journal: Journal, world: World) -> None:
    """The one retry layer. The task waits in the queue, where it is visible, cancellable and free."""
    state = journal.state
    failure, streaks = state.failure, state.streaks
    assert failure
    pause = min(0.5 * 2.0 ** min(streaks.failures - 1, 10), MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
    event: ev.Event
    if (failure.retry_after or 0) > LONGEST_RETRY_SECONDS:
        why = f"the provider asks for a wait of {failure.retry_after:.0f} s; resume the task after that"
        event = ev.Stopped(status="failed", reason=f"{failure.message} ({why})")
    elif streaks.failing_seconds > world.policy().patience_seconds or (
        failure.kind == "unreachable" and _watched_first_call(state) and streaks.failures >= MAX_FIRST_CONNECTS
    ):
        event = ev.Stopped(status="failed", reason=f"{failure.message} (gave up after {streaks.failures} tries)")
    else:
        event = ev.Held(reason=f"provider: {failure.message}", until=time.time() + max(pause, failure.retry_after or 0))
    await journal.decide(event)


def _watched_first_call(state: State) -> bool:
    return state.task.foreground and not state.spent.steps
