"""Three nodes, and what happens when one of them, Postgres or Temporal fails."""

import asyncio
import contextlib
import json
import signal

import pytest

from support.cluster import effect
from support.model_api import say, use
from support.world import eventually, until


async def test_a_node_that_cannot_reach_postgres_is_replaced_and_does_nothing_when_it_can_again(apart):
    cut_off, heir = apart.node(), apart.node()
    apart.sql("CREATE ROLE cut_off LOGIN SUPERUSER")
    cut_off.configure(postgres=apart.postgres.url(apart.database).replace("treadle@", "cut_off@"))
    apart.plans["cut off"] = [iter([effect("stale", hold=apart.hold()), effect("fresh")]).__next__]

    async with cut_off.running() as host:
        task = await cut_off.submit("cut off")
        await eventually(lambda: apart.requests("cut off"))
        await asyncio.to_thread(apart.sql, "ALTER ROLE cut_off NOLOGIN")
        apart.sql("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE usename = 'cut_off'")
        apart.release()

        assert (await heir.outcome(task))["status"] == "done"
        journal = apart.events(task)
        apart.sql("ALTER ROLE cut_off LOGIN")
        await host.drain(90)

    assert (apart.events(task), cut_off.effects, heir.effects) == (journal, [], ["fresh"])


def test_a_killed_nodes_tasks_are_taken_over_and_no_effect_happens_twice(cluster):
    hold, tasks = cluster.hold(), {}
    for n in range(50):  # Until one node has a task of each kind. Temporal chooses who gets which.
        prompt = f"killed-{n}."
        middle = effect(f"{prompt}2", seconds=600) if n % 2 else effect(f"{prompt}2", hold=hold)
        cluster.plans[prompt] = [effect(f"{prompt}1"), middle, effect(f"{prompt}3")]
        task = cluster.all[n % 3].post(prompt)
        until(lambda: len(cluster.effects(prompt) if n % 2 else cluster.requests(prompt)) == 2)  # noqa: B023
        victim = cluster.runner_of(task)
        if (victim, n % 2) in tasks:
            victim.act(f"tasks/{task['id']}/cancel")
        tasks.setdefault((victim, n % 2), task)
        if (victim, 0) in tasks and (victim, 1) in tasks:
            break
    thinking, writing, survivor = tasks[victim, 0], tasks[victim, 1], cluster.other_than(victim)

    victim.kill()
    cluster.release()

    assert survivor.wait(thinking)["status"] == "done"
    assert cluster.effects(thinking["prompt"]) == [f"{thinking['prompt']}{n}" for n in (1, 2, 3)]
    assert [node == victim.name for _, node in cluster.requests(thinking["prompt"])] == [True] * 2 + [False] * 3
    assert survivor.show(thinking)["usage_estimated"]  # The call that was lost is counted at its worst.
    assert survivor.wait(writing)["reason"] == "outcome_unknown"
    survivor.act(f"tasks/{writing['id']}/resume")
    assert survivor.wait(writing)["status"] == "done"
    assert cluster.effects(writing["prompt"]) == [f"{writing['prompt']}{n}" for n in (1, 2, 3)]
    assert survivor.cli("replay", writing["id"]).returncode == 0


@contextlib.contextmanager
def commit_paused(cluster, event):
    """Postgres stops inside the COMMIT of such an event. Gives a way to tell that it has got there."""
    cluster.sql(f"""
        CREATE TABLE pause AS SELECT 1;
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN WHILE EXISTS (SELECT FROM pause) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER pause AFTER INSERT ON events INITIALLY DEFERRED FOR EACH ROW
            WHEN (strpos(NEW.body, '"type":"{event}"') > 0) EXECUTE FUNCTION pause()""")
    try:
        yield lambda: cluster.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    finally:
        cluster.sql("DELETE FROM pause")
        cluster.sql("DROP FUNCTION pause CASCADE; DROP TABLE pause")


def wake_and_settle(cluster, node):
    """Once it has run a task of its own again, it has done all that it was going to do about the old one."""
    node.daemon.send_signal(signal.SIGCONT)
    until(lambda: node.wait(task := node.post("after")) and cluster.requests("after")[-1][1] == node.name and task)


def test_a_node_that_was_frozen_and_replaced_writes_nothing_and_starts_no_call(cluster):
    first, second = cluster.hold(), cluster.hold()
    answers = iter([effect("frozen-stale", hold=first), effect("frozen-2", hold=second)])
    cluster.plans["frozen"] = [effect("frozen-1"), lambda: next(answers), say("Ended.")]
    task = cluster.all[0].post("frozen")
    until(lambda: len(cluster.requests("frozen")) == 2)
    frozen = cluster.runner_of(task)

    frozen.daemon.send_signal(signal.SIGSTOP)
    first.set()  # So an answer that asks for a write is waiting when it wakes.
    until(lambda: len(cluster.requests("frozen")) == 3)
    heir, journal = cluster.runner_of(task), cluster.events(task)
    wake_and_settle(cluster, frozen)

    assert (cluster.runner_of(task), cluster.events(task)) == (heir, journal)
    second.set()
    assert frozen.wait(task)["result"] == "Ended."
    assert cluster.requests("frozen") == [(0, frozen.name), (1, frozen.name), (1, heir.name), (2, heir.name)]
    assert cluster.effects("frozen-") == ["frozen-1", "frozen-2"]


@pytest.mark.parametrize(("intent", "ending"), [("tool_started", "escalated"), ("model_called", "done")])
def test_a_node_that_froze_between_an_intent_and_its_send_does_not_send(cluster, intent, ending):
    cluster.plans[intent] = [effect(intent)]
    with commit_paused(cluster, intent) as reached:
        task = cluster.all[0].post(intent)
        until(reached)
        frozen = cluster.runner_of(task)
        frozen.daemon.send_signal(signal.SIGSTOP)
    assert cluster.events(task, intent)

    assert cluster.other_than(frozen).wait(task)["status"] == ending
    journal, requests = cluster.events(task), cluster.requests(intent)
    wake_and_settle(cluster, frozen)

    assert (cluster.events(task), cluster.requests(intent)) == (journal, requests)
    assert intent not in frozen.effects


def load(cluster, name, count=24):
    """Tasks of two writes each. Returns once the first few can end, and the rest are in mid-flight or queued."""
    hold, tasks = cluster.hold(), []
    for n in range(count):
        prompt = f"{name}-{n:02}"
        waits = {"hold": hold} if n >= 4 else {}
        cluster.plans[prompt] = [effect(f"{prompt}a", 0.2), use("stub__big", {"megabytes": 0.02}, **waits)]
        cluster.plans[prompt] += [effect(f"{prompt}b")]
        tasks.append(cluster.all[n % 3].post(prompt))
    until(lambda: len(cluster.effects(name)) >= 14)
    return tasks


def assert_all_done_once(node, name, tasks):
    cluster = node.cluster
    assert [node.wait(task)["status"] for task in tasks] == ["done"] * len(tasks)
    assert cluster.effects(name) == [f"{task['prompt']}{step}" for task in tasks for step in "ab"]
    for task in tasks:
        assert len(cluster.requests(task["prompt"])) <= len(cluster.events(task, "model_called"))


def test_postgres_restarted_under_load_loses_no_task(cluster):
    tasks = load(cluster, "postgres")

    with cluster.postgres.away():
        cluster.release()  # Answers arrive with nowhere to be stored.
        until(lambda: sum("is waiting for the store" in node.log for node in cluster.all))
        for node in cluster.all:
            refusal = node.api.post("/v1/tasks", json={"prompt": "refused"})
            assert (refusal.status_code, "Cannot use Postgres" in refusal.json()["error"]) == (503, True)
        assert "Cannot use Postgres" in cluster.all[0].cli("status").stderr
        assert all(step <= 1 for task in tasks[4:] for step, _ in cluster.requests(task["prompt"]))

    assert_all_done_once(cluster.all[0], "postgres", tasks)
    assert not cluster.requests("refused")


@pytest.mark.parametrize("amnesia", [False, True], ids=["with its data", "with its data lost"])
def test_temporal_restarted_under_load_loses_no_task(cluster, amnesia):
    name = f"temporal{amnesia}"
    tasks, victim = load(cluster, name), None

    with cluster.temporal.away():
        until(lambda: all("Cannot use Temporal" in node.problems for node in cluster.all))
        late = cluster.all[1].post("late")
        if amnesia:  # And a node dies meanwhile, so nobody but Postgres remembers its runs.
            cluster.temporal.forget()
            running = [task for task in tasks[4:] if cluster.runner_of(task)]
            until(lambda: all(len(cluster.requests(task["prompt"])) == 2 for task in running))
            until(lambda: not any(map(cluster.runner_of, tasks[:4])))  # So that no write is in flight.
            victim = cluster.runner_of(running[0])
            victim.kill()
        assert cluster.sql("SELECT status FROM tasks WHERE id = %s", late["id"]) == [("queued",)]
    cluster.release()

    witness = cluster.other_than(victim)
    assert_all_done_once(witness, name, tasks)
    assert witness.wait(late)["status"] == "done"
    assert any(cluster.events(task, "run_cut") for task in tasks) == amnesia  # A live node's runs are undisturbed.


def test_a_retried_or_terminated_workflow_neither_stops_a_live_run_nor_strands_a_dead_one(cluster):
    cluster.plans["terminated"] = [say("Ended.", hold=cluster.hold())]
    task = cluster.all[0].post("terminated")
    until(lambda: cluster.requests("terminated"))
    [(identity,)], runner = cluster.sql("SELECT id FROM cluster"), cluster.runner_of(task)
    workflow = ("--workflow-id", f"treadle-{identity}/{task['id']}/1")

    def attempt():
        described = json.loads(cluster.temporal.cli("workflow", "describe", *workflow, "-o", "json").stdout)
        return described["pendingActivities"][0].get("lastStartedTime") and described["pendingActivities"][0]["attempt"]

    # A node that Postgres still hears from keeps its run, whatever Temporal thinks.
    cluster.temporal.fail_activity(workflow[1])
    until(lambda: attempt() == 2)
    assert cluster.temporal.cli("workflow", "terminate", *workflow).returncode == 0
    assert (cluster.runner_of(task), cluster.events(task, "run_cut")) == (runner, [])

    runner.kill()
    cluster.release()
    assert cluster.other_than(runner).wait(task)["result"] == "Ended."


@pytest.mark.parametrize("away", [False, True], ids=["Temporal up", "Temporal away"])
def test_a_node_that_is_told_to_stop_finishes_its_call_and_hands_the_task_on(cluster, away):
    name = f"drained{away}"
    cluster.plans[name] = [effect(name, hold=cluster.hold()), say("Ended.")]
    task = cluster.all[0].post(name)
    until(lambda: cluster.requests(name))
    leaving = cluster.runner_of(task)

    with cluster.temporal.away() if away else contextlib.nullcontext():
        leaving.daemon.terminate()
        until(lambda: leaving.get("status")["draining"])
        cluster.release()
        assert leaving.daemon.wait(60) == 0

    assert cluster.other_than(leaving).wait(task)["result"] == "Ended."
    assert (cluster.effects(name), cluster.events(task, "run_cut"), len(cluster.requests(name))) == ([name], [], 2)
