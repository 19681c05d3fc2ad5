"""A model API that costs next to nothing to serve, so that what is measured is the host.

It asks for `steps` calls of the echo tool and then answers. It checks only that the results came back; the tests'
model API checks the rest.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import re
import threading
from collections.abc import Callable
from typing import Any, Self

Json = dict[str, Any]

RESULT_BYTES = 1000
PADDING = b"." * (RESULT_BYTES - 100)  # Each result holds this once.


class InstantModel:
    def __init__(self, steps: int, delay: float = 0.0) -> None:
        self.steps, self.delay = steps, delay
        self.call: Callable[[int], tuple[str, Json]] = _echo
        self.on_request: Callable[[], None] = lambda: None
        self.completed = 0  # tasks that came back with every result
        self._ids = itertools.count()

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=4096))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.on_request = lambda: None  # The thread is idle once its clients have gone.

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"content-length: *(\d+)", head.lower())
                body = await reader.readexactly(int(length[1]) if length else 0)
                self.on_request()
                kind, text = self._answer(b"/chat/" in head, body)
                if self.delay:
                    await asyncio.sleep(self.delay)
                writer.write(
                    f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
                )
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def _answer(self, chat: bool, body: bytes) -> tuple[str, str]:
        step = body.count(b'"assistant"')
        tool, arguments = self.call(step)
        offered = re.search(rb'"name": ?"([\w-]*%s)"' % tool.encode(), body)
        name = offered[1].decode() if offered and step < self.steps else None
        self.completed += not name and body.count(PADDING) == self.steps
        streams = bool(re.search(rb'"stream": ?true', body[:4000] + body[-4000:]))
        answer = (_chat if chat else _messages)(f"call_{next(self._ids)}", name, arguments, len(body) // 4, streams)
        return ("text/event-stream", "".join(answer)) if streams else ("application/json", json.dumps(answer))


def _messages(call_id: str, name: str | None, arguments: Json, tokens: int, streams: bool) -> Any:
    block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments} if name else _text("done")
    stop = {"stop_reason": "tool_use" if name else "end_turn", "stop_sequence": None}
    opening = {"id": call_id, "type": "message", "role": "assistant", "model": "m", "content": []}
    opening["usage"] = {"input_tokens": tokens, "output_tokens": 20}
    if not streams:
        return opening | stop | {"content": [block]}
    raw = json.dumps(arguments)
    deltas = [{"type": "input_json_delta", "partial_json": part} for part in (raw[:9], raw[9:])]
    events = [
        ("message_start", {"message": opening}),
        ("ping", {}),
        ("content_block_start", {"index": 0, "content_block": block | {"input": {}} if name else _text("")}),
        *(("content_block_delta", {"index": 0, "delta": d}) for d in (deltas if name else [_text("done", "_delta")])),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": stop, "usage": {"output_tokens": 20}}),
        ("message_stop", {}),
    ]
    return [f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n" for kind, fields in events]


def _chat(call_id: str, name: str | None, arguments: Json, tokens: int, streams: bool) -> Any:
    raw, reason = json.dumps(arguments), "tool_calls" if name else "stop"
    function = {"name": name, "arguments": "" if streams else raw}
    calls = [{"index": 0, "id": call_id, "type": "function", "function": function}]
    message = {"role": "assistant", **({"tool_calls": calls} if name else {"content": "done"})}
    head = {"id": call_id, "object": "chat.completion", "created": 1, "model": "m"}
    usage = {"usage": {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}}
    if not streams:
        return head | usage | {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}
    parts = [{"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in (raw[:9], raw[9:]) if name]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in (message, *parts)]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, {"choices": []} | usage]
    return [*(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]


def _echo(step: int) -> tuple[str, Json]:
    return "echo", {"text": f"step {step}", "size": RESULT_BYTES}


def _text(text: str, suffix: str = "") -> Json:
    return {"type": "text" + suffix, "text": text}
