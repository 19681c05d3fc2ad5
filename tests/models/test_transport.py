"""How a request travels, and how its events are read."""

import asyncio
import gzip
import socket
import ssl
from contextlib import asynccontextmanager

import aiohttp
import httpx2
import pytest

from treadle.models.event_stream import EventStream
from treadle.models.transport import Transport

STREAM = ": a comment\n\nevent: one\ndata: é\u2028 \ndata:b\nid: 7\n\n\n"
STREAM += "data:  c: d\n\nevent: no data\n\ndata: 3\n\ndata: cut"
EVENTS = [("one", "é\u2028 \nb"), ("", " c: d"), ("", "3")]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_events_are_the_same_wherever_their_bytes_are_cut(ending):
    sent = STREAM.replace("\n", ending).encode()
    for size in range(1, len(sent) + 1):
        stream = EventStream()
        assert [event for at in range(0, len(sent), size) for event in stream.add(sent[at : at + size])] == EVENTS


@pytest.mark.parametrize("chunk", [b"x" * 100, b"data:\n" * 100], ids=["a line", "an event"])
def test_what_never_ends_counts_towards_the_size(chunk):
    stream = EventStream()
    assert stream.add(chunk) == stream.add(chunk) == []
    assert stream.size == 200


@asynccontextmanager
async def answering(body, headers=""):
    """A server's address, and the head of each request that it got."""
    heads = []

    async def answer(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        await reader.readuntil(b"}")
        writer.write(f"HTTP/1.1 200 OK\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def posted(url, proxy=None, headers=None):
    transport = Transport(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), 30, proxy)
    try:
        return await (await transport.post(url, headers or {}, [b"{", b"}"])).aread()
    finally:
        await transport.aclose()


async def test_a_compressed_answer_is_read():
    async with answering(gzip.compress(b"plain"), "Content-Encoding: gzip\r\n") as (address, _):
        assert await posted(f"http://{address}/") == b"plain"


async def test_a_request_goes_by_the_proxy_with_its_login():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        async with answering(b"proxied") as (address, heads):
            assert await posted(url, httpx2.Proxy(f"http://me:word@{address}")) == b"proxied"

    assert heads[0].startswith(f"POST {url} ") and "Proxy-Authorization: Basic bWU6d29yZA==" in heads[0]


async def test_a_proxy_that_is_asked_for_a_tunnel_is_not_shown_the_key():
    heads = []

    async def refuse(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(aiohttp.ClientHttpProxyError):
            await posted(f"https://{address}/v1", httpx2.Proxy(f"http://{address}"), {"x-api-key": "dummy-key"})

    assert heads[0].startswith(f"CONNECT {address} ") and "dummy-key" not in heads[0]
