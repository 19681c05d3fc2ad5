"""Which hosts a command may reach, and connecting to them.

A name is judged before it is looked up, since a lookup would itself carry words out of the sandbox.
"""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from treadle_servers.http import addresses, connecting
from treadle_servers.http.addresses import Address
from treadle_servers.http.connecting import CONNECT_SECONDS, AddressRefused, NotConnected
from treadle_servers.sandbox.network.destinations import DEFAULT_PORTS, Destination
from treadle_servers.sandbox.network.peers import BROKEN, Peer
from treadle_servers.sandbox.network.reports import Refusal, config_line
from treadle_servers.sandbox.network.upstream import Upstream, upstream_for
from treadle_servers.settings import HttpAccess, ProxySettings


@dataclass(frozen=True)
class Route:
    """The way to a destination that has been judged."""

    destination: Destination
    addresses: tuple[Address, ...]  # none, where an upstream proxy resolves the name
    upstream: Upstream | None


@dataclass(frozen=True)
class Link:
    """An open connection."""

    stream: ByteStream
    address: Address | None  # of the destination, if that is known
    to_proxy: Upstream | None = None  # It ends at this upstream proxy, which takes requests for whole URLs.


async def find_route(hosts: tuple[str, ...], settings: ProxySettings, scheme: str, destination: Destination) -> Route:
    """Raises Refusal if the destination may not be reached, and NotConnected if it cannot be."""
    host, port, literal = destination.host, destination.port, destination.address
    _judge_name(hosts, destination)
    # A name in `hosts` does not vouch for a private address: whoever controls the name could point it anywhere.
    spelled_out = filter(None, (addresses.network_in(entry, port) for entry in hosts))
    access = HttpAccess((*settings.private_hosts, *map(str, spelled_out)), blocked_ports=settings.blocked_ports)
    upstream = upstream_for(settings.upstream, scheme, destination)
    try:
        if literal:
            permitted = connecting.judged(access, host, port, [literal])
        else:
            permitted = [] if upstream else await connecting.permitted_addresses(access, host, port)
    except AddressRefused as refused:
        raise _address_refusal(hosts, access, destination, refused.address) from None
    return Route(destination, tuple(permitted), upstream)


def is_named(hosts: tuple[str, ...], destination: Destination) -> bool:
    return any(addresses.names(entry, destination.host, destination.port, destination.address) for entry in hosts)


def _judge_name(hosts: tuple[str, ...], destination: Destination) -> None:
    if destination.is_tasks_own:
        raise Refusal(destination, "that is the task's own address, so connect to it without the proxy")
    if not is_named(hosts, destination):
        usual = destination.port in DEFAULT_PORTS.values() and not destination.address
        line = config_line("hosts", hosts, destination.host if usual else str(destination))
        raise Refusal(destination, "it is not one of the hosts that commands may reach", line)


def _address_refusal(hosts: tuple[str, ...], access: HttpAccess, destination: Destination, address: Address) -> Refusal:
    if connecting.is_own_port(access, address, destination.port):
        return Refusal(destination, "that port is Treadle's own, and is never reached")
    line = config_line("hosts", hosts, str(Destination(str(address), destination.port)))
    return Refusal(destination, f"{address} is a loopback, private or link-local address, which must be named", line)


async def open_tunnel(route: Route) -> Link:
    """A connection that carries any bytes to the destination. Raises NotConnected."""
    if route.upstream is None:
        return await _connect_directly(route)
    stream = await _connect_to_upstream(route.upstream)
    async with _setting_up(stream, f"reach {route.destination} through the upstream proxy"):
        peer, authority = Peer(stream, h11.CLIENT), str(route.destination)
        headers = [("Host", authority), *route.upstream.headers]
        await peer.send(h11.Request(method="CONNECT", target=authority, headers=headers), h11.EndOfMessage())
        if (status := (await peer.response()).status_code) // 100 != 2:
            raise ConnectionError(f"it answered {status}")
    return Link(peer.rest(), route.destination.address)


async def open_http(route: Route, scheme: str) -> Link:
    """A connection for requests. For https, the server has shown a certificate that this machine trusts."""
    if scheme == "https":
        link = await open_tunnel(route)
        return Link(await _start_tls(link.stream, route.destination), link.address)
    if route.upstream:  # Most proxies refuse a tunnel to port 80.
        return Link(await _connect_to_upstream(route.upstream), route.destination.address, route.upstream)
    return await _connect_directly(route)


async def _connect_directly(route: Route) -> Link:
    host, port = route.destination.host, route.destination.port

    async def attempt(address: Address) -> Link:
        with anyio.fail_after(CONNECT_SECONDS):
            return Link(await anyio.connect_tcp(address, port), address)

    return await connecting.connect_to_first(host, port, route.addresses, attempt, (OSError,))


async def _connect_to_upstream(upstream: Upstream) -> ByteStream:
    try:
        with anyio.fail_after(CONNECT_SECONDS):
            stream = await anyio.connect_tcp(upstream.destination.host, upstream.destination.port)
    except OSError as error:
        raise NotConnected(f"Could not connect to the upstream proxy ({str(error) or 'timed out'}).") from None
    return await _start_tls(stream, upstream.destination) if upstream.scheme == "https" else stream


async def _start_tls(stream: ByteStream, server: Destination) -> ByteStream:
    async with _setting_up(stream, f"make a trusted TLS connection to {server}"):
        return await TLSStream.wrap(stream, hostname=server.host, ssl_context=_trust(), standard_compatible=False)


@asynccontextmanager
async def _setting_up(stream: ByteStream, what: str) -> AsyncIterator[None]:
    try:
        with anyio.fail_after(3 * CONNECT_SECONDS):
            yield
    except BROKEN as error:
        await anyio.aclose_forcefully(stream)
        raise NotConnected(f"Could not {what} ({str(error) or type(error).__name__}). Nothing was sent.") from None


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()
