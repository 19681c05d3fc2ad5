"""One end of an HTTP/1.1 connection: h11 on a stream, with a limit on every wait."""

from collections.abc import AsyncIterator, Iterable
from http import HTTPStatus

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream

MAX_HEAD_BYTES = 64 * 1024
SILENCE_SECONDS = 15 * 60  # A server may think for minutes, as when git packs a large repository.

# How a connection fails. OSError includes timeouts and TLS errors.
BROKEN = (OSError, h11.ProtocolError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)

Headers = list[tuple[bytes, bytes]]

# These concern one connection, or say where a body ends, which h11 works out afresh for the next connection.
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"content-length", b"upgrade"}
_HOP_BY_HOP |= {b"expect", b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"}


class Peer:
    def __init__(self, stream: ByteStream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD_BYTES)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            try:
                with anyio.fail_after(SILENCE_SECONDS):
                    self.http.receive_data(await self.stream.receive())
            except anyio.EndOfStream:
                self.http.receive_data(b"")
        return event

    async def response(self) -> h11.Response:
        while isinstance(event := await self.receive(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise ConnectionError("the connection was closed")
        return event

    async def body(self) -> AsyncIterator[bytes]:
        """The rest of the message that is coming in. Trailers are dropped."""
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.http.send(event) or b"" for event in events):
            with anyio.fail_after(SILENCE_SECONDS):
                await self.stream.send(data)

    async def answer(self, status: HTTPStatus, text: str) -> None:
        """A response of the proxy's own, after which the connection ends."""
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        body = f"{text}\n".encode(errors="replace")
        headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
        await self.send(
            h11.Response(status_code=status, reason=status.phrase, headers=[*headers, ("Connection", "close")])
        )
        await self.send(h11.Data(body), h11.EndOfMessage())

    def start_next(self) -> bool:
        """Get ready for another request, if the connection can take one."""
        if reusable := self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self.http.start_next_cycle()
        return reusable

    def rest(self) -> BufferedByteStream:
        """The stream after a CONNECT, with whatever has been read of it already."""
        stream = BufferedByteStream(self.stream)
        stream.feed_data(self.http.trailing_data[0])
        return stream


def header(message: h11.Request | h11.Response, name: bytes) -> str:
    """All its values, joined; empty if there is none. `name` is in lower case."""
    return b", ".join(value for key, value in message.headers if key == name).decode("latin-1")


def without(headers: Headers, names: Iterable[bytes]) -> Headers:
    unwanted = {name.lower() for name in names}
    return [(name, value) for name, value in headers if name.lower() not in unwanted]


def passed_on(message: h11.Request | h11.Response) -> Headers:
    """The headers that are meant for the far end, and one that says where the body ends."""
    named = header(message, b"connection").encode("latin-1").replace(b",", b" ").split()
    headers = without(message.headers.raw_items(), [*_HOP_BY_HOP, *named])
    if header(message, b"transfer-encoding"):
        return [*headers, (b"Transfer-Encoding", b"chunked")]
    length = header(message, b"content-length")
    return [*headers, (b"Content-Length", length.encode())] if length else headers


def has_body(request: h11.Request) -> bool:
    return bool(header(request, b"transfer-encoding") or int(header(request, b"content-length") or 0))
