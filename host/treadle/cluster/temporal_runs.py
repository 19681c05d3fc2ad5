"""The `advance` activity. A run belongs to its node, so it carries on when Temporal is away or forgets it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from treadle.cluster import dispatch_queries, members
from treadle.cluster.temporal_link import BEATS
from treadle.core import clock
from treadle.errors import Unavailable
from treadle.runtime.runner import Runner
from treadle.store.engine.database import Store, Tx
from treadle.store.engine.retry import retry_while_unavailable
from treadle.store.queue.task_queue import Claim

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25


class Runs:
    def __init__(
        self,
        store: Store,
        owner_id: str,
        draining: anyio.Event,
        runner: Runner,
        takeover_seconds: float,
        serves: Callable[[str], bool],
    ) -> None:
        """`serves` says whether this node runs an agent's tasks."""
        self._store, self._owner_id, self._draining = store, owner_id, draining
        self._runner, self._serves = runner, serves
        self._takeover_seconds = takeover_seconds
        self._group: TaskGroup
        self.here: set[Claim] = set()
        self.reached_store_at = clock.monotonic()

    @activity.defn(name="advance")
    async def advance(self, task_id: str, generation: int) -> None:
        beating = asyncio.create_task(self._beat())
        try:
            await self._take(Claim(task_id, generation, activity.info().attempt))
        except (Unavailable, asyncio.CancelledError):
            # Temporal has given up on this attempt, or will offer another. Either way it is not told our reasons.
            raise ApplicationError("this node cannot take it now", category=ApplicationErrorCategory.BENIGN) from None
        finally:
            beating.cancel()

    async def host(self) -> None:
        """Own the runs until cancelled, and cut them the moment that this process wakes from a long freeze."""
        async with anyio.create_task_group() as self._group:
            while True:
                before = clock.monotonic_with_sleep()
                await anyio.sleep(TICK_SECONDS)
                gap = clock.monotonic_with_sleep() - before
                if gap >= self._takeover_seconds and self.here:
                    self._runner.cut()
                    log.warning("this node stood still for %.0f s, so it has let go of its tasks", gap)

    async def _take(self, claim: Claim) -> None:
        store = self._store
        while True:
            task, alive = await store.read(self._look, claim)
            if task is None:
                return
            if self._draining.is_set():
                raise Unavailable("draining")
            if not alive:
                break
            await anyio.sleep(TICK_SECONDS)  # Temporal lost touch with a node that is well. Watch it from here.
        if not self._serves(task.payer):  # The config has changed since the run was dispatched.
            await store.write(dispatch_queries.take_back, Claim(claim.task_id, claim.generation, task.attempt), "crash")
            return
        if task.owner:
            log.warning("task %s: taking over from %s, which has gone silent", claim.task_id, task.owner)
        ended = asyncio.Event()
        self.here.add(claim)
        self._group.start_soon(self._run, claim, ended)
        await ended.wait()

    def _look(self, tx: Tx, claim: Claim) -> tuple[dispatch_queries.OpenRun | None, bool]:
        """The task, unless this run of it is over, and whether a live node has it."""
        task = dispatch_queries.open_run(tx, claim)
        return task, bool(task and task.owner and members.heard_from(tx, task.owner, self._takeover_seconds))

    async def _run(self, claim: Claim, ended: asyncio.Event) -> None:
        try:
            try:
                ran = await self._runner.advance(claim)
            except Unavailable:
                ran = False
            if not ran:  # Its key is busy, or the claim's answer was lost. Nobody takes a task from a live node.
                give_back = partial(self._store.write, dispatch_queries.give_back, claim, self._owner_id)
                await retry_while_unavailable(give_back)
        except Exception:
            log.exception("task %s: cannot give it back", claim.task_id)
        finally:
            self.here.discard(claim)
            ended.set()

    async def _beat(self) -> None:
        """A node that is cut off from Postgres can do nothing for its tasks, so it lets Temporal offer them on."""
        while True:
            if clock.monotonic() - self.reached_store_at < self._takeover_seconds:
                activity.heartbeat()
            await asyncio.sleep(self._takeover_seconds / BEATS / 2)
