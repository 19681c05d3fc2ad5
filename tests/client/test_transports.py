"""The one client gives the same answers whether a daemon or a host in this process is behind it."""

import subprocess
import sys

import pytest

from treadle.api.routes import ROUTES
from treadle.client.addresses import SocketAddress
from treadle.client.daemon_http import DaemonHttp
from treadle.client.host_thread import host_thread
from treadle.client.in_process import InProcess
from treadle.client.route_client import RouteClient
from treadle.errors import TreadleError

REFUSED = [
    lambda client, task: client.get("tasks", "ffff"),
    lambda client, task: list(client.events("ffff")),
    lambda client, task: client.post("tasks", body={"prompt": " "}),
    lambda client, task: client.post("tasks", body={"promt": "Go"}),
    lambda client, task: client.post("tasks", task, "resume", body={"budget": {"step": 1}}),
    lambda client, task: client.post("approvals", "ffff", body={"decision": "perhaps"}),
    lambda client, task: client.post("explain", body={"tool": "x", "argument": {}}),
]


def answers(client, task):
    refusals = []
    for ask in REFUSED:
        with pytest.raises(TreadleError) as refusal:
            ask(client, task)
        refusals.append((refusal.type, str(refusal.value)))
    first_page = client.get("tasks", limit=1)
    return {
        "refusals": refusals,
        "pages": [first_page, client.get("tasks", limit=1, cursor=first_page["next"])],
        "done": client.items("tasks", status="done"),
        "accounting": client.get("tasks", task[:8], "accounting"),
        "events": list(client.events(task, after=1, follow=True)),
        "spend": client.get("spend", days=2),
        "again": client.post_once("tasks", body={"prompt": "Again"}, idempotency_key="k"),
    }


def test_both_transports_answer_and_refuse_alike(world):
    world.serve()
    remote = RouteClient(DaemonHttp(SocketAddress(world.places.socket)))
    task = world.wait(remote.post_once("tasks", body={"prompt": "First"}, idempotency_key="k"))
    world.wait(world.post("Second"))

    with host_thread(world.places, "visitor") as thread:
        here = answers(RouteClient(InProcess(thread)), task["id"])

    assert here == answers(remote, task["id"])
    assert here["again"] == task and here["pages"][1]["items"] == [task] and len(here["done"]) == 2


def test_no_route_hides_another():
    for route in ROUTES:
        assert ROUTES.find(route.method, route.path.split("/")[1:])[0] is route


def test_a_command_with_no_daemon_loads_no_web_framework(world):
    command = [sys.executable, "-X", "importtime", "-m", "treadle", "list"]
    ran = subprocess.run(command, env=world.env, text=True, check=True, capture_output=True)

    imported = {text.rpartition("|")[2].strip() for text in ran.stderr.splitlines()}
    assert "treadle.api.routes" in imported and not imported & {"fastapi", "uvicorn"}
