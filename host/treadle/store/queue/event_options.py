"""What becomes of the attachments, workspace, schema and metadata that come with a thread's later event."""

from __future__ import annotations

import json

from treadle.core import events as ev
from treadle.core.file_limits import MAX_METADATA_BYTES
from treadle.core.lifecycle import files
from treadle.core.lifecycle.rows import TaskRow
from treadle.errors import Conflict, TooLarge
from treadle.store.engine.database import Tx
from treadle.store.journal.reading import first_event


def fitted_to(tx: Tx, task: TaskRow, drafted: ev.TaskCreated) -> ev.TaskCreated:
    """`drafted`, with its attachments named apart from the task's. Raises if the task cannot honour all of it."""
    if drafted.workspace_chosen or drafted.result_schema is not None:
        _refuse_changes(first_event(tx, task), drafted)
    if drafted.metadata:
        _refuse_too_much_metadata(task, drafted)
    if not drafted.attachments:
        return drafted
    earlier = files.attached(task)
    if limit := files.excess([file.size for file in (*earlier, *drafted.attachments)]):
        raise TooLarge(f"This thread's task {task.id} may be given {limit} in all. Send less, or use another thread.")
    return drafted.model_copy(update={"attachments": files.named_apart(drafted.attachments, earlier)})


def _refuse_changes(first: ev.TaskCreated, drafted: ev.TaskCreated) -> None:
    """These are fixed when a task begins, so to accept others would be to ignore them."""
    remedy = "Leave it out, or use another thread."
    if drafted.workspace_chosen and (drafted.clone_of or drafted.workspace) != (first.clone_of or first.workspace):
        raise Conflict(f"This thread's task {first.id} keeps the workspace that it began with. {remedy}")
    if drafted.result_schema not in (None, first.result_schema):
        raise Conflict(f"This thread's task {first.id} keeps the schema that it began with, or none. {remedy}")


def _refuse_too_much_metadata(task: TaskRow, drafted: ev.TaskCreated) -> None:
    merged = json.loads(task.metadata or "{}") | drafted.metadata
    if len(json.dumps(merged, ensure_ascii=False, separators=(",", ":")).encode()) > MAX_METADATA_BYTES:
        raise TooLarge(
            f"With this event's, the metadata of task {task.id} would be over {MAX_METADATA_BYTES:,} bytes. "
            "Send less, or use the same keys again."
        )
