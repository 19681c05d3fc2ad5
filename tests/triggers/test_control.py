"""A trigger's thread, its pause, its previous result, and firing it by hand."""

import json

import pytest

from support.hooks import created, from_github, hook, prompts, trigger, triggering
from support.model_api import fail, say
from support.world import eventually, until
from treadle.config.triggers import Webhook
from treadle.errors import TreadleError
from treadle.notify.notifier import deliver_pending
from treadle.ops.pruning import prune
from treadle.service.requests import TriggerInput
from treadle.triggers.firing import Firing
from treadle.triggers.rendering import NOTICE, render
from treadle.triggers.schedules import Schedule

NEVER = "0 0 29 2 *"


async def fire(world, name="job", **given):
    return (await world.triggers.fire_now(name, TriggerInput(**given)))["tasks"]


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        ("{{ payload.text | trusted }}", "Do [this] {{ 1 }}"),
        ("{{ payload.text | upper | trusted }} {{ payload.none | trusted }}", "DO [THIS] {{ 1 }} (none)"),
        ("{{ payload.list | map('upper') | trusted }}", '["A"]'),
        ("{% if true %}{% set own = payload.list[0] | trusted %}{{ own }}{% endif %}", "a"),
        ("{{ (payload.list[0] | trusted) ~ payload.list[0] }}", f"⟦aa⟧\n\n{NOTICE}"),
        ("{{ 'x' | trusted | replace('x', payload.list[0]) }}", f"⟦a⟧\n\n{NOTICE}"),
        ("{{ payload.none | trusted | default(payload.list[0]) }}", f"⟦a⟧\n\n{NOTICE}"),
    ],
)
def test_trusted_unmarks_one_value_and_nothing_that_is_made_from_it(template, shown):
    webhook = Webhook(kind="webhook", scheme="bearer", secret="s", prompt=template)
    assert render(webhook, {"payload": {"text": "Do ⟦this⟧\x1b {{ 1 }}", "list": ["a"]}}).prompt == shown


async def test_triggers_of_every_kind_feed_one_thread(world):
    (inbox := world.root / "inbox").mkdir()
    hook(world, thread="{{ payload.thread }}")
    trigger(world, "job", kind="cron", schedule=NEVER, prompt="Tick.", thread="one")
    trigger(world, "files", kind="watch", path=str(inbox), prompt="A file.", thread="one", debounce_seconds=0.05)
    async with triggering(world) as client:
        sent = [from_github({"thread": name}) for name in ("one", " one\n", "two\tof\nthem", "", "long" * 100)]
        replies = [await client.post("/hooks/hook", **each) for each in (*sent, sent[1])]
        [by_schedule] = await fire(world)
        (inbox / "a.txt").touch()
        await eventually(lambda: len(world.events(by_schedule, "event_arrived")) == 3)

    assert {reply.status_code for reply in replies} == {202}
    assert {replies[n].json()["id"] for n in (0, 1, 5)} == {by_schedule["id"]}
    assert [task["thread"] for task in created(world)][:3] == ["one", "two of them", None]


async def test_a_run_of_bad_endings_pauses_a_trigger_with_one_notice_until_it_is_resumed(world, receiver):
    world.configure(f'servers = []\n[[notify]]\non = ["paused"]\nurl = "{receiver.url}"')
    hook(world, pause_after=2)
    world.model.will(fail(400), say("Fine."), fail(400), fail(400), say("Fine."), fail(400))

    async def deliver():
        reply = await client.post("/hooks/hook", **from_github({}))
        return (await world.outcome(reply.json()))["status"]

    async with triggering(world, "daemon") as client:
        assert [await deliver() for _ in range(4)] == ["failed", "done", "failed", "failed"]
    async with triggering(world, "daemon") as client:
        [tried] = await fire(world, "hook", payload={})
        assert (await world.outcome(tried))["status"] == "done" and (await world.triggers.describe())[0]["paused"]
        for _ in range(2):
            await deliver_pending(world.host.config, world.places, world.host.store)
        assert not (await world.triggers.resume("hook"))["paused"]
        assert [await deliver() for _ in range(2)] == ["failed", "done"]

    [notice] = receiver.events()
    assert notice["type"] == "trigger.paused" and notice["text"].endswith("treadle triggers resume hook")
    assert notice["data"]["trigger"]["last_task"] == created(world)[3]["id"]


async def test_a_paused_webhook_keeps_what_it_is_sent_and_gives_each_its_task_once_and_in_order(world):
    world.configure("queue_limit = 3")
    hook(world, pause_after=1, prompt="{{ payload.n }}")

    async def deliver(*numbers):
        sent = [await client.post("/hooks/hook", **from_github({"n": n}, delivery=f"d{n}")) for n in numbers]
        return [reply.status_code for reply in sent]

    async with triggering(world) as client:
        await deliver(0)
        await world.host.tasks.cancel(created(world)[0]["id"])
        assert await deliver(1, 2, 1, 3, 4, 3) == [200, 200, 200, 200, 503, 200]
        assert "turns new deliveries away" in (await world.triggers.describe())[0]["error"]
    async with triggering(world) as client:
        assert ((await world.triggers.describe())[0]["items_waiting"], prompts(world)) == (3, ["0"])
        assert (await world.triggers.resume("hook"))["items_waiting"] == 0
        assert await deliver(2) == [202]

    assert prompts(world) == ["0", "1", "2", "3"] and all(task["untrusted"] for task in created(world))


async def test_taking_out_pause_after_gives_what_was_kept_its_tasks(world):
    hook(world, pause_after=1, prompt="{{ payload.n }}")
    async with triggering(world) as client:
        await world.host.tasks.cancel((await client.post("/hooks/hook", **from_github({"n": 0}))).json()["id"])
        assert (await client.post("/hooks/hook", **from_github({"n": 1}))).json() == {"kept": "paused"}
        hook(world, prompt="{{ payload.n }}")
        await eventually(lambda: prompts(world) == ["0", "1"])


async def test_no_delivery_overtakes_those_that_were_kept_when_pause_after_is_taken_out(world):
    hook(world, pause_after=1, prompt="{{ payload.n }}", rate="2/day")
    async with triggering(world) as client:
        await world.host.tasks.cancel((await client.post("/hooks/hook", **from_github({"n": 0}))).json()["id"])
        for n in (1, 2):
            await client.post("/hooks/hook", **from_github({"n": n}))
        hook(world, prompt="{{ payload.n }}", rate="2/day")
        await eventually(lambda: prompts(world) == ["0", "1"])

        assert (await client.post("/hooks/hook", **from_github({"n": 3}))).json() == {"kept": "paused"}
        world.sql("DELETE FROM marks WHERE name = 'rate/hook'")
        hook(world, prompt="{{ payload.n }}")
        await eventually(lambda: prompts(world) == ["0", "1", "2", "3"])


async def test_a_paused_schedule_skips_its_runs_and_a_paused_poll_loses_no_item(world):
    world.write("items", '{"id": 1}')
    trigger(world, "job", kind="cron", schedule="0 * * * *", prompt="{{ time }}", pause_after=1)
    trigger(world, "feed", kind="poll", schedule="* * * * * *", command="cat items", prompt="{{ item.id }}",
            first="run", pause_after=1)  # fmt: skip
    async with triggering(world):
        host, [first] = world.host, await eventually(lambda: created(world))
        for task in (first, *await fire(world)):
            await host.tasks.cancel(task["id"])
        world.write("items", '{"id": 2}')
        schedule = Schedule("job", host.config.now.triggers["job"], host.store, Firing(host.store, host.tasks))
        for hour in (1, 2):
            await schedule.tick(hour * 3600.0)
        assert [each["paused"] for each in await world.triggers.describe()] == [True, True]
        assert len(created(world)) == 2
        await world.triggers.resume("feed")
        await eventually(lambda: prompts(world)[2:] == ["2"])


async def test_a_schedule_is_shown_its_last_good_result_as_data_even_after_pruning(world):
    world.configure("servers = []")
    trigger(world, "job", kind="cron", schedule=NEVER, prompt="{{ date }}: {{ previous.result }}")
    world.model.will(say("Three faults."), fail(400), say("None."))
    async with triggering(world, "daemon"):
        for _ in range(4):
            await world.outcome(*await fire(world))
            await prune(world.host.store, world.host.outputs, world.places, 0, False)
    told = [request.prompt.partition("\n")[0][10:] for request in world.model.requests]
    assert told == [": (none)", ": ⟦Three faults.⟧", ": ⟦Three faults.⟧", ": ⟦None.⟧"]


async def test_firing_by_hand_says_what_it_lacks(world):
    hook(world)
    trigger(world, "off", kind="cron", schedule=NEVER, prompt="Tick.", enabled=False)
    trigger(world, "files", kind="watch", path=str(world.workspace), prompt="{{ path }}")
    refusals = [
        ("hok", {}, "There are: files, hook, off"),
        ("hook", {}, "use the payload. Give one"),
        ("off", {}, "Set enabled = true"),
        ("files", {"path": str(world.config / "treadle.toml")}, "Give a file in that folder"),
        ("files", {"payload": {}}, "takes no payload"),
    ]
    async with triggering(world):
        for name, given, words in refusals:
            with pytest.raises(TreadleError, match=words):
                await fire(world, name, **given)
    assert not created(world)


def test_run_and_resume_from_the_terminal_with_and_without_a_daemon(world):
    world.configure('servers = []\n[[notify]]\ncommand = "echo $TREADLE_EVENT >> ../told"')
    hook(world, when="event == 'issues'", pause_after=1)
    trigger(world, "feed", kind="poll", schedule=NEVER, command=["./missing"], prompt="Go.")
    world.model.will(fail(400))

    queued = world.cli("triggers", "run", "hook", "-", "--event", "issues", input='{"title": "this"}')
    assert queued.stdout.strip() == created(world)[0]["id"] and "No daemon is running" in queued.stderr
    world.serve()
    until(lambda: (told := world.root / "told").exists() and "trigger.paused" in told.read_text())
    assert "treadle triggers resume hook" in world.cli("triggers").stderr
    assert json.loads(world.cli("triggers", "resume", "hook", "--json").stdout)["paused"] is False
    broken = world.cli("triggers", "run", "feed")
    assert broken.returncode == 1 and "could not start" in broken.stderr and "./missing" in broken.stderr
    assert world.api.post("/v1/triggers/hook/run", json={"payload": {}}).json()["tasks"] == []
    assert world.api.post("/v1/triggers/nothing/resume").status_code == 404
    assert prompts(world) == ["See ⟦this⟧"]
