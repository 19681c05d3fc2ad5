"""Every route under /v1. A new operation is a method in `service` and a handler here; the client needs nothing."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from treadle.api.replies import AddedToken, Approval, Diff, File, Identity, Note, Page, PassedOver, Task, Token
from treadle.api.routing import Context, FromHeader, Routes
from treadle.core.events import Status
from treadle.core.roles import POWERS
from treadle.core.values import Json
from treadle.service.files import Download
from treadle.service.permissions import require_agent
from treadle.service.requests import (
    AbsolutePath,
    Acceptance,
    Answer,
    Decision,
    Explain,
    Name,
    NewTask,
    NoteEdit,
    Resume,
    TriggerInput,
)
from treadle.service.tokens import NewToken
from treadle.service.triggers import in_daemon

Limit = Annotated[int, Field(ge=1, le=1000)]
Cursor = Annotated[int | None, Field(ge=0, le=2**53, description="The `next` of the page before.")]
IdempotencyKey = Annotated[str | None, Field(max_length=1000), FromHeader]

ROUTES = Routes()


@ROUTES.add("POST", "/tasks", Task, status=202, needs="submit", by_agent=True)
async def submit(context: Context, new: NewTask, idempotency_key: IdempotencyKey = None) -> Json:
    return await context.tasks.submit(new, _own_key(context, idempotency_key), context.origin, context.grant)


@ROUTES.add("GET", "/tasks", Page[Task], needs="read", by_agent=True)
async def list_tasks(
    context: Context,
    limit: Limit = 50,
    cursor: Cursor = None,
    status: Status | None = None,
    agent: Name | None = None,
    trigger: Name | None = None,
    parent: Name | None = None,
    search: Name | None = None,
    key: Name | None = None,
    thread: Name | None = None,
) -> Json:
    return await context.tasks.page(
        limit, cursor, status, agent, trigger, parent, search, key, thread, context.grant.agents
    )


@ROUTES.add("GET", "/tasks/{task_id}", Task, needs="read")
async def show(context: Context, task_id: str) -> Json:
    return await context.tasks.show(task_id)


@ROUTES.add("GET", "/tasks/{task_id}/events", media_type="application/jsonl", needs="read")
async def events(
    context: Context,
    task_id: str,
    after: Annotated[int, Field(ge=0, le=2**53)] = 0,
    follow: bool = False,
    live: bool = False,
    whole: bool = False,
    limit: Annotated[int | None, Field(ge=1, le=2**53)] = None,
) -> AsyncIterator[str]:
    task = await context.tasks.show(task_id)  # An unknown task is refused before the stream begins.
    return context.tasks.events(task["id"], after, follow, live, whole, limit)


@ROUTES.add("GET", "/tasks/{task_id}/accounting", needs="read")
async def accounting(context: Context, task_id: str) -> Json:
    return await context.tasks.accounting(task_id)


@ROUTES.add("GET", "/tasks/{task_id}/jobs", needs="read")
async def jobs(context: Context, task_id: str) -> Json:
    return await context.tasks.jobs.of(task_id)


@ROUTES.add("GET", "/tasks/{task_id}/outputs/{output_id}", media_type="text/plain", needs="read")
async def output(context: Context, task_id: str, output_id: str) -> Path:
    return await context.tasks.output(task_id, output_id)


@ROUTES.add("GET", "/tasks/{task_id}/files", Page[File], needs="read")
async def files(context: Context, task_id: str) -> Json:
    return _one_page(await context.tasks.files.delivered(task_id))


@ROUTES.add("GET", "/tasks/{task_id}/files/{file_id}", media_type="application/octet-stream", needs="read")
async def download(context: Context, task_id: str, file_id: str) -> Download:
    return await context.tasks.files.download(task_id, file_id)


@ROUTES.add("GET", "/tasks/{task_id}/diff", Diff, needs="read")
async def diff(context: Context, task_id: str) -> Json:
    return await context.tasks.files.diff(task_id)


@ROUTES.add("POST", "/tasks/{task_id}/cancel", Task, needs="steer")
async def cancel(context: Context, task_id: str) -> Json:
    return await context.tasks.cancel(task_id)


@ROUTES.add("POST", "/tasks/{task_id}/resume", Task, needs="steer")
async def resume(
    context: Context, task_id: str, resume: Resume | None = None, idempotency_key: IdempotencyKey = None
) -> Json:
    resume = resume or Resume()
    await context.tasks.permissions.check_resume(context.grant, task_id, resume)
    return await context.tasks.resume(task_id, resume, _own_key(context, idempotency_key))


@ROUTES.add("GET", "/approvals", Page[Approval], needs="read", by_agent=True)
async def approvals(context: Context, limit: Limit = 50, cursor: Cursor = None, task: Name | None = None) -> Json:
    return await context.tasks.approvals(limit, cursor, task, context.grant.agents)


@ROUTES.add("GET", "/approvals/{approval_id}", Approval, needs="read")
async def approval(context: Context, approval_id: str) -> Json:
    return await context.tasks.approval(approval_id)


@ROUTES.add("POST", "/approvals/{approval_id}", Approval, needs="decide")
async def decide(context: Context, approval_id: str, decision: Decision) -> Json:
    return await context.tasks.decide(approval_id, decision, context.caller)


@ROUTES.add("POST", "/approvals/{approval_id}/answer", Approval, needs="decide")
async def answer(context: Context, approval_id: str, answer: Answer) -> Json:
    return await context.tasks.answer(approval_id, answer, context.caller)


@ROUTES.add("GET", "/memory", Page[Note], needs="read", by_agent=True)
async def memory(context: Context, limit: Limit = 50, cursor: Cursor = None, agent: Name | None = None) -> Json:
    if agent:
        require_agent(context.grant, agent)
    return await context.tasks.memory.page(agent, limit, cursor, context.grant.agents)


@ROUTES.add("POST", "/memory", Note, by_agent=True)
async def edit_note(context: Context, edit: NoteEdit) -> Json:
    require_agent(context.grant, edit.agent)
    return await context.tasks.memory.edit(edit, context.caller)


@ROUTES.add("GET", "/instructions", Page[PassedOver], needs="read")
async def instructions(context: Context, path: AbsolutePath) -> Json:
    return _one_page(await context.tasks.instructions.passed_over(path))


@ROUTES.add("POST", "/instructions/accept", PassedOver)
async def accept(context: Context, acceptance: Acceptance) -> Json:
    return await context.tasks.instructions.accept(acceptance.path, acceptance.version)


@ROUTES.add("GET", "/status", needs="read", by_agent=True)
async def status(context: Context) -> Json:
    return await context.reports.status(context.grant.agents)


@ROUTES.add("POST", "/explain", needs="read", by_agent=True)
async def explain(context: Context, asked: Explain) -> Json:
    require_agent(context.grant, asked.agent)
    return await context.reports.explain(asked)


@ROUTES.add("GET", "/spend", needs="read", by_agent=True)
async def spend(context: Context, days: Annotated[int, Field(ge=1, le=3660)] = 7) -> Json:
    return await context.reports.spend(days, context.grant.agents)


@ROUTES.add("GET", "/servers", needs="read", by_agent=True)
async def servers(context: Context, agent: Name | None = None) -> Json:
    require_agent(context.grant, agent)
    return _one_page(await context.reports.servers(agent))


@ROUTES.add("GET", "/tools", needs="read", by_agent=True)
async def tools(context: Context, agent: Name | None = None) -> Json:
    require_agent(context.grant, agent)
    return _one_page(await context.reports.tools(agent))


@ROUTES.add("GET", "/agents", needs="read", by_agent=True)
async def agents(context: Context) -> Json:
    return _one_page(await context.reports.agents(context.grant.agents))


@ROUTES.add("GET", "/triggers", needs="read", by_agent=True)
async def triggers(context: Context) -> Json:
    return _one_page(await context.reports.triggers_of(context.grant.agents))


@ROUTES.add("POST", "/triggers/{name}/run", by_agent=True)
async def run_trigger(context: Context, name: str, given: TriggerInput | None = None) -> Json:
    context.tasks.permissions.check_trigger(context.grant, name)
    return await in_daemon(context.reports.trigger_control).fire_now(name, given or TriggerInput())


@ROUTES.add("POST", "/triggers/{name}/resume", by_agent=True)
async def resume_trigger(context: Context, name: str) -> Json:
    context.tasks.permissions.check_trigger(context.grant, name)
    return await in_daemon(context.reports.trigger_control).resume(name)


@ROUTES.add("GET", "/whoami", Identity, needs="read", by_agent=True)
async def whoami(context: Context) -> Json:
    grant = context.grant
    agents = None if grant.agents is None else list(grant.agents)
    return {
        "name": context.caller,
        "token": grant.token,
        "role": grant.role,
        "agents": agents,
        "powers": [*POWERS[grant.role]],
    }


@ROUTES.add("GET", "/tokens", Page[Token])
async def tokens(context: Context) -> Json:
    return _one_page(await context.tasks.tokens.live())


@ROUTES.add("POST", "/tokens", AddedToken)
async def add_token(context: Context, new: NewToken) -> Json:
    return await context.tasks.tokens.add(new, context.caller)


@ROUTES.add("POST", "/tokens/{name}/revoke", Token)
async def revoke_token(context: Context, name: str) -> Json:
    return await context.tasks.tokens.revoke(name, context.caller)


def _own_key(context: Context, idempotency_key: str | None) -> str | None:
    """Each named token has keys of its own, since no header can hold a newline."""
    token = context.grant.token
    return f"{token}\n{idempotency_key}" if token and idempotency_key else idempotency_key


def _one_page(items: list[Json]) -> Json:
    return {"items": items, "next": None}
