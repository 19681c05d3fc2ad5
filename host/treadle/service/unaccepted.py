"""Which workspaces have instructions that wait for a person, found cheaply enough for every status."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread

from treadle.core import clock
from treadle.errors import TreadleError
from treadle.runtime.acceptance.review import review
from treadle.runtime.acceptance.scanning import name_of
from treadle.runtime.acceptance.windows import WriteWindows
from treadle.store import instructions as stored
from treadle.store.engine.database import Store, Tx
from treadle.store.instructions import VersionRow
from treadle.store.journal import troubled

REVIEW_SECONDS = 60  # for a change that leaves these files alone, as when a guide stops importing one

Fingerprint = frozenset[tuple[VersionRow, int | None]]  # each version, with when its path last changed


@dataclass(frozen=True, slots=True)
class Waiting:
    root: str
    paths: tuple[str, ...]  # of the guides and skills that tasks pass over there
    fault: str | None = None  # why there is no telling


@dataclass(frozen=True, slots=True)
class _Reviewed:
    fingerprint: Fingerprint
    at: float
    found: Waiting


class Unaccepted:
    """The store also has versions that have since been replaced, so only a review can tell. Its answer is kept."""

    def __init__(self, store: Store, windows: WriteWindows, clones: Path) -> None:
        self._store, self._windows, self._clones = store, windows, name_of(clones.resolve())
        self._reviewed: dict[str, _Reviewed] = {}

    async def waiting(self) -> list[Waiting]:
        rows = await self._store.read(_in_doubt, self._clones)
        roots = await anyio.to_thread.run_sync(_fingerprints, rows, abandon_on_cancel=True) if rows else {}
        self._reviewed = {root: await self._review(root, fingerprint) for root, fingerprint in sorted(roots.items())}
        return [each.found for each in self._reviewed.values() if each.found.paths or each.found.fault]

    async def _review(self, root: str, fingerprint: Fingerprint) -> _Reviewed:
        last, now = self._reviewed.get(root), clock.monotonic()
        if last and last.fingerprint == fingerprint and now - last.at < REVIEW_SECONDS:
            return last
        try:
            passed_over = (await review(self._windows, self._store, root)).passed_over.values()
        except TreadleError as error:
            return _Reviewed(fingerprint, now, Waiting(root, (), str(error)))
        # A review also covers the folders above and the config's skills, which are told of under their own roots.
        own = sorted(passed.path for passed in passed_over if any(row.root == root for row in passed.files))
        return _Reviewed(fingerprint, now, Waiting(root, tuple(own)))


def _in_doubt(tx: Tx, clones: str) -> list[VersionRow]:
    """What a task wrote in its own clone instructs no other. What the latest clone brought, the next may bring too."""
    rows = stored.unaccepted(tx)
    brought = [row for row in rows if row.source]
    latest = troubled.latest_clones(tx, {_task_of(row, clones) for row in brought})
    return [
        *(row for row in rows if not row.root.startswith(f"{clones}/")),
        *(row for row in brought if _task_of(row, clones) in latest and not _is_accepted_at_source(tx, row)),
    ]


def _task_of(row: VersionRow, clones: str) -> str:
    return row.root.removeprefix(f"{clones}/").partition("/")[0]


def _is_accepted_at_source(tx: Tx, row: VersionRow) -> bool:
    versions = stored.versions_at(tx, row.source or "")
    return any(each.digest == row.digest and each.standing != "unaccepted" for each in versions)


def _fingerprints(rows: list[VersionRow]) -> dict[str, Fingerprint]:
    """By root, for those that still exist."""
    by_root = defaultdict[str, list[VersionRow]](list)
    for row in rows:
        by_root[row.root].append(row)
    return {
        root: frozenset((row, _changed_at(row.path)) for row in its_rows)
        for root, its_rows in by_root.items()
        if os.path.isdir(root)  # noqa: PTH112 - it never raises
    }


def _changed_at(path: str) -> int | None:
    try:
        return Path(path).stat().st_ctime_ns
    except OSError:
        return None
