"""The proxy's front: it takes a command's connections, works out where each request is going, and hands it on."""

import logging
import socket
from contextlib import aclosing, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING

import anyio
import h11
from anyio.abc import ByteStream, SocketListener
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from treadle_servers.http.connecting import NotConnected
from treadle_servers.sandbox.network import routing, tunnels
from treadle_servers.sandbox.network.destinations import DEFAULT_PORTS, Destination, Url
from treadle_servers.sandbox.network.forwarding import Forwarder, NoAnswer, Policy
from treadle_servers.sandbox.network.peers import BROKEN, Peer, header
from treadle_servers.sandbox.network.reports import Refusal

if TYPE_CHECKING:
    from treadle_servers.sandbox.network.certificates import Authority

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256
IDLE_SECONDS = 120  # for a client to say what it wants


class BadRequest(Exception):
    """It cannot be told where a request is going."""


class Proxy:
    def __init__(self, policy: Policy, authority: "Authority | None") -> None:
        """`authority` is None only where no host has credentials."""
        self._policy, self._authority = policy, authority
        self._connections = 0

    async def serve(self, listening: socket.socket) -> None:
        await (await SocketListener.from_socket(listening)).serve(self._take)

    async def _take(self, stream: ByteStream) -> None:
        self._connections += 1
        try:
            with suppress(*BROKEN):
                if self._connections > MAX_CONNECTIONS:
                    text = f"The sandbox may have {MAX_CONNECTIONS} connections open at once. Close some."
                    await Peer(stream, h11.SERVER).answer(HTTPStatus.SERVICE_UNAVAILABLE, text)
                else:
                    await self._converse(stream, None)
        except Exception:  # A fault of ours must not end the sandbox's other connections.
            log.exception("the sandbox's proxy dropped a connection")
        finally:
            self._connections -= 1
            await anyio.aclose_forcefully(stream)

    async def _converse(self, stream: ByteStream, tunnel: Url | None) -> None:
        """Serve a client's requests, and tell it what went wrong. Inside a tunnel, they must all be for its host."""
        client = Peer(stream, h11.SERVER)
        try:
            await self._serve_requests(client, tunnel)
        except Refusal as refusal:
            await self._policy.reporter.refused(refusal.report)
            await client.answer(HTTPStatus.FORBIDDEN, str(refusal))
        except (NotConnected, NoAnswer) as error:
            await self._policy.reporter.unreachable(str(error))
            await client.answer(HTTPStatus.BAD_GATEWAY, str(error))
        except BadRequest as error:
            await client.answer(HTTPStatus.BAD_REQUEST, f"The sandbox's proxy cannot read this request: {error}.")

    async def _serve_requests(self, client: Peer, tunnel: Url | None) -> None:
        async with aclosing(Forwarder(self._policy, client)) as forwarder:
            while request := await _next_request(client):
                url = _url_of(request, tunnel)
                if request.method == b"CONNECT":
                    await self._open_tunnel(client, url)
                    return
                await forwarder.forward(request, url)
                if not client.start_next():
                    return

    async def _open_tunnel(self, client: Peer, url: Url) -> None:
        route = await self._policy.route(url)
        if any(self._policy.credentials(url, address) for address in route.addresses or [None]):
            await self._read_inside(await _accept_tunnel(client), url.destination)
            return
        link = await routing.open_tunnel(route)
        async with link.stream:
            await self._policy.reporter.reached(url.destination)
            await tunnels.carry(await _accept_tunnel(client), link.stream, url.destination)

    async def _read_inside(self, inside: BufferedByteStream, destination: Destination) -> None:
        """End TLS here, in order to add credentials. Some clients send plain HTTP through a tunnel too."""
        assert self._authority
        with anyio.fail_after(IDLE_SECONDS):
            is_tls = await tunnels.begins_tls(inside, destination)
            context = self._authority.context_for(destination)
            stream = await TLSStream.wrap(inside, server_side=True, ssl_context=context) if is_tls else inside
        await self._converse(stream, Url("https" if is_tls else "http", destination, "/"))
        with anyio.move_on_after(1):  # Says goodbye, without which a client suspects that the response was cut.
            await stream.aclose()


async def _next_request(client: Peer) -> h11.Request | None:
    try:
        with anyio.fail_after(IDLE_SECONDS):
            event = await client.receive()
    except h11.RemoteProtocolError as error:
        raise BadRequest(str(error)[:200]) from None
    return event if isinstance(event, h11.Request) else None


async def _accept_tunnel(client: Peer) -> BufferedByteStream:
    async for _ in client.body():
        pass
    await client.send(h11.Response(status_code=HTTPStatus.OK, reason="Connection established", headers=[]))
    return client.rest()


def _url_of(request: h11.Request, tunnel: Url | None) -> Url:
    """Raises Refusal unless the tunnel, the request's target and its Host header all name one host."""
    try:
        if request.method == b"CONNECT":
            return _tunnel_url(request, tunnel)
        target = request.target.decode("ascii")
        url = Url(tunnel.scheme, tunnel.destination, target) if tunnel and target[0] == "/" else Url.parse(target)
        host = header(request, b"host")
        named = Destination.parse(host, DEFAULT_PORTS[url.scheme]) if host else url.destination
    except ValueError as error:
        raise BadRequest(str(error)) from None
    if tunnel and url.origin != tunnel.origin:
        raise Refusal(tunnel.destination, f"the tunnel is to this host, but a request in it was for {url.origin}")
    if named != url.destination:
        raise Refusal(url.destination, f"the request was sent to this host, but its Host header says {named}")
    return url


def _tunnel_url(request: h11.Request, outer: Url | None) -> Url:
    if outer:
        raise BadRequest("a tunnel cannot hold another")
    return Url("https", Destination.parse(request.target.decode("ascii")), "/")
