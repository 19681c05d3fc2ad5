"""Which call to ask of the model next: a step, a summary, or the closing checkpoint."""

from __future__ import annotations

from dataclasses import replace

from treadle.core import events as ev
from treadle.core.budget.allowance import history_is_too_dear
from treadle.core.budget.model_call import call_model
from treadle.core.budget.planning import plan, plan_work
from treadle.core.lifecycle.stopping import escalation
from treadle.core.model import ModelInfo
from treadle.core.ports import Journal, World
from treadle.core.prompting.compaction import compact
from treadle.core.state.streaks import STUCK_AFTER_REPEATS

FULL = 0.95  # of the window; past this, even the request for a summary would not fit


async def ask(journal: Journal, world: World) -> None:
    """Make the next model call, or stop the task with a checkpoint if it is stuck or out of budget."""
    state, conversation = journal.state, journal.state.conversation
    assert state.prepared
    model = world.model(state.prepared.model.name).info
    if state.streaks.repeats >= STUCK_AFTER_REPEATS:
        await _stop_with_checkpoint(journal, world, model, "stuck")
    elif state.seconds_left <= 0:
        await _stop_with_checkpoint(journal, world, model, "seconds")
    elif conversation.messages and conversation.estimate(conversation.next_message()) > FULL * model.context_window:
        await compact(journal, world)
    else:
        await _work(journal, world, model)


async def _work(journal: Journal, world: World, model: ModelInfo) -> None:
    call = plan_work(journal.state, model)
    over = await call_model(journal, world, call)
    if over and history_is_too_dear(journal.state, model):  # Even to summarise it, so the journal does that.
        await compact(journal, world)
        return
    if (
        over and journal.state.progress.nothing_new
    ):  # There is nothing to write a checkpoint about, so keep nothing back.
        over = await call_model(journal, world, replace(call, closing=None))
    if over:
        await _stop_with_checkpoint(journal, world, model, over.limit)


async def _stop_with_checkpoint(journal: Journal, world: World, model: ModelInfo, reason: ev.CheckpointReason) -> None:
    """The model writes it, unless there is nothing to tell or that call does not fit: then the journal does."""
    state = journal.state
    if state.progress.nothing_new or await call_model(journal, world, plan(state, model, "checkpoint", reason)):
        await journal.decide(escalation(state, reason))
