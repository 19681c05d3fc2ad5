"""What a config folder asks of the machine, read without the keys and variables that only the service will have."""

from __future__ import annotations

import json
import re
from collections import UserDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from treadle.config.files import config_files, read_text, read_toml
from treadle.config.foreign_variables import WHOLE_VALUE
from treadle.config.parsing import SECRET_NAME, expanded, parse
from treadle.config.server_files import SUFFIXES, YAML_SUFFIXES, ServerFile, parse_server_file
from treadle.config.server_spellings import INPUT, input_variable, plain_key
from treadle.config.settings import Agent, Settings
from treadle.config.variables import VARIABLE
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.models.endpoints import built_in_for
from treadle.ops import units

UNSET = "<unset>"
PROVIDED = {"HOME", "PATH", "USER", "LOGNAME", "SHELL", "LANG"}  # by systemd


@dataclass
class Needs:
    """What a config asks of the machine."""

    variables: set[str] = field(default_factory=set)
    writable: set[Path] = field(default_factory=set)
    mentioned: set[Path] = field(default_factory=set)
    settings: Settings = field(default_factory=Settings)
    warnings: list[str] = field(default_factory=list)


def needs_of(config: Path, found_at: Path, home: Path, given: Mapping[str, str]) -> Needs:
    """`config` is where the service will find the folder, and `found_at` is where it is now."""
    needs, environ, main = Needs(), _NotingEnvironment(home, given), found_at / "treadle.toml"

    def read(paths: Iterable[Path]) -> dict[Path, Json]:
        return {path: expanded(read_toml(path), path, environ, set()) for path in paths}

    base = read([main])[main] if main.exists() else {}
    agents = {main: base} | read(config_files(found_at / "agents.d", ".toml"))
    triggers = read(config_files(found_at / "triggers.d", ".toml"))
    drop_ins = _drop_ins(found_at, needs.warnings)
    needs.variables = {name for file in drop_ins for name in _variables_in(file, environ)}
    needs.settings = parse(Settings, _only(base, "drain_seconds", "socket_group", "model"), main)
    for path, table in agents.items():
        agent = parse(Agent, _only(base | table, "model", "fallback", "workspace", "workspaces", "sandbox"), path)
        needs.variables |= _key_variables(base, agent, table)
        _add_writable(needs, agent, path, config, home)
    everything = str((*agents.values(), *triggers.values(), *(file.servers for file in drop_ins)))
    needs.mentioned = {Path(name) for name in units.HOMES if f"{name}/" in everything}
    needs.mentioned |= {config / str(table["path"]) for table in triggers.values() if "path" in table}
    needs.variables = (needs.variables | environ.data.keys()) - PROVIDED
    return needs


class _NotingEnvironment(UserDict[str, str]):
    """An environment that notes each variable that the service must be given, since it will not have the installer's.

    One with a default counts if it is in use, or is a secret. Else the service would fall back on the default unseen.
    """

    def __init__(self, home: Path, given: Mapping[str, str]) -> None:
        super().__init__(HOME=str(home))
        self._given = {name: value for name, value in given.items() if value and name not in PROVIDED}

    def __contains__(self, name: object) -> bool:
        self.data.setdefault(str(name), self._given.get(str(name), UNSET))
        return True

    def get(self, name: str, default: Any = None) -> Any:
        if name in self._given or SECRET_NAME.search(name):
            self.data.setdefault(name, self._given.get(name, UNSET))
        return self.data[name] if self.data.get(name, UNSET) != UNSET else default


def _drop_ins(config: Path, warnings: list[str]) -> list[ServerFile]:
    files = []
    for path in config_files(config / "servers.d", *SUFFIXES, *YAML_SUFFIXES):
        try:
            files.append(parse_server_file(read_text(path), path))
        except TreadleError as error:
            warnings.append(f"{error} Then install again, so that the service gets its variables.")
    return files


def _variables_in(file: ServerFile, environ: _NotingEnvironment) -> set[str]:
    """An optional variable counts if it is in use, or is a secret, as in the config's own files."""
    text = json.dumps(file.servers, default=str)
    is_required = [(match["name"] or "", match["default"] is None) for match in VARIABLE.finditer(text)]
    is_required += [(input_variable(match[2]), match[2] not in file.inputs) for match in INPUT.finditer(text)]
    is_required += [(name, False) for entry in file.servers.values() for name in _named_without_braces(entry)]
    return {name for name, required in is_required if name.isupper() and (required or environ.get(name))}


def _named_without_braces(entry: Any) -> Iterator[str]:
    """Other hosts have keys that take variables' names, and write `$NAME` for a whole value."""
    for key, value in entry.items() if isinstance(entry, dict) else ():
        match plain_key(str(key)), value:
            case "bearertokenenvvar", str(name):
                yield name
            case "envvars", list(names):
                yield from map(str, names)
            case "envhttpheaders", dict(headers):
                yield from map(str, headers.values())
            case "env" | "headers", dict(values):
                yield from (whole[2] for text in values.values() if (whole := WHOLE_VALUE.fullmatch(str(text))))


def _add_writable(needs: Needs, agent: Agent, file: Path, config: Path, home: Path) -> None:
    for folder in filter(None, (agent.workspace, *agent.workspaces, *agent.sandbox.write)):
        if UNSET in folder:
            needs.warnings.append(f"{file} names a folder by a variable. Store its credential, and install again.")
        else:
            needs.writable.add((config / re.sub("^~(?=/|$)", lambda _: str(home), folder)).resolve())


def _key_variables(base: Json, agent: Agent, table: Json) -> set[str]:
    """Those that hold the keys for the agent's model, its fallbacks and its judge."""
    judge = verify.get("model") if isinstance(verify := table.get("verify"), dict) else None
    providers = (str(model).partition(":")[0] for model in (agent.model, *agent.fallback, judge))
    return {variable for provider in providers for variable in _key_variable(base, provider)}


def _key_variable(base: Json, provider: str) -> set[str]:
    """The variable that the provider's key must come from, if there is one."""
    providers = base.get("providers")
    found = providers.get(provider) if isinstance(providers, dict) else None
    table = found if isinstance(found, dict) else {}
    built_in = built_in_for(provider, table)
    return set(built_in.key_variables[:1]) if built_in and "api_key" not in table else set()


def _only(table: Json, *keys: str) -> Json:
    return {key: table[key] for key in keys if key in table}
