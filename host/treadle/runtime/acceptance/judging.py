"""Whether a version of an instruction file is a person's or may be a task's. Each verdict is stored as it is made."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from treadle.runtime.acceptance.bundles import is_bundle
from treadle.runtime.acceptance.scanning import Search, Version, name_of
from treadle.store import instructions as stored
from treadle.store.engine.database import Tx
from treadle.store.instructions import VersionRow, WindowRow
from treadle_servers.paths import under
from treadle_servers.reach import Reach

REMOVED = "removed"  # in place of a digest


@dataclass(frozen=True)
class Area:
    """Where a task can write."""

    writable: tuple[Path, ...]  # its workspace first
    hidden: tuple[Path, ...]
    exempt: tuple[Path, ...]  # Instructions that a gate rule lets its commands change.
    inode: int  # of the workspace
    tips: tuple[str, ...]  # the commits that its repository's branches were at beforehand
    # For a window that has ended with too much to look at: it still covers whatever last changed before this time.
    ended_at: float | None = None
    span: tuple[float, float] = (0, 0)  # when its window opened, and when it closed

    @property
    def reach(self) -> Reach:
        return Reach(self.writable[0], self.writable, self.writable, self.hidden)

    def is_same_folder_here(self) -> bool:
        """Whether this node shares the workspace with the one that the task ran on, and has not just the same path."""
        return inode_of(self.writable[0]) == self.inode

    def has_same_files_as(self, other: Area) -> bool:
        return replace(self, tips=other.tips, ended_at=other.ended_at, span=other.span) == other

    def covers(self, version: Version) -> bool:
        if self.ended_at is not None and version.changed_at > self.ended_at:
            return False
        return any(map(self.reach.may_change, version.places)) and not under(version.path, self.exempt)

    def to_json(self) -> str:
        folders = (self.writable, self.hidden, self.exempt)
        return json.dumps([*folders, self.inode, self.tips, self.ended_at, self.span], default=str)


def inode_of(folder: Path) -> int:
    with suppress(OSError):
        return folder.stat().st_ino
    return 0


@lru_cache(maxsize=1024)
def area_from_json(text: str) -> Area:
    *folders, inode, tips, ended_at, span = json.loads(text)
    writable, hidden, exempt = (tuple(map(Path, paths)) for paths in folders)
    return Area(writable, hidden, exempt, inode, tuple(tips), ended_at, tuple(span))


@dataclass(frozen=True)
class Verdicts:
    loadable: list[Version]
    unaccepted: list[VersionRow]


@dataclass(frozen=True)
class Clone:
    """A clone in which no task has worked yet. Its files come from commits, which a task may have made."""

    folder: Path
    source: Path

    def copy_of(self, path: Path) -> Path:
        """Where the clone has a path of its source. Any other path is returned as it is."""
        is_of_source = under(path, [self.source]) and not under(path, [self.folder])
        return self.folder / path.relative_to(self.source) if is_of_source else path


def judge(
    tx: Tx,
    search: Search,
    found: Sequence[Version],
    since: int,
    clone: Clone | None = None,
    also: Sequence[WindowRow] = (),
) -> Verdicts:
    """`since` is `last_closed` from before the scan, as a window may have closed while the files were read.

    The windows in `also` count even if another node has closed them, having taken this one for dead.
    """
    verdicts, known = Verdicts([], []), _known(tx, search)
    missing = _missing(search, known, found)
    versions = [*found, *_removed(missing)]
    _forget_bundles(tx, missing)
    rows = [*also, *stored.windows_since(tx, since)] if versions else []
    windows = [(row.task_id, area_from_json(row.area)) for row in rows]
    for version in versions:
        writer = next((task_id for task_id, area in windows if area.covers(version)), None)
        if unaccepted := _judge_one(tx, version, known[name_of(version.path)], writer, clone):
            verdicts.unaccepted.append(unaccepted)
        elif version.digest != REMOVED:
            verdicts.loadable.append(version)
    return verdicts


def note_commits(tx: Tx, window: WindowRow, committed: Sequence[Version]) -> None:
    """Those that have never been in the work tree will be passed over when they get there."""
    exempt = area_from_json(window.area).exempt
    for version in committed:
        row = VersionRow(name_of(version.path), version.digest, "unaccepted", name_of(version.root), window.task_id)
        is_new = all(known.digest != row.digest for known in stored.versions_at(tx, row.path))
        if is_new and not under(version.path, exempt):
            stored.put_version(tx, row)


def trust(tx: Tx, row: VersionRow) -> None:
    """Make this the version that a person means to have at its path."""
    stored.remove_version(tx, row.path, REMOVED)
    if is_bundle(row.digest):
        stored.remove_unaccepted(tx, row.path)
    if row.digest == REMOVED:
        stored.retire_current(tx, row.path)
    else:
        stored.put_version(tx, VersionRow(row.path, row.digest, "current", row.root))


def grant(tx: Tx, row: VersionRow) -> None:
    """Let this version be loaded whenever it is next seen at its path, whoever could have put it there."""
    if row.digest == REMOVED:
        trust(tx, row)
    elif not any((row.digest, "current") == (old.digest, old.standing) for old in stored.versions_at(tx, row.path)):
        stored.put_version(tx, VersionRow(row.path, row.digest, "granted", row.root))


def _judge_one(
    tx: Tx, version: Version, earlier: list[VersionRow], writer: str | None, clone: Clone | None
) -> VersionRow | None:
    """The row that holds it, or None if it may be loaded. `writer` is a task whose window covers it."""
    seen = VersionRow(name_of(version.path), version.digest, "unaccepted", name_of(version.root))
    rows = {row.digest: row for row in earlier or stored.versions_at(tx, seen.path)}
    match known := rows.get(version.digest):
        case VersionRow(standing="unaccepted"):
            return replace(known, root=seen.root)  # A skill's folder may be a workspace too.
        case VersionRow(standing="current") if writer or REMOVED not in rows:
            return None
        case VersionRow(standing="current" | "granted"):
            unaccepted = None
        case _:
            unaccepted = replace(seen, task_id=writer) if writer else _doubt(tx, version, seen, clone)
    if unaccepted:
        stored.put_version(tx, unaccepted)
    else:
        trust(tx, seen)
    return unaccepted


def _doubt(tx: Tx, version: Version, seen: VersionRow, clone: Clone | None) -> VersionRow | None:
    """A new version that no window covers is a person's, unless git or a copy has brought it from a task."""
    if clone and under(version.root, [clone.folder]):
        return _doubt_in_clone(tx, seen, name_of(clone.source / version.path.relative_to(clone.folder)))
    if is_bundle(version.digest):
        return _doubt_of_bundle(tx, seen)
    if version.digest == REMOVED or (version.is_of_skill and version.path.name != "SKILL.md"):
        return None  # Many skills have the same licence, or an empty file.
    writer = _earlier_writer(tx, version) if version.is_imported else None
    return replace(seen, task_id=writer) if writer else _doubt_as_a_copy(tx, version, seen)


def _doubt_of_bundle(tx: Tx, seen: VersionRow) -> VersionRow | None:
    """Nobody reads one, so a person's change to a part does not make the rest theirs."""
    held = [row for row in stored.versions_at(tx, seen.path) if row.standing == "unaccepted"]
    return replace(seen, task_id=held[0].task_id) if held else None


def _earlier_writer(tx: Tx, version: Version) -> str | None:
    """Nobody looked at the file while no guide named it, so go by when it last changed."""
    areas = ((row.task_id, area_from_json(row.area)) for row in stored.windows_since(tx, 0))
    during = ((task_id, area) for task_id, area in areas if area.span[0] <= version.changed_at <= area.span[1])
    return next((task_id for task_id, area in during if area.covers(version)), None)


def _doubt_as_a_copy(tx: Tx, version: Version, seen: VersionRow) -> VersionRow | None:
    original = stored.one_with_digest(tx, version.digest, "unaccepted")
    if original is None or stored.one_with_digest(tx, version.digest, "current"):
        return None
    return replace(seen, task_id=original.task_id)


def _doubt_in_clone(tx: Tx, seen: VersionRow, source: str) -> VersionRow | None:
    """None if a person has had this version at the `source` path."""
    for row in stored.versions_at(tx, source):
        if row.digest == seen.digest:
            return replace(seen, task_id=row.task_id, source=source) if row.standing == "unaccepted" else None
    return replace(seen, source=source)


def _known(tx: Tx, search: Search) -> dict[str, list[VersionRow]]:
    """By path. They are read together, since most files are as they were."""
    rows = [row for root in search.roots for row in stored.versions_of_root(tx, name_of(root))]
    rows += [row for tree in search.trees for row in stored.versions_under(tx, name_of(tree))]
    known = defaultdict[str, list[VersionRow]](list)
    for row in rows:
        known[row.path].append(row)
    return known


def _missing(search: Search, known: dict[str, list[VersionRow]], found: Sequence[Version]) -> list[VersionRow]:
    """The rows of the paths at which the search found nothing."""
    unseen = [path for path in search.hidden if under(path, search.trees)]
    names = sorted(known.keys() - {name_of(version.path) for version in found})
    return [row for name in names if not under(Path(name), unseen) for row in known[name]]


def _removed(missing: Sequence[VersionRow]) -> Iterator[Version]:
    """Taking instructions away changes what later tasks do, too."""
    for row in dict.fromkeys(missing):
        if row.standing == "current" and not is_bundle(row.digest):
            yield Version(Path(row.root), Path(row.path), REMOVED, (Path(row.path),))


def _forget_bundles(tx: Tx, missing: Sequence[VersionRow]) -> None:
    """With a bundle gone, the next at its path is judged afresh."""
    for row in missing:
        if row.standing == "unaccepted" and is_bundle(row.digest):
            stored.remove_unaccepted(tx, row.path)
