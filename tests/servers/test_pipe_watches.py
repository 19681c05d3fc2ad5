"""The event loop keeps watching a pipe between reads. A watch that is left behind deafens the next reader."""

import asyncio
import os
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from types import SimpleNamespace

import anyio
import pytest

from treadle_servers import worker
from treadle_servers._child import Pipe
from treadle_servers.sandbox import foreground

LIMITS = worker.Limits(cpu_seconds=5, megabytes=256)


@pytest.fixture
def read_pipes(monkeypatch):
    """The descriptors of the pipes that have been read."""
    descriptors, receive = set(), Pipe.receive

    def noting(pipe, *arguments):
        descriptors.add(pipe._descriptor())
        return receive(pipe, *arguments)

    monkeypatch.setattr(Pipe, "receive", noting)
    return descriptors


def is_any_watched(descriptors):
    assert descriptors
    return any(map(asyncio.get_running_loop().remove_reader, descriptors))


async def test_an_idle_worker_is_not_watched_since_another_thread_will_close_it(read_pipes):
    assert await worker.run(LIMITS, abs, -1) == 1
    assert not is_any_watched(read_pipes)


@pytest.mark.parametrize("use_uvloop", [False, True])
def test_a_worker_serves_one_event_loop_after_another(use_uvloop):
    async def job():
        with anyio.fail_after(20):
            return await worker.run(LIMITS, abs, -1)

    run = partial(anyio.run, job, backend_options={"use_uvloop": use_uvloop})
    assert (run(), run()) == (1, 1)


async def test_a_cancelled_command_is_not_watched_although_a_stray_process_holds_its_output(read_pipes):
    @asynccontextmanager
    async def start(launch):
        held.callback(os.close, os.dup(launch.output))
        yield SimpleNamespace(wait=anyio.sleep_forever)

    with ExitStack() as held:
        with anyio.move_on_after(0.05):
            await foreground.run(SimpleNamespace(start=start), "serve", 60, {})
        assert not is_any_watched(read_pipes)
