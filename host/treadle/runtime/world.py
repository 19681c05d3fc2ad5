"""The loop's World, made of real models, MCP servers, files and commands."""

from __future__ import annotations

import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Literal, TypeVar

import anyio.to_thread

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.clip import page_for, room_for_call
from treadle.core.gates.admission import gate
from treadle.core.gates.delivery import DELIVER, READ
from treadle.core.gates.rules import Verdict
from treadle.core.gates.typed_text import is_job_input
from treadle.core.gates.validation import schema_refusal
from treadle.core.memory import note_of
from treadle.core.model import Model, ModelInfo
from treadle.core.own_tools import READ_OUTPUT, READ_SKILL, REMEMBER
from treadle.core.policy import Policy, Verify
from treadle.core.tools import Answer, Outcome, Preview
from treadle.core.values import Call, Json, Result, ToolSpec
from treadle.core.verify.schemas import answer_violations, violations
from treadle.errors import TreadleError
from treadle.models.registry import Models
from treadle.places import Places
from treadle.runtime import (
    clones,
    delivery,
    hooks,
    instructions,
    memory,
    previews,
    scratch_files,
    stand_ins,
    syncing,
    verifier,
)
from treadle.runtime.acceptance.named import FS_WRITERS, granting
from treadle.runtime.acceptance.review import Review, review
from treadle.runtime.acceptance.windows import WriteWindows
from treadle.runtime.acceptance.writers import may_write_files
from treadle.runtime.attachments import Attachments
from treadle.runtime.briefing import briefing
from treadle.runtime.builtin_servers import named_instructions
from treadle.runtime.commands import run_task_command
from treadle.runtime.effective_config import EffectiveConfig, effective_config_of
from treadle.runtime.fallbacks import Fallbacks, fallbacks_of
from treadle.runtime.feed import Feed
from treadle.runtime.long_text import redact_long
from treadle.runtime.missing_config import missing_config
from treadle.runtime.preparation import prepare
from treadle.runtime.sandboxes import Sandboxes
from treadle.runtime.schema_checks import check_apart
from treadle.store.engine.database import Store
from treadle.store.engine.retry import retry_while_unavailable
from treadle.store.journal.stored_journal import StoredJournal
from treadle.store.outputs.files import Outputs
from treadle.tools.supervisor import Supervisor
from treadle_servers import guard

log = logging.getLogger(__name__)

T = TypeVar("T")

SEARCHES = (READ_OUTPUT.name, "fs__search", "fs__list")  # Each may keep a worker process busy.
SEARCHES_AT_ONCE = 4  # for one task


@dataclass(frozen=True, kw_only=True)
class WorldServices:
    """What `RealWorld` reaches the outside through. A process has one, which the worlds of all its runs share."""

    config: LiveConfig
    places: Places
    store: Store
    outputs: Outputs
    models: Models
    supervisor: Supervisor
    sandboxes: Sandboxes
    feed: Feed
    draining: anyio.Event
    windows: WriteWindows


class RealWorld:
    """One for each run of a task. `treadle.core.ports.World` says what each method must do."""

    def __init__(self, services: WorldServices, journal: StoredJournal) -> None:
        self._services, self._journal = services, journal
        self._redact = services.config.redact
        self._searches = anyio.Semaphore(SEARCHES_AT_ONCE)
        self._attachments = Attachments(services.places, services.store, self._redact, journal.patience_seconds)
        self._config = services.config.now  # the latest that had all that the task needs
        # Several calls in each step ask for these, so they are worked out only when the config or the models change.
        self._effective_now: EffectiveConfig | None = None
        self._window_opened_under: EffectiveConfig | None = None
        self._found_complete: tuple[object, object] = (None, None)  # a config, and what the task was prepared with

    @property
    def _task(self) -> ev.TaskCreated:
        return self._journal.state.task

    @property
    def draining(self) -> bool:
        return self._services.draining.is_set()

    @property
    def _effective(self) -> EffectiveConfig:
        if self._config is not self._services.config.now and not self.missing_config():
            self._config, self._effective_now = self._services.config.now, None
        if self._effective_now is None:
            self._effective_now = effective_config_of(self._config, self._services.places, self._task)
        return self._effective_now

    def missing_config(self) -> str | None:
        config, state = self._services.config.now, self._journal.state
        if self._found_complete[0] is config and self._found_complete[1] is state.prepared:
            return None
        missing = missing_config(config, self._services.models, state)
        if missing is None and not state.task.workspace_chosen:  # That can become a link at any time.
            self._found_complete = (config, state.prepared)
        return missing

    def policy(self) -> Policy:
        if self._journal.state.policy and self.missing_config():
            return self._journal.state.policy
        effective, prepared = self._effective, self._journal.state.prepared
        policy = effective.policy
        changed: tuple[ModelInfo, ...] = ()
        for info in (prepared.model, prepared.judge) if prepared else ():
            if info and (now := self._services.models.info(info.name)) is not info and now != info:
                changed += (now,)
        fallback = self.fallbacks().usable if effective.agent.fallback else ()
        return policy.model_copy(update={"models": changed, "fallback": fallback}) if changed or fallback else policy

    def fallbacks(self) -> Fallbacks:
        if self._task.is_trial:  # One model's pass rate must not count another's work.
            return Fallbacks()
        agent = self._effective.agent
        return fallbacks_of(self._services.models, self._task.model or agent.model, agent.fallback)

    def model(self, name: str) -> Model:
        self._need_workspace()  # It may have gone, or this node may lack it: then no step is worth paying for.
        return self._services.models.get(name, self._journal.state.model_calls.formats.get(name))

    def _need_workspace(self) -> None:
        workspace = self._task.workspace
        if not os.access(f"{workspace}/", os.F_OK):  # Only a folder passes, as with `isdir`, which costs more.
            raise TreadleError(f"The workspace {workspace} is not a folder. Create it, then resume the task.")

    def resolve(self, path: str) -> PurePath:
        return resolve(self._task.workspace, path)

    def show(self, kind: Literal["text", "progress"], text: str) -> None:
        self._services.feed.tell(self._task.id, {"type": f"live_{kind}", "after": self._journal.seq, "text": text})

    async def prepare(self) -> ev.TaskPrepared:
        await clones.ensure(self._task)
        self._need_workspace()
        services = self._services
        await anyio.to_thread.run_sync(guard.tidy, Path(self._task.workspace))
        prepared = await prepare(
            self._task, self._effective, services.models, services.supervisor, services.places, await self._review()
        )
        of_config = (*self.fallbacks().warnings, *_unknown_delegates(self._effective.agent, self._config))
        own_shell = "shell" not in self._config.servers.entries
        update = {
            "system": self._redact(prepared.system),
            "briefing": briefing(self._task, prepared, self._effective, self._redact, own_shell),
            "warnings": (*prepared.warnings, *of_config),
        }
        prepared = prepared.model_copy(update=update)
        if not self._effective.agent.memory:
            return prepared
        with_notes = partial(memory.with_notes, services.store, self._task.agent, prepared, self._redact)
        return await self._patiently(with_notes)

    async def _review(self) -> Review:
        task, services = self._task, self._services
        return await self._patiently(partial(review, services.windows, services.store, task.workspace, task.clone_of))

    async def _about_to_write(self) -> None:
        """From here on, a change to an instruction file within the task's reach may be its doing."""
        effective, windows = self._effective, self._services.windows
        if effective is self._window_opened_under and windows.is_open(self._task.id):
            return
        exempt = named_instructions(effective.policy.gates, ("shell__run",), self._task.workspace)
        confinement = replace(effective.scope.confinement, unprotected=exempt)
        await self._patiently(partial(windows.open, self._task.id, confinement))
        self._window_opened_under = effective

    def _may_write_files(self, tool: ToolSpec) -> bool:
        return may_write_files(tool, self._config.servers.entries)

    def _granting(self, tool: ToolSpec, call: Call) -> AbstractAsyncContextManager[None]:
        if not self._may_write_files(tool) or tool.server == "shell":
            return nullcontext()
        tools = FS_WRITERS if tool.name in FS_WRITERS else (tool.name,)
        named = named_instructions(self._effective.policy.gates, tools, self._task.workspace)
        if not named:
            return nullcontext()
        return granting(self._services.store, self._task.workspace, named, call, self._review)

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await retry_while_unavailable(attempt, self._journal.patience_seconds)

    async def command(self, name: ev.CommandName) -> ev.CommandFinished:
        if name == "finish":  # It may run what the model wrote. Before `setup`, the model has written nothing.
            await self._about_to_write()
        await self._journal.confirm()
        services = self._services
        return await run_task_command(
            services.config, services.places, services.store, self._journal.state, self._effective, name
        )

    async def sync(self) -> ev.Synced:
        await self._journal.confirm()
        services, state = self._services, self._journal.state
        return await syncing.sync(
            services.config, services.places, services.store, state, self._effective, self.stop_jobs
        )

    async def check_arguments(self, tool: ToolSpec, call: Call) -> str | None:
        return schema_refusal(call, await check_apart(violations, tool.parameters, call.arguments))

    async def check_answer(self, schema: Json, answer: str) -> ev.Checked:
        found = [
            await check_apart(answer_violations, each, answer) for each in verifier.schemas_for(self._task, schema)
        ]
        faults = "\n".join(dict.fromkeys(filter(None, found)))
        return ev.Checked(check="schema", passed=not faults, detail=faults)

    async def screen(self, call: Call) -> list[Verdict]:
        if self._may_write_files(
            self._journal.state.tools[call.name]
        ):  # Before its intent, so a crash here loses no write.
            await self._about_to_write()
        await self._journal.confirm()
        services, job = self._services, hooks.job_call(self._journal.state, call)
        before = partial(hooks.before, services.config, services.places, self._effective, self._task)
        if call.name == DELIVER.name:  # The hooks on reads see it as a read.
            return [*await before(call), *await before(call.model_copy(update={"name": READ.name}))]
        return await before(call, job)

    async def preview(self, call: Call) -> Preview:
        shown = await self._preview(call)
        fault = shown.fault or await self._stand_in_refusal(call)
        fault = self._redact(fault) if fault and self._may_tell_of_file(call) else None
        return replace(shown, text=await redact_long(self._redact, shown.text), fault=fault)

    async def _preview(self, call: Call) -> Preview:
        state = self._journal.state
        if call.name == DELIVER.name:
            return await delivery.preview(self._to_deliver(call))
        job = state.sandbox.jobs.get(call.arguments["id"]) if is_job_input(state.tools[call.name]) else None
        return previews.of_typing(call, job) if job else await previews.preview(call, self._effective.scope.confinement)

    def _to_deliver(self, call: Call) -> delivery.Source:
        confinement, secrets = self._effective.scope.confinement, self._services.config.now.secrets
        return delivery.Source(confinement, call.arguments["path"], secrets)

    async def _stand_in_refusal(self, call: Call) -> str | None:
        return await stand_ins.refusal(self._journal.state, call, self._effective.scope.confinement, self._redact)

    def _may_tell_of_file(self, call: Call) -> bool:
        """Why a change cannot be made says something of the file, and is true only of our own fs server."""
        read = self._journal.state.tools.get("fs__read")
        if read is None or "fs" in self._services.config.now.servers.entries:
            return False
        return gate(self._effective.policy, read, {"path": call.arguments["path"]}, self.resolve).decision == "allow"

    async def call(self, tool: ToolSpec, call: Call, answer: Answer | None) -> Outcome:
        if self._may_write_files(tool):
            await self._about_to_write()
        async with self._searches if tool.name in SEARCHES else nullcontext(), self._granting(tool, call):
            diff = await self._change_to_record(call)
            outcome = await self._call(tool, call, answer)
        if diff and isinstance(outcome, Result) and not outcome.is_error:
            return outcome.model_copy(update={"diff": diff})
        return outcome

    async def _change_to_record(self, call: Call) -> str | None:
        """Only of our own fs server is it known what a call does."""
        if call.name not in FS_WRITERS or "fs" in self._config.servers.entries:
            return None
        return await previews.change_to_record(call, self._effective.scope.confinement, self._redact)

    async def _call(self, tool: ToolSpec, call: Call, answer: Answer | None) -> Outcome:
        services, effective = self._services, self._effective
        await self._journal.confirm()
        outcome: Outcome
        if tool.name == READ_OUTPUT.name:
            outcome = await self._read_output(call)
        elif tool.name == READ_SKILL.name:
            outcome = await self._read_skill(call)
        elif tool.name == REMEMBER.name:
            outcome = await self._remember(call)
        elif tool.name == DELIVER.name:
            patience = self._journal.patience_seconds
            outcome = await delivery.deliver(self._to_deliver(call), services.store, self._task.id, patience)
        elif refusal := await self._stand_in_refusal(call):
            outcome = Result(text=refusal, is_error=True)
        else:  # The supervisor redacts all that a server sends.
            outcome = await services.supervisor.call(
                effective.scope, tool, call.arguments, answer=answer,
                caller=services.sandboxes.caller(self._journal.state), page_bytes=page_for(self._room(call)),
                on_progress=lambda text: self.show("progress", f"{tool.name}: {text}"),
            )  # fmt: skip
        if isinstance(outcome, Result):
            job = hooks.job_call(self._journal.state, call)
            return await hooks.after(services.config, services.places, effective, self._task, call, outcome, job)
        return outcome

    async def bring_attachments(self) -> ev.AttachmentsShown | None:
        if not self._effective.scope.confinement.attachments:  # The first has come with an event, during this run.
            self._effective_now = None
        return await self._attachments.bring(self._journal.state)

    async def sandbox_is_gone(self) -> bool:
        return await self._services.sandboxes.is_gone(self._task.id)

    async def stop_jobs(self) -> None:
        await self._services.sandboxes.stop_jobs(self._task.id)

    def _room(self, call: Call) -> int:
        """Bytes of the call's result that the loop will not clip."""
        state = self._journal.state
        assert state.prepared
        window = state.prepared.model.context_window
        return room_for_call(self._effective.policy, call.name, state.conversation.calls, window)

    async def _read_output(self, call: Call) -> Result:
        return await self._services.outputs.read(self._task.id, self._room(call), **call.arguments)

    async def _read_skill(self, call: Call) -> Result:
        confinement = self._effective.scope.confinement
        config, reviewed = self._services.places.config, await self._review()
        read = partial(instructions.read_skill, confinement, config, reviewed, **call.arguments)
        skill = await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
        return Result(text=await redact_long(self._redact, skill.text), is_error=skill.is_error)

    async def _remember(self, call: Call) -> Result:
        assert self._journal.state.prepared
        note, store = note_of(call, self._journal.state.prepared), self._services.store
        return await self._patiently(
            partial(memory.answer_remember, store, self._task.agent, self._effective.agent, note)
        )

    async def keep(self, output_id: str, text: str) -> ev.Clipped:
        try:
            return await self._services.outputs.keep(self._task.id, output_id, text)
        except OSError as error:  # The call has run, so its clipped result must still be recorded.
            log.error("task %s: cannot save %s: %s", self._task.id, output_id, error)
            return ev.Clipped(id=output_id, size=len(text), path=f"(nowhere: {error.strerror})", digest=output_id)

    async def inspect(self, verify: Verify) -> ev.Checked:
        assert self._journal.state.prepared
        await self._about_to_write()
        await self._journal.confirm()
        protected, effective = self._journal.state.prepared.protected, self._effective
        set_aside = partial(scratch_files.set_aside, self._task, effective)
        checked = await verifier.inspect(verify, effective.scope.confinement, protected, self._task.id, set_aside)
        return checked.model_copy(update={"detail": await redact_long(self._redact, checked.detail)})


def _unknown_delegates(agent: Agent, config: Config) -> list[str]:
    named = agent.delegate if isinstance(agent.delegate, tuple) else ()
    return [f"delegate names {name!r}, but there is no such agent." for name in named if name not in config.agents]


def resolve(workspace: str, path: str) -> PurePath:
    """Where a tool would find the path, with links followed, for a gate to judge. Raises ValueError if in doubt."""
    if path.startswith("~"):
        raise ValueError("some tools expand ~ and others do not")
    return PurePath(os.path.realpath(PurePath(workspace, path)))
