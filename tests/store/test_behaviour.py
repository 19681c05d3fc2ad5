"""What a store promises. Every test here runs on SQLite and on Postgres."""

import asyncio
import json
import random
import secrets
import time
from functools import partial

import pytest

from treadle.core import events as ev
from treadle.core.budget.daily_caps import Cap
from treadle.core.budget.limits import Budget
from treadle.core.budget.price import Price
from treadle.core.model import Failure, ModelInfo
from treadle.core.ports import Overtaken, Reserved, Shortfall
from treadle.errors import Busy, Conflict, NotFound, TreadleError, Unavailable
from treadle.store import cursors, outbox, retention
from treadle.store.budget import ledger
from treadle.store.engine.database import Tx
from treadle.store.journal import control, views
from treadle.store.journal.appending import append
from treadle.store.journal.reading import bodies, task_row
from treadle.store.journal.stored_journal import DailyCaps, Fenced, StoredJournal
from treadle.store.queue import task_queue
from treadle.store.queue.task_queue import Claim

DOLLAR = 10**9
MODEL = ModelInfo(name="mock:m", price=Price(tiers=()), context_window=10_000, max_output_tokens=100)


async def submit(store, delivery=None, limit=1000, pinned=None, **fields):
    fields = {"id": secrets.token_hex(8), "prompt": "Do it.", "workspace": "/work", "budget": Budget()} | fields
    return await store.write(task_queue.submit, ev.TaskCreated(**fields), delivery, limit, pinned)


async def take(store, task, attempt=1, owner="node", cap=100 * DOLLAR):
    """A journal for the task, or None if the claim is refused."""
    claim = Claim(task.id, task.generation, attempt)
    if not await store.write(task_queue.claim, claim, owner):
        return None
    journal = StoredJournal(store, claim, await store.read(bodies, task), DailyCaps(lambda _: [Cap(cap)], None), 0)
    if not journal.state.prepared:
        await journal.record(ev.TaskPrepared(model=MODEL, system=""))
    return journal


def call(nano_usd):
    return ev.ModelCalled(purpose="step", model="mock:m", prompt_tokens=10, max_tokens=5, nano_usd=nano_usd)


def billed(nano_usd):
    failure = Failure(kind="transient", message="lost", billed=True)
    return ev.ModelFailed(failure=failure, charge=ev.Charge(nano_usd=nano_usd, steps=1))


async def now(store, task):
    return await store.read(task_row, task.id)


async def test_a_task_comes_back_as_it_was_given(open_store):
    prompt = "100% of 'it'? \\ \0 é 日本語 🧵 %s"
    task = await submit(open_store(), prompt=prompt, key="a\0b")

    row, lines = await open_store().read(views.journal_page, task.id[:6], 0, 10)

    assert json.loads(lines[0])["prompt"] == prompt
    assert json.loads(json.dumps(views.task_view(row)))["prompt"] == prompt.replace("\0", "\ufffd")
    assert row.created_at == json.loads(lines[0])["at"]


async def test_one_delivery_is_one_task_however_many_race_with_it(open_store):
    stores = [open_store() for _ in range(3)]

    tasks = await asyncio.gather(*(submit(store, "hook/1") for store in stores * 5))

    assert len({task.id for task in tasks}) == 1
    assert len((await stores[0].read(views.tasks, 50))["items"]) == 1


async def test_ranges_of_ids_and_lanes_do_not_depend_on_the_locale(store):
    for task_id in ("aa00", "a900", "a10f", "ab00"):
        await submit(store, id=task_id)
    for trigger in ("ci", "ci-2", "ci.x", "CI", "ci0", "cia"):
        await submit(store, limit=1, trigger=trigger, id=f"f{secrets.token_hex(4)}")  # Clear of the prefixes below.

    with pytest.raises(Busy):
        await submit(store, limit=1, trigger="ci", agent="other")
    assert [(await store.read(views.find, prefix)).id for prefix in ("aa", "a9", "a1")] == ["aa00", "a900", "a10f"]
    with pytest.raises(TreadleError, match="More than one"):
        await store.read(views.find, "a")
    with pytest.raises(NotFound):
        await store.read(views.find, "ac")
    lanes = await store.read(lambda tx: list(task_queue.lanes(tx)))
    assert (len(lanes), lanes) == (7, sorted(lanes))


async def test_search_takes_its_text_literally_and_pages_newest_first(store):
    for prompt in ("50% off", "500 off", "a_b", "axb", "Émile?"):
        await submit(store, prompt=prompt)

    async def found(search=None, before=None, limit=9):
        page = await store.read(views.tasks, limit, before, search)
        return [task["prompt"] for task in page["items"]], page["next"]

    assert [(await found(text))[0] for text in ("0% OFF", "a_b", "Émile?")] == [["50% off"], ["a_b"], ["Émile?"]]
    first, cursor = await found(limit=3)
    assert (first, await found(before=int(cursor))) == (["Émile?", "axb", "a_b"], (["500 off", "50% off"], None))


async def test_a_run_adds_to_its_row_as_others_have_left_it(store):
    task = await submit(store)
    journal = await take(store, task)
    assert await journal.reserve(call(DOLLAR), 1) == Reserved()

    await store.write(append, await now(store, task), ev.CancelRequested())
    await journal.record(billed(7))
    assert journal.state.outcome.cancelling
    assert await journal.decide(ev.Stopped(status="cancelled"))

    row = await now(store, task)
    assert (row.cancelling, row.steps, row.nano_usd, row.seq) == (False, 1, 7, journal.seq)


async def test_a_claim_must_be_higher_than_the_last_and_fences_it_out(store):
    task = await submit(store)
    old = await take(store, task, attempt=1, owner="frozen")
    assert await old.reserve(call(DOLLAR), 1) == Reserved()
    new = await take(store, task, attempt=3, owner="healthy")
    before = await now(store, task)

    assert await take(store, task, attempt=2, owner="frozen") is None
    assert await take(store, task, attempt=3, owner="frozen") is None
    with pytest.raises(Fenced):
        await old.record(billed(1))
    await store.write(task_queue.cut_claimed, Claim(task.id, task.generation, 1), "crash")

    assert await now(store, task) == before
    assert await store.read(ledger.standing, Cap(0)) == (DOLLAR, 0)  # The lost call counts at its worst.
    assert await new.decide(ev.Stopped(status="done", result="ok"))


async def test_an_old_generation_cannot_claim_at_any_attempt(store):
    task = await submit(store)
    await (await take(store, task)).decide(ev.Held(reason="later", until=0))

    assert await take(store, task, attempt=99) is None
    assert await take(store, await now(store, task))


async def test_reservations_from_many_processes_never_pass_the_cap(open_store):
    stores = [open_store() for _ in range(3)]
    journals = [await take(store, await submit(store), cap=10 * DOLLAR) for store in stores * 8]

    answers = await asyncio.gather(*(journal.reserve(call(3 * DOLLAR), 1) for journal in journals))

    assert answers.count(Reserved()) == 3
    assert sum(isinstance(answer, Shortfall) for answer in answers) == 21
    assert await stores[0].read(ledger.standing, Cap(0)) == (0, 9 * DOLLAR)


async def test_spend_adds_up_in_whole_numbers(store):
    for agent in ("a", "a", "b"):
        journal = await take(store, await submit(store, agent=agent))
        await journal.reserve(call(9 * DOLLAR), 1)
        await journal.record(billed(5 * DOLLAR + 1))

    history = await store.read(ledger.history, 0)

    assert await store.read(ledger.standing, Cap(0, agent="a")) == (10 * DOLLAR + 2, 0)
    assert sum(row.nano_usd for row in history) == 15 * DOLLAR + 3
    assert {type(getattr(row, column)) for row in history for column in ("hour", "calls", "nano_usd")} == {int}


async def test_a_key_runs_its_tasks_one_at_a_time_and_in_order(store):
    first, second = await submit(store, key="k"), await submit(store, key="k")

    assert await take(store, second) is None
    journal = await take(store, first)
    assert (await store.read(task_queue.due, 5))[0] == []
    await journal.decide(ev.Stopped(status="done"))
    assert [task.id for task in (await store.read(task_queue.due, 5))[0][0]] == [second.id]


async def test_a_held_task_is_due_at_its_time_or_when_woken(store):
    task, later = await submit(store), time.time() + 3600
    journal = await take(store, task, cap=DOLLAR)
    assert isinstance(await journal.reserve(call(2 * DOLLAR), 1), Shortfall)
    await journal.decide(ev.Held(reason="daily_usd", until=later))

    assert await store.read(task_queue.due, 5) == ([], later)
    assert [(row.payer, row.tasks) for row in await store.read(outbox.held)] == [("default", 1)]
    await store.write(task_queue.wake, "daily_usd")
    assert len((await store.read(task_queue.due, 5))[0]) == 1


async def waiting_task(store, approval, expires_at=None):
    task = await submit(store)
    asked = ev.ApprovalRequested(id=approval, call_id="c", tool="t", arguments={}, reason="r", expires_at=expires_at)
    await (await take(store, task)).decide(asked, ev.Stopped(status="waiting"))
    return task


async def test_an_approval_is_decided_once_or_expires(open_store):
    stores = [open_store() for _ in range(3)]
    asked, stale = await waiting_task(stores[0], "aa11"), await waiting_task(stores[0], "bb22", expires_at=1.5)

    decisions = (store.write(control.decide, ev.ApprovalDecided(id="aa", decision="deny", by="me")) for store in stores)
    answers = await asyncio.gather(*decisions, return_exceptions=True)
    assert await stores[1].read(control.next_expiry) == 1.5
    await stores[1].write(control.expire)

    assert sum(isinstance(answer, Conflict) for answer in answers) == 2
    assert [(await now(stores[2], task)).status for task in (asked, stale)] == ["queued", "queued"]
    assert (await stores[2].read(views.approvals, 10))["items"] == []


async def test_a_cancel_from_outside_reaches_the_runner_before_its_next_decision(open_store):
    store = open_store()
    task = await submit(store)
    journal = await take(store, task)

    await open_store().write(control.cancel, task.id)

    assert await store.read(task_queue.cancelling) == [task.id]
    assert await journal.reserve(call(1), 1) == Overtaken()
    assert journal.state.outcome.cancelling


async def test_a_dead_process_leaves_no_reservation_and_no_running_task(store):
    daemons, pinned = await submit(store), await submit(store, pinned="dead")
    for task in (daemons, pinned):
        await (await take(store, task, owner="dead")).reserve(call(DOLLAR), 1)
    assert await store.read(task_queue.owners) == {"dead"}

    await store.write(task_queue.release, "dead", "crash")

    assert [(await now(store, task)).status for task in (daemons, pinned)] == ["queued", "escalated"]
    assert await store.read(ledger.standing, Cap(0)) == (2 * DOLLAR, 0)
    assert await store.read(task_queue.owners) == set()


@pytest.mark.parametrize("fault", ["refusal", "unforeseen refusal", "bug", "bad sql"])
async def test_an_operation_that_fails_leaves_nothing_and_spares_its_neighbours(store, fault):
    def failing(tx):
        cursors.put(tx, "failing", 1)
        if fault == "bad sql":
            tx.run("INSERT INTO marks VALUES (?, ?)", "failing", "again")
        raise Conflict("no") if "refusal" in fault else ZeroDivisionError

    writes = [
        store.write(cursors.put, "before", 1),
        store.submit(failing, flush=True, may_refuse=fault != "unforeseen refusal"),
        store.write(cursors.put, "after", 1),
    ]
    _, error, _ = await asyncio.gather(*writes, return_exceptions=True)

    assert isinstance(error, Exception) and not isinstance(error, Unavailable)
    assert [await store.read(cursors.get, name) for name in ("before", "failing", "after")] == [1, None, 1]


@pytest.mark.parametrize("neighbours", [(), ("next", "last")])
@pytest.mark.parametrize("fault", [None, Conflict, ZeroDivisionError])
async def test_a_brief_write_is_all_or_nothing_and_spares_those_behind_it(store, fault, neighbours):
    def brief(tx):
        cursors.put(tx, "brief", (cursors.get(tx, "brief") or 0) + 1)
        if fault:
            raise fault("no")
        return "stored"

    await store.write(cursors.put, "earlier", 1)  # A store's first write is always the writer's.
    first = store.submit(brief, flush=True, may_refuse=False, is_brief=True)
    others = [store.write(cursors.put, name, 1) for name in neighbours]
    outcome, *_ = await asyncio.gather(first, *others, return_exceptions=True)

    assert isinstance(outcome, fault) if fault else outcome == "stored"
    assert await store.read(cursors.get, "brief") == (None if fault else 1)
    assert [await store.read(cursors.get, name) for name in neighbours] == [1] * len(neighbours)


async def test_urgent_writes_go_ahead_of_those_that_gather_and_each_kind_keeps_its_order(store, monkeypatch):
    monkeypatch.setattr("treadle.store.engine.database.GATHER_SECONDS", 0.5)  # However busy the machine is.

    def note(name, tx):
        cursors.put(tx, "order", [*(cursors.get(tx, "order") or []), name])
        if name == "refused":
            raise Conflict("no")

    writes = []
    for usual, urgent in (("a", "first"), ("b", "refused"), ("c", "second")):
        writes += [store.write(partial(note, usual)), store.write_urgently(partial(note, urgent))]
    await asyncio.gather(*writes, return_exceptions=True)

    order = await store.read(cursors.get, "order")
    assert [name for name in order if len(name) == 1] == ["a", "b", "c"]
    assert [name for name in order if len(name) > 1] == ["first", "second"]
    assert order.index("first") < order.index("a")


async def test_writes_of_every_kind_at_once_each_land_once_and_in_their_callers_order(store):
    def count(name, tx):
        cursors.put(tx, name, total := (cursors.get(tx, name) or 0) + 1)
        return total

    async def caller(name):
        choices = random.Random(name)
        kinds = [store.write, store.write_urgently, partial(store.submit, flush=False)]
        kinds.append(partial(store.submit, flush=True, may_refuse=False, is_brief=True))
        for expected in range(1, 101):
            await asyncio.sleep(choices.choice([0, 0.001, 0.01]))
            assert await choices.choice(kinds)(partial(count, name)) == expected

    await asyncio.gather(*map(caller, "abc"))

    assert [await store.read(cursors.get, name) for name in "abc"] == [100] * 3


async def test_a_fault_in_a_listener_leaves_no_write_unanswered(store):
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, about: faults.append(about["exception"]))
    store.listeners.append(lambda task_id, status: 1 / 0)

    writes = [store.write(lambda tx: tx.changed.setdefault("task", "queued")) for _ in range(3)]

    assert await asyncio.wait_for(asyncio.gather(*writes), 30) == ["queued"] * 3
    assert isinstance(faults[0], ZeroDivisionError)


async def test_a_brief_write_lands_once_although_the_next_one_fails(store):
    def count(tx):
        cursors.put(tx, "count", (cursors.get(tx, "count") or 0) + 1)

    await store.write(cursors.put, "earlier", 1)
    writes = [store.submit(count, flush=True, is_brief=True), store.write(lambda tx: 1 / 0)]
    _, error = await asyncio.gather(*writes, return_exceptions=True)

    assert isinstance(error, ZeroDivisionError)
    assert await store.read(cursors.get, "count") == 1


@pytest.mark.parametrize("flush", [True, False])
async def test_a_refusal_with_no_neighbours_leaves_nothing(store, flush):
    def refusing(tx):
        cursors.put(tx, "refused", 1)
        raise Conflict("no")

    with pytest.raises(Conflict):
        await store.submit(refusing, flush)
    await store.write(cursors.put, "after", 1)

    assert [await store.read(cursors.get, name) for name in ("refused", "after")] == [None, 1]


async def test_a_notice_commits_with_its_stop_and_is_leased_to_one_sender(open_store):
    stores = [open_store() for _ in range(3)]
    await (await take(stores[0], await submit(stores[0]))).decide(ev.Stopped(status="failed", reason="why"))
    [owed] = await stores[1].read(outbox.targets)

    leases = await asyncio.gather(*(store.write(outbox.lease, owed.target, 60) for store in stores))

    [leased] = filter(None, leases)
    assert json.loads(leased.payload)["status"] == "failed"
    await stores[2].write(outbox.remove, leased)
    assert await stores[0].read(outbox.targets) == []


async def test_pruning_takes_what_is_over_and_keeps_the_rest(store):
    over, queued = await submit(store, "hook/1", id="abc", workspace="/clones/abc"), await submit(store)
    await store.write(append, over, ev.Stopped(status="done"))
    cutoff = time.time() + 1

    families, _ = await store.read(retention.candidates, cutoff, 0)
    await store.write(retention.delete, [family[0].id for family in families], cutoff)

    assert await store.read(retention.missing, [over.id, queued.id]) == [over.id]
    assert [row.n for row in await store.read(retention.deliveries, cutoff, "")] == [None]
    assert len(await store.read(retention.pruned_clones)) == 1
    assert await store.write(retention.delete_ledger_rows, cutoff) == 0


async def test_a_database_from_a_newer_treadle_is_refused(open_store):
    await open_store().write(Tx.run, "INSERT INTO migrations VALUES ('999_later', 0)")

    with pytest.raises(Unavailable, match="newer Treadle"):
        await open_store().read(views.unfinished_counts)
