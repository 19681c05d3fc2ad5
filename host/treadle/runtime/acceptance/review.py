"""What a task may load from its workspace, and what is passed over until a person accepts it."""

from __future__ import annotations

import hashlib
import os
import shlex
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio.to_thread

from treadle.runtime.acceptance import bundles
from treadle.runtime.acceptance.earlier import earlier_texts
from treadle.runtime.acceptance.folders import Folders, folders_above, folders_of
from treadle.runtime.acceptance.judging import REMOVED, Clone, Verdicts, judge
from treadle.runtime.acceptance.scanning import Search, Version, name_of
from treadle.runtime.acceptance.windows import WriteWindows
from treadle.store import instructions as stored
from treadle.store.engine.database import Store, Tx
from treadle.store.instructions import VersionRow
from treadle_servers.git.repositories import common_folder, git_folder
from treadle_servers.instruction_files import SKILL_FOLDERS
from treadle_servers.paths import follow, under


@dataclass(frozen=True)
class PassedOver:
    """A guide, a file that one imports, or a whole skill."""

    path: str
    files: tuple[VersionRow, ...]  # those in it that are unaccepted
    has_stand_in: bool = False  # The last accepted text is loaded in its place.

    @property
    def version(self) -> str:
        """Names these contents, so that a person accepts what they saw and nothing later."""
        return hashlib.sha256(ascii([(row.path, row.digest) for row in self.files]).encode()).hexdigest()[:32]

    @property
    def task_id(self) -> str | None:
        return next((row.task_id for row in self.files if row.task_id), None)

    @property
    def report(self) -> str:
        task = f"task {self.task_id}" if self.task_id else "a task"
        if all(row.digest == REMOVED for row in self.files):
            what = f"{self.path} is not loaded: {task} may have removed it, or a part of it"
        else:
            what = f"{self.path} is not loaded: {task} may have written this version"
        if self.has_stand_in:
            what += ", so the last accepted version is used"
        return f"{what}. To see it and accept it: {shlex.join(['treadle', 'accept', self.path, self.version])}"


@dataclass(frozen=True)
class Review:
    loadable: frozenset[tuple[Path, str]] = frozenset()  # each file's path, with its digest
    passed_over: dict[str, PassedOver] = field(default_factory=dict)  # by path
    earlier: dict[Path, str] = field(default_factory=dict)  # the last accepted text of guides that are passed over
    folders: Folders = field(default_factory=Folders)  # whose guides apply too


async def review(windows: WriteWindows, store: Store, workspace: str, clone_of: str | None = None) -> Review:
    """Judge the workspace's instructions as they are now, and the config folder's skills that are kept elsewhere."""
    await windows.close_abandoned()
    root = follow(Path(workspace))[0]
    clone = Clone(root, follow(Path(clone_of))[0]) if clone_of else None
    above = await anyio.to_thread.run_sync(folders_above, root, abandon_on_cancel=True)
    since, has_rows, kept = await store.glance(_stored_so_far, root, above, clone)
    known = [clone.copy_of(Path(row.root)) if clone else Path(row.root) for row in kept]
    folders = await anyio.to_thread.run_sync(folders_of, root, above, known, abandon_on_cancel=True)
    search = _search(windows.config, (*above, root, *folders.below), kept, clone)
    found = await windows.scan(search)
    if not (found or has_rows or search.kept):
        return Review()
    sources = await anyio.to_thread.run_sync(_folders_with_commits, clone.source) if clone else []
    verdicts = await store.submit(lambda tx: _judge(tx, search, found, since, clone, sources), flush=False)
    await windows.keep_texts(verdicts.loadable)
    passed_over, earlier = await _held(store, verdicts.unaccepted, clone, windows.config)
    loadable = frozenset((version.path, version.digest) for version in verdicts.loadable)
    return Review(loadable, passed_over, earlier, folders)


def _stored_so_far(
    tx: Tx, root: Path, above: tuple[Path, ...], clone: Clone | None
) -> tuple[int, bool, list[VersionRow]]:
    """The last window to close, whether any version in the workspace is known, and the guides that were loaded."""
    tops = [(*above, root)[0], *([clone.source] if clone else [])]
    kept = [row for top in tops for row in stored.kept_under(tx, name_of(top))]
    return stored.last_closed(tx), bool(stored.versions_of_root(tx, name_of(root))), kept


async def _held(
    store: Store, unaccepted: list[VersionRow], clone: Clone | None, config: Path
) -> tuple[dict[str, PassedOver], dict[Path, str]]:
    """What is passed over, and the texts that stand in."""
    held = await _without_bytecode(store, _ours(unaccepted, clone, config))
    gone = await anyio.to_thread.run_sync(_gone_from_clone, unaccepted, clone) if clone else {}
    rows = [*held, *(replace(row, path=path, source=row.path) for path, row in gone.items())]
    earlier = await store.read(earlier_texts, rows) if rows else {}
    removed = {path: PassedOver(row.path, (row,), True) for path, row in gone.items() if Path(path) in earlier}
    return _grouped(held, config, earlier) | removed, earlier


def _search(config: Path, roots: tuple[Path, ...], kept: list[VersionRow], clone: Clone | None) -> Search:
    sources = [clone.source / root.relative_to(clone.folder) for root in roots if clone and under(root, [clone.folder])]
    roots = (*sources, *roots)
    return Search(
        config, roots, kept=tuple((Path(row.root), Path(row.path)) for row in kept if Path(row.root) in roots)
    )


def _gone_from_clone(rows: list[VersionRow], clone: Clone) -> dict[str, VersionRow]:
    """What a task may have removed from the checkout, and so a clone lacks, by the path that it would have there."""
    copies = {clone.copy_of(Path(row.path)): row for row in rows if row.digest == REMOVED}
    return {name_of(copy): row for copy, row in copies.items() if copy != Path(row.path) and not os.path.lexists(copy)}


def _ours(rows: list[VersionRow], clone: Clone | None, config: Path) -> list[VersionRow]:
    """Not those of the checkout that was cloned. A file that is both an import and in a skill counts once."""
    ours = (row for row in rows if not clone or row.root == name_of(config) or under(Path(row.root), [clone.folder]))
    return list({row.path: row for row in ours}.values())


async def _without_bytecode(store: Store, rows: list[VersionRow]) -> list[VersionRow]:
    """What is still unaccepted once the bytecode that a task may have written is removed."""
    left = []
    for row in rows:
        is_bytecode = bundles.is_bundle(row.digest) and Path(row.path).name == bundles.BYTECODE
        if is_bytecode and await anyio.to_thread.run_sync(bundles.remove_bytecode, Path(row.path).parent):
            await store.write(stored.remove_unaccepted, row.path)
        else:
            left.append(row)
    return left


def _judge(
    tx: Tx, search: Search, found: list[Version], since: int, clone: Clone | None, sources: list[Path]
) -> Verdicts:
    """The scan has the source's files first, so that a person's edit there is known by the time its copy is judged."""
    is_in_doubt = clone and any(_was_writable(tx, path) for path in sources) and not _was_writable(tx, clone.folder)
    return judge(tx, search, found, since, clone if is_in_doubt else None)


def _was_writable(tx: Tx, folder: Path) -> bool:
    return stored.was_ever_writable(tx, name_of(folder), list(map(name_of, folder.parents)))


def _folders_with_commits(source: Path) -> list[Path]:
    folder = git_folder(source / ".git")
    return [source, follow(common_folder(follow(folder)[0]))[0]] if folder else [source]


def _grouped(rows: list[VersionRow], config: Path, earlier: Container[Path]) -> dict[str, PassedOver]:
    """A skill's files belong together: its text says to run its scripts."""
    groups, paths = defaultdict[str, list[VersionRow]](list), {Path(row.path) for row in rows}
    for row in sorted(rows, key=lambda row: row.path):
        groups[str(_skill_of(row, config, paths) or row.path)].append(row)
    return {path: PassedOver(path, tuple(files), Path(path) in earlier) for path, files in groups.items()}


def _skill_of(row: VersionRow, config: Path, held: Container[Path]) -> Path | None:
    """The outermost folder around the file that has a SKILL.md, or had one that is now among the `held`."""
    path, root = Path(row.path), Path(row.root)
    tops = [root / "skills"] if row.root == name_of(config) else [root / name for name in SKILL_FOLDERS]
    inside = [folder for folder in reversed(path.parents) if under(folder.parent, tops)]
    skills = (folder for folder in inside if folder / "SKILL.md" in held or os.path.lexists(folder / "SKILL.md"))
    return next(skills, inside[0] if inside else None)
