"""Owning one run of a task, from its claim until it stops, parks or is cut."""

from __future__ import annotations

import logging
import math
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import anyio

from treadle.config.live import LiveConfig
from treadle.core import events as ev
from treadle.core.loop import advance
from treadle.core.ports import World
from treadle.core.state import State
from treadle.errors import Unavailable
from treadle.models.registry import Models
from treadle.runtime.acceptance.windows import WriteWindows
from treadle.runtime.caps import TaskCaps, last_trigger_caps
from treadle.runtime.sandboxes import Sandboxes
from treadle.store.budget import margins
from treadle.store.engine.database import Store, Tx
from treadle.store.journal import snapshots
from treadle.store.journal.reading import Damaged, JournalSoFar, journal_so_far, task_row
from treadle.store.journal.snapshot_cache import SnapshotCache
from treadle.store.journal.snapshots import Snapshot
from treadle.store.journal.stored_journal import DailyCaps, Fenced, StoredJournal
from treadle.store.queue import task_queue
from treadle.store.queue.owners import Owner
from treadle.store.queue.task_queue import Claim

log = logging.getLogger(__name__)

MAX_WAITS_FOR_ROOM = 40  # about a minute, and then the worker goes to another task

Observer = Callable[[State, ev.Event], None]


class _Claimed(NamedTuple):
    so_far: JournalSoFar
    saved_seq: int  # of the task's snapshot in the store
    last_trigger_usd: dict[str, float | None]


class Runner:
    """Both dispatchers hand it a claim. It folds the task's journal, runs the loop, and records a crash."""

    def __init__(
        self,
        world_of: Callable[[StoredJournal], World],
        *,
        config: LiveConfig,
        store: Store,
        owner: Owner,
        models: Models,
        windows: WriteWindows,
        sandboxes: Sandboxes,
        store_patience_seconds: float = math.inf,
    ) -> None:
        self._config, self._store, self._owner, self._models = config, store, owner, models
        self._windows, self._sandboxes, self._patience = windows, sandboxes, store_patience_seconds
        self._runs: dict[Claim, anyio.CancelScope] = {}
        self._snapshots = SnapshotCache()
        self.observers: list[Observer] = []  # told of each event that a run here folds
        # A replay with another model runs the same loop in a world of its own.
        self.world_of = world_of

    async def advance(self, claim: Claim) -> bool:
        """False if the task could not be claimed. Raises Unavailable if the store is away."""
        store, snapshot = self._store, self._snapshots.take(claim.task_id)
        why: Literal["crash", "shutdown"] = "shutdown"
        journal: StoredJournal | None = None
        with anyio.CancelScope() as self._runs[claim]:
            try:
                claimed, learned = await store.submit(
                    lambda tx: (_claim(tx, claim, self._owner.id, snapshot), margins.load(tx)), flush=False
                )
                self._models.margins.recall(learned)
                if claimed is None:
                    return False
                journal = self._open_journal(claim, claimed.so_far, claimed.last_trigger_usd)
                await self._run(claim, journal, claimed.saved_seq)
                return True
            except Fenced:
                log.warning("task %s was taken over; this run has stopped", claim.task_id)
                return True
            except Exception as error:
                if isinstance(error, Unavailable) and not isinstance(error, Damaged):
                    raise
                log.exception("task %s: its run crashed", claim.task_id)
                why = "crash"
            finally:
                del self._runs[claim]
        await store.write(task_queue.cut_claimed, claim, why, journal.unrecorded_seconds if journal else None)
        return True

    def cut(self, task_id: str | None = None) -> None:
        """End one task's run, or all, at once. The journal says whether that cancels the task or requeues it."""
        for claim, scope in self._runs.items():
            if task_id in (None, claim.task_id):
                scope.cancel()

    def _open_journal(
        self, claim: Claim, so_far: JournalSoFar, last_trigger_usd: dict[str, float | None]
    ) -> StoredJournal:
        waits = 0

        async def wait_for_room() -> bool:
            """Other tasks' reservations are in the way, and may settle for less. False means give up."""
            nonlocal waits
            waits += 1
            await anyio.sleep(min(0.02 * 1.5**waits, 2) * random.uniform(0.5, 1))
            if waits % 5 == 0:
                await self._owner.reap(self._store)  # The reservations in the way may be a dead process's.
            return waits < MAX_WAITS_FOR_ROOM

        def observe(state: State, event: ev.Event) -> None:
            nonlocal waits
            waits = 0
            for observer in self.observers:
                observer(state, event)

        caps = DailyCaps(TaskCaps(self._config, last_trigger_usd), wait_for_room)
        journal = StoredJournal(self._store, claim, so_far.lines, caps, self._patience, so_far.snapshot)
        journal.observe = observe
        journal.before_end = partial(self._end_writing, claim.task_id)
        journal.before_stopping = partial(self._close_window_unless_jobs_run, claim.task_id)
        return journal

    async def _run(self, claim: Claim, journal: StoredJournal, saved_seq: int) -> None:
        journal.observe(journal.state, ev.RunStarted())
        try:
            async with self._sandboxes.during_run(journal.state):
                await advance(journal, self.world_of(journal))
            await self._keep(journal.snapshot(), saved_seq)
        except ExceptionGroup as group:  # From reads that ran side by side.
            raise group.exceptions[0] from None
        finally:
            await self._close_window_unless_jobs_run(claim.task_id)

    async def _keep(self, snapshot: Snapshot, saved_seq: int) -> None:
        """For the task's next run. It is encoded first, since that run may change its state once it is in the cache."""
        body = snapshots.encoded(snapshot) if snapshots.is_worth_saving(snapshot, saved_seq) else None
        self._snapshots.keep(snapshot)
        if body:
            save = partial(snapshots.save, task_id=snapshot.state.task.id, seq=snapshot.seq, body=body)
            with suppress(Unavailable):  # It only saves time.
                await self._store.submit(save, flush=False)

    async def _end_writing(self, task_id: str) -> None:
        """Before anyone is told that the task has ended, so that what they do to its files next is their own."""
        await self._sandboxes.stop_jobs(task_id)
        await self._windows.close(task_id)

    async def _close_window_unless_jobs_run(self, task_id: str) -> None:
        """If they do, it closes when the sandbox does."""
        if not self._sandboxes.holds_jobs(task_id):
            await self._windows.close_promptly(task_id)


def _claim(tx: Tx, claim: Claim, owner: str, cached: Snapshot | None) -> _Claimed | None:
    """None if the claim is not granted."""
    if not task_queue.claim(tx, claim, owner):
        return None
    task = task_row(tx, claim.task_id)
    return _Claimed(journal_so_far(tx, task, cached), snapshots.saved_seq(tx, task), last_trigger_caps(tx, task))
