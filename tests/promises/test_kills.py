"""Real processes, really killed. KILLS=200 runs the long form."""

import itertools
import os
import random
import signal
import threading
import time
from collections import Counter

import psutil
import pytest

from support.model_api import say, use
from support.world import until

KILLS = int(os.environ.get("KILLS", "4"))
AIMED_KILLS = 2  # The first ones wait for a write that does not end. The rest fall where chance puts them.


@pytest.mark.timeout(60 + 30 * KILLS)
def test_no_kill_loses_a_task_or_repeats_an_effect(world):
    world.stub()
    world.configure('gates.allow = ["stub__*"]\nservers = ["stub"]\nbudget.daily_usd = 100_000')
    chance, tasks = random.Random(9), []
    endless = {f"task{4 * kill}/1" for kill in range(min(AIMED_KILLS, KILLS))}

    def script(request):
        if request.step >= 6:
            return say("Done.", delay=0.02)
        key = f"{request.texts[0]}/{request.step}"
        write = use("stub__effect", {"key": key, "seconds": 600 if key in endless else 0.03}, thinking="Hm.")
        return write if request.step % 2 else use("stub__echo", {"text": str(request.step)}, delay=0.02)

    world.model.script = script
    for kill in range(KILLS):
        daemon = world.serve()
        tasks += [world.post(f"task{4 * kill + number}") for number in range(4)]
        if (target := f"task{4 * kill}/1") in endless:
            until(lambda target=target: target in world.effects)
        else:
            time.sleep(chance.uniform(0, 0.5))
        daemon.kill()
        daemon.wait()

    world.serve()
    parked = Counter()
    for task in tasks:
        while (now := world.wait(task))["status"] == "escalated":
            parked[now["reason"]] += 1
            world.api.post(f"/v1/tasks/{task['id']}/resume").raise_for_status()
        assert now["status"] == "done" and len(world.events(task, "model_replied")) == 7

    print(f"{KILLS} kills, {len(tasks)} tasks, {len(world.effects)} effects, parked: {dict(parked)}")
    cut_short = {key for task in tasks for key in writes_with_no_result(world, task)}
    assert endless and endless <= cut_short & set(world.effects), "the kills missed the writes"
    assert parked["outcome_unknown"] == len(cut_short)
    assert parked.keys() <= {"outcome_unknown", "interrupted"}
    assert len(set(world.effects)) == len(world.effects) >= 3 * len(tasks) - parked["outcome_unknown"]
    assert world.api.get("/v1/spend").json()["usd"] >= world.model.usd - 1e-6


def writes_with_no_result(world, task):
    calls = [call for event in world.events(task, "model_replied") for call in event["reply"]["calls"]]
    begun = {event["call_id"] for event in world.events(task, "tool_started")}
    ended = {event["call_id"] for event in world.events(task, "tool_finished")}
    return [call["arguments"]["key"] for call in calls if call["id"] in begun - ended]


@pytest.mark.long
def test_fifty_tasks_stay_under_one_daily_cap_through_a_kill(world):
    world.stub()
    world.configure("concurrency = 50\nbudget.daily_usd = 6\nbudget.output_tokens = 2000")
    numbers = itertools.count()
    world.model.script = lambda request: use("stub__echo", {"text": str(next(numbers))}, greedy=True, delay=0.2)
    daemon = world.serve()
    for _ in range(50):
        world.post()
    until(lambda: len(world.model.requests) >= 60)
    daemon.kill()
    daemon.wait()

    world.serve()
    until(lambda: world.sql("SELECT COUNT(*) FROM tasks WHERE reason = 'daily_usd'") == [(50,)])

    assert 3 < world.model.usd <= world.api.get("/v1/spend").json()["usd"] <= 6


def test_an_approval_given_twice_after_a_kill_has_one_effect(world):
    world.stub()
    world.model.will(use("stub__effect", {"key": "deploy"}))
    daemon = world.serve()
    task = world.wait(world.post())
    assert task["status"] == "waiting"
    daemon.kill()
    daemon.wait()

    world.serve()
    (approval,) = world.api.get("/v1/approvals").json()["items"]
    together, statuses = threading.Barrier(2), []

    def approve():
        together.wait()
        statuses.append(world.api.post(f"/v1/approvals/{approval['id']}", json={"decision": "approve"}).status_code)

    threads = [threading.Thread(target=approve) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert (sorted(statuses), world.wait(task)["status"], world.effects) == ([200, 409], "done", ["deploy"])
    assert [event["by"] for event in world.events(task, "approval_decided")] == [psutil.Process().username()]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_no_child_outlives_the_daemon_and_a_read_is_run_again(world, how):
    world.stub("stubborn")
    world.configure('gates.allow = ["shell__run"]\nsandbox.enabled = false\ndrain_seconds = 0.2')
    answers = {
        "read": use("stub__wait", {"seconds": 4}),
        "shell": use("shell__run", {"command": "touch up; sleep 600"}),
    }
    world.model.script = lambda request: say("Done.") if request.step else answers[request.prompt]
    daemon = world.serve()
    shell = world.post("shell")
    until((world.workspace / "up").exists)
    read = world.post("read")
    until(lambda: world.events(read, "model_replied"))
    children = psutil.Process(daemon.pid).children(recursive=True)

    daemon.send_signal(how)

    assert daemon.wait(60) == (0 if how == signal.SIGTERM else -how) and len(children) >= 4
    until(lambda: not any(map(alive, children)))
    world.serve()
    assert (world.wait(read)["status"], world.wait(shell)["reason"]) == ("done", "outcome_unknown")
    assert len(world.model.requests) == 3


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
