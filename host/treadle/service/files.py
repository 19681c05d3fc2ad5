"""Giving out what a task has made: its delivered files, and the changes in its clone."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio
import anyio.to_thread

from treadle.config.live import LiveConfig
from treadle.core.json_text import each_string
from treadle.core.lifecycle import files
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.values import Json, TaskFile
from treadle.errors import Conflict, NotFound
from treadle.runtime import clone_diff
from treadle.store import files as stored_files
from treadle.store.engine.database import Store
from treadle.store.journal import views
from treadle.store.journal.reading import first_event

DIFFS_AT_ONCE = 2


@dataclass(frozen=True)
class Download:
    file: TaskFile
    pieces: AsyncIterator[bytes]


class Files:
    def __init__(self, config: LiveConfig, store: Store) -> None:
        self._config, self._store = config, store
        self._diffs = anyio.Semaphore(DIFFS_AT_ONCE)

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

    async def diff(self, task_id: str) -> Json:
        task = await self._store.read(views.find, task_id)
        created = await self._store.read(first_event, task)
        if not created.clone_of:
            raise Conflict(_why_no_clone(task))
        if not await anyio.Path(task.workspace).is_dir():
            raise Conflict(
                f"The clone of task {task.id} is not at {task.workspace}. It is made when the task first runs; "
                "in a cluster, ask the node that ran it."
            )
        async with self._diffs:
            changes = await clone_diff.changes(created)
        redacted: Json = await anyio.to_thread.run_sync(each_string, changes, self._config.redact)
        return redacted


def _why_no_clone(task: TaskRow) -> str:
    if task.parent:
        return f"Task {task.id} is a sub-agent, in its parent's workspace. Ask for the changes of task {task.parent}."
    return (
        f"Task {task.id} works directly in {task.workspace}, where its changes cannot be told from anyone else's. "
        'Use git there, or give the agent isolate = "clone".'
    )
