"""Takeover time and the cost of a step, on three nodes with real Postgres and Temporal and a scripted model.

.ci/install-cluster && python benchmarks/cluster.py [--takeover-seconds 15] [--rounds 3]
"""

from __future__ import annotations

import argparse
import os
import signal
import statistics
import sys
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.cluster import Cluster, PostgresServer, TemporalServer, effect
from support.model_api import say
from support.world import World, until

STEPS = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--takeover-seconds", type=float, default=15)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        PostgresServer() as postgres,
        TemporalServer() as temporal,
        Cluster(Path(folder), postgres, temporal, options.takeover_seconds) as cluster,
        closing(World(Path(folder, "single"))) as single,
    ):
        nodes = cluster.nodes(3)
        single.stub()
        single.configure('servers = ["stub"]\ngates.allow = ["stub__effect"]')
        daemon = single.serve()
        step_cost("SQLite", single, [daemon.pid])
        step_cost("cluster", nodes[0], [postgres.process.pid, temporal.process.pid, *(n.daemon.pid for n in nodes)])
        start_latency(cluster)
        for fault in (signal.SIGKILL, signal.SIGSTOP):
            seconds = [takeover(cluster, fault, f"{fault.name}{n}") for n in range(options.rounds)]
            report(f"takeover after {fault.name}: {', '.join(f'{each:.1f}' for each in seconds)} s")


def step_cost(name: str, world: World, pids: list[int]) -> None:
    """A step is a model call and a write: four commits. The scripted model and the stub server are in the time."""
    script = world.model.script
    world.model.script = lambda request: effect(f"step{request.step}") if request.step < STEPS else say("Done.")
    world.model.requests.clear()
    processes = [each for pid in pids for each in (psutil.Process(pid), *psutil.Process(pid).children())]
    before = cpu_seconds(processes)
    task = world.post(budget={"steps": 2 * STEPS, "tokens": 10**8})
    until(lambda: len(world.model.requests) > STEPS, 600)
    cpu = (cpu_seconds(processes) - before) / STEPS
    assert world.wait(task)["status"] == "done"
    gaps = sorted(1000 * (later.at - earlier.at) for earlier, later in pairwise(world.model.requests))
    report(f"step, {name}: least {gaps[0]:.1f} ms, median {statistics.median(gaps):.1f} ms, CPU {1000 * cpu:.1f} ms")
    world.model.script = script


def start_latency(cluster: Cluster) -> None:
    seconds = []
    for _ in range(10):
        task = cluster.all[0].wait(cluster.all[0].post())
        created, started = cluster.events(task, "task_created", "run_started")
        seconds.append(started["at"] - created["at"])
    report(f"submit to start: least {1000 * min(seconds):.0f} ms, median {1000 * statistics.median(seconds):.0f} ms")


def takeover(cluster: Cluster, fault: signal.Signals, prompt: str) -> float:
    """From the signal, sent during a model call, until another node makes that call again."""
    cluster.plans[prompt] = [say("Done.", hold=cluster.hold())]
    task = cluster.all[0].post(prompt)
    until(lambda: cluster.requests(prompt))
    victim, began = cluster.runner_of(task), time.monotonic()
    victim.daemon.send_signal(fault)
    until(lambda: len(cluster.requests(prompt)) == 2, 10 * cluster.takeover_seconds + 60)
    seconds = time.monotonic() - began
    cluster.release()
    assert cluster.other_than(victim).wait(task)["status"] == "done"
    cluster.up(victim)
    return seconds


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


def report(line: str) -> None:
    print(f"{line} (load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)


if __name__ == "__main__":
    main()
