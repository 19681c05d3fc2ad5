"""What the dashboard's figures rest on, without a browser."""

import time

import pytest

from support.model_api import say, use
from support.world import KEY
from treadle.config.key_lines import place_of
from treadle.errors import Conflict
from treadle.service.requests import Resume
from treadle.store import retention

pytestmark = pytest.mark.anyio


async def test_a_resume_is_done_once_for_each_key_and_a_refusal_uses_up_no_key(world):
    async with world.running() as host:
        task, other = await world.run(), await world.run()
        with pytest.raises(Conflict):
            await host.tasks.resume(task["id"], Resume(), "key")
        for each, name in ((task, task["id"]), (task, task["id"][:8]), (other, other["id"])):
            await host.tasks.resume(name, Resume(message="Again"), "key")
            await world.outcome(each)

    assert [len(world.events(each, "resumed")) for each in (task, other)] == [1, 1]


async def test_no_total_may_be_below_what_is_spent(world):
    world.model.will(use("read_output", {"id": "none"}), say("Done."))
    async with world.running() as host:
        task = await world.run()
        for limit, total in {"usd": 1e-9, "steps": 1, "tokens": 1, "seconds": 1e-6}.items():
            with pytest.raises(Conflict, match="has already used"):
                await host.tasks.resume(task["id"], Resume(message="More", budget={limit: total}))

    assert not world.events(task, "resumed")


async def test_the_diff_of_a_long_file_is_the_shortest_and_hides_secrets(world):
    world.configure('gates.allow = ["fs__write"]')
    lines = [f"line {n}\n" for n in range(1000)]
    (world.workspace / "long.txt").write_text("".join([f"{KEY}\n", *lines, "last\n"]))
    world.model.will(use("fs__write", {"path": "long.txt", "content": "".join(lines)}))

    [result] = world.results(await world.run())

    changed = [line for line in result["diff"].split("\n")[2:] if line[0] in "+-"]
    assert changed == ["-[redacted]", "-last"]


async def test_an_escalated_sub_agent_does_not_keep_its_family_from_being_pruned(world):
    world.configure('delegate = true\ngates.allow = ["delegate"]')
    world.model.will(use("delegate", {"prompt": "Help"}), use("give_up", {"reason": "No."}), say("Done alone."))
    async with world.running() as host:
        await world.run()
        world.model.will(use("give_up", {"reason": "No."}))
        await world.run("Kept for its person")

        [family], _ = await host.store.read(retention.candidates, time.time() + 1, 0)

    assert [task.status for task in family] == ["done", "escalated"]


@pytest.mark.parametrize(
    ("keys", "line"),
    [(["usd"], 4), (["budget", "usd"], 7), (["rules", 1, "usd"], 11), (["budget", "absent"], 5), (["absent"], None)],
)
def test_a_key_is_traced_to_its_own_line_and_not_to_a_namesake(tmp_path, keys, line):
    text = (
        'system = """\nusd = 1\n"""\n"usd" = 2\n[budget]\ndaily_usd = 3 # usd\nusd = 4\n' + "[[rules]]\nusd = 5\n" * 2
    )
    (path := tmp_path / "a.toml").write_text(text, "utf-8-sig", newline="\r\n")

    assert place_of(path, keys) == (f"{path}, line {line}" if line else str(path))
