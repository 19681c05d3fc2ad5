"""What the public client gives back. Each has the API's whole answer as `raw`, where a later daemon's fields appear."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, TypeVar

from treadle.client.transport import Json

Status = Literal["queued", "running", "waiting", "done", "failed", "cancelled", "escalated"]


@dataclass(frozen=True)
class Usage:
    steps: int
    tokens: int
    usd: float


@dataclass(frozen=True)
class File:
    """A file that a task has delivered. `Client.download` gives its bytes."""

    id: str
    task_id: str
    name: str  # one part of a path, which the model chose
    size: int
    sha256: str
    media_type: str


@dataclass(frozen=True)
class Task:
    """A task as it stood when it was asked for."""

    id: str
    status: Status
    reason: str | None
    result: str | None
    verified: bool | None  # None where nothing checks the task
    agent: str
    workspace: str
    thread: str | None
    parent: str | None
    usage: Usage
    metadata: Json
    files: tuple[File, ...]
    created_at: datetime
    updated_at: datetime
    raw: Json = field(repr=False)


@dataclass(frozen=True)
class Approval:
    """A call that needs a person's decision; or, if it has a `question`, one that needs their answer."""

    id: str
    task_id: str
    tool: str
    arguments: Json
    reason: str
    preview: str
    question: str | None
    choices: tuple[str, ...]
    decision: str | None
    decided_by: str | None
    raw: Json = field(repr=False)


@dataclass(frozen=True)
class Event:
    """One entry of a task's journal. docs/transcript.md says what each `type` has in `raw`."""

    seq: int
    type: str
    raw: Json = field(repr=False)


Answer = TypeVar("Answer", Usage, File, Task, Approval, Event)


def task(raw: Json) -> Task:
    return _build(
        Task,
        raw,
        usage=_build(Usage, raw["usage"]),
        metadata=raw.get("metadata") or {},
        files=tuple(_build(File, each, task_id=raw["id"]) for each in raw.get("files", ())),
        created_at=datetime.fromisoformat(raw["created_at"]),
        updated_at=datetime.fromisoformat(raw["updated_at"]),
    )


def approval(raw: Json) -> Approval:
    question = raw.get("question") or {}
    return _build(Approval, raw, question=question.get("text"), choices=tuple(question.get("choices", ())))


def event(raw: Json) -> Event:
    return _build(Event, raw)


def _build(kind: type[Answer], raw: Json, **converted: Any) -> Answer:
    """A field that an older daemon does not send is None."""
    given = raw | converted | {"raw": raw}
    values: Json = {each.name: given.get(each.name) for each in fields(kind)}
    return kind(**values)
