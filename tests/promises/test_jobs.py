"""A task's sandbox and its jobs, from the daemon's side: how long they last, and that they weaken no guard."""

import os
import re
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import anyio
import psutil
import pytest

from support.model_api import say, use, use_all
from support.programs import missing, need
from support.replaying import in_process
from support.repository import git
from support.world import eventually, until
from treadle.core.gates import typed_text
from treadle.core.lifecycle.unknown_writes import fingerprint
from treadle.core.values import Call, ToolSpec
from treadle.errors import Unavailable
from treadle.runtime import sandboxes
from treadle.tools import shell_link
from treadle_servers import sandbox

ALLOW = 'gates.allow = ["shell__*", "delegate"]\n'
PARK = use("fs__write", {"path": "asked", "content": "x"})  # No rule allows it, so the task waits for a person.


@pytest.fixture(autouse=True)
def quick_to_notice(monkeypatch):
    need("bwrap")
    if sandbox.problem() or sandbox.sharing_problem():
        missing("a bubblewrap that can share namespaces")
    monkeypatch.setattr(sandboxes, "POLL_SECONDS", 0.02)


class Sleeper:
    """A command that nothing else on the machine runs."""

    def __init__(self):
        self._seconds = f"300.{int.from_bytes(os.urandom(4))}"
        self.command = f"sleep {self._seconds}"

    def alive(self):
        return any(p.info["cmdline"] == ["sleep", self._seconds] for p in psutil.process_iter(["cmdline"]))


def run(command):
    return use("shell__run", {"command": command})


def start(command):
    return use("shell__run", {"command": command, "background": True})


def follow(world, **scripts):
    """Each task, known by its prompt, gets its answers in turn. One that is a function is given the latest job's id."""
    jobs = {}

    def script(request):
        name = request.texts[0].split()[0]
        for result in request.results:
            jobs[name] = (re.findall(r'Started.*id="(.*?)"', result.text) or [jobs.get(name)])[0]
        answer = scripts[name][request.step]
        return answer(jobs[name]) if callable(answer) else answer

    world.model.script = script


def shell_server():
    """The latest that the host in this process has started."""
    children = [each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE]
    return max((each for each in children if "treadle_servers.shell" in each.cmdline()), key=psutil.Process.create_time)


def texts(world, task):
    return [result["text"] for result in world.results(task)]


def times_told(world, words):
    return world.model.requests[-1].prompt.count(words)


async def test_no_job_of_a_task_or_its_child_runs_while_it_is_checked_and_the_checks_start_afresh(world):
    own, childs = Sleeper(), Sleeper()
    check = "test ! -e /tmp/kept && test ! -e ~/kept && test $CI = 1 && test -e mended"
    world.configure(f"{ALLOW}delegate = true\nsandbox.env = {{ CI = 1 }}\nverify.command = '{check}'")
    follow(
        world,
        parent=[
            start(f"touch /tmp/kept ~/kept; {own.command}"),
            use("delegate", {"prompt": "child"}),
            say("Done."),
            run("touch mended; ls /tmp/kept"),
            say("Done now."),
        ],
        child=[start(childs.command), run("ls ~/kept"), say("Started.")],
    )
    alive_at = []

    def observe(state, event):
        if event.type in ("child_started", "jobs_stopped", "stopped"):
            alive_at.append((event.type, own.alive(), childs.alive()))

    async with world.running() as host:
        host.runner.observers.append(observe)
        task = await world.run("parent")

    assert (task["status"], task["verified"]) == ("done", True)
    assert [check["passed"] for check in world.events(task, "checked")] == [False, True]
    assert alive_at[1:] == [
        ("jobs_stopped", True, False),  # the child's, while the parent's goes on through its park
        ("stopped", True, False),
        ("jobs_stopped", False, False),
        ("stopped", False, False),
    ]
    assert any("No such file" in result.text for request in world.model.requests for result in request.results)
    assert texts(world, task)[-1] == "Exit code 0\n/tmp/kept\n"
    assert (times_told(world, "were stopped when you gave your answer"), times_told(world, "was closed")) == (1, 0)


async def test_a_parked_task_keeps_its_jobs_until_it_is_cancelled_moves_or_has_waited_too_long(world, monkeypatch):
    world.configure(ALLOW)
    names = ("cancelled", "moved", "kept", "expired")
    sleepers = {name: Sleeper() for name in names}
    after = [lambda job: use("shell__output", {"id": job}), run("true"), say("Done.")]
    follow(world, **{name: [start(sleepers[name].command), PARK, *after] for name in names})

    async with world.running() as host:
        tasks = {name: await world.run(name) for name in names}
        assert all(sleeper.alive() for sleeper in sleepers.values())

        await host.tasks.cancel(tasks["cancelled"]["id"])
        await eventually(lambda: not sleepers["cancelled"].alive())
        world.sql("UPDATE tasks SET owner = 'another node' WHERE id = ?", tasks["moved"]["id"])
        await eventually(lambda: not sleepers["moved"].alive())
        world.sql("UPDATE tasks SET owner = NULL WHERE id = ?", tasks["moved"]["id"])

        await world.decide(tasks["kept"], "deny")
        assert "still running" in texts(world, tasks["kept"])[2] and not sleepers["kept"].alive()
        assert times_told(world, "was closed") == 0

        monkeypatch.setattr(sandboxes, "PARKED_SECONDS", 0)
        await eventually(lambda: not sleepers["expired"].alive())
        assert (await world.decide(tasks["expired"], "deny"))["status"] == "done"

    assert times_told(world, "Your sandbox was closed") == 1 == times_told(world, sleepers["expired"].command)
    assert "it is gone" in texts(world, tasks["expired"])[2]


async def test_new_settings_or_a_dead_server_end_the_jobs_and_one_with_a_network_is_not_repeated_unasked(world):
    world.configure(ALLOW + "sandbox.network = true")
    first, second = Sleeper(), Sleeper()
    follow(world, task=[start(first.command), PARK, start(second.command), PARK, run(first.command)])

    async with world.running():
        task = await world.run("task")
        world.configure(ALLOW)
        await eventually(lambda: not first.alive())
        task = await world.decide(task, "deny")
        assert second.alive() and times_told(world, "needs a person's approval") == 1

        shell_server().kill()
        await eventually(lambda: not second.alive())
        task = await world.decide(task, "deny")

    assert (times_told(world, "Your sandbox was closed"), times_told(world, "needs a person's approval")) == (2, 1)
    assert task["status"] == "waiting" and "may have run already" in world.events(task)[-2]["reason"]
    assert [first.command in write["arguments"] for write in task["unknown_writes"]] == [True]


def test_jobs_die_with_a_daemon_that_is_killed_and_the_next_one_tells_the_model(world):
    world.configure(ALLOW)
    sleeper = Sleeper()
    escaping = f"touch /tmp/kept; (trap '' TERM HUP; setsid {sleeper.command} &); sleep 300"
    follow(world, task=[start(escaping), PARK, run("ls /tmp/kept"), say("Done.")])
    daemon = world.serve()
    task = world.wait(world.post("task"))
    until(sleeper.alive)

    daemon.send_signal(signal.SIGKILL)
    until(lambda: not sleeper.alive())

    assert anyio.run(world.decide, task, "deny")["status"] == "done"
    assert times_told(world, "Your sandbox was closed") == 1 and "No such file" in texts(world, task)[-1]


GUARDS = """
gates.allow = ["shell__*"]
gates.rules = [
    { tool = "shell__run", where = { command = { words = ["touch", "denied"] } }, verdict = "deny" },
    { tool = "shell__run", where = { command = { words = ["touch", "asked"] } }, verdict = "ask" },
]
hooks = [
    { when = "before", tool = "shell__run", command = ["./before"] },
    { when = "after", tool = "shell__run", command = ["./after"] },
]
"""


@pytest.mark.parametrize("enabled", ["true", "false"], ids=["sandboxed", "with the sandbox off"])
async def test_what_restricts_commands_restricts_what_is_typed_even_in_pieces(world, enabled):
    world.write("before", """#!/bin/sh\n! grep -q '"command": *"touch hooked'""", executable=True)
    world.write("after", """#!/bin/sh\n! grep -q 'private word'""", executable=True)
    world.configure(f"sandbox.enabled = {enabled}{GUARDS}")
    pieces = ["touch denied\n", "tou", "ch den", "ied\n", "iex\x7fd\n", "im\n", "touch hoo", "ked\n", "p\n"]
    pieces += ["touch \\\n", "asked\n", "echo private wor''d; exit\n"]
    follow(
        world,
        task=[
            start("sh"),
            lambda job: use_all([("shell__input", {"id": job, "text": text}) for text in pieces]),
            lambda job: use("shell__output", {"id": job, "wait_seconds": 60}),
            say("Done."),
        ],
    )

    async with world.running():
        task = await world.run("task")
        assert not (world.workspace / "asked").exists()
        assert (await world.decide(task))["status"] == "done"

    refused = [event["source"] for event in world.events(task, "tool_finished") if event["source"] != "tool"]
    assert refused == ["gate", "gate", "gate", "hook"]
    assert sorted(path.name for path in world.workspace.iterdir()) == ["asked", "denim", "hoop"]
    (asked,) = world.events(task, "approval_requested")
    assert asked["preview"] == 'Into: $ sh\nAfter: "touch \\\\\\n"\nType: "asked\\n"'
    assert "withheld its result" in texts(world, task)[-1]


@pytest.mark.parametrize(
    ("pieces", "command"),
    [
        (["ls\ngit pu", "sh\r"], "git push"),
        (["git commit -m 'a\n", "b' --no-verify\n"], "git commit -m 'a\nb' --no-verify"),
        (["git pu", "\x04", "sh\n"], "git push"),
        (["git pu", "\x03", "sh\n"], "git push"),
        (["x", "\x03", "git pu", "sh\n"], "x\ngit push"),
    ],
)
def test_the_last_piece_is_read_as_the_whole_command(pieces, command):
    unfinished = ""
    for piece in pieces[:-1]:
        unfinished = typed_text.unfinished_part(unfinished + piece)
    assert command in typed_text.readings(unfinished, pieces[-1])


async def test_with_no_rule_reading_a_job_runs_and_typing_asks_whatever_the_shell_is_called(world):
    arguments = ["-m", "treadle_servers.shell", "--workspace", str(world.workspace)]
    world.stub(name="box", command=sys.executable, args=arguments)
    world.configure('gates.allow = ["box__run"]')
    sleeper = Sleeper()
    follow(
        world,
        task=[
            use("box__run", {"command": sleeper.command, "background": True}),
            lambda job: use("box__output", {"id": job}),
            lambda job: use("box__input", {"id": job, "text": "y\n"}),
            say("Done."),
        ],
    )
    async with world.running():
        task = await world.run("task")
        assert task["reason"] == "approval of box__input" and "still running" in texts(world, task)[-1]
        assert (await world.decide(task))["status"] == "done"
        assert not sleeper.alive()


async def test_a_node_that_cannot_read_the_store_ends_jobs_before_another_would_go_on(world, monkeypatch):
    world.configure(ALLOW)
    sleeper = Sleeper()
    follow(world, task=[start(sleeper.command), PARK, say("Done.")])

    def away(tx, ids):
        raise Unavailable("the store is away")

    async with world.running() as host:
        task = await world.run("task")
        monkeypatch.setattr(sandboxes, "_rows", away)
        monkeypatch.setattr(sandboxes, "UNSURE_SECONDS", 0.05)
        monkeypatch.setattr(sandboxes, "HANDOVER_SECONDS", 0.3)
        await anyio.sleep(0.2)
        assert sleeper.alive()  # A single daemon has nobody to lose the task to.

        monkeypatch.setitem(vars(host.config.now.settings), "cluster", SimpleNamespace(takeover_seconds=30))
        await eventually(lambda: not sleeper.alive())
        await world.decide(task, "deny")

    started, lost = world.events(task, "run_started", "sandbox_lost")[-2:]
    assert lost["at"] - started["at"] >= 0.3


async def test_a_secret_that_two_reads_cut_in_half_is_hidden_and_the_run_replays_with_live_tools(world):
    secret = "abcdefghijklmnopqrstuvwxyz0123456789"
    (world.workspace / "key").write_text(secret)
    world.configure(f'{ALLOW}env.API_TOKEN = "{secret}"')
    follow(
        world,
        task=[
            start("head -c 20 key; touch /tmp/half; read -r go; tail -c +21 key; echo"),
            run("until [ -e /tmp/half ] || [ -e replaying ]; do sleep 0.01; done"),
            lambda job: use("shell__output", {"id": job, "wait_seconds": 0.05}),
            lambda job: use("shell__input", {"id": job, "text": "\x04"}),
            lambda job: use("shell__output", {"id": job, "wait_seconds": 60}),
            say("Done."),
        ],
    )

    task = await world.run("task")

    assert [text.split("\n")[1] for text in texts(world, task)[2::2]] == ["[redacted]", "[redacted]"]
    (world.workspace / "replaying").touch()
    replayed = await in_process(world, "replay", task["id"], "--live-tools", "--allow", "shell__*")
    assert replayed.exit_code == 0 and "shell__run ×1" in replayed.output


def test_a_command_in_doubt_is_the_same_write_when_it_is_started_as_a_job():
    tool = ToolSpec(name="shell__run", description="", parameters={})
    calls = [{"command": "git push"}, {"command": "git push", "background": True}, {"command": "git pull"}]
    push, as_job, other = (fingerprint(Call(id="1", name=tool.name, arguments=each), tool) for each in calls)
    assert push == as_job != other


async def test_a_shell_server_that_will_not_stop_the_jobs_is_killed_before_the_checks(world, monkeypatch):
    world.configure(ALLOW + 'verify.command = "true"')
    sleeper = Sleeper()

    def freeze_the_server(job):
        until(sleeper.alive)
        shell_server().suspend()
        monkeypatch.setattr(shell_link, "PATIENCE_SECONDS", 0.2)
        return say("Done.")

    follow(world, task=[start(sleeper.command), freeze_the_server])
    alive = {}
    async with world.running() as host:
        host.runner.observers.append(lambda state, event: alive.setdefault(event.type, sleeper.alive()))
        task = await world.run("task")

    assert task["verified"] is True and alive["checked"] is False


def test_whoever_watches_a_run_is_told_that_their_git_config_stopped_its_job(world):
    git(world.workspace, "init", "-q")
    world.configure(ALLOW)
    sleeper, configured = Sleeper(), threading.Event()
    look = use("shell__run", {"command": "true"}, hold=configured)
    world.model.will(start(sleeper.command), look, say("Done."))
    watched = world.start("run", "Serve it.", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    until(sleeper.alive)
    git(world.workspace, "config", "user.name", "Renamed")
    until(lambda: not sleeper.alive())
    configured.set()

    shown, _ = watched.communicate(timeout=60)
    assert f"warning: the sandbox stopped the job `{sleeper.command}`, because someone replaced .git/config" in shown
