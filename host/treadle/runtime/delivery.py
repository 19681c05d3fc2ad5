"""The `deliver` tool: copying a file that the task may read into the store, and what an approver is shown of it.

The pieces are stored first, and count for nothing until the call's result lists the file. So a call that was cut is
simply made again.
"""

from __future__ import annotations

import hashlib
import os
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from functools import partial
from pathlib import PurePath
from typing import BinaryIO

import anyio.to_thread

from treadle.config.parsing import SHORTEST_SECRET
from treadle.core.file_limits import MAX_DELIVERED_BYTES
from treadle.core.file_names import plain_name
from treadle.core.lifecycle import files
from treadle.core.tools import Preview
from treadle.core.values import Result, TaskFile
from treadle.runtime.media_types import media_type
from treadle.store import files as stored_files
from treadle.store.engine.database import Store
from treadle.store.engine.retry import retry_while_unavailable
from treadle.store.journal.reading import task_row
from treadle_servers.fs.workspace import Workspace
from treadle_servers.paths import open_file
from treadle_servers.results import ToolError
from treadle_servers.settings import Confinement

PREVIEW_BYTES = 4000

Keep = Callable[[int, bytes], Awaitable[None]]  # is given each piece of a file, and where it starts


class Source:
    """A file that the model has named. Its methods raise ToolError if it cannot be delivered."""

    def __init__(self, confinement: Confinement, path: str, known_secrets: Iterable[str]) -> None:
        self._confinement, self._path = confinement, path
        self._secrets = [each.encode(errors="replace") for each in known_secrets if len(each) >= SHORTEST_SECRET]
        self.beginning = b""  # known once it has been read

    async def read(self, file_id: str, keep: Keep | None = None) -> TaskFile:
        try:
            where, file = await anyio.to_thread.run_sync(self._open)
            with file:
                size, digest = await self._read_through(file, keep)
        except OSError as error:
            hint = " Pack it into one file, with zip or tar." if isinstance(error, IsADirectoryError) else ""
            raise ToolError(f"{self._path}: {error.strerror or error}.{hint}") from None
        name = plain_name(PurePath(self._path).name)
        kind = media_type(name, self.beginning)
        return TaskFile(id=file_id, name=name, size=size, sha256=digest, media_type=kind, path=where)

    def _open(self) -> tuple[str, BinaryIO]:
        workspace = Workspace(self._confinement)
        real = workspace.to_read(self._path)
        return workspace.name(real), open_file(real)

    async def _read_through(self, file: BinaryIO, keep: Keep | None) -> tuple[int, str]:
        size, digest = 0, hashlib.sha256()
        async with aclosing(self._pieces(file)) as pieces:
            async for piece in pieces:
                self.beginning = self.beginning or piece
                if keep:
                    await keep(size, piece)
                size += len(piece)
                digest.update(piece)
        return size, digest.hexdigest()

    async def _pieces(self, file: BinaryIO) -> AsyncGenerator[bytes, None]:
        """Each is checked before it is given out. The size is watched throughout, since a job may be writing."""
        overlap, tail = max(map(len, self._secrets), default=1), b""
        while piece := await anyio.to_thread.run_sync(file.read, stored_files.PIECE_BYTES):
            if (size := max(os.fstat(file.fileno()).st_size, file.tell())) > MAX_DELIVERED_BYTES:
                limit = f"the most that can be delivered is {MAX_DELIVERED_BYTES:,}"
                raise ToolError(f"{self._path} has {size:,} bytes, and {limit}. Compress it, or split it.")
            if any(map((tail + piece).__contains__, self._secrets)):
                raise ToolError(f"{self._path} holds one of the operator's secrets. Deliver a copy without it.")
            tail = piece[-overlap:]
            yield piece


async def preview(source: Source) -> Preview:
    """An approval holds only while the file is as it was."""
    try:
        file = await source.read(file_id="")
    except ToolError as error:
        return Preview(str(error), "cannot be delivered", fault=str(error))
    lines = [f"Deliver a copy of {file.path} ({file.media_type}, {file.size:,} bytes)"]
    if file.size and b"\0" not in source.beginning:
        rest = f"[and {file.size - PREVIEW_BYTES:,} more bytes]" if file.size > PREVIEW_BYTES else ""
        lines += ["", source.beginning[:PREVIEW_BYTES].decode(errors="replace"), rest]
    return Preview("\n".join(lines).rstrip(), hashlib.sha256(f"{file.path} {file.sha256}".encode()).hexdigest()[:32])


async def deliver(source: Source, store: Store, task_id: str, patience_seconds: float) -> Result:
    file_id = secrets.token_hex(8)

    async def keep(start: int, piece: bytes) -> None:
        put = partial(store.write, stored_files.put_piece, task_id, file_id, start, piece)
        await retry_while_unavailable(put, patience_seconds)

    try:
        file = await source.read(file_id, keep)
    except ToolError as error:
        return Result(text=str(error), is_error=True)
    task = await retry_while_unavailable(partial(store.read, task_row, task_id), patience_seconds)
    return _among(files.delivered(task), file)


def _among(earlier: list[TaskFile], file: TaskFile) -> Result:
    """The result that adds the file to those delivered so far, if there is room."""
    others = files.others_than(file.path, earlier)
    if limit := files.excess([each.size for each in (*others, file)]):
        return Result(text=f"Not delivered: a task may deliver {limit} in all.", is_error=True)
    [file] = files.named_apart([file], others)
    replacing = ", in place of its earlier copy" if len(others) < len(earlier) else ""
    return Result(text=f"Delivered as {file.name} ({file.size:,} bytes){replacing}.", delivered=file)
