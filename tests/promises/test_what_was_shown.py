"""An approval covers what the person saw, and a person's later word comes first."""

import json
import threading

import pytest

from support.model_api import say, use, use_all
from support.world import eventually
from treadle.service.requests import Resume

ASKS = '[[hooks]]\nwhen = "before"\ncommand = ["cat", "{}.json"]\n'


def hook_says(world, name, reason):
    world.write(f"{name}.json", json.dumps({"verdict": "ask", "reason": reason} if reason else {}))


def asked(world, task, field):
    return [request[field] for request in world.events(task, "approval_requested")]


async def test_every_hooks_question_is_shown_and_a_new_one_is_asked(world):
    world.stub()
    world.configure('gates.allow = ["*"]\n' + ASKS.format("one") + ASKS.format("two"))
    hook_says(world, "one", "It is Friday")
    hook_says(world, "two", "It touches 3 hosts")
    world.model.will(use("stub__effect", {"key": "a"}), say("Done."))

    async with world.running():
        task = await world.run()
        hook_says(world, "two", "It touches 300 hosts")
        assert ((await world.decide(task))["status"], world.effects) == ("waiting", [])
        hook_says(world, "one", None)
        assert ((await world.decide(task))["status"], world.effects) == ("done", ["a"])

    assert asked(world, task, "reason") == [f"hook: It is Friday; hook: It touches {n} hosts" for n in (3, 300)]


async def test_answering_a_servers_question_does_not_answer_a_hooks(world):
    world.stub("ask", "modern")
    world.configure('gates.allow = ["*"]\n' + ASKS.format("one"))
    hook_says(world, "one", None)
    world.model.will(use("stub__ask", {"key": "a"}))

    async with world.running():
        task = await world.run()
        hook_says(world, "one", "There is a freeze")
        task = await world.decide(task, answer={"name": "A"})

    assert (task["status"], world.effects) == ("waiting", [])
    assert asked(world, task, "reason") == ["the server asks", "hook: There is a freeze"]


@pytest.mark.parametrize(("before", "always"), [("a\n", False), ("a\n", True), (None, False)])
async def test_a_write_is_asked_about_again_if_its_file_changed_meanwhile(world, before, always):
    notes = world.workspace / "notes.txt"
    if before:
        notes.write_text(before)
    world.model.will(use("fs__write", {"path": "notes.txt", "content": "a\nc\n"}), say("Done."))

    async with world.running():
        task = await world.run()
        notes.write_text("a\nb\n")
        assert ((await world.decide(task, always=always))["status"], notes.read_text()) == ("waiting", "a\nb\n")
        assert ((await world.decide(task))["status"], notes.read_text()) == ("done", "a\nc\n")

    assert asked(world, task, "preview")[1].endswith("\n a\n-b\n+c")
    assert "changed since" in asked(world, task, "reason")[1]


async def test_a_write_is_asked_about_again_if_its_path_now_leads_elsewhere(world):
    for name in ("notes.txt", "other.txt"):
        (world.workspace / name).write_text("a\n")
    world.model.will(use("fs__write", {"path": "notes.txt", "content": "c\n"}))

    async with world.running():
        task = await world.run()
        (world.workspace / "notes.txt").unlink()
        (world.workspace / "notes.txt").symlink_to("other.txt")
        assert (await world.decide(task))["status"] == "waiting"

    assert "which leads to" in asked(world, task, "preview")[1]


async def test_an_approved_edit_still_runs_after_a_change_far_from_it(world):
    notes, filler = world.workspace / "notes.txt", "line\n" * 10
    notes.write_text(f"{filler}old\n")
    world.model.will(use("fs__edit", {"path": "notes.txt", "old": "old", "new": "new"}), say("Done."))

    async with world.running():
        task = await world.run()
        notes.write_text(f"top\n{filler}old\n")
        assert (await world.decide(task))["status"] == "done"

    assert notes.read_text() == f"top\n{filler}new\n"


@pytest.mark.parametrize(
    ("path", "old", "words"),
    [("notes.txt", "z", "not found"), ("notes.txt", "a", "2 times"), ("no.txt", "a", "No such")],
)
async def test_an_edit_that_cannot_apply_fails_before_anyone_is_asked(world, path, old, words):
    (world.workspace / "notes.txt").write_text("a\na\n")
    world.model.will(use("fs__edit", {"path": path, "old": old, "new": "b"}), say("It did not fit."))

    task = await world.run()

    assert (task["status"], asked(world, task, "id")) == ("done", [])
    assert words in world.results(task)[0]["text"]


async def test_an_edit_tells_nothing_of_a_file_that_may_not_be_read(world):
    world.configure('gates.deny = ["fs__read"]')
    (world.workspace / "notes.txt").write_text("a\n")
    world.model.will(use("fs__edit", {"path": "notes.txt", "old": "a guess", "new": "b"}))

    assert (await world.run())["status"] == "waiting"


@pytest.mark.parametrize(
    ("before", "content", "after"), [(b"a\n", "b\r\n", b"b\r\n"), (b"a\r\n", "b\n", b"b\r\n")], ids=["changed", "kept"]
)
async def test_a_diff_says_whether_line_ends_change(world, before, content, after):
    (world.workspace / "notes.txt").write_bytes(before)
    world.model.will(use("fs__write", {"path": "notes.txt", "content": content}), say("Done."))
    await world.decide(task := await world.run())

    assert (world.workspace / "notes.txt").read_bytes() == after
    assert ("Line ends change" in asked(world, task, "preview")[0]) == (b"\r" not in before)


async def say_stop(world, task):
    await world.host.tasks.resume(task["id"], Resume(message="STOP"))


TWO_WRITES = use_all([("stub__effect", {"key": "a", "seconds": 2}), ("stub__effect", {"key": "b"})])


async def test_a_message_holds_back_the_writes_that_have_not_begun(world):
    world.stub()
    world.configure('gates.allow = ["*"]')
    world.model.will(TWO_WRITES, use("stub__effect", {"key": "undo"}), say("Stopped."))

    async with world.running():
        task = await world.submit()
        await eventually(lambda: world.effects)
        await say_stop(world, task)
        task = await world.outcome(task)

    assert (task["status"], world.effects) == ("done", ["a", "undo"])
    assert "sent a message" in world.results(task)[1]["text"]


async def test_a_message_that_comes_while_the_model_thinks_holds_back_its_writes_but_not_its_reads(world):
    world.stub()
    world.configure('gates.allow = ["*"]')
    thinking = threading.Event()
    calls = [("stub__echo", {"text": "read"}), ("stub__effect", {"key": "a"})]
    world.model.will(use_all(calls, hold=thinking), say("Stopped."))

    async with world.running():
        task = await world.submit()
        await eventually(lambda: world.model.requests)
        await say_stop(world, task)
        thinking.set()
        task = await world.outcome(task)

    assert (task["status"], world.effects, world.results(task)[0]["text"]) == ("done", [], "read")


async def test_a_message_to_a_parent_holds_back_its_childs_writes(world):
    world.stub()
    world.configure('gates.allow = ["*"]\ndelegate = true')
    world.model.will(use("delegate", {"prompt": "Write both."}), TWO_WRITES, say("Stopped."), say("All stopped."))

    async with world.running():
        task = await world.submit()
        await eventually(lambda: world.effects)
        await say_stop(world, task)
        task = await world.outcome(task)

    assert (task["result"], world.effects) == ("All stopped.", ["a"])


async def test_an_approval_given_after_a_message_covers_that_call_alone(world):
    world.stub()
    world.model.will(use_all([("stub__effect", {"key": key}) for key in "ab"]), say("Stopped."))

    async with world.running():
        task = await world.run()
        await say_stop(world, task)
        task = await world.decide(task, always=True)

    assert (task["status"], world.effects) == ("done", ["a"])
