"""One command's view of the files: laid out before it starts, and checked when it has ended."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from treadle_servers import virtualenv
from treadle_servers.git.finding import find_once
from treadle_servers.guard import Guard
from treadle_servers.protection import InstructionPaths, Protected, instruction_paths, survey
from treadle_servers.reach import Reach
from treadle_servers.sandbox import mounts, refusals
from treadle_servers.sandbox.git_access import GitAccess, with_user_settings
from treadle_servers.sandbox.layout import Layout
from treadle_servers.settings import Confinement

UNDONE = (
    "[Undone by the sandbox's guard on git's hooks and config, which decide what git runs and reads outside the "
    "sandbox: {names}. Each was renamed to NAME.refused-…, and a config file keeps its settings that name no program.]"
)
CHANGED_OUTSIDE = (
    "[Git now has other versions of files outside the workspace, and the sandbox does not let it write those files. "
    "Go back to the earlier commit, or say in your answer that they need `git restore`.]"
)


@dataclass(frozen=True)
class _Entered:
    git: GitAccess
    protected: Protected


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
        self._guard = Guard(git.reach, self._owner)
        baseline = self._guard.enter(git.checkout.common if git.checkout else None)
        self._entered = _Entered(git, baseline.protected)
        venv = virtualenv.needs(git.reach)
        layout = git.added_to(_layout(git.reach, baseline.protected, venv, baseline.shown_stores, InstructionPaths()))
        if not venv.active:
            return layout
        activated = {"VIRTUAL_ENV": str(venv.active), "PATH": f"{venv.active}/bin:{env['PATH']}"}
        return replace(layout, env=layout.env | activated)

    def check(self) -> str:
        """Undo what a command that still runs may not do. Returns a note for the model, or nothing."""
        return self._note_on(self._guard.check) if self._guard else ""

    def leave(self) -> str:
        """Like `check`, once the command has ended."""
        notes = [self._note_on(self._guard.leave)] if self._guard else []
        if self._entered and self._entered.git.changed_outside():
            notes.append(CHANGED_OUTSIDE)
        return "\n".join(filter(None, notes))

    def explain(self, output: str) -> str:
        """A note that says which guard refused the command and why, or nothing."""
        if self._entered is None:
            return ""
        git = self._entered.git
        if git.refusal and "not a git repository" in output.lower():
            return f"[{git.refusal}]"
        return refusals.explain(output, git.reach, self._entered.protected)

    def _note_on(self, undo: Callable[[], list[Path]]) -> str:
        try:
            undone = undo()
        except OSError as error:
            return f"[The workspace could not be checked afterwards, and will be before the next command: {error}]"
        if not (undone and self._entered):
            return ""
        return UNDONE.format(names=refusals.listed(undone, self._entered.git.reach, most=20))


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
