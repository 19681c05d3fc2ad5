"""Nothing is lost, and nothing is done twice."""

import itertools
import json
import shutil
import sqlite3
import threading
from contextlib import contextmanager

import anyio
import pytest

from support.model_api import say, use, use_all
from support.world import eventually
from treadle.core import events as ev
from treadle.errors import Busy, Unavailable
from treadle.service.requests import NewTask
from treadle.store.engine.sqlite import SQLite
from treadle.store.journal.stored_journal import DailyCaps, Fenced, StoredJournal
from treadle.store.queue import task_queue


@pytest.fixture(autouse=True)
def stub(world):
    world.stub()
    world.configure('gates.allow = ["stub__*"]')


class Crash:
    """From the nth write on, nothing more reaches the disk, as if the process had died there."""

    def __init__(self, monkeypatch):
        self.left, self.happened = None, False
        real = SQLite.writing

        @contextmanager
        def writing(engine, flush):
            with real(engine, flush) as connection:
                before = connection.total_changes
                yield connection
                if self.left is not None and connection.total_changes > before:
                    self.left -= 1
                    self.happened = self.left < 0
                    if self.happened:
                        raise sqlite3.OperationalError("the process is dead")

        monkeypatch.setattr(SQLite, "writing", writing)

    async def run_until(self, world, task, writes):
        self.left, self.happened = writes, False
        async with world.running():
            status = "SELECT status FROM tasks WHERE id = ?"
            await eventually(lambda: self.happened or world.sql(status, task["id"])[0][0] not in ("queued", "running"))
            self.left = -1
        crashed = self.happened and world.sql(status, task["id"])[0][0] in ("queued", "running")
        self.left = None
        return crashed


async def accept(world, prompt="Do the task."):
    async with world.running("visitor"):
        return await world.submit(prompt)


async def test_a_crash_at_each_write_in_turn_loses_nothing_and_repeats_nothing(world, monkeypatch):
    log = world.root / "effects"
    world.configure(
        f'gates.allow = ["stub__*"]\nservers = ["stub"]\nverify.schema = {{ type = "number" }}\n'
        f'setup = "echo $TREADLE_TASK-setup >> {log}"\nfinish = "echo $TREADLE_TASK-finish >> {log}"'
    )

    def script(request):
        name = request.texts[0]
        reads = [("stub__echo", {"text": "a"}), ("stub__echo", {"text": "b", "size": 20_000})]
        writes = [("stub__effect", {"key": f"{name}-1"}), ("stub__effect", {"key": f"{name}-2"})]
        return [use_all(reads + writes, thinking="Hm."), say("not a number"), say("42")][request.step]

    world.model.script = script
    crash, reasons = Crash(monkeypatch), []
    for writes in itertools.count():
        task = await accept(world, f"task{writes}")
        crashed = await crash.run_until(world, task, writes)
        async with world.running():
            task = await world.outcome(task)
            if task["status"] == "escalated":
                reasons.append(task["reason"])
                task = await world.resume(task)
        assert (task["status"], task["verified"]) == ("done", True)
        assert len(world.events(task, "model_replied")) == 3
        if not crashed:
            break

    assert writes >= 20 and len(world.effects) == len(set(world.effects))
    assert reasons == ["outcome_unknown"] * 4  # after each of the two calls and the two commands
    assert world.sql("SELECT SUM(nano_usd) FROM ledger")[0][0] >= world.model.usd * 1e9
    assert not world.sql("SELECT * FROM reservations")


async def test_a_write_of_unknown_outcome_is_named_and_the_model_is_told(world):
    calls = [
        ("stub__echo", {"text": "a"}),
        ("stub__effect", {"key": "pay", "seconds": 600}),
        ("stub__effect", {"key": "b"}),
    ]
    world.model.will(use_all(calls), say("Checked."))
    async with world.running():
        task = await world.submit()
        await eventually(lambda: world.effects)

    task = await world.outcome(task)
    assert (task["status"], task["reason"]) == ("escalated", "outcome_unknown")
    assert 'stub__effect {"key": "pay"' in task["result"]

    assert (await world.resume(task))["status"] == "done"
    done, unknown, unsent = world.model.requests[1].results
    assert (done.text, world.effects) == ("a", ["pay"])
    assert "may have run" in unknown.text and unsent.text.startswith("Not run")


async def test_cancelling_during_a_write_stops_it_and_leaves_every_call_answered(world):
    world.model.will(use_all([("stub__effect", {"key": "a", "seconds": 600}), ("stub__effect", {"key": "b"})]))
    async with world.running() as host:
        task = await world.submit()
        await eventually(lambda: world.effects)
        await host.tasks.cancel(task["id"][:6])
        task = await world.outcome(task)
        assert task["status"] == "cancelled" and "may have run" in task["result"]

        assert (await world.resume(task, "Never mind."))["status"] == "done"
    assert world.effects == ["a"] and len(world.model.requests[1].results) == 2


async def test_a_task_that_keeps_crashing_is_parked(world, monkeypatch):
    world.model.script = lambda request: use("stub__echo", {"text": "poison"})
    monkeypatch.setattr("treadle.runtime.world.RealWorld.call", lambda *_: 1 / 0)

    task = await world.run()

    assert (task["status"], task["reason"], len(world.model.requests)) == ("escalated", "interrupted", 1)
    assert len(world.events(task, "run_cut")) == 3


async def test_draining_lets_a_write_finish_and_begins_nothing_new(world):
    world.model.will(use_all([("stub__effect", {"key": "a", "seconds": 1}), ("stub__effect", {"key": "b"})]))
    async with world.running() as host:
        task = await world.submit()
        await eventually(lambda: world.effects)
        await host.drain(60)
        assert ((await host.tasks.show(task["id"]))["status"], world.effects) == ("queued", ["a"])

    assert ((await world.outcome(task))["status"], world.effects) == ("done", ["a", "b"])


async def test_a_foreground_task_that_is_cut_is_interrupted_and_no_daemon_takes_it_up(world):
    world.model.will(say("Never heard.", hold=threading.Event()))
    async with world.running("foreground"):
        task = await world.submit()
        await eventually(lambda: world.model.requests)

    task = await world.outcome(task)
    assert (task["status"], task["reason"], task["usage_estimated"]) == ("escalated", "interrupted", True)
    assert (await world.resume(task))["status"] == "done"


async def test_a_foreground_host_leaves_the_queue_alone(world):
    queued = await accept(world)

    async with world.running("foreground") as host:
        assert (await world.run())["status"] == "done"
        assert (await host.tasks.show(queued["id"]))["status"] == "queued"


async def test_an_idempotency_key_gives_the_first_task_even_at_once_and_after_a_restart(world):
    found = []

    async def submit(host):
        found.append((await host.tasks.submit(NewTask(prompt="Once."), "key-1"))["id"])

    for _ in range(2):
        async with world.running("visitor") as host, anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(submit, host)

    assert len(found) == 10 and [(found[0],)] == world.sql("SELECT id FROM tasks") and len(set(found)) == 1


async def test_a_runner_that_was_replaced_cannot_write(world):
    task = await accept(world)
    async with world.running("visitor") as host:
        store, old, new = host.store, task_queue.Claim(task["id"], 1, 1), task_queue.Claim(task["id"], 1, 2)
        assert await store.write(task_queue.claim, old, "old")
        lines = [body for (body,) in world.sql("SELECT body FROM events ORDER BY seq")]
        journal = StoredJournal(store, old, lines, DailyCaps(lambda task: [], None), 0)
        assert await store.write(task_queue.claim, new, "new") and not await store.write(task_queue.claim, old, "old")

        with pytest.raises(Fenced):
            await journal.decide(ev.Stopped(status="done"))
    assert not world.events(task, "stopped")


async def test_a_full_disk_refuses_new_tasks_and_loses_no_reply(world, caplog):
    release = threading.Event()
    world.model.will(say("Paid for. " * 3000, hold=release))
    async with world.running() as host:
        task = await world.submit()
        await eventually(lambda: world.model.requests)
        await host.store.write(lambda tx: tx.run("PRAGMA max_page_count = 1"))
        release.set()

        with pytest.raises(Unavailable, match=r"disk is full\. Free some disk space"):
            await world.submit("Long. " * 20_000)
        await eventually(lambda: "waiting for the store" in caplog.text)
        await host.store.write(lambda tx: tx.run("PRAGMA max_page_count = 1000000"))

        assert (await world.outcome(task))["status"] == "done"
    assert len(world.model.requests) == 1 and len(world.sql("SELECT id FROM tasks")) == 1


@pytest.mark.parametrize("fault", ["newer", "garbage"])
async def test_a_database_that_cannot_be_used_is_explained_and_left_as_it_is(world, tmp_path, fault):
    await accept(world)
    state = shutil.copytree(world.state, tmp_path / "copy")
    with sqlite3.connect(state / "treadle.db") as database:
        database.execute("INSERT INTO migrations VALUES ('999_from_the_future', 0)")
    database.close()
    if fault == "garbage":
        (state / "treadle.db").write_bytes(b"not a database" * 500)
    before = (state / "treadle.db").read_bytes()

    with pytest.raises(Unavailable, match={"newer": "Upgrade Treadle", "garbage": "Restore it from a backup"}[fault]):
        SQLite(state)
    assert (state / "treadle.db").read_bytes() == before


async def test_the_queue_is_bounded_for_each_source(world):
    world.configure("queue_limit = 3")
    async with world.running("visitor"):
        for _ in range(3):
            await world.submit(origin={"trigger": "busy"})
        with pytest.raises(Busy, match="queue is full"):
            await world.submit(origin={"trigger": "busy"})

        assert (
            (await world.submit())["status"] == (await world.submit(origin={"trigger": "busy2"}))["status"] == "queued"
        )


async def test_a_busy_trigger_cannot_starve_the_socket_or_another_trigger(world):
    world.configure("concurrency = 3")
    releases = [threading.Event() for _ in range(20)]
    holds = iter(releases)
    world.model.script = lambda request: say("Done.", hold=next(holds) if request.prompt == "flood" else None)
    async with world.running():
        for _ in releases:
            await world.submit("flood", origin={"trigger": "busy"})
        await eventually(lambda: len(world.model.requests) == 2)

        assert (await world.run("mine"))["status"] == "done"
        other = await world.submit("other", origin={"trigger": "quiet"})
        releases[0].set()
        assert (await world.outcome(other))["status"] == "done"


async def test_tasks_with_one_key_run_one_at_a_time_in_order(world):
    world.model.script = lambda r: say("Done.") if r.step else use("stub__effect", {"key": r.prompt, "seconds": 0.1})
    async with world.running():
        tasks = [await world.submit(f"t{n}", origin={"key": "same"}) for n in range(4)]
        await world.outcome(tasks[-1])

    assert world.effects == ["t0", "t1", "t2", "t3"]
    for earlier, later in itertools.pairwise(tasks):
        assert world.events(earlier, "stopped")[0]["at"] <= world.events(later, "run_started")[0]["at"]


async def test_a_finish_of_unknown_outcome_is_not_run_again_after_a_message(world):
    world.configure(f'finish = "echo pushed >> {world.root}/effects; sleep 600"')
    async with world.running():
        task = await world.submit()
        await eventually(lambda: world.effects)

    assert (await world.outcome(task))["reason"] == "outcome_unknown"
    assert ((await world.resume(task, "It is pushed; wrap up."))["status"], world.effects) == ("done", ["pushed"])


async def test_nothing_is_sent_or_reported_done_before_all_that_led_to_it_is_flushed(world, monkeypatch):
    commits, real = [], SQLite.writing

    @contextmanager
    def writing(engine, flush):
        with real(engine, flush) as connection:
            before = connection.execute("SELECT COUNT(*) FROM events").fetchone()[0]
            yield connection
            added = connection.execute("SELECT body FROM events ORDER BY seq LIMIT -1 OFFSET ?", [before]).fetchall()
            commits.extend((json.loads(row[0])["type"], flush) for row in added)

    write, read = ("stub__effect", {"key": "a"}), ("stub__echo", {"text": "a"})
    world.model.will(use_all([write, read]), use("stub__effect", {"key": "b"}), say("Done."))
    async with world.running():
        monkeypatch.setattr(SQLite, "writing", writing)
        await world.outcome(await world.submit())

    assert {kind for kind, flushed in commits if not flushed}.isdisjoint({"model_called", "tool_started", "stopped"})
    results = [(flushed, commits[at + 1]) for at, (kind, flushed) in enumerate(commits) if kind == "tool_finished"]
    # A read may take long, so the write before it does not wait. The others go with the intent that follows at once.
    assert results == [(True, ("tool_finished", False)), *[(False, ("model_called", True))] * 2]
