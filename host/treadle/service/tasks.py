"""Everything that can be asked about tasks and approvals. The API, the CLI and the triggers all come through here."""

from __future__ import annotations

import asyncio
import hashlib
import json
import math
import os
import secrets
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.config.settings import Agent
from treadle.core import clock
from treadle.core import events as ev
from treadle.core.budget.accounting import NO_ACCOUNTING, accounting
from treadle.core.budget.limits import Budget
from treadle.core.json_text import each_string
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.policy import Verify
from treadle.core.roles import OPERATOR, Grant
from treadle.core.values import Json
from treadle.core.verify.schemas import is_quick, violations
from treadle.errors import Conflict, NotFound, TreadleError
from treadle.models.registry import Models
from treadle.places import Places
from treadle.runtime import chosen_workspace
from treadle.runtime.caps import remember_trigger_caps, trigger_cap
from treadle.runtime.effective_config import configured_path, own_folders
from treadle.runtime.feed import Feed
from treadle.runtime.missing_config import needing_blanked_settings
from treadle.runtime.schema_checks import check_apart, check_given_schema
from treadle.service.files import Files
from treadle.service.instructions import Instructions
from treadle.service.jobs import Jobs
from treadle.service.memory import Memory
from treadle.service.permissions import Permissions
from treadle.service.requests import Answer, Decision, NewTask, Resume, given
from treadle.service.tokens import Tokens
from treadle.service.uploads import Uploads, uploads_of
from treadle.store import files as stored_files
from treadle.store.engine.database import Store, Tx
from treadle.store.journal import control, questions, views
from treadle.store.journal.reading import Damaged, decode, folded
from treadle.store.journal.troubled import Agents
from treadle.store.outputs.files import Outputs
from treadle.store.queue import task_queue
from treadle.store.queue.owners import Owner

PAGE_EVENTS = 500
FOLLOW_PAUSE_SECONDS = 0.05  # at least, between a follower's reads, so that one serves a whole burst of news
FOLLOW_POLL_SECONDS = 0.5  # for a task that another process runs
MAX_EMBEDDED_BYTES = 2**20


@dataclass(frozen=True)
class Origin:
    """What only a trigger or a foreground command may set. No API caller can."""

    trigger: str | None = None
    untrusted: bool = False
    key: str | None = None
    workspace: str | None = None  # over the agent's
    default_workspace: str | None = None  # where the agent names none
    at_terminal: bool = False  # a person is there, who can be asked
    in_place: bool = False  # no clone, whatever the agent says
    allow: tuple[str, ...] = ()
    verify_command: str | None = None  # over the agent's command, keeping its other checks
    verify: Verify | None = None  # over the agent's whole verifier
    eval_usd: float | None = None  # a cap over all the tasks of `trigger`


class Tasks:
    def __init__(
        self,
        *,
        config: LiveConfig,
        places: Places,
        store: Store,
        outputs: Outputs,
        owner: Owner,
        models: Models,
        feed: Feed,
        instructions: Instructions,
        jobs: Jobs,
        foreground: bool,
    ) -> None:
        self._config, self._places, self._store, self._outputs = config, places, store, outputs
        self._owner, self._models, self._feed = owner, models, feed
        self._pin = owner.id if foreground else None
        self.instructions, self.jobs = instructions, jobs
        self.tokens, self.permissions = Tokens(config, store), Permissions(config, store)
        self.memory = Memory(config, store)
        self.files = Files(config, store)

    async def submit(
        self, new: NewTask, delivery: str | None = None, origin: Origin | None = None, grant: Grant = OPERATOR
    ) -> Json:
        """Returns once the task is durable. A repeated `delivery` from the same source gives the first task."""
        origin = origin or Origin()
        if delivery and (first := await self.delivered(origin.trigger, delivery)):
            if not grant.covers(first["agent"]):
                raise Conflict("An earlier token of this name used that Idempotency-Key. Send another.")
            return first
        self.permissions.check_submit(grant, new)
        self._config.refresh()
        await check_given_schema(new.result_schema)
        uploads = await uploads_of(new.attachments)
        task = self._draft(new, origin).model_copy(update={"attachments": uploads.files, "submitted_by": grant.token})
        key = _delivery_key(origin.trigger, delivery) if delivery else None
        accept = partial(self._accept, config=self._config.now, task=task, delivery=key, uploads=uploads)
        return views.task_view(await self._store.write_urgently(accept))

    def _accept(self, tx: Tx, config: Config, task: ev.TaskCreated, delivery: str | None, uploads: Uploads) -> TaskRow:
        remember_trigger_caps(tx, config, [task.trigger or ""])
        task = needing_blanked_settings(tx, config, task)
        row = task_queue.submit(tx, task, delivery, config.settings.queue_limit, self._pin)
        stored_files.put_attachments(tx, row, uploads.contents)
        return row

    async def delivered(self, trigger: str | None, delivery: str) -> Json | None:
        first = await self._store.read(task_queue.delivered, _delivery_key(trigger, delivery))
        return views.task_view(first) if first else None

    async def page(
        self,
        limit: int = 50,
        cursor: int | None = None,
        status: str | None = None,
        agent: str | None = None,
        trigger: str | None = None,
        parent: str | None = None,
        search: str | None = None,
        key: str | None = None,
        thread: str | None = None,
        agents: Agents = None,
    ) -> Json:
        await self._owner.reap(self._store)
        return await self._store.read(
            views.tasks,
            limit,
            cursor,
            search,
            agents,
            status=status,
            agent=agent,
            trigger_name=trigger,
            parent=parent,
            key=key,
            thread=thread,
        )

    async def show(self, task_id: str) -> Json:
        await self._owner.reap(self._store)
        return views.task_view(await self._store.read(views.find, task_id))

    async def accounting(self, task_id: str) -> Json:
        _, lines = await self._store.read(views.journal_page, task_id, 0, 2**31)
        return await anyio.to_thread.run_sync(_accounting, lines)

    async def cancel(self, task_id: str) -> Json:
        await self._owner.reap(self._store)
        return views.task_view(await self._store.write(control.cancel, task_id))

    async def resume(self, task_id: str, resume: Resume, delivery: str | None = None) -> Json:
        """A repeated `delivery` changes nothing, and gives the task as it now stands."""
        await self._owner.reap(self._store)
        message = resume.message and self._config.redact(resume.message)

        def change(tx: Tx) -> TaskRow:
            if resume.keep_questions:
                questions.refuse_if_any_is_open(tx, views.find(tx, task_id))
            return control.resume(tx, task_id, message, given(resume.budget), self._pin, resume.run_again)

        key = _delivery_key(None, delivery) if delivery else None
        return views.task_view(await self._store.write(control.once, task_id, key, change))

    async def approvals(
        self, limit: int = 50, cursor: int | None = None, task: str | None = None, agents: Agents = None
    ) -> Json:
        return await self._store.read(views.approvals, limit, cursor or 0, task, agents)

    async def approval(self, approval_id: str) -> Json:
        return views.approval_view(await self._store.read(views.find_approval, approval_id))

    async def decide(self, approval_id: str, decision: Decision, by: str) -> Json:
        await self._owner.reap(self._store)
        fields = decision.model_dump() | {"reason": decision.reason and self._config.redact(decision.reason)}
        decided = ev.ApprovalDecided(id=approval_id, by=by, **fields)
        approval = await self.approval(approval_id)
        if approval["form"] and decided.decision == "approve" and not approval["decision"]:
            answer = await _filled_in(approval["form"], decided.answer or {})
            decided = decided.model_copy(update={"id": approval["id"], "answer": answer, "always": False})
        elif approval["question"]:  # A program that approves whatever waits closes it, with no answer.
            _refuse_form_answer(approval["id"], decision)
            decided = decided.model_copy(update={"answer": None, "always": False})
        return views.approval_view(await self._store.write(control.decide, decided))

    async def answer(self, approval_id: str, answer: Answer, by: str) -> Json:
        """Answer the model's question."""
        await self._owner.reap(self._store)
        approval = await self.approval(approval_id)
        if not approval["question"]:
            raise Conflict(f"Approval {approval['id']} is not a question from the agent. Approve it or deny it.")
        decided = ev.ApprovalDecided(
            id=approval["id"], decision="approve", by=by, text=self._config.redact(answer.text)
        )
        return views.approval_view(await self._store.write(control.decide, decided))

    async def output(self, task_id: str, output_id: str) -> Path:
        task = await self._store.read(views.find, task_id)
        if path := await self._outputs.locate(task.id, output_id):
            return path
        raise NotFound(f"Task {task.id} has no output {output_id[:40]!r}. A clipped result gives its id.")

    async def events(
        self,
        task_id: str,
        after: int = 0,
        follow: bool = False,
        live: bool = False,
        whole: bool = False,
        limit: int | None = None,
    ) -> AsyncIterator[str]:
        """JSON Lines, in batches. `follow` goes on until the task ends or waits for a person.

        `live` adds streamed text and progress, each just after the event that it followed. `whole` embeds the full
        text of clipped results.
        """
        task_id = (await self.show(task_id))["id"]
        last = after + limit if limit else math.inf
        with self._feed.following(task_id) as follower:
            while True:
                follower.news.clear()
                task, bodies = await self._store.read(
                    views.journal_page, task_id, after, int(min(PAGE_EVENTS, last - after))
                )
                if lines := await self._lines(task_id, bodies, after, follower.live if live else deque(), whole):
                    yield "\n".join(lines) + "\n"
                after += len(bodies)
                if after >= last:
                    return
                if after < task.seq:
                    continue
                if not follow or task.status not in ("queued", "running"):
                    return
                await self._await_news(follower.news, task)

    async def _lines(self, task_id: str, bodies: list[str], after: int, live: deque[Json], whole: bool) -> list[str]:
        """The stored events that come `after`, numbered, with what was streamed between them."""
        lines = _take_streamed(live, after)
        for seq, body in enumerate(bodies, after + 1):
            text = await self._embed(task_id, body) if whole else body
            lines += [f'{{"seq":{seq},{text[1:]}', *_take_streamed(live, seq)]
        return lines

    async def _await_news(self, news: asyncio.Event, task: TaskRow) -> None:
        """Another process sends us none, so we stop waiting after a while, and see whether it is still alive."""
        with anyio.move_on_after(FOLLOW_POLL_SECONDS) as quiet:
            await anyio.sleep(FOLLOW_PAUSE_SECONDS)
            await news.wait()
        if quiet.cancelled_caught and task.owner != self._owner.id:
            await self._owner.reap(self._store)

    async def _embed(self, task_id: str, body: str) -> str:
        clipped = json.loads(body).get("clipped") if '"clipped":{' in body else None
        path = clipped and clipped["size"] <= MAX_EMBEDDED_BYTES and await self._outputs.locate(task_id, clipped["id"])
        return f'{body[:-1]},"whole":{json.dumps(path.read_bytes().decode())}}}' if path else body

    def _draft(self, new: NewTask, origin: Origin) -> ev.TaskCreated:
        config, places = self._config, self._places
        name, task_id = new.agent or "default", secrets.token_hex(8)
        agent = config.now.agent(name)
        model_known = self._check_model(new.model or agent.model, origin)
        chosen = new.workspace and chosen_workspace.accepted(config.now, name, new.workspace, own_folders(places))
        workspace = self._workspace(agent, origin, chosen)
        cloned = agent.isolate == "clone" and not origin.in_place
        return ev.TaskCreated(
            id=task_id,
            prompt=config.redact(new.prompt),
            workspace=str(places.clones / task_id) if cloned else workspace,
            clone_of=workspace if cloned else None,
            budget=Budget(**agent.budget.model_dump(exclude={"daily_usd"}) | given(new.budget)),
            agent=name,
            model=new.model,
            foreground=self._pin is not None,
            at_terminal=origin.at_terminal,
            trigger=origin.trigger,
            untrusted=origin.untrusted,
            key=origin.key,
            thread=new.thread and config.redact(new.thread),
            trigger_usd=trigger_cap(config.now, origin.trigger) if new.thread else None,
            allow=origin.allow,
            verify=_verifier(agent, origin),
            accepted_under=ev.AcceptedUnder(files=config.now.files_of(name), model_known=model_known),
            workspace_chosen=bool(chosen),
            result_schema=each_string(new.result_schema, config.redact),
            metadata=each_string(new.metadata or {}, config.redact),
            eval_usd=origin.eval_usd,
        )

    def _workspace(self, agent: Agent, origin: Origin, requested: str | None) -> str:
        """The first of: the one asked for, the agent's, the command's own folder, and the daemon's."""
        configured = agent.workspace and str(configured_path(self._places, agent.workspace))
        chosen = requested or origin.workspace or configured or origin.default_workspace
        if not chosen:
            self._places.workspace.mkdir(parents=True, exist_ok=True)
        workspace = Path(chosen or self._places.workspace).resolve()
        if not (origin.trigger or agent.queue or os.path.isdir(workspace)):  # noqa: PTH112 - it never raises
            raise TreadleError(f"The workspace {workspace} is not a folder. Create it, or name another.")
        return str(workspace)

    def _check_model(self, name: str, origin: Origin) -> bool:
        """Whether it can be used. A person can fix a missing key now, but a delivery is kept, to be resumed."""
        try:
            self._models.info(name)
        except TreadleError:
            if not origin.trigger:
                raise
            return False
        return True


def _verifier(agent: Agent, origin: Origin) -> Verify | None:
    """The task's own, or None if its agent's applies."""
    if not (command := origin.verify_command):
        return origin.verify
    return agent.verify.model_copy(update={"command": command}) if agent.verify else Verify(command=command)


def _take_streamed(live: deque[Json], seq: int) -> list[str]:
    """Remove, as lines, the text and progress that were streamed before any event later than `seq`."""
    lines = []
    while live and live[0]["after"] <= seq:
        lines.append(json.dumps(live.popleft()))
    return lines


def _refuse_form_answer(question_id: str, decision: Decision) -> None:
    """Or somebody's answer would be dropped in silence."""
    if decision.answer:
        how = f"Use `treadle answer`, or POST /v1/approvals/{question_id}/answer"
        raise TreadleError(f"{question_id} is the agent's question, which has no form. {how}.")


async def _filled_in(form: Json, given: Json) -> Json:
    """The answer with the form's defaults. A server wrote the form, so it is checked before any transaction begins."""
    answer = {key: field["default"] for key, field in form.get("properties", {}).items() if "default" in field} | given
    if faults := violations(form, answer) if is_quick(form, answer) else await check_apart(violations, form, answer):
        raise TreadleError(f"The answer does not fit the server's form: {'; '.join(faults.splitlines())}")
    return answer


def _accounting(lines: list[str]) -> Json:
    try:
        state = folded(events := decode(lines))
    except Damaged as error:
        return NO_ACCOUNTING | {"problem": str(error)}
    return accounting(events, clock.now()) | {"warnings": list(state.prepared.warnings) if state.prepared else []}


def _delivery_key(trigger: str | None, delivery: str) -> str:
    return f"{trigger or ''}/{hashlib.sha256(delivery.encode(errors='surrogatepass')).hexdigest()[:40]}"
