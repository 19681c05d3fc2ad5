"""The parts of a repository: which folders it is made of, and where git looks in it for things to run.

A repository is named by its git folder, whatever that is called, or by a file or link called .git that leads to one.
"""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from treadle_servers.git.config import global_configs, parse
from treadle_servers.paths import follow, read_small

# Contents that leave git behaving as if the file were missing.
BLANK_CONFIG, BLANK_COMMONDIR = "# Held by the sandbox.\n", "./\n"
Control = tuple[Path, str | None]  # A path that decides what git runs, and its blank contents unless it is a folder.
GIT_FOLDER_NAMES = ("HEAD", "objects", "refs", "commondir")


def is_git_folder(names: Collection[str]) -> bool:
    """Whether git would take a folder with these names in it for one of its own."""
    return "HEAD" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def git_folder(repository: Path) -> Path | None:
    """The git folder itself, or the one that a .git file names. Links in the result are not resolved."""
    if (real := follow(repository)[0]).is_dir():
        return repository
    pointer = read_small(real, 4096)
    return repository.parent / _path(pointer.removeprefix(b"gitdir:")) if pointer.startswith(b"gitdir:") else None


def common_folder(folder: Path) -> Path:
    """Where a git folder's objects, hooks and config are: in itself, unless it is a linked worktree's."""
    return folder / _path(read_small(folder / "commondir", 4096))


def work_tree_named_by(folder: Path) -> Path | None:
    """The work tree that a linked worktree's or a submodule's git folder says is its own."""
    if back := _path(read_small(folder / "gitdir", 4096)):
        return follow(folder / back)[0].parent
    config = read_small(folder / "config")
    named = dict(parse(config) or ()).get("core.worktree") if b"worktree" in config else None
    return follow(folder / named)[0] if named else None


def controls(repository: Path) -> Iterator[Control]:
    """The paths that decide what git runs in a repository."""
    tree = repository.parent if repository.name == ".git" else repository
    named = git_folder(repository)
    if named != repository:
        yield repository, None
    if named is None:
        return
    folder = follow(named)[0]
    common = common_folder(folder)
    yield named / "commondir", BLANK_COMMONDIR
    yield common / "hooks", None
    configs = [*global_configs(), common / "config"]
    if b"worktreeconfig" in read_small(follow(common / "config")[0]).lower():
        configs.append(folder / "config.worktree")
    yield from named_by(configs, tree)


def named_by(configs: list[Path], tree: Path | None) -> Iterator[Control]:
    """Config files, those that they include, and the hook folders that they name."""
    seen = set()
    while configs:
        yield (config := configs.pop()), BLANK_CONFIG
        text = read_small(real := follow(config)[0])
        if real in seen or not re.search(rb"(?i)hookspath|include|fsmonitor", text):
            continue
        seen.add(real)
        for key, value in parse(text) or ():
            path = Path(os.path.expanduser(value))  # noqa: PTH111
            if re.fullmatch(r"include(if\..*)?\.path", key):
                configs.append(config.parent / path)
            elif _names_programs(key, value):
                yield from _programs_at(path, tree)


def _names_programs(key: str, value: str) -> bool:
    return key == "core.hookspath" or (key == "core.fsmonitor" and "/" in value)


def _programs_at(path: Path, tree: Path | None) -> Iterator[Control]:
    """A relative path means something only in a work tree."""
    if path.name and (tree or path.is_absolute()):
        path = path.parent if path.name == "_" else path  # Husky's stubs run the scripts one level up.
        yield (tree or Path()) / path, None


def is_blank(real: Path) -> bool:
    return read_small(real, 100) == (BLANK_COMMONDIR if real.name == "commondir" else BLANK_CONFIG).encode()


def _path(text: bytes) -> str:
    return os.fsdecode(text.partition(b"\0")[0].strip())
