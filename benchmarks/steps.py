"""What each host adds to a step, how that grows, and what the same task is billed.

steps.py PEER_PYTHON [cpu] [growth] [bill] [share]
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
from coding_tasks import coding_tasks, play
from instant_model import InstantModel
from rig import PATIENCE_SECONDS, ROOMY, Sampler, all_done, scratch

from support.model_api import say, use
from support.world import STUB

HOSTS = os.environ.get("HOSTS", "treadle treadle-openai bare pydantic-ai openai-agents").split()
ROUNDS = int(os.environ.get("ROUNDS", "0"))  # in place of each workload's own
GROWTH_ROUNDS = 3
BILL_TASKS = 40


class Workload(NamedTuple):
    tasks: int
    steps: int  # tool calls in each
    rounds: int
    writes: bool = False  # whether the tool says that it writes, which only Treadle heeds
    clients: int = 1  # that submit to Treadle. A peer always starts all its tasks at once


WORKLOADS = {
    "short": Workload(1, 30, rounds=61),
    "short, writing": Workload(1, 30, rounds=21, writes=True),
    "long": Workload(1, 300, rounds=61),
    "wide": Workload(200, 10, rounds=7),
    "wide, at once": Workload(200, 10, rounds=3, clients=16),  # One client keeps only some of them under way.
}


def cpu() -> None:
    print("Host CPU ms a step, and the first host's as a ratio of it, round by round: median (least to most)")
    for name, workload in WORKLOADS.items():
        rounds = [side_by_side(workload, first=number) for number in range(ROUNDS or workload.rounds)]
        print(f"{name}, {len(rounds)} rounds")
        for host in HOSTS:
            ratios = [ms[HOSTS[0]] / ms[host] for ms in rounds]
            print(f"  {host:14} {spread([ms[host] for ms in rounds]):24} {spread(ratios)}", flush=True)


def side_by_side(workload: Workload, first: int) -> dict[str, float]:
    """One round. A shared machine's speed changes by the second, so hosts run as close together as they can."""
    order = [HOSTS[(first + n) % len(HOSTS)] for n in range(len(HOSTS))]
    if workload.tasks > 1:  # Holding these back would move the cost of starting tasks out of the measure.
        return {host: alone(host, workload) for host in order}
    with ExitStack() as stack:
        samplers = {host: stack.enter_context(at_work(host, workload, held=True)) for host in order}
        for sampler in samplers.values():
            sampler.wait_for_first()
        return {host: sampler.ms_a_step() for host, sampler in samplers.items()}


def alone(host: str, workload: Workload) -> float:
    with at_work(host, workload, held=False) as sampler:
        return sampler.ms_a_step()


@contextmanager
def at_work(host: str, workload: Workload, held: bool) -> Iterator[Sampler]:
    with InstantModel(workload.steps) as model, ExitStack() as stack:
        model.on_request = sampler = Sampler(workload.tasks * (workload.steps + 1), held)
        world = None
        if host.startswith("treadle"):
            toml, api = ROOMY + 'gates.allow = ["stub__echo"]' * workload.writes, host.partition("-")[2] or "anthropic"
            world = stack.enter_context(scratch(model.url, toml, api=api))
            world.stub(*["echo-writes"] * workload.writes)
            sampler.pid = world.serve().pid
            with ThreadPoolExecutor(workload.clients) as clients:
                list(clients.map(world.post, [f"Task {number}." for number in range(workload.tasks)]))
        else:
            sampler.pid = stack.enter_context(peer(host, model.url, workload.tasks))
        try:
            yield sampler
        finally:
            sampler.finish()
        if world:
            all_done(world, model, workload.tasks)
    assert model.completed == workload.tasks, f"{host} did not bring back every result"


def growth() -> None:
    rounds = [{steps: one_long_task(steps) for steps in (300, 3000)} for _ in range(GROWTH_ROUNDS)]
    for steps in (300, 3000):
        user, kernel, journal = map(statistics.median, zip(*(each[steps] for each in rounds), strict=True))
        print(f"{steps} steps, a step: {user:.2f} ms user, {kernel:.2f} ms kernel, {journal:.0f} journal bytes")
    print("3000 against 300, sending included:", spread([sum(each[3000][:2]) / sum(each[300][:2]) for each in rounds]))


def one_long_task(steps: int) -> tuple[float, float, float]:
    with InstantModel(1) as model, scratch(model.url) as world:
        daemon = psutil.Process(world.serve().pid)
        world.wait(world.post())  # Pays for the lazy imports.
        model.steps, before = steps, daemon.cpu_times()
        world.post()
        all_done(world, model, 2)
        after = daemon.cpu_times()
        ((journal,),) = world.sql("SELECT SUM(LENGTH(body)) FROM events WHERE task = 2")
        return 1000 * (after.user - before.user) / steps, 1000 * (after.system - before.system) / steps, journal / steps


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def bill() -> None:
    """The model has a window of a million tokens, so that the bare loop's requests always fit."""
    tasks = coding_tasks(BILL_TASKS)
    print(f"{len(tasks)} tasks, {sum(map(len, tasks)) + len(tasks)} calls")
    for host in ("treadle", "bare-caching", "bare-streaming"):
        with scratch() as world:
            world.configure(window=1_000_000)
            world.model.keep_bodies = False
            world.model.script = partial(play, tasks, "stub__echo" if host == "treadle" else "echo")
            if host == "treadle":
                world.serve()
                ended = [world.wait(world.post(f"Task {number}.")) for number in range(len(tasks))]
                assert all(task["status"] == "done" for task in ended)
            else:
                with peer(host, world.model.url, len(tasks)):
                    pass
            assert not world.model.rejections and len(world.model.requests) == sum(map(len, tasks)) + len(tasks)
            print(f"{host}: {world.model.tokens:,} tokens, ${world.model.usd:.2f}", flush=True)


def share() -> None:
    """How much of its budget a runaway gets to use, with caching on."""
    with scratch() as world:
        world.serve()
        for size in (50, 7000):
            world.model.script = lambda r, size=size: (
                use("stub__echo", {"text": f"step {r.step}", "size": size}) if r.may_call else say("Checkpoint.")
            )
            worth = world.wait(world.post(f"Twenty steps of {size}.", budget={"steps": 20}))["usage"]
            for kind, cap in (("tokens", worth["tokens"]), ("usd", round(worth["usd"], 4)), ("usd", 0.1), ("usd", 1.0)):
                task = world.wait(world.post(f"{size}: {cap} {kind}.", budget={kind: cap}))
                used, writer = task["usage"], "model" if task["result"] == "Checkpoint." else "journal"
                print(
                    f"Results of {size} bytes, a budget of {cap} {kind}: {used[kind] / cap:.0%} used"
                    f" in {used['steps']} calls, checkpoint by the {writer}"
                )


@contextmanager
def peer(name: str, url: str, tasks: int) -> Iterator[int]:
    """Gives its process id, and then waits for it to succeed."""
    command = [sys.argv[1], Path(__file__).with_name("peers.py"), name, url, str(tasks), STUB]
    with subprocess.Popen(command, env={"PATH": os.defpath}) as process:
        try:
            yield process.pid
            assert process.wait(PATIENCE_SECONDS) == 0, f"{name} failed"
        finally:
            process.kill()


if __name__ == "__main__":
    for part in (cpu, growth, bill, share):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part()
