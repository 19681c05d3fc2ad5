"""A reply in the Responses format, from its events to the items that can be sent back."""

from __future__ import annotations

import re

from treadle.core.model import Ending, Reply, Request
from treadle.core.values import Call, Json, Usage
from treadle.models.adapter import how_served
from treadle.models.sendable import calls_from, clean, clean_text, encode, inclusive_usage

_LEGAL_ID = re.compile(r"\w[\w.:-]{0,63}", re.ASCII)


class ResponsesDraft:
    def __init__(self) -> None:
        self.whole = self.ended = False
        self._finished_items: list[Json] = []
        self._response: Json = {}
        self._complete = False

    @property
    def bill(self) -> Json:
        return (self._response.get("usage") or {}) | how_served(self._response)

    def add(self, event: Json) -> str | None:
        match kind := str(event.get("type")):
            case "response.output_text.delta":
                return str(event["delta"] or "")
            case "response.output_item.done":
                self._finished_items.append(event["item"])
                return None
            case "response.completed" | "response.incomplete":
                self._response = event["response"]
                self._complete = kind == "response.completed" and self._response.get("status") != "incomplete"
                self.whole = self.ended = True
                return ""
        return "" if kind.endswith((".delta", "output_item.added")) else None

    def reply(self, request: Request) -> Reply:
        # The last event lists the items again. Some servers leave that list empty, and some send only it.
        items = [clean(item) for item in max(self._finished_items, self._response.get("output") or [], key=len)]
        ending, detail = self._ending(_said(items, "refusal"))
        written = [_written(item) for item in items if item["type"] == "function_call"]
        calls = calls_from(written, request.used_ids, _LEGAL_ID, cut_off=ending != "end")
        text = _said(items, "text")
        native = {"output": _sendable(items, calls)} if text or calls else None
        return Reply(text=text, calls=calls, ending=ending, detail=detail, native=native, usage=_usage(self.bill))

    def _ending(self, refusal: str) -> tuple[Ending, str]:
        """How the reply ended, and what there is to add."""
        if refusal:
            return "refusal", refusal
        if self._complete:
            return "end", ""
        reason = clean_text(str((self._response.get("incomplete_details") or {}).get("reason") or "incomplete"))
        if reason == "content_filter":
            return "refusal", reason
        return "max_tokens", "" if reason == "max_output_tokens" else reason  # Whatever cut it off, no call may run.


def call_item(call: Call) -> Json:
    arguments = encode(call.arguments).decode()
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _written(item: Json) -> tuple[object, object, str]:
    arguments = item.get("arguments") or ""
    return (
        item.get("call_id"),
        item.get("name"),
        arguments if isinstance(arguments, str) else encode(arguments).decode(),
    )


def _said(items: list[Json], field: str) -> str:
    """The `text` or `refusal` of the messages, a paragraph each: commentary and answer can be two messages."""
    messages = (item.get("content") or () for item in items if item["type"] == "message")
    texts = ("".join(part.get(field) or "" for part in parts) for parts in messages)
    return "\n\n".join(text for text in texts if text.strip())


def _sendable(items: list[Json], calls: tuple[Call, ...]) -> list[Json]:
    """The items as they came, but for what would fail every later request. At least one must have words or a call."""
    repaired = map(call_item, calls)
    output = [_without_nulls(item | next(repaired) if item["type"] == "function_call" else item) for item in items]
    while output[-1]["type"] == "reasoning" or _is_blank(output[-1]):
        output.pop()  # Reasoning is refused without the item that it led to.
    if not any(map(_is_only_a_reference, output)):
        return output
    # With their ids, the items that follow would be refused without their reasoning.
    return [_without_nulls(item | {"id": None}) for item in output if item["type"] != "reasoning"]


def _without_nulls(item: Json) -> Json:
    return {name: value for name, value in item.items() if value is not None}


def _is_blank(item: Json) -> bool:
    return item["type"] == "message" and not _said([item], "text")


def _is_only_a_reference(item: Json) -> bool:
    """Reasoning that comes back as nothing but an id would be looked up in a store that we do not use."""
    return item["type"] == "reasoning" and not (item.get("encrypted_content") or item.get("content"))


def _usage(usage: Json) -> Usage | None:
    details = usage.get("input_tokens_details") or {}
    return inclusive_usage(
        prompt=usage.get("input_tokens"),
        output=usage.get("output_tokens"),
        total=usage.get("total_tokens"),
        cache_read=details.get("cached_tokens"),
        cache_write=details.get("cache_write_tokens"),
    )
