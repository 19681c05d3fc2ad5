"""What went wrong on a connection, in words. They name the host, but not the rest of a URL, which may hold a key."""

from __future__ import annotations

import json
import re
from urllib.parse import urlsplit

import httpx2
from mcp import MCPError
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from treadle.config.parsing import SHORTEST_SECRET
from treadle.config.server_entry import ServerEntry
from treadle.tools.health import Unusable
from treadle.tools.remote import Exchange


def describe_error(error: BaseException, entry: ServerEntry, sent: Exchange, ended: str | None) -> str:
    """The most telling account that there is. `ended` is why the connection ended, if it has."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if sent.too_large:
        return sent.too_large
    if isinstance(error, Unusable):
        return str(error)
    status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else sent.status
    said = _servers_words(error, entry, sent)
    over_http = _of_authorization(error, entry, status, said) or _of_http(error, entry, status, said)
    return over_http or _of_protocol(error, ended)


def _servers_words(error: BaseException, entry: ServerEntry, sent: Exchange) -> str:
    """What came with an HTTP error status, in brackets. Where that is not JSON-RPC, the SDK makes up an error."""
    if isinstance(error, MCPError) and (not sent.error_body or _is_json_rpc(sent.error_body)):
        return f" ({_message(error)})"
    words, url = sent.error_body, urlsplit(entry.url or "")
    if words.lstrip().startswith("<"):
        words = re.sub(r"(?is)<(style|script)\b.*?(</\1>|$)|<[^>]*>?", " ", words)
    for part in (url.query, url.path):  # A page may repeat the address that it could not find.
        words = words.replace(part, "…") if len(part) >= SHORTEST_SECRET else words
    return f" ({' '.join(words.split())})" if words.strip() else ""


def _is_json_rpc(body: str) -> bool:
    return '"jsonrpc"' in body and '"error"' in body and not body.startswith(("event:", "data:"))


def _of_authorization(error: BaseException, entry: ServerEntry, status: int, said: str) -> str | None:
    needs_login = isinstance(error, AuthorizationRequiredError)
    if isinstance(error, OAuthError) and not needs_login:
        return f"authorization failed: {error}"
    if status == 401 or needs_login:
        return f"it is not authorized{said}; check its headers, or run: treadle servers login {entry.name}"
    return None


def _of_http(error: BaseException, entry: ServerEntry, status: int, said: str) -> str | None:
    host = entry.socket or urlsplit(entry.url or "").netloc.rpartition("@")[2]
    cause = error.__cause__ or error
    if isinstance(cause, httpx2.TransportError):
        return f"the connection to {host} failed ({_message(cause)})"
    if status >= 400:
        return f"{host} answered HTTP {status}{said}"
    return None


def _of_protocol(error: BaseException, ended: str | None) -> str:
    server_answered = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
    if ended and not server_answered:
        return ended
    if isinstance(error, ValidationError | RecursionError):
        return "the answer does not follow the protocol"
    return _message(error)


def _message(error: BaseException) -> str:
    words = str(error) or type(error).__name__
    if not isinstance(error, MCPError) or error.data in (None, "", words):
        return words
    return f"{words}: {error.data if isinstance(error.data, str) else json.dumps(error.data, ensure_ascii=False)}"
