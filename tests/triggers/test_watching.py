"""File triggers. That something did not fire is shown by a later file firing alone."""

import contextlib
import json
import shutil

import anyio
import pytest

from support.hooks import created, prompts, trigger, triggering
from support.model_api import say, use
from support.programs import need
from support.world import eventually
from treadle.triggers import running

NAMES = "{% for p in paths %}{{ p.split('/') | last }}{% endfor %}"


@contextlib.asynccontextmanager
async def watching(world, role="visitor", **keys):
    defaults = {"kind": "watch", "path": str(world.workspace), "debounce_seconds": 0.1, "prompt": NAMES}
    if not (world.config / "triggers.d/inbox.toml").exists():
        trigger(world, "inbox", **defaults | keys)
    async with triggering(world, role):
        await eventually(lambda: memory(world))
        yield


def memory(world):
    return next((json.loads(v) for (v,) in world.sql("SELECT value FROM marks WHERE name = 'watch/inbox'")), None)


def put(world, *names, text="text"):
    for name in names:
        (world.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (world.workspace / name).write_text(text)


async def fired(world, count):
    await eventually(lambda: len(created(world)) >= count)
    return created(world)[count - 1]


async def test_a_burst_is_one_task_without_old_files_or_litter(world):
    put(world, "old.md")
    async with watching(world, glob="*.md", debounce_seconds=1):
        put(world, "a.md", "deep/b.md", "c.txt", ".hidden.md", ".git/d.md", "~$e.md", "gone.md")
        (world.workspace / "AGENTS.md").mkdir()
        (world.workspace / "gone.md").unlink()
        put(world, "a.md", text="more text")
        await fired(world, 1)
        put(world, "old.md", text="changed")
        await fired(world, 2)
    assert prompts(world) == ["⟦a.md⟧⟦b.md⟧", "⟦old.md⟧"]


async def test_what_arrives_while_treadle_is_down_or_over_its_rate_is_not_lost(world):
    async with watching(world, prompt="{{ path.split('/') | last }}", rate="2/day"):
        put(world, "a")
        await fired(world, 1)
    put(world, "b", "c")
    async with watching(world):
        await fired(world, 2)
        await eventually(lambda: list(memory(world)["due"].values()) == [["c"]])
        world.write(
            "triggers.d/inbox.toml", (world.config / "triggers.d/inbox.toml").read_text().replace("2/day", "9/second")
        )
        await fired(world, 3)
    assert prompts(world) == ["⟦a⟧", "⟦b⟧", "⟦c⟧"]


async def test_the_tasks_own_writes_are_ignored_and_a_persons_file_during_its_command_is_not(world):
    need("bwrap")
    world.configure('gates.allow = ["fs__*", "shell__run"]')
    command = "echo x > by-shell.txt; until ls | grep -q '^pers'; do sleep 0.05; done"
    world.model.will(
        use("fs__write", {"path": "out/by-tool.txt", "content": "x"}),
        use("fs__edit", {"path": "first.txt", "old": "text", "new": "edited"}),
        use("shell__run", {"command": command}),
    )
    world.model.script = lambda request: say("done")
    async with watching(world, "daemon"):
        put(world, "first.txt")
        first = await fired(world, 1)
        await eventually((world.workspace / "by-shell.txt").exists)
        await eventually(lambda: "by-shell.txt" in memory(world)["seen"])
        put(world, "person.txt")
        await world.outcome(await fired(world, 2))
        assert (await world.outcome(first))["status"] == "done"
        put(world, "last.txt")
        await fired(world, 3)
    assert prompts(world) == ["⟦first.txt⟧", "⟦person.txt⟧", "⟦last.txt⟧"]


async def test_what_a_job_writes_between_calls_is_its_tasks_work(world):
    need("bwrap")
    world.configure('gates.allow = ["shell__run"]')
    command = "until [ -e .git/go ]; do sleep 0.02; done; echo x > by-job.txt; sleep 300"
    world.model.will(
        use("shell__run", {"command": command, "background": True}), use("fs__write", {"path": "a", "content": "x"})
    )
    async with watching(world, "daemon"):
        put(world, "first.txt")
        assert (await world.outcome(await fired(world, 1)))["status"] == "waiting"
        (world.workspace / ".git").mkdir()
        (world.workspace / ".git/go").touch()
        await eventually(lambda: "by-job.txt" in memory(world)["seen"])
        put(world, "person.txt")
        await fired(world, 2)
    assert prompts(world) == ["⟦first.txt⟧", "⟦person.txt⟧"]


@pytest.mark.parametrize(("doubtful", "rounds"), [("run", 2), ("ignore", 1)])
async def test_a_command_that_keeps_making_files_cannot_loop(world, doubtful, rounds):
    need("bwrap")
    world.configure('gates.allow = ["shell__run"]')
    world.model.script = lambda request: say("done") if request.step else use("shell__run", {"command": "mktemp -p ."})
    async with watching(world, "daemon", doubtful=doubtful):
        put(world, "first")
        for count in range(1, rounds + 1):
            await world.outcome(await fired(world, count))
        await anyio.sleep(1.5)  # Time for a round that must not come.
        assert len(created(world)) == rounds
        put(world, "last")
        await fired(world, rounds + 1)
    last = prompts(world)[rounds]
    assert last.startswith("⟦last⟧")
    assert ("⟦tmp." in last) == (doubtful == "run")  # What was held back comes along.


async def test_a_folder_that_is_missing_or_replaced_is_reported_and_taken_up_again(world, monkeypatch):
    monkeypatch.setattr(running, "RETRY_SECONDS", 0.1)
    async with watching(world):
        shutil.rmtree(world.workspace)
        with anyio.fail_after(30):
            while "Cannot watch" not in ((await world.triggers.describe())[0]["error"] or ""):
                await anyio.sleep(0.02)
        put(world, "back")
        await fired(world, 1)
        assert (await world.triggers.describe())[0]["error"] is None
    assert prompts(world) == ["⟦back⟧"]


async def test_a_trigger_that_was_switched_off_does_not_make_up_for_it(world):
    path = world.config / "triggers.d/inbox.toml"
    async with watching(world):
        on = path.read_text()
        world.write("triggers.d/inbox.toml", f"{on}enabled = false\n")
        await eventually(lambda: memory(world) is None)
        put(world, "while-off")
        world.write("triggers.d/inbox.toml", on)
        await eventually(lambda: memory(world))
        put(world, "later")
        await eventually(lambda: "⟦later⟧" in "".join(prompts(world)))
    assert "while-off" not in "".join(prompts(world))


async def test_a_file_that_the_template_fails_on_holds_up_no_other_and_waits_for_a_mended_one(world):
    path = world.config / "triggers.d/inbox.toml"
    async with watching(world, prompt="{{ path.split('/')[-1].split('-')[1].upper() }}"):
        put(world, "dashless", "gone")
        await eventually(lambda: len(memory(world)["due"]) == 2)
        put(world, "sound-one")
        await fired(world, 1)
        assert "'dashless': The trigger's prompt fails" in (await world.triggers.describe())[0]["error"]
        (world.workspace / "gone").unlink()
        await eventually(lambda: len(memory(world)["due"]) == 1)
        world.write("triggers.d/inbox.toml", path.read_text().replace("[1]", "[0]"))
        await fired(world, 2)
    assert prompts(world) == ["⟦ONE⟧", "⟦DASHLESS⟧"]
