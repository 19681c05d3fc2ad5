"""Paths in a tree that someone else is changing."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

MAX_LINKS = 40


def follow(path: Path) -> tuple[Path, dict[Path, str]]:
    """Where an absolute path really leads, whether or not that exists, and each link on the way with its text."""
    real, rest, hops = "", list(reversed(path.parts)), 0  # As text, with "" for the root: a Path is slow to make.
    links: dict[Path, str] = {}
    while rest:
        part = rest.pop()
        if part == ".." or part.startswith("/"):
            real = real.rpartition("/")[0] if part == ".." else ""
            continue
        step = f"{real}/{part}"
        try:
            text = os.readlink(step)  # noqa: PTH115 - the text as it was written
        except OSError:
            real = step
            continue
        if (hops := hops + 1) > MAX_LINKS:
            return Path(step), links  # A loop: opening it fails.
        links[Path(step)] = text
        rest.extend(reversed(Path(text).parts))
    return Path(real or "/"), links


def under(path: Path, folders: Iterable[Path]) -> bool:
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


@contextmanager
def opened_folder(real: Path, *, create: bool = False) -> Iterator[int]:
    """Open a folder through no link, so that one swapped in since the path was judged leads nowhere."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    try:
        for part in real.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            parent, folder = folder, os.open(part, flags, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def open_file(real: Path) -> BinaryIO:
    """Open a regular file for reading, through no link, and without waiting on a pipe."""
    with opened_folder(real.parent) as folder:
        descriptor = os.open(real.name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise OSError(errno.EISDIR, "Is a folder") if stat.S_ISDIR(mode) else OSError(0, "Not a regular file")
    return os.fdopen(descriptor, "rb")


def read_small(real: Path, max_bytes: int = 1_000_000) -> bytes:
    """The start of a regular file, or nothing if there is none."""
    try:
        with open_file(real) as file:
            return file.read(max_bytes)
    except OSError:
        return b""


def entries(real: Path) -> list[tuple[str, str]]:
    """The names in a folder, each with its kind: "folder", "link" or "file"."""
    with opened_folder(real) as folder:
        descriptor = os.open(".", os.O_RDONLY, dir_fd=folder)
    try:
        with os.scandir(descriptor) as found:
            return [(e.name, "link" if e.is_symlink() else "folder" if e.is_dir() else "file") for e in found]
    finally:
        os.close(descriptor)
