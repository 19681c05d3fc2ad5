"""Every repository under some folders, at a cost that grows with what has changed and not with the tree.

The first search walks the tree, and asks the kernel to report changes to each folder. Later ones walk only what was
reported. The kernel queues a report before the change returns, so nothing that a finished command did is missed.
Wherever reports cannot be relied on, the whole tree is walked.
"""

import errno
import os
import re
import stat
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from inotify_simple import INotify, flags

from treadle_servers.git.repositories import GIT_FOLDER_NAMES, is_git_folder
from treadle_servers.safe_writes import unlock

MAX_WATCHED_TREES = 16  # A user has 128 inotify instances, by default, for all their programs.
IDLE_SECONDS = 300  # Then a tree's watches are given back.
MAX_CHANGED_FOLDERS = 200  # Past it, starting again is quicker.
MAX_ROUNDS = 5  # of catching up with a tree that keeps changing
# On any other, such as NFS or a folder shared with a virtual machine, changes made elsewhere are not reported.
LOCAL_FILE_SYSTEMS = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}

_CHANGES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.ATTRIB
_TELLING_NAMES = {".git", *GIT_FOLDER_NAMES}


def find(roots: Iterable[Path], skip: Collection[Path] = ()) -> set[Path]:
    """Every git folder under `roots`, whatever its name, and every file or link called .git."""
    tops, skipped = tuple(map(str, roots)), frozenset(map(str, skip))
    found = _watched_tree(tops, skipped).repositories()
    return set(map(Path, _walk(tops, skipped) if found is None else found))


def find_once(roots: Iterable[Path], skip: Collection[Path] = ()) -> set[Path]:
    """The same, for a caller that will not ask again."""
    return set(map(Path, _walk(map(str, roots), frozenset(map(str, skip)))))


def _walk(tops: Iterable[str], skipped: Collection[str], watch: Callable[[str], None] = lambda _: None) -> set[str]:
    found: set[str] = set()
    pending = list(tops)
    while pending:
        if (folder := pending.pop()) in skipped:
            continue
        _make_readable(folder)
        watch(folder)  # First, so that each entry is either listed or reported.
        listing = _list(folder)
        pending += [entry.path for entry in listing if entry.is_dir(follow_symlinks=False)]
        found |= _repositories_in(folder, listing)
    return found


def _repositories_in(folder: str, listing: list[os.DirEntry[str]]) -> set[str]:
    """The folder itself, its .git file or link, both or neither."""
    telling = {entry.name: entry for entry in listing if entry.name in _TELLING_NAMES}
    found = {folder} if is_git_folder(telling) else set()
    if ".git" in telling and not telling[".git"].is_dir(follow_symlinks=False):
        found.add(telling[".git"].path)
    return found


def _is_readable(folder: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def _make_readable(folder: str) -> None:
    """Or chmod would hide a repository from us."""
    if not _is_readable(folder):
        with suppress(OSError):
            unlock(Path(folder), stat.S_IRUSR | stat.S_IXUSR)


def _list(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        return list(listing)
    return []


class _WatchedTree:
    def __init__(self, tops: tuple[str, ...], skipped: frozenset[str]) -> None:
        self._tops, self._skipped = tops, skipped
        self._lock = threading.Lock()
        self._inotify: INotify | None = None
        self._given_up = False
        self._surroundings: object = None  # which folders the tops are, and what is mounted in them
        self._folders: dict[int, str] = {}  # by the number of the watch on each
        self._found: set[str] = set()
        self.was_used = True

    @property
    def watches(self) -> int:
        return len(self._folders)

    def repositories(self) -> set[str] | None:
        """None if the reports do not tell, this time or for good."""
        with self._lock:
            self.was_used = True
            try:
                return None if self._given_up else self._catch_up()
            except OSError:  # The kernel has no more watches to give.
                self._give_up()
                return None

    def close(self) -> None:
        with self._lock:
            self._give_up()

    def _give_up(self) -> None:
        self._given_up, self._folders = True, {}
        if self._inotify:
            self._inotify.close()

    def _catch_up(self) -> set[str] | None:
        mounted = _file_systems(self._tops)
        if not set(mounted.values()) <= LOCAL_FILE_SYSTEMS:
            self._surroundings = None
            return None
        if self._surroundings != (surroundings := (mounted, [_identity(top) for top in self._tops])):
            self._start_again()
            self._surroundings = surroundings
        for _ in range(MAX_ROUNDS):
            if not self._apply_reports():
                return set(self._found)
        return None

    def _start_again(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify, self._folders = INotify(), {}
        self._found = _walk(self._tops, self._skipped, self._watch)

    def _apply_reports(self) -> bool:
        """Returns whether any mattered. More may have come meanwhile."""
        changes = self._read_reports()
        if changes is None:
            self._start_again()
            return True
        replaced, relisted = changes
        if replaced:
            self._forget(replaced)
            self._found |= _walk(filter(_is_real_folder, replaced), self._skipped, self._watch)
        for folder in relisted:
            self._found -= {folder} | ({f"{folder}/.git"} if not _is_real_folder(f"{folder}/.git") else set())
            self._found |= _repositories_in(folder, _list(folder)) if _is_real_folder(folder) else set()
        return bool(replaced or relisted)

    def _read_reports(self) -> tuple[set[str], set[str]] | None:
        """The folders to walk again, and those only to list again. None if the whole tree must be walked."""
        assert self._inotify
        replaced, relisted = set(), set()
        for watch, mask, _, name in self._inotify.read(timeout=0):
            folder = self._folders.get(watch)
            if _needs_a_full_walk(folder, name, mask):
                return None
            if folder is None or mask & flags.ATTRIB:
                continue
            if mask & (flags.ISDIR | flags.IGNORED):
                replaced.add(str(Path(folder, name)))
            if name in _TELLING_NAMES:
                relisted.add(folder)
        return (replaced, relisted) if len(replaced) <= MAX_CHANGED_FOLDERS else None

    def _forget(self, folders: set[str]) -> None:
        assert self._inotify
        prefixes = tuple(f"{folder}/" for folder in folders)
        self._found = {path for path in self._found if not f"{path}/".startswith(prefixes)}
        for watch in [watch for watch, path in self._folders.items() if f"{path}/".startswith(prefixes)]:
            del self._folders[watch]
            with suppress(OSError):  # It went with its folder.
                self._inotify.rm_watch(watch)

    def _watch(self, folder: str) -> None:
        assert self._inotify
        if sum(tree.watches for tree in list(_trees.values())) >= most_watches():
            raise OSError(errno.ENOSPC, "too many folders to watch")
        try:
            self._folders[self._inotify.add_watch(folder, _CHANGES | flags.ONLYDIR | flags.DONT_FOLLOW)] = folder
        except (FileNotFoundError, NotADirectoryError):
            pass  # Its parent reports that.
        except PermissionError:
            if os.lstat(folder).st_uid == os.getuid():  # Closed again just now. Another user's is closed to all.
                raise


def _needs_a_full_walk(folder: str | None, name: str, mask: int) -> bool:
    """Reports were lost, or chmod has closed a folder, which must be opened from the top down."""
    if folder and mask & flags.ATTRIB and mask & flags.ISDIR:
        return not _is_readable(f"{folder}/{name}") and not _is_missing(f"{folder}/{name}")
    return bool(mask & flags.Q_OVERFLOW)


def _is_missing(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return error.errno != errno.EACCES
    return False


def _is_real_folder(path: str) -> bool:
    return os.path.realpath(path) == path and Path(path).is_dir()


def _identity(folder: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.lstat(folder)
        return status.st_dev, status.st_ino
    return None


def reports_changes(folder: Path) -> bool:
    return set(_file_systems((str(folder),)).values()) <= LOCAL_FILE_SYSTEMS


def _file_systems(tops: tuple[str, ...]) -> dict[str, str]:
    """The type of each file system that holds a part of these trees, by where it is mounted."""
    types = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, place, kind, *_ = line.split(b" ")
        place = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), place)
        types[os.fsdecode(place).rstrip("/") + "/"] = os.fsdecode(kind)
    insides = tuple(top.rstrip("/") + "/" for top in tops)
    holders = {max(filter(inside.startswith, types), key=len, default="") for inside in insides}
    return {place: kind for place, kind in types.items() if place in holders or place.startswith(insides)}


@cache
def most_watches() -> int:
    """Half of what this user may have, so that editors and file triggers still get theirs."""
    return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2


_Key = tuple[tuple[str, ...], frozenset[str]]
_trees: dict[_Key, _WatchedTree] = {}
_trees_lock = threading.Lock()


def _watched_tree(tops: tuple[str, ...], skipped: frozenset[str]) -> _WatchedTree:
    """Past the limit, the tree that was asked about longest ago makes way."""
    key = tops, skipped
    with _trees_lock:
        if (tree := _trees.pop(key, None)) is None:
            tree = _WatchedTree(tops, skipped)
            if not _trees:
                _sweep_later()
        _trees[key] = tree
        if len(_trees) > MAX_WATCHED_TREES:  # Closing waits for the kernel, so nobody waits for it.
            threading.Thread(target=_trees.pop(next(iter(_trees))).close, daemon=True).start()
    return tree


def _sweep_later() -> None:
    timer = threading.Timer(IDLE_SECONDS, _close_idle_trees)
    timer.daemon = True
    timer.start()


def _close_idle_trees() -> None:
    with _trees_lock:
        idle = [_trees.pop(key) for key, tree in list(_trees.items()) if not tree.was_used]
        for tree in _trees.values():
            tree.was_used = False
        if _trees:
            _sweep_later()
    for tree in idle:
        tree.close()
