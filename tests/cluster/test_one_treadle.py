"""Three nodes behave as one Treadle."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from support.cluster import effect
from support.model_api import fail, say, use
from support.world import until


def spend(cluster):
    return cluster.all[0].get("spend")


def test_a_hundred_tasks_share_one_daily_cap(cluster):
    cap, billed = spend(cluster)["usd"] + 0.5, cluster.model.usd
    cluster.configure(f"concurrency = 48\nbudget.output_tokens = 1024\nbudget.daily_usd = {cap}")
    cluster.plans["capped"] = [say("Spent.", greedy=True, delay=0.2)]

    with ThreadPoolExecutor(6) as threads:
        tasks = list(threads.map(lambda n: cluster.all[n % 3].post("capped"), range(100)))

    def count(test):
        return cluster.sql(f"SELECT COUNT(*) FROM tasks WHERE prompt = 'capped' AND {test}")[0][0]

    held = "status = 'queued' AND reason = 'daily_usd' AND not_before > updated_at + 3600"
    for ended in range(10, 101, 10):
        until(lambda: count(f"(status = 'done' OR {held})") >= ended)  # noqa: B023
    assert 0.4 < cluster.model.usd - billed <= 0.5
    assert spend(cluster)["usd"] - (cap - 0.5) == pytest.approx(cluster.model.usd - billed)
    assert (count(held) > 50, len({node for _, node in cluster.requests("capped")})) == (True, 3)

    waiting = [task for task in tasks if cluster.all[0].show(task)["status"] == "queued"]
    for task in waiting[5:]:
        cluster.all[0].act(f"tasks/{task['id']}/cancel")
    cluster.configure("")  # Raising the cap wakes the rest.
    assert [cluster.all[1].wait(task)["status"] for task in waiting[:5]] == ["done"] * 5


def test_any_node_submits_follows_approves_and_reads_clipped_output(cluster):
    a, b, c = cluster.all
    cluster.write("agents.d/careful.toml", 'gates.ask = ["stub__effect"]')
    read = use("read_output", {"id": "out-1", "pattern": "line 000029999"})
    cluster.plans["anywhere"] = [use("stub__big", {"megabytes": 3}), effect("anywhere"), read, say("Ended.")]

    task = a.post("anywhere", agent="careful")
    followed = b.api.get(f"/v1/tasks/{task['id']}/events?follow=1").text.splitlines()
    assert json.loads(followed[-1])["status"] == "waiting"
    for node in cluster.all:
        assert len(node.api.get(f"/v1/tasks/{task['id']}/outputs/out-1").content) == 3_000_000
    for copy in cluster.root.glob(f"*/state/cluster-outputs/{task['id']}/*"):
        copy.unlink()  # Whichever node goes on must fetch it.
    [approval] = c.get("approvals")["items"]
    c.act(f"approvals/{approval['id']}", decision="approve")

    assert a.wait(task)["result"] == "Ended."
    assert cluster.effects("anywhere") == ["anywhere"]
    assert "2999800: line 000029999" in cluster.events(task, "tool_finished")[-1]["result"]["text"]
    assert b.cli("replay", task["id"]).returncode == 0


def test_a_task_sleeps_asks_and_remembers_across_nodes(cluster):
    a, b, c = cluster.all
    cluster.write("agents.d/lasting.toml", 'memory = true\ngates.allow = ["remember"]')
    waits = [use("wait", {"seconds": seconds}) for seconds in (0.2, 3600)]
    note = use("remember", {"name": "region", "text": "eu \0"})
    cluster.plans["lasting"] = [*waits, use("ask_user", {"question": "Which region?"}), note, say("Ended.")]

    task = a.post("lasting", agent="lasting")
    until(lambda: len(cluster.events(task, "held")) == 2)
    assert b.show(task)["reason"] == "wait"
    b.act(f"tasks/{task['id']}/resume", message="Wake up.")
    assert c.wait(task)["reason"] == "question"
    [question] = c.get("approvals")["items"]
    c.act(f"approvals/{question['id']}/answer", text="eu")

    assert a.wait(task)["result"] == "Ended."
    timed, woken, answered, _ = [event["result"]["text"] for event in cluster.events(task, "tool_finished")]
    assert timed.startswith("Waited 0.2 s.") and "until a message" in woken and answered.endswith(": eu")
    assert [note["task_id"] for note in b.get("memory", agent="lasting")["items"]] == [task["id"]]
    later = c.wait(c.post("later", agent="lasting"))
    assert "⟦region⟧" in cluster.events(later, "task_prepared")[0]["briefing"]
    assert a.act("memory", agent="lasting", name="region", text="")["text"] == "" and not c.get("memory")["items"]


def test_a_thread_has_one_task_and_each_event_once_whichever_node_gets_it(cluster):
    a, b, c = cluster.all

    def send(node, prompt):
        body = {"prompt": prompt, "thread": "shared"}
        return node.api.post("/v1/tasks", json=body, headers={"Idempotency-Key": prompt}).raise_for_status().json()

    cluster.plans["threaded"] = [use("wait", {"seconds": 3600}), use("ask_user", {"question": "Which?"})]
    task = send(a, "threaded")
    until(lambda: b.show(task)["hold"] == "wait")
    send(b, "event-0")
    until(lambda: c.show(task)["reason"] == "question")
    with ThreadPoolExecutor(3) as threads:  # Each goes to all three nodes at once.
        for number in range(1, 9):
            accepted = threads.map(send, cluster.all, [f"event-{number}"] * 3)
            assert {each["id"] for each in accepted} == {task["id"]}
            if number > 3:
                assert a.wait(task)["status"] == "done"

    last = [request for request in cluster.model.requests if request.texts[0] == "threaded"][-1]
    assert [text.split()[-1] for text in last.texts[1:]] == [f"event-{number}" for number in range(9)]
    assert [(each["id"], each["events_waiting"]) for each in c.get("tasks", thread="shared")["items"]] == [
        (task["id"], 0)
    ]
    until(lambda: cluster.sql(f"SELECT 1 FROM snapshots JOIN tasks ON n = task WHERE id = '{task['id']}'"))
    assert not c.get("tasks", key="shared")["items"] and not c.get("approvals")["items"]
    assert b.cli("replay", task["id"]).returncode == 0


def test_temporal_sees_ids_only_and_one_workflow_for_each_run(cluster):
    cluster.plans["a private prompt"] = [iter([fail(529), say("a private answer")]).__next__]
    task = cluster.all[0].wait(cluster.all[0].post("a private prompt"))
    [(identity,)] = cluster.sql("SELECT id FROM cluster")

    def history(generation):
        name = f"treadle-{identity}/{task['id']}/{generation}"
        shown = cluster.temporal.cli("workflow", "show", "--workflow-id", name, "--detailed").stdout
        return "WorkflowExecutionCompleted" in shown and shown

    assert task["result"] == "a private answer"
    for shown in (until(lambda: history(1)), until(lambda: history(2))):
        assert (shown.count("] ActivityTaskScheduled"), "private" in shown) == (1, False)
        assert f"input[0]: {task['id']}" in shown


def test_a_cancel_reaches_the_node_that_runs_the_task_and_approvals_expire(cluster):
    cluster.write("agents.d/hasty.toml", 'gates.ask = ["stub__effect"]\ngates.expire_seconds = 0.2')
    cluster.plans |= {"cancelled": [use("stub__wait", {"seconds": 600})], "expired": [effect("expired")]}
    cancelled, expired = cluster.all[0].post("cancelled"), cluster.all[0].post("expired", agent="hasty")
    until(lambda: cluster.events(cancelled, "model_replied"))

    cluster.other_than(cluster.runner_of(cancelled)).act(f"tasks/{cancelled['id']}/cancel")

    assert cluster.all[0].wait(cancelled)["status"] == "cancelled"
    until(lambda: cluster.all[0].show(expired)["status"] == "done")
    assert (cluster.events(expired, "approval_decided")[0]["decision"], cluster.effects("expired")) == ("expire", [])


def deliver(node, delivery, **payload):
    headers = {"Authorization": "Bearer a-long-test-secret", "Idempotency-Key": delivery}
    url = f"http://127.0.0.1:{node.hooks_port}/hooks/hook"
    return httpx2.post(url, json=payload, headers=headers, timeout=90, trust_env=False).raise_for_status().json()


HOOK = 'kind = "webhook"\nscheme = "bearer"\nsecret = "a-long-test-secret"\nprompt = "hooked"\n'


def test_a_schedule_fires_once_and_a_delivery_to_every_node_is_one_task(cluster):
    cluster.write("triggers.d/hook.toml", HOOK)
    schedule = 'kind = "cron"\nschedule = "* * * * * *"\noverlap = "allow"\nprompt = "tick {{ time }}"'
    cluster.write("triggers.d/tick.toml", schedule)

    with ThreadPoolExecutor(3) as threads:
        assert len({task["id"] for task in threads.map(lambda node: deliver(node, "same"), cluster.all)}) == 1
    ticks = until(lambda: (rows := cluster.sql("SELECT prompt FROM tasks WHERE trigger_name = 'tick'"))[1:] and rows)

    assert len(set(ticks)) == len(ticks)
    assert all(prompt.startswith("tick 20") for (prompt,) in ticks)


def most_at_once(cluster, tasks):
    for task in tasks:
        assert cluster.all[0].wait(task)["status"] == "done"
    moments = [event for task in tasks for event in cluster.events(task, "run_started", "stopped")]
    steps = [1 if event["type"] == "run_started" else -1 for event in sorted(moments, key=lambda event: event["at"])]
    return max(sum(steps[: n + 1]) for n in range(len(steps)))


def test_ceilings_and_keys_hold_across_nodes_and_a_flood_leaves_room_for_people(cluster):
    cluster.configure("concurrency = 3")
    cluster.write("agents.d/single.toml", "concurrency = 1")
    cluster.write("triggers.d/hook.toml", HOOK + 'key = "{{ payload.key }}"')
    cluster.plans |= {"slow": [say("Ended.", delay=0.1)], "hooked": [say("Ended.", hold=cluster.hold())]}
    flood = [deliver(cluster.all[n % 3], f"flood{n}", key=n) for n in range(6)]

    single = [node.post("slow", agent="single") for node in cluster.all]
    assert most_at_once(cluster, single) == 1
    cluster.release()
    assert most_at_once(cluster, flood) == 2

    cluster.plans["hooked"] = cluster.plans["slow"]
    assert most_at_once(cluster, [deliver(node, f"keyed{node}", key="same") for node in cluster.all]) == 1


def test_a_claim_that_finds_its_key_busy_is_dispatched_again(cluster):
    cluster.write("triggers.d/hook.toml", HOOK + 'key = "one"')
    cluster.plans["hooked"] = [say("Ended.", hold=cluster.hold())]
    first, second = deliver(cluster.all[0], "first"), deliver(cluster.all[0], "second")
    until(lambda: cluster.runner_of(first))

    # As if it had been handed over just before the first was resumed.
    cluster.sql(
        "UPDATE tasks SET dispatched = generation, updated_at = %s WHERE id = %s", time.time() + 999, second["id"]
    )
    [(identity,)] = cluster.sql("SELECT id FROM cluster")
    started = cluster.temporal.cli(
        *("workflow", "start", "--type", "treadle.run", "--task-queue", f"treadle-{identity}/default"),
        *("--workflow-id", f"treadle-{identity}/{second['id']}/1", "-i", f'"{second["id"]}"', "-i", "1", "-i", "30.0"),
    )
    assert started.returncode == 0, started.stderr
    until(lambda: cluster.sql("SELECT generation FROM tasks WHERE id = %s", second["id"]) == [(2,)])
    cluster.release()

    assert most_at_once(cluster, [first, second]) == 1


def test_an_agents_tasks_and_their_children_run_on_its_queue_or_wait_for_it_in_plain_sight(cluster):
    a, _, special = cluster.all
    cluster.write("agents.d/placed.toml", 'queue = "special"\ndelegate = true\ngates.allow = ["delegate"]')
    cluster.write("agents.d/stranded.toml", 'queue = "absent"')
    cluster.plans["placed"] = [use("delegate", {"prompt": "placed child", "agent": "default"})]

    stranded, placed = a.post("stranded", agent="stranded"), [a.post("placed", agent="placed") for _ in range(4)]

    assert {a.wait(task)["status"] for task in placed} == {"done"}
    assert [node for _, node in cluster.requests("placed") + cluster.requests("placed child")] == [special.name] * 12
    until(lambda: "1 held for agent stranded: no node serves the queue absent" in a.problems)
    cluster.write("agents.d/stranded.toml", "# On the default queue.")
    assert a.wait(stranded)["status"] == "done"


def test_a_foreground_run_shares_the_ledger_and_a_dead_ones_reservation_is_settled(cluster):
    laptop, before = cluster.node(), spend(cluster)["usd"]
    cluster.all.remove(laptop)  # It has no daemon.
    cluster.plans["abandoned"] = [say("Never heard.", hold=cluster.hold())]
    try:
        done = json.loads(laptop.cli("run", "--json", "in front").stdout)
        assert cluster.requests("in front") == [(0, laptop.name)]
        assert spend(cluster)["usd"] == pytest.approx(before + done["usage"]["usd"])

        run = laptop.start("run", "abandoned")
        until(lambda: cluster.requests("abandoned"))
        assert spend(cluster)["reserved_usd"] > 0
        run.kill()

        task = cluster.all[0].wait(cluster.all[0].get("tasks", search="abandoned")["items"][0])
        assert (task["reason"], spend(cluster)["reserved_usd"]) == ("interrupted", 0)
        assert json.loads(laptop.cli("show", "--json", task["id"]).stdout)["status"] == "escalated"
    finally:
        laptop.close()


def test_a_token_has_its_agents_on_every_node_and_dies_on_all_at_once(cluster):
    a, b, c = cluster.all
    cluster.write("agents.d/theirs.toml", 'gates.ask = ["stub__effect"]')
    cluster.plans["their write"], cluster.plans["held"] = [effect("theirs")], [say("Late.", hold=cluster.hold())]
    made = a.api.post("/v1/tokens", json={"name": "ci", "role": "submitter", "agents": ["theirs"]}).json()
    ci = {"headers": {"Authorization": f"Bearer {made['token']}"}}
    other = a.wait(a.post("not theirs"))

    own = c.wait(b.api.post("/v1/tasks", json={"prompt": "their write", "agent": "theirs", "thread": "t"}, **ci).json())

    assert [task["submitted_by"] for task in c.api.get("/v1/tasks", **ci).json()["items"]] == ["ci"]
    assert c.api.get(f"/v1/tasks/{other['id']}", **ci).status_code == 404
    [approval] = c.api.get("/v1/approvals", **ci).json()["items"]
    assert c.api.get(f"/v1/approvals/{approval['id'][:8]}", **ci).json()["task_id"] == own["id"]
    status = c.api.get("/v1/status", **ci).json()
    assert (status["tasks"]["waiting"], status["spend"]["usd"]) == (1, own["usage"]["usd"])
    assert [c.api.get(f"/v1/{path}", **ci).status_code for path in ("spend", "memory")] == [200, 200]

    held = a.post("held", agent="theirs")
    with c.api.stream("GET", f"/v1/tasks/{held['id']}/events?follow=1", **ci) as stream:
        a.api.post("/v1/tokens/ci/revoke").raise_for_status()
        assert b.api.get("/v1/tasks", **ci).status_code == 401
        with pytest.raises((httpx2.RemoteProtocolError, httpx2.ReadError)):
            stream.read()
