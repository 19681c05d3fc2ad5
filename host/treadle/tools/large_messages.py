"""A server's large message is parsed in a worker, and reaches the daemon with few enough values to be cheap."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from treadle.core.json_size import count_values
from treadle.core.values import Json
from treadle.tools.envelopes import regular_body, regular_events
from treadle.tools.structured import structured_text
from treadle.tools.text import mend_json
from treadle_servers import worker

SMALL_BYTES = 256 * 2**10
HUGE_BYTES = 2 * 2**20  # From here on, the SDK would stall the event loop by parsing a result again.
TAKEN_OUT_KEY = "treadle/taken-out"  # the only key of what stands in for such a result
MAX_VALUES = 300_000
MAX_PARSED_VALUES = 3_000_000  # before structured content is made into text
LIMITS = worker.Limits(cpu_seconds=30, megabytes=1024)
_LENIENT = json.JSONDecoder(strict=False)  # of control characters in strings


async def parse_line(line: bytearray) -> Any:
    """Raises ValueError or RecursionError for what is not JSON, and OverLimit."""
    return _parse(line) if len(line) <= SMALL_BYTES else await worker.run(LIMITS, _parse_large, line)


async def mend_body(body: bytearray, events: bool) -> bytes:
    """An HTTP body, or with `events` whole lines of an event stream, made fit to parse. Raises OverLimit."""
    if len(body) <= SMALL_BYTES:
        return (regular_events if events else regular_body)(mend_json(body).encode())
    return await worker.run(LIMITS, _mend_events if events else _mend, bytes(body))


async def take_result_out(body: bytearray, events: bool) -> tuple[bytes, Json | None]:
    """As `mend_body`, but a result is returned parsed, and the body holds only a stand-in for it."""
    return await worker.run(LIMITS, _take_result_out, body, events)


def _take_result_out(body: bytearray, events: bool) -> tuple[bytes, Json | None]:
    longest = max(body.splitlines(), key=len).removeprefix(b"data:") if events else body
    with suppress(ValueError, RecursionError):
        match _parse_large(longest):
            case {"id": _, "result": dict(result)} as message:
                stand_in = json.dumps(message | {"result": {TAKEN_OUT_KEY: True}}).encode()
                rest = bytes(body.replace(longest, stand_in, 1))
                return _mend_events(rest) if events else rest, result
    return _mend_events(bytes(body)) if events else _mend(bytes(body)), None


def _parse(data: bytes | bytearray) -> Any:
    return _LENIENT.decode(mend_json(data).removeprefix("\ufeff"))


def _parse_large(data: bytes | bytearray) -> Any:
    if (values := count_values(bytes(data))) > MAX_PARSED_VALUES:
        raise worker.OverLimit("has too many values")
    message = _parse(data)
    if values > MAX_VALUES:
        _flatten_structured_content(message)
        if count_values(json.dumps(message).encode()) > MAX_VALUES:
            raise worker.OverLimit("has too many values")
    return message


def _flatten_structured_content(message: Any) -> None:
    """The model is given it as text in any case."""
    match message:
        case {"result": {"structuredContent": _} as result}:
            structured = result.pop("structuredContent")
            blocks = content if isinstance(content := result.get("content"), list) else []
            if text := structured_text(structured, blocks):
                result["content"] = [*blocks, {"type": "text", "text": text}]


def _mend(data: bytes) -> bytes:
    return regular_body(_bounded(data))


def _bounded(data: bytes) -> bytes:
    if count_values(data) <= MAX_VALUES:
        return mend_json(data).encode()
    try:
        return json.dumps(_parse_large(data), ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise worker.OverLimit("has too many values") from None


def _mend_events(lines: bytes) -> bytes:
    mended = []
    for line in lines.splitlines(keepends=True):
        data = line.removeprefix(b"data:").rstrip(b"\r\n") if line.startswith(b"data:") else b""
        mended.append(line.replace(data, _bounded(data), 1) if len(data) > SMALL_BYTES else mend_json(line).encode())
    return regular_events(b"".join(mended))
