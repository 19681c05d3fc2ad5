"""A running task's journal: appends that check the claim, and a state that is folded as they land."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.budget.daily_caps import Cap
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.ports import Overtaken, Reserved, Shortfall
from treadle.core.state import State, apply, fold, fold_on
from treadle.errors import Unavailable
from treadle.store.budget import ledger
from treadle.store.engine.database import Store, Tx
from treadle.store.engine.retry import retry_while_unavailable
from treadle.store.journal.appending import append
from treadle.store.journal.reading import bodies, decode, task_row
from treadle.store.journal.snapshots import Snapshot
from treadle.store.queue.task_queue import Claim

log = logging.getLogger(__name__)

LEASE_SECONDS = 1.0  # for how long a checked claim is trusted
CONFIRM_TRIES = 3  # Bounded, so that a slow store cannot stop all work.


class Fenced(Exception):
    """Another runner has the task now. This one must stop, and write nothing."""


@dataclass(frozen=True, slots=True)
class DailyCaps:
    """The daily caps that are over a task, and a way to wait for others' reservations to close."""

    caps: Callable[[ev.TaskCreated], list[Cap]]
    settled: Callable[[], Awaitable[bool]]


@dataclass(frozen=True, slots=True)
class _Stored:
    """The events are in the journal."""


_Outcome = _Stored | Overtaken | Shortfall


@dataclass(frozen=True, slots=True)
class _Append:
    """Events to store, and on what conditions."""

    events: Sequence[ev.Event]
    is_decision: bool  # made from the state, so news from outside since then voids it
    flush: bool = True
    shortfall: Callable[[Tx], Shortfall | None] | None = None

    @property
    def is_intent(self) -> bool:
        """Storing one takes a few statements, whereas a stop may reach through a whole family."""
        return len(self.events) == 1 and self.events[0].type in ("model_called", "tool_started")


class _Landed(NamedTuple):
    """What the transaction of an append found and did."""

    outcome: _Outcome
    events: Sequence[ev.Event]  # all that the state now lacks
    row: TaskRow  # as it stands after them


class StoredJournal:
    """`core.ports.Journal`, in the store. Each method raises Fenced if another runner has taken the task.

    It sets `elapsed` on the very events that it is given, so give each only once.
    """

    def __init__(
        self,
        store: Store,
        claim: Claim,
        lines: list[str],
        daily_caps: DailyCaps,
        patience_seconds: float,
        snapshot: Snapshot | None = None,
    ) -> None:
        """`lines` are the journal so far, after any `snapshot`. A store that is away gets `patience_seconds`."""
        events = decode(lines)
        self.state: State = fold_on(snapshot.state, events) if snapshot else fold(events)
        self.seq = len(events) + (snapshot.seq if snapshot else 0)
        self._last_event = snapshot.last if snapshot and not events else events[-1]
        self.observe: Callable[[State, ev.Event], None] = lambda state, event: None
        self.before_stopping: Callable[[], Awaitable[None]] | None = None  # done before anyone can see a Stopped
        self.before_end: Callable[[], Awaitable[None]] | None = None  # and before that, if it ends the task
        self._store, self._claim, self._daily_caps = store, claim, daily_caps
        self.patience_seconds = patience_seconds
        self._caps_at_last_reservation: list[Cap] = []
        self._claim_checked_at = -math.inf
        self._row: TaskRow | None = None  # as the last append left it
        self._last_event_at = clock.monotonic()
        self._one_at_a_time = asyncio.Lock()

    @property
    def unrecorded_seconds(self) -> float:
        """The running time since the last event."""
        return round((clock.monotonic() - self._last_event_at) * 10**6) / 10**6  # Rounding to places is slower.

    async def record(self, event: ev.Event) -> None:
        """Append something that has happened."""
        await self._append(_Append([event], is_decision=False, flush=not self._can_wait_for_a_flush(event)))

    async def decide(self, *events: ev.Event) -> bool:
        """Append a decision. False, with nothing stored, if what it rested on has changed."""
        capped = isinstance(events[0], ev.Held) and events[0].kind == "daily_usd"
        if capped and self._caps_at_last_reservation != self._daily_caps.caps(self.state.task):
            return False  # The caps changed since the shortfall, and the wake-up for that has already gone by.
        if self.before_end and isinstance(last := events[-1], ev.Stopped) and last.status in ev.ENDED:
            await self.before_end()
        if self.before_stopping and any(isinstance(event, ev.Stopped) for event in events):
            await self.before_stopping()
        return isinstance(await self._append(_Append(events, is_decision=True)), _Stored)

    async def reserve(self, called: ev.ModelCalled, least: int) -> Reserved | Overtaken | Shortfall:
        """Append a model call's intent, if its worst case fits under every daily cap."""
        caps = self._caps_at_last_reservation = self._daily_caps.caps(self.state.task)
        shortfall = partial(ledger.shortfall, caps=caps, wanted=called.nano_usd, least=least)
        outcome = await self._append(_Append([called], is_decision=True, shortfall=shortfall))
        if not isinstance(outcome, _Stored):
            return outcome
        await self.confirm()
        return Reserved()

    async def confirm(self) -> None:
        """Check the claim, last thing before a send. A process that was frozen may have been replaced meanwhile."""
        for _ in range(CONFIRM_TRIES):
            if clock.monotonic_with_sleep() - self._claim_checked_at <= LEASE_SECONDS:
                return
            await self._append(_Append([], is_decision=False, flush=False))

    async def settled(self) -> bool:
        """Wait a little for other tasks' reservations to close. False once it is no use waiting."""
        return await self._daily_caps.settled()

    def snapshot(self) -> Snapshot:
        """For the next run, once this one is over."""
        return Snapshot(self.state, self.seq, self._last_event)

    def _can_wait_for_a_flush(self, event: ev.Event) -> bool:
        """Such an event survives a kill, and the next intent flushes it. A power cut before that repeats no write."""
        match event:
            case ev.ModelReplied(reply=reply):
                return bool(reply.calls)  # Asking for a write does nothing yet.
            case ev.ToolFinished() if event.call_id in self.state.writes.in_flight:
                return len(self.state.conversation.pending) == 1  # The intent to call the model comes next.
        return isinstance(event, ev.ToolFinished | ev.TaskPrepared | ev.PolicyNoted)

    async def _append(self, wanted: _Append) -> _Outcome:
        """What has been paid for or done is held in memory until the store is back."""
        async with self._one_at_a_time:
            asked_at = clock.monotonic_with_sleep()
            self._stamp(wanted.events)
            transaction = partial(self._transaction, wanted)
            attempt = partial(
                self._store.submit, transaction, wanted.flush, may_refuse=False, is_brief=wanted.is_intent
            )
            answer = await retry_while_unavailable(attempt, self.patience_seconds, self._log_outage)
            if answer is None:
                raise Fenced(self._claim.task_id)
            outcome, landed, self._row = answer
            self._claim_checked_at = asked_at
            if wanted.events and isinstance(outcome, _Stored):
                self._last_event_at = clock.monotonic()  # Only now, so that waiting for the store is not running time.
            for event in landed:
                self.seq, self._last_event = self.seq + 1, event
                apply(self.state, event)
                self.observe(self.state, event)
            return outcome

    def _transaction(self, wanted: _Append, tx: Tx) -> _Landed | None:
        """None if the claim is lost."""
        task, events = self._row_now(tx), wanted.events
        if not self._claim.holds(task):
            return None
        if not events:  # Only the claim was in question. News waits for an append, as it does in a replay.
            return _Landed(_Stored(), [], task)
        news = decode(bodies(tx, task, self.seq)) if task.seq != self.seq else []
        if events[0] in news:  # An earlier try landed, and only its answer was lost.
            return _Landed(_Stored(), news, task)
        if wanted.is_decision and news:
            return _Landed(Overtaken(), news, task)
        if wanted.shortfall and (shortfall := wanted.shortfall(tx)):
            return _Landed(shortfall, news, task)
        return _Landed(_Stored(), [*news, *events], append(tx, task, *events))

    def _row_now(self, tx: Tx) -> TaskRow:
        """A running task's row follows from its events, so its many columns are read again only after news."""
        if self._row and self._row.seq == self._claim.seq_if_held(tx):
            return self._row
        return task_row(tx, self._claim.task_id)

    def _stamp(self, events: Sequence[ev.Event]) -> None:
        """The running time since the last event goes to the first of these."""
        elapsed = self.unrecorded_seconds
        for event in events:
            object.__setattr__(event, "elapsed", elapsed)  # It is frozen, but a copy is dear.
            elapsed = 0.0

    def _log_outage(self, error: Unavailable) -> None:
        log.error("task %s is waiting for the store: %s", self._claim.task_id, error)
