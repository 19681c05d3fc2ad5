"""The one interface behind which every provider stands."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import Field

from treadle.core.budget.price import Price
from treadle.core.values import Call, Json, Message, ToolSpec, Usage, Value

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class ModelInfo(Value):
    """What the loop must know of a model in order to size and price a call. It is journalled."""

    name: str  # PROVIDER:MODEL
    price: Price
    context_window: int
    max_output_tokens: int
    api: str | None = None  # the wire format


@dataclass(frozen=True, slots=True)
class Prefix:
    """What opens every request of a task, byte for byte."""

    system: str
    tools: tuple[ToolSpec, ...] = ()
    effort: Effort | None = None  # None leaves it to the provider. A change would empty the provider's cache


@dataclass(frozen=True, slots=True)
class Request:
    """One call to a model, in no provider's format."""

    prefix: Prefix
    messages: Sequence[Message]  # alternating, first and last from the user
    max_tokens: int
    may_call: bool = True  # False keeps the tools and sets tool_choice to none
    used_ids: Container[str] = frozenset()  # call ids that this task has had
    # The adapters' own. Requests share one only while they share the prefix, and `messages[:-1]` only grows.
    cache: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)


Ending = Literal[
    "end",  # the model chose to stop; whether it wants tools is told by `calls`
    "max_tokens",  # cut off: no call of this reply runs
    "pause",  # the provider paused the turn
    "refusal",
    "overflow",  # cut off by the context window
    "invalid",  # the provider disowns the reply; it is discarded
]


class Reply(Value):
    """What a model answered, in no provider's format."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    ending: Ending = "end"
    detail: str = ""  # why it refused, or the stop reason that we did not know
    native: Json | None = None  # valid to send back as it is, given one result for each of `calls`
    usage: Usage | None = None  # None when the provider reported none
    bill: Json = Field(default_factory=dict, exclude=True)  # what the provider said of its cost, until it is priced
    nano_usd: int | None = None  # the bill, where the reply shows that it is not the model's price of `usage`
    api: str | None = None  # the wire format of `native`


class Failure(Value):
    """Why a call gave no reply. The loop goes by `kind` and `cause`, and `message` is for people."""

    kind: Literal[
        "transient",  # worth another try: throttled, overloaded, stalled, cut
        "unreachable",  # no connection was made
        "overflow",  # the prompt does not fit the window
        "bad_tool",  # the provider refused the definition of `tool`
        "fatal",  # a wrong key, no credit, an unknown model: trying again cannot help
    ]
    message: str  # one line: the cause and, where there is one, the remedy
    billed: bool = False  # True unless the provider surely did no paid work
    retry_after: float | None = None
    tool: str | None = None
    # Set on a fatal failure that another model would not meet. `model_gone` is retired, unknown or not on this account.
    # `bad_call`, a call that the provider refused to pass on, never reaches the loop: it is given a malformed call.
    cause: Literal["no_credit", "model_gone", "bad_call"] | None = None
    tokens_a_minute: int | None = None  # the rate limit on prompts that was met, if the provider names it


class Model(Protocol):
    """A provider's model, or a recording of one."""

    @property
    def info(self) -> ModelInfo: ...

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply | Failure:
        """Make one billable attempt, never two. Trouble is returned; cancellation propagates."""
        ...

    async def count(self, request: Request) -> int | None:
        """The prompt's tokens by the provider's free count, or None where it cannot be had."""
        ...

    def pause_seconds(self) -> float:
        """How long to stay away from a provider that is failing. Zero lets the caller make the next attempt."""
        ...
