"""Showing the instructions that tasks pass over, and accepting them."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from treadle.config.live import LiveConfig
from treadle.core.values import Json
from treadle.errors import Conflict, NotFound
from treadle.runtime.acceptance.bundles import is_bundle
from treadle.runtime.acceptance.judging import REMOVED, grant, trust
from treadle.runtime.acceptance.review import PassedOver, review
from treadle.runtime.acceptance.scanning import contents, digest_of
from treadle.runtime.acceptance.windows import WriteWindows
from treadle.store import instructions as stored
from treadle.store.engine.database import Store, Tx
from treadle.store.instructions import VersionRow
from treadle_servers.paths import follow

MAX_SHOWN_BYTES = 8 * 2**20  # in one answer


class Instructions:
    def __init__(self, config: LiveConfig, store: Store, windows: WriteWindows) -> None:
        self._config, self._store, self._windows = config, store, windows

    async def passed_over(self, path: str) -> list[Json]:
        """What is unaccepted at a path, which is a workspace, or a file or skill in one, with the text of each file."""
        return await anyio.to_thread.run_sync(self._shown, await self._find(path))

    async def accept(self, path: str, version: str) -> Json:
        found = await self._find(path)
        if not found:
            raise NotFound(f"Nothing at {path} waits to be accepted. It has been accepted, or put back, or removed.")
        passed = next((passed for passed in found if passed.version == version), None)
        if passed is None:
            raise Conflict(f"{path} is no longer at version {version}. Look at it again, without the version.")
        (shown,) = await anyio.to_thread.run_sync(self._shown, [passed])
        await self._store.write(_accept, passed)
        await self._find(path)  # This keeps its text, before a task that is running can change it again.
        return shown

    async def _find(self, path: str) -> list[PassedOver]:
        await self._windows.close_abandoned()
        asked = Path(path)
        # The file itself may be a link, and it is known by its own name.
        names = {asked, *(follow(above)[0] / asked.relative_to(above) for above in (asked, *asked.parents))}
        found: dict[str, PassedOver] = {}
        for root in await self._store.read(_roots_with_anything_unaccepted, names):
            found |= (await review(self._windows, self._store, root)).passed_over
        return [passed for _, passed in sorted(found.items()) if any(_is_at(passed, name) for name in names)]

    def _shown(self, found: list[PassedOver]) -> list[Json]:
        room, items = MAX_SHOWN_BYTES, []
        for passed in found:
            files = []
            for row in passed.files:
                text, note = _text_of(row, room)
                room -= len(text)
                files.append({"path": row.path, "text": self._config.redact(text), "note": note})
            items.append({"path": passed.path, "version": passed.version, "task_id": passed.task_id, "files": files})
        return items


def _roots_with_anything_unaccepted(tx: Tx, paths: set[Path]) -> list[str]:
    folders = sorted({str(folder) for path in paths for folder in (path, *path.parents)})
    rows = [row for root in folders for row in stored.versions_of_root(tx, root)]
    rows += [row for path in paths for row in stored.versions_under(tx, str(path))]  # as of subfolders' guides
    return sorted({row.root for row in rows if row.standing == "unaccepted"})


def _is_at(passed: PassedOver, path: Path) -> bool:
    return Path(passed.path).is_relative_to(path) or path.is_relative_to(passed.path)


def _text_of(row: VersionRow, room: int) -> tuple[str, str | None]:
    """The text of that very version, or else why it is not shown."""
    if row.digest == REMOVED:
        return "", "removed"
    if is_bundle(row.digest):
        return "", "changed; these files can run with the skill's scripts, and are not shown"
    data = None
    with suppress(OSError):
        data = contents(Path(row.path))
    if data is None or digest_of(data) != row.digest:
        raise Conflict(f"{row.path} cannot be read as it was a moment ago. Try again once no task is changing it.")
    if b"\0" in data:
        return "", "binary, so not shown"
    return (data.decode(errors="backslashreplace"), None) if len(data) <= room else ("", "too much to show")


def _accept(tx: Tx, passed: PassedOver) -> None:
    for row in passed.files:
        trust(tx, row)
        if row.source:  # So that the next clone need not ask again.
            depth = len(Path(row.path).relative_to(row.root).parts)
            grant(tx, VersionRow(row.source, row.digest, "granted", str(Path(row.source).parents[depth - 1])))
