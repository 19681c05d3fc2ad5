"""The loop. Starting, resuming and recovering a task are all `advance`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.lifecycle import threads
from treadle.core.lifecycle.stopping import forced_stop
from treadle.core.lifecycle.syncing import sync, sync_is_due
from treadle.core.lifecycle.tool_calls import run_calls
from treadle.core.ports import Journal, World
from treadle.core.prompting.asking import ask
from treadle.core.prompting.compaction import compact
from treadle.core.prompting.outages import back_off
from treadle.core.state import State
from treadle.core.verify.conclude import conclude, run_command
from treadle.errors import TreadleError, Unavailable

Step = Callable[[Journal, World], Awaitable[object]]


async def advance(journal: Journal, world: World) -> None:
    """Act until the task ends or parks."""
    while journal.state.status == "running":
        if stop := forced_stop(journal.state):
            await journal.decide(stop)
        elif journal.state.thread.between_turns:  # First, so that even a turn that fails at once uses up its event.
            await take_event(journal, world)
        elif world.draining:
            await journal.decide(ev.Held(kind="drain", reason=None, until=clock.now()))
        elif missing := world.missing_config():
            await journal.decide(ev.Held(kind="config", reason=missing, until=None))
        else:
            await _take_step(journal, world)


async def _take_step(journal: Journal, world: World) -> None:
    try:
        policy = world.policy()
        state, step = journal.state, next_step(journal.state)
        if policy is not state.policy and policy != state.policy:
            await journal.record(ev.PolicyNoted(policy=policy))
        elif news := await _news_for_the_model(state, world, step):
            await journal.record(news)
        else:
            await step(journal, world)
    except Unavailable:
        raise  # Nothing can be recorded; the task goes on from its journal later.
    except TreadleError as error:
        if not world.missing_config():  # Else it went during the step, and the next turn holds the task.
            await journal.decide(ev.Stopped(status="failed", reason=str(error)))


async def _news_for_the_model(state: State, world: World, step: Step) -> ev.Event | None:
    """What has changed around the task. A replay is given these as they were recorded."""
    if state.sandbox.holds_anything and step is not conclude and await world.sandbox_is_gone():
        return ev.SandboxLost(jobs=tuple(state.sandbox.running))
    return await world.bring_attachments() if state.prepared and state.task.attachments else None


def next_step(state: State) -> Step:
    """What to do next follows from the state alone, which is why resuming needs no code of its own."""
    if state.prepared is None:
        return prepare
    if state.model_calls.failure and state.seconds_left > 0:
        return back_off
    if state.conversation.pending or state.children.running:
        return run_calls
    if state.conversation.overflowed or state.conversation.summary is not None:
        return compact
    if state.outcome.answer is not None and not state.conversation.notes:
        return conclude
    return _towards_asking(state)


def _towards_asking(state: State) -> Step:
    """The model is asked once it has all the news: the thread's events, and then what others have pushed."""
    if threads.may_join(state):
        return take_event
    return sync if sync_is_due(state) else ask


async def take_event(journal: Journal, world: World) -> None:
    """Move the thread's next event into the conversation."""
    await journal.decide(threads.take(journal.state))


async def prepare(journal: Journal, world: World) -> None:
    """Run `sync` and `setup`, then fix the model, the system prompt and the tools for the task's life."""
    if sync_is_due(journal.state):
        await sync(journal, world)
    elif not await run_command(journal, world, "setup"):
        await journal.record(await world.prepare())
