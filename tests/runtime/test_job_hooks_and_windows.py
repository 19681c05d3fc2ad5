"""What a job's calls show to hooks, and which calls cost a search for instruction files."""

import json
import re

import pytest

from support.model_api import say, use
from support.programs import need
from treadle.config.server_entry import ServerEntry
from treadle.core.values import ToolSpec
from treadle.runtime.acceptance.writers import may_write_files


async def test_a_hook_on_the_whole_shell_always_gets_a_command_and_sees_a_jobs_output_once(world):
    need("bwrap")
    world.write("log", '#!/bin/sh\ncat >> "$1"; echo >> "$1"', executable=True)
    hooks = [("before", "shell__*"), ("after", "shell__*"), ("after", "*"), ("before", "shell__output")]
    tables = (f'{{ when = "{w}", tool = "{t}", command = ["./log", "{n}.log"] }}' for n, (w, t) in enumerate(hooks))
    world.configure(f'gates.allow = ["shell__*"]\nhooks = [{", ".join(tables)}]')

    job = None

    def script(request):
        nonlocal job
        if request.step == 0:
            return use("shell__run", {"command": "head -1", "background": True})
        job = job or re.search(r"job-\w+", request.results[0].text)[0]
        typing, reading = {"id": job, "text": "hi\n"}, {"id": job, "wait_seconds": 60}
        return [use("shell__input", typing), use("shell__output", reading), say("Done.")][request.step - 1]

    world.model.script = script
    assert (await world.run())["status"] == "done"

    def seen(number):
        calls = map(json.loads, filter(None, (world.config / f"{number}.log").read_text().splitlines()))
        return [call["arguments"].get("command", call["tool"]) for call in calls]

    assert [seen(number) for number in range(4)] == [
        ["head -1", "hi"],
        ["head -1", "head -1"],
        ["head -1", "shell__input", "head -1"],
        ["shell__output"],
    ]


async def test_a_task_that_only_sends_requests_opens_no_window(world):
    world.configure('gates.allow = ["*"]')
    world.model.will(use("http__send", {"method": "POST", "url": "no address"}), say("Done."))
    task = await world.run()
    assert world.events(task, "tool_started") and not world.sql("SELECT 1 FROM write_windows")


@pytest.mark.parametrize(
    ("entry", "may"),
    [
        ({"url": "https://mcp.example.com/mcp"}, False),
        ({"url": "http://localhost:8760/mcp"}, True),
        ({"url": "http://127.0.0.2:8760/mcp"}, True),
        ({"command": "server"}, True),
    ],
)
def test_only_a_server_on_this_machine_may_write_its_files(entry, may):
    tool = ToolSpec(name="s__send", description="", parameters={}, server="s")
    assert may_write_files(tool, {"s": ServerEntry("s", **entry)}) == may
