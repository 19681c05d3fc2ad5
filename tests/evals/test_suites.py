"""Suite files, and making a case of a recorded task."""

import re
import tomllib

import pytest

from support.model_api import say, use
from support.replaying import in_process
from treadle.errors import TreadleError
from treadle.evals import suite

CASE = '[[case]]\nname = "one"\nprompt = "Do it."\n'
MISTAKES = {
    "": "it has no case",
    CASE * 2: "2 cases are named 'one'",
    CASE.replace("[[case]]", "[[cases]]"): "Did you mean case?",
    CASE.replace("[[case]]", "[case]"): "[[case]]",
    CASE + "expect.caled = []": "Did you mean called?",
    CASE + "threshold = 0.5": "move it above the first",
    "threshold = 80\n" + CASE: "threshold: should be less than or equal to 1",
    CASE + 'expect.matches = "("': "regular expression",
    CASE + 'workspace = "nowhere"': "is not a folder",
    CASE + 'files = { "../up" = "" }': "inside the workspace",
    CASE + 'verify.schema = { type = "whole" }': "not a JSON Schema",
    CASE.replace('"one"', "“one”"): "curly quotes",
}


@pytest.mark.parametrize(("text", "cause"), MISTAKES.items(), ids=MISTAKES.values())
def test_a_mistake_is_told_with_its_cause(tmp_path, text, cause):
    (tmp_path / "suite.toml").write_text(text)
    with pytest.raises(TreadleError, match=re.escape(cause)):
        suite.load(suite.locate(tmp_path))


def test_a_suite_saved_on_windows_reads_the_same(tmp_path):
    text = CASE + 'files.notes = """\none\ntwo\n"""\n'
    (tmp_path / "plain").write_text(text)
    (tmp_path / "windows").write_text(text, "utf-8-sig", newline="\r\n")

    assert suite.load(tmp_path / "windows") == suite.load(tmp_path / "plain")


def test_a_workspace_too_large_to_copy_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(suite, "MAX_WORKSPACE_BYTES", 10)
    (tmp_path / "suite.toml").write_text(CASE + 'workspace = "."')
    with pytest.raises(TreadleError, match="each run copies it"):
        suite.load(tmp_path / "suite.toml")


async def test_a_recorded_task_becomes_a_case_that_the_same_work_passes(world, evaluate):
    world.configure('verify.schema = { type = "integer", title = "A count" }')
    prompt = 'Write "it" \\ down,\n\tthen count. \x7f\x1b 🧵 """'
    work = [use("fs__write", {"path": "new.txt", "content": "it"}), say("1")]
    world.model.will(*work)
    task = await world.decide(await world.run(prompt))
    path = world.root / "made.toml"

    done = await in_process(world, "case", task["id"], "--suite", str(path))

    (case,) = suite.load(path).case
    assert (case.name, case.prompt, case.allow) == ("write-it-down-then-count", prompt, ("fs__write",))
    assert (case.expect.called, case.verify.result_schema["type"]) == (("fs__write",), "integer")
    assert 'workspace = "work"' in path.read_text() and "may have changed" in done.stderr
    world.model.will(*work, say("1"))
    assert (await evaluate("n = 2\n" + path.read_text(), jobs=1))["variants"][0]["passed"] == 1


async def test_an_approval_to_act_outside_the_workspace_is_not_made_a_standing_one(world):
    world.stub()
    world.model.will(use("stub__effect", {"key": "a"}))
    task = await world.decide(await world.run())

    done = await in_process(world, "case", task["id"])

    assert "allow" not in tomllib.loads(done.stdout)["case"][0]
    assert "Left out of `allow`" in done.stderr


async def test_a_case_is_appended_only_if_the_suite_stays_sound(world):
    task, path = await world.run(), world.root / "suite.toml"
    path.write_text(f"# Mine.\n{CASE}".rstrip())

    refused = await in_process(world, "case", task["id"], "--suite", str(path), "--name", "one")
    await in_process(world, "case", task["id"], "--suite", str(path), "--name", "two")

    assert refused.exit_code == 2 and "2 cases are named 'one'" in refused.stderr
    assert [case.name for case in suite.load(path).case] == ["one", "two"]
    assert path.read_text().startswith("# Mine.")


async def test_a_strangers_prompt_stays_untrusted_as_a_case(world, evaluate):
    world.stub()
    task = await world.run(origin={"untrusted": True})

    await evaluate((await in_process(world, "case", task["id"])).stdout)

    assert world.model.requests[1].tools == [name for name in world.model.requests[0].tools if name != "ask_user"]
    assert "stub__echo" not in world.model.requests[1].tools
