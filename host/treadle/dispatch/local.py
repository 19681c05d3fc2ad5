"""Dispatch on one machine: start what is due, fairly, within the limits on concurrency."""

from __future__ import annotations

import asyncio
import logging
import math
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from treadle.config.live import LiveConfig
from treadle.core import clock
from treadle.core import events as ev
from treadle.dispatch.draining import drain_runs
from treadle.dispatch.fairness import fairest
from treadle.dispatch.holds import Holds
from treadle.errors import Unavailable
from treadle.models.registry import Models
from treadle.runtime.runner import Runner
from treadle.store.engine.database import Change, Store, Tx
from treadle.store.journal import control
from treadle.store.queue import clock_set_back, task_queue
from treadle.store.queue.task_queue import Candidate, Claim

log = logging.getLogger(__name__)

# This process's own changes wake it at once. The polls are for what other processes do.
BUSY_POLL_SECONDS = 0.5
IDLE_POLL_SECONDS = 5.0
STALLED_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Survey:
    lanes: list[list[Candidate]]
    next_due: float | None
    next_expiry: float | None
    cancelling: list[str]
    clock_was_set_back: bool


class LocalDispatch:
    """A `Dispatch` that runs tasks in this process. Its methods are described there."""

    def __init__(
        self,
        runner: Runner,
        pin: str | None,
        *,
        config: LiveConfig,
        store: Store,
        models: Models,
        draining: anyio.Event,
    ) -> None:
        """In the foreground, only tasks that are pinned to this process run, and a store that is away is fatal."""
        self._runner, self._config, self._store, self._draining = runner, config, store, draining
        self._pin = pin
        self._running: dict[Claim, Candidate] = {}
        self._served: dict[str, float] = {}
        self._wake = asyncio.Event()
        self._may_have_backlog = True  # whether a task that is due may be waiting for a worker
        self._clock_checked_at = -math.inf
        self._holds = Holds(config, store, models, self._pin)
        self._last_round = clock.monotonic()
        store.listeners.append(self._on_change)
        config.listeners.append(lambda _: self.wake())

    async def run(self) -> None:
        away = False
        async with anyio.create_task_group() as runs:
            while True:
                self._wake.clear()
                try:
                    pause, away = await self._round(runs), False
                except Unavailable as error:
                    if self._pin:
                        raise
                    if not away:
                        log.error("%s", error)
                    pause, away = 1.0, True
                self._last_round = clock.monotonic()
                with anyio.move_on_after(pause):
                    await self._wake.wait()

    async def drain(self, grace_seconds: float) -> None:
        await drain_runs(self._running, self._runner, grace_seconds)

    def healthy(self) -> bool:
        return clock.monotonic() - self._last_round < STALLED_SECONDS

    def wake(self) -> None:
        self._wake.set()

    def _on_change(self, task_id: str, status: Change) -> None:
        if status == "cancelling":
            self._runner.cut(task_id)
        elif status != "running" and status not in ev.ENDED:  # A task that this frees has a change of its own.
            self.wake()

    async def _round(self, runs: TaskGroup) -> float:
        """Start what can start, and return how long to sleep."""
        await self._holds.review()
        store, config = self._store, self._config.now
        free = 0 if self._draining.is_set() else config.settings.concurrency - len(self._running)
        self._may_have_backlog = True
        survey = await store.glance(_survey, free, self._pin, self._is_time_to_check_clock())
        saw_all = free > 0 and all(len(lane) < free for lane in survey.lanes)
        await self._tend(survey)
        while not self._draining.is_set() and (
            task := fairest(survey.lanes, self._running.values(), config, self._served)
        ):
            claim = Claim(task.id, task.generation, attempt=1)
            if claim not in self._running:
                self._running[claim], self._served[task.lane] = task, clock.monotonic()
                runs.start_soon(self._advance, claim)
        self._may_have_backlog = any(survey.lanes) or not saw_all
        waits = [at - clock.now() for at in (survey.next_due, survey.next_expiry) if at]
        return min([BUSY_POLL_SECONDS if self._running or self._pin else IDLE_POLL_SECONDS, *waits])

    def _is_time_to_check_clock(self) -> bool:
        """As often as a poll would, however many tasks are arriving."""
        if is_time := clock.monotonic() - self._clock_checked_at >= BUSY_POLL_SECONDS / 2:
            self._clock_checked_at = clock.monotonic()
        return is_time

    async def _tend(self, survey: Survey) -> None:
        """Cut the runs that were cancelled, and see to stored deadlines."""
        for task_id in survey.cancelling:
            self._runner.cut(task_id)
        if survey.clock_was_set_back:
            await self._store.write(clock_set_back.mend)
            self.wake()
        if survey.next_expiry and survey.next_expiry <= clock.now():
            await self._store.write(control.expire)

    async def _advance(self, claim: Claim) -> None:
        try:
            while True:
                try:
                    await self._runner.advance(claim)
                    return
                except Unavailable:
                    if self._pin:
                        raise
                # The task may be marked as running here, so nobody else would take it up.
                await anyio.sleep(1)
                claim_again = Claim(claim.task_id, claim.generation, claim.attempt + 1)
                self._running[claim_again] = self._running.pop(claim)
                claim = claim_again
        finally:
            del self._running[claim]
            if self._may_have_backlog:
                self.wake()


def _survey(tx: Tx, free: int, pin: str | None, check_clock: bool) -> Survey:
    lanes, next_due = task_queue.due(tx, free, pin) if free > 0 else ([], None)
    was_set_back = check_clock and clock_set_back.needs_mending(tx)
    return Survey(lanes, next_due, control.next_expiry(tx), task_queue.cancelling(tx), was_set_back)
