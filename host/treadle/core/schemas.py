"""Checking a value against a JSON Schema, with each schema compiled once."""

from __future__ import annotations

import json
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from pydantic_core import to_json

from treadle.core.clip import one_line
from treadle.core.values import Json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def violations(schema: Json, value: object) -> str:
    """The first few ways in which the value breaks the schema, a line each; empty if there are none."""
    from referencing.exceptions import Unresolvable

    try:
        errors = list(islice(_compile(to_json(schema)).iter_errors(value), 5))  # type: ignore[arg-type]
    except (Unresolvable, RecursionError) as error:
        return f"The schema cannot be applied: {one_line(str(error), 200)}"
    return "\n".join(f"{error.json_path[:100]}: {_shorten(error.message)}" for error in errors)


def schema_fault(schema: Json) -> str | None:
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
