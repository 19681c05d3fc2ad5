"""The verifier's checks that touch the workspace: the protected files, and the command."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio.to_thread

from treadle.config.settings import Agent
from treadle.core.events import Checked, TaskCreated
from treadle.core.policy import Verify
from treadle.errors import TreadleError
from treadle_servers.sandbox import run_command
from treadle_servers.settings import Confinement

MAX_PROTECTED_FILES = 50_000
CACHES = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
# Bytecode in the workspace is not fingerprinted, so the check must not read it.
CHECK_ENV = {"PYTHONPYCACHEPREFIX": "/dev/null/pycache"}


def for_task(task: TaskCreated, agent: Agent) -> Verify | None:
    if task.agent in task.ancestors:
        return None  # The agent's check is for the whole job, not for a part that it hands out.
    return task.verify or agent.verify


async def inspect(verify: Verify, confinement: Confinement, protected: Mapping[str, str]) -> Checked:
    if breach := await _breach(verify, confinement.workspace, protected):
        return breach
    if not verify.command:
        return Checked(check="protect", passed=True)
    done = await run_command(confinement, verify.command, verify.timeout_seconds, CHECK_ENV)
    if done.exit_code == 0:  # The command ran the model's code, which could have changed them too.
        return await _breach(verify, confinement.workspace, protected) or Checked(check="command", passed=True)
    outcome = f"timed out after {verify.timeout_seconds:g} s" if done.timed_out else f"exit code {done.exit_code}"
    return Checked(check="command", passed=False, detail=f"$ {verify.command}\n{done.output}\n[{outcome}]")


async def fingerprints(workspace: str, globs: Sequence[str]) -> dict[str, str]:
    return await anyio.to_thread.run_sync(_fingerprints, workspace, globs) if globs else {}


async def _breach(verify: Verify, workspace: str, before: Mapping[str, str]) -> Checked | None:
    now = await fingerprints(workspace, verify.protect)
    changes = [
        f"{path} was {'added' if path not in before else 'deleted' if path not in now else 'changed'}"
        for path in sorted(before.keys() | now.keys())
        if before.get(path) != now.get(path)
    ]
    detail = "\n".join(["These files are protected. Put them back as they were:", *changes[:50]])
    return Checked(check="protect", passed=False, detail=detail) if changes else None


def _fingerprints(workspace: str, globs: Sequence[str]) -> dict[str, str]:
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines("/" + glob[2:] if glob.startswith("./") else glob for glob in globs)
    found = {}
    for folder, folders, files in os.walk(workspace):
        folders[:] = [name for name in folders if name not in CACHES]
        links = [name for name in folders if Path(folder, name).is_symlink()]
        for name in files + links:
            relative = os.path.relpath(Path(folder, name), workspace)
            # A link to a folder counts if it stands where protected files could.
            if spec.match_file(relative) or (name in links and spec.match_file(f"{relative}/x")):
                found[os.fsencode(relative).decode(errors="backslashreplace")] = _digest(Path(folder, name))
        if len(found) > MAX_PROTECTED_FILES:
            raise TreadleError(f"[verify] protect matches over {MAX_PROTECTED_FILES:,} files. Use narrower globs.")
    return found


def _digest(path: Path) -> str:
    digest = hashlib.sha256(os.fsencode(path.readlink()) if path.is_symlink() else b"")
    try:
        if path.is_file():
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        return f"unreadable: {error.strerror}"
    return digest.hexdigest()[:32]
