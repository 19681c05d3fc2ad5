"""A CONNECT tunnel whose bytes pass unread, but for the name that TLS asks for."""

import ssl
from contextlib import suppress

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream

from treadle_servers.sandbox.network.destinations import Destination
from treadle_servers.sandbox.network.peers import BROKEN, MAX_HEAD_BYTES, SILENCE_SECONDS
from treadle_servers.sandbox.network.reports import Refusal

TLS_HANDSHAKE = b"\x16"  # the first byte that a TLS client sends


async def carry(client: BufferedByteStream, server: ByteStream, destination: Destination) -> None:
    """Until the server is done, either side breaks off, or both have long been silent. May raise Refusal."""
    refusal = None

    async def pump(source: ByteStream, sink: ByteStream) -> None:
        async for chunk in source:
            await sink.send(chunk)
            group.cancel_scope.deadline = anyio.current_time() + SILENCE_SECONDS

    async def outwards() -> None:
        nonlocal refusal
        try:
            await begins_tls(client, destination)
            await pump(client, server)
            await server.send_eof()
            return
        except Refusal as error:
            refusal = error
        except (*BROKEN, NotImplementedError):  # TLS to an upstream proxy cannot be half closed.
            pass
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.cancel_scope.deadline = anyio.current_time() + SILENCE_SECONDS
        group.start_soon(outwards)
        with suppress(*BROKEN):  # It does not wait for the client, as in some protocols the server speaks first.
            await pump(server, client)
        group.cancel_scope.cancel()
    if refusal:
        raise refusal


async def begins_tls(client: BufferedByteStream, destination: Destination) -> bool:
    """Look at the first bytes, and leave them to be read.

    Raises Refusal if TLS asks for another host, since one address often serves many sites.
    """
    first = await client.receive()
    is_tls = first.startswith(TLS_HANDSHAKE)
    name = None
    if is_tls:
        first, name = await _read_hello(client, first, destination)
    client.feed_data(first + await client.receive_exactly(len(client.buffer)))
    if name and name.lower().removesuffix(".") != destination.host:
        raise Refusal(destination, f"the tunnel is to this host, but TLS asked for {name[:253]!r}")
    return is_tls


async def _read_hello(client: ByteStream, data: bytes, destination: Destination) -> tuple[bytes, str | None]:
    """All that was read, and the server name in it. OpenSSL reads it, in a handshake that then goes no further."""
    names: list[str | None] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _connection, name, _context: names.append(name)
    incoming = ssl.MemoryBIO()
    handshake = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    incoming.write(data)
    while _wants_more(handshake) and not names and len(data) <= MAX_HEAD_BYTES:
        incoming.write(more := await client.receive())
        data += more
    if not names:
        raise Refusal(destination, "the TLS greeting could not be read; it must be TLS 1.2 or later")
    return data, names[0]


def _wants_more(handshake: ssl.SSLObject) -> bool:
    try:
        handshake.do_handshake()
    except ssl.SSLError as error:
        return isinstance(error, ssl.SSLWantReadError)
    return False
