"""A skill's front matter. It is meant to be YAML, and often is not quite, as when a description has a colon."""

from __future__ import annotations

import re
from contextlib import suppress

MAX_CHARACTERS = 20_000
# A title or a comment may come first. Word processors make a dash of the three hyphens.
BLOCK = re.compile(
    r"(?ms)\s*(?:(?:<!--.*?-->|#[^\n]*\n)\s*){0,2}(?:-{3,}|—)[ \t]*\n(.*?)^[ \t]*(?:-{3,}|—|\.\.\.)[ \t]*$"
)
FIELD = re.compile(r"(?m)^[\"']?([A-Za-z][\w-]*)[\"']?[ \t]*:(?!//)")
BLOCK_MARK = re.compile(r"\A[|>][+-]?\d?\s")


def front_matter(text: str) -> dict[str, str]:
    """The fields that hold text, by names in lower case with hyphens. Empty if there is no front matter."""
    if not (match := BLOCK.match(text[:MAX_CHARACTERS].replace("\u00a0", " "))):
        return {}
    fields = _one_by_one(match[1]) | _as_yaml(match[1])
    return {name.lower().replace("_", "-"): value.encode(errors="replace").decode() for name, value in fields.items()}


def _as_yaml(block: str) -> dict[str, str]:
    import yaml

    with suppress(yaml.YAMLError, RecursionError, ValueError):
        if isinstance(fields := yaml.load(block, yaml.BaseLoader), dict):
            return {name: value for name, value in fields.items() if isinstance(value, str)}
    return {}


def _one_by_one(block: str) -> dict[str, str]:
    """Each as YAML if it is, and otherwise as it is written, so that one bad field spoils no other."""
    _, *pieces = FIELD.split(block)
    written = dict(zip(pieces[::2], pieces[1::2], strict=True))
    return {name: _as_yaml(f"{name}: {value}").get(name, _as_written(value)) for name, value in written.items()}


def _as_written(value: str) -> str:
    text = BLOCK_MARK.sub("", value.strip()).strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
