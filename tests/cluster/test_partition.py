"""A node that is well, but cut off."""

import asyncio

from support.cluster import effect
from support.world import eventually


async def test_a_node_that_cannot_reach_postgres_is_replaced_and_does_nothing_when_it_can_again(apart):
    cut_off, heir = apart.node(), apart.node()
    apart.sql("CREATE ROLE cut_off LOGIN SUPERUSER")
    cut_off.configure(postgres=apart.postgres.url(apart.database).replace("treadle@", "cut_off@"))
    apart.plans["cut off"] = [iter([effect("stale", hold=apart.hold()), effect("fresh")]).__next__]

    async with cut_off.running() as host:
        task = await cut_off.submit("cut off")
        await eventually(lambda: apart.requests("cut off"))
        await asyncio.to_thread(apart.sql, "ALTER ROLE cut_off NOLOGIN")
        apart.sql("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE usename = 'cut_off'")
        apart.release()

        assert (await heir.outcome(task))["status"] == "done"
        journal = apart.events(task)
        apart.sql("ALTER ROLE cut_off LOGIN")
        await host.drain(90)

    assert (apart.events(task), cut_off.effects, heir.effects) == (journal, [], ["fresh"])
