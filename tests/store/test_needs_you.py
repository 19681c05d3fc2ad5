"""Finding what needs a person, on each database."""

import time

import pytest

from treadle.core import events as ev
from treadle.core.budget.daily_caps import Cap
from treadle.core.budget.limits import Budget
from treadle.service import problems
from treadle.service.needs_you import needs_you
from treadle.store import retention
from treadle.store.budget import ledger
from treadle.store.engine.database import Tx
from treadle.store.journal.appending import append
from treadle.store.queue import task_queue

pytestmark = pytest.mark.anyio


async def test_troubles_are_counted_for_their_agents_and_never_for_a_trial(store):
    gave_up = ev.Stopped(status="escalated", reason="gave_up")
    stories = [
        ({}, ev.Stopped(status="failed", reason="no credit")),
        ({"agent": "other"}, gave_up),
        ({"trigger": "eval:1"}, gave_up),
        ({}, ev.Held(kind="provider", reason="provider: away", until=time.time() + 60)),
        ({"agent": "other"}, ev.Held(kind="daily_usd", reason="daily_usd", until=time.time() + 60)),
    ]
    for n, (fields, event) in enumerate(stories):
        created = ev.TaskCreated(id=f"a{n}", prompt="Do it.", workspace="/work", budget=Budget(), **fields)
        await store.write(append, await store.write(task_queue.submit, created, None, 9), event)

    async def kinds(agents):
        found = await store.read(needs_you, await store.read(problems.of_queue, agents), agents)
        assert found["total"] == len(found["items"])
        return [item["about"] or item["kind"] for item in found["items"]]

    assert await kinds(None) == ["provider", "cap", "escalated", "failed"]
    assert await kinds(("other",)) == ["cap", "escalated"]
    prunable, _ = await store.read(retention.candidates, time.time() + 1, 0)
    assert [task.id for [task] in prunable] == ["a0", "a2"]


async def test_estimated_spend_is_summed_under_each_cap(store):
    for agent, trigger, estimated in (("a", "", 1), ("b", "nightly", 2)):
        row = (ledger.minute_now(), agent, trigger, estimated)
        await store.write(Tx.run, "INSERT INTO ledger VALUES (?, ?, ?, 'm', 1, 1, 9, ?)", *row)

    caps = (Cap(0), Cap(0, agent="a"), Cap(0, trigger="nightly"))
    assert [await store.read(ledger.estimated, cap) for cap in caps] == [3, 1, 2]
