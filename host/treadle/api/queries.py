"""Query parameters that a route does not take. A misspelt filter would otherwise give everything, without a word."""

from __future__ import annotations

import difflib
import logging
from functools import lru_cache
from urllib.parse import quote

from starlette.datastructures import MutableHeaders, QueryParams
from starlette.types import Message, Scope, Send

from treadle.errors import TreadleError

log = logging.getLogger(__name__)

# The first release ignored what these do not take, so scripts may still send it. Never add to this list.
ONLY_WARNED = frozenset({
    "POST /v1/tasks", "GET /v1/tasks", "GET /v1/tasks/{task_id}", "GET /v1/tasks/{task_id}/events",
    "GET /v1/tasks/{task_id}/accounting", "GET /v1/tasks/{task_id}/outputs/{output_id}",
    "POST /v1/tasks/{task_id}/cancel", "POST /v1/tasks/{task_id}/resume",
    "GET /v1/approvals", "GET /v1/approvals/{approval_id}", "POST /v1/approvals/{approval_id}",
    "GET /v1/status", "POST /v1/explain", "GET /v1/spend", "GET /v1/servers", "GET /v1/tools", "GET /v1/agents",
    "GET /v1/triggers", "GET /v1/doctor", "GET /healthz", "GET /metrics",
})  # fmt: skip
MAX_NAMED = 5
MAX_NAME_CHARACTERS = 40


def checking_query(route: str, known: list[str], scope: Scope, send: Send) -> Send:
    """Refuse an unknown parameter, or return a `send` that warns of it in a header."""
    unknown = [name for name in QueryParams(scope["query_string"]) if name not in known]
    if not unknown:
        return send
    complaint = _complaint(route, unknown[:MAX_NAMED], known)
    if route not in ONLY_WARNED:
        raise TreadleError(complaint)
    _log_once(complaint)

    async def with_warning(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).append("Warning", f'299 treadle "Ignored: {complaint}"')
        await send(message)

    return with_warning


def _complaint(route: str, unknown: list[str], known: list[str]) -> str:
    """Names are shown as a URL would have them, which is safe in a header and in the log."""
    names = [quote(name[:MAX_NAME_CHARACTERS], safe="[]") or "''" for name in unknown]
    near = [match for name in names for match in difflib.get_close_matches(name.lower(), known, n=1)]
    remedy = f"Did you mean {', '.join(near)}?" if near else f"It takes {', '.join(known) or 'none'}."
    return f"{route} has no query parameter {', '.join(names)}. {remedy}"


@lru_cache(maxsize=256)
def _log_once(complaint: str) -> None:
    log.warning("ignored: %s", complaint)
