"""Finding and hashing instruction files. It runs in a worker when there is much to do, so it imports little."""

from __future__ import annotations

import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from treadle.runtime.acceptance import bundles
from treadle_servers.instruction_files import (
    INSTRUCTIONS,
    SKILL_FOLDERS,
    guides_in,
    imported_by,
    is_linked,
    may_be_imported,
    skills_in,
)
from treadle_servers.paths import follow, open_file, under

MAX_HASHED_BYTES = 4 * 2**20 + 1  # of a file. One more than can be loaded.
MAX_SKILLS = 200  # that are looked at, in one workspace
MAX_FILES_IN_SKILL = 2000  # that are judged singly
MAX_PATH_BYTES = 2000  # Postgres cannot index much more.
MAX_VERSIONS = 20_000
_TOP_NAMES = {name.partition("/")[0] for name in INSTRUCTIONS}


@dataclass(frozen=True)
class Version:
    """What one file holds now."""

    root: Path  # the workspace that it instructs, or the config folder
    path: Path  # by which it is loaded
    digest: str
    places: tuple[Path, ...]  # Whoever can change one of these can change it: the file, and the links that lead to it.
    is_of_skill: bool = False
    changed_at: float = 0  # when any of those last changed, by the clock that no program can set back
    is_imported: bool = False  # It instructs only because a guide names it.


@dataclass(frozen=True)
class Search:
    """Either of some workspaces, or of all that a task with some writable trees could change."""

    config: Path
    roots: tuple[Path, ...] = ()  # the workspaces
    trees: tuple[Path, ...] = ()  # Any folder in or above these may one day be a workspace.
    hidden: tuple[Path, ...] = ()
    # The root and path of each guide and import that was loaded before, though nothing may lead to it now.
    kept: tuple[tuple[Path, Path], ...] = ()


class TooMuch(Exception):
    """The search went past its allowance, or found more files than are kept track of."""


def scan(search: Search, allowance: float = math.inf) -> list[Version]:
    """The allowance counts folder entries and kilobytes."""
    scanner = _Scanner(search, allowance)
    above = [parent for tree in search.trees for parent in tree.parents]
    roots = dict.fromkeys([*search.roots, *above, *scanner.workspaces_in_trees()])
    skills = _skills_to_judge(roots, search.config)
    versions = chain(
        scanner.versions_of_guides(roots),
        (version for root, skill in skills for version in scanner.versions_of_skill(root, skill)),
    )
    found = list(islice(versions, MAX_VERSIONS + 1))
    if len(found) > MAX_VERSIONS:
        raise TooMuch
    return found


def _skills_to_judge(roots: Iterable[Path], config: Path) -> list[tuple[Path, Path]]:
    """Each with its root. Of the config folder's, a task can reach only those that are kept elsewhere."""
    own = [(root, skill) for root in roots for skill in skills_of(root) if under(follow(skill)[0], [root])]
    return own + [(config, skill) for skill in skills_in(config / "skills") if is_linked(skill, config / "skills")]


def digest_of(data: bytes) -> str:
    """Git may check the same file out with either kind of line end."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:32]


def contents(path: Path) -> bytes:
    """As much of a file as is hashed. Raises OSError."""
    with open_file(follow(path)[0]) as file:
        return file.read(MAX_HASHED_BYTES)


def name_of(path: Path) -> str:
    """The path as text that can be stored and printed."""
    return os.fsencode(path).decode(errors="backslashreplace")


def skills_of(workspace: Path) -> list[Path]:
    return [skill for top in skill_folders_of(workspace) for skill in skills_in(top)][:MAX_SKILLS]


def skill_folders_of(workspace: Path) -> list[Path]:
    """Those that are there."""
    return [workspace / name for name in SKILL_FOLDERS if os.path.lexists(f"{workspace}/{name}")]


def _bundle_of(path: Path, skill: Path) -> Path | None:
    if bundles.is_bytecode(path):
        return skill / bundles.BYTECODE
    parts = path.relative_to(skill).parts
    depth = next((number for number, part in enumerate(parts, 1) if part in bundles.PACKAGES), None)
    return skill.joinpath(*parts[:depth]) if depth else None


def _is_hashed_in_part(path: Path) -> bool:
    """Or not at all, as a link to a folder or to a file elsewhere is."""
    with suppress(OSError):
        return path.is_symlink() or path.stat().st_size >= MAX_HASHED_BYTES
    return False


def _changed_at(paths: Iterable[Path]) -> float:
    latest = 0.0
    for path in paths:
        with suppress(OSError):
            latest = max(latest, path.lstat().st_ctime)
    return latest


class _Scanner:
    def __init__(self, search: Search, allowance: float) -> None:
        self._search, self._left = search, allowance

    def workspaces_in_trees(self) -> Iterator[Path]:
        skipped = set(map(str, self._search.hidden))
        pending = list(map(str, self._search.trees))
        while pending:
            if (folder := pending.pop()) in skipped:
                continue
            entries = self._list(folder)
            pending += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
            if not _TOP_NAMES.isdisjoint(entry.name for entry in entries):
                yield Path(folder)

    def versions_of_guides(self, roots: Iterable[Path]) -> Iterator[Version]:
        """With what they import. An import's root is the nearest folder that holds both it and its guide."""
        guides: dict[Path, Path] = {}
        imports = {path: root for root, path in self._search.kept}
        for root in roots:
            for path in (own := guides_in(root)):
                guides.setdefault(path, root)
            for path in imported_by(own, partial(self._may_import, self._top(root))):
                imports.setdefault(path, Path(os.path.commonpath([root, path])))
        for path, root in (guides | {path: root for path, root in imports.items() if path not in guides}).items():
            if version := self.version(root, path):
                yield replace(version, is_imported=path not in guides)

    def _may_import(self, top: Path, path: Path) -> bool:
        self._spend(1)
        private = [folder for folder in (self._search.config, *self._search.hidden) if not under(top, [folder])]
        return may_be_imported(path, top) and not under(follow(path)[0], private)

    def _top(self, root: Path) -> Path:
        """The outermost of the folders that were asked for, of those that hold this one."""
        asked = {*self._search.roots, *self._search.trees}
        return next((folder for folder in reversed(root.parents) if folder in asked), root)

    def versions_of_skill(self, root: Path, skill: Path) -> Iterator[Version]:
        singles, bundled = self._sorted_files(skill)
        for path in singles:
            if version := self.version(root, path):
                yield replace(version, is_of_skill=True)
        for path, files in bundled.items():
            real, links = follow(path.parent)
            places = (real / path.name, *links)
            if self._is_searched_for(places) and len(name_of(path).encode()) <= MAX_PATH_BYTES:
                digest = bundles.digest_of_bundle(skill, files, self._spend)
                yield Version(root, path, digest, places, True, _changed_at([*files, *links]))

    def version(self, root: Path, path: Path) -> Version | None:
        """None for what could not be loaded anyway, or is not searched for."""
        real, links = follow(path)
        if not self._is_searched_for((real, *links)):
            return None
        if len(name_of(path).encode()) > MAX_PATH_BYTES or not (
            root == self._search.config or under(real, [self._top(root)])
        ):
            return None
        try:
            data = contents(real)
        except OSError:
            return None
        self._spend(1 + len(data) // 1000)
        return Version(root, path, digest_of(data), (real, *links), changed_at=_changed_at([real, *links]))

    def _is_searched_for(self, places: Iterable[Path]) -> bool:
        return not self._search.trees or any(under(place, self._search.trees) for place in places)

    def _sorted_files(self, skill: Path) -> tuple[list[Path], dict[Path, list[Path]]]:
        """Those that are judged singly, and those of each bundle."""
        singles, bundled = [skill / "SKILL.md"], defaultdict[Path, list[Path]](list)
        for path in self._files_under(skill):
            if bundle := _bundle_of(path, skill):
                bundled[bundle].append(path)
            elif path != skill / "SKILL.md":
                singles.append(path)
        if others := [*filter(_is_hashed_in_part, singles), *singles[MAX_FILES_IN_SKILL:]]:
            bundled[skill / bundles.OTHERS] = others
        return singles[:MAX_FILES_IN_SKILL], bundled

    def _files_under(self, top: Path) -> Iterator[Path]:
        pending = [str(top)]
        while pending:
            for entry in sorted(self._list(pending.pop()), key=lambda entry: entry.name):
                if not entry.is_dir(follow_symlinks=False):
                    yield Path(entry.path)
                elif entry.name != ".git":  # Git's own guard covers what can run there.
                    pending.append(entry.path)

    def _list(self, folder: str) -> list[os.DirEntry[str]]:
        entries = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = list(listing if self._left == math.inf else islice(listing, int(self._left) + 1))
        self._spend(1 + len(entries))
        return entries

    def _spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise TooMuch
