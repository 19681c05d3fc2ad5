"""Reloads and crashes leave nothing behind. CHURN_ROUNDS=200 runs the full count; add -s for the figures."""

import asyncio
import gc
import logging
import os

import psutil
import pytest

from support.mcp_host import alive, eventually, hosting, stub
from treadle.core.tools import Lost

ROUNDS = int(os.environ.get("CHURN_ROUNDS", "20"))
WARM_UP = ROUNDS // 4


async def reload(host, number):
    host.configure(stub("stub", "crash", env={"EDITION": str(number)}))
    assert f"EDITION={number}" in (await host.call("stub__env")).text


async def crash(host, number):
    assert isinstance(await host.call("stub__crash"), Lost)
    assert (await host.call("stub__echo", text="back")).text == "back"


@pytest.mark.parametrize("upset", [reload, crash])
async def test_churn_leaves_no_process_descriptor_task_or_object(tmp_path, upset, caplog):
    caplog.set_level(logging.ERROR)
    me, pids = psutil.Process(), []

    async def churn(rounds):
        for _ in range(rounds):
            await upset(host, len(pids))
            pids.append(host.status()["pid"])
        await eventually(lambda: not any(map(alive, pids[:-1])))
        for _ in range(200):  # asyncio drops cancelled timers, and what they hold, only once it has over 100.
            asyncio.get_running_loop().call_later(600, print).cancel()
        await host.call("stub__wait", seconds=0.1)
        gc.collect()
        objects = sum(str(type(item).__module__).startswith(("treadle", "mcp")) for item in gc.get_objects())
        return me.num_fds(), len(me.children()), len(asyncio.all_tasks()), objects, me.memory_info().rss

    async with hosting(tmp_path, stub("stub", "crash")) as host:
        before = await churn(WARM_UP)
        after = await churn(ROUNDS)
    descriptors, children, tasks, objects, memory = (late - early for late, early in zip(after, before, strict=True))
    print(f"{ROUNDS} x {upset.__name__}: {descriptors=:+} {children=:+} {tasks=:+} {objects=:+} {memory=:+} bytes")
    assert len(set(pids)) == WARM_UP + ROUNDS and not any(map(alive, pids))
    assert max(descriptors, children, tasks, objects) <= 0
