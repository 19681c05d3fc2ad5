"""What each host adds to a step, how that grows, and what the same task is billed.

steps.py PEER_PYTHON [cpu] [growth] [bill] [share]
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
from pathlib import Path

import psutil
from instant_model import InstantModel
from rig import STUB, Sampler, scratch, wait_until_idle

WORKLOADS = {"short": (1, 30), "long": (1, 300), "wide": (200, 10)}  # tasks, and tool calls in each
HOSTS = os.environ.get("HOSTS", "treadle bare pydantic-ai openai-agents").split()
ROUNDS = int(os.environ.get("ROUNDS", "3"))


def cpu() -> None:
    print("Host CPU ms a step (peak MB), median of", ROUNDS)
    for workload, shape in WORKLOADS.items():
        # Round by round, so that a slow minute of the machine's falls on every host.
        rounds = [[(treadle if host == "treadle" else peer)(host, *shape) for host in HOSTS] for _ in range(ROUNDS)]
        cells = (
            f"{host} {statistics.median(run[0] for run in runs):.2f} ({runs[0][1]:.0f})"
            for host, runs in zip(HOSTS, zip(*rounds, strict=True), strict=True)
        )
        print(f"  {workload:6}", *cells, sep="   ", flush=True)


def growth() -> None:
    for steps in (300, 3000):
        with InstantModel(steps) as model, scratch(model.url) as world:
            daemon = psutil.Process(world.serve().pid)
            model.steps = 1
            world.wait(world.post())  # Pays for the lazy imports.
            model.steps, before = steps, daemon.cpu_times()
            world.post()
            wait_until_idle(world)
            user, system = (1000 * (daemon.cpu_times()[n] - before[n]) / steps for n in (0, 1))
            ((journal,),) = world.sql("SELECT SUM(LENGTH(body)) FROM events WHERE task = 2")
            print(
                f"{steps} steps, a step: {user:.2f} ms user, {system:.2f} ms kernel, {journal // steps} journal bytes"
            )


def bill() -> None:
    from support.model_api import say, use

    for host in ("treadle", "bare-streaming", "bare-caching"):
        with scratch() as world:
            tool = "stub__echo" if host == "treadle" else "echo"
            world.model.script = lambda r, tool=tool: (
                say("Done.") if r.step == 49 else use(tool, {"text": f"step {r.step}", "size": 20_000})
            )
            if host == "treadle":
                world.serve()
                world.wait(world.post())
            else:
                start_peer(host, world.model.url, 1).wait()
            print(f"{host}: {len(world.model.requests)} calls, {world.model.tokens:,} tokens, ${world.model.usd:.2f}")


def share() -> None:
    """How much of its budget a runaway gets to use, with caching on."""
    from support.model_api import say, use

    with scratch() as world:
        world.serve()
        for size in (50, 7000):
            world.model.script = lambda r, size=size: (
                use("stub__echo", {"text": f"step {r.step}", "size": size}) if r.may_call else say("Checkpoint.")
            )
            worth = world.wait(world.post(f"Twenty steps of {size}.", budget={"steps": 20}))["usage"]
            for kind, cap in (("tokens", worth["tokens"]), ("usd", round(worth["usd"], 4)), ("usd", 1.0)):
                used = world.wait(world.post(f"{size}: {cap} {kind}.", budget={kind: cap}))["usage"][kind]
                print(f"Results of {size} bytes, a budget of {cap} {kind}: {used / cap:.0%} used")


def treadle(_: str, tasks: int, steps: int) -> tuple[float, float]:
    with InstantModel(steps) as model, scratch(model.url) as world:
        model.on_request = sampler = Sampler(tasks * (steps + 1))
        sampler.pid = world.serve().pid
        for number in range(tasks):
            world.post(f"Task {number}.")
        ms = sampler.ms_a_step()
        wait_until_idle(world)
        assert world.sql("SELECT DISTINCT status FROM tasks") == [("done",)]
        return ms, sampler.peak_mb


def peer(name: str, tasks: int, steps: int) -> tuple[float, float]:
    with InstantModel(steps) as model:
        model.on_request = sampler = Sampler(tasks * (steps + 1))
        with start_peer(name, model.url, tasks) as process:
            sampler.pid = process.pid
            return sampler.ms_a_step(), sampler.peak_mb


def start_peer(name: str, url: str, tasks: int) -> subprocess.Popen[bytes]:
    command = [sys.argv[1], Path(__file__).with_name("peers.py"), name, url, str(tasks), STUB]
    return subprocess.Popen(command, env={"PATH": os.defpath})


if __name__ == "__main__":
    for part in (cpu, growth, bill, share):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part()
