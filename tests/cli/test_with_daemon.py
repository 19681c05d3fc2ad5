"""The commands as clients of a real daemon."""

import signal
import subprocess
import sys
import threading

from support.model_api import say, use
from support.world import PATIENCE, until

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
HEAVY = ("anthropic", "openai", "mcp", "pydantic", "anyio", "fastapi", "httpx2", "rich")


def test_a_days_work_through_the_daemon(world, cli):
    world.stub()
    world.serve()
    world.model.will(use("stub__effect", {"key": "a"}), say("Written."), say("Followed up."))

    task = cli.json("submit", "Write", "--wait", "--idempotency-key", "é", "--max-usd", "2", code=4)
    assert task["budget"]["usd"] == 2
    assert cli("submit", "Write", "--idempotency-key", "é").stdout == f"{task['id']}\n"
    assert "resume" not in cli("approve", cli.json("approvals")[0]["id"]).stderr
    assert cli("log", task["id"], "--follow").stdout.endswith(" done\n") and world.effects == ["a"]

    assert "--message" in cli("resume", task["id"], code=2).stderr
    assert cli("resume", task["id"], "-m", "More", "--wait").stdout == "Followed up.\n"
    assert cli("resume", task["id"], "-m", "Again").stdout == f"{task['id']}\n"
    world.wait(task)

    world.model.will(say("Never.", hold=threading.Event()))
    other = cli.json("submit", "Slow")
    until(lambda: len(world.model.requests) == 5)
    assert cli.json("cancel", other["id"])["status"] == "cancelled"
    assert [each["id"] for each in cli.json("list")] == [other["id"], task["id"]]
    assert [each["id"] for each in cli.json("list", "--status", "done")] == [task["id"]]
    assert "raise --limit" in cli("list", "-n", "1").stderr
    assert cli.json("status")["daemon"] and "stub__effect" in cli("tools").stdout
    for missing in ("", ".", "a/b", "ffff ?"):
        assert "treadle list" in cli("show", missing, code=2).stderr
    assert cli("run", "Beside the daemon").stdout == "done\n"


def test_the_client_imports_nothing_heavy_and_completes_ids(world):
    world.serve()
    task = world.post()
    for words in (["--help"], ["list"], ["submit", "Go", "--wait"]):
        ran = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "treadle", *words], env=world.env, text=True, check=True, **PIPES
        )
        imported = {text.rpartition("|")[2].strip() for text in ran.stderr.splitlines()}
        assert "click" in imported and not imported.intersection(HEAVY), words

    asked = {"_TREADLE_COMPLETE": "bash_complete", "COMP_WORDS": f"treadle show {task['id'][:8]}", "COMP_CWORD": "2"}
    assert world.cli(env=world.env | asked).stdout == f"plain,{task['id']}\n"


def test_followers_outlast_a_restart_and_ctrl_c_leaves_the_task_alone(world):
    daemon = world.serve()
    world.model.will(say("Lost.", hold=threading.Event()), say("Second try."))
    submit = ("submit", "Go", "--wait", "--idempotency-key", "k")
    waiting, impatient = world.start(*submit, **PIPES), world.start(*submit, **PIPES)
    task_id, _ = (each.stderr.readline().split()[-1] for each in (waiting, impatient))
    logging = world.start("log", task_id, "--follow", "--jsonl", **PIPES)
    first = logging.stdout.readline()
    until(lambda: world.model.requests)

    impatient.send_signal(signal.SIGINT)
    assert impatient.wait(PATIENCE) == 130 and f"treadle cancel {task_id}" in impatient.stderr.read()
    daemon.kill()
    daemon.wait()
    world.serve()

    assert (waiting.stdout.read(), waiting.wait()) == ("Second try.\n", 0)
    assert first + logging.stdout.read() == world.cli("log", task_id, "--jsonl").stdout
