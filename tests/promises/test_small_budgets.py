"""A task that runs out has used what it could, leaves a checkpoint, and says what it needs in order to go on."""

import itertools
from contextlib import closing

import pytest

from support.model_api import say, use
from support.receiver import Receiver
from support.replaying import assert_all_replay, in_process
from treadle.notify.notifier import deliver_pending

CHECKPOINT = "Done: some. Left: more."


def runaway(size=600, closing_thought=None, **how):
    numbers = itertools.count()

    def script(request):
        if not request.may_call:
            return say(CHECKPOINT, thinking=closing_thought)
        return use("stub__echo", {"text": f"step {next(numbers)}", "size": size}, **how)

    return script


@pytest.fixture(autouse=True)
def calls_that_forbid_tools_miss_the_cache(world):
    world.stub()
    charge = world.model.charge

    def charge_with_misses(request, answer):
        blocks = request.blocks
        if not request.may_call:
            request.blocks = [block._replace(digest=block.digest + b"none") for block in blocks]
        usage, request.blocks = charge(request, answer), blocks
        return usage

    world.model.charge = charge_with_misses


@pytest.mark.parametrize(("size", "usd"), [(50, 0.05), (3000, 0.2)])
async def test_a_small_budget_is_mostly_used_and_still_buys_a_checkpoint_that_misses_the_cache(world, size, usd):
    world.model.script = runaway(size)

    task = await world.run(usd=usd)

    assert (task["reason"], task["result"]) == ("usd", CHECKPOINT)
    assert 0.75 * usd <= world.model.usd <= usd


async def test_a_summary_that_misses_the_cache_leaves_enough_for_the_checkpoint(world):
    world.configure(window=16_000)
    world.model.script = runaway(4000)
    async with world.running():
        tasks = [await world.run(f"Work on ${usd}.", usd=usd) for usd in (0.12, 0.14, 0.16, 0.18)]

    assert all(task["result"] == CHECKPOINT and task["usage"]["usd"] <= task["budget"]["usd"] for task in tasks)
    assert any(world.events(task, "compacted") for task in tasks)


async def test_a_model_that_always_thinks_has_room_to_think_before_its_checkpoint(world):
    world.model.script = runaway(thinking="hm " * 1500, closing_thought="hm " * 2500)

    task = await world.run(usd=0.3)

    assert task["result"] == CHECKPOINT
    assert world.events(task, "model_replied")[-1]["reply"]["ending"] == "end"


async def test_a_checkpoint_that_is_cut_off_is_completed_from_the_journal(world):
    world.model.will(use("stub__echo", {"text": "marker"}), say("So far I", stop="max_tokens"))

    task = await world.run(steps=2)

    assert task["result"].startswith("So far I") and 'stub__echo {"text": "marker"} -> marker' in task["result"]


async def test_replies_that_the_budget_cuts_off_stop_the_task_and_do_not_fail_it(world):
    world.model.script = lambda r: use("stub__echo", {"text": "x" * 40_000}) if r.may_call else say(CHECKPOINT)

    task = await world.run(usd=0.1)

    assert (task["status"], task["reason"]) == ("escalated", "usd")


@pytest.mark.parametrize(
    ("api", "budget"),
    [
        ("anthropic", {"usd": 0.001}),
        ("anthropic", {"usd": 0.06}),
        ("openai", {"usd": 0.08}),
        ("anthropic", {"tokens": 20_000}),
        ("anthropic", {"steps": 1, "usd": 0.025}),
    ],
)
async def test_the_totals_that_a_stop_names_buy_a_whole_step_however_long(world, api, budget):
    world.configure(api=api)
    world.model.script = runaway(2000)
    async with world.running():
        stopped = await world.run(**budget)
        need = stopped["need"]
        world.model.will(use("stub__echo", {"text": "long"}, text="word " * 10_000))

        resumed = await world.resume(stopped, **need["totals"])

    assert need["limit"] == stopped["reason"] and need["totals"].keys() == budget.keys()
    assert world.events(stopped, "stopped")[0]["need"] | {"text": need["text"]} == need
    assert "long" in [result["text"] for result in world.results(resumed)]


async def test_a_judge_that_does_not_fit_names_a_total_that_pays_for_it(world):
    world.configure('verify.rubric = "Is polite."')
    world.model.will(say("Thanks.", greedy=True), say("PASS"))
    async with world.running():
        stopped = await world.run(usd=0.025)
        resumed = await world.resume(stopped, **stopped["need"]["totals"])

    assert (stopped["reason"], resumed["verified"], resumed["need"]) == ("usd", True, None)


async def test_the_need_is_told_wherever_the_stop_is(world):
    world.model.script = runaway()
    with closing(Receiver()) as receiver:
        world.configure(f'notify = [{{ url = "{receiver.url}", on = ["escalated"] }}]')
        async with world.running() as host:
            task = await world.run(usd=0.04)
            await deliver_pending(host.config, host.places, host.store)
    need = task["need"]
    total = f"total of ${need['totals']['usd']:.2f}"

    assert task["result"] == CHECKPOINT and "would have had to reserve $" in need["text"] and total in need["text"]
    assert need["text"] in receiver.events()[0]["text"]
    for command in (["show", task["id"]], ["log", task["id"]], ["list"]):
        assert need["text"] in (await in_process(world, *command)).output
    assert "would have had to reserve $" in world.cli("run", "Go.", "--max-usd", "0.001").stderr


async def test_a_task_that_is_out_of_steps_is_told_so_in_steps(world):
    world.model.script = runaway()
    async with world.running():
        task = await world.run(steps=3)

    assert task["need"]["text"] == "It has too few steps left for another call. A total of 5 steps would let it go on."


async def test_a_hold_names_the_daily_cap_that_would_let_the_task_go_on(world):
    world.write("agents.d/poor.toml", "budget.daily_usd = 0.001")
    async with world.running():
        held = await world.once(await world.submit(agent="poor"), lambda now: now["reason"] == "daily_usd")
        (cap,) = held["need"]["daily_totals"]
        world.write("agents.d/poor.toml", f"budget.daily_usd = {cap['usd']}")
        task = await world.outcome(held)

    assert f"daily_usd of ${cap['usd']:.2f} for agent poor" in held["need"]["text"]
    assert (task["status"], task["need"]) == ("done", None)


async def test_a_stop_under_two_limits_replays_although_the_providers_count_would_have_lifted_one(world):
    task = await world.run(tokens=4000, usd=0.001)

    assert (task["status"], world.model.counts > 0) == ("escalated", True)
    assert task["need"]["totals"].keys() == {"tokens", "usd"}
    assert assert_all_replay(world) == 1
