"""Slips of type in a call's arguments."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model_api import say, use, use_all
from treadle.core.state.mending import mended
from treadle.core.verify.schemas import violations
from treadle.runtime import effective_config

SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": "string"},
        "count": {"type": "integer"},
        "ratio": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "either": {"type": ["string", "integer"]},
        "force": {"type": "boolean"},
        "rows": {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "integer"}}}},
    },
}
VALUES = st.sampled_from([None, 2, 2.0, 2.5, True, "2", "true", "[]", "x", [], [{"n": 1}], [{"n": "1"}]])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"count": "2", "ratio": " -0.5", "force": "False"}, {"count": 2, "ratio": -0.5, "force": False}),
        ({"count": "2.0", "ratio": "2.50"}, {"count": 2, "ratio": 2.5}),
        ({"count": None, "ratio": None}, {"ratio": None}),
        ({"rows": '[{"n": "1"}, {"n": null}]'}, {"rows": [{"n": 1}, {}]}),
    ],
)
def test_what_can_mean_one_thing_is_mended(written, meant):
    assert repr(mended(SCHEMA, written)) == repr(meant)


@pytest.mark.parametrize(
    "written",
    [
        *({"count": text} for text in ("2.5", "007", "1,000", "1.000", "1e3", "٢", "", "9" * 20, True)),
        *({"id": value} for value in (None, 7, 1.10, True)),
        *({"force": value} for value in ("yes", 1, "1")),
        *({"rows": value} for value in ("a, b", "[1", '{"n": 1}', "[NaN]", "[" * 9999)),
        {"either": "2", "unlisted": None},
    ],
    ids=lambda written: str(written)[:30],
)
def test_what_is_in_doubt_is_left(written):
    assert repr(mended(SCHEMA, written)) == repr(written)


@settings(deadline=None)
@given(st.fixed_dictionaries({"id": st.just("a")}, optional=dict.fromkeys(list(SCHEMA["properties"])[1:], VALUES)))
def test_a_well_formed_call_is_never_changed(arguments):
    assert violations(SCHEMA, arguments) or repr(mended(SCHEMA, arguments)) == repr(arguments)


async def test_a_mended_call_costs_no_step_and_is_the_one_that_gates_and_approvers_see(world):
    world.configure('[[gates.rules]]\ntool = "stub__effect"\nverdict = "deny"\nwhere.seconds.equals = 7')
    world.stub()
    calls = [("stub__echo", {"text": "a", "size": "3"}), ("stub__echo", {"text": "b", "size": None})]
    calls += [("stub__effect", {"key": "k", "seconds": seconds}) for seconds in ("7", "0")]
    world.model.will(use_all(calls), say("Done."))

    task = await world.run()
    assert world.events(task, "approval_requested")[0]["arguments"] == {"key": "k", "seconds": 0}
    await world.decide(task)

    padded, plain, denied, _ = (result["text"] for result in world.results(task))
    assert (padded, plain, world.effects) == ("a..", "b", ["k"]) and denied.startswith("Denied")


async def test_under_the_first_revision_such_a_call_is_refused_as_it_was(world, monkeypatch):
    monkeypatch.setattr(effective_config, "LOOP_REVISION", 1)
    world.stub()
    world.model.will(use("stub__echo", {"text": "a", "size": "3"}), say("Done."))
    assert "break the schema" in world.results(await world.run())[0]["text"]
