"""One request, to an address that was judged first, within limits on bytes, time and redirects."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import anyio
import httpx2

from treadle_servers import worker
from treadle_servers.http import addresses, connecting, pages
from treadle_servers.http.secrets import secrets_in
from treadle_servers.redaction import Redactor
from treadle_servers.results import Illustrated, OutcomeUnknown, ToolError
from treadle_servers.settings import HttpAccess

MAX_BODY_BYTES = 5_000_000
MAX_DOCUMENT_BYTES = 20_000_000  # for a picture or a PDF
SMALL_BODY_BYTES = 200_000  # A larger one, or a PDF, is converted in a worker, which a cancel ends.
RENDER_LIMITS = worker.Limits(cpu_seconds=30, megabytes=2048, idle_seconds=60)
MAX_REDIRECTS = 10
DEADLINE_SECONDS = 60.0

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_MAY_HAVE_RUN = "It may have taken effect: check before retrying."
_DEFAULT_HEADERS = {"User-Agent": "Treadle", "Accept": "*/*", "Accept-Encoding": "gzip"}
# Host would take the secrets to another site at the same address; the others reframe the connection.
_OUR_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "upgrade"}


@dataclass(frozen=True)
class _Request:
    method: str
    url: httpx2.URL
    headers: Mapping[str, str]
    body: str | None

    @property
    def host(self) -> str:
        return self.url.raw_host.decode("ascii")

    @property
    def port(self) -> int:
        return self.url.port or (443 if self.url.scheme == "https" else 80)


class Fetcher:
    def __init__(self, access: HttpAccess) -> None:
        self._access = access
        self._tls = httpx2.create_ssl_context()
        self._converters = anyio.CapacityLimiter(2)  # A large page takes some hundreds of megabytes to convert.
        self._redacted = Redactor(secrets_in(access.headers))  # Servers echo headers, in errors above all.

    async def get(self, url: str) -> str | Illustrated:
        return await self.send("GET", url)

    async def send(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, body: str | None = None
    ) -> str | Illustrated:
        try:
            page = await self._follow(_Request(method, _parsed(url), _checked(headers or {}), body))
        except ToolError as error:
            raise type(error)(self._redacted(str(error))) from None
        text = self._redacted(await self._render(page))
        if page.response.status_code in connecting.GATEWAY_GAVE_UP and method not in _SAFE_METHODS:
            raise OutcomeUnknown(f"{text}\n\n{_MAY_HAVE_RUN}")
        if page.response.status_code >= 400:
            raise ToolError(text)
        return Illustrated(text, page.picture_type, bytes(page.body)) if page.picture_type else text

    async def _render(self, page: pages.Page) -> str:
        if len(page.body) <= SMALL_BODY_BYTES and not page.is_pdf:
            return await anyio.to_thread.run_sync(pages.render, page)
        try:
            async with self._converters:
                return await worker.run(RENDER_LIMITS, pages.render, page)
        except worker.OverLimit as error:
            return f"HTTP {page.response.status_code}\n[Not shown: converting the page {error}.]"

    async def _follow(self, request: _Request) -> pages.Page:
        deadline = anyio.current_time() + DEADLINE_SECONDS
        for hop in range(MAX_REDIRECTS + 1):
            page = await self._exchange(request, deadline)
            if not _redirects(request, page.response):
                return replace(page, redirected=hop > 0)
            url = _parsed(page.response.headers["location"], request.url)
            same_origin = (url.scheme, url.netloc) == (request.url.scheme, request.url.netloc)
            request = _Request(request.method, url, request.headers if same_origin else {}, None)
        raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects, at {request.url}.")

    async def _exchange(self, request: _Request, deadline: float) -> pages.Page:
        page, trouble = None, f"timed out after {DEADLINE_SECONDS:g} s"
        # A transport rather than a client: no proxies from the environment, no cookies shared between tasks.
        async with httpx2.AsyncHTTPTransport(verify=self._tls) as transport:
            try:
                with anyio.CancelScope(deadline=deadline):
                    page = pages.Page(request.method, request.url, await self._open(transport, request))
                    if not _redirects(request, page.response):
                        await _download(page)
                    return page
            except httpx2.RequestError as error:
                trouble = str(error) or type(error).__name__
        if page:
            page.cut = trouble
            return page
        if request.method in _SAFE_METHODS:
            raise ToolError(f"No answer from {request.host}: {trouble}.")
        raise OutcomeUnknown(f"No answer from {request.host}: {trouble}. {_MAY_HAVE_RUN}")

    async def _open(self, transport: httpx2.AsyncHTTPTransport, request: _Request) -> httpx2.Response:
        async def attempt(address: addresses.Address) -> httpx2.Response:
            return await transport.handle_async_request(self._pinned(request, address))

        host, port, failures = request.host, request.port, (httpx2.ConnectError, httpx2.ConnectTimeout)
        try:
            permitted = await connecting.permitted_addresses(self._access, host, port)
            return await connecting.connect_to_first(host, port, permitted, attempt, failures)
        except connecting.NotConnected as error:
            raise ToolError(str(error)) from None

    def _pinned(self, request: _Request, address: addresses.Address) -> httpx2.Request:
        """The request for the very address that was judged, with the secrets that may go there."""
        headers = httpx2.Headers({**_DEFAULT_HEADERS, "Host": request.url.netloc.decode("ascii")}, "utf-8")
        if request.body:
            headers["Content-Type"] = _content_type(request.body)
        secrets = addresses.secret_headers(self._access, request.url.scheme, request.host, request.port, address)
        for name, value in (*request.headers.items(), *secrets.items()):
            headers[name] = value.strip()
        return httpx2.Request(
            request.method,
            request.url.copy_with(host=str(address)),
            headers=headers,
            content=request.body,
            extensions={"sni_hostname": request.host, "timeout": {"connect": connecting.CONNECT_SECONDS}},
        )


async def _download(page: pages.Page) -> None:
    if pages.is_declared_binary(page.response):
        return
    async for chunk in page.response.aiter_bytes():  # Decompressed a piece at a time.
        page.body += chunk
        most = MAX_DOCUMENT_BYTES if page.is_pdf or page.picture_type else MAX_BODY_BYTES
        if len(page.body) > most:
            del page.body[most:]
            page.cut = "that is the limit"
            return


def _redirects(request: _Request, response: httpx2.Response) -> bool:
    """A write goes only where it was approved to go, and only once."""
    return request.method in ("GET", "HEAD") and response.has_redirect_location


def _parsed(text: str, base: httpx2.URL | None = None) -> httpx2.URL:
    what = "The redirect's target" if base else "That"
    try:
        url = base.join(text.strip()) if base else httpx2.URL(text.strip())
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"{what} is not a valid URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.raw_host or not (url.port is None or 0 < url.port < 65536):
        raise ToolError(f"{what} is not a full http:// or https:// URL: {text[:200]}")
    if url.userinfo:
        raise ToolError(f"{what} has a user name in the URL. Send an Authorization header instead.")
    return url


def _checked(headers: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in headers.items():
        if name.lower() in _OUR_HEADERS:
            raise ToolError(f"The {name} header is set for you. Leave it out.")
        if not re.fullmatch(r"[!#$%&'*+.^`|~\w-]+", name, re.ASCII) or re.search(r"[\0-\x08\n-\x1f]", value):
            raise ToolError(f"The header {name!r} has a line break or another character that headers cannot hold.")
    return headers


def _content_type(body: str) -> str:
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return "text/plain; charset=utf-8"
    return "application/json"
