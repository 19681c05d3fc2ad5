"""A workspace that a request chose. It must be under a folder that the agent lists, then and whenever the task runs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from treadle.config.folder import Config
from treadle.core.events import TaskCreated
from treadle.errors import TreadleError
from treadle_servers.git.enclosing import checkout_of
from treadle_servers.git.repositories import GIT_FOLDER_NAMES, common_folder, git_folder, is_git_folder
from treadle_servers.paths import follow, under
from treadle_servers.reach import Reach

BORROWS = "has a .git that leads to another folder's repository, outside the agent's `workspaces`"


def accepted(config: Config, agent: str, asked: str, private: Iterable[str]) -> str:
    """The folder, with its links resolved. `private` are Treadle's own folders, which no list opens."""
    real = _real(asked)
    if not (listed := _listed(config, agent)):
        remedy = 'List the folders that it may choose under, as in workspaces = ["~/src"].'
        raise TreadleError(f"The agent {agent} lets no request choose a workspace. {remedy}")
    if not under(real, listed):  # Where a link leads is not said: the caller may have no right to know.
        raise TreadleError(
            f"The workspace {asked} is not, with its links followed, under the `workspaces` of the agent {agent}: "
            f"{', '.join(map(str, listed))}. Choose another, or add to that list."
        )
    if under(real, map(_real, private)):
        raise TreadleError(f"The workspace {asked} is in one of Treadle's own folders. Choose another.")
    if any(map(_holds_gits_own_files, (real, *real.parents))):  # A task could write hooks there.
        raise TreadleError(f"The workspace {asked} is among git's own files. Choose a checkout.")
    if config.agents[agent].isolate == "clone" and _borrows_a_repository(real, listed):
        raise TreadleError(f"The workspace {asked} {BORROWS}. Choose another.")
    if not str(real).isprintable():
        raise TreadleError("The workspace's path is not printable text. Rename the folder.")
    return str(real)


def lapse(config: Config, task: TaskCreated) -> str | None:
    """Why the task may no longer work where its request chose, if so. The outermost agent's list decides."""
    if not task.workspace_chosen:
        return None
    chosen, agent = task.clone_of or task.workspace, task.lineage[0]
    if _real(chosen) != Path(chosen):
        return f"the workspace {chosen} now leads elsewhere, through a link. The task goes on when the folder is back."
    if not under(Path(chosen), listed := _listed(config, agent)):
        return f"the workspace {chosen} is no longer under the `workspaces` of {agent}. The task goes on when it is."
    if task.clone_of and _borrows_a_repository(Path(chosen), listed):
        return f"the workspace {chosen} {BORROWS}. The task goes on when that is put right."
    return None


def _listed(config: Config, agent: str) -> list[Path]:
    """A link that a task could have made, inside one listed folder, does not move another."""
    written = [config.folder / os.path.expanduser(each) for each in config.agents[agent].workspaces]  # noqa: PTH111
    followed = [follow(path) for path in written]
    reals = [real for real, _ in followed]
    return [real for real, links in followed if not any(under(link, reals) for link in links)]


def _borrows_a_repository(workspace: Path, listed: list[Path]) -> bool:
    """`git clone` follows a .git file or link anywhere. A linked worktree's repository names the worktree in turn."""
    named = git_folder(workspace / ".git")
    if named is None or under(follow(common_folder(follow(named)[0]))[0], listed):
        return False
    return checkout_of(Reach(workspace, (workspace,), (workspace,), ())) is None


def _real(path: str) -> Path:
    return follow(Path(path))[0]


def _holds_gits_own_files(folder: Path) -> bool:
    present = [name for name in GIT_FOLDER_NAMES if os.path.lexists(folder / name)]
    return folder.name.lower() == ".git" or is_git_folder(present)
