"""The servers.d folder. One broken file or entry is reported and never disturbs another."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from treadle.config.files import config_files, parse_toml, read_text, typography_hint
from treadle.config.server_entry import ServerEntry
from treadle.config.server_spellings import EntryReader, looks_like_entry, well_formed
from treadle.errors import TreadleError

__all__ = ["DropIns", "LoadedServers", "ServerEntry", "ServerFile", "parse_server_file"]

SUFFIXES = (".json", ".jsonc", ".json5", ".toml")
ROOT_KEYS = ("mcpServers", "servers", "mcp_servers")
MAX_COMMENTED_CHARACTERS = 100_000  # The lenient parser needs over a second for this much.
MAX_SERVERS = 200


@dataclass(frozen=True)
class LoadedServers:
    entries: dict[str, ServerEntry] = field(default_factory=dict)  # disabled and unusable ones too
    problems: list[str] = field(default_factory=list)
    secrets: set[str] = field(default_factory=set, repr=False)
    file_faults: dict[str, str] = field(default_factory=dict)  # those `problems` that keep a file from loading, by path


@dataclass(frozen=True)
class ServerFile:
    """A file's entries as they are written, and the defaults of its VS Code `inputs`."""

    servers: dict[str, Any]
    inputs: dict[str, str]
    projects: dict[str, dict[str, Any]]  # Claude Code's entries for single folders


class DropIns:
    """Remembers each file's last good version, and which file each name came from."""

    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self.folder = folder
        self._environ = environ
        self._good: dict[Path, tuple[str, ServerFile]] = {}
        self._sources: dict[str, str] = {}

    def load(self) -> LoadedServers:
        loaded = LoadedServers()
        self._read_files(loaded.problems, loaded.file_faults)
        for path, (_, file) in self._good.items():
            if file.projects:
                loaded.problems.append(f"{path}: servers under projects are not used; import the file in that folder.")
            for name, written in file.servers.items():
                reader = EntryReader(name, path, self._environ, file.inputs)
                self._admit(reader.read(written), loaded)
                loaded.secrets.update(reader.secrets)
        loaded.problems.extend(f"{e.source}: server {e.name}: {e.error}" for e in loaded.entries.values() if e.error)
        loaded.problems[:] = map(well_formed, loaded.problems)
        self._sources = {name: entry.source for name, entry in loaded.entries.items()}
        return loaded

    def _read_files(self, problems: list[str], file_faults: dict[str, str]) -> None:
        try:
            paths = config_files(self.folder, *SUFFIXES)
        except TreadleError as error:
            problems.append(str(error))
            return
        before, self._good = self._good, {}
        for path in paths:
            last = before.get(path)
            try:
                text = read_text(path)
                self._good[path] = last if last and last[0] == text else (text, parse_server_file(text, path))
            except TreadleError as error:
                problems.append(f"{error} Its last good version stays in use." if last else str(error))
                file_faults[well_formed(str(path))] = well_formed(problems[-1])
                if last:
                    self._good[path] = last

    def _admit(self, entry: ServerEntry, loaded: LoadedServers) -> None:
        if namesake := loaded.entries.get(entry.name):
            # A newcomer never displaces the server that is running.
            kept = entry if self._sources.get(entry.name) == entry.source else namesake
            loaded.problems.append(
                f"Server {entry.name} is defined in both {namesake.source} and {entry.source}; "
                f"only the one in {kept.source} is used. Rename or remove one."
            )
            loaded.entries[entry.name] = kept
        elif len(loaded.entries) < MAX_SERVERS:
            loaded.entries[entry.name] = entry
        else:
            loaded.problems.append(f"{entry.source}: server {entry.name} is past the limit of {MAX_SERVERS} servers.")


def parse_server_file(text: str, path: Path) -> ServerFile:
    """Find the servers in any host's config file. Its other settings are none of our business."""
    if not text.strip():
        raise TreadleError(f"{path} is empty; define a server in it, or delete it.")
    document = _document(text, path)
    projects = _projects_in(document)
    servers = _servers_in({"mcpServers": {}} | document if projects else document, path)
    for name in _listed(document, "disabledMcpjsonServers") + _listed(document, "disabledMcpServers"):
        if isinstance(name, str) and name in servers:
            servers[name] = {"disabled": True}
    return ServerFile(servers, _input_defaults(document), projects)


def _document(text: str, path: Path) -> Any:
    """The file's content, or the part about MCP if it is VS Code's settings.json."""
    document = parse_toml(text, path) if path.suffix.lower() == ".toml" else _parse_json(text, path)
    if isinstance(document, dict) and isinstance(document.get("mcp"), dict) and "servers" in document["mcp"]:
        return document["mcp"]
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
        roots = [document[key] for key in ROOT_KEYS if key in document]
        if (under_roots := _entries_under(roots, path)) is not None:
            return under_roots
        if looks_like_entry(document):
            return {path.stem: document}
        if not roots and all(map(looks_like_entry, document.values())):
            return dict(document)
    raise TreadleError(f'{path} defines no servers; write {{"mcpServers": {{"NAME": {{"command": "…"}}}}}}.')


def _entries_under(roots: list[Any], path: Path) -> dict[str, Any] | None:
    if not roots or not all(isinstance(root, dict) for root in roots):
        return None
    return _unique([pair for root in roots for pair in root.items()], path)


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
