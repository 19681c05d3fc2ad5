"""A reply in the chat completions format, from its chunks to the turn that can be sent back."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from treadle.core.model import Ending, Reply, Request
from treadle.core.values import Call, Json, Usage
from treadle.models.adapter import how_served
from treadle.models.sendable import calls_from, clean, clean_text, encode, inclusive_usage

_LEGAL_ID = re.compile(r"\w[\w.:-]{0,127}", re.ASCII)  # Moonshot's look like functions.read:0, and it wants them back
_TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning")
_CALL_FIELDS = ("index", "id", "type", "function")
_ENDINGS: dict[str, Ending] = {
    "": "end",
    "stop": "end",
    "tool_calls": "end",
    "function_call": "end",
    "length": "max_tokens",
    "content_filter": "refusal",
    "model_length": "overflow",
    "model_context_window_exceeded": "overflow",
    "error": "invalid",
    "abort": "invalid",
    "insufficient_system_resource": "invalid",
}


@dataclass
class _StreamedCall:
    id: Any = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: Json = field(default_factory=dict)  # such as Gemini's thought signature

    def add(self, piece: Json, function: Json) -> None:
        self.id = self.id or piece.get("id")
        self.name = self.name or function.get("name") or ""
        if (arguments := function.get("arguments")) is not None:
            self.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        self.extras |= {name: value for name, value in piece.items() if value and name not in _CALL_FIELDS}


class ChatDraft:
    def __init__(self) -> None:
        self.whole = self.ended = False
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._extras: Json = {}
        self._calls: list[_StreamedCall] = []
        self._open: dict[Any, _StreamedCall] = {}  # by index
        self._reason = ""
        self._usage: Json = {}
        self._served: Json = {}

    @property
    def bill(self) -> Json:
        return self._usage | self._served

    def add(self, event: Json) -> str | None:
        if event.get("type") == "done":
            self.whole = self.ended = True  # some servers never give a finish_reason
            return ""
        choice = (event.get("choices") or [{}])[0]
        self._usage = event.get("usage") or choice.get("usage") or self._usage
        self._served |= how_served(event)
        if choice.get("finish_reason"):
            self._reason, self.whole = str(choice["finish_reason"]), True
        return self._add_delta(choice.get("delta") or {})

    def _add_delta(self, delta: Json) -> str | None:
        self._add_texts(delta)
        self._add_pieces(delta)
        if isinstance(text := delta.get("content"), str) and text:
            return text
        return "" if any(value for name, value in delta.items() if name != "role") or self.whole else None

    def _add_texts(self, delta: Json) -> None:
        if isinstance(delta.get("content"), list):
            delta["content"] = "".join(part["text"] for part in delta["content"] if part["type"] == "text")
        for name in _TEXT_FIELDS:
            if isinstance(delta.get(name), str):
                self._texts[name].append(delta[name])

    def _add_pieces(self, delta: Json) -> None:
        if delta.get("extra_content"):
            self._extras["extra_content"] = delta["extra_content"]
        for piece in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(piece)
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece)

    def _add_reasoning_detail(self, piece: Json) -> None:
        """OpenRouter streams a block in pieces that share a type and an index, and wants it back whole."""
        details = self._extras.setdefault("reasoning_details", [])
        if not details or not _continues_detail(details[-1], piece):
            details.append(piece)
            return
        last = details[-1]
        for key, value in piece.items():
            last[key] = (last.get(key) or "") + (value or "") if key in ("text", "summary") else value or last.get(key)

    def _add_to_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call = self._open.get(piece.get("index"))
        if call is None or _is_another_call(call, piece, function):
            call = self._open[piece.get("index")] = _StreamedCall()
            self._calls.append(call)
        call.add(piece, function)

    def reply(self, request: Request) -> Reply:
        texts = {name: clean_text("".join(pieces)) for name, pieces in self._texts.items()}
        text = texts.pop("content", "")
        ending, detail = self._ending(texts.pop("refusal", ""))
        usage = _usage(self._usage)
        if ending == "invalid":
            return Reply(ending=ending, detail=detail, usage=usage)
        written = [(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        calls = calls_from(written, request.used_ids, _LEGAL_ID, cut_off=ending != "end")
        native = self._native(text, calls, reasoning=texts)
        text = text if text.strip() else ""
        return Reply(text=text, calls=calls, ending=ending, detail=clean_text(detail), native=native, usage=usage)

    def _ending(self, refusal: str) -> tuple[Ending, str]:
        """How the reply ended, and what there is to add."""
        if refusal:
            return "refusal", refusal
        ending = _ENDINGS.get(self._reason, "end")
        is_ordinary = self._reason in _ENDINGS and ending not in ("invalid", "refusal")
        return ending, "" if is_ordinary else self._reason

    def _native(self, text: str, calls: tuple[Call, ...], reasoning: dict[str, str]) -> Json | None:
        """The turn to send back, with the reasoning and signatures that the server wants to see again."""
        if not (turn := assistant_turn(text, calls)):
            return None
        for sent, call in zip(turn.get("tool_calls", ()), self._calls, strict=True):
            sent |= clean(call.extras)
        extras: Json = clean(self._extras)
        return turn | reasoning | extras


def assistant_turn(text: str, calls: tuple[Call, ...]) -> Json | None:
    """The turn that holds these words and calls. None if there are neither."""
    turn: Json = {"role": "assistant", "content": text if text.strip() else None}
    if calls:
        functions = [(call.id, {"name": call.name, "arguments": encode(call.arguments).decode()}) for call in calls]
        turn["tool_calls"] = [{"id": call_id, "type": "function", "function": f} for call_id, f in functions]
    return turn if calls or turn["content"] else None


def _continues_detail(last: Json, piece: Json) -> bool:
    """Encrypted reasoning, which has `data`, comes whole."""
    return "data" not in piece and all(last.get(key) == piece.get(key) for key in ("type", "index"))


def _is_another_call(call: _StreamedCall, piece: Json, function: Json) -> bool:
    """Some servers put every call at index 0, some repeat the id and name in every piece, and some have no ids."""
    if piece.get("id") and call.id and piece["id"] != call.id:
        return True
    return bool(function.get("name")) and _starts_again(call, function.get("arguments"))


def _starts_again(call: _StreamedCall, arguments: Any) -> bool:
    """Whether an object begins where one has already been completed."""
    if not isinstance(arguments, dict) and not str(arguments).lstrip().startswith("{"):
        return False
    try:
        json.loads("".join(call.arguments))
    except ValueError:
        return False
    return True


def _usage(usage: Json) -> Usage | None:
    details = usage.get("prompt_tokens_details") or {}
    return inclusive_usage(
        prompt=usage.get("prompt_tokens"),
        output=usage.get("completion_tokens"),
        total=usage.get("total_tokens"),
        cache_read=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens"),
        cache_write=details.get("cache_write_tokens"),
    )
