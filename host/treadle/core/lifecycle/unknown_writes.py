"""Writes of which nobody knows whether they took effect, and how to tell that a later call would repeat one."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from treadle.core.values import Call, ToolSpec, Value

SHOWN_CHARACTERS = 500


class UnknownWrite(Value):
    """One such write. It stays on its task for good, for people to see."""

    tool: str  # or `setup` or `finish`
    arguments: str = ""  # in brief, for a person
    why: str
    fingerprint: str | None = None  # of the call; None where a repeat does no harm, or is not the model's to ask for


def unknown_write(call: Call, tool: ToolSpec, why: str) -> UnknownWrite:
    """The record of a tool call whose outcome is unknown. Only the first line of `why` is kept."""
    return UnknownWrite(
        tool=call.name,
        arguments=_brief(json.dumps(call.arguments, ensure_ascii=False)),
        why=_brief(why.partition("\n")[0]),
        fingerprint=None if tool.idempotent else fingerprint(call, tool),
    )


def fingerprint(call: Call, tool: ToolSpec) -> str:
    """Equal for two calls that ask for the same thing, however they spell it and however long they would wait."""
    properties = tool.parameters.get("properties", {})
    defaults = {name: schema.get("default") for name, schema in properties.items() if isinstance(schema, dict)}
    meant = {
        name: value
        for name, value in call.arguments.items()
        if value != defaults.get(name) and not _only_says_how_to_wait(tool, name)
    }
    return hashlib.sha256(json.dumps([call.name, _plain(meant)], sort_keys=True).encode()).hexdigest()[:32]


def _only_says_how_to_wait(tool: ToolSpec, argument: str) -> bool:
    return "timeout" in argument.lower() or (tool.name, argument) == ("shell__run", "background")


def _plain(value: Any) -> Any:
    """Without nulls, empty collections, outer white space, or the difference between 1 and 1.0."""
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items() if item not in (None, {}, [])}
        case list():
            return [*map(_plain, value)]
        case str():
            return value.strip()
        case float() if value.is_integer():
            return int(value)
    return value


def _brief(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 1] + "…"
