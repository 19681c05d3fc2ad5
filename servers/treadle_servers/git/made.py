"""Which repositories a task's own commands made. It may go on changing their config, which is checked afterwards."""

import json
import os
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from treadle_servers.records import digest, records_folder

# Overlapping commands share one view, so other tasks treat them the same way while their maker is at work.
AT_WORK_SECONDS = 900
KEEP_SECONDS = 30 * 86_400


class MadeRepositories:
    def __init__(self, workspace: Path, owner: str | None) -> None:
        self._folder = records_folder() / "made"
        self._prefix, self._has_owner = digest(workspace), owner is not None
        self._own = self._folder / f"{self._prefix}-{digest(owner)}"

    def recall(self) -> set[Path]:
        if self._has_owner:
            with suppress(FileNotFoundError):
                os.utime(self._own)
        lists = self._folder.glob(f"{self._prefix}-*")
        return {repository for path in lists if _age(path) < AT_WORK_SECONDS for repository in _read(path)}

    def add(self, repositories: Collection[Path]) -> None:
        if not repositories or (known := _read(self._own)).issuperset(repositories):
            return
        self._folder.mkdir(exist_ok=True)
        draft = self._folder / secrets.token_hex(8)
        draft.write_text(json.dumps([str(path) for path in known.union(repositories) if os.path.lexists(path)]))
        draft.replace(self._own)
        for path in self._folder.iterdir():
            if _age(path) > KEEP_SECONDS:
                path.unlink(missing_ok=True)


def _read(path: Path) -> set[Path]:
    with suppress(OSError, ValueError):
        return set(map(Path, json.loads(path.read_bytes())))
    return set()


def _age(path: Path) -> float:
    with suppress(OSError):
        return time.time() - path.stat().st_mtime
    return 0
