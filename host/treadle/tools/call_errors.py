"""What an error says about a call: that the server never acted on it, that it refused it, or that nobody knows.

The answer decides whether a write may be sent again, so whatever is not sure counts as unknown.
"""

from __future__ import annotations

import re
from enum import Enum, auto

import httpx2
from mcp import MCPError, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError

from treadle.tools.remote import Exchange
from treadle.tools.unaddressed import UNADDRESSED

# Statuses with which a server, or a proxy before it, turns a request away without acting on it.
TURNED_AWAY_STATUSES = (403, 405, 406, 413, 415, 429, 431)
# The stateless protocol sends these with HTTP 400 or 404.
TURNED_AWAY_CODES = (
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
# The SDK and relaying proxies say that no answer came under codes that servers also use for their own errors, so only
# the words tell them apart. A match can only add doubt.
NO_ANSWER_WORDS = re.compile(
    r"(MCP error \S+ )?(Connection closed|Request (\S+ )?timed out"
    r"|SSE stream|Unexpected content type|server answered a request with 202)"
)


class CallError(Enum):
    NOT_SENT = auto()  # no connection was made, or the server wants a login first
    REFUSED = auto()  # the server's own answer is an error
    UNREADABLE = auto()  # it answered, but the answer is too large or malformed to say how the call went
    UNANSWERED = auto()  # it may have acted


def classify(error: Exception, sent: Exchange) -> CallError:
    if _never_connected(error, sent) or isinstance(error, OAuthError) or sent.status == 401:
        return CallError.NOT_SENT
    if sent.status >= 300:
        return CallError.REFUSED if _turned_away(error, sent) else CallError.UNANSWERED
    if sent.too_large or not isinstance(error, MCPError) or error.code == types.PARSE_ERROR:
        return CallError.UNREADABLE
    return CallError.UNANSWERED if _says_no_answer_came(error) else CallError.REFUSED


def may_be_an_expired_session(sent: Exchange) -> bool:
    """The specification's status for one is 404, and many servers use 400. Both have other causes too."""
    return sent.in_session and sent.status in (400, 404)


def _never_connected(error: Exception, sent: Exchange) -> bool:
    return not sent.status and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)


def _turned_away(error: Exception, sent: Exchange) -> bool:
    if sent.status in TURNED_AWAY_STATUSES:
        return True
    stateless = sent.status in (400, 404) and not sent.in_session
    return stateless and isinstance(error, MCPError) and error.code in TURNED_AWAY_CODES


def _says_no_answer_came(error: MCPError) -> bool:
    if isinstance(error, ConnectionClosedError) or error.code in (types.REQUEST_TIMEOUT, UNADDRESSED):
        return True
    return bool(NO_ANSWER_WORDS.match(str(error)))
