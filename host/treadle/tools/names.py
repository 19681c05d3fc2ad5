"""Names that every provider accepts. Each depends only on the name that it stands for, so it never changes."""

from __future__ import annotations

import hashlib
import re

MAX_NAME = 64
MAX_PREFIX = 40


def tool_name(server: str, tool: str) -> str:
    head = prefix(server) + "__"
    return head + _legal(tool, "a-zA-Z0-9_-", MAX_NAME - len(head))


def prefix(server: str) -> str:
    """Never holds `__` or ends in `_`, so that a gate on `fs__*` cannot match another server's tools."""
    plain = re.sub(r"[^a-zA-Z0-9_-]|_(?=_|\Z)", "-", server)
    return plain if server.isascii() and 0 < len(plain) <= MAX_PREFIX else f"{plain[: MAX_PREFIX - 7]}-{_tag(server)}"


def property_name(key: str) -> str:
    return _legal(key, "a-zA-Z0-9_.-", MAX_NAME)


def _legal(name: str, alphabet: str, length: int) -> str:
    plain = re.sub(f"[^{alphabet}]", "_", name)
    if plain == name and 0 < len(name) <= length:
        return name
    return f"{plain.strip('_')[: length - 7]}_{_tag(name)}"


def _tag(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
