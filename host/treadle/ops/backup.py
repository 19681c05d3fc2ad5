"""A copy of the state folder that is consistent, though the daemon goes on writing."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from treadle.errors import Conflict, TreadleError, Unavailable
from treadle.store.engine import migrations
from treadle.store.engine.database import Tx
from treadle.store.engine.sqlite import FILE, SERIAL
from treadle.store.journal import questions
from treadle.store.queue import task_queue

# The last holds copies of what is in the database.
LEFT_OUT = shutil.ignore_patterns(f"{FILE}*", "*.lock", "*.sock", "owners", "attachments")


def back_up(state: Path, destination: Path, keep_queue: bool = False) -> int:
    """`destination` becomes a state folder, whole or not at all. Returns how many tasks it holds."""
    destination = destination.resolve()
    if destination.is_relative_to(state.resolve()):
        raise TreadleError(f"{destination} is inside the state folder. Name a folder elsewhere.")
    try:
        if destination.exists() and (destination.is_file() or any(destination.iterdir())):
            raise Conflict(f"{destination} already exists. Name a new folder, so that no earlier backup is lost.")
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{destination.name}.", destination.parent) as scratch:
            copy = Path(scratch, "state")
            copy.mkdir(mode=0o700)
            # The database first: a file is on disk before any journal mentions it.
            tasks = _copy_database(state / FILE, copy / FILE, keep_queue)
            _copy_files(state, copy)
            copy.rename(destination)
        _sync(destination.parent)
    except (OSError, sqlite3.Error) as error:
        raise Unavailable(f"Cannot back up to {destination}: {error}. Check permissions and free space.") from None
    return tasks


def _copy_database(source: Path, target: Path, keep_queue: bool) -> int:
    target.touch(0o600)
    with (
        closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True, timeout=30)) as live,
        closing(sqlite3.connect(target)) as copy,
    ):
        live.backup(copy)  # In one step, which reads one snapshot and holds up no writer.
        copy.row_factory = sqlite3.Row
        if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise Unavailable(f"{source} is damaged ({' '.join(verdict.split())}). Keep your earlier backups.")
        with copy:
            if not keep_queue:
                migrations.migrate(copy, migrations.outstanding(copy, str(source)), SERIAL)
                _park(Tx(copy, lambda task: ()))
            return int(copy.execute("SELECT COUNT(*) FROM tasks").fetchone()[0])


def _park(tx: Tx) -> None:
    """The original goes on with these tasks, so a restored copy that did the same would repeat their writes."""
    tx.run("UPDATE tasks SET owner = 'backup' WHERE status = 'running'")
    tx.run("UPDATE tasks SET pinned = 'backup' WHERE status IN ('queued', 'running')")
    task_queue.release(tx, "backup", "crash")
    questions.keep_open(tx)


def _copy_files(source: Path, target: Path) -> None:
    names = [path.name for path in source.iterdir()]
    for name in set(names) - LEFT_OUT(source, names):
        with suppress(FileNotFoundError):  # Pruned meanwhile.
            if (source / name).is_dir():
                (target / name).mkdir(mode=0o700)
                _copy_files(source / name, target / name)
            elif (source / name).is_file():
                _sync(Path(shutil.copy2(source / name, target / name)))
    _sync(target)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
