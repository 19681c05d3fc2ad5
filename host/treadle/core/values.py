"""The words that the loop, the models and the tools share."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

Json = dict[str, Any]
SCALAR_TYPES: dict[type, str] = {bool: "boolean", int: "integer", float: "number", str: "string"}  # as schemas say
is_none = partial(operator.is_, None)  # for `exclude_if`, which every result asks, and a lambda would answer slowly


class Value(BaseModel):
    """Frozen, and stored in journals: a new field needs a default, and none is ever renamed."""

    model_config = ConfigDict(frozen=True)


class Setting(BaseModel):
    """Written by a person, so an unknown key is a mistake.

    The string under each field of a config class is its entry in docs/config-keys.md, which `scripts/reference` writes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class ToolSpec(Value):
    """A tool as the model sees it, and how to reach the real one."""

    name: str  # legal for every provider, unique and stable: SERVER__TOOL
    description: str
    parameters: Json  # a JSON Schema that every provider accepts
    read_only: bool = False
    open_world: bool = False  # the server declared openWorldHint: true
    idempotent: bool = False  # the server declared that a second such call changes nothing more
    server: str | None = None  # None for the loop's own tools
    remote_name: str = ""
    renamed: dict[str, str] = {}  # top-level property in `parameters` -> the server's own key


class Call(Value):
    """A tool call, as the model asked for it."""

    id: str  # unique within its task
    name: str
    arguments: Json
    malformed: str | None = None  # why the arguments were not a JSON object; such a call never runs


class Image(Value):
    """A picture in a result, of a type that every provider accepts."""

    media_type: str
    data: str  # base64


class TaskFile(Value):
    """A file that was attached to a task, or that it delivered. The store has its contents."""

    id: str
    name: str  # see `file_names.plain_name`; no other attachment has it, or no other delivered file
    size: int
    sha256: str
    media_type: str
    path: str | None = None  # from where it was delivered


class SandboxReport(Value):
    """The state of the task's sandbox after a call to the shell. The model is not shown it."""

    id: str  # empty if there is none
    replaced: bool = False  # the one that the task had before has gone
    has_files: bool = False  # in /tmp or home
    jobs: tuple[str, ...] = ()  # those whose end has not been read
    started: str | None = None  # the job that this call began
    typed_bytes: int = 0  # how much of this call's text a job took
    guard_stops: tuple[str, ...] = Field(default=(), exclude_if=lambda stops: not stops)  # what was stopped, and why


class Result(Value):
    """What a call gave. `text` is never blank and holds no lone surrogate."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    outcome_unknown: bool = False  # nobody can tell whether the call took effect
    # What a write or an edit changed in its file. The model is not shown it.
    diff: str | None = Field(default=None, exclude_if=is_none)
    sandbox: SandboxReport | None = Field(default=None, exclude_if=is_none)
    delivered: TaskFile | None = Field(default=None, exclude_if=is_none)


class Usage(Value):
    """Tokens by the rate that they are billed at. `input` excludes the two cache kinds."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output


@dataclass(frozen=True, slots=True)
class UserMessage:
    """The results that the previous reply is owed, in the order of its calls, then any words."""

    results: tuple[tuple[Call, Result], ...] = ()
    texts: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()  # attached pictures


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """A reply. `native` is the provider's own message, sent back unchanged; without it, use `text` and `calls`."""

    text: str
    calls: tuple[Call, ...] = ()
    native: Json | None = None


Message = UserMessage | AssistantMessage
