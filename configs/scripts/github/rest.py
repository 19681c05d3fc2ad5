"""GitHub's REST API."""

from __future__ import annotations

import json
import os
import re
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

Json = dict[str, Any]

API = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
TIMEOUT_SECONDS = 15


class Trouble(Exception):
    """Says what went wrong, and what to do."""

    def __init__(self, message: str, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass  # so that it is worth trying again


def token() -> str:
    if found := os.environ.get("GITHUB_TOKEN", "").strip():
        return found
    raise Trouble("Set GITHUB_TOKEN for Treadle, and restart it.")


def get(path: str) -> Any:
    with _request(API + path) as reply:
        return json.load(reply)


def post(path: str, body: Json) -> Any:
    with _request(API + path, body) as reply:
        return json.loads(reply.read() or "{}")


def every(path: str, field: str | None = None, **query: str) -> Iterator[Json]:
    """All of a list's pages. `field` holds the list, for those that come inside an object."""
    url: str | None = f"{API}{path}?{urlencode({**query, 'per_page': 100})}"
    while url:
        with _request(url) as reply:
            page, following = json.load(reply), re.search(r'<([^>]+)>;\s*rel="next"', reply.headers.get("Link", ""))
        yield from page[field] if field else page
        url = following[1] if following and following[1].startswith(f"{API}/") else None


def lines(path: str) -> Iterator[str]:
    """A text, such as a log. GitHub redirects to it, and the token does not follow."""
    with _request(API + path) as reply:
        yield from (line.decode("utf-8-sig", "replace") for line in reply)


@contextmanager
def _request(url: str, body: Json | None = None) -> Iterator[HTTPResponse]:
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers)
    request.add_unredirected_header("Authorization", f"Bearer {token()}")
    what = f"{request.get_method()} {url.removeprefix(API).partition('?')[0]}"
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as reply:
            yield reply
    except HTTPError as refusal:
        raise _refused(what, refusal) from None
    except (OSError, HTTPException, json.JSONDecodeError) as error:
        raise Trouble(f"No answer from GitHub to {what}: {error}.", may_pass=True) from None


def _refused(what: str, refusal: HTTPError) -> Trouble:
    message = f"GitHub answered {what} with {refusal.code}"
    with suppress(OSError, ValueError, LookupError, TypeError):
        said = json.load(refusal)
        message += f": {said['message']}"
        message += f" ({said['errors'][0]['message']})"
    over_rate = refusal.headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in refusal.headers
    remedy = " Check the token and its permissions." if refusal.code in (401, 403, 404) and not over_rate else ""
    return Trouble(f"{message}.{remedy}", may_pass=over_rate or refusal.code == 429 or refusal.code >= 500)
