"""Daemons and commands as real processes, forked from one that has paid for the slow imports.

Tests of how Python itself starts set a PYTHON… variable, and so get a new interpreter.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.warm_servers import start_from
from support.world import PATIENCE

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("pytest", "anthropic", "aiohttp", "mcp", "genai_prices.data", "jinja2", "uvloop", "treadle.host"),
        *(
            "treadle.daemon",
            "treadle.api.app",
            "treadle.triggers.running",
            "treadle.cli.main",
            "treadle.client.daemon_http",
        ),
    ]
)


def forking(world):
    """Makes the world's `serve` and `cli` fork."""
    start_afresh, cli_afresh = world.start, world.cli

    def start(*arguments, **options):
        if options.keys() != {"stderr"} or not hasattr(options["stderr"], "name") or _is_about_python(world.env):
            return start_afresh(*arguments, **options)
        world.processes.append(Forked(arguments, world.env, world, os.devnull, os.devnull, options["stderr"].name))
        return world.processes[-1]

    def cli(*arguments, env=None, input="", **options):
        env = env or world.env
        if options or _is_about_python(env):
            return cli_afresh(*arguments, env=env, input=input, **options)
        with tempfile.TemporaryDirectory() as folder:
            streams = [Path(folder, name) for name in ("in", "out", "err")]
            streams[0].write_text(input)
            world.processes.append(process := Forked(arguments, env, world, *streams))
            code = process.wait(PATIENCE)
            world.processes.remove(process)
            return subprocess.CompletedProcess(arguments, code, *(path.read_text() for path in streams[1:]))

    world.start, world.cli = start, cli
    return world


class Forked:
    """As much of Popen as the tests use."""

    def __init__(self, arguments, env, world, *streams):
        warm_socket = getattr(world, "warm_socket", None)
        self._process = FORKS.Process(target=_treadle, args=(arguments, env, world.workspace, streams, warm_socket))
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, f"still running after {timeout} s"
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _is_about_python(env):
    return any(name.startswith("PYTHON") for name in env)


def _treadle(arguments, env, cwd, streams, warm_socket):
    from treadle.cli.main import main

    if warm_socket:
        start_from(warm_socket)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if number else os.O_RDONLY), number)
    sys.stdin, sys.argv = os.fdopen(0), ["treadle", *arguments]
    main()
