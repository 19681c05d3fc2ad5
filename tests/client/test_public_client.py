"""`treadle.Client` and `treadle.AsyncClient`, against real daemons."""

import inspect
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import anyio
import pytest

import treadle
from support.model_api import say, use
from support.world import free_port
from treadle import AsyncClient, Client
from treadle.client import answers, route_client
from treadle.core import events


@pytest.fixture
def world(world, monkeypatch):
    monkeypatch.setenv("TREADLE_STATE", str(world.state))
    monkeypatch.setenv("TREADLE_SOCKET", str(world.places.socket))
    world.stub()
    return world


def test_a_program_takes_a_task_through_a_question_an_approval_and_a_follow_up(world):
    world.configure('questions = true\ndeliver = true\ngates.allow = ["deliver"]')
    (world.workspace / "report.bin").write_bytes(report := bytes(range(256)) * 1000)
    world.model.will(
        use("ask_user", {"question": "Which key?", "choices": ["a", "b"]}),
        use("stub__effect", {"key": "b"}),
        use("deliver", {"path": "report.bin"}),
        say("Done."),
        say("Done again."),
    )
    world.serve()

    with Client() as client:
        task = client.submit("Go", budget={"usd": 2}, metadata={"ticket": 7}, attachments=[("brief.txt", b"Be brief")])
        assert client.wait(task).status == "waiting"
        (question,) = client.approvals(task)
        assert (question.question, question.choices) == ("Which key?", ("a", "b"))
        client.answer(question, "b")
        client.wait(task.id)
        (approval,) = client.approvals()
        assert (approval.question, approval.arguments, world.effects) == (None, {"key": "b"}, [])
        assert client.decide(approval, "approve").decision == "approve"
        with pytest.raises(treadle.Conflict):
            client.decide(approval, "deny")
        followed = list(client.events(task))
        done = client.task(task)

        assert (done.status, done.result, done.usage.steps, done.metadata) == ("done", "Done.", 4, {"ticket": 7})
        assert [(event.seq, event.type) for event in followed] == list(
            enumerate((event["type"] for event in world.events(done.raw)), 1)
        )
        assert [(file.name, client.download(file)) for file in client.files(task)] == [("report.bin", report)]
        assert client.wait(client.steer(task, "Once more")).result == "Done again."
        assert [each.id for each in client.tasks(status="done")] == [task.id]
    assert world.effects == ["b"] and "Be brief" in str(world.model.requests[0].body)


async def test_many_async_waits_share_few_threads_and_outlast_a_restart(world):
    world.model.will(use("stub__wait", {"seconds": 600}))
    daemon = world.serve()
    results = []

    async def collect(client, task):
        results.append((await client.wait(task)).status)

    async with AsyncClient() as client, anyio.create_task_group() as group:
        task = await client.submit("Go")
        for _ in range(50):  # More than anyio has threads.
            group.start_soon(collect, client, task)
        with pytest.raises(TimeoutError, match="has not been cancelled") as late:
            await client.wait(task, timeout=0.2)
        daemon.kill()
        await anyio.sleep(0.2)
        world.model.will(use("stub__wait", {"seconds": 600}))
        await anyio.to_thread.run_sync(world.serve)
        await client.cancel(task)
        last = [event async for event in client.events(task)][-1]

    assert results == ["cancelled"] * 50 and late.type is treadle.WaitTimeout
    assert (last.type, last.raw["status"]) == ("stopped", "cancelled")


def test_a_wait_ends_when_a_sub_agent_needs_a_person(world):
    world.write("agents.d/helper.toml", "")
    world.configure('delegate = ["helper"]\ngates.allow = ["delegate"]')
    world.model.will(use("delegate", {"agent": "helper", "prompt": "Write"}), use("stub__effect", {"key": "a"}))
    world.serve()

    with Client() as client:
        parent = client.wait(client.submit("Go"), timeout=60)
        (approval,) = client.approvals(parent)
        assert client.task(approval.task_id).parent == parent.id


@contextmanager
def losing_answers(socket_path, count):
    """A relay to the daemon that passes every request on, and drops the first `count` answers."""
    requests = []

    def relay():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
                    if request := read_message(near):
                        requests.append(request)
                        far.connect(str(socket_path))
                        far.sendall(request)
                        answer = read_message(far)
                        near.sendall(answer if len(requests) > count else answer[:-5])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
        listener.shutdown(socket.SHUT_RDWR)


def read_message(connection):
    with connection.makefile("rb") as stream:
        head = b"".join(iter(stream.readline, b"\r\n")) if stream.peek(1) else b""
        length = re.search(rb"(?i)content-length: (\d+)", head)
        return head and head + b"\r\n" + stream.read(int(length[1]) if length else 0)


def test_a_submit_or_a_follow_up_whose_answer_is_lost_acts_once(world, monkeypatch):
    monkeypatch.setattr("treadle.client.daemon_http.RETRY_SECONDS", 0.01)
    world.serve()

    with losing_answers(world.places.socket, 2) as (url, submits):
        task = Client(url).submit("Go")
    Client().wait(task)
    with losing_answers(world.places.socket, 2) as (url, steers):
        Client(url).steer(task, "More")
    with losing_answers(world.places.socket, 1) as (url, cancels), pytest.raises(treadle.Unavailable):
        Client(url).cancel(Client().wait(task))

    assert (len(submits), len(steers), len(cancels)) == (3, 3, 1)
    assert [each.id for each in Client().tasks()] == [task.id] and len(world.events(task.raw, "resumed")) == 1

    monkeypatch.setattr(route_client, "RESEND_SECONDS", 0.1)
    with losing_answers(world.places.socket, 10**6) as (url, _), pytest.raises(treadle.Unavailable, match="may have"):
        Client(url).submit("Never answered")


@pytest.mark.parametrize("token", ["", "${TREADLE_TOKEN}"])
def test_a_token_that_the_socket_would_ignore_is_refused(token):
    with pytest.raises(treadle.Unauthorized, match="not a named token"):
        Client(token=token)


def test_each_refusal_has_its_type(world):
    port = free_port()
    world.configure(f'dashboard.listen = "127.0.0.1:{port}"')
    url = f"http://127.0.0.1:{port}/"
    for absent in (Client(), Client(url)):
        with pytest.raises(treadle.Unavailable, match="treadle serve"):
            absent.submit("Go")
    world.serve()
    admin = Client(url, token=world.cli("dashboard", "--token").stdout)
    viewer = world.api.post("/v1/tokens", json={"name": "eyes", "role": "viewer"}).json()["token"]

    for kind, words, attempt in [
        (treadle.Unauthorized, "token", lambda: Client(url, token="wrong").tasks()),
        (treadle.Forbidden, "viewer", lambda: Client(url, token=viewer).submit("Go")),
        (treadle.NotFound, "ffff", lambda: admin.wait("ffff")),
        (treadle.NotFound, "not an id", lambda: admin.task("..")),
        (treadle.TooLarge, "limit", lambda: admin.submit("x" * 60_000_000)),
        (treadle.TooLarge, "Zip", lambda: admin.submit("Go", attachments=[("a", b"")] * 21)),
        (treadle.TreadleError, "absent.txt", lambda: admin.submit("Go", attachments="absent.txt")),
        (treadle.TreadleError, "steps", lambda: admin.submit("Go", budget={"step": 1})),
        (treadle.TreadleError, "JSON", lambda: admin.submit("Go", metadata={"at": object()})),
        (treadle.TreadleError, "one line", lambda: admin.submit("Go", idempotency_key="a\r\nHost: b")),
        (treadle.TreadleError, "http://HOST:PORT", lambda: Client(f"127.0.0.1:{port}")),
    ]:
        with pytest.raises(treadle.TreadleError, match=words) as refusal:
            attempt()
        assert refusal.type is kind
    assert admin.tasks() == []


def test_the_public_names_are_documented_and_light_to_import():
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    methods = {name for name, _ in inspect.getmembers(Client, inspect.isfunction) if not name.startswith("_")}
    program = "import sys; from treadle import *; Client(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert all(f"`{name}`" in page or f"`treadle.{name}`" in page for name in treadle.__all__)
    assert (
        methods == set(re.findall(r"^\| `(\w+)\(", page, re.MULTILINE)) == {n for n in dir(AsyncClient) if n[0] != "_"}
    )
    assert not {"pydantic", "httpx2", "click", "treadle.host"} & set(loaded)
    assert get_args(answers.Status) == get_args(events.Status)
