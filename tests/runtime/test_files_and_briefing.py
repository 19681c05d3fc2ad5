"""What a model is shown of files and of its circumstances, through the whole host."""

import datetime

import pytest

from support.documents import pdf, picture
from support.model_api import say, use, use_all
from treadle.store.outputs.files import Outputs

BIG = "".join(f"{n:049}\n" for n in range(3000))
READ_BIG = ("fs__read", {"path": "big", "limit": 3000})
SECRET = 'gates.allow = ["fs__*"]\n[http.headers."db.test"]\nAuthorization = "hunter2-hunter2"'


@pytest.mark.parametrize(
    ("toml", "window", "alone", "each_of_four"),
    [("", 200_000, 49_000, 14_000), ("", 30_000, 21_000, 5250), ("clip.tokens = 2000", 200_000, 7000, 7000)],
)
async def test_a_read_fills_its_room_and_is_not_clipped_again(world, toml, window, alone, each_of_four):
    world.configure(toml, window=window)
    (world.workspace / "big").write_text(BIG)
    four = [("fs__read", {"path": "big", "offset": offset}) for offset in range(1, 5)]
    world.model.will(use(*READ_BIG), use_all(four), say("Done."), say("Done."))

    finished = world.events(await world.run(), "tool_finished")

    for event, room in zip(finished, [alone, *[each_of_four] * 4], strict=True):
        assert room - 300 < len(event["result"]["text"]) <= room and not event["clipped"]


async def test_pictures_and_pdfs_reach_the_model(world):
    (world.workspace / "a.png").write_bytes(picture())
    (world.workspace / "a.pdf").write_bytes(pdf("Hello"))
    world.model.will(use("fs__read", {"path": "a.png"}), use("fs__read", {"path": "a.pdf"}), say("Done."))

    shot, paper = world.results(await world.run())

    assert [image["media_type"] for image in shot["images"]] == ["image/png"]
    assert paper["text"] == "[Page 1 of 1]\nHello\n"


async def test_a_stand_in_is_not_written_but_the_same_words_may_be(world):
    world.configure(SECRET)
    compose, shown = "image: hunter2-hunter2:16\nport: 1\n", "image: [redacted]:16\nport: 1\n"
    (world.workspace / "db.yml").write_text(compose)
    (world.workspace / "old.txt").write_bytes(b"caf\xe9\n")
    refused = [
        ("fs__write", {"path": "db.yml", "content": "db: [redacted]:17\n"}),
        ("fs__edit", {"path": "db.yml", "old": "port: 1", "new": "image: [redacted]:17"}),
        ("fs__write", {"path": "copy.yml", "content": shown}),
        ("fs__write", {"path": "copy.txt", "content": "caf\ufffd\n"}),
    ]
    allowed = [
        ("fs__write", {"path": "notes", "content": "Logs say [redacted] or \ufffd.\n"}),
        ("fs__edit", {"path": "db.yml", "old": "port: 1", "new": "port: 2  # logged as [redacted]"}),
    ]
    reads = [("fs__read", {"path": path}) for path in ("db.yml", "old.txt")]
    world.model.will(use_all(reads), use_all(refused + allowed), say("Done."))

    await world.run()

    writes = world.model.requests[2].results
    assert world.model.requests[1].results[0].text == shown
    assert ["was not changed" in write.text for write in writes] == [True] * 4 + [False] * 2
    assert sorted(path.name for path in world.workspace.iterdir()) == ["db.yml", "notes", "old.txt"]
    assert (world.workspace / "db.yml").read_text() == compose.replace("1\n", "2  # logged as [redacted]\n")


async def test_an_approval_of_replace_all_shows_every_place_and_lapses_with_one_more(world):
    (file := world.workspace / "f").write_text("a\n" + "-\n" * 200_000 + "a\n")
    world.model.will(use("fs__edit", {"path": "f", "old": "a", "new": "b", "replace_all": True}), say("Done."))
    task = await world.run()
    file.write_text(file.read_text() + "a\n")

    assert (await world.decide(task))["status"] == "waiting"
    assert (await world.decide(task))["status"] == "done" and file.read_text().count("b") == 3
    first, second = (event["preview"] for event in world.events(task, "approval_requested"))
    assert "all 2 places" in first and "all 3 places" in second


async def test_the_model_is_briefed_after_its_prompt_and_the_prefix_stays_the_same(world):
    world.configure('system = "Be brief."\nverify.schema = { type = "integer" }\nservers = []')
    world.model.will(say("1"), say("2"))
    async with world.running():
        task = await world.run("One?", usd=1.5)
        await world.run("Two?", usd=2.5)

    first, second = world.model.requests
    prompt, briefing = (block["text"] for block in first.body["messages"][0]["content"])
    (prepared,) = world.events(task, "task_prepared")
    assert (prompt, briefing) == ("One?", prepared["briefing"])
    for fact in (str(datetime.date.fromtimestamp(prepared["at"])), "Linux", "$1.5", '{"type": "integer"}'):
        assert fact in briefing
    assert "$2.5" in second.briefings[0] and "Commands" not in briefing
    assert (first.system, first.body["tools"]) == (second.system, second.body["tools"])


async def test_every_conversation_has_the_briefing_once(world):
    world.configure(window=12_000)
    (world.workspace / "big").write_text(BIG)
    reads = (use("fs__read", {"path": "big", "offset": offset}) for offset in range(1, 9))
    world.model.script = lambda request: next(reads, say("Done.")) if request.may_call else say("A summary.")

    task = await world.run()

    assert task["status"] == "done" and world.events(task, "compacted")
    assert {tuple(request.briefings) for request in world.model.requests} == {
        (world.events(task, "task_prepared")[0]["briefing"],)
    }


async def test_searching_an_output_reads_it_as_text_and_says_what_it_left_out(tmp_path):
    outputs = Outputs(tmp_path)
    await outputs.keep("t", "out-1", "é\n" * 700_000 + "ÉCHEC\r\n\n[… 1,234 bytes dropped …]\nend\n")

    async def found(pattern, offset=0):
        return (await outputs.read("t", 8000, "out-1", offset, pattern)).text

    assert await found("(?i)^échec$") == "2100000: ÉCHEC"
    missed = await found("CHEC", 2_100_008)
    assert "before offset 2100008 was not searched" in missed and "1,234 bytes" in missed
