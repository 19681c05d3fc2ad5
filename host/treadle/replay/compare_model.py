"""Asking another model. It costs money, so it is a task like any other, except that its tools are a recording."""

from __future__ import annotations

import secrets
from functools import partial

from treadle.config.folder import Config
from treadle.core import clock
from treadle.core import events as ev
from treadle.core.budget.limits import Budget
from treadle.core.gates.rules import Gates, Verdict
from treadle.core.model import Model
from treadle.core.own_tools import ACTED_ON_BY_LOOP
from treadle.core.policy import Policy
from treadle.core.state import State
from treadle.core.tools import Answer, Outcome
from treadle.core.values import Call, Json, ToolSpec
from treadle.errors import Busy, TreadleError
from treadle.replay.rerun import Report
from treadle.replay.script import Script, acted_on
from treadle.replay.transcript import Recording
from treadle.replay.unattended import see_through
from treadle.runtime.runner import Runner
from treadle.runtime.world import RealWorld, WorldServices
from treadle.service.tasks import Tasks
from treadle.store.engine.database import Tx
from treadle.store.journal.appending import append
from treadle.store.journal.reading import task_row
from treadle.store.journal.stored_journal import StoredJournal
from treadle.store.queue import task_queue

# No call leaves the process, and each result was gated and clipped when it was recorded.
PASS_THROUGH = Policy(gates=(Gates(allow=("*",)),), clip_tokens=10**6, patience_seconds=120)


async def compare_with_model(
    services: WorldServices,
    tasks: Tasks,
    runner: Runner,
    owner_id: str,
    report: Report,
    model: str,
    usd: float | None,
    any_answer: bool,
) -> None:
    """Adds the outcome to the report of a replay that did not diverge. The host must run nothing else."""
    script = Script(report.recording, any_answer)
    if script.over:
        raise TreadleError("The recorded model never replied, so there is nothing to compare with.")
    services.models.info(model)
    created = _task(services.config.now, report.recording, script, model, usd)
    runner.world_of = partial(ScriptedWorld, report.recording, script, services)
    runner.observers.append(partial(_compare_reply, script))
    await services.store.write(task_queue.submit, created, None, 0, owner_id)
    task, obstacle = await see_through(tasks, created.id)
    while task["status"] == "done" and script.due and not script.over:
        await services.store.write(_follow_up, created.id, _take_due(script), owner_id)
        task, obstacle = await see_through(tasks, created.id)
    if not script.over:
        raise _stopped_early(model, task, obstacle, script.steps)
    report.asked, report.steps, report.divergence = task, script.steps, script.divergence


def _compare_reply(script: Script, state: State, event: ev.Event) -> None:
    """Set each step of the new model against the script. A checkpoint or a summary is not a step."""
    is_a_step = not state.outcome.due_stop and state.conversation.summary is None
    if isinstance(event, ev.ModelReplied) and acted_on(event.reply) and is_a_step:
        script.compare(event.reply)


def _stopped_early(model: str, task: Json, obstacle: Json | None, steps: int) -> Busy:
    why = "the daily cap has no room" if obstacle else task["reason"] or task["status"]
    remedy = " Raise --max-usd." if why == "usd" else ""
    return Busy(f"{model} stopped ({why}) after matching {steps} steps, as task {task['id']}.{remedy}")


class ScriptedWorld(RealWorld):
    def __init__(self, recording: Recording, script: Script, services: WorldServices, journal: StoredJournal) -> None:
        super().__init__(services, journal)
        self._recording, self._script = recording, script

    def policy(self) -> Policy:
        if self._script.over and self._journal.state.outcome.answer is None:
            raise TreadleError("the replay diverged" if self._script.divergence else "the recording ends here")
        return PASS_THROUGH

    def model(self, name: str) -> Model:
        # No tool runs, so the recorded workspace need not be on this machine.
        return self._services.models.get(name, self._journal.state.model_calls.formats.get(name))

    async def prepare(self) -> ev.TaskPrepared:
        recorded = self._recording.end.prepared
        assert recorded and self._task.model
        for shown in self._script.first_attachments:
            await self._journal.record(shown.model_copy(update={"at": clock.now()}))
        return ev.TaskPrepared(
            model=self._services.models.info(self._task.model),
            system=recorded.system,
            briefing=recorded.briefing,
            effort=recorded.effort,
            tools=tuple(map(_inert, recorded.tools)),
            deferred=recorded.deferred,
            warnings=(
                f"A replay of task {self._recording.task.id}: no tool ran, and each result is the recorded one.",
            ),
        )

    async def sandbox_is_gone(self) -> bool:
        return False  # The recorded results tell of a sandbox that was never here.

    async def screen(self, call: Call) -> list[Verdict]:
        return []

    async def call(self, tool: ToolSpec, call: Call, answer: Answer | None) -> Outcome:
        for event in _take_due(self._script):
            await self._journal.record(event)
        return self._script.results[call.id].model_copy(update={"delivered": None})  # The recorded task has the file.


def _inert(tool: ToolSpec) -> ToolSpec:
    """With a remote name, `delegate`, `wait` and their like are plain tools, which only give the recorded result."""
    return tool.model_copy(update={"remote_name": "recorded"}) if tool.name in ACTED_ON_BY_LOOP else tool


def _task(config: Config, recording: Recording, script: Script, model: str, usd: float | None) -> ev.TaskCreated:
    recorded = recording.task
    agent = recorded.agent if recorded.agent in config.agents else "default"
    limits = config.agent(agent).budget.model_dump(exclude={"daily_usd"})
    limits["steps"] += sum(len(turn.calls) + 1 for turn in script.turns)  # It may make each call by itself.
    return ev.TaskCreated(
        id=secrets.token_hex(8),
        prompt="\n\n".join(filter(None, (recorded.prompt, _take_due_messages(script)))),
        workspace=recorded.workspace,
        budget=Budget(**limits | ({} if usd is None else {"usd": usd})),
        agent=agent,
        model=model,
        trigger=f"replay:{recorded.id[:16]}",
        foreground=True,
    )


def _follow_up(tx: Tx, task_id: str, events: list[ev.Event], owner: str) -> None:
    """Not by `resume`, which refuses a replay's task: in any other process it would get real tools."""
    append(tx, task_row(tx, task_id), *events, pinned=owner)


def _take_due(script: Script) -> list[ev.Event]:
    """What the model is to be told next: the words as one message, and then any attachments."""
    shown = [each.model_copy(update={"at": clock.now()}) for each in script.due if not isinstance(each, str)]
    return [ev.Resumed(message=_take_due_messages(script) or None), *shown] if script.due else []


def _take_due_messages(script: Script) -> str:
    message, script.due = "\n\n".join(each for each in script.due if isinstance(each, str)), []
    return message
