"""The one way to a model. No call is made until its worst case is reserved, and every call made is settled."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.budget.limits import Affordable, OverBudget, Tally, fit
from treadle.core.budget.needs import need_of_daily_caps
from treadle.core.budget.planning import PlannedCall, with_count
from treadle.core.model import Failure, Model, Reply
from treadle.core.ports import Journal, Overtaken, Reserved, Shortfall, World
from treadle.core.prompting.outages import wait_for_breaker
from treadle.core.state import State

CHECKPOINT_SECONDS = 60  # a closing call may run this far past the time budget
COUNT_MARGIN = 1.02  # providers say that their counts may be slightly off
COUNT_MARGIN_TOKENS = 16
OUT_OF_TIME = Failure(kind="transient", message="the task's time ran out", billed=True)


@dataclass(frozen=True, slots=True)
class Sized:
    """A call that the task's budget and the daily caps, as last seen, both have room for."""

    call: PlannedCall
    max_tokens: int
    least_tokens: int  # the shortest reply for which it is worth making
    shortened_by_daily_cap: bool = False


@dataclass(frozen=True, slots=True)
class OverDailyCap:
    """The task could pay for the call, but a daily cap has no room for it."""

    shortfall: Shortfall
    call: PlannedCall
    max_tokens: int  # for which there is no room


async def call_model(journal: Journal, world: World, call: PlannedCall) -> OverBudget | None:
    """Make the call, or hold the task, or return the limit of the task's own budget that forbids the call."""
    model = world.model(call.model.name)
    shortfall: Shortfall | None = None
    while True:
        match await _size_with_count(journal.state, model, call, shortfall):
            case OverBudget() as over:
                return over
            case OverDailyCap() as capped:
                await _hold_for_daily_cap(journal, capped, capped.shortfall.frees_at)
                return None
            case Sized() as sized:
                call = sized.call
        # The breaker is asked only on the first round, since asking takes its one turn to probe.
        if shortfall is None and (pause := model.pause_seconds()):
            await wait_for_breaker(journal, world, ev.role_of(call.purpose), pause)
            return None
        shortfall = await _reserve_and_call(journal, world, model, sized)
        if shortfall is None:
            return None


async def _size_with_count(
    state: State, model: Model, call: PlannedCall, shortfall: Shortfall | None
) -> Sized | OverBudget | OverDailyCap:
    """Counting takes a request, so the provider is asked only when the bound on the prompt is what stops the call."""
    verdict = _size(state, call, shortfall)
    if isinstance(verdict, Sized) or verdict == OverBudget("steps") or call.counted:
        return verdict
    count = await model.count(call.request)
    if count is None:
        return verdict
    # Without the shortfall, so that the ledger is asked afresh when a call of the new size will fit.
    counted = _size(state, with_count(state, call, int(count * COUNT_MARGIN) + COUNT_MARGIN_TOKENS), None)
    # A count is journalled only with the call that it lets through, so any other must not decide which limit is named.
    return verdict if isinstance(counted, OverBudget) else counted


def _size(state: State, call: PlannedCall, shortfall: Shortfall | None) -> Sized | OverBudget | OverDailyCap:
    price, prompt = call.model.price, call.prompt_tokens
    own = fit(state.left, price, prompt, call.request.max_tokens, call.closing, call.floor)
    if isinstance(own, OverBudget):
        return own
    # A reply that a daily cap has cut off once is not bought in scraps again.
    least = own.max_tokens if state.model_calls.cut_short_by_daily_cap else min(call.floor, own.max_tokens)
    if shortfall is None:
        return Sized(call, own.max_tokens, least)
    match fit(Tally(1, state.left.tokens, shortfall.room), price, prompt, own.max_tokens, floor=least):
        case Affordable(max_tokens):
            return Sized(call, max_tokens, least, shortened_by_daily_cap=max_tokens < own.max_tokens)
        case OverBudget():
            return OverDailyCap(shortfall, call, least)


async def _reserve_and_call(journal: Journal, world: World, model: Model, sized: Sized) -> Shortfall | None:
    """Returns a daily cap's shortfall if the call is worth sizing again."""
    call, price = sized.call, sized.call.model.price
    called = ev.ModelCalled(
        purpose=call.purpose,
        model=call.model.name,
        prompt_tokens=call.prompt_tokens,
        max_tokens=sized.max_tokens,
        nano_usd=price.worst(call.prompt_tokens, sized.max_tokens),
        counted=call.counted,
        squeezed=sized.shortened_by_daily_cap,
        reason=call.reason,
    )
    match await journal.reserve(called, price.worst(call.prompt_tokens, sized.least_tokens)):
        case Reserved():
            await journal.record(await _attempt(world, model, call, called, journal.state.seconds_left))
        case Overtaken():
            pass  # The loop decides again, with the news.
        case Shortfall() as shortfall:
            only_others_in_the_way = called.nano_usd <= shortfall.room
            if not only_others_in_the_way or (not world.draining and await journal.settled()):
                return shortfall
            await _hold_for_daily_cap(journal, OverDailyCap(shortfall, call, sized.max_tokens), clock.now() + 1)
    return None


async def _hold_for_daily_cap(journal: Journal, capped: OverDailyCap, until: float) -> None:
    need = need_of_daily_caps(capped.call, capped.max_tokens, capped.shortfall)
    await journal.decide(ev.Held(kind="daily_usd", reason="daily_usd", until=until, need=need))


async def _attempt(
    world: World, model: Model, call: PlannedCall, called: ev.ModelCalled, seconds_left: float
) -> ev.ModelReplied | ev.ModelFailed:
    request = call.request
    if called.max_tokens != request.max_tokens:
        request = replace(request, max_tokens=called.max_tokens)
    seconds = max(seconds_left, 1) + (CHECKPOINT_SECONDS if called.purpose == "checkpoint" else 0)
    spoken = called.purpose == "step"
    try:
        async with asyncio.timeout(seconds) as time_limit:
            outcome = await model.reply(request, lambda text: world.show("text", text) if spoken else None)
    except TimeoutError:
        if not time_limit.expired():
            raise
        outcome = OUT_OF_TIME
    if isinstance(outcome, Failure):
        return ev.ModelFailed(failure=outcome, charge=ev.at_reservation(called) if outcome.billed else ev.Charge())
    return ev.ModelReplied(reply=outcome, charge=_charge(call, called, outcome))


def _charge(call: PlannedCall, called: ev.ModelCalled, reply: Reply) -> ev.Charge:
    if reply.usage is None:
        return ev.at_reservation(called).model_copy(update={"nano_usd": max(called.nano_usd, reply.nano_usd or 0)})
    cost = call.model.price.of(reply.usage) if reply.nano_usd is None else reply.nano_usd
    return ev.Charge(usage=reply.usage, nano_usd=cost, steps=1)
