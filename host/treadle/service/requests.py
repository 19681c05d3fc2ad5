"""What callers may ask for, and its limits."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, JsonValue

from treadle.config.parsing import NO_CONTROLS
from treadle.core.budget.limits import Count, Dollars, Seconds, WaitSeconds
from treadle.core.own_tools import MAX_NOTE_CHARACTERS, MAX_NOTE_NAME_CHARACTERS
from treadle.core.values import Json, Setting
from treadle.errors import TooLarge
from treadle.service.task_options import Attachments, Metadata, Schema

MAX_PROMPT_BYTES = 1_000_000
MAX_ANSWER_CHARACTERS = 100_000


def _prompt(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; say what the agent should do")
    if (size := len(text.encode())) > MAX_PROMPT_BYTES:
        remedy = "Put long text in a file in the workspace."
        raise TooLarge(f"The prompt has {size:,} bytes, over the limit of {MAX_PROMPT_BYTES:,}. {remedy}")
    return text


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text.strip()


Prompt = Annotated[str, Field(min_length=1), AfterValidator(_prompt)]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=NO_CONTROLS)]
Thread = Annotated[Name, AfterValidator(_filled)]
AbsolutePath = Annotated[str, Field(max_length=4096, pattern=r"^/[^\x00]*$")]


class _Request(Setting):
    model_config = ConfigDict(defer_build=False)  # FastAPI misreads a deferred model.


class Limits(_Request):
    """A task's own budget. What is left out comes from its agent."""

    steps: Count | None = None
    tokens: Count | None = None
    usd: Dollars | None = None
    seconds: Seconds | None = None
    output_tokens: Count | None = None
    wait_seconds: WaitSeconds | None = None


def given(limits: Limits | None) -> Json:
    return limits.model_dump(exclude_none=True) if limits else {}


class NewTask(_Request):
    prompt: Prompt
    agent: Name | None = None
    model: Name | None = None
    budget: Limits | None = None
    thread: Thread | None = Field(default=None, description="Go on with this agent's task of this name, if it has one.")
    workspace: AbsolutePath | None = Field(default=None, description="Under one of the agent's `workspaces`.")
    result_schema: Schema | None = Field(default=None, alias="schema", description="On top of the agent's.")
    metadata: Metadata | None = Field(default=None, description="Kept with the task. No model sees it.")
    attachments: Attachments = ()


class Resume(_Request):
    message: Prompt | None = None
    budget: Limits | None = None
    run_again: bool = Field(default=False, description="Run again the setup or finish whose outcome is unknown.")
    keep_questions: bool = Field(default=False, description="Refuse, where the message would close an open question.")


class Decision(_Request):
    decision: Literal["approve", "deny"]
    reason: Annotated[str, Field(max_length=4000)] | None = None
    always: bool = Field(default=False, description="Approve this tool for the rest of this task.")
    answer: dict[str, JsonValue] | None = Field(default=None, description="For an approval that has a form.")


class Answer(_Request):
    text: Annotated[str, Field(max_length=MAX_ANSWER_CHARACTERS), AfterValidator(_filled)]


class NoteEdit(_Request):
    agent: Name = "default"
    name: Annotated[str, Field(max_length=MAX_NOTE_NAME_CHARACTERS), AfterValidator(_filled)]
    text: str = Field(max_length=MAX_NOTE_CHARACTERS, description="Empty deletes the note.")


class Acceptance(_Request):
    path: AbsolutePath
    version: Name = Field(description="As `GET /v1/instructions` or the task's warning gives it.")


class TriggerInput(_Request):
    """What a trigger that is fired by hand would otherwise get from outside. A schedule or a poll takes nothing."""

    payload: JsonValue = Field(default=None, description="For a webhook.")
    event: Annotated[str, Field(max_length=200)] | None = Field(default=None, description="For a webhook.")
    path: AbsolutePath | None = Field(default=None, description="For a watch trigger: a file in its folder.")


class Explain(_Request):
    tool: Name
    arguments: dict[str, JsonValue] = {}
    agent: Name | None = None
