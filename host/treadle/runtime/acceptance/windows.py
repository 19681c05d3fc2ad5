"""Opening and closing the times in which tasks can write, and closing those that a crash left open."""

from __future__ import annotations

import logging
import secrets
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread

from treadle.core import clock
from treadle.errors import TreadleError, Unavailable
from treadle.places import Places
from treadle.runtime.acceptance import commits, earlier
from treadle.runtime.acceptance.judging import Area, Verdicts, area_from_json, inode_of, judge, note_commits
from treadle.runtime.acceptance.scanning import Search, TooMuch, Version, name_of, scan
from treadle.store import instructions as stored
from treadle.store.engine.database import Store, Tx
from treadle.store.instructions import WindowRow
from treadle.store.journal.reading import tasks_where
from treadle.store.queue.owners import Owner
from treadle_servers import guard, worker
from treadle_servers.git.enclosing import checkout_of
from treadle_servers.reach import Reach
from treadle_servers.settings import Confinement

log = logging.getLogger(__name__)

SMALL_SCAN = 3000  # folder entries and kilobytes, which a thread of ours may take on
SCAN_LIMITS = worker.Limits(cpu_seconds=120, megabytes=1024)
SCANS_AT_ONCE = 4  # in workers
CLOSING_SECONDS = 15  # for a run that has been cut, or a process that is ending
OTHER_NODE_SECONDS = 60  # for a node to close the window of a task that has ended, before another does
RETRY_SECONDS = 3600  # before folders that held too much are searched again
FILE_CLOCK_SECONDS = 60  # by which a file server's clock may be ahead of ours


class WriteWindows:
    """A process has one."""

    def __init__(self, store: Store, places: Places, owner: Owner, redact: Callable[[str], str] = str) -> None:
        self._store, self._owner, self._redact = store, owner, redact
        self._retry_at: dict[tuple[Path, ...], float] = {}  # by the writable folders that held too much
        self.config = places.config.resolve()
        self._node = f"{socket.gethostname()}:{name_of(places.state)}"
        self._open = defaultdict[str, dict[Confinement, WindowRow]](dict)  # by task id
        self._in_use: set[str] = set()  # the ids of those, and of any being opened or closed here
        self._workers = anyio.Semaphore(SCANS_AT_ONCE)

    async def open(self, task_id: str, confinement: Confinement) -> None:
        """Before a task may write. What is there until now is not its doing. Raises Unavailable."""
        if confinement in self._open.get(task_id, ()):
            return
        await self.close_abandoned()
        area, folders = await anyio.to_thread.run_sync(_area_of, confinement, abandon_on_cancel=True)
        window = WindowRow(secrets.token_hex(8), task_id, self._owner.id, self._node, area.to_json())
        opening = partial(stored.open_window, window=window, folders=folders)
        self._in_use.add(window.id)
        try:
            if not await self._look_then(area, opening, flush=True):
                await self._store.write(opening)
        except BaseException:
            self._in_use.discard(window.id)  # If it was stored after all, it counts as abandoned.
            raise
        if self._open[task_id].setdefault(confinement, window) is not window:
            self._in_use.discard(window.id)

    def is_open(self, task_id: str) -> bool:
        """Whether the task has any window here. They all close together."""
        return bool(self._open.get(task_id))

    async def close(self, task_id: str) -> None:
        """Once nothing that the task started can write. If this fails, its windows count as abandoned."""
        windows = self._open.pop(task_id, {}).values()
        try:
            with suppress(Unavailable):
                for window in windows:
                    await self._close(window)
                for window in await self._store.read(self._inherited, task_id) if windows else ():
                    await self._close(window)
        finally:
            self._in_use -= {window.id for window in windows}

    async def close_promptly(self, *task_ids: str) -> None:
        """Like `close`, even if the caller is cancelled. With no id, for every task."""
        with anyio.move_on_after(CLOSING_SECONDS, shield=True):
            for task_id in task_ids or list(self._open):
                await self.close(task_id)

    async def close_abandoned(self) -> None:
        """Until then, a person's own edits there would be unaccepted too. Raises Unavailable."""
        for window in await self._store.glance(self._abandoned):
            self._in_use.add(window.id)
            try:
                await anyio.to_thread.run_sync(guard.tidy, area_from_json(window.area).writable[0])
                await self._close(window)
            finally:
                self._in_use.discard(window.id)

    async def scan(self, search: Search) -> list[Version]:
        """Raises TreadleError if there is too much to look at."""
        with suppress(TooMuch):
            return await anyio.to_thread.run_sync(scan, search, SMALL_SCAN, abandon_on_cancel=True)
        try:
            async with self._workers:
                return await worker.run(SCAN_LIMITS, scan, search)
        except (TooMuch, worker.OverLimit):
            folders = ", ".join(map(name_of, search.trees or search.roots))
            raise TreadleError(f"There are too many files or skills in {folders} to check. Remove some.") from None

    async def keep_texts(self, loadable: Iterable[Version]) -> None:
        await earlier.keep_texts(self._store, self._redact, loadable)

    def _inherited(self, tx: Tx, task_id: str) -> list[WindowRow]:
        """The windows that the task had on nodes from which this one has taken it over."""
        if not tasks_where(tx, "id = ? AND owner = ?", task_id, self._owner.id):
            return []
        return [window for window in _unended(tx) if window.task_id == task_id and window.node != self._node]

    def _abandoned(self, tx: Tx) -> list[WindowRow]:
        windows = [window for window in stored.open_windows(tx) if window.id not in self._in_use]
        return [window for window in windows if _is_unended(window) and self._has_no_keeper(tx, window)]

    def _has_no_keeper(self, tx: Tx, window: WindowRow) -> bool:
        if window.node == self._node:
            return window.owner == self._owner.id or not self._owner.is_alive(window.owner)
        tasks = tasks_where(tx, "id = ?", window.task_id)
        is_over = all(task.has_ended and task.updated_at < clock.now() - OTHER_NODE_SECONDS for task in tasks)
        return is_over and area_from_json(window.area).is_same_folder_here()

    async def _close(self, window: WindowRow) -> None:
        """One whose files cannot be checked is only marked as ended, and goes on covering what changed before."""
        area = area_from_json(window.area)
        area, kept = replace(area, span=(area.span[0], clock.now())), await self._store.read(_kept, area)
        imports = [path for _, path in kept]
        committed = await anyio.to_thread.run_sync(_committed_in, area, imports, abandon_on_cancel=True)

        def closing(tx: Tx) -> None:
            note_commits(tx, window, committed)
            stored.set_area(tx, window.id, area.to_json())
            stored.close_window(tx, window.id)

        def ending(tx: Tx) -> None:
            note_commits(tx, window, committed)
            _close_all(tx, _ended(tx, area))  # This one covers all that they did.
            stored.set_area(tx, window.id, replace(area, ended_at=clock.now() + FILE_CLOCK_SECONDS).to_json())

        if not await self._look_then(area, closing, flush=False, own=window):
            await self._store.write(ending)

    async def _look_then(
        self, area: Area, step: Callable[[Tx], None], flush: bool, own: WindowRow | None = None
    ) -> bool:
        """Judge every instruction file in the area, and take the step in the same transaction. False if it cannot."""
        if clock.monotonic() < self._retry_at.get(area.writable, 0):
            return False
        since, ended, kept = await self._store.read(
            lambda tx: (stored.last_closed(tx), _ended(tx, area), _kept(tx, area))
        )
        search = Search(self.config, trees=area.writable, hidden=area.hidden, kept=kept)
        try:
            found = await self.scan(search)
        except (TreadleError, OSError) as error:
            log.warning("instructions: %s", error)
            if isinstance(error, TreadleError):
                self._retry_at[area.writable] = clock.monotonic() + RETRY_SECONDS
            return False

        def transaction(tx: Tx) -> Verdicts:
            verdicts = judge(tx, search, found, since, also=[own] if own else [])
            _close_all(tx, ended)
            step(tx)
            return verdicts

        await self.keep_texts((await self._store.submit(transaction, flush)).loadable)
        return True


def _kept(tx: Tx, area: Area) -> tuple[tuple[Path, Path], ...]:
    rows = (row for tree in area.writable for row in stored.kept_under(tx, name_of(tree)))
    return tuple((Path(row.root), Path(row.path)) for row in rows)


def _unended(tx: Tx) -> list[WindowRow]:
    return list(filter(_is_unended, stored.open_windows(tx)))


def _is_unended(window: WindowRow) -> bool:
    return area_from_json(window.area).ended_at is None


def _ended(tx: Tx, area: Area) -> list[WindowRow]:
    """The windows on the same files that ended without a look."""
    others = ((window, area_from_json(window.area)) for window in stored.open_windows(tx))
    return [window for window, other in others if other.ended_at is not None and other.has_same_files_as(area)]


def _close_all(tx: Tx, windows: Iterable[WindowRow]) -> None:
    for window in windows:
        stored.close_window(tx, window.id)


def _area_of(confinement: Confinement) -> tuple[Area, list[str]]:
    """With the folders in which the task can make commits."""
    reach = Reach.of(confinement)
    checkout = checkout_of(reach)
    folders: list[Path] = [*reach.writable, *([checkout.common] if checkout else [])]
    tips = commits.tips(checkout) if checkout else ()
    area = Area(reach.writable, reach.hidden, reach.unprotected, inode_of(reach.workspace), tips, span=(clock.now(), 0))
    return area, list(map(name_of, folders))


def _committed_in(area: Area, imports: list[Path]) -> list[Version]:
    checkout = checkout_of(area.reach)
    return commits.committed_since(checkout, area.tips, imports) if checkout else []
