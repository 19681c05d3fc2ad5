"""Other tests lean on the scripted API's strictness, so each of its rules is shown to bite."""

import json

import pytest

from support.model_api_rules import BadRequest, parse

MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}
CALL = {"type": "tool_use", "id": "a", "name": "t", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
CHAT_CALL = {"id": "a", "type": "function", "function": {"name": "t", "arguments": "{}"}}


def turns(*contents):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)]}


def tool(name="t", **schema):
    return {"name": name, "input_schema": {"type": "object"} | schema}


@pytest.mark.parametrize(
    ("route", "body", "complaint"),
    [
        ("messages", turns(" "), "blank"),
        ("messages", turns("\ud83d"), "surrogate"),
        ("messages", turns("a", "b"), "last must be from the user"),
        ("messages", turns([RESULT]), "answers no open call"),
        ("messages", turns("a", [CALL], [MARKED, RESULT]), "straight after"),
        ("messages", turns("a", [CALL], [RESULT], [CALL], [RESULT]), "used twice"),
        ("messages", turns("a", [CALL | {"id": "a.b"}], [RESULT]), "not a legal call id"),
        ("messages", turns([MARKED] * 5), "at most 4"),
        ("messages", turns([{"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}]), "not image"),
        ("messages", {"tools": [tool("a.b")]}, "not a legal name"),
        ("messages", {"tools": [tool(), tool()]}, "taken"),
        ("messages", {"tools": [tool(oneOf=[])]}, "top level"),
        ("messages", {"tools": [tool(properties={"ids[]": {}})]}, "illegal property"),
        ("messages", {"max_tokens": 0}, "out of range"),
        ("messages", {"temperature": float("nan")}, "not JSON"),
        ("chat/completions", turns("a", None, "b"), "content or tool_calls"),
        ("chat/completions", {"messages": [{"role": "assistant", "tool_calls": [CHAT_CALL]}]}, "straight after"),
        ("chat/completions", {"messages": [{"role": "tool", "tool_call_id": "a", "content": "b"}]}, "no open call"),
    ],
)
def test_it_refuses_what_a_real_provider_would(route, body, complaint):
    raw = json.dumps({"model": "m", "max_tokens": 9, "stream": True} | turns("Hello.") | body)
    with pytest.raises(BadRequest, match=complaint):
        parse(f"/v1/{route}", raw, len)
