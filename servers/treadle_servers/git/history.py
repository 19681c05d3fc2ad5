"""Putting back the history of a repository that a task may commit to, but that is not its own.

Git must add files among the loose objects and refs, so no mount can keep those that are there from being removed. A
copy is kept instead. Packs, which hold nearly all of a large repository, are mounted read-only and need none. Only
the folders of loose objects for which the kernel has reported a change are looked at again.
"""

import filecmp
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from treadle_servers.git.unchanged import Memory, Watch, memory_of
from treadle_servers.paths import follow, open_file, opened_folder
from treadle_servers.records import digest, private_records_folder
from treadle_servers.safe_writes import unlock

MAX_FILES = 50_000
MAX_IN_OBJECT_FOLDER = 256  # They fill evenly, so this is over 50,000 in all. Git packs them at about 7,000.
MAX_FILE_BYTES = 100_000_000
KEEP_SECONDS = 86_400  # after a copy's last use
_LANDMARKS = ("HEAD", "packed-refs", "refs/heads", "reftable")  # Git never removes one of these.
_STATE = ("HEAD", "index", "packed-refs", "shallow", "refs", "reftable", "logs", "info", "worktrees")
_OBJECT_FOLDERS = [f"{number:02x}" for number in range(256)]

Stamp = tuple[int, int, int]
Stamps = dict[str, Stamp]  # by the path in the git folder


class KeptHistory:
    """Make one before a command, and call `restore` after it. Both block."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._copy = folder, _copy_folder(folder)
        self._identity = folder.stat()
        self._landmarks = [name for name in _LANDMARKS if (folder / name).exists()]
        self._memory: Memory[Stamps] = memory_of(folder / "objects", self._copy)
        self._objects = self._memory.look(_OBJECT_FOLDERS, self._keep_objects)
        self._state = self._keep(list(_STATE), MAX_FILES, can_change=True)

    def restore(self) -> bool:
        """Whether the git folder had been broken. Git's own changes, even deleting a branch, are left alone."""
        if not self._is_still_there():
            return False
        is_damaged = not all((self._folder / name).exists() for name in self._landmarks)
        untouched = self._memory.remembered()
        touched = [stamps for folder, stamps in self._objects.items() if untouched.get(folder) is not stamps]
        lost = [name for stamps in touched for name, stamp in stamps.items() if self._differs(name, stamp)]
        if is_damaged:
            lost += [name for name in self._state if not os.path.lexists(self._folder / name)]
        for name in lost:  # Objects that `git gc` has packed come back too, which does no harm.
            self._put_back(name)
        return is_damaged

    def _is_still_there(self) -> bool:
        """To a command the folder is a mount point. So only a person can have moved or removed it, and meant to."""
        with suppress(FileNotFoundError):
            return os.path.samestat(self._folder.stat(), self._identity)
        return False

    def _keep_objects(self, folder: str, watch: Watch) -> Stamps:
        name = f"objects/{folder}"
        kept = self._keep([name], MAX_IN_OBJECT_FOLDER, can_change=False, watch=watch)
        if kept:
            watch(f"{self._copy}/{name}")  # Something may clean the temporary folder.
        return kept

    def _keep(self, names: list[str], most: int, can_change: bool, watch: Watch = lambda _: None) -> Stamps:
        kept: Stamps = {}
        for name, status in _files(self._folder, names, watch):
            if len(kept) == most:
                break
            with suppress(FileNotFoundError):  # Git has just removed it.
                if not _is_copy_of(f"{self._copy}/{name}", status, can_change):
                    self._take_copy(name, status)
                kept[name] = _stamp(status)
        return kept

    def _take_copy(self, name: str, status: os.stat_result) -> None:
        _make_way(self._copy / name)
        draft = self._copy / secrets.token_hex(8)
        with open_file(self._folder / name) as source, draft.open("wb") as target:
            shutil.copyfileobj(source, target)
        os.utime(draft, ns=(status.st_mtime_ns, status.st_mtime_ns))
        draft.replace(self._copy / name)

    def _differs(self, name: str, before: Stamp) -> bool:
        path = f"{self._folder}/{name}"
        with suppress(OSError):
            return _stamp(os.lstat(path)) != before and not filecmp.cmp(path, self._copy / name, shallow=False)
        return True

    def _put_back(self, name: str) -> None:
        """Through no link, since a job may still be at work there."""
        path, draft = self._folder / name, f"tmp_{secrets.token_hex(8)}"
        with opened_folder(path.parent, create=True) as folder:
            unlock(path.parent)
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
            with os.fdopen(descriptor, "wb") as target, (self._copy / name).open("rb") as source:
                shutil.copyfileobj(source, target)
            os.rename(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)


def _copy_folder(folder: Path) -> Path:
    copies = private_records_folder() / "histories"
    copy = copies / digest(folder, folder.stat().st_ino)
    copy.mkdir(parents=True, exist_ok=True)
    os.utime(copy)
    for other in copies.iterdir():
        with suppress(OSError):
            if other.stat().st_mtime < time.time() - KEEP_SECONDS:
                shutil.rmtree(other)
    return copy


def _make_way(copy: Path) -> None:
    """The branch `a` may have given way to `a/b`, or the other way round."""
    if copy.is_dir():
        shutil.rmtree(copy)
    for parent in filter(Path.is_file, copy.parents):
        parent.unlink()
    copy.parent.mkdir(parents=True, exist_ok=True)


def _files(top: Path, names: list[str], watch: Watch) -> Iterator[tuple[str, os.stat_result]]:
    """The plain files at or under these names."""
    pending = [name for name in names if os.path.lexists(f"{top}/{name}") and not follow(top / name)[1]]
    while pending:
        name = pending.pop()
        watch(f"{top}/{name}")
        with suppress(OSError):
            status = os.lstat(f"{top}/{name}")
            if stat.S_ISDIR(status.st_mode):
                pending += [f"{name}/{entry}" for entry in os.listdir(f"{top}/{name}")]  # noqa: PTH208 - quicker
            elif stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES and not _is_passing(name):
                yield name, status


def _is_passing(name: str) -> bool:
    """Git's locks and drafts."""
    return name.endswith(".lock") or "/tmp_" in name


def _is_copy_of(copy: str, status: os.stat_result, can_change: bool) -> bool:
    with suppress(OSError):
        kept = os.lstat(copy)
        return kept.st_size == status.st_size and (not can_change or kept.st_mtime_ns == status.st_mtime_ns)
    return False


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_ctime_ns
