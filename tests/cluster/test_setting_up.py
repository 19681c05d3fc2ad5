"""Getting to a cluster: the extra, the import, and the settings."""

import asyncio
import contextlib
import json
import sqlite3
import ssl
import subprocess
import sys

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from support.cluster import effect
from support.model_api import say, use
from support.programs import need
from support.world import World, eventually, free_port
from treadle.cluster.temporal_link import Link
from treadle.cluster.temporal_workflow import Run
from treadle.config.settings import Cluster
from treadle.errors import TreadleError, Unavailable
from treadle.service.requests import NoteEdit
from treadle.store.queue import task_queue


def python(world, code):
    return subprocess.run([sys.executable, "-c", code], env=world.env, capture_output=True, text=True, timeout=90)


def test_without_the_table_nothing_of_a_cluster_is_imported(world):
    ran = python(
        world,
        "import anyio, sys, treadle.daemon, treadle.cli.commands.cluster\n"
        "from treadle.host import open_host, Places\n"
        "async def main():\n"
        "    async with open_host(Places.find(), 'daemon'):\n"
        "        print([name for name in sys.modules if any(map(name.count, ('psycopg', 'temporal', 'postgres')))])\n"
        "anyio.run(main)",
    )

    assert ran.stdout == "[]\n", ran.stderr


def test_without_the_extra_one_line_says_what_to_install(world):
    world.configure('cluster.postgres = "postgresql://127.0.0.1:1/none"')

    ran = python(
        world,
        "import sys; sys.modules['psycopg'] = None; sys.argv[1:] = ['list']; from treadle.cli.main import main; main()",
    )

    assert (ran.returncode, ran.stderr.count("\n"), "pip install '.[cluster]'" in ran.stderr) == (2, 1, True)


async def test_a_state_is_imported_whole_and_its_tasks_go_on(apart, tmp_path):
    with contextlib.closing(World(tmp_path / "single")) as single:
        single.stub()
        single.model.will(say("Done."), use("stub__big", {"megabytes": 2}), effect("imported"))
        node = apart.node()
        async with single.running():
            done, waiting = await single.run("old \0 é"), await single.run("waiting")
            await single.host.tasks.memory.edit(NoteEdit(name="old", text="Kept."), "tester")
            spend = await single.host.reports.spend()
            in_use = await asyncio.to_thread(node.cli, "cluster", "import", str(single.state))
        async with single.running("visitor") as visitor:
            queued, running = await single.submit("queued"), await single.submit("running")
            await visitor.store.write(task_queue.claim, task_queue.Claim(running["id"], 1, 1), "dead")
        with contextlib.closing(sqlite3.connect(single.state / "treadle.db")) as source:
            before = list(source.iterdump())
            imported = node.cli("cluster", "import", str(single.state), "--json")
            again = node.cli("cluster", "import", str(single.state))
            assert list(source.iterdump()) == before
        assert apart.events(done) == single.events(done)
        with pytest.raises(TreadleError, match="belongs to a cluster"):
            await single.outcome(queued)

    assert (in_use.returncode, "Stop it" in in_use.stderr) == (2, True)
    assert (again.returncode, "already holds tasks" in again.stderr) == (2, True)
    assert json.loads(imported.stdout).items() >= {"tasks": 4, "approvals": 1, "outputs": 1, "notes": 1}.items()
    async with node.running() as host:
        assert (await host.reports.spend())["by_day"][0]["usd"] >= spend["usd"] > 0
        assert await host.tasks.show(done["id"]) == done
        await host.tasks.memory.edit(NoteEdit(name="new", text="Added."), "tester")
        assert [note["name"] for note in (await host.tasks.memory.page(None, 9, None))["items"]] == ["new", "old"]
        assert (await host.tasks.output(waiting["id"], "out-1")).stat().st_size == 2_000_000
        assert (await node.decide(waiting))["status"] == "done"
        assert [(await node.outcome(task))["status"] for task in (queued, running, await node.submit())] == ["done"] * 3
    assert node.effects == ["imported"]


async def test_a_node_starts_while_its_servers_are_out_of_reach_and_says_why(apart):
    node = apart.node()
    node.configure(postgres=apart.postgres.url("later"), namespace="mistyped")

    async with node.running() as host:
        await eventually(lambda: 'database "later" does not exist' in (host.dispatch.trouble() or ""))
        apart.postgres.sql("postgres", "CREATE DATABASE later")
        await eventually(lambda: "Namespace mistyped is not found" in (host.dispatch.trouble() or ""))
        task = await node.submit()
        apart.temporal.cli("operator", "namespace", "create", "--namespace", "mistyped")

        assert (await node.outcome(task))["status"] == "done"


async def test_a_broken_config_does_not_show_an_empty_sqlite_in_place_of_the_cluster(apart):
    node = apart.node()
    async with node.running("visitor"):
        node.configure(postgres="${UNSET_IN_THIS_SHELL}")

    with pytest.raises(TreadleError, match="UNSET_IN_THIS_SHELL"):
        async with node.running("visitor"):
            pass


def test_a_run_with_another_config_folder_cannot_spend_outside_the_clusters_ledger(world):
    world.configure('cluster.postgres = "postgresql://127.0.0.1:1/none"')
    assert "Cannot use Postgres" in world.cli("list").stderr
    world.configure()

    refused = world.cli("run", "Spend.")

    assert (refused.returncode, "--config" in refused.stderr, world.model.requests) == (2, True, [])
    (world.state / "cluster").unlink()
    assert world.cli("list").returncode == 0


@contextlib.asynccontextmanager
async def tls_front(folder, port):
    """The development server has no TLS, so this stands before it and demands a client's certificate."""
    for name, signer in (("ca", ()), ("leaf", ("-CA", "ca.pem", "-CAkey", "ca.key"))):
        extensions = (
            ("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE") if signer else ()
        )
        command = [need("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *signer, *extensions]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    context.load_cert_chain(folder / "leaf.pem", folder / "leaf.key")
    context.set_alpn_protocols(["h2"])
    context.verify_mode, writers = ssl.CERT_REQUIRED, []

    async def copy(reader, writer):
        writers.append(writer)
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        back = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, back[1]), copy(back[0], writer))

    server = await asyncio.start_server(relay, "127.0.0.1", front := free_port(), ssl=context)
    yield f"127.0.0.1:{front}"
    server.close()
    for writer in writers:
        writer.transport.abort()


async def test_temporal_is_reached_over_tls_and_a_key_never_goes_without_it(world, servers):
    async def connect(**settings):
        link = Link(Cluster(postgres="", **settings), world.places, "tester")
        await link.connect("id")
        return link

    async with tls_front(world.config, servers[1].port) as address:
        identity = {"tls_cert": "leaf.pem", "tls_key": "leaf.key"}
        link = await connect(temporal=address, tls_ca="ca.pem", api_key="a-test-key", **identity)
        assert not await link.is_open("abc", 1)
        assert link._client.api_key == "a-test-key"
        with pytest.raises(Unavailable, match="UnknownIssuer"):
            await connect(temporal=address, **identity)
        with pytest.raises(Unavailable, match="Cannot use Temporal"):
            await connect(temporal=servers[1].address, api_key="a-test-key")
        with pytest.raises(TreadleError, match=r"Cannot read cluster\.tls_ca"):
            await connect(temporal=address, tls_ca="absent.pem")


async def test_the_workflow_still_replays_a_released_history(request):
    history = WorkflowHistory.from_json("run", request.path.with_name("history.json").read_text())

    await Replayer(workflows=[Run], workflow_runner=UnsandboxedWorkflowRunner()).replay_workflow(history)
