"""Dispatch on many machines. Postgres says what should run; Temporal picks the node and notices when it dies."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from treadle.cluster import dispatch_queries, members
from treadle.cluster.temporal_link import Link
from treadle.cluster.temporal_runs import Runs
from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.config.settings import Cluster
from treadle.core import clock
from treadle.dispatch.draining import drain_runs
from treadle.dispatch.fairness import fairest
from treadle.dispatch.holds import Holds
from treadle.errors import Unavailable
from treadle.models.registry import Models
from treadle.places import Places
from treadle.runtime.missing_config import no_such_agent
from treadle.runtime.runner import Runner
from treadle.service.node_problems import NodeProblems
from treadle.store.engine.database import Change, Store, Tx
from treadle.store.journal import control
from treadle.store.queue import clock_set_back, task_queue
from treadle.store.queue.owners import Owner
from treadle.store.queue.task_queue import Candidate, Claim

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5  # This node's own changes wake it at once. The poll is for what others do.
CHECK_SECONDS = 5
STALLED_SECONDS = 120
LEAVE_SECONDS = 3  # for Temporal to hear that the last runs ended
STARTS_AT_ONCE = 32


class TemporalDispatch:
    """A `Dispatch` for one node of a cluster. It repeats its jobs: upkeep, starting workflows, an audit, a report."""

    def __init__(
        self,
        runner: Runner,
        settings: Cluster,
        *,
        config: LiveConfig,
        places: Places,
        store: Store,
        owner: Owner,
        models: Models,
        draining: anyio.Event,
    ) -> None:
        self._runner, self._settings = runner, settings
        self._config, self._store, self._owner = config, store, owner
        self._link = Link(settings, places, owner.id)
        self._runs = Runs(
            store, owner.id, draining, runner, settings.takeover_seconds, lambda agent: agent in self._agents()
        )
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._unstarted: list[tuple[str, Candidate]] = []  # handed over in Postgres, and not yet in Temporal
        self._served: dict[str, float] = {}
        self._troubles: dict[str, str] = {}
        self._wake, self._stop = asyncio.Event(), asyncio.Event()
        self._connected = False
        self._holds = Holds(config, store, models, serves=lambda agent: agent in self._agents())
        self._node_problems = NodeProblems(config, places, store, models, daemon=True)
        self._last_round, self._last_check = clock.monotonic(), 0.0
        store.listeners.append(self._on_change)

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as jobs:
                jobs.start_soon(self._runs.host)
                # A job of its own, so that a node that waits on Temporal is still heard by Postgres.
                jobs.start_soon(self._repeat, "upkeep", self._upkeep, POLL_SECONDS)
                jobs.start_soon(self._repeat, "start", self._start_due, POLL_SECONDS, self._wake)
                jobs.start_soon(self._repeat, "audit", self._audit, self._settings.takeover_seconds / 2)
                jobs.start_soon(self._repeat, "report", self._report, self._settings.takeover_seconds / 2)
        finally:
            self._stop.set()
            await self._end_workers()

    async def drain(self, grace_seconds: float) -> None:
        self._stop.set()
        await drain_runs(self._runs.here, self._runner, grace_seconds)

    def healthy(self) -> bool:
        return clock.monotonic() - self._last_round < STALLED_SECONDS

    def trouble(self) -> str | None:
        """Why work is held, if it is."""
        return " ".join(dict.fromkeys(self._troubles.values())) or None

    async def _repeat(
        self, name: str, job: Callable[[], Awaitable[str | None]], seconds: float, wake: asyncio.Event | None = None
    ) -> None:
        """A job returns its complaint, or raises it as Unavailable."""
        wake = wake or asyncio.Event()
        while True:
            wake.clear()
            try:
                trouble = await job()
            except Unavailable as error:
                trouble = str(error)
            if trouble:
                if name not in self._troubles and trouble not in self._troubles.values():
                    log.error("%s", trouble)
                self._troubles[name] = trouble
            elif self._troubles.pop(name, None) and not self._troubles:
                log.info("the cluster is whole again")
            with anyio.move_on_after(seconds):
                await wake.wait()

    async def _upkeep(self) -> None:
        """Cut the runs that were cancelled, see to stored deadlines, and wake the held tasks that may go on."""
        self._last_round = clock.monotonic()
        cancelling, expiry = await self._store.read(lambda tx: (task_queue.cancelling(tx), control.next_expiry(tx)))
        self._runs.reached_store_at = clock.monotonic()
        for task_id in cancelling:
            self._runner.cut(task_id)
        if await self._store.read(clock_set_back.needs_mending):
            await self._store.write(clock_set_back.mend)
        if expiry and expiry <= clock.now():
            await self._store.write(control.expire)
        await self._holds.review()

    async def _start_due(self) -> None:
        """Start a workflow for each run that is due on the queues that this node serves."""
        if self._stop.is_set():
            return
        await self._reach_temporal()
        for queue in self._settings.queues:
            self._keep_working(queue)
            if not self._unstarted:
                await self._hand_over(queue)
            await self._start_workflows()

    async def _reach_temporal(self) -> None:
        if not self._connected:
            await self._link.connect(await self._store.read(dispatch_queries.identity))
            self._connected = True
        if "start" in self._troubles or clock.monotonic() - self._last_check > CHECK_SECONDS:
            await self._link.check()
            self._last_check = clock.monotonic()

    async def _hand_over(self, queue: str) -> None:
        choose = partial(self._choose, self._config.now, self._agents(queue))
        if await self._store.read(choose, commit=False):  # Most rounds need no turn to write.
            self._unstarted = [(queue, task) for task in await self._store.write(choose, commit=True)]
            self._wake.set()

    async def _start_workflows(self) -> None:
        """If any fails, the next round starts them all again, which is safe."""
        starts = (self._link.start(queue, task.id, task.generation) for queue, task in self._unstarted)
        for failure in filter(None, await asyncio.gather(*starts, return_exceptions=True)):
            raise failure
        self._unstarted = []

    def _choose(self, config: Config, agents: list[str], tx: Tx, commit: bool) -> list[Candidate]:
        """The ceilings are counted in Postgres, so they hold across all the nodes that serve a queue."""
        busy, chosen = dispatch_queries.under_way(tx, agents), list[Candidate]()
        room = min(config.settings.concurrency - len(busy), STARTS_AT_ONCE if commit else 1)
        lanes = dispatch_queries.due(tx, agents, room) if room > 0 else []
        while len(chosen) < room and (task := fairest(lanes, [*busy, *chosen], config, self._served)):
            chosen.append(task)
            if commit:
                dispatch_queries.hand_over(tx, task)
                self._served[task.lane] = clock.monotonic()
        return chosen

    async def _audit(self) -> str | None:
        """Dispatch again what Temporal never got or has lost, and say if tasks wait for a node that is not there."""
        await self._owner.reap(self._store)
        if not self._connected or "start" in self._troubles:
            return None
        takeover = self._settings.takeover_seconds
        for name in self._settings.queues:
            if await self._store.write(dispatch_queries.my_turn, f"audit/{name}", takeover):
                for task in await self._store.read(_quiet, self._agents(name), takeover):
                    lost = Claim(task.id, task.generation, task.attempt)
                    if not await self._link.is_open(lost.task_id, lost.generation):
                        await self._store.write(dispatch_queries.take_back, lost, "crash")
        return await self._unserved()

    async def _report(self) -> None:
        """Tell the other nodes what this one's agents lack."""
        await self._node_problems.report(lasting_seconds=2 * self._settings.takeover_seconds)

    async def _unserved(self) -> str:
        """Say which tasks no node will take up."""
        complaints, ours = [], self._agents()
        for payer in await self._store.read(dispatch_queries.payers):
            if payer not in ours and (why := await self._why_unserved(payer)):
                count = await self._store.read(dispatch_queries.count_unfinished, payer)
                complaints.append(f"{count} held for agent {payer}{why}")
        return " ".join(complaints)

    async def _why_unserved(self, payer: str) -> str | None:
        """The rest of a sentence about the agent, unless another node serves it."""
        agent = self._config.now.agents.get(payer)
        if agent is None:
            await self._store.write(dispatch_queries.explain_wait, payer, no_such_agent(self._config.now, payer))
            return ", which this node does not know. Add it to agents.d, or cancel its tasks."
        if not await self._link.is_served(name := agent.queue or "default"):
            return f": no node serves the queue {name}. Add it to cluster.queues on one."
        return None

    def _agents(self, only: str | None = None) -> list[str]:
        """Those of one queue, or of all that this node serves."""
        queues, agents = (only,) if only else self._settings.queues, self._config.now.agents
        return [name for name, agent in agents.items() if (agent.queue or "default") in queues]

    def _keep_working(self, name: str) -> None:
        if name not in self._workers:
            self._workers[name] = asyncio.create_task(self._link.work(name, self._runs.advance, self._stop))
        elif self._workers[name].done():
            self._workers.pop(name).result()  # Raises why it failed. The next round starts another.

    async def _end_workers(self) -> None:
        """Not in our task group, because a worker cannot be cancelled promptly while Temporal is away."""
        if workers := list(self._workers.values()):
            with anyio.CancelScope(shield=True):
                await asyncio.wait(workers, timeout=LEAVE_SECONDS)
            for worker in workers:
                worker.cancel()

    def _on_change(self, task_id: str, status: Change) -> None:
        if status == "cancelling":
            self._runner.cut(task_id)
        elif status != "running":
            self._wake.set()


def _quiet(tx: Tx, agents: list[str], seconds: float) -> list[dispatch_queries.OpenRun]:
    """Runs that have not moved for a while, and that no live node has."""
    stale = [task for task in dispatch_queries.under_way(tx, agents) if abs(clock.now() - task.updated_at) > seconds]
    live = {owner for owner in {task.owner for task in stale} if owner and members.heard_from(tx, owner, seconds)}
    return [task for task in stale if task.owner not in live]
