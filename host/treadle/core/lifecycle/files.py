"""A task's attachments and delivered files, as its row lists them. Their contents are in `store/files.py`."""

from __future__ import annotations

import json
from collections.abc import Sequence

from pydantic import TypeAdapter

from treadle.core import events as ev
from treadle.core.file_limits import MAX_BYTES_A_TASK, MAX_FILES_A_TASK
from treadle.core.file_names import unused_name
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.values import TaskFile

_FILES = TypeAdapter(list[TaskFile])


def attached(task: TaskRow) -> list[TaskFile]:
    """Those that it was given. A sub-agent reads its parent's, and lists none."""
    return _FILES.validate_json(task.attachments) if task.attachments else []


def delivered(task: TaskRow) -> list[TaskFile]:
    """The latest copy of each file that it has delivered."""
    return _FILES.validate_json(task.files) if task.files else []


def with_extras(task: TaskRow, event: ev.TaskCreated | ev.EventArrived) -> TaskRow:
    """The row, with the attachments and the metadata that came beside a prompt. A later value for a key wins."""
    if event.metadata:
        task = task._replace(metadata=json.dumps(json.loads(task.metadata or "{}") | event.metadata))
    if event.attachments:
        task = task._replace(attachments=_FILES.dump_json([*attached(task), *event.attachments]).decode())
    return task


def with_delivery(task: TaskRow, file: TaskFile) -> TaskRow:
    """A second copy of the same path takes the place of the first."""
    return task._replace(files=_FILES.dump_json([*others_than(file.path, delivered(task)), file]).decode())


def others_than(path: str | None, files: Sequence[TaskFile]) -> list[TaskFile]:
    return [file for file in files if file.path != path]


def named_apart(new: Sequence[TaskFile], earlier: Sequence[TaskFile] = ()) -> tuple[TaskFile, ...]:
    """The new files, with a number in each name that is taken."""
    files = list(earlier)
    for file in new:
        files.append(file.model_copy(update={"name": unused_name(file.name, (each.name for each in files))}))
    return tuple(files[len(earlier) :])


def excess(sizes: Sequence[int]) -> str | None:
    """Which of a task's limits files of these sizes would pass, if any."""
    if len(sizes) > MAX_FILES_A_TASK:
        return f"{MAX_FILES_A_TASK} files"
    return f"{MAX_BYTES_A_TASK:,} bytes" if sum(sizes) > MAX_BYTES_A_TASK else None
