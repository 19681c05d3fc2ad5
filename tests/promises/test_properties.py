"""Seeded properties of the budget arithmetic and of the fold."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model_api import fail, say, use_all
from treadle.core import events as ev
from treadle.core import words
from treadle.core.budget.limits import FLOOR_TOKENS, Closing, OverBudget, Tally, fit
from treadle.core.budget.price import Price, Rates
from treadle.core.lifecycle.recovery import settle_reservation_after_crash
from treadle.core.model import Reply
from treadle.core.state import apply, fold
from treadle.core.values import Usage

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
rate, tokens = st.integers(0, 10**11), st.integers(0, 400_000)


@st.composite
def prices(draw):
    thresholds = [0, *sorted(draw(st.sets(st.integers(1, 400_000), max_size=2)))]
    kinds = ("input", "output", "cache_read", "cache_write")
    return Price(tiers=[Rates(above=above, **{kind: draw(rate) for kind in kinds}) for above in thresholds])


@seeded
@given(prices(), st.builds(Usage, input=tokens, output=tokens, cache_read=tokens, cache_write=tokens), tokens, tokens)
def test_no_call_within_its_bounds_costs_more_than_the_worst_case(price, usage, spare_prompt, spare_output):
    assert price.of(usage) <= price.worst(usage.prompt + spare_prompt, usage.output + spare_output)


@seeded
@given(
    prices(),
    st.builds(Tally, st.integers(-1, 4), st.integers(-10, 10**6), st.integers(-10, 10**10)),
    st.integers(1, 200_000),
    st.integers(1, 64_000),
    st.none() | st.integers(0, 10_000),
)
def test_fit_gives_the_largest_reply_that_fits_or_names_a_limit(price, left, prompt, wanted, growth):
    def fits(output):
        calls = [(prompt, output)] + ([] if growth is None else [(prompt + output + growth, 768)])
        return (
            len(calls) <= left.steps
            and sum(a + b for a, b in calls) <= left.tokens
            and sum(price.worst(a, b) for a, b in calls) <= left.nano_usd
        )

    closing = None if growth is None else Closing(prompt, 0, prompt + growth, 768)
    verdict, floor = fit(left, price, prompt, wanted, closing), min(FLOOR_TOKENS, wanted)

    if isinstance(verdict, OverBudget):
        assert not fits(floor)
    else:
        output = verdict.max_tokens
        assert floor <= output <= wanted and fits(output) and (output == wanted or not fits(output + 1))


@seeded
@given(prices(), st.integers(0, 10**10), st.integers(1, 200_000), st.builds(Closing, *[tokens] * 4))
def test_no_guess_about_the_cache_lets_a_worst_case_past_the_cap(price, nano_usd, prompt, closing):
    verdict = fit(Tally(9, 10**9, nano_usd), price, prompt, 16_000, closing)

    assert verdict == OverBudget("usd") or price.worst(prompt, verdict.max_tokens) <= nano_usd


def erratic(chance):
    def call():
        text = "".join(chance.choices('aé€😀"\\\n\x01', k=chance.randrange(40)))
        return chance.choice(
            [
                ("stub__echo", {"text": text, "size": chance.choice([0, 500, 20_000])}),
                ("stub__effect", {"key": text.encode().hex()}),
                ("stub__echo", '{"text": '),
                ("no such tool", {}),
            ]
        )

    def script(request):
        how = {"thinking": chance.choice([None, "", "Hm."]), "no_usage": chance.random() < 0.1}
        calls = [call() for _ in range(chance.randint(1, 4))]
        ordinary = [use_all(calls, **how)] * 8 + [use_all(calls, ids=["same"] * len(calls), **how)]
        odd = [use_all(calls, stop=stop, **how) for stop in ("max_tokens", "schema_enforcement_failed")]
        odd += [say("", **how), say("Soon", stop="pause_turn", **how), say("Not a number.", **how), fail(529)]
        return chance.choice(ordinary + odd)

    return script


@pytest.mark.parametrize(("seed", "api"), [*enumerate(["anthropic", "openai"] * 3)])
async def test_any_prefix_of_a_journal_gives_a_request_that_is_accepted_and_within_its_bound(world, seed, api):
    world.stub()
    rules = 'servers = ["stub"]\ngates.allow = ["*"]\nverify = { schema = { type = "number" }, attempts = 9 }'
    world.configure(rules, api=api, window=60_000)
    world.model.script, world.model.bytes_per_token = erratic(random.Random(seed)), 1
    async with world.running() as host:
        task = await world.resume(await world.run(steps=8), "Go on.", steps=16)
        journal = [ev.EVENT.validate_python(event) for event in world.events(task)]
        world.model.script, world.model.window, checked = None, 10**6, 0

        for length in range(1, len(journal) + 1):
            state = fold(journal[:length])
            if not state.prepared:
                continue
            # The harshest way on: a crash here, then a cancel, then a resume.
            for event in (
                ev.RunCut(why="crash"),
                *settle_reservation_after_crash(state),
                ev.Stopped(status="cancelled"),
                ev.Resumed(),
            ):
                apply(state, event)
            message = state.conversation.next_message(words.GO_ON)
            reply = await host.models.get("mock:m").reply(state.conversation.request(message, 100, True), print)

            assert isinstance(reply, Reply), (length, reply)
            assert reply.usage.prompt <= state.conversation.bound(message)
            checked += 1

    assert checked > 30 and all(
        reply["charge"]["nano_usd"] <= called["nano_usd"]
        for called, reply in zip(
            world.events(task, "model_called"), world.events(task, "model_replied", "model_failed"), strict=True
        )
    )


def test_a_price_with_no_tier_for_the_prompt_is_never_taken_for_free():
    only_long = Price(tiers=(Rates(input=1, output=1, cache_read=1, cache_write=1, above=1000),))

    with pytest.raises(ValueError):
        only_long.worst(10, 10)
