"""What a host's file says against a server outside that server's own entry. Loading it must not switch that back on."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from treadle.config.server_spellings import DENY_KEYS, plain_key

Document = dict[str, Any]


def restricted(name: str, entry: Any, document: Document) -> Any:
    """The entry, switched off or with tools withheld if the rest of the file says so."""
    if _is_switched_off(name, document):
        return {"disabled": True}
    denied = [*_denied_by_opencode(name, document), *_denied_by_claude(name, document)]
    if not denied or not isinstance(entry, dict):
        return entry
    key = next((key for key in entry if plain_key(key) in map(plain_key, DENY_KEYS)), DENY_KEYS[0])
    own = entry.get(key) or []
    return entry | {key: [*own, *denied]} if isinstance(own, list) else entry


def _is_switched_off(name: str, document: Document) -> bool:
    gemini = _at(document, "mcp", dict)
    off = [*_at(gemini, "excluded", list), *_at(document, "excludeMCPServers", list)]
    off += [*_at(document, "disabledMcpjsonServers", list), *_at(document, "disabledMcpServers", list)]
    only = _at(gemini, "allowed", list) or _at(document, "allowMCPServers", list)
    return name in off or bool(only and name not in only)


def _denied_by_opencode(name: str, document: Document) -> Iterator[str]:
    """It calls a tool SERVER_TOOL. A pattern that does not name the server, such as "*", is about its own agents."""
    for pattern in _opencodes_denials(document):
        if pattern.startswith(f"{name}_"):
            yield pattern.removeprefix(f"{name}_")
        elif pattern != "*" and pattern.endswith("*") and fnmatchcase(name, pattern):
            yield "*"


def _opencodes_denials(document: Document) -> Iterator[str]:
    yield from (pattern for pattern, on in _at(document, "tools", dict).items() if on is False)
    yield from (pattern for pattern, verdict in _at(document, "permission", dict).items() if verdict == "deny")
    for rule in _at(document, "permissions", list):
        match rule:
            case {"action": str(pattern), "effect": "deny"}:
                yield pattern


def _denied_by_claude(name: str, document: Document) -> Iterator[str]:
    for rule in _at(_at(document, "permissions", dict), "deny", list):
        if isinstance(rule, str) and f"{rule}__".startswith(f"mcp__{name}__"):
            yield rule[len(f"mcp__{name}__") :] or "*"


def _at(table: Document, key: str, kind: type) -> Any:
    return value if isinstance(value := table.get(key), kind) else kind()
