"""YAML as plain JSON values. A word stays the text that was typed: `no`, `1.10` and `007` are not converted."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from treadle.config.files import typography_hint
from treadle.errors import TreadleError

MAX_CHARACTERS = 100_000  # The parser needs about a second for this much.
MAX_VALUES = 100_000  # once aliases are followed
MAX_DEPTH = 64
SCALARS = {"true": True, "false": False, "null": None, "~": None, "": None}
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{0,3}[1-9])?")  # those that are written back as they were


def parse_yaml(text: str, path: Path) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise TreadleError(f"{path} is over the limit of {MAX_CHARACTERS:,} characters for YAML; make it smaller.")
    try:
        return _Values(path).of(yaml.compose(text, yaml.BaseLoader), 0)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Indent with spaces, not tabs." if re.search(r"(?m)^ *\t", text) else typography_hint(text)
        raise TreadleError(f"{path} is not valid YAML: line {line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise TreadleError(f"{path} is not valid YAML: it holds a control character; remove it.") from None
    except RecursionError:
        raise TreadleError(f"{path} is nested too deeply; flatten it.") from None


class _Values:
    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0

    def of(self, node: yaml.Node | None, depth: int) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise TreadleError(f"{self._path} is nested too deeply, or repeats its aliases too often; flatten it.")
        if isinstance(node, yaml.MappingNode):
            return self._table(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.of(item, depth + 1) for item in node.value]
        return _scalar(node) if isinstance(node, yaml.ScalarNode) else None

    def _table(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in table:
                line = key.start_mark.line + 1
                raise TreadleError(f"{self._path}, line {line}: this key is there twice, or is no name; correct it.")
            table[key.value] = self.of(value, depth)
        merged = table.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            table = inherited | table if isinstance(inherited, dict) else table
        return table


def _scalar(node: yaml.ScalarNode) -> Any:
    if node.style:  # quoted, or a block
        return node.value
    if number := NUMBER.fullmatch(node.value):
        return float(node.value) if number[2] else int(node.value)
    return SCALARS.get(node.value.lower(), node.value)
