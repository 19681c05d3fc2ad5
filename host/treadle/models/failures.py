"""What a provider's error means, and what a person can do about it."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from treadle.core.model import Failure
from treadle.core.values import ToolSpec
from treadle.models.endpoints import Endpoint

GATEWAY_TIMEOUTS = (504, 524)  # the model behind the gateway may have done all the work
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|credit balance|spend(ing)?[_ ]limit|billing[_ ](hard[_ ])?limit"
    r"|exceeded_current_quota|api usage limits"
)
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|context[_ ]length[_ ]exceeded|maximum (context|prompt) length|exceed_context_size"
    r"|exceed\w* .{0,40}(context[_ ](window|size|length|limit)|model token limit|maximum number of tokens)"
)


def refusal(endpoint: Endpoint, model: str, status: int | None, body: Any, tools: Sequence[ToolSpec]) -> Failure:
    """`status` is None for an error inside a stream, by when the prompt has been paid for."""
    error = _error_in(body)
    billed = status is None or status in GATEWAY_TIMEOUTS
    status = status or _status_of(error)
    said = one_line(str(error.get("message") or error.get("detail") or body), endpoint)
    clues = json.dumps(error)[:4000].lower()
    message = f"{endpoint.name} answered {status}: {said.rstrip('.')}."

    if status == 402 or _NO_CREDIT.search(clues):
        return Failure(kind="fatal", message=f"{message} Add credit, or raise the account's limit.", billed=billed)
    if status == 413 or (status != 429 and _TOO_LONG.search(clues)):
        return Failure(kind="overflow", message=message, billed=billed)
    if status in (408, 409, 425, 429) or (status >= 500 and status != 501):
        return Failure(kind="transient", message=message, billed=billed)
    if status in (400, 422) and (tool := _tool_blamed(f"{said} {error.get('param')}", tools)):
        return Failure(kind="bad_tool", message=message, billed=billed, tool=tool)
    return Failure(kind="fatal", message=message + _remedy(endpoint, model, status, clues), billed=billed)


def retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        seconds = float(value)
        return max(seconds, 0) if math.isfinite(seconds) else None
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None


def one_line(text: str, endpoint: Endpoint) -> str:
    """Fit for a log or a terminal. Some servers repeat the key that they refuse."""
    for secret in (endpoint.settings.api_key or "", *endpoint.settings.headers.values()):
        if len(secret) >= 8:
            text = text.replace(secret, "[redacted]")
    return " ".join("".join(c if c.isprintable() else " " for c in text[:400]).split())


def _error_in(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": str(body or "no reason was given")}


def _status_of(error: dict[str, Any]) -> int:
    code = error.get("code")
    return code if isinstance(code, int) and 400 <= code < 600 else _STATUS_OF_TYPE.get(str(error.get("type")), 500)


def _tool_blamed(complaint: str, tools: Sequence[ToolSpec]) -> str | None:
    if complaint.startswith("messages") or re.search(r"\bmessages[.\[]\d", complaint):
        return None  # the history names tools too
    if (position := re.search(r"\btools[.\[](\d+)", complaint)) and int(position[1]) < len(tools):
        return tools[int(position[1])].name
    words = set(re.findall(r"[\w-]+", complaint))
    return next((tool.name for tool in tools if tool.name in words), None)


def _remedy(endpoint: Endpoint, model: str, status: int, clues: str) -> str:
    if status in (401, 403):
        return f" Check {endpoint.key_source}."
    if status in (404, 405) or status < 400:
        return f" Check the model's name, and base_url under [providers.{endpoint.name}]."
    if "reasoning_content" in clues:
        return f' Try reasoning_filler = " " under [providers.{endpoint.name}].'
    if "image" in clues and endpoint.settings.api == "openai":
        return f" If the model cannot see, set images = false under [providers.{endpoint.name}]."
    if re.search(r"max_(completion_)?tokens", clues):
        return f" Set max_output_tokens under [models.{json.dumps(model)}]."
    return ""
