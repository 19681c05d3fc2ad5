"""The verifier's checks that touch the workspace: the protected files, and the command."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import anyio.to_thread

from treadle.config.settings import Agent
from treadle.core.events import Checked, TaskCreated
from treadle.core.policy import Verify
from treadle.errors import TreadleError
from treadle_servers import virtualenv
from treadle_servers.sandbox import run_command
from treadle_servers.settings import Confinement

MAX_PROTECTED_FILES = 50_000
CACHES = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
# Bytecode in the workspace is not fingerprinted, so the check must not read it.
CHECK_ENV = {"PYTHONPYCACHEPREFIX": "/dev/null/pycache"}
PROGRAM = re.compile(r"(?:^|[;&|(!\n])[ \t]*(?:\w+=\S*[ \t]+)*(\w[\w.+-]*)(?![^\s;&|)])")
VENV_BINS = tuple(f"/{name}/bin" for name in virtualenv.NAMES)


def for_task(task: TaskCreated, agent: Agent) -> Verify | None:
    if task.agent in task.ancestors:
        return None  # The agent's check is for the whole job, not for a part that it hands out.
    verify = task.verify or agent.verify
    if not (verify and verify.command):
        return verify
    return verify.model_copy(update={"protect": (*verify.protect, *_programs(verify.command, task.workspace))})


def _programs(command: str, workspace: str) -> Iterator[str]:
    """Where the model could put a program of its own in place of one that the command starts."""
    path = os.pathsep.join([*(workspace + folder for folder in VENV_BINS), *os.get_exec_path()])
    for name in dict.fromkeys(PROGRAM.findall(command)):
        # Making a virtualenv adds these, which is often part of the task.
        if not re.fullmatch(r"(python|pip)[\d.]*", name) and shutil.which(name, path=path):
            yield from (f"{folder}/{name}" for folder in VENV_BINS)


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
    # Programs are looked up by name, which goes through any link and spares a walk.
    programs = [glob for glob in globs if glob.rpartition("/")[0] in VENV_BINS and re.search(r"/[\w.+-]+$", glob)]
    found = {glob[1:]: _digest(Path(workspace + glob)) for glob in programs if os.path.lexists(workspace + glob)}
    patterns = [glob for glob in globs if glob not in programs]
    for relative in _matching(workspace, patterns) if patterns else ():
        found[os.fsencode(relative).decode(errors="backslashreplace")] = _digest(Path(workspace, relative))
        if len(found) > MAX_PROTECTED_FILES:
            raise TreadleError(f"[verify] protect matches over {MAX_PROTECTED_FILES:,} files. Use narrower globs.")
    return found


def _matching(workspace: str, globs: Sequence[str]) -> Iterator[str]:
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines(re.sub(rf"^(\.|{re.escape(workspace)})/", "/", glob) for glob in globs)
    root, tops, entered = os.path.realpath(workspace), [workspace], set()
    for folder, folders, files in (step for top in tops for step in os.walk(top)):
        folders[:] = sorted(set(folders) - CACHES)
        inside = Path(folder).relative_to(workspace)
        yield from filter(spec.match_file, (str(inside / name) for name in files))
        for link in (inside / name for name in folders if Path(folder, name).is_symlink()):
            # A link to a folder counts if it stands where protected files could, and so does what it leads to.
            if spec.match_file(link) or spec.match_file(link / "x"):
                yield str(link)
                if (real := Path(workspace, link).resolve()).is_relative_to(root) and real not in entered:
                    entered.add(real)
                    tops.append(str(Path(workspace, link)))


def _digest(path: Path) -> str:
    digest = hashlib.sha256(os.fsencode(path.readlink()) if path.is_symlink() else b"")
    try:
        if path.is_file():
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        return f"unreadable: {error.strerror}"
    return digest.hexdigest()[:32]
