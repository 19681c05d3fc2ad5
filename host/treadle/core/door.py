"""The one door to a model. Nothing passes until its worst case is reserved, and all that passes is settled."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import anyio

from treadle.core import events as ev
from treadle.core.budget import FLOOR_TOKENS, Closing, Limit, Tally, fit
from treadle.core.model import Failure, Model, Reply, Request
from treadle.core.ports import Journal, Shortfall, World

CHECKPOINT_SECONDS = 60  # a closing call may run this far past the time budget
COUNT_MARGIN = 1.02  # providers say that their counts may be slightly off


@dataclass(frozen=True, slots=True)
class Errand:
    purpose: ev.Purpose
    model: Model
    request: Request  # its max_tokens is the most that is wanted
    bound: int  # on the prompt's tokens
    keep_back: Closing | None = None
    reason: str | None = None


async def call_model(journal: Journal, world: World, errand: Errand) -> Limit | None:
    """Make the call, or hold the task, or return the limit of the task's own budget that forbids the call."""
    state, price = journal.state, errand.model.info.price
    prompt, counted, may_count, cleared = errand.bound, False, True, False
    shortfall: Shortfall | None = None
    while True:
        own = output = fit(state.left, price, prompt, errand.request.max_tokens, errand.keep_back)
        # A reply that a daily cap has cut off once is not bought in scraps again.
        least = own if isinstance(own, int) and state.squeezed else FLOOR_TOKENS
        if shortfall and isinstance(own, int):
            output = fit(Tally(1, state.left.tokens, shortfall.room), price, prompt, own, floor=least)
        if isinstance(output, str) and output != "steps" and may_count:  # Only now is the bound what stops the call.
            may_count = False
            if (count := await errand.model.count(errand.request)) is not None:
                prompt, counted, shortfall = min(prompt, int(count * COUNT_MARGIN) + 16), True, None
                continue
        if isinstance(own, str):
            return own
        if isinstance(output, str):
            return await _hold(journal, "daily_usd", shortfall.frees_at if shortfall else 0)
        if not cleared and (pause := errand.model.pause_seconds()):
            return await _hold(journal, "provider: it is failing other calls", time.time() + pause)
        cleared = True
        called = ev.ModelCalled(
            purpose=errand.purpose,
            model=errand.model.info.name,
            prompt_tokens=prompt,
            max_tokens=output,
            nano_usd=price.worst(prompt, output),
            counted=counted,
            squeezed=output < own,
            reason=errand.reason,
        )
        granted = await journal.reserve(called, price.worst(prompt, min(output, least)))
        if granted is True:
            await journal.record(await _attempt(world, errand, called, state.left.seconds))
        if isinstance(granted, bool):
            return None
        shortfall = granted
        if called.nano_usd <= shortfall.room and (world.draining or not await journal.settled()):
            return await _hold(journal, "daily_usd", time.time() + 1)


async def _hold(journal: Journal, reason: str, until: float) -> Limit | None:
    await journal.decide(ev.Held(reason=reason, until=until))
    return None


async def _attempt(world: World, errand: Errand, called: ev.ModelCalled, seconds_left: float) -> ev.Event:
    request = replace(errand.request, max_tokens=called.max_tokens)
    outcome: Reply | Failure = Failure(kind="transient", message="the task's time ran out", billed=True)
    with anyio.move_on_after(max(seconds_left, 1) + (CHECKPOINT_SECONDS if called.purpose == "checkpoint" else 0)):
        spoken = called.purpose == "step"
        outcome = await errand.model.reply(request, lambda text: world.show("text", text) if spoken else None)
    if isinstance(outcome, Failure):
        return ev.ModelFailed(failure=outcome, charge=ev.at_reservation(called) if outcome.billed else ev.Charge())
    if outcome.usage is None:
        return ev.ModelReplied(reply=outcome, charge=ev.at_reservation(called))
    cost = errand.model.info.price.of(outcome.usage)
    return ev.ModelReplied(reply=outcome, charge=ev.Charge(usage=outcome.usage, nano_usd=cost, steps=1))
