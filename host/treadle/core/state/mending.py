"""A call as it will be judged and run. A slip of type that can mean only one thing is mended, and costs no step.

Only a value that its schema would refuse is touched, so a well-formed call stays exactly as the model wrote it.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from treadle.core.own_tools import real_call
from treadle.core.state.task_state import State
from treadle.core.values import SCALAR_TYPES, Call, Json

JSON_TYPES = SCALAR_TYPES | {type(None): "null", list: "array", dict: "object"}
# Without leading zeros, and with no more digits than every server's numbers can hold.
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.(?!000$)[0-9]{1,15})?")  # "1.000" may be a thousand.
WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0")


def call_to_run(state: State, as_written: Call) -> Call:
    """The real call behind a `call_tool`, mended. Gates, hooks, approvers and the tool all see this one."""
    if state.first_revision:
        return real_call(as_written)
    unwrapped = real_call(call := _mended_call(state, as_written))
    return call if unwrapped is call else _mended_call(state, unwrapped)


def _mended_call(state: State, call: Call) -> Call:
    tool = state.tools.get(call.name)
    if tool is None or not any(map(_may_be_a_slip, call.arguments.values())):
        return call
    arguments = mended(tool.parameters, call.arguments)
    return call if arguments == call.arguments else call.model_copy(update={"arguments": arguments})


def _may_be_a_slip(value: Any) -> bool:
    """Or may hold one. Most arguments are plain words and numbers, and their schema need not be read."""
    return value is None or isinstance(value, dict | list) or _other_reading(value) is not value


def mended(schema: Any, value: Any) -> Any:
    """The value, as the type that the schema asks for wherever that is beyond doubt."""
    if (meant := _other_reading(value)) is not value and not _takes(schema, value) and _takes(schema, meant):
        value = meant
    if not isinstance(value, dict | list):
        return value
    fitting = [option for option in _options(schema) if _takes(option, value)]
    if len(fitting) != 1:
        return value
    if isinstance(value, dict):
        return _mended_object(fitting[0], value)
    return [mended(fitting[0].get("items"), item) for item in value]


def _mended_object(schema: Json, value: Json) -> Json:
    """A null that is not allowed, for a property that is not required, means that it was left out."""
    properties, others = schema.get("properties", {}), schema.get("additionalProperties")
    return {
        key: mended(properties.get(key, others), item)
        for key, item in value.items()
        if item is not None or key in schema.get("required", ()) or _takes(properties.get(key, others), None)
    }


def _other_reading(value: Any) -> Any:
    """What a text spells in JSON, or else the value itself. A number is never made text: 7 may have been "007"."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if whole := WHOLE_NUMBER.fullmatch(text):  # Many servers refuse 2.0 for an integer.
        text = whole[1]
    if NUMBER.fullmatch(text) or text.startswith(("[", "{")):
        with suppress(ValueError):
            return from_json(text, allow_inf_nan=False)
    return value


def _options(schema: Any) -> list[Json]:
    """The schemas of which a value must meet one."""
    if not isinstance(schema, dict):
        return [] if schema is False else [{}]
    if "type" in schema or "anyOf" not in schema:
        return [schema]
    return [option for branch in schema["anyOf"] for option in _options(branch)]


def _takes(schema: Any, value: Any) -> bool:
    """Whether the schema allows values of this one's type."""
    kinds = {JSON_TYPES.get(type(value))}
    if type(value) is int or (type(value) is float and value.is_integer()):
        kinds = {"integer", "number"}
    allowed = (option.get("type", list(kinds)) for option in _options(schema))
    return any(kinds.intersection([types] if isinstance(types, str) else types) for types in allowed)
