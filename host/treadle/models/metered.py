"""A model as the loop uses it: a wire format's adapter, fitted to its provider, with each reply's real cost."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from treadle.config.known_providers import maker_of
from treadle.core.model import Failure, Model, Reply, Request
from treadle.core.values import Call, UserMessage
from treadle.models.bills import cost_of, with_all_reasoning
from treadle.models.failures import over_the_rate_limit
from treadle.models.margins import Margins
from treadle.models.prices import Tariff
from treadle.models.sendable import fresh_id
from treadle.models.tool_dialects import Translation, translate, without_patterns

OPENAI_APIS = ("openai", "openai-responses")
MOST_CHARACTERS_A_TOKEN = 5  # more than ordinary text has, so that a count by it is too low


class MeteredModel:
    """One is made for each call, so its price stays the one that the journal has noted."""

    def __init__(self, adapter: Model, tariff: Tariff, margins: Margins) -> None:
        self.info = margins.info(tariff)
        self.adapter = adapter
        self._tariff, self._margins = tariff, margins

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply | Failure:
        translation = self._translation(request)
        outcome = await self.adapter.reply(_translated(request, translation), on_text)
        if isinstance(outcome, Failure):
            return _understood(outcome, request, translation.real_names)
        return self._priced(_with_real_names(outcome, translation.real_names), request)

    async def count(self, request: Request) -> int | None:
        return await self.adapter.count(_translated(request, self._translation(request)))

    def pause_seconds(self) -> float:
        return self.adapter.pause_seconds()

    def _translation(self, request: Request) -> Translation:
        key = f"tools for {self.info.name}"
        if key not in request.cache:
            provider, maker = self._tariff.endpoint.provider, maker_of(self.info.name.partition(":")[2])
            prefix = request.prefix if self._tariff.settings.takes_effort else replace(request.prefix, effort=None)
            if self.info.api in OPENAI_APIS:  # Claude's thinking is bound to the tools as they were first sent.
                prefix = without_patterns(prefix)
            request.cache[key] = translate(prefix, (provider, maker))
        translation: Translation = request.cache[key]
        return translation

    def _priced(self, reply: Reply, request: Request) -> Reply:
        usage = reply.usage and with_all_reasoning(reply.usage, reply.bill)
        cost = cost_of(reply.bill, usage, self._tariff)
        if usage and cost is not None:
            self._margins.learn(self._tariff, usage, request.max_tokens, cost)
        as_priced = usage is not None and cost == self.info.price.of(usage)
        return reply.model_copy(update={"usage": usage, "nano_usd": None if as_priced else cost, "bill": {}})


def _translated(request: Request, translation: Translation) -> Request:
    return request if translation.prefix is request.prefix else replace(request, prefix=translation.prefix)


def _with_real_names(reply: Reply, real_names: dict[str, str]) -> Reply:
    """`native` keeps the names that were sent, since it goes back to the provider."""
    if not real_names:
        return reply
    calls = tuple(call.model_copy(update={"name": real_names.get(call.name, call.name)}) for call in reply.calls)
    return reply.model_copy(update={"calls": calls})


def _understood(failure: Failure, request: Request, real_names: dict[str, str]) -> Reply | Failure:
    """The failure, in the light of the request that met it."""
    if failure.tool in real_names:
        failure = failure.model_copy(update={"tool": real_names[failure.tool]})
    if failure.cause == "bad_call":
        return _as_malformed_call(failure, request)
    if failure.tokens_a_minute and _least_new_tokens(request) > failure.tokens_a_minute:
        return over_the_rate_limit(failure)
    return failure


def _as_malformed_call(failure: Failure, request: Request) -> Reply:
    """A bad call is the model's mistake, which it can mend once it is told."""
    if not failure.tool or not request.may_call:
        return Reply(ending="invalid", detail=failure.message)
    return Reply(
        calls=(Call(id=fresh_id(request.used_ids), name=failure.tool, arguments={}, malformed=failure.message),)
    )


def _least_new_tokens(request: Request) -> int:
    """Only the last message is counted, since what is cached may be exempt from a rate limit."""
    last = request.messages[-1]
    texts = [*last.texts, *(result.text for _, result in last.results)] if isinstance(last, UserMessage) else []
    return sum(map(len, texts)) // MOST_CHARACTERS_A_TOKEN
