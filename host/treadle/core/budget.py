"""The arithmetic of the cap: how large a call may be, so that its worst case still fits."""

from __future__ import annotations

import bisect
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from pydantic_core import to_json

from treadle.core.model import Prefix
from treadle.core.price import Price, nano
from treadle.core.values import AssistantMessage, Message, Setting, Usage

Count = Annotated[int, Field(gt=0, le=10**12, strict=True)]
Dollars = Annotated[float, Field(ge=0, le=10**6, strict=True)]
Seconds = Annotated[float, Field(gt=0, le=10**8, strict=True)]

FLOOR_TOKENS = 512  # a reply with less room than this is not worth paying for
CLOSING_TOKENS = 768  # kept back for the checkpoint's own words
PREAMBLE_TOKENS = 1000  # providers add a hidden prompt about tool use
FRAMING_TOKENS = 96  # around each block: its role, type and separators
IMAGE_TOKENS = 5000

Limit = Literal["steps", "tokens", "usd"]


class Budget(Setting):
    steps: Count = 50
    tokens: Count = 2_000_000
    usd: Dollars = 5.0
    seconds: Seconds = 3600
    output_tokens: Count = 16_000


@dataclass(slots=True)
class Tally:
    steps: int = 0
    tokens: int = 0
    nano_usd: int = 0
    seconds: float = 0.0

    def left_of(self, budget: Budget) -> Tally:
        return Tally(
            budget.steps - self.steps,
            budget.tokens - self.tokens,
            nano(budget.usd) - self.nano_usd,
            budget.seconds - self.seconds,
        )


@dataclass(frozen=True, slots=True)
class Closing:
    """Guesses that size the room kept for a closing call. A wrong one costs that call, never the cap."""

    growth: int  # tokens that this round's results will add
    cached: int = 0  # tokens of this prompt that will be read from the cache


def fit(
    left: Tally, price: Price, prompt: int, wanted: int, closing: Closing | None = None, floor: int = FLOOR_TOKENS
) -> int | Limit:
    """The largest max_tokens, up to `wanted`, whose worst case fits; or the limit that leaves no useful room."""

    def breach(output: int) -> Limit | None:
        steps, tokens, cost = 1, prompt + output, price.worst(prompt, output)
        if closing:
            later, cached = tokens + closing.growth, min(closing.cached, prompt)
            likely = price.worst(prompt - cached, output) + price.of(Usage(cache_read=cached))
            steps, tokens = 2, tokens + later + CLOSING_TOKENS
            cost = max(cost, likely + price.worst(later, CLOSING_TOKENS))
        if steps > left.steps:
            return "steps"
        if tokens > left.tokens:
            return "tokens"
        return "usd" if cost > left.nano_usd else None

    if breach(wanted) is None:
        return wanted
    floor = min(floor, wanted)
    return breach(floor) or floor - 1 + bisect.bisect(range(floor, wanted), False, key=lambda n: bool(breach(n)))


def prefix_bound(prefix: Prefix) -> int:
    """At most this many tokens: no tokenizer spends more than one on a byte."""
    tools = sum(_spaced([tool.name, tool.description, tool.parameters]) + FRAMING_TOKENS for tool in prefix.tools)
    return _blocks([prefix.system]) + tools + (PREAMBLE_TOKENS if prefix.tools else 0)


def message_bound(message: Message) -> int:
    if isinstance(message, AssistantMessage):
        if message.native:
            return _spaced(message.native) + FRAMING_TOKENS
        # Twice, because one wire format quotes the arguments a second time.
        calls = (2 * _spaced([call.id, call.name, call.arguments]) + FRAMING_TOKENS for call in message.calls)
        return _blocks([message.text]) + sum(calls)
    images = sum(len(result.images) for _, result in message.results)
    results = (call.id + result.text for call, result in message.results)
    return _blocks(results) + _blocks(message.texts) + images * IMAGE_TOKENS


def _blocks(texts: Iterable[str]) -> int:
    return sum(len(to_json(text)) + FRAMING_TOKENS for text in texts)


def _spaced(value: object) -> int:
    """A provider may render JSON with spaces, so count them."""
    return len(json.dumps(value, ensure_ascii=False).encode())
