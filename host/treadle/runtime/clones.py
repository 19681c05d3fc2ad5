"""`isolate = "clone"`: a git clone and a branch of its own for each task.

Beside each clone is a private folder that the task cannot change. It holds the clone's virtualenv, and a bare
repository into which the finished work is committed, so that `finish` can push it without running git in the clone.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import anyio.to_thread

from treadle.core.clip import one_line
from treadle.core.events import TaskCreated
from treadle.errors import TreadleError
from treadle.runtime import virtualenvs
from treadle_servers.git.config import render
from treadle_servers.git.user_settings import user_settings
from treadle_servers.processes import capture, minimal_env
from treadle_servers.reach import Reach
from treadle_servers.settings import Confinement
from treadle_servers.virtualenv import NAMES

GIT_SECONDS = 900
MAX_BYTES = 64_000_000  # of what git prints, which may be every file's name
BASE = "refs/treadle/base"  # the commit that the task began from
TIP = "tip"  # stands for the task's branch or, until that has a commit, for BASE
PRIVATE_FOLDERS = "annexes"  # the name on disk, which existing clones link to
REMEDY = (
    'With isolate = "clone", git must be installed and the workspace must be the top of a repository with a commit.'
)
MEND = "Mend the clone, then resume the task."
# Git runs no program that a file in the workspace could choose: no hook, and no monitor.
NO_HOOKS = {
    "GIT_CONFIG_COUNT": "2",
    "GIT_CONFIG_KEY_0": "core.hooksPath",
    "GIT_CONFIG_VALUE_0": "/dev/null",
    "GIT_CONFIG_KEY_1": "core.fsmonitor",
    "GIT_CONFIG_VALUE_1": "false",
}
# The global config is ours, and has no filter for .gitattributes to name.
ON_THE_WORKSPACE = """set -e
export GIT_CONFIG_GLOBAL="$GIT_DIR/user-config" GIT_CONFIG_NOSYSTEM=1
export GIT_WORK_TREE="$1" GIT_INDEX_FILE="$GIT_DIR/index"
cd "$1"; shift; rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock"
"""
# Unlike `git add`, update-index starts no git inside a submodule.
WRITE_TREE = """git read-tree "$1"
git ls-files -z --cached --others --exclude-standard > "$GIT_DIR/files"
git update-index --add --remove --replace -z --stdin < "$GIT_DIR/files"
git write-tree
"""


def branch(task: TaskCreated) -> str | None:
    return f"treadle/{task.id}" if task.clone_of else None


def private_folder(clone: str | Path) -> Path:
    return Path(clone).parent.with_name(PRIVATE_FOLDERS) / Path(clone).name


def repository(task: TaskCreated) -> Path:
    """The bare repository that holds the task's finished work."""
    return private_folder(task.workspace) / "result.git"


def remove(clone: str | Path) -> None:
    for folder in (private_folder(clone), Path(clone).with_suffix(".partial"), clone):
        shutil.rmtree(folder, ignore_errors=True)


async def ensure(task: TaskCreated) -> None:
    """The clone appears whole or not at all, so a crash halfway only means starting it again."""
    target, source = Path(task.workspace), task.clone_of
    if not source:
        return
    if target.exists():
        await anyio.to_thread.run_sync(_unlock, repository(task))
        return
    bare = str(repository(task))
    partial, name = target.with_suffix(".partial"), branch(task) or ""
    try:
        await anyio.to_thread.run_sync(remove, target)
        target.parent.mkdir(parents=True, exist_ok=True)
        # Without hard links, through which a task could damage the source's objects, and borrowing none.
        await _git("/", "clone", "--quiet", "--no-hardlinks", "--dissociate", "--", source, str(partial))
        base = await _git(partial, "rev-parse", "--verify", "HEAD")
        await _git(partial, "checkout", "--quiet", "-b", name)
        await _git("/", "clone", "--quiet", "--bare", "--dissociate", "--", source, bare)
        await _git(bare, "update-ref", BASE, base)
        if upstream := await _git(source, "config", "--default", "", "remote.origin.url"):
            for folder in (partial, bare):
                await _git(folder, "remote", "set-url", "--", "origin", _without_credentials(upstream, source))
        await anyio.to_thread.run_sync(_add_virtualenvs, Path(source), partial, target, Path(bare))
        partial.rename(target)
    except OSError as error:
        raise TreadleError(f"Cannot make the clone {target}: {error}. Mend that, then resume the task.") from None


async def commit(task: TaskCreated, message: str) -> str | None:
    """Commit the workspace's files as they are to the task's branch in `repository`. None if nothing has changed."""
    bare, ref, tree = repository(task), f"refs/heads/{branch(task)}", await write_tree(task)
    earlier = (await refs(task)).get(ref)  # A follow-up goes on top.
    parent = earlier or BASE
    if tree == await _git(bare, "rev-parse", f"{parent}^{{tree}}"):
        return earlier
    author = []
    for key, default in (("user.name", "Treadle"), ("user.email", "treadle@localhost")):
        author += ["-c", f"{key}={await _git(bare, 'config', '--default', default, key)}"]
    made = await _git(bare, *author, "commit-tree", tree, "-p", parent, "-m", message.replace("\0", ""))
    await _git(bare, "update-ref", ref, made)
    return made


async def write_tree(task: TaskCreated) -> str:
    """Store the workspace's files as they are in `repository`, and give their tree."""
    return await script(task, WRITE_TREE, await tip(task))


async def tip(task: TaskCreated) -> str:
    """The commit that the workspace's changes are changes to."""
    return (await refs(task))[TIP]


async def refs(task: TaskCreated) -> dict[str, str]:
    """The commits of Treadle's own refs in `repository`, of the task's branch if it has one yet, and of TIP."""
    own = f"refs/heads/{branch(task)}"
    listed = await git(task, "for-each-ref", "--format=%(refname) %(objectname)", "refs/treadle/*", own)
    found = dict(line.split() for line in listed.splitlines())
    return found | {TIP: found.get(own, found.get(BASE, BASE))}


async def git(task: TaskCreated, *arguments: str) -> str:
    """In `repository`."""
    return await _run(["git", *arguments], repository(task), f"git {arguments[0]}", MEND)


async def script(task: TaskCreated, lines: str, *arguments: str) -> str:
    """Shell lines whose git has `repository` for its own, the workspace for its files, and an empty index."""
    bare = repository(task)
    await anyio.to_thread.run_sync(copy_user_settings, task.clone_of or task.workspace, bare)
    argv = ["/bin/sh", "-c", ON_THE_WORKSPACE + lines, "sh", task.workspace, *arguments]
    return await _run(argv, bare, "Git's work on the clone", MEND, GIT_DIR=str(bare))


def copy_user_settings(source: str, bare: Path) -> None:
    """Those that decide which files are committed, and with which line ends."""
    user = user_settings(Reach.of(Confinement(source)))
    settings = {key: value for key, value in user.settings.items() if key in ("core.autocrlf", "core.eol")}
    try:
        for key, data in (("excludesFile", user.ignore), ("attributesFile", user.attributes)):
            (bare / key).write_bytes(data)
            settings[f"core.{key}"] = str(bare / key)
        (bare / "user-config").write_bytes(os.fsencode(render(settings.items())))
    except OSError as error:
        raise TreadleError(f"Committing the work failed: {error}. Mend that, then resume the task.") from None


def _unlock(bare: Path) -> None:
    """Only the task's own run writes there, so a lock is that of a git which was killed, and would stop every other."""
    for lock in (*bare.glob("*.lock"), *bare.glob("refs/**/*.lock")):
        with suppress(OSError):
            lock.unlink()


def _add_virtualenvs(source: Path, partial: Path, target: Path, bare: Path) -> None:
    """Give the clone a copy of each of the source's, and keep them out of its commits."""
    excluded = ["__pycache__/"]
    for name in NAMES:
        if (source / name / "pyvenv.cfg").is_file() and not os.path.lexists(partial / name):
            virtualenvs.mirror(source / name, private_folder(target) / name, source, target)
            (partial / name).symlink_to(private_folder(target) / name)
            excluded.append(f"/{name}")
    for folder in (partial / ".git", bare):
        (folder / "info").mkdir(exist_ok=True)
        (folder / "info/exclude").write_text("\n".join([*excluded, ""]))


def _without_credentials(url: str, source: str) -> str:
    """The model can read the clone's config, so credentials stay out of it."""
    parts = urlsplit(url)
    if parts.scheme in ("http", "https"):
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return url if ":" in url else str(Path(source, url).resolve())


async def _git(folder: str | Path, *arguments: str) -> str:
    return await _run(["git", *arguments], folder, "git", REMEDY)


async def _run(argv: list[str], folder: str | Path, what: str, remedy: str, **variables: str) -> str:
    env = minimal_env() | NO_HOOKS | variables
    env["PATH"] = absolute_only(env["PATH"])
    try:
        done = await capture(
            argv, env=env, cwd=folder, timeout_seconds=GIT_SECONDS, merge_stderr=False, max_bytes=MAX_BYTES
        )
    except OSError as error:
        raise TreadleError(f"{what} could not start: {error}. {remedy}") from None
    if done.exit_code != 0:
        raise TreadleError(f"{what} failed: {one_line(done.errors, 300).rstrip('.') or 'it timed out'}. {remedy}")
    return done.output.strip()


def absolute_only(search_path: str) -> str:
    """A relative entry in PATH would find programs in the workspace."""
    return ":".join(entry for entry in search_path.split(":") if entry.startswith("/"))
