import os
import subprocess
import tempfile

import anyio
import psutil
import pytest

from support.programs import missing, need
from treadle_servers import fs as fs_server
from treadle_servers import sandbox
from treadle_servers.settings import Confinement


@pytest.fixture
def work(tmp_path, monkeypatch):
    """An empty workspace, with a home and a temporary folder of its own beside it."""
    for name in ("work", "home", "temp"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    return tmp_path / "work"


@pytest.fixture
def fs(work):
    async def call(tool, settings=(), **arguments):
        return await fs_server.handlers(Confinement(**{"workspace": str(work), **dict(settings)}))[tool](**arguments)

    return call


@pytest.fixture
def sh(work):
    need("bwrap")
    if sandbox.problem():
        missing("a bubblewrap that can run")

    async def run(command, **settings):
        return await sandbox.run_command(Confinement(**{"workspace": str(work), **settings}), command, 90)

    return run


@pytest.fixture
def git(work):
    """Makes the workspace a repository, and runs git outside the sandbox as an operator would."""

    def run(*words, cwd=work):
        argv = [need("git"), "-c", "user.name=Op", "-c", "user.email=op@example.test", *words]
        return subprocess.run(argv, cwd=cwd, check=True, capture_output=True, text=True).stdout

    run("init", "-q", "-b", "main")
    run("commit", "-q", "--allow-empty", "-m", "first")
    return run


@pytest.fixture
def until():
    async def wait(condition):
        with anyio.fail_after(60):
            while not condition():
                await anyio.sleep(0.02)

    return wait


@pytest.fixture
def sleeper():
    """A `sleep` command that no other test runs, and a way to tell whether it is alive."""

    class Sleeper:
        seconds = f"300.{int.from_bytes(os.urandom(4))}"
        command = f"sleep {seconds}"

        def alive(self):
            return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", self.seconds]]

    return Sleeper()
