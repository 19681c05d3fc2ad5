"""`--model`: a new model, whose calls are answered from the recording."""

import json

import pytest

from support.model_api import say, use, use_all
from support.replaying import in_process

ONE, TWO, WRITE = ("stub__echo", {"text": "one"}), ("stub__echo", {"text": "two"}), ("stub__effect", {"key": "a"})
ALLOW = 'gates.allow = ["stub__effect"]\n'


@pytest.fixture
async def task(world):
    world.stub()
    world.configure(ALLOW)
    world.model.will(use_all([ONE, TWO], thinking="Both."), use(*WRITE), say("Done."))
    return await world.run()


async def ask(world, task, *arguments):
    done = await in_process(world, "replay", task["id"], "--model", "mock:m", "--json", *arguments)
    assert done.stdout, done.output
    report = json.loads(done.stdout)
    assert done.exit_code == report["diverged"]
    return report


async def test_matching_calls_get_the_recorded_results_and_the_spend_is_in_the_ledger(world, task):
    world.model.will(use(*TWO, thinking="One at a time."), use_all([ONE, WRITE]), say("Done."))

    report = await ask(world, task)

    assert (report["diverged"], report["steps"], world.effects) == (False, 3, ["a"])
    assert world.model.requests[4].results[0].text == "two"
    assert world.model.requests[5].results[1] == world.model.requests[2].results[0]
    assert world.sql("SELECT SUM(nano_usd) FROM ledger")[0][0] / 1e9 == pytest.approx(world.model.usd)
    assert task["usage"]["usd"] + report["asked"]["usage"]["usd"] == pytest.approx(world.model.usd)


@pytest.mark.parametrize(
    ("replies", "step", "shown"),
    [
        ([use_all([ONE, TWO]), use("stub__effect", {"key": "b"})], 2, '-   "key": "a"\n+   "key": "b"'),
        ([use_all([ONE, WRITE])], 1, "-the model calls stub__echo\n+the model calls stub__effect"),
        ([use_all([ONE, TWO]), say("Done.")], 2, "+the model answers"),
        ([use_all([ONE, TWO, WRITE]), use(*ONE)], 3, "-the model answers"),
        ([use_all([ONE, TWO, WRITE]), say("Finished.")], 3, "-  Done.\n+  Finished."),
    ],
)
async def test_the_first_difference_ends_it_and_nothing_more_is_spent(world, task, replies, step, shown):
    world.model.will(*replies)

    found = (await ask(world, task))["divergence"]

    assert found["step"] == step and shown in found["diff"]
    assert (len(world.model.requests), world.effects) == (3 + len(replies), ["a"])


async def test_the_words_of_the_answer_can_be_left_out_of_it(world, task):
    world.model.will(use_all([ONE, TWO, WRITE]), say("Finished."))

    assert not (await ask(world, task, "--any-answer"))["diverged"]


@pytest.mark.parametrize(
    ("toml", "flags", "why"), [("", ["--max-usd", "0.001"], "--max-usd"), ("budget.daily_usd = 0.001", [], "daily cap")]
)
async def test_the_caps_hold(world, task, toml, flags, why):
    world.configure(ALLOW + toml)

    done = await in_process(world, "replay", task["id"], "--model", "mock:m", *flags)

    assert (done.exit_code, len(world.model.requests)) == (1, 3)
    assert why in done.stderr


async def test_no_model_is_paid_when_the_recording_itself_diverges(world, task):
    world.configure('gates.deny = ["stub__effect"]')

    report = await ask(world, task)

    assert (report["divergence"]["step"], report["asked"], len(world.model.requests)) == (2, None, 3)


async def test_follow_ups_are_repeated_and_a_sub_agent_is_not_run_again(world):
    world.configure("delegate = true")
    hand_out = use("delegate", {"prompt": "Count."})
    world.model.will(hand_out, say("Seven."), say("It is seven."), say("Sept."))
    task = await world.resume(await world.run(), "In French?")
    world.model.will(hand_out, say("It is seven."), say("Sept."))

    report = await ask(world, task)

    assert (report["diverged"], len(world.model.requests)) == (False, 7)
    assert world.model.requests[5].results[0].text == "Seven."
    assert world.model.requests[6].texts[-1] == "In French?"


async def test_a_recording_that_ends_at_an_approval_is_followed_that_far(world):
    world.stub()
    world.model.will(use(*WRITE), use(*WRITE))

    report = await ask(world, await world.run())

    assert (report["diverged"], len(world.model.requests), world.effects) == (False, 2, [])


async def test_the_recorded_workspace_need_not_be_on_this_machine(world, task):
    world.workspace.rename(world.root / "moved")
    world.model.will(use_all([ONE, TWO]), use(*WRITE), say("Done."))

    assert not (await ask(world, task))["diverged"]
