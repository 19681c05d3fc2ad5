"""The shortcut past the schema validator."""

from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.core.verify.schemas import plainly_fits, violations

NAMES = st.sampled_from(["a", "b", "c"])
TYPES = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", ["string", "null"]])
LIMITS = st.sampled_from([{}, {}, {"description": "d"}, {"minimum": 5}, {"enum": ["y"]}, {"maxLength": 0}])
PROPERTY = st.builds(lambda kind, more: {"type": kind} | more, TYPES, LIMITS) | st.booleans()
SCHEMAS = st.fixed_dictionaries(
    {"type": st.just("object"), "properties": st.dictionaries(NAMES, PROPERTY)},
    optional={
        "required": st.lists(NAMES, unique=True),
        "additionalProperties": st.booleans(),
        "maxProperties": st.just(0),
    },
)


@settings(max_examples=1000, deadline=None)
@given(SCHEMAS, st.dictionaries(NAMES, st.sampled_from(["x", 1, 1.5, True, None, []]), max_size=2))
def test_it_passes_nothing_that_the_validator_would_refuse(schema, arguments):
    assert not (plainly_fits(schema, arguments) and violations(schema, arguments))


def test_it_passes_an_ordinary_call():
    properties = {"path": {"type": "string", "description": "Where."}, "limit": {"type": "integer", "minimum": 1}}
    schema = {"type": "object", "properties": properties, "required": ["path"]}

    assert plainly_fits(schema, {"path": "a.txt"})
    assert not any(plainly_fits(schema, each) for each in ({}, {"path": 1}, {"path": "a.txt", "limit": 0}))
