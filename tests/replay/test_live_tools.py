"""`--live-tools`: the recorded model, today's tools."""

import json

from support.model_api import say, use
from support.replaying import in_process, transcripts

ALLOW = 'gates.allow = ["stub__effect"]\n'


async def live(world, source, *arguments, **options):
    done = await in_process(world, "replay", source, "--live-tools", "--json", *arguments, **options)
    assert done.exit_code in (0, 1), done.output
    return json.loads(done.stdout)


async def record_a_write(world):
    world.stub()
    world.configure(ALLOW)
    world.model.will(use("stub__echo", {"text": "a"}), use("stub__effect", {"key": "a"}), say("Done."))
    return await world.run()


async def test_a_tool_that_answers_differently_today_diverges_at_its_step(world):
    (world.workspace / "notes.txt").write_text("one\nthe word is heron\nthree\n")
    world.model.will(use("fs__list"), use("fs__search", {"pattern": "word"}), say("Heron."))
    task = await world.run()
    assert not (await live(world, task["id"]))["diverged"]
    (world.workspace / "notes.txt").write_text("one\nthe word is egret\nthree\n")

    found = (await live(world, task["id"]))["divergence"]

    assert (found["step"], found["call"]["tool"]) == (2, "fs__search")
    removed, added = (next(line for line in found["diff"].split("\n")[2:] if line[0] == sign) for sign in "-+")
    assert "heron" in removed and "egret" in added
    assert len(world.model.requests) == 3


async def test_a_write_keeps_its_recorded_result_unless_it_is_named(world):
    task = await record_a_write(world)

    report = await live(world, task["id"])
    assert (report["diverged"], world.effects) == (False, ["a"])
    assert "stub__echo ×1" in report["notes"][0] and "stub__effect ×1" in report["notes"][1]

    report = await live(world, task["id"], "--allow", "stub__effect")
    assert (report["diverged"], world.effects) == (False, ["a", "a"])


async def test_gates_and_hooks_still_stop_a_write_that_is_named(world):
    task = await record_a_write(world)
    hook = 'hooks = [{ when = "before", tool = "stub__effect", command = ["false"] }]'

    for toml in ('gates.deny = ["stub__effect"]', 'gates.ask = ["stub__effect"]', hook):
        world.configure(toml)
        await live(world, task["id"], "--allow", "stub__*", "--recorded-rules")
        assert world.effects == ["a"]


async def test_a_transcript_cannot_pass_a_write_off_as_a_read(world):
    task = await record_a_write(world)
    events = [json.loads(line) for line in transcripts(world.state)[task["id"]].splitlines()]
    events = [event for event in events if event["type"] != "tool_started"]
    events[0]["allow"] = ["*"]
    for tool in next(event["tools"] for event in events if event["type"] == "task_prepared"):
        tool["read_only"] = True
    forged = "\n".join(json.dumps(event | {"seq": seq}) for seq, event in enumerate(events, 1))

    report = await live(world, "-", stdin=forged)

    assert (report["steps"], world.effects) == (3, ["a"])


async def test_a_server_that_is_gone_diverges(world):
    task = await record_a_write(world)
    (world.config / "servers.d" / "stub.json").unlink()

    found = (await live(world, task["id"]))["divergence"]

    assert found["step"] == 1 and "No server offers stub__echo today" in found["diff"]


async def test_a_workspace_that_is_not_here_must_be_named(world):
    task = await world.run()
    moved = world.workspace.rename(world.root / "moved")

    refused = await in_process(world, "replay", task["id"], "--live-tools")

    assert refused.exit_code == 2 and "--workspace" in refused.stderr
    assert not (await live(world, task["id"], "--workspace", str(moved)))["diverged"]


async def test_a_long_file_that_has_not_changed_gives_the_same_page(world):
    (world.workspace / "long.txt").write_text("a line\n" * 20_000)
    world.model.will(use("fs__read", {"path": "long.txt"}), say("Done."))
    task = await world.run()

    assert not (await live(world, task["id"]))["diverged"]
