"""Reading the files that go with a prompt, and refusing too much before any of it is sent."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterable
from pathlib import Path

from treadle.client.transport import Json
from treadle.core.file_limits import MAX_BYTES_AT_ONCE, MAX_FILES_AT_ONCE
from treadle.errors import TooLarge, TreadleError

FilePath = str | os.PathLike[str]
Attachable = FilePath | tuple[str, bytes]  # a file's path, or a name with its bytes


def attached(given: Iterable[Attachable]) -> list[Json]:
    """The `attachments` of a request."""
    files: list[Attachable] = [given] if isinstance(given, str | os.PathLike) else list(given)
    if len(files) > MAX_FILES_AT_ONCE:
        raise TooLarge(f"There are {len(files)} attachments, and the most is {MAX_FILES_AT_ONCE}. Zip them.")
    attachments, room = [], MAX_BYTES_AT_ONCE
    for file in files:
        name, data = file if isinstance(file, tuple) else (Path(file).name, read_start(file, room + 1, "attach"))
        if isinstance(data, str):
            raise TreadleError(f"Give the contents of {name} as bytes, as with `text.encode()`.")
        if (room := room - len(data)) < 0:
            remedy = "Put large files in the workspace."
            raise TooLarge(f"With {name}, the attachments are over the limit of {MAX_BYTES_AT_ONCE:,} bytes. {remedy}")
        attachments.append({"name": name, "data": base64.b64encode(data).decode()})
    return attachments


def read_start(path: FilePath, most_bytes: int, purpose: str) -> bytes:
    """`purpose` completes "Cannot … PATH" in an error."""
    try:
        with open(os.path.expanduser(path), "rb") as file:  # noqa: PTH111, PTH123
            return file.read(most_bytes)
    except IsADirectoryError:
        raise TreadleError(f"Cannot {purpose} {path}: it is a folder. Name one file, such as a zip of it.") from None
    except OSError as error:
        raise TreadleError(f"Cannot {purpose} {path}: {error.strerror}. Check the name.") from None
