"""The tutorial's own commands, run in one shell, print what the page says that they print."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from support.manual import ROOT, fences
from support.programs import need

PORTS = ("8750", "8770")
NEXT_BLOCK = "=== next block ==="


@pytest.mark.long
@pytest.mark.timeout(300)
def test_the_tutorial_goes_from_a_clone_to_a_verified_fix(tmp_path_factory):
    for program in ("bash", "bwrap", "curl", "git"):
        need(program)
    home = tmp_path_factory.mktemp("home")  # Short, since a socket's path must be.
    steps = commands_and_their_output()

    script = f"\necho '{NEXT_BLOCK}'\n".join(commands for commands, _ in steps)
    code, output = run_in_a_shell(on_free_ports(script), installed_clone(home), home)

    assert code == 0, output
    for (commands, shown), printed in zip(steps, output.split(NEXT_BLOCK), strict=True):
        assert re.search(pattern_of(shown), printed), f"{commands}\nshould print\n{shown}\nbut printed\n{printed}"
    assert not list(home.glob("treadle-tutorial")) + list(home.glob(".local/share/treadle/clones/*"))


def commands_and_their_output():
    steps = []
    for fence in fences(ROOT / "docs/tutorial.md", "sh", "text"):
        if fence.info == "sh":
            steps.append((fence.content, ""))
        else:
            steps[-1] = (steps[-1][0], steps[-1][1] + fence.content)
    return steps


def pattern_of(shown):
    """The lines in order, with others allowed between them. `…` is any text, and spaces may be of any width."""
    lines = ([re.escape(word).replace("…", ".*") for word in line.split()] for line in shown.splitlines())
    return r"(?s:.*?)".join(" *".join(words) for words in lines if words)


def on_free_ports(script):
    with ExitStack() as held:
        free = {port: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for port in PORTS}
    return re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: str(free[port[0]]), script)


def installed_clone(home):
    """A clone in which `scripts/setup` finds its work done, since installing needs a package registry."""
    clone = home / "treadle"
    for folder in ("scripts", "examples"):
        shutil.copytree(ROOT / folder, clone / folder)
    (clone / ".venv/bin").mkdir(parents=True)
    for name in ("pyproject.toml", ".venv/installed"):
        shutil.copy(ROOT / "pyproject.toml", clone / name)
    (clone / ".venv/bin/activate").write_text(f'PATH="{Path(sys.executable).parent}:$PATH"\n')
    return clone


def run_in_a_shell(script, folder, home):
    environment = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    with (home / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(timeout=280)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return shell.wait(), (home / "output").read_text()
