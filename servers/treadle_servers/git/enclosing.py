"""The repository of a workspace that is a subfolder, a linked worktree or a submodule. Its git folder is elsewhere."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from treadle_servers.git import config, repositories
from treadle_servers.paths import follow, under
from treadle_servers.reach import Reach


@dataclass(frozen=True)
class Checkout:
    top: Path  # of the work tree
    folder: Path  # its git folder
    common: Path  # where its objects, hooks and config are


def checkout_of(reach: Reach) -> Checkout | None:
    """The checkout that the workspace is, or is part of, unless showing it would give away what was not meant."""
    with suppress(OSError):  # Git could not use it either.
        return _checkout_of(reach)
    return None


def _checkout_of(reach: Reach) -> Checkout | None:
    top = next((path for path in (reach.workspace, *reach.workspace.parents) if os.path.lexists(f"{path}/.git")), None)
    named = top and repositories.git_folder(top / ".git")
    if top is None or named is None:
        return None
    folder = follow(named)[0]
    checkout = Checkout(top, folder, follow(repositories.common_folder(folder))[0])
    if not _belong_together(checkout) or reach.hides(checkout.common):
        return None
    return checkout if top == reach.workspace or _is_project_of(checkout, reach.workspace) else None


def _belong_together(checkout: Checkout) -> bool:
    """A command can write a .git file, so the git folder must name the work tree too."""
    if not under(checkout.folder, [checkout.common]) or not (checkout.common / "objects").is_dir():
        return False
    return checkout.folder == checkout.top / ".git" or repositories.work_tree_named_by(checkout.folder) == checkout.top


def _is_project_of(checkout: Checkout, workspace: Path) -> bool:
    """Not a repository of dotfiles that happens to lie above, nor another user's, nor one that ignores the folder."""
    if under(follow(config.home())[0], [checkout.top]) or checkout.common.stat().st_uid != os.getuid():
        return False
    not_ignored = 1
    return ask_git(checkout, "check-ignore", "--quiet", "--no-index", "--", str(workspace)).returncode == not_ignored


def ask_git(checkout: Checkout, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Run a plumbing command that only reads. One that cannot run has an exit code that git never gives.

    A running command may have written the config. So the two ways in which reading starts a program are shut: the
    file system monitor, and fetching an object that is missing.
    """
    argv = ["git", "-c", "core.fsmonitor=false", f"--git-dir={checkout.folder}", f"--work-tree={checkout.top}"]
    argv += arguments
    env = config.git_env() | {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
    try:
        return subprocess.run(
            argv, cwd=checkout.top, env=env, input=given, capture_output=True, timeout=config.GIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return subprocess.CompletedProcess(argv, -1, b"", b"")
