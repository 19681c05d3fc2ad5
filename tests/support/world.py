"""A small world to run tasks in: real folders, real SQLite, real servers and SDKs, and a scripted model.

    async def test_story(world):
        world.stub()                                   # drops in the stub server, as `stub`
        world.configure('gates.allow = ["stub__*"]')   # the rest of treadle.toml
        world.model.will(use("stub__effect", {"key": "a"}), say("Done."))
        task = await world.run("Do it")                # on a host in this process
        assert world.effects == ["a"]

For what needs real processes there are `world.cli(...)`, `world.serve()` and `world.api`.
"""

import contextlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
import httpx2

from support.model_api import PRICE, ModelAPI
from treadle.host import open_host
from treadle.places import Places
from treadle.service.requests import Decision, NewTask, Resume
from treadle.service.tasks import Origin
from treadle.store.journal import prefixes

STUB = str(Path(__file__).with_name("stub_server.py"))
TREADLE = [sys.executable, "-m", "treadle"]
KEY = "test-key-for-loopback-only"
# Without these, a cloud's SDK that finds no credentials asks the machine's metadata address for some.
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
PATIENCE = int(os.environ.get("PATIENCE", "90"))
_FIRST_PORT = 20_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:])
_PORTS = iter(range(_FIRST_PORT, _FIRST_PORT + 1000))


class World:
    def __init__(self, root):
        self.root = root
        self.config, self.state, self.workspace = root / "config", root / "state", root / "work"
        for folder in (self.config, self.workspace, root / "home"):
            folder.mkdir(parents=True)
        self._short = Path(tempfile.mkdtemp(prefix="treadle-"))  # A socket's path may have only 107 bytes.
        self.env = {
            **{name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ},
            **NO_METADATA,
            "HOME": str(root / "home"),
            "TREADLE_CONFIG": str(self.config),
            "TREADLE_STATE": str(self.state),
            "TREADLE_SOCKET": str(self._short / "s"),
        }
        self.places = Places.find(environ=self.env)
        self.model = self._own_model = ModelAPI().__enter__()  # A node uses its cluster's instead.
        self.host = None
        self.processes = []
        self._wrote_rows = False
        self.api = httpx2.Client(
            # The daemon drops a connection that has been idle for 5 s. One that was frozen does so as it wakes, before
            # it reads a request that came meanwhile, so a connection is not used again after a pause.
            transport=httpx2.HTTPTransport(
                uds=str(self.places.socket), verify=False, limits=httpx2.Limits(keepalive_expiry=1)
            ),
            base_url="http://treadle",
            timeout=PATIENCE,
        )
        self.configure()

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.api.close()
        self._own_model.__exit__()
        shutil.rmtree(self._short)

    def configure(self, toml="", *, api="anthropic", window=200_000, provider=""):
        """`toml` comes first in the file, so it may hold top-level keys. The model is `mock:m`."""
        price = ", ".join(f"{kind} = {rate}" for kind, rate in PRICE.items())
        self.model.window = window
        self.write(
            "treadle.toml",
            f'model = "mock:m"\nworkspace = "{self.workspace}"\n{toml}\n'
            f'[providers.mock]\napi = "{api}"\napi_key = "{KEY}"\n{provider}\n'
            f'base_url = "{self.model.url}{"" if api in ("anthropic", "bedrock") else "/v1"}"\n'
            f'[models."mock:m"]\ncontext_window = {window}\nprice = {{ {price} }}\n',
        )

    def write(self, name, text, executable=False):
        """A file in the config folder, put in place whole."""
        path, partial = self.config / name, self.root / "partial"
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text)
        partial.chmod(0o755 if executable else 0o644)
        partial.replace(path)
        if self.host:
            self.host.config.refresh()
        return path

    def stub(self, *faults, name="stub", **entry):
        arguments = [STUB, "--effects", str(self.root / "effects"), *faults]
        server = {"command": sys.executable, "args": arguments, **entry}
        self.write(f"servers.d/{name}.json", json.dumps({"mcpServers": {name: server}}))

    @property
    def effects(self):
        path = self.root / "effects"
        return path.read_text().splitlines() if path.exists() else []

    # A host in this process.

    @contextlib.asynccontextmanager
    async def running(self, role="daemon"):
        """Leaving the block cuts what still runs. Nested uses share the outer host."""
        if self.host:
            yield self.host
            return
        try:
            async with open_host(self.places, role, self.env) as self.host:
                yield self.host
        finally:
            self.host = None

    async def submit(self, prompt="Do the task.", *, agent=None, origin=None, **budget):
        new = NewTask(prompt=prompt, agent=agent, budget=budget)
        return await self.host.tasks.submit(new, origin=Origin(**origin or {}))

    async def run(self, prompt="Do the task.", **options):
        async with self.running():
            return await self.outcome(await self.submit(prompt, **options))

    async def resume(self, task, message=None, **budget):
        async with self.running() as host:
            return await self.outcome(await host.tasks.resume(task["id"], Resume(message=message, budget=budget)))

    async def decide(self, task, decision="approve", **fields):
        """Decide the task's open approval, and let it go on."""
        async with self.running() as host:
            approval = (await host.tasks.approvals(task=task["id"]))["items"][0]
            await host.tasks.decide(approval["id"], Decision(decision=decision, **fields), "tester")
            return await self.outcome(task)

    async def outcome(self, task):
        """The task, once it has ended or waits for a person."""
        return await self.once(task, lambda now: now["status"] not in ("queued", "running"))

    async def once(self, task, condition):
        async with self.running() as host:
            with anyio.fail_after(PATIENCE):
                while not condition(now := await host.tasks.show(task["id"])):
                    await anyio.sleep(0.01)
            return now

    def events(self, task, *types):
        rows = self.sql("SELECT body FROM events JOIN tasks ON n = task WHERE id = ? ORDER BY events.seq", task["id"])
        events = [json.loads(prefixes.whole(body, self._prefix_part)) for (body,) in rows]
        return [event for event in events if not types or event["type"] in types]

    def _prefix_part(self, digest):
        return self.sql("SELECT body FROM prefix_parts WHERE digest = ?", digest)[0][0]

    def results(self, task):
        return [event["result"] for event in self.events(task, "tool_finished")]

    def assert_queue_is_counted(self):
        """The lengths that are kept for the queue's limit are the true ones, unless the test itself wrote rows."""
        if self._wrote_rows or not (self.state / "treadle.db").is_file():
            return
        if self.sql("SELECT 1 FROM sqlite_master WHERE name = 'queue_lengths'"):
            queued = "SELECT lane, COUNT(*) FROM tasks WHERE status = 'queued' AND hold != 'wait' GROUP BY lane"
            assert dict(self.sql("SELECT * FROM queue_lengths WHERE tasks != 0")) == dict(self.sql(queued))

    def sql(self, statement, *values):
        self._wrote_rows |= not statement.startswith("SELECT")
        with contextlib.closing(sqlite3.connect(self.state / "treadle.db", timeout=30)) as database, database:
            return database.execute(statement, values).fetchall()

    # Real processes.

    def cli(self, *arguments, **options):
        options = {"env": self.env, "cwd": self.workspace, "input": "", "timeout": PATIENCE} | options
        return subprocess.run([*TREADLE, *arguments], capture_output=True, text=True, **options)

    def start(self, *arguments, **options):
        options = {"env": self.env, "cwd": self.workspace, "stdin": subprocess.DEVNULL, "text": True} | options
        self.processes.append(subprocess.Popen([*TREADLE, *arguments], **options))
        return self.processes[-1]

    def serve(self):
        """A daemon that is ready. Its log is `world.log`."""
        with (self.root / "daemon.log").open("a") as log:
            daemon = self.start("serve", stderr=log)
        until(lambda: daemon.poll() is not None or self._answers())
        assert daemon.poll() is None, self.log
        return daemon

    @property
    def log(self):
        return (self.root / "daemon.log").read_text()

    def post(self, prompt="Do the task.", **fields):
        return self.api.post("/v1/tasks", json={"prompt": prompt, **fields}).raise_for_status().json()

    def show(self, task):
        return self.api.get(f"/v1/tasks/{task['id']}").raise_for_status().json()

    def wait(self, task):
        return until(lambda: (now := self.show(task))["status"] not in ("queued", "running") and now)

    def _answers(self):
        with contextlib.suppress(httpx2.TransportError):
            return self.api.get("/healthz").is_success


def until(condition, seconds=PATIENCE):
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "waited in vain"
        time.sleep(0.02 if waited < 1 else 0.1)  # Asking often would take the CPU from what is waited for.
    return value


async def eventually(condition):
    with anyio.fail_after(PATIENCE):
        while not (value := condition()):
            await anyio.sleep(0.01)
    return value


def free_port():
    """Below the kernel's own range and never given twice, so nobody takes it while its server restarts."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("this worker has used all its ports")
