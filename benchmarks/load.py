"""What the daemon holds and how it answers: idle, crowded, with a full store, a huge result, and over a soak.

load.py [crowd] [idle] [stored] [client] [latency] [huge] [soak]
"""

from __future__ import annotations

import itertools
import json
import resource
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psutil
from instant_model import InstantModel
from rig import (
    PATIENCE_SECONDS,
    ROOMY,
    World,
    all_done,
    cpu_seconds,
    family,
    memory_mb,
    multiply,
    scratch,
    wait_until_idle,
)

from support.http_stub import http_stub
from support.model_api import ModelAPI
from support.world import until
from treadle.ops.pruning import FIRST_SECONDS


def crowd(tasks: int = 1000, steps: int = 5, delay: float = 2.0) -> None:
    with InstantModel(steps, delay) as model, scratch(model.url) as world:
        pid = world.serve().pid
        began, cpu = time.monotonic(), cpu_seconds(pid)
        submit_all(world, tasks)
        all_done(world, model, tasks)
        wall, cpu, latency = time.monotonic() - began, cpu_seconds(pid) - cpu, (steps + 1) * delay
        print(
            f"{tasks} tasks done in {wall:.1f} s: {wall / max(cpu, latency):.2f} times the greater of"
            f" CPU ({cpu:.1f} s) and latency ({latency:.0f} s); peak {memory_mb(pid, peak=True):.0f} MB"
        )
        time.sleep(45)  # The model's connections close after 30 s.
        print(f"  {memory_mb(pid):.0f} MB afterwards")


def idle() -> None:
    toml = """
    gates.allow = ["*"]
    http.private_hosts = ["127.0.0.1"]
    budget = { steps = 100, tokens = 100_000_000, usd = 1000, daily_usd = 10_000 }
    """
    with InstantModel(60) as model, scratch(model.url, toml, stub=False) as world, ModelAPI() as site:
        (world.workspace / "notes").write_text("".join(f"line {n} {'-' * 60}\n" for n in range(100)))
        model.call = lambda step: [
            ("fs__read", {"path": "notes", "offset": 1 + step // 3}),
            ("shell__run", {"command": f"cat notes; echo {step}"}),
            ("http__get", {"url": f"{site.url}/v1/models?n={step}"}),
        ][step % 3]
        pid = world.serve().pid
        print("Idle, before any task:", idle_cost(pid))
        submit_all(world, 32)
        wait_until_idle(world)
        assert world.sql("SELECT DISTINCT status, steps FROM tasks") == [("done", 61)]
        assert not world.sql("""SELECT 1 FROM events WHERE body LIKE '%"is_error":true%'""")
        time.sleep(70)  # A built-in server stops after a minute unused.
        print("Idle, after 32 tasks of 60 steps that used all the built-in servers:", idle_cost(pid))


def stored() -> None:
    for waiting, held, finished in ((1, 1, 1), (10_000, 9000, 100_000)):
        with InstantModel(1) as model, scratch(model.url) as world:
            world.write("agents.d/capped.toml", "budget.daily_usd = 0.001")
            daemon = world.serve()
            copies = {world.wait(world.post())["id"]: finished - 1}
            model.call = lambda step: ("effect", {"key": "k"})
            copies[world.wait(world.post())["id"]] = waiting - 1
            copies[world.post(agent="capped")["id"]] = held - 1
            until(lambda world=world: world.sql("SELECT 1 FROM tasks WHERE reason = 'daily_usd'"))
            for task_id, count in copies.items():
                multiply(world, task_id, count)
            counts = dict(world.sql("SELECT status, COUNT(*) FROM tasks GROUP BY 1"))
            assert counts == {"waiting": waiting, "queued": held, "done": finished}
            starts = []
            for _ in range(5):
                daemon.terminate()
                daemon.wait()
                began = time.monotonic()
                daemon = world.serve()
                starts.append(time.monotonic() - began)
            before = cpu_seconds(daemon.pid)
            time.sleep(FIRST_SECONDS + 2)
            settling, cost = 1000 * (cpu_seconds(daemon.pid) - before), idle_cost(daemon.pid)
            print(f"{counts}: start {statistics.median(starts):.2f} s; then {settling:.0f} ms of CPU; then idle {cost}")
            for query in ("", "status=failed", "agent=none", "search=none"):
                took = median_ms(lambda w=world, q=query: w.api.get(f"/v1/tasks?limit=2&{q}").raise_for_status())
                print(f"  list {query}: {took:.1f} ms")
            print(f"  submit: {median_ms(world.post, pause=0.1):.1f} ms", flush=True)


def client() -> None:
    def cpu(run: Callable[[], object]) -> float:
        def once() -> float:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            run()
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

        return statistics.median(once() for _ in range(5))

    with InstantModel(0) as model, scratch(model.url) as world:
        world.serve()
        imports = cpu(lambda: subprocess.run([sys.executable, "-c", "import anthropic, mcp"], check=True))
        for command in (["submit", "Task."], ["list"], ["--help"]):
            seconds = cpu(lambda command=command: world.cli(*command).check_returncode())
            print(f"treadle {command[0]}: {seconds:.2f} s CPU, {seconds / imports:.2f} of the imports' {imports:.2f} s")


def latency() -> None:
    with InstantModel(0) as model, scratch(model.url) as world:
        world.serve()
        arrived = threading.Semaphore(0)
        model.on_request = arrived.release

        def submit() -> None:
            world.post()
            assert arrived.acquire(timeout=PATIENCE_SECONDS)

        print(f"Submit to first request: {median_ms(submit, 0.05):.1f} ms")


def huge() -> None:
    for transport, megabytes in itertools.product(("stdio", "HTTP"), (60, 200)):
        with InstantModel(1) as model, scratch(model.url) as world, http_stub() as site:
            if transport == "HTTP":
                site.events = True
                world.write("servers.d/stub.json", json.dumps({"mcpServers": {"stub": {"url": site.url}}}))
            pid = world.serve().pid
            world.wait(world.post())
            model.call = lambda step, megabytes=megabytes: ("big", {"megabytes": megabytes})
            before, began, slowest = memory_mb(pid), time.monotonic(), 0.0
            task = world.post()
            while task["status"] in ("queued", "running"):
                asked = time.monotonic()
                task = world.show(task)
                slowest = max(slowest, time.monotonic() - asked)
                time.sleep(0.01)
            took, outcome = time.monotonic() - began, "an error" if world.results(task)[0]["is_error"] else "clipped"
            time.sleep(12)
            print(
                f"{megabytes} MB over {transport}: {outcome} in {took:.1f} s; slowest answer {slowest * 1000:.0f} ms;"
                f" MB before {before:.0f}, at peak {memory_mb(pid, peak=True):.0f}, after {memory_mb(pid):.0f}"
            )


def soak() -> None:
    with InstantModel(1) as model, scratch(model.url, ROOMY.replace("concurrency = 1000", "")) as world:
        pid = world.serve().pid
        for done in range(2000, 20_001, 2000):
            submit_all(world, 2000)
            all_done(world, model, done)
            print(f"{done} done: {memory_mb(pid):.1f} MB, {psutil.Process(pid).num_fds()} descriptors", flush=True)


def submit_all(world: World, tasks: int) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(world.post, (f"Task {number}." for number in range(tasks))))


def idle_cost(pid: int, seconds: float = 30) -> str:
    time.sleep(3)
    pids = family(pid)
    before = sum(map(cpu_seconds, pids))
    time.sleep(seconds)
    share = (sum(map(cpu_seconds, pids)) - before) / seconds
    return f"{share:.2%} of a core, {sum(map(memory_mb, pids)):.0f} MB in {len(pids)} processes"


def median_ms(action: Callable[[], object], pause: float = 0.0) -> float:
    times = []
    for _ in range(51):
        began = time.monotonic()
        action()
        times.append(1000 * (time.monotonic() - began))
        time.sleep(pause)
    return statistics.median(times)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for part in (crowd, idle, stored, client, latency, huge, soak):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
