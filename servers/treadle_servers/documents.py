"""Files that are not plain text, but that a model can still be shown: pictures as they are, and PDFs as text."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from treadle_servers.results import ToolError

SNIFFED_BYTES = 8192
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
# The header, any comments, and the first object.
_PDF_OPENING = re.compile(rb"%PDF-\d\.\d(?:\s|%[^\r\n]*+)*+\d+\s+\d+\s+obj")
_ARCHIVE_SIGNATURE = rb"PK\x03\x04|\x1f\x8b|.{257}ustar"  # Zip, gzip and tar can hold a PDF as it is.


def picture_type(start: bytes) -> str | None:
    """The media type that a file's first bytes show, whatever its name says."""
    return next((kind for kind, signature in _PICTURE_SIGNATURES.items() if re.match(signature, start, re.S)), None)


def is_pdf(data: bytes | bytearray, end: bytes = b"") -> bool:
    """`data` is the whole file, or else its beginning, with its `end` if that is at hand.

    Some servers and scanners put junk before the header. Then it takes more to tell a PDF from a text that quotes one.
    """
    start = bytes(data[:SNIFFED_BYTES])
    if re.match(rb"(\xef\xbb\xbf)?\s*%PDF-\d", start):
        return True
    header = _PDF_OPENING.search(start)
    if header is None or picture_type(start) or re.match(_ARCHIVE_SIGNATURE, start, re.S):
        return False
    return not _is_text(start[header.start() :]) or (end or data[-SNIFFED_BYTES:]).rstrip(b"\0\r\n ").endswith(b"%%EOF")


def is_pdf_file(file: BinaryIO) -> bool:
    last_part = max(os.fstat(file.fileno()).st_size - SNIFFED_BYTES, 0)
    return is_pdf(os.pread(file.fileno(), SNIFFED_BYTES, 0), os.pread(file.fileno(), SNIFFED_BYTES, last_part))


def _is_text(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False
    return True


def _from_header_on(file: BinaryIO) -> BinaryIO:
    """The offsets in a PDF count from its header."""
    header = _PDF_OPENING.search(file.read(SNIFFED_BYTES))
    file.seek(header.start() if header else 0)
    return io.BytesIO(file.read()) if file.tell() else file


class UnreadablePdf(ToolError):
    """Its message says why."""


class Pdf:
    """A small PDF can take any time and memory to parse, so use this only in a worker."""

    def __init__(self, file: BinaryIO) -> None:
        import pypdf  # Slow to import, and seldom needed.

        with _parsing():
            self._reader = pypdf.PdfReader(_from_header_on(file))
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
