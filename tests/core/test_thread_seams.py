"""A thread's events, where they meet waits, questions, sub-agents, caps, `sync`, attachments and fallbacks."""

import dataclasses
import re
import threading

import pytest

from support.files import attached
from support.hooks import trigger, triggering
from support.model_api import fail, use, use_all
from support.world import eventually
from treadle.core.untrusted import CLOSE, OPEN
from treadle.service.requests import NewTask, TriggerInput
from treadle.service.tasks import Origin

WAIT, ASK = ("wait", {"seconds": 9999}), ("ask_user", {"question": "May I?"})
WRITE = ("remember", {"name": "deployed", "text": "Yes."})
DELEGATING = 'servers = []\nquestions = true\ndelegate = true\ngates.allow = ["delegate"]'


@pytest.fixture
async def host(world):
    world.configure("servers = []")
    async with world.running() as running:
        yield running


async def send(world, prompt, by=None, **fields):
    return await world.host.tasks.submit(NewTask(prompt=prompt, thread="t", **fields), None, Origin(trigger=by))


async def asleep(world, task):
    return await world.once(task, lambda now: now["hold"] == "wait" and not now["events_waiting"])


@pytest.mark.parametrize("first", [WAIT, ASK])
@pytest.mark.parametrize("when", ["before", "after"])
async def test_an_event_does_not_hurry_on_a_write_that_was_to_follow_a_wait_or_a_question(world, host, first, when):
    world.configure('servers = []\nquestions = true\nmemory = true\ngates.allow = ["remember"]')
    world.model.will(use_all([first, WRITE], hold=(go := threading.Event())))
    task = await send(world, "Deploy, but not yet.")
    await eventually(lambda: world.model.requests)
    if when == "after":
        go.set()
        await world.once(task, lambda now: now["hold"] == "wait" or now["status"] == "waiting")

    await send(world, "Anything.")
    go.set()
    await world.outcome(task)

    assert world.results(task)[1]["text"].startswith("Not run: it followed") and not world.sql("SELECT 1 FROM notes")


@pytest.mark.parametrize("refused", [("wait", {"seconds": 1e7}), ("ask_user", {"question": " "})])
async def test_nor_does_a_wait_or_a_question_that_is_refused(world, host, refused):
    world.configure('servers = []\nquestions = true\nmemory = true\ngates.allow = ["remember"]')
    world.model.will(use_all([refused, WRITE]))
    await world.run()
    assert not world.sql("SELECT 1 FROM notes")


@pytest.mark.parametrize("call", [WAIT, ASK])
async def test_a_sub_agent_that_parks_after_its_parents_event_came_is_told_once_to_report(world, host, call):
    world.configure(DELEGATING)
    parks = use_all([call])
    world.model.will(use("delegate", {"prompt": "Help."}), dataclasses.replace(parks, hold=(go := threading.Event())))
    world.model.will(parks)
    await send(world, "Begin.")
    await eventually(lambda: len(world.model.requests) == 2)

    await send(world, "News.")
    go.set()

    await eventually(lambda: len(world.model.requests) == 3)
    await eventually(lambda: world.sql("SELECT 1 FROM tasks WHERE hold = 'wait' OR status = 'waiting'"))
    assert world.model.requests[2].prompt.count("report back now") == 1 and "News" not in world.model.requests[2].prompt
    assert len(world.model.requests) == 3


async def test_two_triggers_events_that_end_one_wait_are_each_paid_for_under_their_own_cap(world):
    world.configure("servers = []")
    trigger(world, "poor", kind="cron", schedule="0 3 1 1 *", prompt="x", daily_usd=0.0001)
    world.model.will(use_all([WAIT]))
    async with world.running():
        task = await asleep(world, await send(world, "Begin."))
    async with world.running("visitor"):
        await send(world, "Over its cap.", by="poor")
        await send(world, "The operator's.")

    task = await world.once(task, lambda now: now["hold"] == "daily_usd" or now["status"] == "done")

    assert (task["hold"], len(world.model.requests)) == ("daily_usd", 1)


async def test_every_event_of_a_long_turn_is_followed_by_a_sync(world, host):
    world.configure("servers = []\nsync = 'true'")
    world.model.script = lambda request: use_all([WAIT])
    for number in range(28):
        task = await asleep(world, await send(world, f"Event {number}"))
    assert len(world.events(task, "synced")) == 28


def with_fallback(world):
    world.configure('servers = []\nfallback = ["mock:n"]\n[models."mock:n"]\nprice = { input = 1, output = 1 }')


async def test_a_fresh_conversation_in_a_thread_is_told_where_the_attachments_are(world, host):
    with_fallback(world)
    await world.outcome(await send(world, "Begin.", attachments=attached({"first.bin": b"\0"})))
    world.model.will(fail(400, "prompt is too long: 300000 tokens > 200000 maximum"))

    task = await world.outcome(await send(world, "Go on."))

    assert world.events(task, "compacted") and "/first.bin" in world.model.requests[-1].prompt


async def test_a_fallback_model_gets_a_strangers_words_only_in_their_brackets(world, host):
    with_fallback(world)
    for number in range(12):
        await world.outcome(await send(world, f"{'Ours. ' * 60}{OPEN}{'stranger ' * 400}{number}{CLOSE}"))
    world.model.will(fail(400, "Your credit balance is too low to access the Anthropic API."))

    task = await world.outcome(await send(world, "Go on."))

    [fell_back] = world.events(task, "fell_back")
    opening = fell_back["handover"]["opening"]
    assert "It was told" in opening and "stranger" not in re.sub(f"{OPEN}[^{CLOSE}]*{CLOSE}", "", opening)


async def test_closing_a_finished_thread_does_not_count_towards_a_pause(world):
    world.configure("servers = []")
    trigger(world, "job", kind="cron", schedule="0 3 1 1 *", prompt="x", thread="t", pause_after=1)
    async with triggering(world, "daemon"):
        [task] = (await world.triggers.fire_now("job", TriggerInput()))["tasks"]
        await world.host.tasks.cancel((await world.outcome(task))["id"])
        assert [each["paused"] for each in await world.triggers.describe()] == [False]
