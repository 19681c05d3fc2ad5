"""What users stored with a release opens, whole, in every later one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from support.model_api import say


async def test_a_state_folder_of_format_1_opens_and_each_task_goes_on(world):
    world.state.mkdir()
    with closing(sqlite3.connect(world.state / "treadle.db")) as database:
        database.executescript((Path(__file__).parents[1] / "fixtures/format-1.sql").read_text())
    world.stub()
    world.model.script = lambda request: say("2")
    async with world.running("visitor") as host:
        tasks = {task["prompt"]: task for task in (await host.tasks.page())["items"]}
    assert {name: (task["status"], task["usage"]["steps"]) for name, task in tasks.items()} == {
        "done": ("done", 6),
        "child": ("done", 1),
        "waiting": ("waiting", 1),
        "escalated": ("escalated", 7),
        "running": ("queued", 2),  # Its owner is gone, so the call in flight has been charged.
    }

    # The stored thinking blocks are accepted only if the fold rebuilds each history word for word.
    async with world.running():
        ended = [
            await world.resume(tasks["done"], "Again."),
            await world.decide(tasks["waiting"]),
            await world.resume(tasks["escalated"], steps=20),
            await world.outcome(tasks["running"]),
        ]

    assert [(task["status"], task["result"], task["verified"]) for task in ended] == [("done", "2", True)] * 4
    assert world.effects == ["approved"]
