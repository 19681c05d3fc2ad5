"""Attachments reach the model, its file tools and its commands, and nobody else's."""

import base64
import io
import json
import shutil
import threading

import pytest
from PIL import Image
from pydantic import ValidationError

from support.documents import pdf, picture
from support.files import attached, contents, run, submit
from support.model_api import say, use, use_all
from support.programs import need
from support.replaying import in_process
from support.world import KEY, eventually
from treadle.errors import TooLarge
from treadle.ops.backup import back_up
from treadle.ops.pruning import prune
from treadle.service.requests import NewTask

PICTURE = base64.b64encode(picture()).decode()


def sent(request):
    return json.dumps(request.body, ensure_ascii=False)


def reading(world, *names, tool="fs__read"):
    """An answer that reads these of the only folder of attachments."""
    [folder] = world.places.attachments.iterdir()
    return use_all([(tool, {"path": f"{folder}/{name}"}) for name in names])


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-responses"])
async def test_a_picture_is_sent_as_a_picture_once_and_a_short_text_is_quoted(world, api):
    world.configure(api=api)
    world.model.will(use("nothing"), say("Seen."))

    task = await run(
        world, {"shot.dat": picture(), "notes.txt": f"Mind the gap. {KEY}".encode(), "long.log": b"z" * 30_000}
    )

    first, second = map(sent, world.model.requests)
    assert (task["status"], first.count(PICTURE), second.count(PICTURE)) == ("done", 1, 1)
    assert "Mind the gap. [redacted]" in first and "zzz" not in first
    assert f"{world.places.attachments}/{task['id']}/long.log (text/plain, 30,000 bytes)" in first
    assert world.events(task, "model_called")[0]["prompt_tokens"] >= world.model.requests[0].input_tokens


async def test_a_model_that_cannot_see_is_told_so(world):
    world.configure(api="openai", provider="images = false")
    await run(world, {"shot.png": picture()})
    assert "cannot see them" in (request := sent(world.model.requests[0])) and PICTURE not in request


async def test_a_huge_picture_is_shrunk_a_damaged_one_is_named_and_the_ninth_is_only_listed(world):
    Image.new("RGB", (4000, 10)).save(wide := io.BytesIO(), "PNG")
    files = {"wide.png": wide.getvalue(), "broken.png": picture()[:40]} | {f"{n}.png": picture() for n in range(8)}

    [shown] = world.events(await run(world, files), "attachments_shown")

    assert Image.open(io.BytesIO(base64.b64decode(shown["images"][0]["data"]))).width == 2000
    assert len(shown["images"]) == 8 and "40 bytes): [image, not shown: it is damaged" in shown["text"]
    assert shown["text"].endswith(f"7.png (image/png, {len(picture())} bytes)")


async def test_tools_and_commands_read_them_cannot_change_them_and_leave_the_workspace_clean(world):
    need("bwrap")
    world.configure('gates.allow = ["fs__*", "shell__run"]')
    command = 'cd "$TREADLE_ATTACHMENTS" && wc -c < data.bin; ls ../..; echo x > "$PWD/data.bin"'

    def script(request):
        [folder] = world.places.attachments.iterdir()
        write = use("fs__write", {"path": f"{folder}/new.txt", "content": "x"})
        return [reading(world, "paper.pdf"), use("shell__run", {"command": command}), write, say("Done.")][request.step]

    world.model.script = script
    task = await run(world, {"paper.pdf": pdf("Findings"), "data.bin": bytes(2_500_000)})

    read, ran, wrote = (result["text"] for result in world.results(task))
    assert "Findings" in read and "read-only folder" in wrote
    assert "2500000\nattachments\n" in ran and "attachments are read-only" in ran and "treadle.db" not in ran
    assert not [*world.workspace.iterdir()]


async def test_another_task_cannot_read_them_even_with_the_state_in_its_workspace(world):
    first = await run(world, {"private.txt": b"For the first alone."})
    path = f"{world.places.attachments}/{first['id']}/private.txt"
    world.write("agents.d/wide.toml", f'workspace = "{world.root}"')
    world.model.will(use("fs__read", {"path": path}))

    second = await run(world, {"own.txt": b"x"}, agent="wide")

    assert "private to the operator" in world.results(second)[0]["text"]


async def test_a_sub_agent_is_told_where_they_are_and_reads_them(world):
    world.configure("delegate = true")

    def script(request):
        if request.step:
            return say(str(request.results))
        return reading(world, "a.txt") if request.texts[0] == "Read it." else use("delegate", {"prompt": "Read it."})

    world.model.script = script
    task = await run(world, {"a.txt": b"Alpha", "b.png": picture()})

    assert "Alpha" in task["result"]
    assert PICTURE not in (opening := sent(world.model.requests[1])) and "Alpha" not in opening


async def test_a_threads_events_bring_their_own_in_order_and_names_do_not_collide(world):
    hold = threading.Event()
    world.model.script = lambda request: reading(world, "build-2.log") if request.step == 1 else say("Seen.")
    world.model.will(say("Nothing attached.", hold=hold))
    async with world.running():
        task = await submit(world, thread="t")
        await eventually(lambda: world.model.requests)
        await submit(world, {"build.log": b"first build"}, thread="t")
        await submit(world, {"build.log": b"second build", "shot.png": picture()}, thread="t")
        hold.set()
        task = await world.once(task, lambda now: now["status"] == "done" and not now["events_waiting"])

    assert [file["name"] for file in task["attachments"]] == ["build.log", "build-2.log", "shot.png"]
    assert world.results(task)[0]["text"] == "second build"
    last = sent(world.model.requests[-1])
    assert (last.count("first build"), last.count(PICTURE)) == (1, 1)
    assert last.index("first build") < last.index("second build")
    assert await contents(world, task, task["attachments"][1]) == b"second build"


async def test_a_compacted_conversation_still_says_where_they_are(world):
    world.stub()
    world.configure('servers = ["stub"]', window=6000)
    big = use("stub__echo", {"text": "x", "size": 2500})
    steps = iter(range(8))
    world.model.script = lambda request: big if request.may_call and next(steps, None) is not None else say("Enough.")

    task = await run(world, {"a.txt": b"Alpha"})

    assert f"{task['id']}/a.txt" in world.events(task, "compacted")[0]["opening"]


async def test_a_backup_has_them_and_the_model_is_told_when_they_have_moved(world):
    task = await run(world, {"a.txt": b"Alpha"})
    back_up(world.state, copy := world.root / "copy")
    assert not (copy / "attachments").exists()
    shutil.rmtree(world.state)
    world.state.symlink_to(copy)
    world.model.will(use("fs__read", {"path": f"{copy}/attachments/{task['id']}/a.txt"}))

    await world.resume(task, "Read it again.")

    assert f"to {copy}/attachments/{task['id']}." in sent(world.model.requests[1])
    assert world.results(task)[0]["text"] == "Alpha"


async def test_pruning_takes_them_with_their_task_and_a_repeat_stores_nothing(world):
    async with world.running() as host:
        old = await run(world, {"old.txt": b"old"})
        world.sql("UPDATE tasks SET updated_at = updated_at - 1e6")
        new = NewTask(prompt="New.", attachments=attached({"new.txt": b"new"}))
        recent = await world.outcome(await host.tasks.submit(new, "key"))
        await host.tasks.submit(new, "key")
        assert (world.places.attachments / old["id"]).is_dir()
        await prune(host.store, host.outputs, host.places, days=1)

    assert world.sql("SELECT task_id, body FROM file_pieces") == [(recent["id"], b"new")]
    assert [path.name for path in world.places.attachments.iterdir()] == [recent["id"]]


async def test_another_model_is_shown_the_same_in_a_replay(world):
    task = await run(world, {"shot.png": picture(), "a.txt": b"Alpha"})
    done = await in_process(world, "replay", task["id"], "--model", "mock:m")
    assert (done.exit_code, world.model.requests[1].body["messages"]) == (0, world.model.requests[0].body["messages"])


async def test_and_what_a_later_event_or_sync_brought(world):
    world.configure("servers = []\nsync = 'test -e pushed && echo The build failed.; true'")
    async with world.running() as host:
        await world.outcome(await host.tasks.submit(NewTask(prompt="Begin.", thread="t")))
        (world.workspace / "pushed").touch()
        later = NewTask(prompt="Look.", thread="t", attachments=attached({"shot.png": picture()}))
        task = await world.outcome(await host.tasks.submit(later))

    done = await in_process(world, "replay", task["id"], "--model", "mock:m")

    assert (done.exit_code, len(world.model.requests)) == (0, 4)
    assert all(words in sent(world.model.requests[3]) for words in (PICTURE, "Look.", "The build failed."))


async def test_any_name_becomes_one_plain_part_of_a_path(world):
    names = {
        "..\\..\\up.txt": ".._.._up.txt",
        "a\nb\x1b[2J\u202e.txt": "a_b_[2J_.txt",
        "...": "file",
        "é" * 300 + ".tar.gz": "é" * 90 + ".tar.gz",
        "Screenshot at 9.41\u202fAM.png": "Screenshot at 9.41\u202fAM.png",
        "README": "README",
        "readme": "readme-2",
    }
    task = await run(world, dict.fromkeys(names, b""))

    assert [file["name"] for file in task["attachments"]] == [*names.values()]
    assert {path.name for path in (world.places.attachments / task["id"]).iterdir()} == {*names.values()}


@pytest.mark.parametrize(
    ("attachments", "complaint"),
    [
        ([{"name": "../a", "text": ""}], "with no folder"),
        ([{"name": "a", "data": "plain words!"}], "not base64"),
        ([{"name": "a", "data": 5}], "in base64"),
        ([{"name": "a"}], "either"),
        ([{"name": "a", "text": "\ud800"}], "unicode"),
        ([{"name": "a", "text": ""}] * 21, "the most is 20"),
        ([{"name": "a", "text": "x" * 12_500_001}] * 2, "limit of 25,000,000"),
    ],
)
def test_a_bad_attachment_is_refused_with_the_reason(attachments, complaint):
    with pytest.raises((ValidationError, TooLarge), match=complaint):
        NewTask(prompt="x", attachments=attachments)


async def test_a_thread_that_has_had_its_fill_refuses_more_and_keeps_nothing_of_them(world, monkeypatch):
    monkeypatch.setattr("treadle.core.lifecycle.files.MAX_BYTES_A_TASK", 10)
    async with world.running("visitor"):
        task = await submit(world, {"a": b"123456"}, thread="t")
        with pytest.raises(TooLarge, match="10 bytes in all"):
            await submit(world, {"b": b"123456"}, thread="t")

    assert (len(world.events(task)), world.sql("SELECT COUNT(*) FROM file_pieces")) == (1, [(1,)])


async def test_a_first_attachment_in_mid_run_reaches_commands_and_the_model_hears_of_its_lost_job(world):
    need("bwrap")
    world.configure('gates.allow = ["shell__run"]')
    hold, cat = threading.Event(), use("shell__run", {"command": 'cat "$TREADLE_ATTACHMENTS/a.txt"'})
    world.model.will(use("shell__run", {"command": "sleep 600", "background": True}), use("nothing", hold=hold), cat)
    async with world.running():
        task = await submit(world, thread="t")
        await eventually(lambda: len(world.model.requests) == 2)
        await submit(world, {"a.txt": b"Alpha"}, thread="t")
        hold.set()
        task = await world.outcome(task)

    assert (task["status"], "Alpha" in world.results(task)[2]["text"]) == ("done", True)
    assert "Your sandbox was closed" in sent(world.model.requests[-1])


async def test_a_case_made_from_the_task_says_that_it_lacks_them(world):
    task = await run(world, {"a.txt": b"Alpha"})
    assert "attachments" in (await in_process(world, "case", task["id"])).stderr
