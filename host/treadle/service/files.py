"""Giving out what a task has made: its delivered files, and the changes in its clone."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass

from treadle.config.live import LiveConfig
from treadle.core.lifecycle import files
from treadle.core.values import Json, TaskFile
from treadle.errors import NotFound
from treadle.store import files as stored_files
from treadle.store.engine.database import Store
from treadle.store.journal import views


@dataclass(frozen=True)
class Download:
    file: TaskFile
    pieces: AsyncIterator[bytes]


class Files:
    def __init__(self, config: LiveConfig, store: Store) -> None:
        self._config, self._store = config, store

    async def delivered(self, task_id: str) -> list[Json]:
        return views.files_view(files.delivered(await self._store.read(views.find, task_id)))

    async def download(self, task_id: str, file_id: str) -> Download:
        """A delivered file, or an attachment."""
        task = await self._store.read(views.find, task_id)
        for file in (*files.delivered(task), *files.attached(task)):
            if file.id == file_id:
                return Download(file, stored_files.read(self._store, task.id, file))
        raise NotFound(
            f"Task {task.id} has no file {file_id[:40]!r}. It may have delivered a newer copy: "
            f"`treadle files {task.id}` shows those that there are."
        )
