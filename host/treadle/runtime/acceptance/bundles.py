"""The files of a skill that are never read to a model but can run with its scripts: packages, bytecode, and so on.

There may be very many, so each such group is judged as one version, a *bundle*.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from treadle_servers.paths import follow, open_file, opened_folder

PACKAGES = ("node_modules", ".venv")
BYTECODE = "__pycache__"  # All of a skill's is one bundle, which goes by this name at the skill's top.
OTHERS = "(other files)"  # the name of the bundle of those that are too many or too large to be judged singly
_MARK = "bundle-"
_CHUNK_BYTES = 2**20


def is_bundle(digest: str) -> bool:
    return digest.startswith(_MARK)


def is_bytecode(path: Path) -> bool:
    return path.suffix == ".pyc" and path.parent.name == BYTECODE


def digest_of_bundle(skill: Path, files: Iterable[Path], spend: Callable[[int], None]) -> str:
    """Of the files' names and contents, and the text of links. `spend` is told the kilobytes as they are read."""
    whole = hashlib.sha256()
    for path in sorted(files):
        link = ""
        with suppress(OSError):
            link = str(path.readlink())
        whole.update(ascii((str(path.relative_to(skill)), link, _digest_of_file(path, spend))).encode())
    return _MARK + whole.hexdigest()[:32]


def _digest_of_file(path: Path, spend: Callable[[int], None]) -> str | None:
    digest = hashlib.sha256()
    with suppress(OSError), open_file(follow(path)[0]) as file:
        while chunk := file.read(_CHUNK_BYTES):
            spend(1 + len(chunk) // 1000)
            digest.update(chunk)
        return digest.hexdigest()
    return None


def remove_bytecode(skill: Path) -> bool:
    """False if some is left. Running a script makes it and Python can make it again, so nobody need accept it."""
    files = (Path(folder, name) for folder, _, names in os.walk(follow(skill)[0]) for name in names)
    try:
        for path in filter(is_bytecode, files):
            with opened_folder(path.parent) as folder, suppress(FileNotFoundError):
                os.unlink(path.name, dir_fd=folder)
    except OSError:
        return False
    return True
