"""The shapes of the API's answers, as /openapi.json publishes them."""

from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from treadle.core.budget import limits
from treadle.core.events import Status
from treadle.core.roles import Power, Role
from treadle.core.values import Json

T = TypeVar("T")


class Error(BaseModel):
    error: str = Field(description="One line: the cause, and the remedy.")
    plain: str | None = Field(default=None, description="The same, with no mention of a command-line flag.")


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


class Spent(BaseModel):
    steps: int
    tokens: int
    usd: float


class WriteInDoubt(BaseModel):
    tool: str
    arguments: str = Field(description="As JSON, cut off after 500 characters.")
    why: str


class Need(limits.Need):
    text: str = Field(description="The same in words.")


class RefusedHost(BaseModel):
    host: str
    reason: str
    line: str | None = Field(description="For [sandbox] in the config, where one would allow it.")


class Network(BaseModel):
    reached: list[str] = Field(description="Each as HOST:PORT.")
    refused: list[RefusedHost]
    writes: int = Field(description="How many were sent with the operator's credentials. The events list them.")


class File(BaseModel):
    id: str = Field(description="For GET /v1/tasks/ID/files/FILE_ID.")
    name: str = Field(description="One printable part of a path. A model or a submitter chose it.")
    size: int
    sha256: str
    media_type: str = Field(description="A guess, from its name and its first bytes.")
    path: str | None = Field(description="From where in the workspace it was delivered. Null for an attachment.")


class ChangedFile(BaseModel):
    path: str
    change: Literal["added", "modified", "deleted"]
    added: int | None = Field(description="Lines. Null, like `removed`, if there is a note.")
    removed: int | None
    note: str | None = Field(description="Why its lines are not in the patch, such as that it is binary.")


class Diff(BaseModel):
    base: str = Field(description="The commit that the clone's files are compared with.")
    branch: str
    files: list[ChangedFile]
    patch: str = Field(description="As `git diff` prints it.")
    truncated: bool = Field(description="Some change is left out, for its size or because it cannot be read.")


class Task(BaseModel):
    id: str
    status: Status
    reason: str | None
    result: str | None
    resume_hint: str | None = Field(description="The last line of `result`, if that is Treadle's command for going on.")
    verified: bool | None
    agent: str
    trigger: str | None
    key: str | None = Field(description="As its trigger's `key` came out. Tasks that share one go one at a time.")
    submitted_by: str | None = Field(description="The named token that submitted it, if one did.")
    thread: str | None
    events_waiting: int = Field(description="Those of its thread's events that have yet to reach the model.")
    workspace: str
    branch: str | None = Field(description="Its own, if its workspace is a clone.")
    prompt: str = Field(description="Its first 500 characters. The first event has it whole.")
    model: str | None
    parent: str | None
    created_at: str
    updated_at: str
    hold: str | None = Field(description="Why a queued task waits: daily_usd, provider, config, delegate, wait, key…")
    held_until: str | None
    need: Need | None = Field(description="What the next step needs, when a budget or a daily cap has stopped it.")
    fell_back_from: str | None = Field(description="Its first model, while a fallback has taken that one's place.")
    usage: Spent
    usage_estimated: bool = Field(description="Some call was charged at its reservation, for want of reported usage.")
    unknown_writes: list[WriteInDoubt] = Field(description="Each may or may not have taken effect.")
    network: Network | None = Field(description="What its commands did through the sandbox's proxy, if anything.")
    attachments: list[File]
    files: list[File] = Field(description="Those that it has delivered.")
    metadata: Json
    budget: limits.Budget
    events: int


class Question(BaseModel):
    text: str
    choices: list[str] = Field(description="Suggestions. Any text is an answer.")


class Note(BaseModel):
    agent: str
    name: str
    text: str
    task_id: str | None = Field(description="The task that wrote it, unless a person did.")
    by: str | None = Field(description="That person.")
    updated_at: str


class Approval(BaseModel):
    id: str
    task_id: str
    tool: str
    arguments: Json
    reason: str = Field(description="Which rule, hook or server asked.")
    preview: str = Field(description="The command, diff, request or question.")
    form: Json | None = Field(description="The JSON Schema of the answer that a server wants.")
    question: Question | None = Field(description="What the agent asks. Answer it at /approvals/ID/answer.")
    answer: str | None = Field(description="What a person answered to `question`.")
    created_at: str
    expires_at: str | None
    decision: str | None
    decided_by: str | None


class InstructionFile(BaseModel):
    path: str
    text: str
    note: str | None = Field(description="Why there is no text, such as `removed`.")


class PassedOver(BaseModel):
    """An AGENTS.md, a CLAUDE.md or a skill that tasks do not load until a person accepts it."""

    path: str
    version: str
    task_id: str | None = Field(description="A task that may have changed it.")
    files: list[InstructionFile] = Field(description="Those of its files that have changed.")


class Identity(BaseModel):
    name: str = Field(description="As the journal would give it.")
    token: str | None = Field(description="The name of the caller's token, if it is a named one.")
    role: Role
    agents: list[str] | None = Field(description="The only agents that it reaches. Null is all.")
    powers: list[Power] = Field(description="Each route's `x-needs` names the one that it takes.")


class Token(BaseModel):
    name: str
    role: Role
    agents: list[str] | None = Field(description="The only agents that it reaches. Null is all.")
    created_at: str
    created_by: str


class AddedToken(Token):
    token: str = Field(description="It is not stored, and cannot be shown again.")
