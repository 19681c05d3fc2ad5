"""The config folder as a whole. A file that breaks is reported, and its last good version stays in use."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from treadle.config.files import config_files, require_plain_name
from treadle.config.invisible import invisible_characters
from treadle.config.key_lines import place_of
from treadle.config.known_providers import KEY_VARIABLES
from treadle.config.parsing import expanded, parse
from treadle.config.rewrites import Rewrites
from treadle.config.servers import DropIns, LoadedServers
from treadle.config.settings import Agent, Settings
from treadle.config.triggers import Trigger, TriggerFiles
from treadle.config.unread import unread_files
from treadle.core.verify.schemas import schema_fault
from treadle.errors import TreadleError
from treadle_servers.sandbox.network.upstream import proxy_variables

SETTINGS_FILE = "treadle.toml"
_LISTS_THAT_ACCUMULATE = (("gates", "ask"), ("gates", "deny"), ("hooks",))
Table = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Config:
    """All that the config folder says at one moment, with what is wrong in it."""

    settings: Settings = field(default_factory=Settings)
    agents: dict[str, Agent] = field(default_factory=dict)
    servers: LoadedServers = field(default_factory=LoadedServers)
    triggers: dict[str, Trigger] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # by agent; under "" for treadle.toml
    trigger_faults: dict[str, str] = field(default_factory=dict)  # by trigger; under "" for triggers.d itself
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    files: frozenset[str] = frozenset()  # those of treadle.toml and the agents' files of which a version is in use
    settings_are_blank: bool = False  # treadle.toml is there, and this process has never seen any text in it
    proxy_variables: dict[str, str] = field(default_factory=dict, repr=False)  # https_proxy and its kin
    slips: tuple[str, ...] = ()  # likely mistakes that stop nothing from loading
    folder: Path = Path("/")  # where its relative paths start

    @property
    def problems(self) -> list[str]:
        return [*self.faults.values(), *self.servers.problems, *self.trigger_faults.values(), *self.slips]

    def agent(self, name: str) -> Agent:
        if name in self.agents:
            return self.agents[name]
        near = difflib.get_close_matches(name[:100], self.agents, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"There are: {', '.join(self.agents)}; add others in agents.d."
        raise TreadleError(self.faults.get("") or self.faults.get(name) or f"There is no agent {name[:100]!r}. {hint}")

    def files_of(self, agent: str) -> tuple[str, ...]:
        """The files that the agent's rules come from."""
        return tuple(name for name in (SETTINGS_FILE, agent_file(agent)) if name in self.files)


def agent_file(name: str) -> str:
    return f"agents.d/{name}.toml"


class ConfigFolder:
    """Reads the folder, and remembers the last good version of each file from one `load` to the next."""

    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self.folder, self.environ = folder, with_credentials(folder, environ)
        self._drop_ins = DropIns(folder / "servers.d", self.environ)
        self.rewrites = Rewrites()
        self._triggers = TriggerFiles(folder / "triggers.d", self.environ, self.rewrites)
        self._base: Table | None = None
        self._agents: dict[str, Table] = {}
        self._agent_paths: dict[str, Path] = {}  # of those that came from a file
        # Only ever added to: a key that was rotated out is still worth hiding.
        self._secrets = {self.environ.get(name, "") for name in KEY_VARIABLES}

    def load(self) -> Config:
        faults: dict[str, str] = {}
        path = self.folder / SETTINGS_FILE
        try:
            self._base = self._read_settings(path)
        except TreadleError as error:
            faults[""] = str(error)
        agents = self._load_agents(self._base, faults) if self._base is not None else {}
        servers = self._drop_ins.load()
        triggers, trigger_faults = self._triggers.load(agents, self._secrets)
        self._secrets |= servers.secrets
        settings = parse(Settings, self._base or {}, path)
        secrets, files = frozenset(self._secrets), self._files_in_use()
        blank = SETTINGS_FILE not in files and os.path.lexists(path)
        proxies = proxy_variables(self.environ)
        slips = (*unread_files(self.folder), *invisible_characters(self.folder))
        return Config(
            settings, agents, servers, triggers, faults, trigger_faults, secrets, files, blank, proxies, slips,
            self.folder,
        )  # fmt: skip

    def _read_settings(self, path: Path) -> Table:
        if self.folder.is_file():
            raise TreadleError(f"{self.folder} is a file. Name the folder that holds treadle.toml.")
        if not os.path.lexists(path):
            if self.rewrites.has_had_text(path):
                raise TreadleError(f"{path} has gone, so its last good version stays in use. Put it back, or restart.")
            return {}
        with self.rewrites.reading(path) as written:
            table = expanded(written, path, self.environ, self._secrets)
            _check_result_schema(parse(Settings, table, path), path)
        return table

    def _load_agents(self, base: Table, faults: dict[str, str]) -> dict[str, Agent]:
        inherited = {key: value for key, value in base.items() if key in Agent.model_fields}
        try:
            self._read_agents(inherited, faults)
        except TreadleError as error:  # The folder cannot be listed.
            faults[""] = str(error)
        agents = {}
        for name, table in self._agents.items():
            try:
                agents[name] = parse(Agent, merged(inherited, table), f"agent {name}")
            except TreadleError as error:  # Its last good version does not fit the new treadle.toml.
                faults.setdefault(name, str(error))
        return agents

    def _read_agents(self, inherited: Table, faults: dict[str, str]) -> None:
        paths = config_files(self.folder / "agents.d", ".toml")
        last_tables, last_paths = self._agents, self._agent_paths
        self._agents, self._agent_paths = {"default": {}}, {}
        for path in paths:
            name = path.stem
            try:
                self._agents[name], self._agent_paths[name] = self._read_agent(path, inherited), path
            except TreadleError as error:
                faults[name] = str(error)
                self._agents.pop(name, None)
                if name in last_tables:
                    self._agents[name] = last_tables[name]
                if name in last_paths:
                    self._agent_paths[name] = last_paths[name]

    def _read_agent(self, path: Path, inherited: Table) -> Table:
        require_plain_name(path)
        with self.rewrites.reading(path) as written:
            table = expanded(written, path, self.environ, self._secrets)
            if misplaced := [key for key in table if key in Settings.model_fields.keys() - Agent.model_fields]:
                place = place_of(path, misplaced[:1])
                raise TreadleError(f"{place}: {misplaced[0]} is not an agent's key. Move it to treadle.toml.")
            _check_result_schema(parse(Agent, merged(inherited, table), path), path)
        return table

    def _files_in_use(self) -> frozenset[str]:
        """An agent's file may be empty on purpose, since it gives a name. An empty treadle.toml gives nothing."""
        files = {agent_file(name) for name, path in self._agent_paths.items() if self.rewrites.is_whole(path)}
        if self.rewrites.has_had_text(self.folder / SETTINGS_FILE):
            files.add(SETTINGS_FILE)
        return frozenset(files)


def merged(base: Table, over: Table, keys: tuple[str, ...] = ()) -> Table:
    """Tables merge key by key. What restricts accumulates, so that an agent cannot shed it."""
    both = base.keys() & over.keys()
    return base | over | {key: _merged_value(base[key], over[key], (*keys, key)) for key in both}


def _merged_value(inherited: Any, own: Any, keys: tuple[str, ...]) -> Any:
    if isinstance(inherited, dict) and isinstance(own, dict) and keys != ("verify", "schema"):
        return merged(inherited, own, keys)
    if not isinstance(own, list):
        return own
    if keys == ("gates", "rules"):
        return own + [rule for rule in inherited if rule["verdict"] != "allow"]
    return own + inherited if keys in _LISTS_THAT_ACCUMULATE else own


def with_credentials(config: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The environment, and each credential as a variable of its name: systemd's, or else those in the config folder."""
    passed = environ.get("CREDENTIALS_DIRECTORY")
    files = (file for file in Path(passed or config / "credentials").glob("*") if os.access(file, os.R_OK))
    values = {file.name: file.read_text("utf-8-sig", "replace").strip() for file in files if file.is_file()}
    credentials = {name: value for name, value in values.items() if value}
    return {**environ, **credentials} if passed else {**credentials, **environ}


def _check_result_schema(agent: Agent, path: Path) -> None:
    if agent.verify and agent.verify.result_schema and (fault := schema_fault(agent.verify.result_schema)):
        raise TreadleError(f"{path}: verify.schema is not a JSON Schema: {fault}.")
