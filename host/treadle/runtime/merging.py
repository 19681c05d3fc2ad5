"""Putting a clone's work on top of the commit that `sync` has fetched, so that what is pushed next only adds to it.

The merge is worked out in the task's bare repository, and written down before the workspace is touched, so that after
a crash the same one is made again. Git runs in the clone's own `.git`, which the model can write, only in the sandbox.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import anyio.to_thread

from treadle.core.clip import head_and_tail
from treadle.core.events import TaskCreated
from treadle.core.state import State
from treadle.errors import TreadleError
from treadle.runtime import clones, verifier
from treadle.runtime.network import without_writes
from treadle_servers.sandbox import run_command
from treadle_servers.settings import Confinement

UPSTREAM = "refs/treadle/upstream"  # The operator's commands keep it at the commit that the work should go on top of.
SHARED = "refs/treadle/shared"  # the last commit of the task's branch that upstream is known to have had
IN_CLONE = "refs/treadle/in-clone"  # the last that the clone's own git was moved to
MARKERS = (b"<<<<<<< treadle/theirs", b">>>>>>> treadle/yours")
MAX_COMMITS_BYTES = 4000
MAX_CONFLICTED_BYTES = 10 * 2**20

# Gives the merged tree, and then the files that conflict. Theirs is first, so a file that cannot be merged is theirs.
MERGE = """shared="$1" upstream="$2" files="$3"
if [ "$files" = "$(git rev-parse "$shared^{tree}")" ]; then git rev-parse "$upstream^{tree}"; exit; fi
on_shared() { git -c user.name=Treadle -c user.email=treadle@localhost commit-tree "$1" -p "$shared" -m merge; }
git update-ref refs/treadle/theirs "$(on_shared "$upstream^{tree}")"
git update-ref refs/treadle/yours "$(on_shared "$files")"
git merge-tree --write-tree --name-only --no-messages -z treadle/theirs treadle/yours || [ $? = 1 ]
"""
CHECK_OUT = """git read-tree "$1"
git update-index -q --refresh || :
git read-tree --reset -u "$2"
"""
EXPORT_CHANGED = """git read-tree "$2"
git diff-tree -r -z --name-only --no-renames --diff-filter=d "$1" "$2" | git checkout-index -z --stdin --prefix="$3/"
"""
PACK = """printf '%s\\n^%s\\n' "$1" "$2" | git pack-objects --quiet --revs --non-empty "$3/pack" """
# The model's own commits are squashed away, as they are for `finish`. The new files that it has added stay added.
MOVE_CLONES_BRANCH = """set -e
added="$(mktemp)"
git diff --cached --ita-visible-in-index --no-renames --name-only --diff-filter=A -z "$COMMIT" > "$added"
git reset --quiet "$COMMIT"
git update-index --add --remove -z --stdin < "$added"
"""


@dataclass(frozen=True)
class Merged:
    commits: str = ""  # their subjects and files, if they changed the workspace
    conflicts: tuple[str, ...] = ()
    protected: dict[str, str] = field(default_factory=dict)  # new fingerprints; an empty one for a file that went


@dataclass(frozen=True)
class Plan:
    number: int  # how many syncs the journal had
    shared: str  # the commit where the task's branch and upstream part
    upstream: str
    files_before: str  # a tree, like the next
    files_after: str
    conflicts: list[str]


async def note_what_was_pushed(task: TaskCreated) -> None:
    """Before `sync` moves UPSTREAM. If someone has rewritten the branch, only this tells what they began from."""
    refs = await clones.refs(task) if task.clone_of else {}
    if not (upstream := refs.get(UPSTREAM)) or upstream == refs.get(SHARED):
        return
    if not await clones.git(task, "rev-list", "--max-count=1", upstream, f"^{refs[clones.TIP]}"):
        await clones.git(task, "update-ref", SHARED, upstream)


async def take_upstream(state: State, confinement: Confinement, stop: Callable[[], Awaitable[None]]) -> Merged:
    """`stop` must end the task's processes, which could otherwise swap a folder for a link while files are written."""
    task = state.task
    if not task.clone_of:
        return Merged()
    plan = _unfinished_plan(task, state.syncs.count) or await _plan(task, state.syncs.count, stop)
    if plan:
        await stop()
        await _carry_out(task, plan)
    await _move_clones_branch(task, confinement, stop)
    unresolved = await anyio.to_thread.run_sync(_with_markers, task.workspace, state.syncs.conflicts)
    if not plan:
        return Merged(conflicts=unresolved)
    conflicts = tuple(dict.fromkeys((*unresolved, *plan.conflicts)))
    return Merged(await _commits(task, plan), conflicts, await _protected(state, plan))


async def _plan(task: TaskCreated, number: int, stop: Callable[[], Awaitable[None]]) -> Plan | None:
    """None if upstream has nothing new."""
    refs = await clones.refs(task)
    upstream, tip, known = refs.get(UPSTREAM), refs[clones.TIP], refs.get(SHARED, clones.BASE)
    if not upstream or upstream == tip:
        return None
    if (shared := await clones.git(task, "merge-base", tip, known, upstream)) == upstream:
        return None
    await stop()
    before = await clones.write_tree(task)
    after, *conflicts = (await clones.script(task, MERGE, shared, upstream, before)).split("\0")
    if not after:
        raise TreadleError("Git could not merge the new commits. It takes git 2.38 or later.")
    plan = Plan(number, shared, upstream, before, after, [path for path in conflicts if path])
    await anyio.to_thread.run_sync(_write_down, task, plan)
    return plan


def _plan_file(task: TaskCreated) -> Path:
    return clones.private_folder(task.workspace) / "merge.json"


def _write_down(task: TaskCreated, plan: Plan) -> None:
    partial = _plan_file(task).with_suffix(".partial")
    try:
        with partial.open("w") as file:
            json.dump(asdict(plan), file)
            file.flush()
            os.fsync(file)
        partial.replace(_plan_file(task))
    except OSError as error:
        raise TreadleError(f"Cannot write {partial}: {error.strerror}. Mend that, then resume the task.") from None


def _unfinished_plan(task: TaskCreated, number: int) -> Plan | None:
    """One that the journal has yet to hear of. The model cannot have run since it was made."""
    if not _plan_file(task).exists():
        return None
    plan = Plan(**json.loads(_plan_file(task).read_text()))
    return plan if plan.number == number else None


async def _carry_out(task: TaskCreated, plan: Plan) -> None:
    """Any commit of the task's that upstream never had is now a change in the workspace, to be committed again."""
    if plan.files_before != plan.files_after:
        await clones.script(task, CHECK_OUT, plan.files_before, plan.files_after)
    branch = f"refs/heads/{clones.branch(task)}"
    if (await clones.refs(task))[clones.BASE] in (plan.shared, plan.upstream):  # It has published nothing yet.
        await clones.git(task, "update-ref", clones.BASE, plan.upstream)
        await clones.git(task, "update-ref", "-d", branch)
    else:
        await clones.git(task, "update-ref", branch, plan.upstream)
    await clones.git(task, "update-ref", SHARED, plan.upstream)


async def _move_clones_branch(task: TaskCreated, confinement: Confinement, stop: Callable[[], Awaitable[None]]) -> None:
    """So that `git log` and `git diff` tell the model the truth. What is pushed does not depend on it."""
    refs = await clones.refs(task)
    if not (shared := refs.get(SHARED)):
        return
    # The bare repository's HEAD is still the commit that both were cloned at.
    has = refs.get(IN_CLONE) or await clones.git(task, "rev-parse", "HEAD")
    if shared == has:
        return
    packs = Path(task.workspace, ".git/objects/pack")
    await stop()
    if not (packs.is_dir() and packs.resolve() == Path(task.workspace).resolve() / ".git/objects/pack"):
        return
    await clones.script(task, PACK, shared, has, str(packs))
    env = clones.NO_HOOKS | {"COMMIT": shared}
    moved = await run_command(without_writes(confinement), MOVE_CLONES_BRANCH, clones.GIT_SECONDS, env, task_id=task.id)
    if moved.exit_code == 0:
        await clones.git(task, "update-ref", IN_CLONE, shared)


async def _commits(task: TaskCreated, plan: Plan) -> str:
    """Empty if they change no file, as when a commit was only reworded."""
    if not (files := await clones.git(task, "diff-tree", "-r", "--name-status", plan.shared, plan.upstream)):
        return ""
    log = await clones.git(task, "log", "--max-count=20", "--format=%h %an: %s", f"{plan.shared}..{plan.upstream}")
    return head_and_tail(f"{log or 'Commits were taken off the branch.'}\n\n{files}", MAX_COMMITS_BYTES)


async def _protected(state: State, plan: Plan) -> dict[str, str]:
    """From upstream's own files, and not the merged ones, which may hold changes of the model's."""
    task, prepared = state.task, state.prepared
    if not (prepared and prepared.verify and prepared.verify.protect):
        return {}
    with tempfile.TemporaryDirectory(dir=clones.private_folder(task.workspace)) as folder:
        await clones.script(task, EXPORT_CHANGED, plan.shared, plan.upstream, folder)
        theirs = await verifier.fingerprints(folder, prepared.verify.protect)
    listed = await clones.git(task, "diff-tree", "-r", "-z", "--name-status", plan.shared, plan.upstream)
    fields = listed.split("\0")
    return {
        path: theirs.get(path, "")
        for change, path in zip(fields[::2], fields[1::2], strict=False)
        if path in prepared.protected or (change == "A" and path in theirs)  # A file that the task added stays its own.
    }


def _with_markers(workspace: str, paths: Iterable[str]) -> tuple[str, ...]:
    def has_markers(path: Path) -> bool:
        try:
            if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_CONFLICTED_BYTES:
                return False
            return any(line.startswith(MARKERS) for line in path.read_bytes().splitlines())
        except OSError:
            return False

    return tuple(path for path in paths if has_markers(Path(workspace, path)))
