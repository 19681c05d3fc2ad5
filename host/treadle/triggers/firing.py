"""From a trigger's rendered prompt to a task or a thread's event, within the trigger's rate, unless it is paused."""

from __future__ import annotations

import math

from treadle.config.triggers import Poll, Trigger, Watch, Webhook, count_and_seconds
from treadle.core.values import Json
from treadle.errors import Busy
from treadle.service.requests import NewTask
from treadle.service.tasks import Origin, Tasks
from treadle.store import cursors, trigger_history
from treadle.store.engine.database import Store, Tx
from treadle.triggers.rendering import Rendered

PAUSED_RETRY_SECONDS = 10


class NotNow(Busy):
    """The trigger may fire after `seconds`. Nothing was stored."""

    seconds: int


class RateLimited(NotNow):
    def __init__(self, seconds: float) -> None:
        self.seconds = math.ceil(seconds)
        super().__init__(f"This trigger is over its rate. Try again in {self.seconds} s, or raise `rate`.")


class Paused(NotNow):
    status = 503

    def __init__(self) -> None:
        self.seconds = PAUSED_RETRY_SECONDS
        super().__init__("This trigger is paused and can keep no more. Send it again once the trigger is resumed.")


class Firing:
    def __init__(self, store: Store, tasks: Tasks) -> None:
        self._store, self._tasks = store, tasks
        self.delivered = tasks.delivered

    async def fire(
        self, name: str, trigger: Trigger, rendered: Rendered, delivery: str | None, by_hand: bool = False
    ) -> Json:
        """The task, once it or its event is durable. Raises NotNow, unless a person fires it `by_hand`."""
        if refusal := await self._store.submit(lambda tx: _admit(tx, name, trigger, by_hand), flush=False):
            raise refusal
        key = None if rendered.key is None else f"{name}/{rendered.key}"
        origin = Origin(trigger=name, untrusted=isinstance(trigger, Webhook | Poll), key=key)
        new = NewTask(prompt=rendered.prompt, agent=trigger.agent, thread=rendered.thread)
        return await self._tasks.submit(new, delivery, origin)

    async def is_paused(self, name: str) -> bool:
        return await self._store.read(trigger_history.pause, name) is not None


def _admit(tx: Tx, name: str, trigger: Trigger, by_hand: bool) -> NotNow | None:
    streak = trigger_history.count_up_to(tx, name, trigger.pause_after)
    if by_hand:
        return None
    if streak and streak.paused_at:
        return Paused()
    if isinstance(trigger, Webhook | Watch | Poll):
        wait = cursors.take_turn(tx, f"rate/{name}", *count_and_seconds(trigger.rate))
        return RateLimited(wait) if wait else None
    return None
