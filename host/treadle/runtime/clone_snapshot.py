"""Copying out of a clone the files that differ from a commit, so that git can compare them where no task writes.

The task may be running, so each file is opened through no link. It chooses how many there are, so use a worker.
"""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from treadle_servers.paths import open_file, opened_folder

MAX_NEW_FILES = 2000
MAX_FILE_BYTES = 10_000_000
MAX_COPIED_BYTES = 200_000_000
FILE, PROGRAM, LINK, SUBMODULE = "100644", "100755", "120000", "160000"  # git's modes
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # the last two, when its folder has become a file or a link


@dataclass(frozen=True)
class Entry:
    """A file as the commit has it."""

    mode: str
    object_id: str
    size: int


@dataclass
class Snapshot:
    copied: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    not_shown: list[tuple[str, str, str]] = field(default_factory=list)  # path, change and why
    has_more: bool = False  # new files, past the limit
    copied_bytes: int = 0


def take(clone: Path, tracked: Path, untracked: Path, copies: Path) -> Snapshot:
    """`tracked` holds the output of `ls-tree -rlz`, and `untracked` that of `ls-files -z --others`."""
    snapshot, new = Snapshot(), _records(untracked)
    snapshot.has_more = len(new) > MAX_NEW_FILES
    for name, before in (*_entries(tracked), *((name, None) for name in new[:MAX_NEW_FILES])):
        if why := _try_to_take(snapshot, clone, name, before, copies):
            snapshot.not_shown.append((name, "modified" if before else "added", why))
    return snapshot


def _records(listing: Path) -> list[str]:
    return os.fsdecode(listing.read_bytes()).split("\0")[:-1]


def _entries(listing: Path) -> Iterator[tuple[str, Entry]]:
    for record in _records(listing):
        facts, _, name = record.partition("\t")
        mode, _, object_id, size = facts.split()
        if mode != SUBMODULE:
            yield name, Entry(mode, object_id, int(size))


def _try_to_take(snapshot: Snapshot, clone: Path, name: str, before: Entry | None, copies: Path) -> str | None:
    """Returns why a file that may have changed is not shown."""
    if name.endswith("/"):
        return "it is a repository of its own"
    try:
        return _take(snapshot, clone, name, before, copies)
    except OSError as error:
        if error.errno not in GONE:
            return f"it cannot be read: {error.strerror}"
        snapshot.deleted += [name] if before else []
        return None


def _take(snapshot: Snapshot, clone: Path, name: str, before: Entry | None, copies: Path) -> str | None:
    path = clone / name
    now = _look_at(path)
    # Git goes by a folder's attributes to decide on line ends, so those are copied even if they have not changed.
    if before and path.name != ".gitattributes" and _is_unchanged(path, now, before):
        return None
    if now.size > MAX_FILE_BYTES:
        return f"it has {now.size:,} bytes, and the most that is compared is {MAX_FILE_BYTES:,}"
    if snapshot.copied_bytes + now.size > MAX_COPIED_BYTES:
        return f"over {MAX_COPIED_BYTES:,} bytes have changed in all"
    _copy(path, now, copies / name)
    snapshot.copied.append(name)
    snapshot.copied_bytes += now.size
    return None


@dataclass(frozen=True)
class _Found:
    mode: str
    size: int
    link_text: bytes = b""


def _look_at(path: Path) -> _Found:
    """Git keeps only files and links, so with anything else in its place the file has gone."""
    with opened_folder(path.parent) as folder:
        status = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            text = os.fsencode(os.readlink(path.name, dir_fd=folder))
            return _Found(LINK, len(text), text)
    if not stat.S_ISREG(status.st_mode):
        raise FileNotFoundError(errno.ENOENT, "Not a file")
    return _Found(PROGRAM if status.st_mode & stat.S_IXUSR else FILE, status.st_size)


def _is_unchanged(path: Path, now: _Found, before: Entry) -> bool:
    if (now.mode, now.size) != (before.mode, before.size):
        return False
    digest = hashlib.new(
        "sha1" if len(before.object_id) == 40 else "sha256", b"blob %d\0%b" % (now.size, now.link_text)
    )
    if now.mode != LINK:
        with open_file(path) as file:
            while piece := file.read(2**20):
                digest.update(piece)
    return digest.hexdigest() == before.object_id


def _copy(path: Path, now: _Found, target: Path) -> None:
    """The copies hold links too, so they are written through none."""
    with opened_folder(target.parent, create=True) as folder:
        if now.mode == LINK:
            os.symlink(now.link_text, target.name, dir_fd=folder)
            return
        with open_file(path) as file:
            data = file.read(now.size)
        flags, permissions = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700 if now.mode == PROGRAM else 0o600
        with os.fdopen(os.open(target.name, flags, permissions, dir_fd=folder), "wb") as copy:
            copy.write(data)
