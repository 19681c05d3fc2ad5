"""The servers.d folder. One broken file or entry is reported and never disturbs another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from treadle.config.files import config_files, read_text
from treadle.config.server_entry import ServerEntry
from treadle.config.server_files import SUFFIXES, YAML_SUFFIXES, ServerFile, parse_server_file
from treadle.config.server_spellings import EntryReader, well_formed
from treadle.errors import TreadleError

__all__ = ["DropIns", "LoadedServers", "ServerEntry", "ServerFile", "parse_server_file"]

MAX_SERVERS = 200


@dataclass(frozen=True)
class LoadedServers:
    entries: dict[str, ServerEntry] = field(default_factory=dict)  # disabled and unusable ones too
    problems: list[str] = field(default_factory=list)
    secrets: set[str] = field(default_factory=set, repr=False)
    file_faults: dict[str, str] = field(default_factory=dict)  # those `problems` that keep a file from loading, by path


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
            paths = config_files(self.folder, *SUFFIXES) + config_files(self.folder, *YAML_SUFFIXES)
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
