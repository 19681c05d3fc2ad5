"""Checking a value against a JSON Schema, and telling a check that is sure to be quick from one that may never end."""

from __future__ import annotations

import json
import math
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from pydantic_core import from_json, to_json

from treadle.core.clip import one_line
from treadle.core.values import SCALAR_TYPES, Json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

QUICK_STEPS = 500  # A step is one part of a schema applied to one part of a value: some tens of microseconds.
CHARACTERS_A_STEP = 5000  # of a string, which an error message repeats
UNIQUE_STEPS = 20  # for comparing an item with each of the others
NOT_BLANK = "\\S"  # the one pattern that our own tools have
# Each looks once at one value. Not among them: patterns, which can backtrack, and references, which can multiply.
PLAIN_KEYWORDS = {
    *("type", "enum", "const", "required", "format", "default", "description", "title", "examples", "$schema"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("properties", "additionalProperties", "items", "anyOf"),
}
_ONLY_A_TYPE = {"type", "description", "title", "default"}
_ONLY_PROPERTIES = {*_ONLY_A_TYPE, "properties", "required", "additionalProperties"}


def plainly_fits(schema: Json, arguments: Json) -> bool:
    """Whether each argument is a scalar of its property's type, and the schema asks no more. False settles nothing."""
    if schema.get("type") != "object" or not schema.keys() <= _ONLY_PROPERTIES:
        return False
    for name, value in arguments.items():
        wanted = schema.get("properties", {}).get(name)
        if not isinstance(wanted, dict) or not wanted.keys() <= _ONLY_A_TYPE:
            return False
        if type(value) not in SCALAR_TYPES or wanted.get("type") != SCALAR_TYPES[type(value)]:
            return False
    return arguments.keys() >= set(schema.get("required", ()))


def is_quick(schema: Json, value: object) -> bool:
    """Whether `violations` may run on the event loop. It depends on nothing else, so a replay decides the same."""
    parts_left, pending = QUICK_STEPS / _steps_of(to_json(schema)), [value]
    while pending and len(pending) <= parts_left:
        part = pending.pop()
        parts_left -= 1 + (len(part) / CHARACTERS_A_STEP if isinstance(part, str) else 0)
        if isinstance(part, dict | list):
            pending += [*part, *part.values()] if isinstance(part, dict) else part
    return not pending and parts_left >= 0


@lru_cache(maxsize=1024)
def _steps_of(schema_json: bytes) -> float:
    return _steps(json.loads(schema_json))


def _steps(schema: object) -> float:
    """The most that the schema can spend on one part of a value."""
    if isinstance(schema, bool):
        return 1
    if not isinstance(schema, dict) or not _is_plain(schema):
        return math.inf
    properties = schema.get("properties", {})
    listed = len(properties) / 50 + len(repr([schema.get(key) for key in ("enum", "const", "required")])) / 200
    inner = [*properties.values(), *(schema[key] for key in ("items", "additionalProperties") if key in schema)]
    unique = UNIQUE_STEPS * bool(schema.get("uniqueItems"))
    return 1 + listed + unique + sum(map(_steps, schema.get("anyOf", ()))) + max(map(_steps, inner), default=0)


def _is_plain(schema: Json) -> bool:
    return schema.keys() - {"pattern"} <= PLAIN_KEYWORDS and schema.get("pattern", NOT_BLANK) == NOT_BLANK


def violations(schema: Json, value: object) -> str:
    """The first few ways in which the value breaks the schema, a line each; empty if there are none."""
    from referencing.exceptions import Unresolvable

    try:
        errors = list(islice(_compile(to_json(schema)).iter_errors(value), 5))  # type: ignore[arg-type]
    except (Unresolvable, RecursionError) as error:
        return f"The schema cannot be applied: {one_line(str(error), 200)}"
    return "\n".join(f"{error.json_path[:100]}: {_shorten(error.message)}" for error in errors)


def answer_violations(schema: Json, answer: str) -> str:
    """Like `violations`, for a text that should be JSON."""
    try:
        return violations(schema, from_json(answer, allow_inf_nan=False))
    except ValueError as error:
        return f"The answer must be JSON and nothing else: {error}"


def schema_fault(schema: Json) -> str | None:
    """Why the schema itself is not valid, or None."""
    from jsonschema import SchemaError
    from jsonschema.validators import Draft202012Validator, validator_for

    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return _shorten(error.message)
    return None


def _shorten(message: str) -> str:
    return message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"


@lru_cache(maxsize=1024)
def _compile(schema_json: bytes) -> Validator:
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    schema = json.loads(schema_json)
    # An empty registry, because the default one fetches remote references.
    validator: Validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    return validator
