"""What a trigger has stored and has yet to fire: a poll's new items, and what a webhook got while it was paused."""

from __future__ import annotations

import json
import math
import secrets
from collections import defaultdict
from dataclasses import asdict

import anyio

from treadle.config.triggers import Trigger, Webhook
from treadle.core.values import Json
from treadle.errors import Busy
from treadle.store import polls
from treadle.store.engine.database import Store
from treadle.triggers.firing import PAUSED_RETRY_SECONDS, Firing, NotNow
from treadle.triggers.rendering import Rendered

FULL_QUEUE_SECONDS = 10  # between tries


class Backlog:
    def __init__(self, store: Store, firing: Firing) -> None:
        self._store, self._firing = store, firing
        self._drained: set[str] = set()  # webhooks with nothing kept, which spares each of their deliveries a read
        self._kept: dict[str, anyio.Event] = defaultdict(anyio.Event)

    async def comes_first(self, name: str, hook: Webhook) -> bool:
        """Whether earlier deliveries wait, which a new one must not overtake."""
        may_have_any = hook.pause_after or name not in self._drained
        return bool(may_have_any and await self._store.read(polls.oldest, name))

    async def keep(self, name: str, rendered: Rendered, delivery: str | None, limit: int) -> bool:
        """Store a webhook's delivery, once. False if `limit` wait already."""
        delivery = delivery or f"kept {secrets.token_hex(16)}"
        kept = await self._store.write(polls.keep, name, delivery, asdict(rendered) | {"delivery": delivery}, limit)
        self._kept[name].set()
        return kept

    async def deliver(self, name: str, trigger: Trigger, by_hand: bool = False) -> tuple[list[Json], float]:
        """Give each its task, oldest first. Also gives the seconds until any that are left may go."""
        tasks = []
        while item := await self._store.read(polls.oldest, name):
            fields = json.loads(item.due)
            delivery = fields.pop("delivery", f"item {item.digest}")
            try:
                if not await self._firing.delivered(name, delivery):
                    tasks.append(await self._firing.fire(name, trigger, Rendered(**fields), delivery, by_hand))
            except Busy as refusal:
                return tasks, refusal.seconds if isinstance(refusal, NotNow) else FULL_QUEUE_SECONDS
            await self._store.write(polls.delivered, name, item)
        return tasks, math.inf

    async def keep_delivering(self, name: str, hook: Webhook) -> None:
        """While the webhook can pause, another node may store one or end the pause, so the store is asked again."""
        while True:
            self._drained.discard(name)
            kept = self._kept[name] = anyio.Event()
            _, until_room = await self.deliver(name, hook)
            if is_drained := until_room == math.inf and not hook.pause_after:
                self._drained.add(name)
            with anyio.move_on_after(math.inf if is_drained else PAUSED_RETRY_SECONDS):
                await kept.wait()
