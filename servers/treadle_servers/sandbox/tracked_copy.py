"""What git needs to see around a workspace that is a subfolder: the rest of the tracked files.

Without them git would take them for deleted, and `commit -a` would delete them. The real ones lie among untracked
files that the task was not given. So the sandbox shows a read-only copy, made from git's own objects.
"""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

from treadle_servers.git.config import git_env
from treadle_servers.git.enclosing import Checkout, ask_git
from treadle_servers.paths import opened_folder, under
from treadle_servers.records import digest, private_records_folder
from treadle_servers.sandbox.availability import ISOLATION, program
from treadle_servers.sandbox.mounts import PROGRAMS

MAX_FILES = 100_000
MAX_BYTES = 1_000_000_000
COPY_SECONDS = 120
KEEP_SECONDS = 86_400  # after a copy's last use


class NoCopy(Exception):
    """The message says why, as a clause."""


@dataclass(frozen=True)
class Listing:
    """What git's index holds outside the workspace."""

    digest: str
    names: tuple[str, ...]  # Those that are checked out, relative to the top.
    holds_hidden: bool


def listing(checkout: Checkout, workspace: Path, hidden: Sequence[Path]) -> Listing:
    """Git is asked only when its index has changed."""
    version = None
    with suppress(OSError):
        status = (checkout.folder / "index").stat()
        version = status.st_ino, status.st_ctime_ns, status.st_size
    return _listing(checkout, workspace, tuple(path for path in hidden if under(path, [checkout.top])), version)


@lru_cache(maxsize=8)
def _listing(checkout: Checkout, workspace: Path, hidden: tuple[Path, ...], _index_version: object) -> Listing:
    outside = f":(exclude,literal){workspace.relative_to(checkout.top)}"
    done = ask_git(checkout, "ls-files", "-z", "--stage", "-t", "--", ".", outside)
    if done.returncode:
        raise NoCopy("git cannot read its index")
    entries = [os.fsdecode(entry) for entry in done.stdout.split(b"\0") if entry]
    names = tuple(entry.partition("\t")[2] for entry in entries if entry.startswith("H "))
    private = tuple(f"{path.relative_to(checkout.top)}/" for path in hidden)
    return Listing(digest(entries), names, any(f"{name}/".startswith(private) for name in names))


def copy_of(checkout: Checkout, tracked: Listing, stores: Iterable[Path]) -> Path:
    """A folder with those files in it. `stores` are the object stores that the repository borrows from."""
    copies = private_records_folder() / "copies"
    copy = copies / digest(checkout.top, tracked.digest)
    if not copy.is_dir():
        _refuse_if_large(checkout.top, tracked.names)
        copies.mkdir(exist_ok=True)
        _remove_unused(copies)
        draft = Path(tempfile.mkdtemp(dir=copies))
        try:
            _check_out(checkout, tracked.names, stores, draft)
            with suppress(OSError):  # Another command has just made it.
                draft.rename(copy)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    os.utime(copy)
    return copy


def make_mount_point(copy: Path, relative: Path, is_folder: bool) -> None:
    """Through no link, since a command chooses what the index holds."""
    with opened_folder((copy / relative if is_folder else copy / relative.parent), create=True) as folder:
        if not is_folder:
            os.close(os.open(relative.name, os.O_CREAT | os.O_RDONLY | os.O_NOFOLLOW, 0o600, dir_fd=folder))


def _refuse_if_large(top: Path, names: Sequence[str]) -> None:
    size = 0
    for name in names[:MAX_FILES]:
        with suppress(OSError):
            size += (top / name).lstat().st_size
    if len(names) > MAX_FILES or size > MAX_BYTES:
        raise NoCopy(f"the rest of it is over {MAX_FILES:,} files or {MAX_BYTES // 10**9} GB")


def _check_out(checkout: Checkout, names: Sequence[str], stores: Iterable[Path], target: Path) -> None:
    """In a sandbox of its own, since a command may have written the index and the objects."""
    readable = chain.from_iterable(("--ro-bind-try", str(path), str(path)) for path in (*PROGRAMS, *stores))
    argv = [program(), *ISOLATION, *readable, "--dev", "/dev", "--ro-bind", str(checkout.common), str(checkout.common)]
    argv += ["--bind", str(target), "/copy", "--chdir", "/copy", "--"]
    argv += ["git", "-c", "core.fsmonitor=false", f"--git-dir={checkout.folder}", "--work-tree=/copy"]
    argv += ["checkout-index", "-z", "--stdin"]
    given = b"".join(os.fsencode(name) + b"\0" for name in names)
    try:
        subprocess.run(argv, input=given, env=git_env(), capture_output=True, timeout=COPY_SECONDS, check=True)
    except subprocess.SubprocessError:
        raise NoCopy("git could not copy the rest of it") from None


def _remove_unused(copies: Path) -> None:
    for copy in copies.iterdir():
        with suppress(OSError):
            if copy.stat().st_mtime < time.time() - KEEP_SECONDS:
                shutil.rmtree(copy)
