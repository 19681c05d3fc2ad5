"""The arithmetic of the cap: how large a call may be, so that its worst case still fits."""

from __future__ import annotations

import bisect
import json
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from pydantic_core import to_json

from treadle.core.budget.price import Price, nano
from treadle.core.model import Prefix
from treadle.core.values import AssistantMessage, Message, Setting, Usage, Value

Count = Annotated[int, Field(gt=0, le=10**12, strict=True)]
Dollars = Annotated[float, Field(ge=0, le=10**6, strict=True)]
Seconds = Annotated[float, Field(gt=0, le=10**8, strict=True)]
WaitSeconds = Annotated[float, Field(ge=0, le=10**8, strict=True)]

FLOOR_TOKENS = 512  # a reply of unknown size is not worth paying for with less room than this
PREAMBLE_TOKENS = 1000  # providers add a hidden prompt about tool use
FRAMING_TOKENS = 96  # around each block: its role, type and separators
IMAGE_TOKENS = 5000
_SPACED_JSON = json.JSONEncoder(ensure_ascii=False, check_circular=False)

Limit = Literal["steps", "tokens", "usd"]


class Budget(Setting):
    """Dollars are the limit; steps and tokens catch runaways. A journal stores every field, so it keeps its own."""

    steps: Count = 250
    """Billed model calls of one task, its checkpoint included."""
    tokens: Count = 30_000_000
    """Input, cache reads, cache writes and output of one task."""
    usd: Dollars = 5.0
    """US dollars for one task."""
    seconds: Seconds = 3600
    """Running time of one task. Waiting for a person, a cap or a provider is free."""
    output_tokens: Count = 16_000
    """For one reply. A longer one is cut off, and none of its calls runs."""
    wait_seconds: WaitSeconds = 604_800
    """For all of a task's [waits](asking-and-waiting.md#waiting) together. 0 takes the tool `wait` away."""


@dataclass(slots=True)
class Tally:
    """An amount of each thing that a budget limits: what was spent, what is left, or what a call needs."""

    steps: int = 0
    tokens: int = 0
    nano_usd: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0

    def left_of(self, budget: Budget) -> Tally:
        """What remains of the budget once this has been spent. It can be negative."""
        return Tally(
            budget.steps - self.steps,
            budget.tokens - self.tokens,
            nano(budget.usd) - self.nano_usd,
            budget.seconds - self.seconds,
            budget.wait_seconds - self.wait_seconds,
        )

    def breaches(self, left: Tally) -> list[Limit]:
        """The limits under which less than this is left."""
        over: dict[Limit, bool] = {
            "steps": self.steps > left.steps,
            "tokens": self.tokens > left.tokens,
            "usd": self.nano_usd > left.nano_usd,
        }
        return [limit for limit, is_over in over.items() if is_over]


class DailyTotal(Value):
    """A `daily_usd` that would do, for an agent's cap, a trigger's, or with neither the overall one."""

    agent: str | None
    trigger: str | None
    usd: float


class Need(Value):
    """What a task that a limit has stopped or held needs in order to go on."""

    limit: Limit | Literal["daily_usd"]
    usd: float  # the least that its next call would have had to reserve
    tokens: int
    usd_with_checkpoint: float | None = None  # what had to be left for that call and a closing one
    tokens_with_checkpoint: int | None = None
    totals: dict[Limit, int | float] = {}  # a budget on which it takes at least one more whole step
    daily_totals: tuple[DailyTotal, ...] = ()


@dataclass(frozen=True, slots=True)
class Closing:
    """Guesses that size the room which a call leaves for a closing call. A wrong one costs that call, never the cap."""

    likely_prompt: int  # tokens that the first call's prompt will really have
    cached: int  # how many of those will be read from the cache
    prompt: int  # tokens of the closing call's prompt, without the first call's reply
    reply: int  # tokens that the closing call may write


@dataclass(frozen=True, slots=True)
class Affordable:
    """The call fits, with a reply of at most this many tokens."""

    max_tokens: int


@dataclass(frozen=True, slots=True)
class OverBudget:
    """Not even the shortest useful reply fits under this limit."""

    limit: Limit


def fit(
    left: Tally, price: Price, prompt: int, wanted: int, closing: Closing | None = None, floor: int = FLOOR_TOKENS
) -> Affordable | OverBudget:
    """The largest max_tokens, from `floor` up to `wanted`, whose worst case fits in what is left."""

    def breach(output: int) -> Limit | None:
        return next(iter(room_for(price, prompt, output, closing).breaches(left)), None)

    if breach(wanted) is None:
        return Affordable(wanted)
    floor = min(floor, wanted)
    if limit := breach(floor):
        return OverBudget(limit)
    sizes_that_fit = bisect.bisect(range(floor, wanted), False, key=lambda output: breach(output) is not None)
    return Affordable(floor + sizes_that_fit - 1)


def room_for(price: Price, prompt: int, output: int, closing: Closing | None = None) -> Tally:
    """What must be left before a call: its worst case, or its likely cost and a closing call if that is more."""
    alone = Tally(1, prompt + output, price.worst(prompt, output))
    if closing is None:
        return alone
    cached = min(closing.cached, closing.likely_prompt)
    # `worst` adds room for reasoning, which a call seldom fills. The closing call can have the same room after it.
    without_reasoning = output - price.margin.output_tokens
    likely = price.worst(closing.likely_prompt - cached, without_reasoning) + price.of(Usage(cache_read=cached))
    # The closing call forbids tools, which makes it miss the cache, so it is counted at its worst.
    closing_prompt = closing.prompt + output
    tokens = closing.likely_prompt + output + closing_prompt + closing.reply
    cost = likely + price.worst(closing_prompt, closing.reply)
    return Tally(2, max(alone.tokens, tokens), max(alone.nano_usd, cost))


def prefix_bound(prefix: Prefix) -> int:
    """At most this many tokens: no tokenizer spends more than one on a byte."""
    if not prefix.tools:
        return _block(prefix.system)
    listed = _spaced([[tool.name, tool.description, tool.parameters] for tool in prefix.tools])
    framing = len(prefix.tools) * (FRAMING_TOKENS - len(", "))  # It stands in place of the list's punctuation.
    return _block(prefix.system) + listed + framing + PREAMBLE_TOKENS


def message_bound(message: Message) -> int:
    """At most this many tokens, by the same rule as `prefix_bound`."""
    if isinstance(message, AssistantMessage):
        if message.native:
            return _spaced(message.native) + FRAMING_TOKENS
        # Twice, because one wire format quotes the arguments a second time.
        calls = (2 * _spaced([call.id, call.name, call.arguments]) + FRAMING_TOKENS for call in message.calls)
        return _block(message.text) + sum(calls)
    tokens = sum(map(_block, message.texts)) + len(message.images) * IMAGE_TOKENS
    for call, result in message.results:
        tokens += _block(call.id + result.text) + len(result.images) * IMAGE_TOKENS
    return tokens


def _block(text: str) -> int:
    return len(to_json(text)) + FRAMING_TOKENS


def _spaced(value: object) -> int:
    """A provider may render JSON with spaces, so count them."""
    return len(_SPACED_JSON.encode(value).encode())
