"""What goes into the outbox when a task stops."""

from __future__ import annotations

from treadle.config.folder import Config
from treadle.core.values import Json
from treadle.store.database import Row


def notices_for(config: Config, task: Row) -> list[Json]:
    """Called on the store's thread, in the transaction that stops the task."""
    return []
