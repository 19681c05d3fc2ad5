"""One retry layer: waits are visible, bounded, free and can be cancelled."""

import pytest

from support.model_api import fail, say
from support.world import free_port


async def test_a_short_retry_after_is_honoured_and_a_refusal_costs_nothing(world):
    world.model.will(fail(429, retry_after=2), fail(529), say("Done."))

    task = await world.run()

    first, second, _ = world.events(task, "model_called")
    assert second["at"] - first["at"] >= 2
    assert task["usage"] == {"steps": 1, "tokens": world.model.tokens, "usd": pytest.approx(world.model.usd)}


@pytest.mark.parametrize(
    "refusal", [fail(429, retry_after=864_000), fail(429, "You exceeded your current quota", code="insufficient_quota")]
)
async def test_a_wait_of_days_or_an_empty_account_fails_at_once_and_can_be_resumed(world, refusal):
    world.configure(api="openai")
    world.model.will(refusal)

    task = await world.run()

    assert (task["status"], len(world.model.requests)) == ("failed", 1)
    assert (await world.resume(task))["status"] == "done"


async def test_a_stalled_stream_is_given_up_and_retried(world):
    world.configure(provider="idle_seconds = 2")
    world.model.will(say("One delta", stall=True), say("Done."))

    task = await world.run()

    assert (task["result"], task["usage"]["steps"], task["usage_estimated"]) == ("Done.", 2, True)


async def test_in_an_outage_tasks_wait_visibly_and_leave_the_provider_alone(world):
    world.configure("concurrency = 2")
    world.model.script = lambda request: fail(529, "Overloaded", retry_after=30)
    async with world.running() as host:
        tasks = [await world.submit() for _ in range(20)]
        for task in tasks:
            held = await world.once(task, lambda now: now["reason"])
            assert held["status"] == "queued" and held["reason"].startswith("provider:") and held["held_until"]
        assert len(world.model.requests) <= 5

        assert (await host.tasks.cancel(tasks[0]["id"]))["status"] == "cancelled"


async def test_an_outage_past_the_limit_fails_the_task(world):
    world.configure("outage_seconds = 0.1")
    world.model.script = lambda request: fail(500)

    task = await world.run()

    assert task["status"] == "failed" and "gave up after 2 tries" in task["reason"]


async def test_a_foreground_task_soon_reports_a_provider_that_is_not_there(world):
    world.model.url = f"http://127.0.0.1:{free_port()}"
    world.configure()

    async with world.running("foreground"):
        task = await world.run()

    assert (task["status"], task["usage"]["usd"]) == ("failed", 0) and "127.0.0.1" in task["reason"]
