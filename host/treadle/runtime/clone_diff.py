"""What a task has changed in its clone: its files as they are now, against the commit that it began from.

The task can write the clone's `.git` and `.gitattributes`, which name programs for git to run. So git never opens that
`.git`: it runs in the private repository, under our own config, where no filter or diff driver is defined. Its index
and its new objects go to a scratch folder, so that looking changes nothing.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import anyio
import anyio.to_thread

from treadle.core.clip import one_line
from treadle.core.events import TaskCreated
from treadle.core.values import Json
from treadle.errors import Conflict
from treadle.runtime import clone_snapshot, clones
from treadle_servers import worker
from treadle_servers.processes import capture, minimal_env

GIT_SECONDS = 25  # for each of two runs
SNAPSHOT_LIMITS = worker.Limits(cpu_seconds=30, megabytes=512)
MAX_LISTED = 2000
MAX_PATCH_BYTES = 2_000_000
MAX_FILES_PATCH_BYTES = 500_000  # so that one generated file does not crowd out the rest
MAX_READ_BYTES = 32_000_000  # of what git prints
CHANGES = {"A": "added", "D": "deleted"}  # any other is "modified"

# Each runs in the scratch folder. $1 is the clone, and $2 the most that is kept of git's output.
LIST = """set -e
git rev-parse --verify refs/treadle/base > base
git read-tree "$(cat base)"
git ls-tree -rlz "$(cat base)" > tracked
{ git -C "$1" --work-tree=. ls-files -z --others --exclude-standard || touch cut; } | head -c "$2" > untracked
"""
# Trees are compared with no work tree and no index, so that no attribute can pass a text file off as binary.
COMPARE = """set -e
git -C copies --work-tree=. update-index --force-remove -z --stdin < deleted
git -C copies --work-tree=. update-index --add --replace -z --stdin < copied
tree=$(git write-tree); rm index
compare() {
    git -c core.quotePath=false diff-tree -r --no-renames --no-ext-diff --no-textconv "$@" "$(cat base)" "$tree"
}
compare -z --name-status > changes
compare -z --numstat > counts
{ compare -p || touch cut; } | head -c "$2" > patch
"""


async def changes(task: TaskCreated) -> Json:
    """The caller redacts it."""
    try:
        scratch = Path(tempfile.mkdtemp(prefix="diff-", dir=clones.private_folder(task.workspace))).resolve()
        try:
            return await _changes(task, scratch)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(shutil.rmtree, scratch, True)
    except OSError as error:
        raise _cannot(task, str(error)) from None
    except worker.OverLimit as error:
        raise _cannot(task, f"reading its files {error}") from None


async def _changes(task: TaskCreated, scratch: Path) -> Json:
    clone = await anyio.to_thread.run_sync(_set_up, task, scratch)
    await _git(task, LIST, scratch, clone)
    lists = (scratch / "tracked", scratch / "untracked")
    snapshot = await worker.run(SNAPSHOT_LIMITS, clone_snapshot.take, clone, *lists, scratch / "copies")
    for name, paths in (("copied", snapshot.copied), ("deleted", snapshot.deleted)):
        await anyio.Path(scratch / name).write_bytes(os.fsencode("\0".join([*paths, ""])))
    await _git(task, COMPARE, scratch, clone)
    return await anyio.to_thread.run_sync(_report, task, scratch, snapshot)


def _set_up(task: TaskCreated, scratch: Path) -> Path:
    """Returns the clone's real path. A link in the clone's own place is not followed."""
    (scratch / "copies").mkdir()
    (scratch / "objects/info").mkdir(parents=True)
    (scratch / "objects/info/alternates").write_bytes(os.fsencode(clones.repository(task) / "objects") + b"\n")
    clones.copy_user_settings(task.clone_of or task.workspace, scratch)
    return Path(task.workspace).parent.resolve() / Path(task.workspace).name


async def _git(task: TaskCreated, script: str, scratch: Path, clone: Path) -> None:
    env = minimal_env() | clones.NO_HOOKS
    env |= {
        "PATH": clones.absolute_only(env["PATH"]),
        "GIT_DIR": str(clones.repository(task)),
        "GIT_INDEX_FILE": str(scratch / "index"),
        "GIT_OBJECT_DIRECTORY": str(scratch / "objects"),
        "GIT_CONFIG_GLOBAL": str(scratch / "user-config"),
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    argv = ["/bin/sh", "-c", script, "sh", str(clone), str(MAX_READ_BYTES)]
    done = await capture(argv, env=env, cwd=scratch, timeout_seconds=GIT_SECONDS)
    if done.exit_code != 0:
        raise _cannot(task, f"git took over {GIT_SECONDS} s" if done.timed_out else one_line(done.output, 300))


def _cannot(task: TaskCreated, why: str) -> Conflict:
    return Conflict(f"The changes of task {task.id} cannot be shown: {why.rstrip('.')}. Look in {task.workspace}.")


def _report(task: TaskCreated, scratch: Path, snapshot: clone_snapshot.Snapshot) -> Json:
    not_shown = [_file(os.fsencode(path), change, note=why) for path, change, why in snapshot.not_shown]
    files = sorted([*_compared(scratch), *not_shown], key=lambda file: file["path"])
    patch, is_whole = _fitted((scratch / "patch").read_bytes(), was_cut=(scratch / "cut").exists())
    return {
        "base": (scratch / "base").read_text().strip(),
        "branch": clones.branch(task),
        "files": files[:MAX_LISTED],
        "patch": patch.decode(errors="replace"),
        "truncated": not is_whole or snapshot.has_more or bool(not_shown) or len(files) > MAX_LISTED,
    }


def _compared(scratch: Path) -> Iterator[Json]:
    letters = (scratch / "changes").read_bytes().split(b"\0")[:-1:2]  # Each is followed by its path.
    for letter, record in zip(letters, (scratch / "counts").read_bytes().split(b"\0")[:-1], strict=True):
        added, removed, path = record.split(b"\t", 2)
        change = CHANGES.get(letter.decode(), "modified")
        if added == b"-":
            yield _file(path, change, note="it is binary")
        else:
            yield _file(path, change) | {"added": int(added), "removed": int(removed)}


def _file(path: bytes, change: str, note: str | None = None) -> Json:
    return {"path": path.decode(errors="replace"), "change": change, "added": None, "removed": None, "note": note}


def _fitted(patch: bytes, was_cut: bool) -> tuple[bytes, bool]:
    """The patches of as many whole files as fit, and whether that is all of them."""
    parts = re.split(rb"(?m)^(?=diff --git )", patch)
    kept, room = [], MAX_PATCH_BYTES
    for part in parts[:-1] if was_cut else parts:
        if len(part) <= min(room, MAX_FILES_PATCH_BYTES):
            kept.append(part)
            room -= len(part)
    return b"".join(kept), len(kept) == len(parts)
