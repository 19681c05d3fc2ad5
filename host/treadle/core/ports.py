"""All that the loop needs from outside. The daemon and replay are two ways to supply it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, Protocol

from treadle.core import events as ev
from treadle.core.gates.rules import Verdict
from treadle.core.model import Model
from treadle.core.policy import Policy, Verify
from treadle.core.state import State
from treadle.core.tools import Answer, Outcome, Preview
from treadle.core.values import Call, Json, ToolSpec


@dataclass(frozen=True, slots=True)
class Reserved:
    """The intent is stored, and its worst case is held under the daily caps. The call may be made."""


@dataclass(frozen=True, slots=True)
class Overtaken:
    """News came from outside since the call was planned, so nothing was stored."""


@dataclass(frozen=True, slots=True)
class CapStanding:
    """A daily cap: an agent's, a trigger's, or with neither the overall one."""

    agent: str | None
    trigger: str | None
    nano_usd: int
    taken: int  # nano-dollars, spent or reserved


@dataclass(frozen=True, slots=True)
class Shortfall:
    """A daily cap has no room for a reservation."""

    room: int  # nano-dollars under the tightest cap, if every open reservation came to nothing
    frees_at: float  # when enough of the spend so far will have left the window
    caps: tuple[CapStanding, ...] = ()  # all that are over the task


class Journal(Protocol):
    """One task's events. Each method returns once they are stored and folded into `state`."""

    @property
    def state(self) -> State: ...

    async def record(self, event: ev.Event) -> None:
        """Append something that has happened."""
        ...

    async def decide(self, *events: ev.Event) -> bool:
        """Append a decision, unless news came from outside since it was made: then fold that in and return False."""
        ...

    async def reserve(self, called: ev.ModelCalled, least: int) -> Reserved | Overtaken | Shortfall:
        """Like `decide`, and in the same transaction hold the call's worst case under the daily caps.

        `least` is the cost of the smallest useful form of the call; a shortfall says when that will fit.
        """
        ...

    async def settled(self) -> bool:
        """Wait a little for other tasks' reservations to close. False means that the worker should be given up."""
        ...


class World(Protocol):
    """One task's surroundings. A TreadleError from any method fails the task with that message."""

    @property
    def draining(self) -> bool:
        """The host is stopping, so nothing new should begin."""
        ...

    def missing_config(self) -> str | None:
        """What the task needs that the config now lacks. A step that has begun ends under the config that it had."""
        ...

    def policy(self) -> Policy:
        """The rules in force now. The loop journals them whenever they change."""
        ...

    def model(self, name: str) -> Model:
        """The model of that name, in the wire format that this task has been using with it."""
        ...

    def resolve(self, path: str) -> PurePath:
        """A path as a tool would find it: absolute, with links followed. ValueError if that is unclear."""
        ...

    def show(self, kind: Literal["text", "progress"], text: str) -> None:
        """Pass live output to whoever is watching. It is not journalled."""
        ...

    async def prepare(self) -> ev.TaskPrepared:
        """Gather the model, system prompt, tools and verifier that the task will keep."""
        ...

    async def command(self, name: ev.CommandName) -> ev.CommandFinished:
        """Run the operator's `setup` or `finish` once. The output is whole."""
        ...

    async def sync(self) -> ev.Synced:
        """Run the operator's `sync`, and put the clone's work on top of what it fetched. It is safe to repeat."""
        ...

    async def check_arguments(self, tool: ToolSpec, call: Call) -> str | None:
        """The refusal of arguments that break the tool's schema. Asked only when the check may be slow."""
        ...

    async def check_answer(self, schema: Json, answer: str) -> ev.Checked:
        """Check the model's answer against the result schema, within limits on time and memory."""
        ...

    async def screen(self, call: Call) -> Sequence[Verdict]:
        """What the operator's hooks hold against the call: each one's question, and any denial."""
        ...

    async def preview(self, call: Call) -> Preview:
        """What a person needs to see in order to decide on the call."""
        ...

    async def call(self, tool: ToolSpec, call: Call, answer: Answer | None) -> Outcome:
        """Send the call once. The result is whole, and free of secrets."""
        ...

    async def bring_attachments(self) -> ev.AttachmentsShown | None:
        """Put them where the task's tools can read them. Returns what the model has yet to be told of that."""
        ...

    async def sandbox_is_gone(self) -> bool:
        """Whether the sandbox that the task last used has ended since."""
        ...

    async def stop_jobs(self) -> None:
        """When this returns, nothing that the task started still runs, and what it may not do has been undone."""
        ...

    async def keep(self, output_id: str, text: str) -> ev.Clipped:
        """Store the whole of a result that is about to be clipped."""
        ...

    async def inspect(self, verify: Verify) -> ev.Checked:
        """Compare the protected files and run the verifier's command. The detail is whole."""
        ...
