"""What a trigger has stored and has yet to fire: a poll's new items, and what a webhook got while it was paused."""

from __future__ import annotations

import json
import math
import secrets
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

    async def comes_first(self, name: str, hook: Webhook) -> bool:
        """Whether earlier deliveries wait, which a new one must not overtake."""
        return bool(hook.pause_after and await self._store.read(polls.oldest, name))

    async def keep(self, name: str, rendered: Rendered, delivery: str | None, limit: int) -> bool:
        """Store a webhook's delivery, once. False if `limit` wait already."""
        delivery = delivery or f"kept {secrets.token_hex(16)}"
        return await self._store.write(polls.keep, name, delivery, asdict(rendered) | {"delivery": delivery}, limit)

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
        """Until none is left, and the webhook can no longer pause. Another node may store one, or end the pause."""
        while (await self.deliver(name, hook))[1] < math.inf or hook.pause_after:
            await anyio.sleep(PAUSED_RETRY_SECONDS)
