"""`wait` parks a task in the queue, where it has no worker and its running time stands still."""

import itertools

import pytest

from support.model_api import say, use, use_all
from support.world import eventually
from treadle.ops.pruning import prune
from treadle.service.requests import Resume

HOUR = 3600


def wait(seconds):
    return use("wait", {"seconds": seconds})


async def asleep(world, task):
    return await world.once(task, lambda now: now["hold"] == "wait")


def told(world, request):
    return world.model.requests[request].results[0].text


async def test_a_sleeping_task_holds_no_worker_or_place_in_the_queue_and_uses_no_running_time(world, clock):
    world.configure("concurrency = 1\nqueue_limit = 1")
    world.model.will(wait(5 * HOUR), say("Meanwhile."), say("Awake."))
    async with world.running():
        task = await asleep(world, await world.submit(seconds=60))
        assert (task["status"], task["reason"]) == ("queued", "wait") and task["held_until"]
        assert (await world.run())["result"] == "Meanwhile."

    clock.sleep(4 * HOUR)
    async with world.running() as host:
        await prune(host.store, host.outputs, host.places, 0.01)
        assert (await world.run())["result"] == "Awake."  # The sleeper was not due, so this one got the reply.
    clock.sleep(HOUR)

    assert (await world.outcome(task))["status"] == "done"
    assert told(world, -1).startswith("Waited 18,000 s. It is now ")


async def test_a_message_ends_a_wait_and_holds_back_what_followed_but_a_new_budget_does_neither(world, clock):
    world.configure('gates.allow = ["fs__*"]\nbudget.wait_seconds = 7200')
    calls = [("wait", {"seconds": 2 * HOUR}), ("fs__write", {"path": "a", "content": "x"})]
    world.model.will(use_all(calls), wait(2 * HOUR), wait(0), say("Done."))
    async with world.running() as host:
        task = await asleep(world, await world.submit())
        after_budget = await host.tasks.resume(task["id"], Resume(budget={"usd": 9}))
        assert (after_budget["hold"], after_budget["held_until"]) == ("wait", task["held_until"])
        clock.sleep(HOUR / 2)

        assert (await world.resume(task, "Stop waiting."))["status"] == "done"

    assert told(world, 1).startswith("Waited 1,80") and "until a message" in told(world, 1)
    assert world.model.requests[1].texts[-1] == "Stop waiting." and not (world.workspace / "a").exists()
    assert told(world, 2).startswith("Not run: only 5,3")  # What was not slept is not charged.
    assert "more than 0" in told(world, 3)


async def test_checking_between_waits_is_not_going_in_circles(world):
    world.configure("servers = []\ndelegate = true")
    check = use("read_output", {"id": "out-9"})
    world.model.will(*[check, wait(0.001)] * 8, *[check] * 7, say("Checkpoint."))

    task = await world.run()

    assert (task["reason"], len(world.model.requests)) == ("stuck", 24)  # Only once the waits had stopped.
    assert not any("repeating" in request.prompt for request in world.model.requests[:17])


async def test_in_the_foreground_waiting_is_running_time(world):
    world.configure("servers = []")
    world.model.will(wait(HOUR), say("Checkpoint."))
    async with world.running("foreground"):
        task = await world.run(seconds=1.5)

    assert (task["status"], task["reason"]) == ("escalated", "seconds")
    assert world.events(task, "held")[0]["seconds"] < 1.5
    assert "(waiting counts)" in world.model.requests[0].briefings[0]


async def test_a_foreground_task_that_was_interrupted_asleep_is_told_so_when_resumed(world):
    world.model.will(wait(60))
    async with world.running("foreground"):
        task = await asleep(world, await world.submit())

    assert (await world.outcome(task))["reason"] == "interrupted"
    assert (await world.resume(task))["status"] == "done"
    assert "until the task was stopped" in told(world, 1)


@pytest.mark.parametrize("step", [-30 * 24 * HOUR, 30 * 24 * HOUR])
async def test_a_step_of_the_clock_neither_strands_a_sleeper_nor_uses_up_its_budget(world, clock, step):
    world.model.will(wait(1), wait(0.001))
    async with world.running() as host:
        task = await asleep(world, await world.submit(wait_seconds=2))
        clock.step(step)
        host.dispatch.wake()

        assert (await world.outcome(task))["status"] == "done"
    assert told(world, 1).startswith("Waited 1 s.") and told(world, 2).startswith("Waited 0 s.")


async def test_a_sub_agents_waiting_comes_out_of_its_parents_and_a_cancel_reaches_it(world):
    world.configure("delegate = true\nservers = []\nbudget.wait_seconds = 100.5")
    part = use("delegate", {"prompt": "Part"})
    world.model.will(part, wait(0.2), say("Part done."), wait(100.4), part, wait(100))
    async with world.running() as host:
        task = await world.submit()
        await eventually(lambda: world.model.requests[5:] and world.sql("SELECT 1 FROM tasks WHERE hold = 'wait'"))
        await host.tasks.cancel(task["id"])

    assert told(world, 4) == "Not run: only 100 s of waiting are left."
    assert world.sql("SELECT status FROM tasks ORDER BY n") == [("cancelled",), ("done",), ("cancelled",)]


async def test_with_no_time_to_wait_the_tool_is_not_offered(world):
    world.configure("budget.wait_seconds = 0")

    await world.run()

    assert "wait" not in world.model.requests[0].tools


async def test_a_run_that_is_cut_after_any_event_waits_asks_and_remembers_once(world):
    world.configure('memory = true\nservers = []\ngates = { allow = ["remember"], expire_seconds = 0.001 }')

    def script(request):
        note = {"name": request.texts[0], "text": "kept"}
        calls = [("wait", {"seconds": 0.001}), ("remember", note), ("ask_user", {"question": "Well?"})]
        return say("Done.") if request.step else use_all(calls)

    def cut(state, event):
        if next(events) == cut_after:
            host.runner.cut()

    world.model.script = script
    async with world.running() as host:
        host.runner.observers.append(cut)
        for cut_after in range(17):
            events = itertools.count()
            task = await world.once(await world.submit(f"Cut {cut_after}"), lambda now: now["status"] == "done")

            assert [len(world.events(task, kind)) for kind in ("held", "approval_requested")] == [1, 1]
            assert [result["is_error"] for result in world.results(task)] == [False] * 3
        assert next(events) <= 16, "the last cut came before the end"
    assert world.sql("SELECT COUNT(*), MAX(n) FROM notes") == [(17, 17)]
