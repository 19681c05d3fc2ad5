"""Entries in shapes that only some hosts use, put into the common shape: a `command`, its `args` and its `env`."""

from __future__ import annotations

import re
from typing import Any

SYNONYMS = {
    "cmd": "command",  # Goose, and the next three
    "envs": "env",
    "env_keys": "env_vars",
    "uri": "url",
    "environment": "env",  # opencode
    "working_directory": "cwd",  # Warp
}
OPENCODE_VARIABLE = re.compile(r"(?<!\$)\{env:([A-Za-z_][A-Za-z0-9_]*)\}")


def in_common_shape(written: Any) -> Any:
    """What is malformed stays so, for the entry's reader to explain."""
    if not isinstance(written, dict):
        return written
    entry = dict(written)
    for step in (_rename, _unnest, _split_command, _tabulate, _split_timeout):
        step(entry)
    if allowed := entry.pop("available_tools", None):  # To Goose, an empty list means all.
        entry.setdefault("enabled_tools", allowed)
    is_opencodes = written.get("type") == "remote" or isinstance(written.get("command"), list)
    return _with_common_variables(entry) if is_opencodes else entry


def _rename(entry: dict[str, Any]) -> None:
    for theirs, ours in SYNONYMS.items():
        if theirs in entry and ours not in entry:
            entry[ours] = entry.pop(theirs)


def _unnest(entry: dict[str, Any]) -> None:
    """Zed may keep the program in a table of its own, and Continue the transport and the headers."""
    match entry:
        case {"command": dict(program)} if "path" in program:
            entry.update(program)
            entry["command"] = entry.pop("path")
        case {"transport": dict(transport)}:
            del entry["transport"]
            entry.update(transport)
    match entry:
        case {"requestOptions": {"headers": headers, **rest}} if "headers" not in entry:
            entry.update(headers=headers, requestOptions=rest or None)


def _split_command(entry: dict[str, Any]) -> None:
    more = entry.get("args") or []
    match entry.get("command"):
        case [program, *arguments] if isinstance(more, list):
            entry.update(command=program, args=arguments + more)


def _tabulate(entry: dict[str, Any]) -> None:
    """Variables and headers may be listed, and so may the names of variables to pass on."""
    for key in ("env", "headers"):
        if isinstance(items := entry.get(key), list) and None not in (pairs := list(map(_pair, items))):
            entry[key] = dict(filter(None, pairs))
    if isinstance(names := entry.get("env_vars"), list):
        entry["env_vars"] = [name.get("name") if isinstance(name, dict) else name for name in names]


def _pair(item: Any) -> tuple[str, Any] | None:
    match item:
        case {"name": str(name), "value": value}:
            return name, value
        case str() if assigned := re.fullmatch(r"([\w-]+)=(.*)", item, re.DOTALL):
            return assigned[1], assigned[2]
    return None


def _split_timeout(entry: dict[str, Any]) -> None:
    """opencode gives one for each phase, in milliseconds."""
    if isinstance(phases := entry.get("timeout"), dict):
        del entry["timeout"]
        if "startup" in phases:
            entry["startup_timeout_ms"] = phases["startup"]
        if "execution" in phases:
            entry["tool_timeout_ms"] = phases["execution"]


def _with_common_variables(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return OPENCODE_VARIABLE.sub(r"${\1}", value)
    if isinstance(value, dict) and depth < 2:
        return {key: _with_common_variables(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list) and depth < 2:
        return [_with_common_variables(item, depth + 1) for item in value]
    return value
