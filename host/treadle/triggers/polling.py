"""Poll triggers. A poll puts its new items in the store, and each becomes a task or an event, once and in order."""

from __future__ import annotations

import logging
import math
from dataclasses import asdict, dataclass, replace

import anyio
import anyio.to_thread

from treadle.config.live import LiveConfig
from treadle.config.triggers import Poll
from treadle.core import clock
from treadle.core.clip import head_and_tail, one_line
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.runtime.commands import run_operator, trouble
from treadle.store import polls
from treadle.store.engine.database import Store, Tx
from treadle.triggers import poll_output
from treadle.triggers.backlog import Backlog
from treadle.triggers.firing import Firing
from treadle.triggers.rendering import Unrenderable, render
from treadle.triggers.schedules import LONGEST_SLEEP_SECONDS, next_time

log = logging.getLogger(__name__)

OVERDUE_MARGIN_SECONDS = 30
HOW_TO_START = "Check that it is in the config folder or on PATH. A script needs chmod +x, a #! line and LF line ends."


@dataclass(frozen=True)
class Polled:
    skipped: int = 0  # by `first`
    error: str | None = None


class Poller:
    def __init__(self, name: str, poll: Poll, config: LiveConfig, places: Places, store: Store, firing: Firing) -> None:
        self._name, self._poll, self._firing = name, poll, firing
        self._config, self._places, self._store = config, places, store

    async def run(self, errors: dict[str, str]) -> None:
        while True:
            await self.tick(now := clock.now())
            _, until_room = await self.deliver()
            errors.pop(self._name, None)
            until_due = next_time(self._poll, now) - clock.now()
            await anyio.sleep(max(min(until_due, until_room, LONGEST_SLEEP_SECONDS), 0))

    async def tick(self, now: float) -> None:
        """Poll, if a time has come that no other node has taken. Items wait at their source while it is paused."""
        if not await self._firing.is_paused(self._name) and await self._store.write(self._take_time, now):
            before, polled = await self._store.read(polls.record, self._name), await self.poll()
            if polled.error and polled.error != before.error:
                log.error("trigger %s: %s", self._name, polled.error)

    async def poll(self) -> Polled:
        """Run the command, and store its new items."""
        name, redact = self._name, self._config.redact
        try:
            listing = await anyio.to_thread.run_sync(poll_output.read_items, await self._output())
        except TreadleError as error:
            await self._store.write(polls.fail, name, fault := redact(str(error)))
            return Polled(error=fault)
        new = await self._store.read(polls.unseen, name, list(listing.items))
        items = {item_id: item for item_id, item in listing.items.items() if item_id in new}
        tasks, faults = await anyio.to_thread.run_sync(self._render_all, items)
        complaint = redact(next(iter(faults.values()), listing.fault or "")) or None
        skipped = await self._store.write(polls.take, name, tasks, list(faults), self._poll.first == "skip", complaint)
        return Polled(skipped, complaint)

    async def deliver(self, by_hand: bool = False) -> tuple[list[Json], float]:
        """Give the stored items their tasks, oldest first. Also the seconds until any that are left may go."""
        return await Backlog(self._store, self._firing).deliver(self._name, self._poll, by_hand)

    def _take_time(self, tx: Tx, now: float) -> bool:
        """Whether this node is to poll. A new or changed schedule starts from now, as after a clock is set back."""
        before, schedule = polls.record(tx, self._name), [self._poll.schedule, self._poll.timezone]
        if before.schedule != schedule or before.at > now + LONGEST_SLEEP_SECONDS:
            polls.save(tx, self._name, replace(before, schedule=schedule, at=now))
            return False
        if min(next_time(self._poll, before.at), before.overdue_at or math.inf) > now:
            return False
        overdue_at = now + self._poll.timeout_seconds + OVERDUE_MARGIN_SECONDS
        polls.save(tx, self._name, replace(before, at=now, overdue_at=overdue_at))
        return True

    async def _output(self) -> str:
        """What a command printed before it failed may be any part of the truth, so none of it is used."""
        poll, config = self._poll, self._config.now
        env = config.agents.get(poll.agent, config.settings).env | poll.env | {"TREADLE_TRIGGER": self._name}
        done = await run_operator(
            self._places.config, poll.command, {"trigger": self._name}, env, poll.timeout_seconds,
            max_bytes=poll_output.MAX_BYTES + 1000,
        )  # fmt: skip
        if why := trouble(done):
            said = one_line(head_and_tail(self._config.redact(done.errors), 400), 500).rstrip(".")
            remedy = HOW_TO_START if done.exit_code is None and not done.timed_out else "The next poll tries again."
            raise TreadleError(f"The command failed ({why}){f': {said}' if said else ''}. {remedy}")
        return done.output

    def _render_all(self, items: dict[str, Json]) -> tuple[dict[str, Json], dict[str, str]]:
        """By id, the tasks and why a template failed. An item that gives no task is judged again next time."""
        tasks, faults = {}, {}
        for item_id, item in items.items():
            try:
                if rendered := render(self._poll, {"item": item}):
                    tasks[item_id] = asdict(replace(rendered, prompt=self._config.redact(rendered.prompt)))
            except Unrenderable as error:
                faults[item_id] = f"Item {item_id[:100]!r}: {error}"
        return tasks, faults
