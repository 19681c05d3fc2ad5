"""`commit_new`: new files not meant for the commit leave the clone, so that what is checked is what is pushed.

They go to a folder in the clone's `.git`, from where the model or a person can take them back.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from treadle.core.clip import head_and_tail
from treadle.core.events import TaskCreated
from treadle.errors import TreadleError
from treadle.runtime import clones
from treadle.runtime.effective_config import EffectiveConfig
from treadle.runtime.network import without_writes
from treadle_servers.sandbox import run_command
from treadle_servers.settings import Confinement

LIST_NEW = """git read-tree "$1"; shift
git ls-files -z --others --exclude-standard "$@"
"""
LIST_TRACKED = "git ls-files -z | od -An -v -tx1"  # in hex, since a sandbox gives output as a terminal would show it


async def set_aside(task: TaskCreated, effective: EffectiveConfig) -> str:
    """Nothing of the task's may be running. Gives words for the model, or none if no file was moved."""
    commit_new, confinement = effective.agent.commit_new, effective.scope.confinement
    if commit_new is None or not task.clone_of or task.parent:
        return ""
    listed = await clones.script(task, LIST_NEW, await clones.tip(task), *(f"--exclude={glob}" for glob in commit_new))
    new = [path.rstrip("/") for path in listed.split("\0") if path]
    if not (new and (scratch := sorted(set(new) - await _added(task, confinement)))):
        return ""
    try:
        folder = await anyio.to_thread.run_sync(_move, Path(task.workspace), scratch)
    except OSError as error:
        raise TreadleError(f"Cannot set scratch files aside: {error}. Mend that, then resume the task.") from None
    return (
        f"These new files were taken for scratch files, and moved to {folder}/: "
        f"{head_and_tail(', '.join(scratch), 1000)}\nMove back any that belong to the work, and `git add` them."
    )


async def _added(task: TaskCreated, confinement: Confinement) -> set[str]:
    """What the clone's own git tracks. The model can write that repository, so it is asked in the sandbox."""
    listed = await run_command(
        without_writes(confinement), LIST_TRACKED, clones.GIT_SECONDS, clones.NO_HOOKS, clones.MAX_BYTES, task.id
    )
    names = bytes.fromhex("".join(re.findall(r"(?m)^(?: [0-9a-f]{2})+$", listed.output)))
    return set(names.decode(errors="replace").split("\0"))


def _move(workspace: Path, paths: Sequence[str]) -> Path:
    """Into a folder that is new, so that no link of the model's can lead a file elsewhere."""
    git = workspace / ".git"
    parent = git if git.is_dir() and not git.is_symlink() else clones.private_folder(workspace)
    folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=parent))
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            (workspace / path).rename(folder / path)
    return folder.relative_to(workspace) if parent == git else folder
