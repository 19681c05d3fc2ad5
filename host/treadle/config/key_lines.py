"""On which line of a TOML file a key is set. The parser keeps no positions, so it is asked in another way."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from treadle.config.files import read_text
from treadle.errors import TreadleError

MAX_PARSED_CHARACTERS = 1_000_000  # over all tries

Keys = Sequence[int | str]  # the way to a value, through tables and arrays


def place_of(path: Path, keys: Keys) -> str:
    """Such as "agents.d/a.toml, line 3". Only the path, if the file does not set the key."""
    with suppress(TreadleError, ValueError, RecursionError):
        if line := _line_of(read_text(path), keys):
            return f"{path}, line {line}"
    return str(path)


def _line_of(text: str, keys: Keys) -> int | None:
    """The key's name is misspelt in one place after another, until the file no longer sets it."""
    keys = _as_far_as_set(tomllib.loads(text), keys)
    if not keys:
        return None
    mentions = re.finditer(rf"(?<![\w-]){re.escape(str(keys[-1]))}(?![\w-])", text)
    for mention in islice(mentions, MAX_PARSED_CHARACTERS // len(text)):
        with suppress(ValueError):
            if _as_far_as_set(tomllib.loads(f"{text[: mention.end()]}_{text[mention.end() :]}"), keys) != keys:
                return text.count("\n", 0, mention.start()) + 1
    return None


def _as_far_as_set(value: Any, keys: Keys) -> Keys:
    """The keys up to the last name among them that the document has."""
    length = 0
    with suppress(LookupError, TypeError):
        for depth, key in enumerate(keys, 1):
            value = value[key]
            length = depth if isinstance(key, str) else length
    return keys[:length]
