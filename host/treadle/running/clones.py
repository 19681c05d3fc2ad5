"""`isolate = "clone"`: a git clone and a branch of its own for each task."""

from __future__ import annotations

import shutil
from pathlib import Path
from urllib.parse import urlsplit

from treadle.core.clip import one_line
from treadle.core.events import TaskCreated
from treadle.errors import TreadleError
from treadle_servers.processes import capture, minimal_env

GIT_SECONDS = 900


def branch(task: TaskCreated) -> str | None:
    return f"treadle/{task.id}" if task.clone_of else None


async def ensure(task: TaskCreated) -> None:
    """The clone appears whole or not at all, so a crash halfway only means starting it again."""
    target = Path(task.workspace)
    if not task.clone_of or target.exists():
        return
    partial = target.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Without hard links, through which a task could damage the source's objects.
    await _git("/", "clone", "--quiet", "--no-hardlinks", "--", task.clone_of, str(partial))
    await _git(partial, "checkout", "--quiet", "-b", branch(task) or "")
    if upstream := await _git(task.clone_of, "config", "--default", "", "remote.origin.url"):
        await _git(partial, "remote", "set-url", "--", "origin", _public(upstream, task.clone_of))
    partial.rename(target)


def _public(url: str, source: str) -> str:
    """The model can read the clone's config, so credentials stay out of it."""
    parts = urlsplit(url)
    if parts.scheme in ("http", "https"):
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return url if ":" in url else str(Path(source, url).resolve())


async def _git(folder: str | Path, *arguments: str) -> str:
    remedy = 'With isolate = "clone", git must be installed and the workspace must be a repository.'
    try:
        done = await capture(["git", *arguments], env=minimal_env(), cwd=folder, timeout_seconds=GIT_SECONDS)
    except OSError as error:
        raise TreadleError(f"Cannot run git: {error}. {remedy}") from None
    if done.exit_code != 0:
        raise TreadleError(f"git {arguments[0]} failed: {one_line(done.output, 300)}. {remedy}")
    return done.output.strip()
