"""What can come of calling a tool."""

from __future__ import annotations

from dataclasses import dataclass

from treadle.core.values import Json, Result, ToolSpec, Value


@dataclass(frozen=True, slots=True)
class Catalog:
    """The tools that a new task gets, sorted by name, so that equal servers give equal prompts."""

    tools: tuple[ToolSpec, ...] = ()
    instructions: tuple[tuple[str, str], ...] = ()  # server name, its bounded instructions
    warnings: tuple[str, ...] = ()  # servers that are missing and tools that were withheld


class InputNeeded(Value):
    """The server did nothing yet: it wants a person's answer, and the call again with that answer."""

    message: str
    form: Json  # JSON Schema of the answer
    ticket: Json  # whatever the next attempt needs, even after a restart


class Answer(Value):
    """A person's answer to an `InputNeeded`."""

    ticket: Json
    content: Json | None  # None declines


@dataclass(frozen=True, slots=True)
class Lost:
    """The call was sent and no answer came (a crash, a dropped connection, a timeout), so it may have run."""

    why: str


Outcome = Result | InputNeeded | Lost


@dataclass(frozen=True, slots=True)
class Preview:
    """What a call would do, as a person must see it in order to decide."""

    text: str
    basis: str | None = None  # a digest of what `text` depends on besides the call; an approval lapses if it changes
    fault: str | None = None  # why the call cannot succeed, so that nobody need be asked
