"""Real Postgres and Temporal servers on free loopback ports, and nodes that share them.

    with PostgresServer() as postgres, TemporalServer() as temporal, Cluster(folder, postgres, temporal) as cluster:
        a, b, c = cluster.nodes(3)          # each a World with its own state folder, socket and daemon
        cluster.plans["go"] = [use("stub__effect", {"key": "a"}), say("Done.")]
        task = b.wait(a.post("go"))

`.ci/install-cluster` installs the programs.
"""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import psutil
import psycopg
from temporalio.client import Client

from support.model_api import ModelAPI, say, use
from support.programs import missing
from support.world import World, free_port, until
from treadle.store.journal import prefixes

PROGRAMS = Path(os.environ.get("CLUSTER_PROGRAMS_DIR") or Path(__file__).parents[2] / ".cache/cluster")


def _in_memory():
    """Each test's database is some 300 files, which a disk can take a second to delete. None if memory is short."""
    memory = Path("/dev/shm")
    return memory if memory.is_dir() and shutil.disk_usage(memory).free > 4 * 2**30 else None


class Server:
    process = None

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="treadle-", dir=_in_memory())), free_port()
        try:
            self.install()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def launch(self, *command, **options):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, **options)
        until(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        """As a crash would: nothing is flushed and nobody is told."""
        if self.process:
            self.process.send_signal(self.crash)
            self.process.wait()

    @contextlib.contextmanager
    def away(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


class PostgresServer(Server):
    crash = signal.SIGQUIT

    def install(self):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        self.bin = Path(found or missing("Postgres")).resolve().parent
        self.user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}  # It refuses to run as root.
        if self.user:
            shutil.chown(self.folder, "nobody")
        options = ["--auth=trust", "--username=treadle", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [self.bin / "initdb", *options, "data"], cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.user
        )

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        # Stories kill the server, never the machine. With fsync, a restart would sync each file of each database.
        self.launch(self.bin / "postgres", *options, "-c", "fsync=off", **self.user)

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError):
            return self.sql("postgres", "SELECT 1")

    def url(self, database):
        return f"postgresql://treadle@127.0.0.1:{self.port}/{database}"

    def database(self, options="LOCALE_PROVIDER icu ICU_LOCALE 'da-u-kn-ka-shifted'"):
        """A new one. By default it sorts unlike SQLite: "aa" after "z", digits by value, "/" not at all."""
        name = f"t{secrets.token_hex(4)}"
        self.sql("postgres", f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        return name

    def sql(self, database, statement, *values):
        with psycopg.connect(self.url(database), autocommit=True, connect_timeout=30) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        backends = psutil.Process(self.process.pid).children()
        for backend in backends:
            backend.suspend()
        try:
            yield
        finally:
            for backend in backends:
                backend.resume()
            self.process.send_signal(signal.SIGCONT)


class TemporalServer(Server):
    crash = signal.SIGKILL

    def install(self):
        self.program = shutil.which("temporal", path=PROGRAMS / "temporal/bin") or shutil.which("temporal")
        self.program or missing("Temporal's CLI")
        self.address = f"127.0.0.1:{self.port}"
        self.env = {"HOME": str(self.folder)}

    def start(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", "temporal.db"]
        options += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]  # Half the CPU.
        self.launch(self.program, "server", "start-dev", *options, env=self.env)

    def answers(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):  # The CLI is dear.
            return self.cli("operator", "namespace", "describe", "--namespace", "default").returncode == 0

    def cli(self, *arguments):
        command = [self.program, *arguments, "--address", self.address, "--command-timeout", "30s"]
        return subprocess.run(command, capture_output=True, text=True, env=self.env)

    def fail_activity(self, workflow):
        """Have Temporal retry a run's activity, as it does when heartbeats stop."""

        async def fail():
            client = await Client.connect(self.address)
            await client.get_async_activity_handle(workflow_id=workflow, run_id=None, activity_id="1").fail(OSError())

        asyncio.run(fail())

    def forget(self):
        """While it is away: lose everything."""
        for path in self.folder.glob("temporal.db*"):
            path.unlink()


class Cluster:
    """One database, one model API and one workspace. The model follows `plans[prompt]`, an answer for each step."""

    def __init__(self, root, postgres, temporal, takeover_seconds=3):
        self.root, self.postgres, self.temporal, self.takeover_seconds = root, postgres, temporal, takeover_seconds
        self.database, self.workspace = postgres.database(), root / "work"
        self.workspace.mkdir(parents=True)
        self.plans, self.all, self.holds = {}, [], []
        self.model = ModelAPI(self._answer)

    def __enter__(self):
        self.model.__enter__()
        return self

    def __exit__(self, *exception):
        for node in self.all:
            node.close()
        self.model.__exit__()

    def node(self, queues=("default",)):
        """Configured, and not started."""
        self.all.append(Node(self, f"node{len(self.all)}", queues))
        return self.all[-1]

    def nodes(self, count):
        made = [self.node() for _ in range(count)]
        self.up(*made)
        return made

    def up(self, *nodes):
        """Start those that are not running, side by side."""
        for node in nodes:
            node.launch()
        for node in nodes:
            node.ready()

    def hold(self):
        """For an answer that waits; `release` lets all of them go."""
        self.holds.append(threading.Event())
        return self.holds[-1]

    def release(self):
        while self.holds:
            self.holds.pop().set()

    def write(self, name, text):
        for node in self.all:
            node.write(name, text)
            node.reload()

    def configure(self, toml):
        for node in self.all:
            node.reconfigure(toml)

    def sql(self, statement, *values):
        return self.postgres.sql(self.database, statement, *values)

    def events(self, task, *types):
        rows = self.sql("SELECT body FROM events JOIN tasks ON n = task WHERE id = %s ORDER BY events.seq", task["id"])
        events = [json.loads(prefixes.whole(body, self._prefix_part)) for (body,) in rows]
        return [event for event in events if not types or event["type"] in types]

    def _prefix_part(self, digest):
        return self.sql("SELECT body FROM prefix_parts WHERE digest = %s", digest)[0][0]

    def runner_of(self, task):
        """The node that has the task, if one has."""
        [(owner,)] = self.sql("SELECT owner FROM tasks WHERE id = %s", task["id"])
        return next((node for node in self.all if owner and (node.state / "owners" / owner).exists()), None)

    def requests(self, prompt):
        """The step and the node of each model call."""
        return [(asked.step, asked.headers["x-node"]) for asked in self.model.requests if asked.texts[0] == prompt]

    def effects(self, prefix):
        """On all nodes together."""
        return sorted(key for node in self.all for key in node.effects if key.startswith(prefix))

    def other_than(self, node):
        return next(other for other in self.all if other is not node)

    def _answer(self, request):
        plan = self.plans.get(request.texts[0], ())
        answer = plan[request.step] if request.step < len(plan) else say("done")
        return answer() if callable(answer) else answer


class Node(World):
    def __init__(self, cluster, name, queues):
        self.cluster, self.name, self.queues, self.daemon = cluster, name, queues, None
        self.hooks_port = free_port()
        super().__init__(cluster.root / name)
        self.model, self.workspace = cluster.model, cluster.workspace
        self.configure()
        self.stub()

    def __repr__(self):
        return self.name

    def configure(self, toml="", **cluster):
        """`toml` holds more top-level keys; `cluster` replaces keys of that table."""
        cluster = {
            "postgres": self.cluster.postgres.url(self.cluster.database),
            "temporal": self.cluster.temporal.address,
            "takeover_seconds": self.cluster.takeover_seconds,
            "queues": self.queues,
        } | cluster
        table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in cluster.items())
        super().configure(
            f'servers = ["stub"]\ngates.allow = ["stub__effect"]\n{toml}\n[cluster]\n{table}'
            f'[webhooks]\nlisten = "127.0.0.1:{self.hooks_port}"\n',
            provider=f'headers = {{ x-node = "{self.name}" }}',
        )

    def reconfigure(self, toml="", **cluster):
        self.configure(toml, **cluster)
        self.reload()

    def reload(self):
        if self.daemon:
            self.get("servers")  # which looks at the files first

    def launch(self):
        if self.daemon and self.daemon.poll() is None:
            self.daemon.send_signal(signal.SIGCONT)
            return
        with (self.root / "daemon.log").open("a") as log:
            self.daemon = self.start("serve", stderr=log)

    def ready(self):
        until(lambda: self.daemon.poll() is not None or self._answers())
        assert self.daemon.poll() is None, self.log

    def kill(self):
        self.daemon.kill()
        self.daemon.wait()

    def get(self, path, **query):
        return self.api.get(f"/v1/{path}", params=query).raise_for_status().json()

    def act(self, path, **body):
        return self.api.post(f"/v1/{path}", json=body).raise_for_status().json()

    @property
    def problems(self):
        return " ".join(self.get("status")["problems"])


def effect(key, seconds=0, **how):
    return use("stub__effect", {"key": key, "seconds": seconds}, **how)
