"""How a task's background jobs stand now. The journal knows only what the model has read of them."""

from __future__ import annotations

from treadle.config.live import LiveConfig
from treadle.core.values import Json
from treadle.runtime.sandboxes import Sandboxes
from treadle.store.engine.database import Store
from treadle.store.journal import views


class Jobs:
    def __init__(self, config: LiveConfig, store: Store, sandboxes: Sandboxes, daemon: bool) -> None:
        self._config, self._store, self._sandboxes, self._daemon = config, store, sandboxes, daemon

    async def of(self, task_id: str) -> Json:
        """`known` is false if its shell does not answer, or another process may hold its sandbox."""
        task = await self._store.read(views.find, task_id)
        if self._sandboxes.holds(task.id):
            jobs = await self._sandboxes.jobs(task.id)
            return {"items": jobs or [], "known": jobs is not None}
        is_ours_alone = self._daemon and not task.pinned and not self._config.now.settings.cluster
        return {"items": [], "known": task.has_ended or is_ours_alone}
