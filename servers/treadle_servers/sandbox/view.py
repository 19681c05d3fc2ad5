"""One command's view of the files: laid out before it starts, and checked when it has ended."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from treadle_servers import virtualenv
from treadle_servers.git.branches import Branches
from treadle_servers.git.finding import find_once
from treadle_servers.git.history import KeptHistory
from treadle_servers.git.repositories import BLANK_CONFIG
from treadle_servers.guard import Guard
from treadle_servers.instruction_files import INSTRUCTIONS
from treadle_servers.paths import under
from treadle_servers.protection import InstructionPaths, Protected, instruction_paths, survey
from treadle_servers.reach import Reach
from treadle_servers.sandbox import mounts, refusals
from treadle_servers.sandbox.git_access import GitAccess, with_user_settings
from treadle_servers.sandbox.layout import Kind, Layout, Mount
from treadle_servers.sandbox.mount_watch import MountWatch
from treadle_servers.settings import Confinement

UNDONE = (
    "[Undone by the sandbox's guard on git's hooks and config, which decide what git runs and reads outside the "
    "sandbox: {names}. Each was renamed to NAME.refused-…, and a config file keeps its settings that name no program.]"
)
UNDONE_INSTRUCTIONS = (
    "[Undone by the sandbox's guard on instruction files, which instruct later agents: {names}. Each was renamed to "
    "NAME.refused-…. The operator can allow one with --unprotect.]"
)
WHY_STOPPED = (
    "someone replaced {names} from outside, as `git config` and many editors do, so it could no longer be protected "
    "from the command"
)
RECORDED = (
    "[The sandbox has since recorded in git's config what git could not, for these branches: {names}. Their renaming, "
    "copying, deletion or upstream is complete, whatever git's error said. Do not repeat it.]"
)
NOT_RECORDED = "[The sandbox could not record a branch's settings in git's config. Say so in your answer: {error}]"
TURNED_OFF = (
    "[Undone by the sandbox: new settings in {names} that could run a program, since this command could have written "
    "them. They may be the operator's, so say in your answer that they are now comments in that file.]"
)
RESTORED = "[Undone by the sandbox: files were removed from {folder}, whose history is not only this workspace's.]"
CHANGED_OUTSIDE = (
    "[Git now has other versions of files outside the workspace, and the sandbox does not let it write those files. "
    "Go back to the earlier commit, or say in your answer that they need `git restore`.]"
)


@dataclass(frozen=True)
class _Entered:
    git: GitAccess
    protected: Protected
    instructions: InstructionPaths  # those that are read-only
    watch: MountWatch
    history: KeptHistory | None
    branches: Branches | None  # if the command can change them, but not their settings


class GuardedView:
    """Call `enter` before a command and `leave` after it, always. Both block.

    `owner` is the same for all of one task's commands, which may go on configuring the repositories that they made.
    """

    def __init__(self, confinement: Confinement, owner: str | None = None) -> None:
        self._confinement, self._owner = confinement, owner
        self._guard: Guard | None = None
        self._entered: _Entered | None = None

    def enter(self, env: Mapping[str, str]) -> Layout:
        git = GitAccess.of(Reach.of(self._confinement))
        self._guard = Guard(git.reach, self._owner, self._confinement.owns_repository)
        baseline = self._guard.enter(git.checkout.common if git.checkout else None)
        instructions = instruction_paths(git.reach) if git.reach.guards_instructions else InstructionPaths()
        venv = virtualenv.needs(git.reach)
        layout = _layout(git.reach, baseline.protected, venv, baseline.shown_stores, instructions)
        history = KeptHistory(git.checkout.common) if git.checkout and git.is_lent else None
        watch = _watch(layout, git.reach, baseline.protected)
        is_guarded = git.checkout and git.checkout.common / "config" in baseline.protected.git
        branches = Branches(git.checkout) if git.checkout and is_guarded else None
        self._entered = _Entered(git, baseline.protected, instructions, watch, history, branches)
        layout = git.added_to(layout, baseline.found)
        if not venv.active:
            return layout
        activated = {"VIRTUAL_ENV": str(venv.active), "PATH": f"{venv.active}/bin:{env['PATH']}"}
        return replace(layout, env=layout.env | activated)

    def why_to_stop(self) -> str:
        """A clause, if the command has lost a mount, or else nothing. It is quick."""
        if self._entered and (replaced := self._entered.watch.replaced()):
            return WHY_STOPPED.format(names=refusals.listed(replaced, self._entered.git.reach))
        return ""

    def changed_configs(self) -> dict[Path, bytes]:
        """The new contents of git's config files that were replaced. It is quick."""
        return self._entered.watch.changed_configs() if self._entered else {}

    def keep_configs(self, contents: Mapping[Path, bytes]) -> None:
        """These are known not to be this command's doing, so `leave` undoes none of their settings."""
        if self._entered:
            self._entered.watch.keep(contents)

    def check(self) -> str:
        """Undo what a command that still runs may not do. Returns a note for the model, or nothing."""
        return self._note_on(self._guard.check) if self._guard else ""

    def leave(self) -> str:
        """Like `check`, once the command has ended."""
        notes = []
        if self._entered:
            with closing(self._entered.watch) as watch:
                notes += [_restore_history(self._entered), _undo_settings(watch, self._entered.git.reach)]
        if self._guard:
            notes.append(self._note_on(self._guard.leave))
        if self._entered and self._entered.branches:
            notes.append(_record(self._entered.branches.follow_moves))
        if self._entered and self._entered.git.changed_outside():
            notes.append(CHANGED_OUTSIDE)
        return "\n".join(filter(None, notes))

    def record_upstreams(self, output: str) -> str:
        """Those that git says in this output that it set, but could not. Returns a note for the model, or nothing."""
        branches = self._entered and self._entered.branches
        return _record(lambda: branches.record_upstreams(output)) if branches else ""

    def explain(self, output: str) -> str:
        """A note that says which guard refused the command and why, or nothing."""
        if self._entered is None:
            return ""
        git = self._entered.git
        if git.refusal and "not a git repository" in output.lower():
            return f"[{git.refusal}]"
        return refusals.explain(output, git.reach, self._entered.protected, self._entered.instructions.paths)

    def _note_on(self, undo: Callable[[], list[Path]]) -> str:
        try:
            undone = undo()
        except OSError as error:
            return f"[The workspace could not be checked afterwards, and will be before the next command: {error}]"
        return _what_was_undone(undone, self._entered) if self._entered else ""


def _what_was_undone(undone: list[Path], entered: _Entered) -> str:
    reach = entered.git.reach
    guides = [*entered.instructions.paths, *(reach.workspace / name for name in INSTRUCTIONS)]
    groups: dict[str, list[Path]] = {}
    for path in undone:
        is_guide = any(under(guide, [path]) for guide in guides)
        groups.setdefault(UNDONE_INSTRUCTIONS if is_guide else UNDONE, []).append(path)
    return "\n".join(note.format(names=refusals.listed(paths, reach, most=20)) for note, paths in groups.items())


def _record(change: Callable[[], list[str]]) -> str:
    try:
        return RECORDED.format(names=refusals.named(branches, most=20)) if (branches := change()) else ""
    except OSError as error:
        return NOT_RECORDED.format(error=error)


def _restore_history(entered: _Entered) -> str:
    if not (entered.history and entered.git.checkout):
        return ""
    try:
        return RESTORED.format(folder=entered.git.checkout.common) if entered.history.restore() else ""
    except OSError as error:
        return f"[The repository around the workspace is damaged, and could not be put back: {error}]"


def _undo_settings(watch: MountWatch, reach: Reach) -> str:
    try:
        return TURNED_OFF.format(names=refusals.listed(undone, reach)) if (undone := watch.undo()) else ""
    except OSError as error:
        return f"[Git's config was replaced, and could not be checked. Say so in your answer: {error}]"


def _watch(layout: Layout, reach: Reach, protected: Protected) -> MountWatch:
    """On the mounts that keep a command from part of a folder that it was given."""
    guarded = [mount.path for mount in layout.mounts if _is_guard(mount, reach)]
    return MountWatch(guarded, [path for path in guarded if protected.blanks.get(path) == BLANK_CONFIG])


def _is_guard(mount: Mount, reach: Reach) -> bool:
    if mount.kind == Kind.MASK:
        return under(mount.path, reach.readable)
    return mount.kind == Kind.READ and under(mount.path, reach.writable)


def unguarded_layout(confinement: Confinement) -> Layout:
    """For a program that outlives tasks, and after which nothing is checked. So instructions are read-only too."""
    reach = Reach.of(confinement)
    protected = survey(reach, find_once(reach.writable, reach.hidden))
    return _layout(reach, protected, virtualenv.needs(reach), (), instruction_paths(reach))


def _layout(
    reach: Reach, protected: Protected, venv: virtualenv.Needs, stores: Iterable[Path], read_only: InstructionPaths
) -> Layout:
    layout = Layout(reach.workspace, mounts.planned(reach, protected, venv, stores, read_only), env={}, files={})
    return with_user_settings(layout, reach, protected.git)
