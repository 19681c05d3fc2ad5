"""A reply in Anthropic's format, from its events to the blocks that can be sent back."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict

from treadle.core.model import Ending, Reply, Request
from treadle.core.values import Call, Json, Usage
from treadle.models.adapter import how_served
from treadle.models.sendable import calls_from, clean, clean_text, token_count

BLANK_STAND_IN = "..."  # holds the place of a blank text block, which the API writes but does not take back
_LEGAL_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
_THOUGHTS = ("thinking", "redacted_thinking")
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_USAGE_FIELDS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}
_ENDINGS: dict[str, Ending] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "max_tokens": "max_tokens",
    "pause_turn": "pause",
    "compaction": "pause",
    "refusal": "refusal",
    "model_context_window_exceeded": "overflow",
    "schema_enforcement_failed": "invalid",
    "server_timeout": "invalid",
}


class AnthropicDraft:
    def __init__(self) -> None:
        self.whole = self.ended = False
        self._blocks: dict[int, tuple[Json, defaultdict[str, list[str]]]] = {}  # as it began, and its fields' pieces
        self._stop: Json = {}
        self._tokens: dict[str, int] = {}
        self._output_counted = False
        self.bill: Json = {}

    def add(self, event: Json) -> str | None:
        match event.get("type"):
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "content_block_start":
                block = event["content_block"]
                self._blocks[event["index"]] = block, defaultdict(list)
                return str(block.get("text") or "")
            case "message_start":
                self.bill |= how_served(event["message"])
                self._count(event["message"].get("usage") or {})
            case "message_delta":
                self._close(event["delta"], event.get("usage") or {})
            case "message_stop":
                self.ended = True
            case _:
                return None
        return ""

    def _add_delta(self, index: int, delta: Json) -> str:
        if not (field := _DELTA_FIELDS.get(delta["type"])):
            return ""
        piece = str(delta[field] or "")
        self._blocks[index][1][field].append(piece)
        return piece if field == "text" else ""

    def _close(self, delta: Json, usage: Json) -> None:
        self._count(usage)
        self._output_counted |= isinstance(usage.get("output_tokens"), int)
        if delta.get("stop_reason"):
            self._stop, self.whole = delta, True

    def _count(self, usage: Json) -> None:
        self.bill |= {name: value for name, value in usage.items() if value is not None}
        for field, kind in _USAGE_FIELDS.items():  # running totals, which a later event may leave out
            self._tokens[kind] = max(self._tokens.get(kind, 0), token_count(usage.get(field)))

    def reply(self, request: Request) -> Reply:
        ending, detail = self._ending()
        reported = Usage(**self._tokens)
        usage = reported if self._output_counted and reported.prompt else None
        if ending == "invalid":
            return Reply(ending=ending, detail=detail, usage=usage)

        blocks = [_joined(block, fields) for block, fields in self._blocks.values()]
        written = [(b.get("id"), b.get("name"), _arguments(b)) for b in blocks if b["type"] == "tool_use"]
        calls = calls_from(written, request.used_ids, _LEGAL_ID, cut_off=ending != "end")
        content = _sendable(blocks, calls)
        return Reply(
            text=_words(blocks),
            calls=calls,
            ending=ending,
            detail=clean_text(detail),
            native={"role": "assistant", "content": content} if content else None,
            usage=usage,
        )

    def _ending(self) -> tuple[Ending, str]:
        """How the reply ended, and what there is to add."""
        reason = self._stop["stop_reason"]
        ending = _ENDINGS.get(reason, "end")
        if ending == "refusal":
            why = self._stop.get("stop_details") or {}
            return ending, why.get("explanation") or why.get("category") or ""
        return ending, "" if reason in _ENDINGS and ending != "invalid" else reason


def tool_use(call: Call) -> Json:
    return {"type": "tool_use", "id": tool_use_id(call), "name": call.name, "input": call.arguments}


def tool_use_id(call: Call) -> str:
    """A call that another provider made may have an id that this one refuses."""
    return call.id if _LEGAL_ID.fullmatch(call.id) else hashlib.sha256(call.id.encode()).hexdigest()[:24]


def _joined(block: Json, fields: dict[str, list[str]]) -> Json:
    return block | {field: (block.get(field) or "") + "".join(pieces) for field, pieces in fields.items()}


def _words(blocks: list[Json]) -> str:
    return "".join(clean_text(block["text"]) for block in blocks if block["type"] == "text" and not _is_blank(block))


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not (block.get("text") or "").strip()


def _arguments(block: Json) -> str:
    """Some compatible servers put the input in the opening event."""
    return block.pop("partial_json", "") or (json.dumps(block["input"]) if block.get("input") else "")


def _sendable(blocks: list[Json], calls: tuple[Call, ...]) -> list[Json]:
    content, uses = [], map(tool_use, calls)
    for block in _without_blanks(blocks):
        if block["type"] == "tool_use":
            content.append(clean(block) | next(uses))
            continue
        if "partial_json" in block:  # a tool that the provider ran itself
            block["input"] = json.loads(_arguments(block) or "{}")
        content.append(clean(block))
    return content


def _without_blanks(blocks: list[Json]) -> list[Json]:
    """Blank text is refused. Yet so are thinking blocks that have moved together, so between two it gets a stand-in."""
    kept = list(blocks)
    while kept and (kept[-1]["type"] in _THOUGHTS or _is_blank(kept[-1])):
        kept.pop()  # A turn may not end on thinking, which may also lack its signature.
    thoughts = [position for position, block in enumerate(kept) if block["type"] in _THOUGHTS]
    for position in range(min(thoughts, default=0), max(thoughts, default=0)):
        if _is_blank(kept[position]):
            kept[position] = {"type": "text", "text": BLANK_STAND_IN}
    return [block for block in kept if not _is_blank(block)]
