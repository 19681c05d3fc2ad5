"""JSON-RPC as servers really write it, put into the one form that the SDK reads: no batches, and regular errors."""

from __future__ import annotations

import json
import re
from typing import Any

INTERNAL_ERROR = -32603
_BATCH_OR_ERROR = re.compile(rb'\A\s*\[|"error"\s*:')


def messages_in(parsed: Any) -> list[Any]:
    """The message, or those of a batch, which 2025-03-26 allows. Answers come last, since one ends its stream."""
    is_batch = isinstance(parsed, list) and parsed and all(map(_is_message, parsed))
    messages = sorted(parsed, key=lambda message: "method" not in message) if is_batch else [parsed]
    return [_with_regular_error(message) if _is_message(message) else message for message in messages]


def regular_body(data: bytes, separator: bytes | None = None) -> bytes:
    """The same for JSON text. Without a `separator` to put between messages, only the answer is kept."""
    if not _BATCH_OR_ERROR.search(data):
        return data
    try:
        messages = messages_in(parsed := json.loads(data))
    except (ValueError, RecursionError):
        return data
    if messages == [parsed]:
        return data
    texts = [json.dumps(message).encode() for message in messages]
    return separator.join(texts) if separator else texts[-1]


def regular_events(lines: bytes) -> bytes:
    """The same for whole lines of an event stream, in which each message gets an event of its own."""
    return re.sub(rb"(?m)^data:([^\r\n]+)", lambda line: b"data:" + regular_body(line[1], b"\n\ndata:"), lines)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "jsonrpc" in value


def _with_regular_error(message: dict[str, Any]) -> dict[str, Any]:
    """Whatever stands in `error` is the server's account of a failure, and must not be lost to its form."""
    error = message.get("error")
    if error is None or message.get("result") is not None:
        return message
    fields = dict(error) if isinstance(error, dict) else {"message": error}
    code = fields.pop("code") if type(fields.get("code")) is int else INTERNAL_ERROR
    words = fields.pop("message") if isinstance(fields.get("message"), str) else "Error"
    data = fields["data"] if list(fields) == ["data"] else fields or None
    regular = {"code": code, "message": words} | ({} if data is None else {"data": data})
    return {"jsonrpc": "2.0", "id": message.get("id"), "error": regular}
