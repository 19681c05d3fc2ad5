"""Characters that cannot be seen, in a command or a pattern. A deny rule that has one silently never matches."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from treadle.config.files import config_files, parse_toml, read_text
from treadle.config.key_lines import place_of
from treadle.errors import TreadleError

INVISIBLE = re.compile("[\u00a0\u00ad\u2007\u200b\u202f\u2060\ufeff]")  # as a web page or a word processor leaves
# In words for a model or a person they do no harm, and in a condition Jinja takes them for spaces.
PROSE_KEYS = {"system", "prompt", "rubric", "schema", "description", "reason", "when"}


def invisible_in(text: str) -> str | None:
    """Words for the first such character."""
    found = INVISIBLE.search(text)
    return found and f"an invisible {unicodedata.name(found[0]).lower()}; if that is not meant, type the value again"


def invisible_characters(config: Path) -> Iterator[str]:
    """A file that does not load is reported elsewhere."""
    paths = [config / "treadle.toml"]
    for folder in ("agents.d", "triggers.d"):
        with suppress(TreadleError):
            paths += config_files(config / folder, ".toml")
    for path in paths:
        with suppress(TreadleError, RecursionError):
            if INVISIBLE.search(text := read_text(path)):
                yield from _in_value(parse_toml(text, path), (), path)


def _in_value(value: Any, keys: tuple[str | int, ...], path: Path) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in PROSE_KEYS:
                yield from _in_value(item, (*keys, key), path)
    elif isinstance(value, str) and (what := invisible_in(value)):
        yield f"{place_of(path, keys)}: {'.'.join(key for key in keys if isinstance(key, str))} holds {what}."
