"""A long thread wakes from a snapshot, which changes nothing but how much of its journal is read."""

import re
import subprocess
import sys

import pytest

from support.model_api import fail, say, use
from support.world import eventually
from treadle.core.state import fold
from treadle.core.state.progress import Progress
from treadle.ops.pruning import prune
from treadle.service.requests import NewTask
from treadle.store.journal import reading, snapshots


@pytest.fixture(autouse=True)
def every_thread_is_long(world, monkeypatch):
    world.configure("servers = []")
    monkeypatch.setattr(snapshots, "LEAST_EVENTS", 1)


async def turn(world, number):
    """In a daemon of its own, unless one is running."""
    async with world.running() as host:
        task = await world.outcome(await host.tasks.submit(NewTask(prompt=f"event-{number}", thread="t")))
        await eventually(lambda: not host.runner._runs)
        return task


def events_read(world):
    return [int(number) for number in re.findall(r"event-(\d+)", world.model.requests[-1].prompt)]


async def whole_fold(host, task):
    return fold(reading.decode(await host.store.read(lambda tx: reading.bodies(tx, reading.task_row(tx, task["id"])))))


async def test_a_daemon_goes_on_with_the_state_that_it_has_in_memory(world):
    states = []
    async with world.running() as host:
        host.runner.observers.append(lambda state, event: states.append(state))
        for number in range(3):
            task = await turn(world, number)

        assert states[0] is states[-1] and states[-1] == await whole_fold(host, task)


@pytest.mark.parametrize("last", [say("Done."), fail(400)])
async def test_another_reads_only_what_is_new_and_reaches_the_state_of_the_whole_journal(world, monkeypatch, last):
    world.model.will(use("wait", {"seconds": 0.01}), say("Done."), last)
    await turn(world, 1)
    before = await turn(world, 2)
    states, read_after, bodies = [], [], reading.bodies
    monkeypatch.setattr(reading, "bodies", lambda *given, after=0: read_after.append(after) or bodies(*given, after))

    async with world.running() as host:
        host.runner.observers.append(lambda state, event: states.append(state))
        task = await turn(world, 3)

        assert min(read_after) == before["events"] - 1
        assert states[-1] == await whole_fold(host, task) and events_read(world) == [1, 2, 3]


@pytest.mark.parametrize(
    "spoilt",
    ["core_digest = 'another release', body = REPLACE(body, 'event-1', 'event-9')", "body = SUBSTR(body, 1, 99)"],
)
async def test_one_that_other_code_saved_or_that_is_damaged_is_passed_over_and_replaced(world, spoilt):
    await turn(world, 1)
    world.sql(f"UPDATE snapshots SET {spoilt}")

    task = await turn(world, 2)

    [(digest, body)] = world.sql("SELECT core_digest, body FROM snapshots")
    assert events_read(world) == [1, 2]
    assert (digest, snapshots.decoded(body).seq) == (snapshots.CORE_DIGEST, task["events"])


async def test_one_of_events_that_the_journal_has_lost_is_passed_over(world):
    async with world.running() as host:
        kept = (await turn(world, 1))["events"]
        await turn(world, 2)
        world.sql("DELETE FROM events WHERE seq > ?", kept)
        world.sql("UPDATE tasks SET seq = ?, status = 'waiting'", kept)
        for number in range(3, 11):  # so that the journal is as long again
            await host.tasks.submit(NewTask(prompt=f"event-{number}", thread="t"))
        world.sql("UPDATE tasks SET status = 'done'")

        await turn(world, 11)

    assert events_read(world) == [1, *range(3, 12)]


async def test_only_a_thread_has_one_and_it_is_pruned_with_its_task(world):
    async with world.running() as host:
        await world.run()
        await turn(world, 1)
        assert len(world.sql("SELECT 1 FROM snapshots")) == 1
        world.sql("UPDATE tasks SET updated_at = 0")

        await prune(host.store, host.outputs, world.places, days=1)

    assert not world.sql("SELECT 1 FROM snapshots")


def test_a_round_has_the_same_fingerprint_in_another_process():
    program = f"from {Progress.__module__} import *; print(Progress(this_round=[('a', 'b')]).fingerprint_of_round())"

    elsewhere = subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": "1"}, text=True)

    assert elsewhere.strip() == Progress(this_round=[("a", "b")]).fingerprint_of_round()
