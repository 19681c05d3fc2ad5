"""Anthropic's Messages API."""

from __future__ import annotations

import asyncio
import json

from treadle.core.model import Prefix, Request
from treadle.core.values import AssistantMessage, Call, Image, Json, Message, Result
from treadle.errors import TreadleError
from treadle.models.adapter import ODD_SHAPES, Adapter
from treadle.models.anthropic_draft import AnthropicDraft, tool_use, tool_use_id
from treadle.models.connection import Connection, NotSent
from treadle.models.endpoints import Endpoint
from treadle.models.history import Body, history_of
from treadle.models.sendable import NO_WORDS, encode, token_count

COUNT_SECONDS = 20
# What the SDK would send. It is imported only for the clouds, since it takes much memory. A test compares the two.
HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": "Treadle",
    "anthropic-version": "2026-10-21",
}
_CACHE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_END_WITH_BREAKPOINT = b"," + encode(_CACHE_BREAKPOINT)[1:] + b"]}"


class AnthropicModel(Adapter):
    api = "anthropic"
    route = "/v1/messages"

    @staticmethod
    def connect(endpoint: Endpoint) -> Connection:
        return Connection(endpoint, HEADERS)

    def draft(self) -> AnthropicDraft:
        return AnthropicDraft()

    def body(self, request: Request) -> Body:
        options = self.envelope(streamed=True) | self.params_for(request)
        return self._body(request, options | {"max_tokens": request.max_tokens})

    def envelope(self, *, streamed: bool) -> Json:
        """The fields that differ between the hosts of this format."""
        return {"model": self.model} | ({"stream": True} if streamed else {})

    async def count(self, request: Request) -> int | None:
        options = {name: value for name, value in self.params.items() if name in ("thinking", "output_config")}
        failures: tuple[type[Exception], ...] = (*self._errors, OSError, TreadleError, NotSent, *ODD_SHAPES)
        try:
            async with asyncio.timeout(COUNT_SECONDS):
                return token_count(await self._count(request, options)) or None
        except failures:
            return None

    async def _count(self, request: Request, options: Json) -> object:
        body = self._body(request, self.envelope(streamed=False) | options)
        async with self.connection.post(f"{self.route}/count_tokens", body, stream=False) as response:
            return json.loads(await response.aread())["input_tokens"]

    def _body(self, request: Request, options: Json) -> Body:
        if request.prefix.tools and not request.may_call:
            options["tool_choice"] = {"type": "none"}
        history = history_of(request, "anthropic", _opening, _encoded)
        messages = history.ending
        # A breakpoint finds a cached prefix only within 20 blocks, so the end of the last request keeps its own.
        for position in (-1, -3) if len(messages) >= 3 else (-1,):
            messages[position] = messages[position].removesuffix(b"}]}") + _END_WITH_BREAKPOINT
        return history.body(encode(options)[:-1], messages)


def _opening(prefix: Prefix) -> bytes:
    """Tools and system prompt, with a cache breakpoint at their end so that other tasks share them."""
    parts: dict[str, list[Json]] = {
        "tools": [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in prefix.tools],
        "system": _texts(prefix.system),
    }
    if last := parts["system"] or parts["tools"]:
        last[-1] |= _CACHE_BREAKPOINT
    return b"".join(b',"%b":%b' % (key.encode(), encode(v)) for key, v in parts.items() if v) + b',"messages":['


def _encoded(message: Message) -> bytes:
    if not isinstance(message, AssistantMessage):
        results = [_result(*pair) for pair in message.results]
        role, content = "user", results + _images(message.images) + _texts(*message.texts)
    elif message.native and isinstance(message.native.get("content"), list):  # not another format's
        role, content = "assistant", message.native["content"]
    else:
        role, content = "assistant", _texts(message.text) + [tool_use(call) for call in message.calls]
    return encode({"role": role, "content": content or _texts(NO_WORDS)})


def _texts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts if text.strip()]


def _images(images: tuple[Image, ...]) -> list[Json]:
    return [{"type": "image", "source": {"type": "base64", **image.model_dump()}} for image in images]


def _result(call: Call, result: Result) -> Json:
    images = _images(result.images)
    content = [*(_texts(result.text) or _texts(NO_WORDS)), *images] if images else result.text
    block: Json = {"type": "tool_result", "tool_use_id": tool_use_id(call), "content": content}
    return block | {"is_error": True} if result.is_error else block
