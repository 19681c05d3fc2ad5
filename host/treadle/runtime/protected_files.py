"""Fingerprints of the files that `[verify] protect` names, and what has changed among them."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.errors import TreadleError
from treadle_servers import virtualenv

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_PROTECTED_FILES = 50_000
CACHES = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
VENV_BINS = tuple(f"/{name}/bin" for name in virtualenv.NAMES)
# Test runners, Python or git act on these unasked, so a new one could change what the existing tests prove.
NEVER_NEW = (
    *("conftest.*", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini"),
    *("setup.cfg", "sitecustomize.*", "usercustomize.*", "*.pth", "*.pyc", "*.so", ".gitignore", ".gitattributes"),
    *("sitecustomize/", "usercustomize/", "entry_points.txt", ".env", "package.json", "node_modules/", "__mocks__/"),
    *("pyvenv.cfg", "conda-meta/", "**/bin/activate*"),  # pytest takes their folder for a virtualenv, and passes it by
)
# Any other module could be imported in place of the code under test, and `__init__.py` changes where imports look.
NOT_TESTS = ("*.py", "!test_*.py", "!*_test.py")
# A fingerprint is the digest of the content, this, and the permissions. Those of format 1's first release end sooner.
SEPARATOR = " | "


def fingerprints(workspace: str, globs: Sequence[str]) -> dict[str, str]:
    """By path, relative to the workspace. It reads every matching file, so keep it off the event loop."""
    found = {}
    for relative in _protected_paths(workspace, globs):
        name = os.fsencode(relative).decode(errors="backslashreplace")
        found[name] = _digest(Path(workspace, relative)) + SEPARATOR + _permissions(Path(workspace), Path(relative))
        if len(found) > MAX_PROTECTED_FILES:
            raise TreadleError(f"[verify] protect matches over {MAX_PROTECTED_FILES:,} files. Use narrower globs.")
    return found


def without_allowed(
    workspace: str, before: Mapping[str, str], now: Mapping[str, str], allow_new: Sequence[str]
) -> Mapping[str, str]:
    """`now`, less the added files that `[verify] allow_new` lets be."""
    if not allow_new:
        return now
    refused = {path for path in now.keys() - before.keys() if not _may_be_added(workspace, path, tuple(allow_new))}
    return {path: digest for path, digest in now.items() if path in before or path in refused}


def _may_be_added(workspace: str, path: str, allow_new: tuple[str, ...]) -> bool:
    def matches(globs: tuple[str, ...]) -> bool:
        return _spec(workspace, globs).match_file(path)

    if matches(NEVER_NEW) or Path(workspace, path).is_symlink():
        return False
    if matches(NOT_TESTS) and not matches(tuple(glob for glob in allow_new if glob.endswith(".py"))):
        return False
    return matches(allow_new)


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A line for each file that is not as it was."""
    paths = sorted(before.keys() | now.keys())
    return [f"{path} {change}" for path in paths if (change := _change(before.get(path), now.get(path)))]


def _change(before: str | None, now: str | None) -> str | None:
    if before is None or now is None:
        return "was added" if before is None else "was deleted"
    old_digest, _, old_permissions = before.partition(SEPARATOR)
    new_digest, _, new_permissions = now.partition(SEPARATOR)
    if old_digest != new_digest:
        return "was changed"
    if old_permissions and old_permissions != new_permissions:
        return f"had its type or permissions changed, from {old_permissions} to {new_permissions}"
    return None


def _protected_paths(workspace: str, globs: Sequence[str]) -> Iterator[str]:
    # Programs are looked up by name, which goes through any link and spares a walk.
    programs = [glob for glob in globs if glob.rpartition("/")[0] in VENV_BINS and re.search(r"/[\w.+-]+$", glob)]
    yield from (glob[1:] for glob in programs if os.path.lexists(workspace + glob))
    if patterns := [glob for glob in globs if glob not in programs]:
        yield from _matching(workspace, patterns)


@lru_cache(maxsize=32)
def _spec(workspace: str, globs: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(re.sub(rf"^(\.|{re.escape(workspace)})/", "/", glob) for glob in globs)


def _matching(workspace: str, globs: Sequence[str]) -> Iterator[str]:
    spec = _spec(workspace, tuple(globs))
    root, to_walk, entered = os.path.realpath(workspace), [workspace], set()
    while to_walk:
        for path, is_link_to_folder in _entries(workspace, to_walk.pop(0)):
            # A link to a folder counts if it stands where protected files could, and so does what it leads to.
            if is_link_to_folder and (spec.match_file(path) or spec.match_file(f"{path}/x")):
                yield path
                if (real := Path(workspace, path).resolve()).is_relative_to(root) and real not in entered:
                    entered.add(real)
                    to_walk.append(str(Path(workspace, path)))
            elif spec.match_file(path):
                yield path


def _entries(workspace: str, top: str) -> Iterator[tuple[str, bool]]:
    """Each file and each link to a folder under `top`, relative to the workspace, and whether it is such a link."""
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(set(folders) - CACHES)
        inside = Path(folder).relative_to(workspace)
        yield from ((str(inside / name), False) for name in files)
        yield from ((str(inside / name), True) for name in folders if Path(folder, name).is_symlink())


def _digest(path: Path) -> str:
    digest = hashlib.sha256(os.fsencode(path.readlink()) if path.is_symlink() else b"")
    try:
        if path.is_file():
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        return f"unreadable: {error.strerror}"
    return digest.hexdigest()[:32]


def _permissions(workspace: Path, relative: Path) -> str:
    """The type and the owner's permissions, as in `-rwx`, and any folder above that a command could not look into.

    The other bits do not bind the owner, and git puts a file back with whatever the umask gives.
    """
    try:
        own = stat.filemode((workspace / relative).stat().st_mode)[:4]
        closed = [folder for folder in relative.parents if (workspace / folder).stat().st_mode & 0o500 != 0o500]
    except OSError as error:
        return f"none ({error.strerror})"
    return f"{own} in a closed folder" if closed else own
