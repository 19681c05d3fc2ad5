"""`deliver` keeps a copy of what a read could have read, and every way out gives the same bytes."""

import hashlib
import json
import os
import random
from urllib.parse import unquote

import anyio

from support.documents import picture
from support.files import attached, contents, run
from support.model_api import say, use_all
from support.replaying import in_process
from support.world import KEY
from treadle.notify.notifier import deliver_pending
from treadle.runtime import delivery

ALLOWED = 'deliver = true\ngates.allow = ["deliver"]\n'


def delivering(*paths):
    return use_all([("deliver", {"path": str(path)}) for path in paths])


def put(world, files):
    for name, data in files.items():
        (world.workspace / name).parent.mkdir(exist_ok=True)
        (world.workspace / name).write_bytes(data)


async def test_it_is_offered_only_if_set_and_an_approval_covers_the_file_as_it_was_shown(world):
    await world.run()
    world.configure("deliver = true")
    put(world, {"report.md": b"All is well."})
    world.model.will(delivering("missing.md", "report.md"))

    task = await world.run()
    put(world, {"report.md": b"Something else."})
    task = await world.decide(task)
    assert (task["status"], task["files"]) == ("waiting", [])
    task = await world.decide(task)
    (world.workspace / "report.md").unlink()

    assert ["deliver" in request.tools for request in world.model.requests[:2]] == [False, True]
    first, second = (asked["preview"] for asked in world.events(task, "approval_requested"))
    assert first.endswith("12 bytes)\n\nAll is well.") and second.endswith("Something else.")
    assert "No such file" in world.results(task)[0]["text"]
    assert [await contents(world, task, file) for file in task["files"]] == [b"Something else."]


async def test_what_cannot_be_read_cannot_be_delivered(world):
    world.write("no-drafts", '#!/bin/sh\ngrep -q \'"fs__read".*draft\' && echo \'{"verdict": "deny"}\'\ntrue', True)
    world.configure(
        f'{ALLOWED}gates.rules = [{{ tool = "fs__read", where.path.under = "private", verdict = "deny" }}]\n'
        'hooks = [{ when = "before", tool = "fs__read", command = ["./no-drafts"] }]'
    )
    put(world, {"private/a": b"a", "draft": b"d", "env": bytes(2**20 - 5) + KEY.encode(), "../outside": b"o"})
    (world.workspace / "link").symlink_to(world.config / "treadle.toml")
    (world.workspace / "alias").symlink_to("private/a")
    os.mkfifo(world.workspace / "pipe")
    with (world.workspace / "huge").open("wb") as huge:
        huge.truncate(10**11)
    refusals = {
        "../outside": "outside the workspace",
        "link": "outside the workspace",
        "/proc/self/environ": "outside the workspace",
        "private/a": "binds a delivery too",
        "alias": "binds a delivery too",
        "draft": "operator's hook",
        "env": "secrets",
        "pipe": "Not a regular file",
        ".": "zip or tar",
        "huge": "the most that can be delivered is 50,000,000",
    }
    world.model.will(delivering(*refusals))

    task = await world.run()

    for (path, expected), result in zip(refusals.items(), world.results(task), strict=True):
        assert result["is_error"] and expected in result["text"], path
    assert (task["files"], world.sql("SELECT 1 FROM file_pieces")) == ([], [])


async def test_a_second_copy_replaces_the_first_a_namesake_is_numbered_and_there_is_a_limit(world, monkeypatch):
    monkeypatch.setattr("treadle.core.lifecycle.files.MAX_FILES_A_TASK", 2)
    world.configure(ALLOWED)
    put(world, {"a/out.txt": b"one", "b/out.txt": b"two", "c": b"three"})
    world.model.will(delivering("a/out.txt", "b/out.txt"), say("Done."), delivering("c", "./a/out.txt"))

    task = await world.run()
    put(world, {"a/out.txt": b"mended"})
    task = await world.resume(task, "Mend it.")

    assert {file["name"]: file["path"] for file in task["files"]} == {"out.txt": "a/out.txt", "out-2.txt": "b/out.txt"}
    assert "2 files in all" in world.results(task)[2]["text"]
    assert sorted(world.sql("SELECT body FROM file_pieces")) == [(b"mended",), (b"two",)]


async def test_a_delivery_that_is_cut_halfway_is_made_again_without_a_person(world, monkeypatch):
    world.configure(ALLOWED)
    put(world, {"big.bin": (data := random.randbytes(2**21 + 1))})
    world.model.will(delivering("big.bin"))
    halfway, whole = anyio.Event(), delivery.Source.read

    async def stalling(source, file_id, keep):
        async def keep_one(start, piece):
            await keep(start, piece)
            halfway.set()
            await anyio.sleep_forever()

        return await whole(source, file_id, keep_one)

    with monkeypatch.context() as patch:
        patch.setattr(delivery.Source, "read", stalling)
        async with world.running():
            task = await world.submit()
            await halfway.wait()
    task = await world.outcome(task)

    assert (task["status"], task["unknown_writes"], len(world.events(task, "run_cut"))) == ("done", [], 1)
    assert [await contents(world, task, file) for file in task["files"]] == [data]
    assert world.sql("SELECT COUNT(*) FROM file_pieces") == [(3,)]


async def test_saving_replaces_nothing_and_follows_no_link(world):
    world.configure(ALLOWED)
    put(world, {"a.txt": b"new", "b.txt": b"bee", "\x1b[2Jc\n.png": picture()})
    world.model.will(delivering("a.txt", "b.txt", "\x1b[2Jc\n.png"))
    task = await run(world, {"given.txt": b"given"})
    (out := world.root / "out").mkdir()
    (out / "a.txt").write_text("mine")
    (out / "b.txt").symlink_to(world.root / "elsewhere")

    listed = await in_process(world, "files", task["id"][:6])
    saved = [await in_process(world, "files", task["id"], "--save", str(out)) for _ in range(2)]
    await in_process(world, "files", task["id"], "--attached", "--save", str(out))

    assert "image/png   _[2Jc_.png" in listed.stdout
    assert saved[0].stdout == saved[1].stdout == f"{out}/a-2.txt\n{out}/b-2.txt\n{out}/_[2Jc_.png\n"
    found = {path.name: path.read_bytes() for path in out.iterdir() if not path.is_symlink()}
    assert found == {
        "a.txt": b"mine",
        "a-2.txt": b"new",
        "b-2.txt": b"bee",
        "_[2Jc_.png": picture(),
        "given.txt": b"given",
    }
    assert not (world.root / "elsewhere").exists()


async def test_notices_name_the_files_and_say_how_to_get_them(world, receiver):
    targets = f'[[notify]]\non = ["done"]\nurl = "{receiver.url}/json"\n'
    targets += f'[[notify]]\non = ["done"]\nurl = "{receiver.url}/slack"\nformat = "slack"\n'
    world.configure(f'{ALLOWED}dashboard = {{ listen = "127.0.0.1:1", url = "https://treadle.example" }}\n{targets}')
    put(world, {"<!channel>.txt": b"x"})
    world.model.will(delivering("<!channel>.txt"))

    async with world.running() as host:
        task = await run(world, metadata={"ticket": 7})
        await deliver_pending(host.config, host.places, host.store)

    [event], [slack] = receiver.events("/json"), receiver.events("/slack")
    [file] = event["data"]["task"]["files"]
    assert file["url"] == f"https://treadle.example/v1/tasks/{task['id']}/files/{task['files'][0]['id']}"
    assert event["data"]["task"]["metadata"] == {"ticket": 7}
    assert "&lt;!channel&gt;.txt" in json.dumps(slack) and f"treadle files {task['id']}" in json.dumps(slack)


def test_files_go_in_and_out_over_http_and_through_the_command_line(world):
    world.configure(ALLOWED)
    data, name = random.randbytes(10_000_000), 'é "q"; x=.html'
    (source := world.root / name).write_bytes(data)
    world.model.script = lambda request: say("Done.") if request.step else delivering(*world.state.glob("attach*/*/*"))
    world.serve()

    ran = world.cli("submit", "Hand it back.", "--attach", str(source), "--wait")
    [task] = world.api.get("/v1/tasks").json()["items"]
    [file] = world.api.get(f"/v1/tasks/{task['id']}/files").json()["items"]
    got = world.api.get(f"/v1/tasks/{task['id']}/files/{file['id']}")
    saved = world.cli("files", task["id"], "--save", "new/folder")

    assert (ran.returncode, f"treadle files {task['id']} --save ." in ran.stderr) == (0, True)
    assert (got.content == data, file["sha256"]) == (True, hashlib.sha256(data).hexdigest())
    assert (got.headers["content-type"], got.headers["x-content-type-options"]) == (
        "application/octet-stream",
        "nosniff",
    )
    assert (
        unquote(got.headers["content-disposition"])
        == f"attachment; filename=\"_ _q__ x_.html\"; filename*=UTF-8''{name}"
    )
    assert (saved.returncode, (world.workspace / "new/folder" / name).read_bytes() == data) == (0, True)
    assert world.api.get(f"/v1/tasks/{task['id']}/files/..%2F..%2Ftreadle.db").status_code == 404
    for size in (25_000_001, 36_000_000):
        refused = world.api.post("/v1/tasks", json={"prompt": "x", "attachments": attached({"a": bytes(size)})})
        assert (refused.status_code, "25,000,000" in refused.text) == (413, True)
    assert "attachments" in world.api.get("/openapi.json").json()["components"]["schemas"]["NewTask"]["properties"]


async def test_explain_gives_the_verdict_on_a_delivery(world):
    world.configure(f'{ALLOWED}gates.rules = [{{ tool = "fs__*", where.path.under = "private", verdict = "ask" }}]')
    asked = [
        await in_process(world, "explain", "deliver", f'{{"path": "{path}"}}', "--json") for path in ("a", "private/a")
    ]
    assert [json.loads(answer.stdout)["verdict"] for answer in asked] == ["allow", "ask"]
