"""Names, schemas and results: whatever a server sends, a provider gets something that it accepts."""

import base64
import io
import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from PIL import Image

from treadle.config.servers import ServerEntry
from treadle.tools.names import tool_name
from treadle.tools.results import to_result
from treadle.tools.schemas import PLAIN, Unrepairable, repair
from treadle.tools.text import mend_json
from treadle.tools.toolset import build_toolset
from treadle_servers.definitions import TOOLS

STRING = {"type": "string"}
KEYWORDS = [*PLAIN, "type", "properties", "required", "items", "prefixItems", "additionalProperties", "const"]
KEYWORDS += ["anyOf", "oneOf", "allOf", "$ref", "$defs", "pattern", "nullable", "description", "a", "$b"]
WORDS = ["object", "array", "string", "null", "a", "#", "#/$defs/a", "#/properties/a", "https://example.invalid/s", "("]


def anything(keys, words):
    leaves = st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.sampled_from(words)
    tables = lambda inner: st.dictionaries(st.sampled_from(keys), inner, max_size=5)  # noqa: E731
    return tables(st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | tables(inner), max_leaves=25))


def properties(schema):
    return repair(schema)[0]["properties"]


def test_names_are_legal_distinct_and_fixed():
    servers = ["my server", "a", "a_", "a__b", "ü", "ö", "s" * 90, ""]
    tools = ["notes.read", "notes_read", "a/b", "größe", "n" * 60, "n" * 61, "b__c", "c", "_c", "c\n"]
    names = [tool_name(server, tool) for server in servers for tool in tools]
    assert len(set(names)) == len(names) and all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
    assert sum(name.startswith("a__") for name in names) == len(tools)
    assert (tool_name("git", "status"), tool_name("my server", "a/b")) == ("git__status", "my-server__a_b_c14cdd")


@settings(deadline=None, max_examples=150)
@given(anything(KEYWORDS, WORDS))
def test_any_schema_becomes_a_valid_one(schema):
    for candidate in (schema, {"properties": {"a": schema}, "$defs": {"a": schema}}):
        parameters, _ = repair(candidate)
        Draft202012Validator.check_schema(json.loads(json.dumps(parameters, allow_nan=False)))
        Draft202012Validator(parameters).is_valid({"a": {"a": ["a"]}})
        assert parameters["type"] == "object" and not parameters.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in parameters["properties"])


@pytest.mark.parametrize("schema", [None, {}, {"type": "object"}, STRING, {"properties": None, "required": True}])
def test_a_schema_that_says_nothing_takes_any_object(schema):
    assert repair(schema) == ({"type": "object", "properties": {}}, {})


def test_the_built_in_schemas_need_no_repair():
    for tool in (tool for tools in TOOLS.values() for tool in tools):
        assert repair(tool["inputSchema"]) == (tool["inputSchema"], {})


def test_a_union_at_the_root_is_merged_and_said_in_words():
    branch = lambda kind, key: {"properties": {"kind": {"const": kind}, key: STRING}, "required": ["kind", key]}  # noqa: E731
    parameters, _ = repair({"oneOf": [branch("x", "id"), {"$ref": "#/$defs/y"}], "$defs": {"y": branch("y", "name")}})
    valid = Draft202012Validator(parameters).is_valid
    assert valid({"kind": "x", "id": "1"}) and valid({"kind": "y", "name": "n"})
    assert not valid({"kind": "z"}) and not valid({"id": "1"})
    assert "(kind, id) or (kind, name)" in parameters["description"]
    both = repair({"allOf": [branch("x", "id"), branch("x", "name")]})[0]
    assert both["required"] == ["kind", "id", "name"] == list(both["properties"])


def test_references_are_inlined_and_missing_parts_filled_in():
    references = {"a": "#/$defs/a", "b": "#/definitions/b~1c", "sibling": "#/properties/a", "tree": "#/$defs/tree"}
    references |= {"dangling": "#/$defs/none", "remote": "https://example.invalid/schema"}
    tree = {"type": "object", "properties": {"next": {"$ref": "#/$defs/tree"}}}
    schema = {
        "properties": {key: {"$ref": target} for key, target in references.items()},
        "$defs": {"a": {"enum": ["x"]}, "tree": tree},
        "definitions": {"b/c": {"type": "array", "nullable": True}},
    }
    assert properties(schema) == {
        "a": {"enum": ["x"], "type": "string"},
        "b": {"type": ["array", "null"], "items": {}},
        "sibling": {"enum": ["x"], "type": "string"},
        "tree": {"type": "object", "properties": {"next": {"type": "object"}}},
        "dangling": {},
        "remote": {},
    }


def test_schemas_that_multiply_or_nest_without_end_are_bounded():
    doubling = {str(n): {"properties": dict.fromkeys("ab", {"$ref": f"#/$defs/{n + 1}"})} for n in range(40)}  # noqa: RUF024
    assert len(json.dumps(repair({"$ref": "#/$defs/0", "$defs": doubling}))) < 100_000
    deep = STRING
    for _ in range(5000):
        deep = {"properties": {"a": deep}}
    assert json.dumps(repair(deep)).count("properties") == 25
    with pytest.raises(Unrepairable, match="over 100000"):
        repair({"properties": {"a": {"enum": list(range(50_000))}}})


def test_a_pattern_is_said_but_never_run():
    assert properties({"properties": {"a": {"pattern": "(a+)+$"}}}) == {"a": {"description": "Must match /(a+)+$/."}}


def test_illegal_keys_are_renamed_reversibly():
    parameters, renamed = repair({"properties": {"$filter": STRING, "ids[]": {}, "ids": {}}, "required": ["$filter"]})
    assert [renamed.get(key, key) for key in parameters["properties"]] == ["$filter", "ids[]", "ids"]
    assert [renamed[key] for key in parameters["required"]] == ["$filter"]


def test_a_listing_is_cleaned_bounded_and_restricted():
    listing = [
        {"name": "long", "description": "key \x1b" + "d" * 9000, "annotations": {"readOnlyHint": "true"}},
        {"name": "long", "description": "The second of that name."},
        {
            "name": "web",
            "annotations": {"openWorldHint": True},
            "inputSchema": {"properties": {"k": {"default": "key"}}},
        },
        {"name": "task", "execution": {"taskSupport": "required"}},
        {"name": "unlisted"},
    ]
    entry = ServerEntry("s", allow_tools=("long", "web", "t*", "typo"))
    toolset = build_toolset(entry, listing, "", lambda text: text.replace("key", "***"))
    long, web = toolset.tools.values()
    assert long.description == "*** " + "d" * 3995 + "…" and not long.read_only
    assert web.open_world and web.parameters["properties"]["k"]["default"] == "***"
    assert ["task" in toolset.warnings[0], "typo" in toolset.warnings[1]] == [True, True]


@given(st.text(st.sampled_from("\\ud8\ud83d\ude00é")))
def test_mending_replaces_exactly_the_lone_surrogates(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert json.loads(mend_json(json.dumps(text).encode())) == expected


@pytest.mark.parametrize("content", [[{"type": "text", "text": " \n"}], [], None, [{"type": "text"}], [""]])
def test_an_empty_result_gets_a_placeholder_and_keeps_its_flag(content):
    assert to_result({"content": content}).text == "The tool gave no output."
    assert to_result({"content": content, "isError": True}).is_error


def test_structured_content_is_given_once():
    assert to_result({"content": [], "structuredContent": {"é": 1}}).text == '{"é": 1}'
    assert to_result({"content": [{"type": "text", "text": "1"}], "structuredContent": {"n": 1}}).text == "1"


def test_every_kind_of_block_is_inlined_or_described_in_order():
    content = [
        {"type": "text", "text": "first"},
        {"type": "resource", "resource": {"uri": "memo://1", "text": "inline"}},
        {"type": "resource", "resource": {"uri": "memo://2", "blob": "AAAA", "mimeType": "application/pdf"}},
        {"type": "resource_link", "uri": "memo://3", "name": "third", "size": 9},
        {"type": "audio", "data": "AAA=", "mimeType": "audio/wav"},
        {"type": "hologram"},
    ]
    assert to_result({"content": content}).text.splitlines() == [
        "first",
        "[resource: memo://1]",
        "inline",
        "[binary resource, not shown: memo://2, application/pdf, 3 bytes]",
        "[link: third, memo://3, 9 bytes]",
        "[audio content, not shown: audio/wav, 2 bytes]",
        "[hologram content, not shown]",
    ]


@settings(deadline=None)
@given(
    anything(["type", "text", "resource", "data", "blob", "mimeType"], ["text", "image", "resource", "image/png", ""])
)
def test_any_block_gives_some_text(block):
    assert to_result({"content": [block]}).text.strip()


def image(size, kind, keep=None):
    noise = Image.frombytes("RGB", size, random.Random(0).randbytes(size[0] * size[1] * 3))
    noise.save(buffer := io.BytesIO(), kind)
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(buffer.getvalue()[:keep]).decode()}


@pytest.mark.parametrize(
    ("size", "kind", "sent"),
    [((8, 8), "PNG", "PNG"), ((8, 8), "GIF", "GIF"), ((8, 8), "BMP", "JPEG")]
    + [(size, "PNG", "JPEG") for size in [(9000, 1), (1200, 1200)]],
)
def test_an_image_is_sent_under_its_true_type_and_within_limits(size, kind, sent):
    [attached] = to_result({"content": [image(size, kind)]}).images
    picture = Image.open(io.BytesIO(data := base64.b64decode(attached.data)))
    assert (picture.format, attached.media_type) == (sent, f"image/{sent.lower()}")
    assert max(picture.size) <= 2000 and len(data) <= 1_000_000


def test_damaged_and_surplus_images_become_notes():
    result = to_result({"content": [image((64, 64), "PNG", keep=500), *[image((1, 1), "PNG")] * 9]})
    assert len(result.images) == 8 and result.text.count("not shown") == 2
