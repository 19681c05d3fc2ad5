"""Passing on HTTP requests that the proxy can read: all plain ones, and those to hosts that have credentials."""

from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import anyio
import h11

from treadle_servers.http.addresses import Address, secret_headers
from treadle_servers.http.connecting import GATEWAY_GAVE_UP, NotConnected
from treadle_servers.http.secrets import secrets_in
from treadle_servers.sandbox.network import routing
from treadle_servers.sandbox.network.credentials import CredentialRules, Kind, is_repeatable
from treadle_servers.sandbox.network.destinations import Url
from treadle_servers.sandbox.network.masking import Masks, Unmaskable, mask_response, readable_encoding
from treadle_servers.sandbox.network.peers import BROKEN, Headers, Peer, has_body, passed_on, without
from treadle_servers.sandbox.network.reporting import Reporter
from treadle_servers.sandbox.network.reports import Refusal
from treadle_servers.settings import HttpAccess, ProxySettings

_WANTS_CREDENTIALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class NoAnswer(Exception):
    """A request was sent, or may have been, and the server did not answer it."""


class Policy:
    """What all of a sandbox's connections share."""

    def __init__(self, hosts: tuple[str, ...], settings: ProxySettings, reporter: Reporter) -> None:
        self._hosts, self._settings, self._access = hosts, settings, HttpAccess(headers=settings.headers)
        self.reporter = reporter
        self.rules = CredentialRules(settings.write_urls, settings.reads_only)
        self.masks = Masks(secrets_in(settings.headers))

    async def route(self, url: Url) -> routing.Route:
        return await routing.find_route(self._hosts, self._settings, url.scheme, url.destination)

    def credentials(self, url: Url, address: Address | None) -> Headers:
        found = secret_headers(self._access, url.scheme, url.destination.host, url.destination.port, address)
        return [(name.encode(), value.strip().encode()) for name, value in found.items()]


@dataclass(frozen=True)
class _Server:
    origin: str
    link: routing.Link
    peer: Peer
    credentials: Headers  # for this origin, whether or not a request gets them


class Forwarder:
    """Forwards one client's requests, and keeps the connection to the server between them."""

    def __init__(self, policy: Policy, client: Peer) -> None:
        self._policy, self._client = policy, client
        self._server: _Server | None = None

    async def forward(self, request: h11.Request, url: Url) -> None:
        """Raises Refusal, NotConnected or NoAnswer. A redirect is passed back, and judged if the client follows it."""
        kind = self._policy.rules.kind_of(request, url)
        if kind is Kind.READ and not has_body(request) and await self._read_on_open_connection(request, url):
            return
        # Anything else gets a new connection: a server may have closed the old one, and a body cannot be sent again.
        server = await self._connect(url)
        if kind is Kind.NAMED_WRITE and server.credentials:
            response = await self._write(server, request, url)
        else:
            response = await self._ask(server, request, url, server.credentials if kind is Kind.READ else [])
            if kind is not Kind.READ and server.credentials and response.status_code in _WANTS_CREDENTIALS:
                await self._policy.reporter.refused(self._policy.rules.why_withheld(kind, url))
        await self._pass_back(server, url, response)

    async def aclose(self) -> None:
        server, self._server = self._server, None
        if server:
            await anyio.aclose_forcefully(server.link.stream)

    async def _read_on_open_connection(self, request: h11.Request, url: Url) -> bool:
        server = self._server
        if not (server and server.origin == url.origin and server.peer.start_next()):
            return False
        try:
            response = await self._ask(server, request, url, server.credentials)
        except NoAnswer:
            return False
        await self._pass_back(server, url, response)
        return True

    async def _connect(self, url: Url) -> _Server:
        await self.aclose()
        link = await routing.open_http(await self._policy.route(url), url.scheme)
        self._server = _Server(
            url.origin, link, Peer(link.stream, h11.CLIENT), self._policy.credentials(url, link.address)
        )
        await self._policy.reporter.reached(url.destination)
        return self._server

    async def _write(self, server: _Server, request: h11.Request, url: Url) -> h11.Response:
        reporter, status = self._policy.reporter, None
        write_id = await reporter.write_started(request.method.decode(), url, is_repeatable(request, url))
        try:
            response = await self._ask(server, request, url, server.credentials)
            status = None if response.status_code in GATEWAY_GAVE_UP else response.status_code
            return response
        finally:
            await reporter.write_ended(write_id, status)

    async def _ask(self, server: _Server, request: h11.Request, url: Url, credentials: Headers) -> h11.Response:
        head = _request_for(server, request, url, credentials)
        if self._client.http.they_are_waiting_for_100_continue:
            await self._client.send(h11.InformationalResponse(status_code=HTTPStatus.CONTINUE, headers=[]))
        # A server may answer and hang up before it has read everything, so failing to send is not the end.
        is_listening = await _offer(server.peer, head)
        if self._client.http.their_state is h11.SEND_BODY:
            async for chunk in self._client.body():
                is_listening = is_listening and await _offer(server.peer, h11.Data(chunk))
        if is_listening:
            await _offer(server.peer, h11.EndOfMessage())
        try:
            return await server.peer.response()
        except BROKEN:  # The error is not quoted: it may hold what the server sent, unmasked.
            raise NoAnswer(f"No usable answer came from {url.destination}. The request may have reached it.") from None

    async def _pass_back(self, server: _Server, url: Url, response: h11.Response) -> None:
        self._policy.rules.learn(url, response)
        headers, body, reason = passed_on(response), server.peer.body(), response.reason
        try:
            if server.credentials:
                headers, body = mask_response(self._policy.masks, url, response, body)
                reason = self._policy.masks.hide(reason)
            await self._client.send(h11.Response(status_code=response.status_code, reason=reason, headers=headers))
            async for chunk in body:
                if chunk:
                    await self._client.send(h11.Data(chunk))
        except Unmaskable as error:
            raise Refusal(url.destination, f"the response for {url.path[:200]} {error}") from None
        await self._client.send(h11.EndOfMessage())


def _request_for(server: _Server, request: h11.Request, url: Url, credentials: Headers) -> h11.Request:
    ours = [(b"Host", url.destination.authority(url.scheme).encode()), *credentials]
    if server.credentials:
        ours.append((b"Accept-Encoding", readable_encoding(request)))
    if has_body(request):  # A server that left it unread would take it for the start of the next request.
        ours.append((b"Connection", b"close"))
    if upstream := server.link.to_proxy:
        ours += [(name.encode(), value.encode()) for name, value in upstream.headers]
    headers = [*ours, *without(passed_on(request), (name for name, _ in ours))]
    with suppress(h11.LocalProtocolError):  # Its message would quote the secret.
        return h11.Request(method=request.method, target=str(url) if upstream else url.target, headers=headers)
    raise NotConnected(f"One of the operator's [http] headers for {url.destination} is not valid. Nothing was sent.")


async def _offer(peer: Peer, event: h11.Event) -> bool:
    with suppress(*BROKEN):
        await peer.send(event)
        return True
    return False
