"""The triggers.d folder."""

from __future__ import annotations

from collections.abc import Container, Mapping
from pathlib import Path

from treadle.config.files import config_files, read_toml
from treadle.config.parsing import expanded, parse
from treadle.core.budget import Dollars
from treadle.core.values import Setting
from treadle.errors import TreadleError


class Trigger(Setting):
    prompt: str
    agent: str = "default"
    daily_usd: Dollars | None = None


class TriggerFiles:
    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self.folder, self._environ = folder, environ

    def load(self, agents: Container[str], secrets: set[str]) -> tuple[dict[str, Trigger], list[str]]:
        triggers, problems = {}, []
        for path in config_files(self.folder, ".toml"):
            try:
                triggers[path.stem] = parse(Trigger, expanded(read_toml(path), path, self._environ, secrets), path)
            except TreadleError as error:
                problems.append(str(error))
        return triggers, problems
