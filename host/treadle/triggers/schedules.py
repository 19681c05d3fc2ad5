"""Cron triggers. A firing's delivery id is its scheduled time, so it gives one task whoever fires it, however often."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import anyio

from treadle.config import cron_times
from treadle.config.triggers import Cron, Scheduled
from treadle.core import clock
from treadle.core.values import Json
from treadle.store import cursors, trigger_history
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.views import timestamp
from treadle.triggers.firing import Firing, Paused
from treadle.triggers.rendering import Rendered, render

log = logging.getLogger(__name__)

ON_TIME_SECONDS = 120  # Later than this, a run counts as missed.
LONGEST_SLEEP_SECONDS = 60  # Timers stand still while a machine is suspended, and the clock can be set.


class Schedule:
    def __init__(self, name: str, cron: Cron, store: Store, firing: Firing) -> None:
        self._name, self._cron, self._store, self._firing = name, cron, store, firing

    async def run(self, errors: dict[str, str]) -> None:
        while True:
            await self.tick(now := clock.now())
            errors.pop(self._name, None)
            due = next_time(self._cron, now)
            while now <= (later := clock.now()) < due:  # A clock that is set back ends the wait too.
                await anyio.sleep(min(due - later, LONGEST_SLEEP_SECONDS))

    async def tick(self, now: float) -> None:
        """Deal with the latest time that has come. A new or changed schedule starts from now.

        So does one whose clock has been set back. The times that then come round again give no second task.
        """
        cron, cursor = self._cron, await self._store.read(cursors.get, f"cron/{self._name}")
        if cursor and cursor["schedule"] == [cron.schedule, cron.timezone] and cursor["at"] <= now:
            if (first := next_time(cron, cursor["at"])) > now:
                return
            due = max(first, next(at for at in _times(cron, now + 1, reverse=True) if at <= now))
            await self._fire(due, late=now - due > ON_TIME_SECONDS)
        await self._store.write(self._advance, now)

    async def _fire(self, due: float, late: bool) -> None:
        name, cron, when = self._name, self._cron, timestamp(due)
        if await self._firing.delivered(name, f"cron {when}"):
            return
        if late and cron.missed == "skip":
            log.warning("trigger %s: skipped the run of %s, which was missed", name, when)
        elif cron.overlap == "skip" and await self._store.read(cursors.is_busy, name):
            log.warning("trigger %s: skipped the run of %s, as an earlier one has not ended", name, when)
        elif rendered := await self.rendered(due):
            try:
                await self._firing.fire(name, cron, rendered, f"cron {when}")
            except Paused:
                log.info("trigger %s: skipped the run of %s, as it is paused", name, when)

    async def rendered(self, at: float) -> Rendered | None:
        """The run of that time. None if `when` says no."""
        cron = self._cron
        previous = await self._store.write(trigger_history.keep_previous, self._name) if cron.uses("previous") else None
        rendered = render(cron, variables(cron, at, previous))
        return replace(rendered, key=rendered.key or "") if rendered and cron.overlap == "queue" else rendered

    def _advance(self, tx: Tx, now: float) -> None:
        cursors.put(tx, f"cron/{self._name}", {"schedule": [self._cron.schedule, self._cron.timezone], "at": now})


def variables(cron: Cron, at: float, previous: Json | None = None) -> Json:
    """A model wrote the previous result, perhaps from a stranger's text, so a prompt shows it as data."""
    local = datetime.fromtimestamp(at, cron.zone)
    clock_values = {"time": local.isoformat(), "date": local.date().isoformat()}
    if not cron.uses("previous"):
        return clock_values
    from treadle.config.templates import Trusted

    return {name: Trusted(value) for name, value in clock_values.items()} | {"previous": previous or {}}


def next_time(cron: Scheduled, after: float) -> float:
    # In the hour that autumn repeats, a time may come from its first passing.
    return next(at for at in _times(cron, after) if at > after)


def _times(cron: Scheduled, start: float, reverse: bool = False) -> Iterator[float]:
    return cron_times.times(cron.schedule, cron.zone, start, reverse)
