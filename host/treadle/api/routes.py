"""Every route under /v1. A new operation is a method in `service` and a handler here; the client needs nothing."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from treadle.api.replies import Approval, Diff, File, Note, Page, PassedOver, Task
from treadle.api.routing import Context, FromHeader, Routes
from treadle.core.events import Status
from treadle.core.values import Json
from treadle.service.files import Download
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
from treadle.service.triggers import in_daemon

Limit = Annotated[int, Field(ge=1, le=1000)]
Cursor = Annotated[int | None, Field(ge=0, le=2**53, description="The `next` of the page before.")]
IdempotencyKey = Annotated[str | None, Field(max_length=1000), FromHeader]

ROUTES = Routes()


@ROUTES.add("POST", "/tasks", Task, status=202, needs="submit")
async def submit(context: Context, new: NewTask, idempotency_key: IdempotencyKey = None) -> Json:
    return await context.tasks.submit(new, idempotency_key, context.origin)


@ROUTES.add("GET", "/tasks", Page[Task], needs="read")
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
    return await context.tasks.page(limit, cursor, status, agent, trigger, parent, search, key=key, thread=thread)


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
    return await context.tasks.resume(task_id, resume or Resume(), idempotency_key)


@ROUTES.add("GET", "/approvals", Page[Approval], needs="read")
async def approvals(context: Context, limit: Limit = 50, cursor: Cursor = None, task: Name | None = None) -> Json:
    return await context.tasks.approvals(limit, cursor, task)


@ROUTES.add("GET", "/approvals/{approval_id}", Approval, needs="read")
async def approval(context: Context, approval_id: str) -> Json:
    return await context.tasks.approval(approval_id)


@ROUTES.add("POST", "/approvals/{approval_id}", Approval, needs="decide")
async def decide(context: Context, approval_id: str, decision: Decision) -> Json:
    return await context.tasks.decide(approval_id, decision, context.caller)


@ROUTES.add("POST", "/approvals/{approval_id}/answer", Approval, needs="decide")
async def answer(context: Context, approval_id: str, answer: Answer) -> Json:
    return await context.tasks.answer(approval_id, answer, context.caller)


@ROUTES.add("GET", "/memory", Page[Note], needs="read")
async def memory(context: Context, limit: Limit = 50, cursor: Cursor = None, agent: Name | None = None) -> Json:
    return await context.tasks.memory.page(agent, limit, cursor)


@ROUTES.add("POST", "/memory", Note)
async def edit_note(context: Context, edit: NoteEdit) -> Json:
    return await context.tasks.memory.edit(edit, context.caller)


@ROUTES.add("GET", "/instructions", Page[PassedOver], needs="read")
async def instructions(context: Context, path: AbsolutePath) -> Json:
    return _one_page(await context.tasks.instructions.passed_over(path))


@ROUTES.add("POST", "/instructions/accept", PassedOver)
async def accept(context: Context, acceptance: Acceptance) -> Json:
    return await context.tasks.instructions.accept(acceptance.path, acceptance.version)


@ROUTES.add("GET", "/status", needs="read")
async def status(context: Context) -> Json:
    return await context.reports.status()


@ROUTES.add("POST", "/explain", needs="read")
async def explain(context: Context, asked: Explain) -> Json:
    return await context.reports.explain(asked)


@ROUTES.add("GET", "/spend", needs="read")
async def spend(context: Context, days: Annotated[int, Field(ge=1, le=3660)] = 7) -> Json:
    return await context.reports.spend(days)


@ROUTES.add("GET", "/servers", needs="read")
async def servers(context: Context, agent: Name | None = None) -> Json:
    return _one_page(await context.reports.servers(agent))


@ROUTES.add("GET", "/tools", needs="read")
async def tools(context: Context, agent: Name | None = None) -> Json:
    return _one_page(await context.reports.tools(agent))


@ROUTES.add("GET", "/agents", needs="read")
async def agents(context: Context) -> Json:
    return _one_page(await context.reports.agents())


@ROUTES.add("GET", "/triggers", needs="read")
async def triggers(context: Context) -> Json:
    return _one_page(await context.reports.triggers() if context.reports.triggers else [])


@ROUTES.add("POST", "/triggers/{name}/run")
async def run_trigger(context: Context, name: str, given: TriggerInput | None = None) -> Json:
    return await in_daemon(context.reports.trigger_control).fire_now(name, given or TriggerInput())


@ROUTES.add("POST", "/triggers/{name}/resume")
async def resume_trigger(context: Context, name: str) -> Json:
    return await in_daemon(context.reports.trigger_control).resume(name)


def _one_page(items: list[Json]) -> Json:
    return {"items": items, "next": None}
