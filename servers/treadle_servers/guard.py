"""What mounts alone cannot protect: paths that do not exist, links, and repositories that a command makes.

Before a command, placeholders stand in for missing protected paths. After it, links are put back and new repositories
disarmed. Overlapping commands, from any process, share one baseline, so none takes another's doing for the operator's.
The baseline is kept in a file, which outlives a crash.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from treadle_servers import placeholders
from treadle_servers.baseline import Baseline
from treadle_servers.git.made import MadeRepositories
from treadle_servers.instruction_files import SKILL_FOLDERS
from treadle_servers.paths import follow
from treadle_servers.reach import Reach
from treadle_servers.records import digest, private_records_folder, records_folder
from treadle_servers.safe_writes import create


class Guard:
    """Call `enter` before a command and `leave` after it, always. Both block."""

    def __init__(self, reach: Reach, owner: str | None = None, owns_repository: bool = False) -> None:
        self._reach = reach
        self._given = {reach.workspace / ".git"} if owns_repository else set()
        self._made = MadeRepositories(reach.workspace, owner)
        self._workspace = _WorkspaceLock(reach.workspace)
        instructions = [reach.unprotected] if reach.guards_instructions else []
        self._path = self._workspace.baseline_file(digest(reach.writable, reach.readable, reach.hidden, *instructions))
        self._baseline: Baseline | None = None
        self._held: list[int] = []  # a lock on each placeholder

    def enter(self, own_git_folder: Path | None = None) -> Baseline:
        private_records_folder()
        self._workspace.tidy_if_alone()
        self._workspace.share()
        made = self._made.recall() | self._given
        self._baseline = baseline = self._first_baseline(made, own_git_folder) or self._shared_baseline()
        for path in baseline.reserved:
            if (lock := placeholders.hold(path, baseline.protected.blanks.get(path))) is not None:
                self._held.append(lock)
        return baseline

    def _first_baseline(self, made: set[Path], own_git_folder: Path | None) -> Baseline | None:
        """None if another command was first."""
        if not self._path.exists():
            baseline = Baseline.take(self._reach, made, own_git_folder)
            with suppress(FileExistsError):
                create(self._path.resolve(), baseline.to_json())
                return baseline
        return None

    def _shared_baseline(self) -> Baseline:
        return Baseline.from_json(self._path.read_bytes()).with_what_is_protected_now(self._reach)

    def check(self) -> list[Path]:
        """Undo what may not change. Returns the paths whose change was undone."""
        if self._baseline is None:
            return []
        undone = self._baseline.undo()
        self._made.add(undone.repositories)
        return undone.paths

    def leave(self) -> list[Path]:
        """Like `check`, once the command has ended."""
        with self._workspace:
            try:
                undone = self.check()
            finally:
                while self._held:
                    os.close(self._held.pop())
            if self._baseline:
                placeholders.remove_unused(self._baseline.reserved)
                self._workspace.tidy_if_alone(checked=self._path)
            return undone


def tidy(workspace: Path) -> None:
    """Do what the commands of a process that died left undone in a workspace, unless others are running there."""
    with suppress(OSError), _WorkspaceLock(follow(workspace)[0]) as lock:  # The next command reports any trouble.
        if records_folder().exists():
            private_records_folder()
        lock.tidy_if_alone()


class _WorkspaceLock:
    """Shared by the commands that run in a workspace. The kernel drops that of a process that dies."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._descriptor = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
        self._prefix = digest(workspace, os.fstat(self._descriptor).st_ino)

    def __enter__(self) -> "_WorkspaceLock":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def baseline_file(self, name: str) -> Path:
        return records_folder() / f"{self._prefix}-{name}"

    def share(self) -> None:
        placeholders.share_lock(self._descriptor, self._workspace)

    def tidy_if_alone(self, checked: Path | None = None) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        for path in records_folder().glob(f"{self._prefix}-*"):
            baseline = Baseline.from_json(path.read_bytes())
            if path != checked:
                baseline.undo()
            placeholders.remove_unused(baseline.reserved)
            path.unlink()
        # A reboot loses the baselines. Format 1 had placeholders for instruction files too.
        placeholders.remove_unused(
            self._workspace / name
            for name in ("AGENTS.md", "CLAUDE.md", *SKILL_FOLDERS, ".git/commondir", ".git/hooks")
            if os.path.lexists(f"{self._workspace}/{name.partition('/')[0]}")
        )
