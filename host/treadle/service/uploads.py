"""From a request's attachments to the files that are stored with its task."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio.to_thread

from treadle.core.file_names import plain_name
from treadle.core.lifecycle import files
from treadle.core.values import TaskFile
from treadle.runtime.media_types import media_type
from treadle.service.task_options import Attachment


@dataclass(frozen=True)
class Uploads:
    files: tuple[TaskFile, ...] = ()
    contents: dict[str, bytes] = field(default_factory=dict, repr=False)  # by id


async def uploads_of(attachments: Sequence[Attachment]) -> Uploads:
    return await anyio.to_thread.run_sync(_uploads, attachments) if attachments else Uploads()


def _uploads(attachments: Sequence[Attachment]) -> Uploads:
    described, contents = [], {}
    for attachment in attachments:
        file_id, name, data = secrets.token_hex(8), plain_name(attachment.name), attachment.contents
        digest, kind = hashlib.sha256(data).hexdigest(), media_type(name, data)
        described.append(TaskFile(id=file_id, name=name, size=len(data), sha256=digest, media_type=kind))
        contents[file_id] = data
    return Uploads(files.named_apart(described), contents)
