"""File triggers. The truth is the folder set against what the store last saw of it; inotify only says when to look."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import anyio
import anyio.to_thread
from watchfiles import awatch

from treadle.config.live import LiveConfig
from treadle.config.triggers import Watch
from treadle.core import clock
from treadle.core.values import Json
from treadle.places import Places
from treadle.runtime.effective_config import configured_path
from treadle.store import cursors
from treadle.store.engine.database import Store
from treadle.triggers import authorship
from treadle.triggers.firing import Firing, NotNow
from treadle.triggers.rendering import Unrenderable, render
from treadle.triggers.watched_folder import MAX_FILES, File, WatchedFolder

log = logging.getLogger(__name__)

MAX_PATHS_A_TASK = 200
RESCAN_SECONDS = 60  # for what inotify cannot see, such as another machine's writes
DEBOUNCES_OF_PATIENCE = 10  # How long one file that keeps changing may hold up the others.
FIRST_DOUBT_SECONDS = 60
MISSED_SECONDS = 30 * 24 * 3600  # how long a file that has gone is remembered
MANY_FILES = 10


@dataclass
class FolderRecord:
    """What the store keeps of a watched folder. The fields' names are stored."""

    of: list[str]  # the folder and the globs
    seen: dict[str, str]  # path -> stamp
    due: dict[str, list[str]] = field(default_factory=dict)  # delivery id -> paths. Noted first, so no crash splits it.
    doubts: int = 0  # rounds in a row with only files that its own tasks may have written
    # path -> its stamp, and a time such that the file is the same one if it comes back not changed since then
    missing: dict[str, tuple[str, float]] = field(default_factory=dict)

    def note_absences(self, files: dict[str, File], now: float) -> bool:
        """A share that is away looks like files that were deleted, so those that go are remembered. True if any moved.

        A file that was put back has a new ctime, and one that was only out of sight has not. Some shares keep no true
        ctime, so where many went at once and left nothing, their size and mtime alone decide.
        """
        gone, back = self.seen.keys() - files.keys(), self.missing.keys() & files.keys()
        for path in back:
            stamp, until = self.missing.pop(path)
            if files[path].stamp == stamp and files[path].changed_at < until:
                self.seen[path] = stamp
        all_at_once = not files and len(gone) >= MANY_FILES
        until = now + MISSED_SECONDS if all_at_once else now - authorship.CLOCK_SLACK_SECONDS
        self.missing |= {path: (self.seen.pop(path), until) for path in gone}
        return bool(gone or back)

    def note_seen(self, files: dict[str, File]) -> None:
        self.seen |= {path: file.stamp for path, file in files.items()}

    def add_deliveries(self, files: dict[str, File], paths_each: int) -> None:
        """A delivery's id comes from its files, so the same change gives one task however often it is found."""
        paths = sorted(files)
        for start in range(0, len(paths), paths_each):
            batch = paths[start : start + paths_each]
            self.due[hashlib.sha256(ascii([(path, files[path]) for path in batch]).encode()).hexdigest()] = batch

    def back_off(self, doubtful: dict[str, File], now: float) -> float:
        """The seconds that files which our own tasks may have written must still wait. At zero, a round is counted.

        Each round waits longer than the last, so a loop dies out and no file is lost.
        """
        if self.doubts:
            age = max(now - min(file.changed_at for file in doubtful.values()), 0)
            if (wait := FIRST_DOUBT_SECONDS * 4.0 ** (self.doubts - 1) - age) > 0:
                return float(wait)
        self.doubts += 1
        return 0

    def forget_oldest(self, now: float) -> None:
        latest = list(self.missing.items())[-MAX_FILES:]
        self.missing = {path: (stamp, until) for path, (stamp, until) in latest if until > now - MISSED_SECONDS}


class Watcher:
    def __init__(
        self, name: str, watch: Watch, config: LiveConfig, places: Places, store: Store, firing: Firing, started: float
    ) -> None:
        self._config, self._places, self._store = config, places, store
        self._name, self._watch, self._firing, self._started = name, watch, firing, started
        self._folder = WatchedFolder(configured_path(places, watch.path), watch.glob, places)
        # Each node of a cluster has its own disk.
        self._cursor = f"watch/{name}" + (f"/{socket.gethostname()}" if config.now.settings.cluster else "")
        self._noticed: dict[str, tuple[str, float]] = {}  # path -> its stamp, and since when it has had it
        self._may_have_changed = anyio.Event()

    async def run(self, errors: dict[str, str]) -> None:
        while True:
            identity, stop = self._folder.identity(), anyio.Event()
            async with anyio.create_task_group() as group:
                group.start_soon(self._listen, stop)
                try:
                    record = await self._load()
                    while self._folder.identity() == identity:  # A watch does not outlive its folder.
                        self._may_have_changed = anyio.Event()
                        wait = min(await self._look(record), await self._deliver(record, errors), RESCAN_SECONDS)
                        with anyio.move_on_after(wait):
                            await self._may_have_changed.wait()
                finally:
                    stop.set()  # Cancelling does not reach the watch's thread.
                group.cancel_scope.cancel()

    async def _listen(self, stop: anyio.Event) -> None:
        try:
            async for _ in awatch(
                self._folder.path,
                watch_filter=lambda _, path: self._folder.may_matter(path),
                debounce=500,
                step=250,
                stop_event=stop,
                ignore_permission_denied=True,
            ):
                self._may_have_changed.set()
        except* (OSError, RuntimeError) as errors:  # Such as a name that is not UTF-8, or too few inotify watches.
            log.info("trigger %s: its folder is polled from now on: %s", self._name, errors.exceptions[0])
        while True:
            self._may_have_changed.set()
            await anyio.sleep(2)

    async def _load(self) -> FolderRecord:
        of = [str(self._folder.path), *self._watch.glob]
        stored = await self._store.read(cursors.get, self._cursor)
        if stored and stored["of"] == of:
            return FolderRecord(**stored)
        # A new trigger passes over what was there before it, but not what came while it was being loaded.
        since = self._started
        with suppress(OSError):
            since = max(since, (self._places.config / f"triggers.d/{self._name}.toml").stat().st_ctime)
        files = await anyio.to_thread.run_sync(self._folder.scan)
        record = FolderRecord(of, {path: file.stamp for path, file in files.items() if file.changed_at <= since})
        if stored and stored["of"][0] == of[0]:  # Only the globs have changed.
            record.due = stored["due"]
        await self._save(record)
        return record

    async def _look(self, record: FolderRecord) -> float:
        """Make due what has changed and then stayed as it is. Gives the seconds until another look is needed."""
        began, files = clock.now(), await anyio.to_thread.run_sync(self._folder.scan)
        if record.note_absences(files, began):
            record.forget_oldest(began)
            await self._save(record)
        changed = {path: file for path, file in files.items() if record.seen.get(path) != file.stamp}
        ages, debounce = self._seconds_unchanged(changed), self._watch.debounce_seconds
        if not ages:
            return math.inf
        until_all_settle = debounce - min(ages.values())
        if until_all_settle <= 0:
            return await self._make_due(record, changed)
        if max(ages.values()) < DEBOUNCES_OF_PATIENCE * debounce:
            return until_all_settle
        settled = {path: file for path, file in changed.items() if ages[path] >= debounce}
        return min(await self._make_due(record, settled), until_all_settle)

    def _seconds_unchanged(self, files: dict[str, File]) -> dict[str, float]:
        """For how long each file has been seen to have its present stamp."""
        now, before, self._noticed = time.monotonic(), self._noticed, {}
        for path, file in files.items():
            stamp, since = before.get(path, ("", now))
            self._noticed[path] = file.stamp, since if stamp == file.stamp else now
        return {path: now - since for path, (_, since) in self._noticed.items()}

    async def _make_due(self, record: FolderRecord, files: dict[str, File]) -> float:
        """Queue the settled files, but for our own tasks' writes. Gives the seconds until any that must wait may go."""
        authors = await self._authors(files)
        dropped = ("task", "doubtful") if self._watch.doubtful == "ignore" else ("task",)
        wanted = {path: file for path, file in files.items() if authors[path] not in dropped}
        wait = 0.0
        if "other" in authors.values():
            record.doubts = 0
        elif wanted:
            wait = record.back_off(wanted, clock.now())
        if wait > 0:
            files = {path: file for path, file in files.items() if path not in wanted}
        else:
            record.add_deliveries(wanted, self._paths_a_task)
            wait = math.inf
        if files:
            record.note_seen(files)
            await self._save(record)
        return wait

    @property
    def _paths_a_task(self) -> int:
        return 1 if self._watch.uses("path") else MAX_PATHS_A_TASK

    async def _authors(self, files: dict[str, File]) -> dict[str, authorship.Author]:
        changes = {self._folder.path / path: file.changed_at for path, file in files.items()}
        found = await authorship.authors(self._config, self._places, self._store, self._name, changes)
        return {path: found[self._folder.path / path] for path in files}

    async def _deliver(self, record: FolderRecord, errors: dict[str, str]) -> float:
        """Start what is due. Gives the seconds until the rest may be tried."""
        count, wait, fault = len(record.due), math.inf, None
        for delivery, paths in list(record.due.items()):
            try:
                await self._fire_once(delivery, paths)
            except NotNow as limit:
                wait = limit.seconds
                break
            except Unrenderable as error:  # It waits for a mended template, and holds up no other file.
                if any(path in record.seen for path in paths):
                    fault = fault or f"{paths[0]!r}: {error}"
                    continue
            del record.due[delivery]
        self._report(fault, errors)
        if len(record.due) != count:
            await self._save(record)
        return wait

    async def _fire_once(self, delivery: str, paths: list[str]) -> None:
        if await self._firing.delivered(self._name, delivery):
            return
        if rendered := render(self._watch, variables([self._folder.path / path for path in paths])):
            await self._firing.fire(self._name, self._watch, rendered, delivery)

    def _report(self, fault: str | None, errors: dict[str, str]) -> None:
        """Set or clear the trigger's error, and log it if it is new."""
        before = errors.pop(self._name, None)
        if fault:
            errors[self._name] = fault
            if fault != before:
                log.error("trigger %s: %s", self._name, fault)

    async def _save(self, record: FolderRecord) -> None:
        await self._store.write(cursors.put, self._cursor, asdict(record))


def variables(paths: list[Path]) -> Json:
    """A byte of a name that is not UTF-8 is written as \\xNN."""
    names = [os.fsencode(path).decode(errors="backslashreplace") for path in paths]
    return {"path": names[0], "paths": names}
