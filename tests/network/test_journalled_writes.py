"""A credential never becomes a write that the journal does not know of."""

import socket
import threading

import anyio
import pytest

from support.model_api import say, use
from support.world import eventually
from treadle.core.lifecycle import network
from treadle.errors import TreadleError, Unavailable
from treadle.runtime.effective_config import effective_config
from treadle.runtime.network import idle_settings
from treadle_servers.sandbox.network.journal_link import send_report
from treadle_servers.sandbox.network.reports import Reached, Refused, WriteEnded, WriteStarted

URL = "https://a.test/issues"


def post(write_id, sender="one", url=URL, repeatable=False):
    return WriteStarted(write_id, sender, "POST", url, repeatable)


@pytest.fixture
async def parked(world):
    """A task that waits for an approval, and a way to report as its sandbox's proxy would."""
    world.model.will(use("fs__write", {"path": "a", "content": ""}))
    async with world.running() as host:
        world.configure('sandbox.hosts = ["a.test"]')
        task = await world.run()

        async def report(what, token=host.places.journal_token):
            return await send_report(host.places.journal_socket, token, task["id"], what)

        yield task, report


async def test_a_job_writes_while_its_task_is_parked_and_the_verifier_cannot(world, remote):
    is_parked, journal_on_arrival = threading.Event(), []
    remote.pages["/wait"] = lambda handler: (is_parked.wait(80), handler.reply(b"go"))
    remote.pages["/private/a"] = lambda handler: (
        journal_on_arrival.append(world.events(task, "network_write_started")),
        handler.reply(b"ok"),
    )
    read, write = f"curl -fsS {remote.url}/private/a", f"curl -fsS -d x {remote.url}/private/a"
    world.configure(
        f'gates.allow = ["shell__run"]\n{remote.settings}sandbox.write_urls = ["{remote.url}/private"]\n'
        f'verify.command = "{read} && ! {write}"'
    )
    job = {"command": f"curl -sS {remote.url}/wait && {write}", "background": True}
    world.model.will(use("shell__run", job), use("fs__write", {"path": "a", "content": ""}), say("Done."))
    async with world.running():
        task = await world.run()
        assert task["status"] == "waiting"
        is_parked.set()
        await eventually(lambda: world.events(task, "network_write_ended"))
        task = await world.decide(task, "deny")

    assert (task["status"], task["verified"], task["network"]["writes"]) == ("done", True, 1)
    assert [event["url"] for event in journal_on_arrival[0]] == [f"{remote.url}/private/a"]
    sent = [(seen.method, seen.has_token) for seen in remote.seen if seen.target == "/private/a"]
    assert sent == [("POST", True), ("GET", True), ("POST", False)]
    assert "verifier" in task["network"]["refused"][0]["reason"]


async def test_a_write_that_got_no_answer_is_not_sent_again_until_a_person_resumes(world, parked):
    task, report = parked
    assert [await report(each) for each in (post("1"), post("2"), WriteEnded("2", 201))] == [None] * 3
    assert "may have taken effect" in await report(post("3", sender="after a crash"))
    await report(WriteEnded("1", None))
    assert "may have taken effect" in await report(post("4"))
    assert await report(post("5", url=f"{URL}/other")) is None

    task = await world.decide(task, "deny")
    assert [write["arguments"] for write in task["unknown_writes"]] == [URL, f"{URL}/other"]
    assert await report(post("6")) == "its task has ended"
    world.model.will(use("fs__write", {"path": "b", "content": ""}))
    await world.resume(task, "Neither arrived.")
    assert await report(post("7")) is None


async def test_a_write_that_does_no_more_when_repeated_may_be(world, parked):
    task, report = parked
    tries = [post("1", repeatable=True), WriteEnded("1", None), post("2", repeatable=True), WriteEnded("2", 200)]
    assert [await report(each) for each in tries] == [None] * 4
    assert (await world.decide(task, "deny"))["unknown_writes"] == []


async def test_whatever_the_journal_does_not_keep_is_objected_to(world, parked, monkeypatch):
    task, report = parked
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(f"\0{world.host.places.journal_socket}")
        stranger.sendall(b"[not a report\n")
    assert await report(post("1"), token="wrong") == "the task's journal did not answer"

    async def away(*_):
        await anyio.lowlevel.checkpoint()
        raise Unavailable("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(world.host.store, "write", away)
        assert await report(post("2")) == "the task's journal cannot be written"
    world.sql("UPDATE tasks SET owner = 'another node'")
    assert "has moved" in await report(post("3"))
    world.sql("UPDATE tasks SET owner = NULL")
    assert not world.events(task, "network_write_started")


async def test_hosts_and_refusals_are_journalled_once_and_within_limits(world, parked, monkeypatch):
    task, report = parked
    for limit in ("MAX_HOSTS", "MAX_REFUSALS", "MAX_WRITES"):
        monkeypatch.setattr(network, limit, 2)
    hosts = ["a.test:443", "a.test:443", "b.test:443", "c.test:443", "a.test:443"]
    assert [bool(await report(Reached(host))) for host in hosts] == [False, False, False, True, False]
    assert not any([await report(Refused(host, "no")) for host in hosts])
    assert [bool(await report(post(each))) for each in "123"] == [False, False, True]
    for kind in ("host_reached", "host_refused"):
        assert [event["host"] for event in world.events(task, kind)] == ["a.test:443", "b.test:443"]


async def test_the_proxy_is_told_of_the_daemons_ports_and_proxy_and_a_trial_only_reads(world):
    world.env |= {"HTTPS_PROXY": "http://127.0.0.1:9"}
    world.configure(
        'sandbox = { hosts = ["a.test"], write_urls = ["https://a.test/x"] }\nwebhooks.listen = "127.0.0.1:8750"\n'
        'http.headers."a.test".Key = "a-secret-key"'
    )
    async with world.running("visitor") as host:
        real, trial = (
            effective_config(host.config.now, host.places, ("default",), str(world.workspace), trial=is_trial)
            for is_trial in (False, True)
        )
    proxy = real.scope.confinement.proxy
    assert (proxy.blocked_ports, proxy.upstream) == ((8750,), {"https_proxy": "http://127.0.0.1:9"})
    assert trial.scope.confinement.proxy.reads_only and not proxy.reads_only and not real.policy.shell_is_offline
    assert [entry.name for entry in real.scope.builtins if "a-secret-key" in str(entry.env)] == ["shell", "http"]


async def test_settings_that_will_not_work_are_warned_of(world):
    world.configure('[sandbox]\nnetwork = true\nhosts = ["localhost:3000"]\nwrite_urls = ["https://a.test/x"]')
    async with world.running("visitor") as host:
        warnings = list(idle_settings(host.config.now.agent("default")))
    about = ["network = true", "localhost:3000", "hosts does not name a.test:443", "headers does not name a.test:443"]
    assert all(words in warning for words, warning in zip(about, warnings, strict=True))


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ('hosts = ["https://a.test/simple"]', r"sandbox.hosts\[1\].*Write NAME, NAME:PORT"),
        ('hosts = "a.test"', "should be a list"),
        ('write_urls = ["git@a.test:app.git"]', r"sandbox.write_urls\[1\]: should be a URL"),
    ],
)
async def test_a_mistaken_setting_is_an_error_that_gives_the_form(world, setting, complaint):
    world.configure(f"sandbox.{setting}")
    with pytest.raises(TreadleError, match=complaint):
        await world.run()
