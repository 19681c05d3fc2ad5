"""The cap holds, by the provider's own bill; and it is not timid."""

import itertools
import threading

import pytest

from support.model_api import fail, say, use
from support.world import eventually
from treadle.errors import Conflict, TreadleError
from treadle.service.requests import Resume

BOTH = pytest.mark.parametrize("api", ["anthropic", "openai"])


def runaway(size=600, **how):
    numbers = itertools.count()

    def script(request):
        if not request.may_call:
            return say("Done: some. Left: more.", greedy=how.get("greedy", False))
        return use("stub__echo", {"text": f"step {next(numbers)}", "size": size}, **how)

    return script


@pytest.fixture(autouse=True)
def stub(world):
    world.stub()


async def test_a_runaway_ends_with_its_own_checkpoint_and_goes_on_when_resumed(world):
    world.model.script = runaway(thinking="Again.")

    task = await world.run(steps=5)

    assert (task["status"], task["reason"], task["result"]) == ("escalated", "steps", "Done: some. Left: more.")
    assert [request.may_call for request in world.model.requests] == [True] * 4 + [False]
    assert world.model.requests[-1].tools == world.model.requests[0].tools
    with pytest.raises(Conflict, match="--max-steps"):
        await world.resume(task)

    world.model.will(use("stub__echo", {"text": "more"}), say("Finished."))
    task = await world.resume(task, steps=10)
    assert (task["status"], task["usage"]["steps"]) == ("done", 7)


@BOTH
@pytest.mark.parametrize("limit", [{"tokens": 90_000}, {"usd": 0.4}], ids=["tokens", "usd"])
@pytest.mark.parametrize(
    ("how", "bytes_per_token"), [({"greedy": True}, 3.5), ({"thinking": "é" * 99}, 1), ({"no_usage": True}, 1)]
)
async def test_the_bill_never_passes_the_cap(world, api, limit, how, bytes_per_token):
    world.configure(api=api)
    world.model.script, world.model.bytes_per_token = runaway(size=3000, **how), bytes_per_token

    task = await world.run(steps=500, **limit)

    ((kind, cap),) = limit.items()
    assert (task["status"], task["reason"]) == ("escalated", kind)
    assert 0 < getattr(world.model, kind) <= task["usage"][kind] + 1e-9 <= cap + 1e-9
    assert task["usage_estimated"] == ("no_usage" in how)


@BOTH
@pytest.mark.parametrize("cut", ["error", "drop", "end"])
async def test_a_stream_that_fails_is_spent_and_retried(world, api, cut):
    world.configure('gates.allow = ["stub__*"]', api=api)
    world.model.will(use("stub__effect", {"key": "half"}, cut=cut, greedy=True), say("Done."))

    task = await world.run()

    assert (task["status"], task["usage"]["steps"], world.effects) == ("done", 2, [])
    assert task["usage"]["usd"] >= world.model.usd > 0.2


async def test_streams_that_always_fail_stop_at_the_cap(world):
    world.model.script = lambda request: say("Half", cut="error", greedy=True)

    task = await world.run(usd=0.5)

    assert (task["status"], task["reason"]) == ("escalated", "usd") and 0.3 < world.model.usd <= 0.5


@BOTH
@pytest.mark.parametrize("size", [10, 1000, 7000])
async def test_a_runaway_uses_most_of_a_budget_of_twenty_steps(world, api, size):
    world.configure(api=api)
    async with world.running():
        world.model.script = runaway(size)
        assert (await world.run(steps=20))["usage"]["steps"] == 20
        tokens = world.model.tokens  # Measured, since it grows with every tool.

        world.model.script = runaway(size)
        task = await world.run(steps=500, tokens=tokens)

    assert task["usage"]["steps"] >= 17 and task["result"] == "Done: some. Left: more."
    assert 0.7 * tokens <= world.model.tokens - tokens <= tokens


async def test_the_provider_is_asked_to_count_only_when_the_bound_stops_a_call(world):
    await world.run()
    assert world.model.counts == 0

    task = await world.run(tokens=7000)
    assert (task["status"], world.model.counts) == ("done", 1)


async def test_a_budget_too_small_for_any_call_spends_nothing(world):
    task = await world.run(usd=0.001)

    assert (task["status"], task["reason"], world.model.requests) == ("escalated", "usd", [])
    assert f"treadle resume {task['id']} --max-usd" in task["result"]


async def test_the_journal_writes_the_checkpoint_when_the_model_cannot(world):
    world.model.will(use("stub__echo", {"text": "marker"}), fail(529))

    task = await world.run(steps=2)

    assert (task["status"], task["reason"]) == ("escalated", "steps")
    assert 'stub__echo {"text": "marker"} -> marker' in task["result"]


async def test_the_time_budget_cuts_a_slow_call(world):
    world.model.will(use("stub__wait", {"seconds": 600}), say("Checkpoint."))
    async with world.running() as host:
        await host.reports.tools()
        task = await world.run(seconds=3)

    assert (task["status"], task["reason"], task["result"]) == ("escalated", "seconds", "Checkpoint.")


async def test_a_reply_that_outlasts_the_time_budget_is_cut_and_charged_as_reserved(world):
    world.model.will(say("Never finished.", stall=True))
    async with world.running() as host:
        await host.reports.tools()
        task = await world.run(seconds=3)

    [called], [failed] = world.events(task, "model_called"), world.events(task, "model_failed")
    assert (task["status"], task["reason"]) == ("escalated", "seconds")
    assert failed["failure"]["message"] == "the task's time ran out"
    assert failed["charge"]["nano_usd"] == called["nano_usd"] > 0


@pytest.mark.parametrize("texts", [["same"], ["one", "other"]], ids=["repeating", "alternating"])
async def test_going_in_circles_earns_a_warning_and_then_a_stop(world, texts):
    circle = itertools.cycle(texts)
    world.model.script = lambda r: (
        use("stub__echo", {"text": next(circle), "size": 9000}) if r.may_call else say("Stuck.")
    )

    task = await world.run()

    assert (task["status"], task["reason"], task["usage"]["steps"]) == ("escalated", "stuck", 7 + len(texts))
    assert world.model.requests[-1].prompt.count("You are repeating") == 1


async def test_an_unpriced_model_is_refused_with_the_lines_to_paste(world):
    world.write("agents.d/odd.toml", 'model = "mock:invented"')

    with pytest.raises(TreadleError, match=r'(?s)\[models."mock:invented"\].*price = '):
        await world.run(agent="odd")
    assert not world.model.requests


async def test_at_the_daily_cap_a_task_is_held_across_restarts_until_the_cap_is_raised(world):
    world.configure("budget.daily_usd = 0.5")
    world.model.script = runaway(greedy=True)
    async with world.running():
        task = await world.submit()
        held = await world.once(task, lambda now: now["reason"] == "daily_usd")
    assert held["status"] == "queued" and 0.45 < world.model.usd <= 0.5

    async with world.running() as host:
        world.configure("budget.daily_usd = 0.49")  # So it is tried again, against the spend from before the restart.
        await eventually(lambda: len(world.events(task, "held")) == 2)
        assert world.model.usd <= 0.5 and (await host.reports.spend())["usd"] == pytest.approx(world.model.usd)
        world.model.script = None
        world.configure("budget.daily_usd = 5")
        assert (await world.outcome(task))["status"] == "done"


@pytest.mark.parametrize("cure", ["cap", "price"])
async def test_a_held_task_is_tried_again_only_when_a_cap_or_a_price_changes(world, cure):
    poor = world.write("agents.d/poor.toml", "budget.daily_usd = 0.001")
    async with world.running():
        task = await world.submit(agent="poor")
        await world.once(task, lambda now: now["reason"] == "daily_usd")
    journal = world.events(task)

    async with world.running():
        world.write("agents.d/other.toml", "budget.steps = 3")
        assert (await world.run(agent="other"))["status"] == "done"
    assert world.events(task) == journal

    if cure == "cap":
        poor.write_text("")
    else:
        settings = (world.config / "treadle.toml").read_text()
        world.write("treadle.toml", settings.partition("price =")[0] + "price = { input = 0, output = 0 }")
    assert (await world.outcome(task))["status"] == "done"


async def test_a_held_task_is_due_when_the_window_frees(world):
    world.configure("budget.daily_usd = 0.1")
    await world.run()
    world.sql("UPDATE ledger SET nano_usd = 100000000")
    async with world.running():
        task = await world.submit()
        await world.once(task, lambda now: now["reason"] == "daily_usd")
    ((minute,),) = world.sql("SELECT minute FROM ledger")
    assert world.events(task, "held")[0]["until"] == (minute + 24 * 60 + 1) * 60

    world.sql("UPDATE ledger SET minute = minute - 24 * 60 - 1")
    world.sql("UPDATE tasks SET not_before = not_before - (24 * 60 + 1) * 60")
    assert (await world.outcome(task))["status"] == "done"


async def test_an_agents_cap_holds_only_its_own_tasks_and_cannot_pass_the_ceiling(world):
    world.configure("budget.daily_usd = 0.4")
    world.write("agents.d/poor.toml", "budget.daily_usd = 0.001")
    world.write("agents.d/rich.toml", "budget.daily_usd = 1000")
    async with world.running():
        await world.once(await world.submit(agent="poor"), lambda now: now["reason"] == "daily_usd")
        assert (await world.run())["status"] == "done"
        world.model.script = runaway(greedy=True)
        await world.once(await world.submit(agent="rich"), lambda now: now["reason"] == "daily_usd")
    assert world.model.usd <= 0.4


async def test_a_task_waits_for_reservations_that_may_come_to_nothing(world):
    world.configure("budget.daily_usd = 0.4")  # Room for one worst case at a time.
    release = threading.Event()
    world.model.will(say("First.", hold=release))
    async with world.running():
        first = await world.submit()
        await eventually(lambda: world.model.requests)
        second = await world.submit()
        await eventually(lambda: world.events(second, "task_prepared"))
        release.set()
        assert [(await world.outcome(task))["status"] for task in (first, second)] == ["done", "done"]

    assert world.events(second, "model_called")[0]["at"] > world.events(first, "model_replied")[0]["at"] - 1
    assert [request.max_tokens for request in world.model.requests] == [16_000, 16_000]
    assert not world.events(second, "held")


async def test_spend_is_told_by_day_agent_model_and_trigger(world):
    world.write("agents.d/other.toml", "")
    async with world.running() as host:
        first, second = await world.run(), await world.run(agent="other", origin={"trigger": "hook"})
        spend = await host.reports.spend()

    costs = first["usage"]["usd"], second["usage"]["usd"]
    assert {row["agent"]: row["usd"] for row in spend["by_agent"]} == dict(
        zip(("default", "other"), costs, strict=True)
    )
    assert {row["trigger"]: row["usd"] for row in spend["by_trigger"]} == dict(zip((None, "hook"), costs, strict=True))
    assert sum(row["usd"] for row in spend["by_day"]) == pytest.approx(spend["by_model"][0]["usd"])
    assert spend["left_usd"] == pytest.approx(25 - world.model.usd)


async def test_a_reply_that_a_daily_cap_cuts_off_is_not_bought_again_until_it_fits(world):
    world.model.script = lambda request: say("long " * 3000)
    world.configure("budget.daily_usd = 0.05")
    async with world.running():
        task = await world.submit()
        for holds, cap in enumerate((0.10, 0.15, 0.20, 5), start=1):
            await eventually(lambda holds=holds: len(world.events(task, "held")) >= holds)
            world.configure(f"budget.daily_usd = {cap}")

        assert ((await world.outcome(task))["status"], len(world.model.requests)) == ("done", 2)


async def test_a_budget_raised_during_the_checkpoint_lets_the_task_go_on(world):
    release = threading.Event()
    world.model.will(use("stub__echo", {"text": "a"}), say("Checkpoint.", hold=release), say("Done."))
    async with world.running() as host:
        task = await world.submit(steps=2)
        await eventually(lambda: len(world.model.requests) == 2)
        await host.tasks.resume(task["id"], Resume(budget={"steps": 9}))
        release.set()

        assert (await world.outcome(task))["result"] == "Done."
