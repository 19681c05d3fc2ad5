"""Poll triggers. Each poll here is a fresh one, as after a restart."""

import asyncio
import json
import time

import pytest

from support.hooks import created, prompts, trigger, triggering
from support.world import eventually, until
from treadle.errors import TreadleError
from treadle.host import open_host
from treadle.ops.pruning import prune
from treadle.places import Places
from treadle.triggers.firing import Firing
from treadle.triggers.poll_output import read_items
from treadle.triggers.polling import Poller
from treadle.triggers.running import Triggers


def poll(world, **keys):
    world.write("list", "#!/bin/sh\necho >> ../runs\ncat items\n", executable=True)
    defaults = {
        "kind": "poll",
        "schedule": "* * * * *",
        "command": ["./list"],
        "prompt": "{{ item.id }}",
        "first": "run",
    }
    trigger(world, "feed", **defaults | keys)


def lists(world, *items):
    world.write("items", "\n".join(json.dumps(item if isinstance(item, dict) else {"id": item}) for item in items))


def poller(host):
    firing = Firing(host.store, host.tasks)
    return Poller("feed", host.config.now.triggers["feed"], host.config, host.places, host.store, firing)


async def once(host):
    await poller(host).poll()
    await poller(host).deliver()


async def described(host):
    [found] = await Triggers(host.config, host.places, host.store, host.tasks).describe()
    return found


async def test_a_poll_runs_on_its_schedule_and_an_empty_one_calls_no_model(world):
    lists(world)
    poll(world, schedule="* * * * * *", first="skip", prompt="Triage {{ item.title }}")
    async with triggering(world, "daemon"):
        await eventually(lambda: "true" in str(world.sql("SELECT value FROM marks WHERE name = 'poll/feed'")))
        assert not world.model.requests
        lists(world, {"id": 1, "title": "a fault"})
        [task] = await eventually(lambda: created(world))
        assert (await world.outcome(task))["status"] == "done"
    assert (prompts(world), task["untrusted"]) == (["Triage ⟦a fault⟧"], True)


async def test_first_skips_only_what_the_first_poll_that_works_finds(world):
    poll(world, first="skip")
    async with world.running("visitor") as host:
        await once(host)
        assert "failed (exit 1): cat: items: No such file" in (await described(host))["error"]
        for ids in ([1, 2], [3, "2", 1, 3], [], [1, 4]):
            lists(world, *ids)
            await once(host)
        assert (await described(host))["error"] is None
    assert prompts(world) == ["3", "4"]


async def test_mending_a_template_does_not_set_off_what_the_first_poll_found(world):
    poll(world, first="skip", prompt="{{ item.id + item.title }}")
    lists(world, {"id": 1, "title": "old"})
    async with world.running("visitor") as host:
        await once(host)
        assert "Item '1'" in (await described(host))["error"]
        poll(world, first="skip")
        lists(world, 1, 2)
        await once(host)
    assert prompts(world) == ["2"]


async def test_a_script_that_cannot_start_is_told_what_it_needs(world):
    poll(world)
    world.write("list", "#!/bin/sh\r\ncat items\r\n", executable=True)
    async with world.running("visitor") as host:
        await once(host)
        assert "LF line ends" in (await described(host))["error"]


async def test_no_failure_loses_an_item_and_one_bad_item_holds_up_no_other(world):
    poll(world, command="cat items; test ! -e ../broken", prompt="{{ 6 // item.id }}", when="not item.draft")
    (world.root / "broken").touch()
    lists(world, 1, {"title": "no id"}, 0, {"id": 2, "draft": True}, 3)
    async with world.running("visitor") as host:
        await once(host)
        assert not created(world)
        (world.root / "broken").unlink()
        await once(host)
        assert prompts(world) == ["6", "2"] and "Item '0'" in (await described(host))["error"]
        poll(world)
        await once(host)
        assert "Item 2 has no `id`" in (await described(host))["error"]
    assert prompts(world) == ["6", "2", "0", "2"]


async def test_items_past_the_rate_wait_in_order_even_if_they_are_listed_no_more(world):
    poll(world, rate="2/day")
    async with world.running("visitor") as host:
        for ids in (range(1, 6), [6]):
            lists(world, *ids)
            await once(host)
        assert (await described(host))["items_waiting"] == 4
        poll(world, rate="100/day")
        await poller(host).deliver()
    assert prompts(world) == [*"123456"]


async def test_an_item_outlives_its_pruned_task(world):
    poll(world)
    lists(world, 1)
    async with world.running("visitor") as host:
        await once(host)
        await host.tasks.cancel(created(world)[0]["id"])
        assert (await prune(host.store, host.outputs, host.places, 0, False)).deliveries == 1
        await once(host)
    assert not created(world)


async def test_a_poll_that_died_is_made_again_before_its_next_time(world):
    poll(world, schedule="0 0 * * *")
    lists(world, 1)
    midnight = time.time() // 86_400 * 86_400
    async with world.running("visitor") as host:
        await poller(host).tick(midnight - 10)
        assert await host.store.write(poller(host)._take_time, midnight)
        for later in (10, 200, 400):
            await poller(host).tick(midnight + later)
    assert (world.root / "runs").read_text() == "\n"


def test_a_kill_while_items_are_delivered_gives_each_once(world):
    poll(world, schedule="* * * * * *", agent="absent")
    world.write("agents.d/absent.toml", 'model = "mock:unpriced"')  # Its tasks fail at once, which is cheap.
    lists(world, *range(60))
    daemon = world.serve()
    until(lambda: created(world))
    daemon.kill()
    daemon.wait()
    world.serve()
    until(lambda: not world.sql("SELECT 1 FROM poll_items WHERE due IS NOT NULL"))
    assert prompts(world) == [*map(str, range(60))]


async def test_two_nodes_on_postgres_share_the_times_and_feed_a_thread_once_and_in_order(world):
    from support.cluster import PostgresServer

    with PostgresServer() as postgres:
        database = postgres.database()
        world.configure(f'cluster.postgres = "{postgres.url(database)}"')
        poll(world, thread="{{ item.id % 2 }}", pause_after=1)
        other_env = world.env | {"TREADLE_STATE": str(world.root / "other")}
        async with world.running("visitor") as a, open_host(Places.find(environ=other_env), "visitor", other_env) as b:
            for minute in range(4):
                lists(world, *range(minute * 4))
                await asyncio.gather(*(poller(node).tick(minute * 60.0 + 1) for node in (a, b)))
                await asyncio.gather(*(poller(node).deliver() for node in (a, b)))
            assert (world.root / "runs").read_text() == "\n" * 3
            lists(world, *range(16))
            await asyncio.gather(once(a), once(b))  # as when one is fired by hand
            await a.tasks.cancel((await a.tasks.page())["items"][0]["id"])
            assert (await described(b))["paused"]
        events = [json.loads(body) for (body,) in postgres.sql(database, "SELECT body FROM events ORDER BY task, seq")]
    assert [int(event["prompt"]) for event in events if "prompt" in event] == [*range(0, 16, 2), *range(1, 16, 2)]


@pytest.mark.parametrize(
    "printed",
    [
        '{"id": 1}\n{"id": "a"}\n',
        '\ufeff{"id": 1}\r\n\r\n{"id": "a"}',
        '[{"id": 1}, {"id": "a"}]',
        '{\n  "id": 1\n}\n{\n  "id": "a"\n}\n',
        '[{"id": 1}][{"id": "a"}, {"id": "1"}][]',
    ],
)
def test_items_are_read_as_tools_print_them(printed):
    assert [*read_items(printed).items] == ["1", "a"]


@pytest.mark.parametrize(
    ("printed", "fault"),
    [
        ('Fetching…\n{"id": 1}', "not JSON .*Fetching….*stderr"),
        ('[{"id": 1}, {"id"', "not JSON"),
        ('{"items": [{"id": 1}]}', "Item 1 has no `id`"),
        ('[{"id": null}, {"id": true}, {"id": ""}, 7]', "Item 1 has no `id`"),
        ("[" * 100_000, "nested too deeply"),
        ('{"id": 1}' * 10_001, "over 10,000 items"),
    ],
    ids=range(6),
)
def test_output_with_nothing_to_go_by_is_refused(printed, fault):
    with pytest.raises(TreadleError, match=fault):
        read_items(printed)
