"""A World made of a recording. It reaches no model, server or command, and writes nothing."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from pathlib import PurePath
from typing import Literal

from treadle.core import events as ev
from treadle.core import words
from treadle.core.budget.model_call import COUNT_MARGIN, COUNT_MARGIN_TOKENS
from treadle.core.gates.rules import Verdict
from treadle.core.model import Failure, ModelInfo, Reply, Request
from treadle.core.policy import Policy, Verify
from treadle.core.tools import Answer, Outcome, Preview
from treadle.core.values import Call, Json, ToolSpec, UserMessage
from treadle.replay import recorded_wording
from treadle.replay.playback import UNANSWERED, Playback
from treadle.replay.transcript import Entry, Recording
from treadle.runtime.world import resolve

CLIPPABLE = (ev.ToolFinished, ev.Checked, ev.CommandFinished)


class RecordedWorld:
    draining = False

    def __init__(self, recording: Recording, playback: Playback) -> None:
        self._playback, self._state = playback, playback.state
        events = (entry.event for entry in recording.entries)
        self._paths = {e.clipped.id: e.clipped.path for e in events if isinstance(e, CLIPPABLE) and e.clipped}

    def missing_config(self) -> str | None:
        return None

    def policy(self) -> Policy:
        return self._state.policy or Policy()

    def model(self, name: str) -> RecordedModel:
        prepared = self._state.prepared
        assert prepared
        known = filter(None, (*self.policy().models, prepared.model, prepared.judge))
        return RecordedModel(next(info for info in known if info.name == name), self._playback)

    def resolve(self, path: str) -> PurePath:
        return resolve(self._state.task.workspace, path)

    def show(self, kind: Literal["text", "progress"], text: str) -> None:
        pass

    async def prepare(self) -> ev.TaskPrepared:
        return self._playback.expect((ev.TaskPrepared,), "the task is prepared")

    async def command(self, name: ev.CommandName) -> ev.CommandFinished:
        return self._playback.expect((ev.CommandFinished,), f"the {name} command runs")

    async def sync(self) -> ev.Synced:
        return self._playback.expect((ev.Synced,), "the sync command runs")

    async def check_arguments(self, tool: ToolSpec, call: Call) -> str | None:
        """As recorded, since whether a slow check ends in time depends on the machine."""
        event = self._playback.next_event_about(call.id)
        return event.result.text if isinstance(event, ev.ToolFinished) and event.source == "loop" else None

    async def check_answer(self, schema: Json, answer: str) -> ev.Checked:
        return self._playback.expect((ev.Checked,), "the answer is checked against its schema")

    async def screen(self, call: Call) -> list[Verdict]:
        match self._playback.next_event_about(call.id):
            case ev.ToolFinished(source="hook") as denied:
                return [Verdict("deny", recorded_wording.hook_denial(denied))]
            case ev.ToolFinished(source="preview"):  # Something asked, and if no rule does, it was a hook.
                return [Verdict("ask", "")]
            case ev.ApprovalRequested(input=None) as request:
                return [Verdict("ask", question) for question in _hooks_questions(request)]
        return []

    async def preview(self, call: Call) -> Preview:
        match self._playback.next_event_about(call.id):
            case ev.ToolFinished(source="preview", result=result):
                return Preview("", fault=result.text)
            case ev.ApprovalRequested(input=None, preview=text, basis=basis):
                return Preview(text, basis)
        return Preview("")

    async def call(self, tool: ToolSpec, call: Call, answer: Answer | None) -> Outcome:
        entry = self._playback.answer_to(call)
        return await self._outcome(entry, tool, call, answer) if entry else UNANSWERED

    async def _outcome(self, entry: Entry, tool: ToolSpec, call: Call, answer: Answer | None) -> Outcome:
        return (
            entry.event.input if isinstance(entry.event, ev.ApprovalRequested) and entry.event.input else entry.result
        )

    async def bring_attachments(self) -> None:
        """What the model was shown is on record, and is imposed on the replay."""

    async def sandbox_is_gone(self) -> bool:
        """A loss that is on record is imposed on the replay."""
        return False

    async def stop_jobs(self) -> None:
        pass

    async def keep(self, output_id: str, text: str) -> ev.Clipped:
        self._playback.unclipped[output_id], data = text, text.encode()
        path = self._paths.get(output_id, "(nowhere: this is a replay)")
        return ev.Clipped(id=output_id, size=len(data), path=path, digest=hashlib.sha256(data).hexdigest())

    async def inspect(self, verify: Verify) -> ev.Checked:
        return self._playback.expect((ev.Checked,), "the verifier runs")


def _hooks_questions(request: ev.ApprovalRequested) -> list[str]:
    if request.concerns is None:
        return recorded_wording.hook_questions(request)
    return [concern.text for concern in request.concerns if concern.kind == "hook"]


class RecordedModel:
    def __init__(self, info: ModelInfo, playback: Playback) -> None:
        self.info, self._playback = info, playback

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply | Failure:
        kinds: tuple[type[ev.ModelReplied | ev.ModelFailed], ...] = (ev.ModelReplied, ev.ModelFailed)
        event = self._playback.expect(kinds, "the model replies")
        return event.reply if isinstance(event, ev.ModelReplied) else event.failure

    async def count(self, request: Request) -> int | None:
        """Only a count that let a call through is on record. Any other changed nothing."""
        called = self._playback.upcoming().event
        if isinstance(called, ev.FellBack):
            return 0  # A count let the call through, and then the provider's breaker sent the task to another model.
        if isinstance(called, ev.ModelCalled) and called.counted and called.purpose in _purposes(request):
            return math.ceil((called.prompt_tokens - COUNT_MARGIN_TOKENS) / COUNT_MARGIN)
        return None

    def pause_seconds(self) -> float:
        """A pause that only held the task is imposed on the replay. One that made it fall back must be met again."""
        return 1.0 if isinstance(self._playback.upcoming().event, ev.FellBack) else 0.0


def _purposes(request: Request) -> tuple[ev.Purpose, ...]:
    last = request.messages[-1]
    if request.may_call:
        return ("step", "judge")
    return ("compaction",) if isinstance(last, UserMessage) and words.SUMMARISE in last.texts else ("checkpoint",)
