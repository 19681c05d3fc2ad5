"""`sync`, a repeatable `finish`, and tasks that sleep or ask, on Postgres and Temporal."""

import contextlib

from support.model_api import say, use
from support.world import World, until
from treadle.service.requests import Answer, NewTask

# Its first run asks to be tried again, and its second lasts until its node is killed.
FINISH = "echo >> runs; case $(wc -l < runs) in 1) exit 75;; 2) while kill -0 $PPID; do sleep 0.1; done;; esac"


def test_a_repeatable_finish_outlasts_an_outage_and_its_node_and_each_event_is_synced(cluster):
    settings = f"sync = 'echo $TREADLE_THREAD >> syncs'\nfinish = '{FINISH}'\nrepeatable = ['finish']"
    cluster.write("agents.d/publisher.toml", settings)
    runs, syncs = cluster.workspace / "runs", cluster.workspace / "syncs"
    task = cluster.all[0].post("publish", agent="publisher", thread="published")
    until(lambda: runs.exists() and runs.read_text() == "\n\n")

    other = cluster.other_than(runner := cluster.runner_of(task))
    other.post("And again.", agent="publisher", thread="published")
    runner.kill()
    task = other.wait(task)

    assert (task["status"], task["unknown_writes"], len(cluster.requests("publish"))) == ("done", [], 2)
    assert [event["ok"] for event in cluster.events(task, "command_finished")] == [False, True, True]
    assert syncs.read_text().split() == ["published"] * 5  # At the start, for the retry, the event and each answer.
    assert other.cli("replay", task["id"]).returncode == 0


async def test_imported_tasks_go_on_sleeping_and_asking_and_keep_their_threads(apart, tmp_path):
    node = apart.node()
    with contextlib.closing(World(tmp_path / "single")) as single:
        single.configure("servers = []")
        single.model.will(use("wait", {"seconds": 9999}), use("wait", {"seconds": 9999}))
        single.model.will(use("ask_user", {"question": "Which?"}))
        async with single.running() as host:
            long, short = [
                await single.once(await host.tasks.submit(NewTask(prompt=name, thread=name)), lambda now: now["hold"])
                for name in ("long", "short")
            ]
            asking = await single.run("asking")
        single.sql("UPDATE tasks SET not_before = not_before - 9999 WHERE id = ?", short["id"])
        assert node.cli("cluster", "import", str(single.state)).returncode == 0

        apart.plans["asking"] = [None, say("Answered.")]
        async with node.running() as host:
            assert (await node.outcome(short))["status"] == "done"
            assert (await host.tasks.show(long["id"]))["held_until"] == long["held_until"]
            [question] = (await host.tasks.approvals())["items"]
            await host.tasks.answer(question["id"], Answer(text="This."), "tester")
            assert (await node.outcome(asking))["result"] == "Answered."
            woken = await node.outcome(await host.tasks.submit(NewTask(prompt="News.", thread="long")))
            assert (woken["id"], woken["status"]) == (long["id"], "done")


def test_a_submitters_thread_is_its_own_and_an_admins_is_shared_on_every_node(cluster):
    first, second, _ = cluster.all
    tokens = {role: first.act("tokens", name=role, role=role)["token"] for role in ("submitter", "admin")}

    def task_of(node, role):
        headers, body = {"Authorization": f"Bearer {tokens[role]}"}, {"prompt": "Go", "thread": "nightly"}
        return node.wait(node.api.post("/v1/tasks", json=body, headers=headers).raise_for_status().json())["id"]

    own, shared = task_of(first, "submitter"), task_of(first, "admin")

    assert task_of(second, "submitter") == own != shared == second.post("Go", thread="nightly")["id"]
