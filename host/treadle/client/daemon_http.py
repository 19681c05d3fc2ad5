"""The transport to a daemon: HTTP with the standard library alone, and one connection for each request."""

from __future__ import annotations

import http.client
import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import quote, urlencode

from treadle import errors
from treadle.client.addresses import Address
from treadle.client.transport import ConnectionLost, Json, Request
from treadle.errors import TreadleError, Unavailable

ANSWER_SECONDS = 120
RETRY_SECONDS = 0.5
PIECE_BYTES = 2**16
_REFUSALS = {
    kind.status: kind
    for kind in (errors.Unauthorized, errors.Forbidden, errors.NotFound, errors.Conflict, errors.TooLarge, errors.Busy)
}
_GATEWAY_FAILURES = (502, 504)  # A reverse proxy lost the daemon, perhaps after passing the request on.


class DaemonHttp:
    daemon = True

    def __init__(self, address: Address, token: str | None = None, on_wait: Callable[[], None] = lambda: None) -> None:
        """`on_wait` is called when the daemon has gone away, before waiting for it."""
        self._address, self._on_wait = address, on_wait
        self._headers = {"Authorization": _header("The token", f"Bearer {token.strip()}")} if token else {}
        self._reached = False

    def send(self, request: Request) -> Json:
        with self._response(request, ANSWER_SECONDS) as response:
            body = response.read()
        try:
            return dict(json.loads(body))
        except (ValueError, TypeError):
            raise TreadleError(f"What answered on {self._address} is not Treadle's API. Check the address.") from None

    def stream(self, request: Request, endless: bool) -> Iterator[str]:
        with self._response(request, None if endless else ANSWER_SECONDS) as response:
            yield from _lines(response)

    def download(self, request: Request) -> Iterator[bytes]:
        with self._response(request, ANSWER_SECONDS) as response:
            yield from _pieces(response)

    def await_restart(self, deadline: float) -> bool:
        self._on_wait()
        while time.monotonic() < deadline:
            time.sleep(RETRY_SECONDS)
            try:
                self._address.connect().close()
            except OSError:
                continue
            return True
        return False

    @contextmanager
    def _response(self, request: Request, timeout: float | None) -> Iterator[http.client.HTTPResponse]:
        target, body, headers = self._address.prefix + _target(request), _body(request), dict(self._headers)
        if request.idempotency_key:
            headers["Idempotency-Key"] = _header("An idempotency key", str(request.idempotency_key))
        try:
            with closing(self._connect()) as connection:
                connection.sock.settimeout(timeout)
                # A refusal may come before the whole body is sent, and is there to be read.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(request.method, target, body, headers)
                response = connection.getresponse()
                if response.status >= 300:
                    raise _refusal(response)
                yield response
        except (OSError, http.client.HTTPException) as error:
            advice = "See `treadle status`." if request.method == "GET" else "It may have acted; see `treadle list`."
            raise ConnectionLost(f"The daemon on {self._address} did not answer ({error}). {advice}") from None

    def _connect(self) -> http.client.HTTPConnection:
        """An address that has never answered is probably wrong, so that is not a loss to be waited out."""
        try:
            connection = self._address.connect()
        except OSError as error:
            if self._reached:
                raise
            remedy = "Check the address, and that `treadle serve` is running."
            raise Unavailable(f"Cannot reach a daemon on {self._address}: {error}. {remedy}") from None
        self._reached = True
        return connection


def _pieces(response: http.client.HTTPResponse) -> Iterator[bytes]:
    """`readline` would take a stream that was cut for one that ended; `read1` raises, unless it had a length."""
    while piece := response.read1(PIECE_BYTES):
        yield piece
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)


def _lines(response: http.client.HTTPResponse) -> Iterator[str]:
    pending = bytearray()
    for piece in _pieces(response):
        pending += piece
        if b"\n" in piece:
            *whole, pending = pending.split(b"\n")
            yield from (each.decode() for each in whole)


def _refusal(response: http.client.HTTPResponse) -> Exception:
    if response.status in _GATEWAY_FAILURES:
        return http.client.HTTPException(f"{response.status} {response.reason}")
    try:
        message = json.load(response)["error"]
    except (ValueError, LookupError, TypeError):
        message = f"The daemon answered {response.status} {response.reason}. See its log."
    return _REFUSALS.get(response.status, Unavailable if response.status >= 500 else TreadleError)(message)


def _header(what: str, value: str) -> bytes:
    if not value.isprintable():
        raise TreadleError(f"{what} must be one line of printable text.")
    return value.encode()


def _body(request: Request) -> bytes | None:
    try:
        return None if request.body is None else json.dumps(request.body).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise TreadleError(f"The request cannot be written as JSON: {error}. Pass plain values.") from None


def _segment(identifier: str) -> str:
    if not identifier.strip(" .") or "/" in identifier:  # It would name some other route.
        raise errors.NotFound(f"{identifier[:64]!r} is not an id. See `treadle list` or `treadle approvals`.")
    return quote(identifier[:200], safe="")


def _target(request: Request) -> str:
    path = "/v1/" + "/".join(map(_segment, request.path))
    return f"{path}?{urlencode(request.query)}" if request.query else path
