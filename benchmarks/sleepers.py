"""What sleeping tasks cost an idle daemon.

sleepers.py [TASKS]

Two daemons run side by side, and are measured over the same minutes. Each has run some tasks to their end, so that both
have imported the same code. One is then given TASKS more, which each call `wait` for a day.
"""

from __future__ import annotations

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from instant_model import InstantModel
from rig import ROOMY, World, cpu_seconds, family, memory_mb, scratch, wait_until_idle

from support.world import until
from treadle.ops.pruning import FIRST_SECONDS

WARM_UP_TASKS = 200
SETTLING_SECONDS = FIRST_SECONDS + 40  # for the first pruning, and for the model's connections to close
MEASURED_SECONDS = 120
# With a [[notify]] entry, the daemon also keeps looking for tasks that a cap holds.
TOML = ROOMY.replace("concurrency = 1000", "servers = []") + '[[notify]]\ncommand = "true"'


def main(tasks: int) -> None:
    with (
        InstantModel(1) as model,
        scratch(model.url, TOML, stub=False) as none,
        scratch(model.url, TOML, stub=False) as many,
    ):
        model.call = lambda step: ("wait", {"seconds": 0.01})
        for world in (none, many):
            world.serve()
            submit(world, WARM_UP_TASKS)
            wait_until_idle(world)
        model.call = lambda step: ("wait", {"seconds": 86_400})
        submit(many, tasks)
        until(lambda: many.sql("SELECT COUNT(*) FROM tasks WHERE hold = 'wait'") == [(tasks,)], seconds=1800)
        compare("In the process that ran them", none, many, tasks)
        for world in (none, many):
            world.processes[-1].terminate()
            world.processes[-1].wait()
            world.serve()
        compare("After a restart", none, many, tasks)


def submit(world: World, tasks: int) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(world.post, (f"Task {number}." for number in range(tasks))))


def compare(title: str, none: World, many: World, tasks: int) -> None:
    time.sleep(SETTLING_SECONDS)
    families = [family(world.processes[-1].pid) for world in (none, many)]
    before = [sum(map(cpu_seconds, pids)) for pids in families]
    time.sleep(MEASURED_SECONDS)
    cpu = [1000 * (sum(map(cpu_seconds, pids)) - was) for pids, was in zip(families, before, strict=True)]
    memory = [sum(map(memory_mb, pids)) for pids in families]
    assert many.sql("SELECT COUNT(*) FROM tasks WHERE hold = 'wait'") == [(tasks,)]
    print(f"{title}, with none asleep and with {tasks:,}:")
    print(f"  CPU in {MEASURED_SECONDS} s: {cpu[0]:.1f} and {cpu[1]:.1f} ms ({cpu[1] / cpu[0] - 1:+.1%})")
    print(f"  memory: {memory[0]:.1f} and {memory[1]:.1f} MB ({memory[1] / memory[0] - 1:+.1%})", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
