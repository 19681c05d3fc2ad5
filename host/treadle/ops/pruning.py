"""Retention: old tasks, with their outputs, files, clones and delivery ids, and old spend."""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import anyio
import anyio.to_thread

from treadle.config.live import LiveConfig
from treadle.errors import Unavailable
from treadle.places import Places
from treadle.runtime.clones import private_folder
from treadle.store import cursors, retention
from treadle.store.engine import disk
from treadle.store.engine.database import Store, Tx
from treadle.store.engine.sqlite import SQLite
from treadle.store.outputs.files import Outputs

log = logging.getLogger(__name__)

DAY_SECONDS = 24 * 3600
FIRST_SECONDS = 10  # after the start, so that recovery comes first
EVERY_SECONDS = 3600
CLONE_NOTICE_DAYS = 7  # for the node that has a pruned task's clone to remove it


@dataclass
class Pruned:
    tasks: int = 0
    outputs: int = 0  # folders: one for each task with a clipped result
    clones: int = 0
    deliveries: int = 0
    ledger_rows: int = 0
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = asdict(self).items()
        return ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in counts if name != "problems")


async def prune(store: Store, outputs: Outputs, places: Places, days: float, dry_run: bool = False) -> Pruned:
    """Remove what ended more than `days` ago. Rows go first, so a task that is listed always has its files."""
    cutoff = store.clock_steps.ago(days * DAY_SECONDS)
    if dry_run:
        return await _count(store, outputs, cutoff)
    pruned = Pruned()
    async for families in _old_families(store, cutoff):
        pruned.tasks += len(await _delete(store, places, [family[0].id for family in families], cutoff))
    for folder in await _strays(store, outputs.folder, set()):
        if await _remove(folder, pruned):
            pruned.outputs += 1
    for folder in await _strays(store, places.attachments, set()):
        await _remove(folder, pruned)
    pruned.deliveries = await _deliveries(store, cutoff, set(), dry_run=False)
    while count := await store.write(retention.delete_ledger_rows, cutoff):
        pruned.ledger_rows += count
    await _remove_clones(store, pruned)
    if pruned.tasks and (database := _short_of_space(store, places)):
        await anyio.to_thread.run_sync(database.give_back_space)
    return pruned


@contextmanager
def using_the_reserve(state: Path) -> Iterator[None]:
    """Open the store and prune inside this. On a full disk even opening it needs the space that was kept back.

    There may be none, as in a folder that this release has never opened. SQLite could then delete only with no log,
    and a crash would spoil the database, so the operator is asked for the room instead.
    """
    disk.release_reserve(state)
    try:
        yield
    except Unavailable as error:
        if not disk.problem(state):
            raise
        raise Unavailable(
            f"The disk of {state} is too full to prune, since deleting takes space too."
            f" Free {disk.RESERVE_BYTES // 2**20} MB on it some other way, then prune again."
        ) from error


async def _count(store: Store, outputs: Outputs, cutoff: float) -> Pruned:
    """What a prune would remove."""
    pruned, doomed = Pruned(), set[str]()
    async for families in _old_families(store, cutoff):
        for task in chain.from_iterable(families):
            doomed.add(task.id)
            if retention.has_clone(task) and Path(task.workspace).exists():
                pruned.clones += 1
    pruned.tasks = len(doomed)
    pruned.outputs = len(await _strays(store, outputs.folder, doomed))
    pruned.deliveries = await _deliveries(store, cutoff, doomed, dry_run=True)
    pruned.ledger_rows = await store.read(retention.old_ledger_rows, cutoff)
    return pruned


async def _old_families(store: Store, cutoff: float) -> AsyncIterator[list[list[retention.OldTask]]]:
    """In batches. A family is a task, first, and all that it delegated."""
    after: int | None = 0
    while after is not None:
        families, after = await store.read(retention.candidates, cutoff, after)
        if families:
            yield families


async def _delete(store: Store, places: Places, roots: list[str], cutoff: float) -> list[retention.OldTask]:
    if not (database := _short_of_space(store, places)):
        return await store.write(retention.delete, roots, cutoff)
    disk.release_reserve(places.state)
    gone = []
    for root in roots:  # One family at a time, since each transaction needs room in the log.
        delete = partial(_delete_without_wiping, root=root, cutoff=cutoff)
        try:
            gone += await store.submit(delete, flush=False)
        except Unavailable:
            await anyio.to_thread.run_sync(database.give_back_space)
            gone += await store.submit(delete, flush=False)
    return gone


def _delete_without_wiping(tx: Tx, root: str, cutoff: float) -> list[retention.OldTask]:
    """Some builds of SQLite overwrite what is deleted, which takes as much space in the log as the rows had."""
    wiping = tx.all("PRAGMA secure_delete")[0]["secure_delete"]
    tx.all("PRAGMA secure_delete = 0")
    try:
        return retention.delete(tx, [root], cutoff)
    finally:
        tx.all(f"PRAGMA secure_delete = {int(wiping)}")


def _short_of_space(store: Store, places: Places) -> SQLite | None:
    engine = store.engine
    return engine if isinstance(engine, SQLite) and disk.is_nearly_full(places.state) else None


async def keep_pruned(live: LiveConfig, store: Store, outputs: Outputs, places: Places) -> None:
    """Prune by the config, until cancelled."""
    await anyio.sleep(FIRST_SECONDS)
    while True:
        config = live.now
        # A broken file may be one in which the operator has just asked to keep more.
        if config.settings.retention.days and "" not in config.faults:
            try:
                pruned = await prune(store, outputs, places, config.settings.retention.days)
                for problem in pruned.problems:
                    log.warning("%s", problem)
                if pruned.tasks:
                    log.info("pruned %s", pruned)
            except Unavailable as error:
                log.warning("pruning is put off: %s", error)
        await anyio.sleep(EVERY_SECONDS)


async def _strays(store: Store, folder: Path, doomed: set[str]) -> list[Path]:
    """The folders in it whose tasks have gone, or are about to."""
    names = await anyio.to_thread.run_sync(lambda: [path.name for path in folder.glob("[0-9a-f]" * 16)])
    gone = {*await store.read(retention.missing, names), *doomed.intersection(names)}
    return [folder / name for name in gone]


async def _deliveries(store: Store, cutoff: float, doomed: set[str], dry_run: bool) -> int:
    count, after = 0, ""
    while page := await store.read(retention.deliveries, cutoff, after):
        stale = [row for row in page if row.n is None or row.task_id in doomed]
        if stale and not dry_run:
            await store.write(retention.delete_deliveries, stale)
        count, after = count + len(stale), page[-1].delivery
    return count


async def _remove_clones(store: Store, pruned: Pruned) -> None:
    """Only those that the store names: other state folders keep their clones in the same place."""
    noted = await store.read(retention.pruned_clones)
    busy = [*map(Path, await store.read(retention.busy_workspaces))] if noted else []
    for cursor in noted:
        note = json.loads(cursor.value)
        if _is_in_use(clone := Path(note["path"]), busy):
            continue
        removed = [await _remove(path, pruned) for path in _folders_of(clone)]
        if any(removed):
            pruned.clones += 1
        # One that is not here may be on another node, which is given time to remove it.
        if all(removed) and (removed or note["at"] < store.clock_steps.ago(CLONE_NOTICE_DAYS * DAY_SECONDS)):
            await store.write(cursors.forget, cursor.name)


def _is_in_use(clone: Path, busy_workspaces: list[Path]) -> bool:
    return any(workspace.is_relative_to(place) for workspace in busy_workspaces for place in (clone, clone.resolve()))


def _folders_of(clone: Path) -> list[Path]:
    return [path for path in (private_folder(clone), clone.with_suffix(".partial"), clone) if os.path.lexists(path)]


async def _remove(folder: Path, pruned: Pruned) -> bool:
    try:
        await anyio.to_thread.run_sync(_remove_tree, folder, abandon_on_cancel=True)
    except (OSError, RecursionError) as error:
        pruned.problems.append(f"Cannot remove {folder}: {error}. Remove it by hand.")
        return False
    return True


def _remove_tree(folder: Path) -> None:
    if folder.is_symlink():
        return folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # Some tools, such as Go's, leave folders read-only.
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)
    return None
