"""Tools as a stricter provider wants them. Gates, journals and servers only ever see the real names."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import Any

from treadle.config.known_providers import Provider
from treadle.core.model import Prefix
from treadle.core.values import Json, ToolSpec

LONGEST_NAME = 64
_NOTES = ("description", "title")  # all that may stand beside anyOf


@dataclass(frozen=True, slots=True)
class Translation:
    prefix: Prefix  # as it is sent
    real_names: dict[str, str]  # by the name sent, where the two differ


def translate(prefix: Prefix, providers: tuple[Provider, ...]) -> Translation:
    """The prefix in a form that all these providers accept. It depends on nothing else, so it is the same each time."""
    tools, real_names = list(prefix.tools), {}
    taken = {tool.name for tool in tools}
    if any(provider.type_inside_any_of for provider in providers):
        tools = [tool.model_copy(update={"parameters": _type_inside_any_of(tool.parameters)}) for tool in tools]
    if any(provider.tool_names_start_with_letter for provider in providers):
        for position, tool in enumerate(tools):
            if not tool.name[0].isalpha():
                name = _lettered(tool.name, taken)
                tools[position], real_names[name] = tool.model_copy(update={"name": name}), tool.name
    return Translation(prefix if tuple(tools) == prefix.tools else replace(prefix, tools=tuple(tools)), real_names)


def without_patterns(prefix: Prefix) -> Prefix:
    """llama.cpp refuses a pattern that has no anchors. Only the loop's tools have any, which it checks itself."""
    return replace(prefix, tools=tuple(map(_without_patterns, prefix.tools)))


def _without_patterns(tool: ToolSpec) -> ToolSpec:
    if tool.server or "properties" not in tool.parameters:
        return tool
    properties = {
        name: {key: value for key, value in schema.items() if key != "pattern"}
        for name, schema in tool.parameters["properties"].items()
    }
    return tool.model_copy(update={"parameters": tool.parameters | {"properties": properties}})


def _lettered(name: str, taken: set[str]) -> str:
    plain = f"t{name}"
    if len(plain) <= LONGEST_NAME and plain not in taken:
        return plain
    return f"{plain[: LONGEST_NAME - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _type_inside_any_of(schema: Any) -> Any:
    """The schema with what stood beside each anyOf moved into its branches."""
    if not isinstance(schema, dict):
        return schema
    if isinstance(schema.get("anyOf"), list):
        return _distributed(schema)
    nested = {key: _type_inside_any_of(schema[key]) for key in ("items", "additionalProperties") if key in schema}
    if isinstance(properties := schema.get("properties"), dict):
        nested["properties"] = {name: _type_inside_any_of(value) for name, value in properties.items()}
    return schema | nested


def _distributed(schema: Json) -> Json:
    notes = {key: schema[key] for key in _NOTES if key in schema}
    shared = {key: value for key, value in schema.items() if key not in (*_NOTES, "anyOf", "default")}
    branches = [_branch(shared, branch) for branch in schema["anyOf"] if isinstance(branch, dict)]
    return notes | {"anyOf": [_type_inside_any_of(branch) for branch in branches]}


def _branch(shared: Json, own: Json) -> Json:
    """Where the two disagree the branch wins, which can only loosen the schema."""
    branch = shared | own
    if "properties" in shared and "properties" in own:
        branch["properties"] = shared["properties"] | own["properties"]
    if "required" in shared and "required" in own:
        branch["required"] = list(dict.fromkeys([*shared["required"], *own["required"]]))
    return branch
