"""Finding the servers in a config file, whichever host it was written for."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treadle.config.files import parse_toml, typography_hint
from treadle.config.server_dialects import in_common_shape
from treadle.config.server_restrictions import restricted
from treadle.config.server_spellings import looks_like_entry
from treadle.errors import TreadleError

SUFFIXES = (".json", ".jsonc", ".json5", ".toml")
YAML_SUFFIXES = (".yaml", ".yml")
ROOT_KEYS = ("mcpServers", "servers", "mcp_servers")
# Of Zed, opencode, Amp, VS Code and Goose. Some of these hold other settings too.
OTHER_ROOT_KEYS = ("context_servers", "mcp", "amp.mcpServers", "mcp.servers", "extensions")
MAX_COMMENTED_CHARACTERS = 100_000  # The lenient parser needs over a second for this much.


@dataclass(frozen=True)
class ServerFile:
    """A file's entries as they are written, and the defaults of its VS Code `inputs`."""

    servers: dict[str, Any]
    inputs: dict[str, str]
    projects: dict[str, dict[str, Any]]  # Claude Code's entries for single folders


def parse_server_file(text: str, path: Path) -> ServerFile:
    """Find the servers in any host's config file. Its other settings are none of our business."""
    if not text.strip():
        raise TreadleError(f"{path} is empty; define a server in it, or delete it.")
    whole = _parse(text, path)
    document = _part_about_mcp(whole)
    projects = _projects_in(document)
    found = _servers_in({"mcpServers": {}} | document if projects else document, path)
    servers = {name: restricted(name, in_common_shape(entry), whole | document) for name, entry in found.items()}
    return ServerFile(servers, _input_defaults(document), projects)


def _parse(text: str, path: Path) -> Any:
    if path.suffix.lower() in YAML_SUFFIXES:
        from treadle.config.yaml_files import parse_yaml

        return parse_yaml(text, path)
    return parse_toml(text, path) if path.suffix.lower() == ".toml" else _parse_json(text, path)


def _part_about_mcp(document: Any) -> Any:
    match document:
        case {"mcp": {"servers": _} as part} | {"customizations": {"vscode": {"mcp": {"servers": _} as part}}}:
            return part
    return document


def _input_defaults(document: dict[str, Any]) -> dict[str, str]:
    inputs = [item for item in _listed(document, "inputs") if isinstance(item, dict)]
    return {str(item.get("id")): str(item["default"]) for item in inputs if "default" in item}


def _projects_in(document: Any) -> dict[str, dict[str, Any]]:
    projects = document.get("projects") if isinstance(document, dict) else None
    return {
        folder: servers
        for folder, project in (projects.items() if isinstance(projects, dict) else ())
        if isinstance(project, dict) and isinstance(servers := project.get("mcpServers"), dict) and servers
    }


def _servers_in(document: Any, path: Path) -> dict[str, Any]:
    """Entries by name: those under a root key, or the file as one entry, or the file as a table of entries."""
    if isinstance(document, dict):
        if (under_roots := _entries_under_roots(document, path)) is not None:
            return under_roots
        if _is_entry(document):
            return {path.stem: document}
        if document.keys().isdisjoint(ROOT_KEYS) and all(map(_is_entry, document.values())):
            return dict(document)
    raise TreadleError(f'{path} defines no servers; write {{"mcpServers": {{"NAME": {{"command": "…"}}}}}}.')


def _is_entry(value: Any) -> bool:
    return looks_like_entry(in_common_shape(value))


def _entries_under_roots(document: dict[str, Any], path: Path) -> dict[str, Any] | None:
    roots = [_by_name(document[key], path) for key in ROOT_KEYS if key in document]
    others = _entries_under_other_roots(document)
    if not all(isinstance(root, dict) for root in roots) or (not roots and others is None):
        return None
    return (others or {}) | _unique([pair for root in roots for pair in root.items()], path)


def _entries_under_other_roots(document: dict[str, Any]) -> dict[str, Any] | None:
    tables = [document[key] for key in OTHER_ROOT_KEYS if isinstance(document.get(key), dict)]
    roots = [table for table in tables if not _is_entry(table)]  # A server may be called "mcp".
    if not roots or _is_entry(document):
        return None
    return {name: entry for root in roots for name, entry in root.items() if _is_meant_as_entry(entry)}


def _is_meant_as_entry(value: Any) -> bool:
    """Zed lists the servers of its extensions with only their settings, and the operator is told why those fail."""
    return _is_entry(value) or (isinstance(value, dict) and "settings" in value)


def _by_name(root: Any, path: Path) -> Any:
    """Continue and others list their servers, each with its name inside."""
    if not isinstance(root, list) or not all(isinstance(entry, dict) for entry in root):
        return root
    names = [str(entry.get("name") or f"{path.stem}-{number}") for number, entry in enumerate(root, 1)]
    return _unique(list(zip(names, root, strict=True)), path)


def _listed(document: dict[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := document.get(key), list) else []


def _unique(pairs: Any, path: Path) -> dict[str, Any]:
    if len(merged := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise TreadleError(f"{path} has the key {name!r} twice in one place; rename or remove one.")
    return merged


def _parse_json(text: str, path: Path) -> Any:
    try:
        try:
            return json.loads(text, object_pairs_hook=lambda pairs: _unique(pairs, path))
        except json.JSONDecodeError as error:
            at_a_backslash = "\\" in text[max(error.pos - 1, 0) : error.pos + 1]  # JSON5 would drop it without a word.
            if len(text) > MAX_COMMENTED_CHARACTERS or at_a_backslash:
                raise ValueError(f":{error.lineno} {error.msg} at column {error.colno}") from None
        import json5

        return json5.loads(text, object_pairs_hook=lambda pairs: _unique(pairs, path))
    except ValueError as error:
        where = re.sub(r"^[^:]*:(\d+) ", r"line \1: ", str(error))
        raise TreadleError(f"{path} is not valid JSON: {where}.{typography_hint(text)}") from None
    except RecursionError:
        raise TreadleError(f"{path} is nested too deeply; flatten it.") from None
