"""What must not grow: the bytes stored for a task with many tools, and the cost of a task in a long line.

scaling.py [prefixes] [keyed]
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from instant_model import InstantModel
from rig import ROOMY, Sampler, World, all_done, cpu_seconds, multiply, scratch

from support.stub_server import STRING, tool
from support.world import free_port

MEASURED_TASKS = 100
LINES = (0, 10_000)  # how many more tasks wait behind those that are measured
TRIGGER = 'kind = "webhook"\nscheme = "bearer"\nsecret = "a made-up secret"\nprompt = "Task."\nkey = "one"\n'


def prefixes(tools: int = 2000, tasks: int = 20) -> None:
    with InstantModel(0) as model, scratch(model.url) as world:
        about = "Looks up a record of kind {} by its name, and returns its fields as text, one to a line."
        listed = [tool(f"look_up_{n}", about.format(n), record=STRING) for n in range(tools)]
        (world.root / "tools.json").write_text(json.dumps(listed))
        world.stub(f"tools={world.root / 'tools.json'}")
        world.serve()
        sizes = [stored_bytes(world)]
        for count in (1, tasks):
            last = [world.wait(world.post(f"Task {number}.")) for number in range(count)][-1]
            sizes.append(stored_bytes(world))
        all_done(world, model, 1 + tasks)
        [prepared] = world.events(last, "task_prepared")
        assert len(prepared["tools"]) + len(prepared["deferred"]) > tools
        first, further = sizes[1] - sizes[0], (sizes[2] - sizes[1]) / tasks
        print(f"{tools:,} tools: {first / 1000:.0f} kB for the first task, {further / 1000:.1f} kB for each further")


def stored_bytes(world: World) -> int:
    """The database's size, with its indexes, once the write-ahead log has been copied into it."""
    [(size,)] = world.sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return int(size)


def keyed() -> None:
    """Both daemons are started first, since a shared machine's speed changes by the second."""
    with ExitStack() as stack:
        lines = [stack.enter_context(in_line(length)) for length in LINES]
        submits = [0.0] * len(lines)
        for _ in range(MEASURED_TASKS):
            submits = [total + ms_to_submit(line) / MEASURED_TASKS for total, line in zip(submits, lines, strict=True)]
        runs = [line.sampler.ms_a_step() for line in lines]
    for length, submit, run in zip(LINES, submits, runs, strict=True):
        print(f"With {length:,} more on its key, a task's CPU: {submit:.2f} ms to submit and {run:.2f} ms to run")
    print(f"  {(submits[1] + runs[1]) / (submits[0] + runs[0]):.2f} times as much")


class Line(NamedTuple):
    world: World
    sampler: Sampler  # Each task makes one model request, so a step of its is a whole task.


@contextmanager
def in_line(length: int) -> Iterator[Line]:
    """A daemon whose first task is held at the model, with the tasks to be measured behind it, and then `length`."""
    toml = f'{ROOMY}webhooks.listen = "127.0.0.1:{free_port()}"'
    with InstantModel(0) as model, scratch(model.url, toml) as world:
        world.write("triggers.d/line.toml", TRIGGER)
        model.on_request = sampler = Sampler(MEASURED_TASKS, held=True)
        sampler.pid = world.serve().pid
        last = [submit(world) for _ in range(MEASURED_TASKS)][-1]
        multiply(world, last, length)
        assert world.sql("SELECT COUNT(*) FROM tasks WHERE hold = 'key'") == [(MEASURED_TASKS - 1 + length,)]
        sampler.wait_for_first()
        try:
            yield Line(world, sampler)
            assert world.sql("SELECT COUNT(*) FROM tasks WHERE status = 'done'") == [(MEASURED_TASKS - 1,)]
        finally:
            sampler.finish()


def submit(world: World) -> str:
    [task] = world.api.post("/v1/triggers/line/run").raise_for_status().json()["tasks"]
    return str(task["id"])


def ms_to_submit(line: Line) -> float:
    before = cpu_seconds(line.sampler.pid)
    submit(line.world)
    return 1000 * (cpu_seconds(line.sampler.pid) - before)


if __name__ == "__main__":
    for part in (prefixes, keyed):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
