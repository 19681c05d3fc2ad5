"""docs/config-keys.md, from the config classes. A key's description is the string under its field."""

import ast
import inspect
import json
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, get_args

from page import Undescribed, page_of, table
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from treadle.config.settings import Agent, Settings
from treadle.config.triggers import KINDS, Trigger

Model = type[BaseModel]
Schema = dict[str, Any]

INTRODUCTION = """\
# Config keys

Every key of `treadle.toml`, of an agent and of a trigger. [Configuration](config.md) says where the files go, and how
they combine and reload. The files of `servers.d` are in [other hosts' formats](mcp-servers.md#files)."""
TYPE_NAMES = {"string": "text", "boolean": "`true` or `false`", "integer": "integer", "number": "number"}
BOUNDS = {"minimum": "from {}", "exclusiveMinimum": "over {}", "maximum": "up to {}"}


def page() -> str:
    return page_of(
        INTRODUCTION,
        "## Agent keys",
        "These go in `agents.d/NAME.toml`, or in `treadle.toml` for every agent.",
        *_keys(Agent, Agent.model_fields),
        "## Daemon keys",
        "These go only in `treadle.toml`.",
        *_keys(Settings, _added_by(Settings, Agent)),
        "## Trigger keys",
        "These go in `triggers.d/NAME.toml`. Every kind has the first table's. See [triggers](triggers.md).",
        *_keys(Trigger, Trigger.model_fields),
        *(
            block
            for kind, model in KINDS.items()
            for block in (f'### `kind = "{kind}"`', *_keys(model, _added_by(model, Trigger)))
        ),
    )


def _added_by(model: Model, base: Model) -> list[str]:
    return [name for name in model.model_fields if name not in base.model_fields]


def _keys(model: Model, names: Iterable[str], prefix: str = "") -> Iterator[str]:
    """A table of the plain keys, and then a section for each key that is itself a table."""
    schemas = model.model_json_schema()["properties"]
    rows, sections = [], []
    for name in names:
        field, description = model.model_fields[name], _description(model, name)
        key = field.alias or name
        if inner := next(_models_in(field.annotation), None):
            sections += _section(inner, prefix + key, schemas[key].get("type"), description)
        else:
            rows.append((f"`{key}`", _type(schemas[key]), _default(field), description))
    yield table(("Key", "Type", "Default", "Meaning"), rows)
    yield from sections


def _section(model: Model, path: str, container: str | None, description: str) -> Iterator[str]:
    """`container` is "array" for a list of such tables, and "object" for those that the user names."""
    path += ".NAME" if container == "object" else ""
    yield f"### `[[{path}]]`" if container == "array" else f"### `[{path}]`"
    yield description
    yield from _keys(model, model.model_fields, f"{path}.")


def _models_in(annotation: object) -> Iterator[Model]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)


def _description(model: Model, name: str) -> str:
    owner = next(each for each in model.__mro__ if name in inspect.get_annotations(each))
    if text := _strings_under_fields(owner).get(name):
        return " ".join(text.split())
    raise Undescribed(f"The key {name} has no description. Put a string under its field, in {owner.__name__}.")


@cache
def _strings_under_fields(owner: type) -> dict[str, str]:
    definition = ast.parse(inspect.getsource(owner)).body[0]
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = text
    return found


def _type(schema: Schema) -> str:
    match schema:
        case {"anyOf": choices}:
            return ", or ".join(_type(choice) for choice in choices if choice.get("type") != "null")
        case {"enum": values}:
            return ", ".join(f"`{json.dumps(value)}`" for value in values)
        case {"type": "array", "items": items}:
            return f"list of {_type(items)}"
        case {"type": "object"}:
            return "table"
        case {"type": name}:
            return " ".join([TYPE_NAMES[name], *_bounds(schema)])
    return "any"


def _bounds(schema: Schema) -> Iterator[str]:
    for keyword, wording in BOUNDS.items():
        if keyword in schema:
            yield wording.format(f"{schema[keyword]:,}")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if default in (None, (), {}):
        return ""
    return f"`{default:_}`" if type(default) is int and default >= 10_000 else f"`{json.dumps(default)}`"
