"""Files that are not plain text, but that a model can still be shown: pictures as they are, and PDFs as text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from treadle_servers.results import ToolError

MAX_PICTURE_BYTES = 20_000_000
_PICTURE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,1000}\0",
    "image/webp": rb"RIFF....WEBPVP8",
    "image/bmp": rb"BM....\0\0\0\0",
    "image/tiff": rb"II\*\0|MM\0\*",
}
PICTURE_TYPES = tuple(_PICTURE_SIGNATURES)


def picture_type(start: bytes) -> str | None:
    """The media type that a file's first bytes show, whatever its name says."""
    return next((kind for kind, signature in _PICTURE_SIGNATURES.items() if re.match(signature, start, re.S)), None)


def is_pdf(start: bytes) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?\s*%PDF-\d", start) is not None


class UnreadablePdf(ToolError):
    """Its message says why."""


class Pdf:
    """A small PDF can take any time and memory to parse, so use this only in a worker."""

    def __init__(self, file: BinaryIO) -> None:
        import pypdf  # Slow to import, and seldom needed.

        with _parsing():
            self._reader = pypdf.PdfReader(file)
            if self._reader.is_encrypted and not self._reader.decrypt(""):
                raise UnreadablePdf("The PDF needs a password.")
            self.page_count = len(self._reader.pages)

    def page(self, number: int) -> str:
        """A page's text under a heading, counted from 1. One that gives no text says why."""
        heading = f"Page {number} of {self.page_count}"
        try:
            with _parsing():
                text = self._reader.pages[number - 1].extract_text().replace("\0", "").strip()
        except UnreadablePdf as error:
            return f"[{heading} is not shown. {error}]\n"
        if not text:
            return f"[{heading} has no text. It may be a scan or a drawing, which is not shown.]\n"
        return f"[{heading}]\n{text.encode(errors='replace').decode()}\n"


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (MemoryError, UnreadablePdf):
        raise
    except Exception as error:  # A damaged file fails in many ways, and none of them is our bug.
        raise UnreadablePdf(f"The PDF is damaged or incomplete: {str(error)[:200]}.") from None
