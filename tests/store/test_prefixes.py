"""What tasks have in common is stored once, and each journal still reads whole."""

import json

from support.model_api import say, use
from treadle.store import retention


async def test_tasks_share_one_copy_of_their_tools_until_the_last_is_pruned(world):
    world.stub("many")
    async with world.running() as host:
        first, second = await world.run("One"), await world.run("Two")
        lines = "".join([text async for text in host.tasks.events(second["id"])]).splitlines()
        [prepared] = [event for event in map(json.loads, lines) if event["type"] == "task_prepared"]
        everything = "SELECT body FROM events UNION ALL SELECT body FROM prefix_parts"

        assert len(prepared["deferred"]) > 250 and prepared["system"] and "prefix" not in prepared
        assert sum(f'"{prepared["deferred"][-1]["name"]}"' in body for (body,) in world.sql(everything)) == 1

        await host.store.write(retention.delete, [first["id"]], 2**40)
        assert (await world.resume(second, "Go on"))["status"] == "done"
        await host.store.write(retention.delete, [second["id"]], 2**40)
    assert not world.sql("SELECT digest FROM prefix_parts UNION SELECT digest FROM prefix_uses")


async def test_a_task_whose_prefix_is_gone_fails_and_is_not_run_with_no_tools(world):
    world.stub()
    world.model.will(use("stub__effect", {"key": "a"}), say("Done."))
    task = await world.run()
    [(digest,)] = world.sql("""SELECT digest FROM prefix_parts WHERE body LIKE '"tools":%'""")
    world.sql("DELETE FROM prefix_parts WHERE digest = ?", digest)

    ended = await world.decide(task)

    assert (ended["status"], world.effects, len(world.model.requests)) == ("failed", [], 1)
    world.sql("DELETE FROM events")
