"""Attachments and delivered files are in Postgres, so any node has them."""

import contextlib
import random

from support.files import attached, contents, run
from support.model_api import say, use
from support.world import World
from treadle.ops.pruning import prune

AGENT = 'servers = ["fs"]\ndeliver = true\ngates.allow = ["deliver"]'


def test_a_task_takes_its_attachments_to_another_node_and_any_node_gives_out_its_files(apart):
    first, second = apart.node(), apart.node()
    apart.write("agents.d/courier.toml", AGENT)
    data = random.randbytes(2_500_000)

    def deliver_own_copy():
        return use("deliver", {"path": str(next(second.places.attachments.glob("*/data.bin")))})

    apart.plans["carry"] = [say("Seen."), deliver_own_copy, say("Delivered.")]
    apart.up(first)
    task = first.wait(first.post("carry", agent="courier", thread="t", attachments=attached({"data.bin": data})))
    first.kill()
    apart.up(second)
    task = second.wait(second.post("Hand it back.", agent="courier", thread="t"))
    second.kill()

    assert task["result"] == "Delivered."
    assert f"to {second.places.attachments}/{task['id']}." in apart.events(task, "attachments_shown")[1]["text"]
    assert first.cli("files", task["id"], "--save", "out").returncode == 0
    assert (apart.workspace / "out/data.bin").read_bytes() == data
    assert first.cli("replay", task["id"]).returncode == 0


async def test_an_import_brings_them_and_pruning_takes_them(apart, tmp_path):
    node = apart.node()
    with contextlib.closing(World(tmp_path / "single")) as single:
        task = await run(single, {"a.bin": b"\0\xff12"}, metadata={"nul": "\0"})
        assert node.cli("cluster", "import", str(single.state)).returncode == 0

    async with node.running("visitor") as host:
        assert await host.tasks.show(task["id"]) == task
        assert await contents(node, task, task["attachments"][0]) == b"\0\xff12"
        apart.sql("UPDATE tasks SET updated_at = updated_at - 1e6 RETURNING 1")
        await prune(host.store, host.outputs, host.places, days=1)

    assert apart.sql("SELECT 1 FROM file_pieces") == []
