"""The recorded model, with today's tools. A transcript may be a stranger's, so nothing in it can permit a call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from treadle.config.live import LiveConfig
from treadle.core import events as ev
from treadle.core.clip import page_for, room_for_call
from treadle.core.gates.admission import gate
from treadle.core.gates.typed_text import is_job_input, is_job_output
from treadle.core.tools import Answer, Outcome
from treadle.core.values import Call, Result, ToolSpec
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.replay.playback import Playback, Rules
from treadle.replay.recorded import RecordedWorld
from treadle.replay.rerun import Report, rerun
from treadle.replay.transcript import Entry, Recording
from treadle.runtime import hooks
from treadle.runtime.effective_config import effective_config_of
from treadle.runtime.world import resolve
from treadle.tools.supervisor import Supervisor


async def rerun_live(
    config: LiveConfig,
    places: Places,
    supervisor: Supervisor,
    recording: Recording,
    rules: Rules | None,
    workspace: str | None,
    allow: Sequence[str],
) -> Report:
    workspace = str(Path(workspace or recording.task.workspace).resolve())
    if not Path(workspace).is_dir():
        raise TreadleError(f"The workspace {workspace} is not a folder. Name one with --workspace.")
    today = {"workspace": workspace, "allow": tuple(allow), "attachments": recording.end.task.attachments}
    tools = LiveTools(config, places, supervisor, recording.task.model_copy(update=today))
    catalog = await supervisor.catalog(tools.effective.scope)
    tools.offered = {tool.name: tool for tool in catalog.tools}
    report = await rerun(recording, rules, partial(LiveWorld, tools))
    report.notes += [
        f"Called live, in {workspace}: {_tally(tools.called) or 'nothing'}.",
        *([f"Kept their recorded results (see --allow): {_tally(tools.kept)}."] if tools.kept else []),
        *catalog.warnings,
    ]
    return report


class LiveTools:
    def __init__(self, config: LiveConfig, places: Places, supervisor: Supervisor, task: ev.TaskCreated) -> None:
        self._config, self._places, self._supervisor, self._task = config, places, supervisor, task
        self.effective = effective_config_of(config.now, places, task)
        self.offered: dict[str, ToolSpec] = {}
        self.called: Counter[str] = Counter()
        self.kept: Counter[str] = Counter()

    async def call(self, call: Call, page_bytes: int) -> Outcome | None:
        """None if the call may not be made."""
        tool = self.offered.get(call.name)
        if tool is None:
            return Result(text=f"No server offers {call.name} today.", is_error=True)
        if _concerns_a_job(tool, call) or not await self._permitted(tool, call):
            self.kept[call.name] += 1
            return None
        self.called[call.name] += 1
        outcome = await self._supervisor.call(
            self.effective.scope, tool, call.arguments, on_progress=lambda text: None, page_bytes=page_bytes
        )
        if isinstance(outcome, Result):
            return await hooks.after(self._config, self._places, self.effective, self._task, call, outcome)
        return outcome

    async def _permitted(self, tool: ToolSpec, call: Call) -> bool:
        """Nobody is asked in a replay, and an approval on record was for that one time."""
        return (
            (tool.read_only or any(fnmatchcase(tool.name, glob) for glob in self._task.allow))
            and gate(self.effective.policy, tool, call.arguments, partial(resolve, self._task.workspace)).decision
            == "allow"
            and not await hooks.before(self._config, self._places, self.effective, self._task, call)
        )


class LiveWorld(RecordedWorld):
    def __init__(self, tools: LiveTools, recording: Recording, playback: Playback) -> None:
        super().__init__(recording, playback)
        self._tools = tools

    async def _outcome(self, entry: Entry, tool: ToolSpec, call: Call, answer: Answer | None) -> Outcome:
        # The loop's own tools read the recorded task's files, and a server's question was put to a person.
        replayable = tool.server and not answer and isinstance(entry.event, ev.ToolFinished)
        outcome = await self._tools.call(call, self._page_bytes(call)) if replayable else None
        if isinstance(outcome, Result):  # The sandbox is another, which is no difference in what the tool said.
            return outcome.model_copy(update={"sandbox": entry.result.sandbox})
        return outcome or await super()._outcome(entry, tool, call, answer)

    def _page_bytes(self, call: Call) -> int:
        """As in a real run, or a file that has not changed would give another page."""
        assert self._state.prepared
        window = self._state.prepared.model.context_window
        return page_for(room_for_call(self.policy(), call.name, self._state.conversation.calls, window))


def _concerns_a_job(tool: ToolSpec, call: Call) -> bool:
    """A job's id, and what it has printed by a given moment, differ each time."""
    starts_one = tool.remote_name == "run" and call.arguments.get("background") is True
    return starts_one or is_job_input(tool) or is_job_output(tool)


def _tally(calls: Counter[str]) -> str:
    return ", ".join(f"{name} ×{count}" for name, count in sorted(calls.items()))
