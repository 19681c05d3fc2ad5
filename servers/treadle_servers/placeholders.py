"""Stand-ins for protected paths that do not exist, such as .git/commondir, so that there is something to mount on.

A placeholder is an empty folder that is known by its sticky bit, or where git would fail on a folder, a file that
changes nothing. Removing one would unmount it in every sandbox, so whoever relies on one holds a shared lock on it.
"""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from treadle_servers.git.repositories import is_blank
from treadle_servers.paths import opened_folder
from treadle_servers.safe_writes import create, unlock

LOCK_SECONDS = 15
_FOLDER_MODE = 0o1700


def is_placeholder(path: Path) -> bool:
    with suppress(OSError):
        if not stat.S_ISDIR(mode := path.lstat().st_mode):
            return is_blank(path)
        return stat.S_IMODE(mode) & ~stat.S_ISGID == _FOLDER_MODE and all(map(is_placeholder, path.iterdir()))
    return False


def hold(path: Path, blank: str | None) -> int | None:
    """See that something is at the path. If that is a placeholder, it stays until the descriptor returned is closed."""
    while True:
        _make(path, blank)
        if os.path.lexists(path) and not is_placeholder(path):
            return None
        try:
            descriptor = _open(path)
        except OSError:
            if _make(path, blank):  # It was removed just now.
                continue
            return None
        try:
            share_lock(descriptor, path)
            if os.fstat(descriptor).st_nlink:
                return os.dup(descriptor)
        finally:
            os.close(descriptor)


def remove_unused(paths: Iterable[Path]) -> None:
    """Remove those that are placeholders, with the ones made to hold them."""
    for wanted in paths:
        for path in chain([wanted], wanted.parents):
            if os.path.lexists(path) and not (is_placeholder(path) and _remove(path)):
                break


def share_lock(descriptor: int, path: Path) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        time.sleep(0.01)
    raise OSError(f"another process, perhaps a stopped one, has kept a lock on {path}: end it")


def _make(path: Path, blank: str | None = None) -> bool:
    """Returns whether it made one."""
    if os.path.lexists(path):
        return False
    _make(path.parent)
    try:
        unlock(path.parent)  # Or chmod would keep the place free for a later command.
        if blank:
            create(path, blank)
        else:
            with opened_folder(path.parent) as folder:
                os.mkdir(path.name, _FOLDER_MODE, dir_fd=folder)
    except OSError as error:
        # Someone else has just made it, or a command cannot either. A file in the way is mounted in its stead.
        if error.errno not in (errno.EEXIST, errno.EROFS, errno.EACCES, errno.ENOTDIR, errno.ENOENT):
            raise
        return error.errno == errno.EEXIST
    return True


def _open(path: Path, access: int = os.O_RDONLY) -> int:
    with opened_folder(path.parent) as folder:
        return os.open(path.name, access | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def _remove(path: Path) -> bool:
    """False if it is in use, or still holds another."""
    try:
        descriptor = _open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)  # NFS locks a file only for a writer.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(descriptor).st_nlink:  # What is there now is someone else's.
                return False
            with opened_folder(path.parent) as folder:
                (os.rmdir if path.is_dir() else os.unlink)(path.name, dir_fd=folder)
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return True
