"""One run of the operator's `sync` command, and the merge of whatever it fetched."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Literal

from treadle.config.live import LiveConfig
from treadle.core import events as ev
from treadle.core.clip import head_and_tail, one_line
from treadle.core.state import State
from treadle.core.untrusted import marked
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.runtime import clones, merging
from treadle.runtime.commands import TRY_AGAIN, run_in_workspace, task_for_command, trouble, was_cut_off
from treadle.runtime.effective_config import EffectiveConfig
from treadle.runtime.long_text import redact_long
from treadle.store.engine.database import Store

MAX_REPORT_BYTES = 24_000
Occasion = Literal["start", "message", "answer"]


async def sync(
    config: LiveConfig,
    places: Places,
    store: Store,
    state: State,
    effective: EffectiveConfig,
    stop_processes: Callable[[], Awaitable[None]],
) -> ev.Synced:
    """`stop_processes` is called before the workspace is touched, and must leave nothing of the task's running."""
    task = state.task
    try:
        await clones.ensure(task)
        await merging.note_what_was_pushed(task)
        view = await task_for_command(store, task) | {"occasion": _occasion(state)}
        if task.clone_of:
            view["repository"] = str(clones.repository(task))
        done = await run_in_workspace(places, effective.agent, "sync", view)
        if why := trouble(done):
            said = one_line(config.redact(done.errors).strip()[-300:], 300)
            try_again = done.exit_code == TRY_AGAIN or was_cut_off(done)
            return ev.Synced(error=f"{said} ({why})".strip(), try_again=try_again)
        merged = await merging.take_upstream(state, effective.scope.confinement, stop_processes)
    except TreadleError as error:
        return ev.Synced(error=config.redact(str(error)))
    report = head_and_tail(await redact_long(config.redact, done.output.strip()), MAX_REPORT_BYTES)
    return ev.Synced(
        report=report and marked(report),
        commits=merged.commits and marked(config.redact(merged.commits)),
        conflicts=merged.conflicts,
        protected=merged.protected,
    )


def _occasion(state: State) -> Occasion:
    if state.prepared is None:
        return "start"
    return "answer" if state.outcome.answer and not state.conversation.notes else "message"
