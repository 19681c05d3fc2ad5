"""The operator's rules, as the loop sees them."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, model_validator

from treadle.core.budget.limits import Budget
from treadle.core.gates.rules import Gates
from treadle.core.model import ModelInfo
from treadle.core.values import Json, Setting, Value

# Raise this in a release whose loop would decide otherwise on an old journal, and keep the old decision for the
# revisions before it: a transcript replays under the revision that it was recorded with.
LOOP_REVISION = 2


class Verify(Setting):
    """An agent's `[verify]` table: the checks that an answer must pass before the task is `done`."""

    command: str | None = None
    """A shell line that passes by exiting 0. It runs in a fresh sandbox like the shell's."""
    timeout_seconds: Annotated[float, Field(gt=0, le=86_400)] = 600
    """For the command."""
    protect: tuple[str, ...] = ()
    """Gitignore patterns for files that must not be changed, deleted or added."""
    allow_new: tuple[str, ...] = ()
    """Files that may be added although `protect` matches them, such as new tests."""
    rubric: str | None = None
    """What a good answer does, in words. A model judges by it."""
    model: str | None = None
    """The judge. Unset, it is the task's own model."""
    result_schema: Annotated[Json | None, Field(alias="schema")] = None
    """A JSON Schema. The answer must be JSON of this shape."""
    attempts: Annotated[int, Field(ge=1, le=100)] = 3
    """After this many failed checks the task is `escalated: unverified`."""

    model_config = Setting.model_config | {"serialize_by_alias": True}

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not (self.command or self.rubric or self.result_schema is not None):
            raise ValueError("give a command, a rubric or a schema")
        return self


class Policy(Value):
    """Read afresh for every decision, so a reload reaches running tasks."""

    revision: int = 1  # see LOOP_REVISION; journals that name none were written under the first
    gates: tuple[Gates, ...] = (Gates(),)  # the task's agent's and each ancestor's; all must agree
    clip_tokens: int = 2000
    read_tokens: int = 0  # for a file that is read, if this is more than `clip_tokens`
    unsandboxed: str | None = None  # why commands cannot be sandboxed, although they should be
    shell_is_offline: bool = False  # its commands run in our sandbox, with no network
    commands: tuple[str, ...] = ()  # which of setup, sync and finish the operator has set
    repeatable: tuple[str, ...] = ()  # those of setup and finish that the operator says may run twice
    agents: tuple[str, ...] = ("default",)  # that a task may delegate to
    budgets: dict[str, Budget] = {}  # the most that a child may have, for each of those but the task's own
    models: tuple[ModelInfo, ...] = ()  # those of the task's whose price or window has changed since it began
    servers_for_strangers: tuple[str, ...] | None = None  # all that a webhook's task may use; None sets no limit
    patience_seconds: float = 3600  # for a provider's outage
    fallback: tuple[ModelInfo, ...] = ()  # the models to go on with, in order, the task's own first
    fallback_after_seconds: float = 120
