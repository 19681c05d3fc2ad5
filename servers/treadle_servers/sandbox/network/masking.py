"""Keeping the operator's secrets out of a response, as it streams through.

A secret is replaced by as many bytes as it had, so lengths and offsets stay true, and a body without one is unchanged.
"""

import re
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator

import anyio.lowlevel
import h11

from treadle_servers.redaction import REDACTED
from treadle_servers.sandbox.network.destinations import Url
from treadle_servers.sandbox.network.peers import Headers, header, passed_on, without

MAX_UNPACKED_BYTES = 2**32  # of one compressed response
PIECE_BYTES = 2**18

_ARCHIVE_TYPE = re.compile(r"zip|\btar\b|octet-stream", re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r"\.(?:t?gz|svgz|crate)$", re.IGNORECASE)
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Unmaskable(Exception):
    """The response cannot be passed on safely. The message says what is wrong with it."""


class Masks:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted((secret.encode(errors="replace") for secret in secrets), key=len, reverse=True)

    def hide(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, REDACTED.encode().ljust(len(secret), b"*")[: len(secret)])
        return data

    def unfinished(self, data: bytes) -> int:
        """How many of the last bytes could be the beginning of a secret."""
        return max((_overlap(data, secret) for secret in self._secrets), default=0)


def _overlap(data: bytes, secret: bytes) -> int:
    at = data.find(secret[:1], max(len(data) - len(secret) + 1, 0))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[:1], at + 1)
    return len(data) - at if at >= 0 else 0


def readable_encoding(request: h11.Request) -> bytes:
    """What to accept on the command's behalf: only what can be searched, which a part of a gzip stream cannot."""
    takes_gzip = "gzip" in header(request, b"accept-encoding").lower() and not header(request, b"range")
    return b"gzip" if takes_gzip else b"identity"


def mask_response(
    masks: Masks, url: Url, response: h11.Response, body: AsyncIterator[bytes]
) -> tuple[Headers, AsyncIterator[bytes]]:
    """The headers and the body to pass on. This, or reading the body, may raise Unmaskable."""
    # A session's cookie would be a credential inside the sandbox.
    kept = without(passed_on(response), [b"set-cookie"])
    headers = [(name, masks.hide(value)) for name, value in kept if masks.hide(name) == name]
    encoding = header(response, b"content-encoding").lower()
    if encoding in ("", "identity"):
        return headers, _masked(masks, body)
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise Unmaskable("is compressed in a way that was not asked for, so it cannot be searched for secrets")
    if _ARCHIVE_TYPE.search(header(response, b"content-type")) or _ARCHIVE_NAME.search(url.path):
        return headers, _masked(masks, _inspected(masks, body))  # Its checksum may be of the compressed bytes.
    return without(headers, [b"content-encoding", b"content-length"]), _masked(masks, _unpacked(body))


async def _masked(masks: Masks, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Only bytes that may begin a secret wait for the next chunk. If the body breaks off, they are dropped."""
    waiting = b""
    async for chunk in body:
        data = masks.hide(waiting + chunk)
        ready = len(data) - masks.unfinished(data)
        waiting = data[ready:]
        yield data[:ready]
    yield waiting


async def _unpacked(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    unpacker = _Unpacker()
    async for chunk in body:
        for piece in unpacker.feed(chunk):
            yield piece
    unpacker.finish()


async def _inspected(masks: Masks, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A compressed body as it came. It cannot be masked, so it is cut off before a secret begins."""
    unpacker, unfinished, waiting = _Unpacker(), b"", bytearray()
    async for chunk in body:
        waiting += chunk
        for piece in unpacker.feed(chunk):
            if masks.hide(data := unfinished + piece) != data:
                raise Unmaskable("is an archive that holds one of the operator's secrets")
            unfinished = data[len(data) - masks.unfinished(data) :]
            await anyio.lowlevel.checkpoint()
        if not unfinished or len(waiting) > 64 * PIECE_BYTES:
            yield bytes(waiting)
            waiting.clear()
    yield bytes(waiting)


class _Unpacker:
    """gzip or deflate, in pieces of bounded size. A gzip stream may be several, end to end."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._bytes_out = 0

    def feed(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while data or (len(piece) == PIECE_BYTES and not self._stream.eof):
            if self._stream.eof:
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._stream.decompress(data, PIECE_BYTES)
            except zlib.error:
                raise Unmaskable("is not compressed as it says, so it cannot be searched for secrets") from None
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            self._bytes_out += len(piece)
            if self._bytes_out > MAX_UNPACKED_BYTES:
                raise Unmaskable(f"unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB")
            yield piece

    def finish(self) -> None:
        if self._bytes_out and not self._stream.eof:
            raise ConnectionError("the compressed body ended early")
