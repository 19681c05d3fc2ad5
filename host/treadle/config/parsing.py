"""From a TOML table to typed settings: variables expanded, secrets noted, and mistakes told in one line."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from treadle.config.key_lines import place_of
from treadle.config.variables import VARIABLE, expand
from treadle.errors import TreadleError

M = TypeVar("M", bound=BaseModel)

# Prompts, templates and commands keep their `${…}`.
VERBATIM = {
    "system",
    "prompt",
    "rubric",
    "schema",
    "setup",
    "sync",
    "finish",
    "command",
    "when",
    "key",
    "thread",
    "where",
}
SECRET_NAME = re.compile(
    r"secret|token$|passw|api.?key|_key$|authorization|cookie|credential|^postgres$", re.IGNORECASE
)
PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@|\bpassword=([^&\s]+)")  # in a URL or a connection string
OPEN_TABLES = {"headers", "env", "providers", "models"}  # whose keys are the user's own words
NO_CONTROLS = r"^[^\x00-\x1f]*$"
MAX_DEPTH = 64
SHORTEST_SECRET = 8  # Hiding anything shorter would garble ordinary text.


def expanded(table: dict[str, Any], path: Path, environ: Mapping[str, str], secrets: set[str]) -> dict[str, Any]:
    """The table with its variables filled in. Each secret that it holds is added to `secrets`."""

    def walk(value: Any, keys: tuple[str, ...]) -> Any:
        if len(keys) > MAX_DEPTH:
            raise TreadleError(f"{path} is nested more than {MAX_DEPTH} deep; flatten it.")
        if _is_verbatim(keys):
            return value
        if isinstance(value, dict):
            return {key: walk(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item, keys) for item in value]
        return fill_in(value, keys) if isinstance(value, str) else value

    def fill_in(written: str, keys: tuple[str, ...]) -> str:
        try:
            text = expand(written, environ)
        except TreadleError as error:
            raise TreadleError(f"{place_of(path, keys)}: {'.'.join(keys)}: {error}.") from None
        secrets.update(_secrets_in(written, text, keys, environ))
        return text

    result: dict[str, Any] = walk(table, ())
    return result


def _is_verbatim(keys: tuple[str, ...]) -> bool:
    return bool(keys) and keys[-1] in VERBATIM and not OPEN_TABLES.intersection(keys)


def _secrets_in(written: str, text: str, keys: tuple[str, ...], environ: Mapping[str, str]) -> Iterator[str]:
    named = bool(SECRET_NAME.search(keys[-1])) or keys == ("notify", "url")
    if named:
        yield re.sub(r"^(?:bearer|basic|token) +", "", text.strip(), flags=re.IGNORECASE)
    if password := PASSWORD.search(text):
        yield password[1] or password[2]
    for match in VARIABLE.finditer(written):
        if match["name"] and (named or "headers" in keys or SECRET_NAME.search(match["name"])):
            yield environ.get(match["name"], "")


def is_web_address(url: str) -> bool:
    """Whether it is an http or https URL with a host, and with a port that can be connected to."""
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # Its message would quote the URL, which may be a secret.
        return False


def parse(model: type[M], table: dict[str, Any], where: Path | str) -> M:
    """The table as a `model`. Raises TreadleError with its first mistake, an unknown key before any other."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        errors = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        place = place_of(where, errors[0]["loc"]) if isinstance(where, Path) else where
        raise TreadleError(f"{place}: {explain(model, errors[0])}") from None


def explain(model: type[BaseModel], fault: ErrorDetails) -> str:
    """One of pydantic's errors, in the words of someone who writes TOML."""
    place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    if fault["type"] == "extra_forbidden":
        known = _keys_at(model, fault["loc"][:-1])
        key = str(fault["loc"][-1])
        if near := difflib.get_close_matches(key.lower(), known, n=1):
            return f"unknown key {place}. Did you mean {near[0]}?"
        if key in model.model_fields:
            return f"unknown key {place}. If you mean the top-level {key}, move it above the first [table]."
        return f"unknown key {place}. The keys there are: {', '.join(known)}."
    plain = {"tuple_type": 'should be a list, such as ["a", "b"]', "model_type": "should be a table"}
    if fault.get("ctx", {}).get("pattern") == NO_CONTROLS:
        return f"{place}: should hold no control character."
    message = plain.get(fault["type"]) or fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{place}: {message.rstrip('.')}.".removeprefix(": ")


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        if field := model.model_fields.get(str(part)):
            model = next(_models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)
