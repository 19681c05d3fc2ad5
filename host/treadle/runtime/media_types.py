"""What kind of file something is. Only a picture is treated differently, and its bytes decide that, not its name."""

from __future__ import annotations

import mimetypes
from pathlib import PurePath

from treadle_servers import documents

SNIFFED_BYTES = 8192
UNKNOWN = "application/octet-stream"


def media_type(name: str, start: bytes) -> str:
    """`start` is the file's beginning, or all of it."""
    start = start[:SNIFFED_BYTES]
    if picture := documents.picture_type(start):
        return picture
    if documents.is_pdf(start):
        return "application/pdf"
    by_name = mimetypes.types_map.get(PurePath(name).suffix.lower())
    if by_name and by_name not in documents.PICTURE_TYPES:
        return by_name
    return UNKNOWN if b"\0" in start else "text/plain"
