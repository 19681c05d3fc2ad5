"""When the operator's `sync` command runs: at the start, after each message or event, and before an answer is checked.

It only fetches, so it needs no intent, and one that a crash cut short is run again.
"""

from __future__ import annotations

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.clip import one_line
from treadle.core.lifecycle.stopping import forced_stop
from treadle.core.ports import Journal, World
from treadle.core.state import State


def sync_is_due(state: State, before_checks: bool = False) -> bool:
    """It may change the workspace, so it waits for the task's jobs to end."""
    if not (state.policy and "sync" in state.policy.commands) or state.sandbox.running:
        return False
    if state.syncs.as_of is None:
        return True
    messages, answers = state.syncs.as_of
    return messages != state.messages.received or (before_checks and answers != state.commands.answers)


async def sync(journal: Journal, world: World) -> None:
    """Bring in what others have pushed."""
    synced = await world.sync()
    await journal.record(synced)
    if synced.error:
        await pause_before_retry(journal, "sync", synced.error)


async def pause_before_retry(journal: Journal, name: str, why: str) -> None:
    """After a command that did not succeed. If that has not made a stop due, it is to be tried again."""
    state = journal.state
    if not forced_stop(state):
        reason = f"the {name} command will be tried again: {one_line(why[-300:], 300)}"
        await journal.decide(ev.Held(kind="other", reason=reason, until=clock.now() + state.commands.retry_seconds))
