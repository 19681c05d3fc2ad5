"""The config as it stands now, kept up to date with its folder."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import anyio

from treadle.config.folder import Config, ConfigFolder
from treadle.config.parsing import SHORTEST_SECRET
from treadle_servers.redaction import Redactor

log = logging.getLogger(__name__)

SUBFOLDERS = ("servers.d", "agents.d", "triggers.d")
RECHECK_MS = 1500
WATCH_STEP_MS = 250  # The watcher's thread wakes this often, and wake-ups are most of an idle daemon's CPU.


class LiveConfig:
    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self._files = ConfigFolder(folder, environ)
        self.folder, self.environ = folder, self._files.environ
        self.listeners: list[Callable[[Config], None]] = []
        self._load()

    def reload(self) -> None:
        known = self.now.problems
        self._load()
        log.info("config reloaded")
        for problem in self.now.problems:
            if problem not in known:
                log.error("%s", problem)
        for listener in self.listeners:
            listener(self.now)

    def redact(self, text: str) -> str:
        return self._redactor(text)

    async def watch(self) -> None:
        stop = anyio.Event()
        async with anyio.create_task_group() as group:
            group.start_soon(self._watch, stop)
            try:
                await anyio.sleep_forever()
            finally:
                stop.set()  # Cancellation alone would wait for the watcher's thread to time out.

    async def _watch(self, stop: anyio.Event) -> None:
        from watchfiles import awatch

        while not stop.is_set():
            # The watch is for promptness. Comparing the files also catches what it cannot see: a folder that is
            # made or replaced later, and a link whose target changes.
            folders = [path for path in (self.folder, *(self.folder / name for name in SUBFOLDERS)) if path.is_dir()]
            try:
                async for _ in awatch(
                    *folders, recursive=False, watch_filter=None, debounce=400, step=WATCH_STEP_MS,
                    rust_timeout=RECHECK_MS, yield_on_timeout=True, stop_event=stop,
                ):  # fmt: skip
                    if self.refresh():
                        break
            except* (OSError, RuntimeError) as errors:  # Such as a name that is not UTF-8, or too few inotify watches.
                log.debug("cannot watch %s: %s", self.folder, errors.exceptions[0])
                await anyio.sleep(RECHECK_MS / 1000)
                self.refresh()

    def refresh(self) -> bool:
        """Reload if any file has changed, or one that looked half written has settled."""
        if changed := self._files.rewrites.time_to_look_again() or self._stamps() != self._seen:
            self.reload()
        return changed

    def _load(self) -> None:
        self._seen = self._stamps()
        self.now = self._files.load()
        secrets = {secret for secret in self.now.secrets if len(secret) >= SHORTEST_SECRET}
        spellings = {form for s in secrets for form in (s, json.dumps(s)[1:-1], quote(s, "", errors="replace"))}
        self._redactor = Redactor(spellings)

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        """Every submit asks for these, so the paths are plain text."""
        paths = [f"{self.folder}/treadle.toml"]
        for name in SUBFOLDERS:
            with suppress(OSError), os.scandir(f"{self.folder}/{name}") as entries:
                paths += [entry.path for entry in entries]
        stamps: dict[str, tuple[int, ...]] = {}
        for path in paths:
            with suppress(OSError):
                stat = os.stat(path)  # noqa: PTH116
                stamps[path] = (stat.st_ino, stat.st_ctime_ns, stat.st_size)
        return stamps
