"""A change to an instruction file that a gate rule names is loaded, if it is made by the tool that the rule is for.

Commands are covered by their window's `exempt` paths. This is for other tools, call by call, since a rule for one tool
must not open the file to another.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio.to_thread

from treadle.core.values import Call
from treadle.runtime.acceptance.judging import grant
from treadle.runtime.acceptance.review import Review
from treadle.runtime.acceptance.scanning import contents, digest_of, name_of
from treadle.store.engine.database import Store, Tx
from treadle.store.instructions import VersionRow
from treadle_servers.instruction_files import GUIDES
from treadle_servers.paths import follow, under

FS_WRITERS = ("fs__write", "fs__edit")


@asynccontextmanager
async def granting(
    store: Store, workspace: str, named: Collection[str], call: Call, review: Callable[[], Awaitable[Review]]
) -> AsyncIterator[None]:
    """Around a call. `named` are the paths that the rules for its tool name, relative to the workspace."""
    root = follow(Path(workspace))[0]
    paths = [root / name for name in named]
    before = await review()
    if call.name in FS_WRITERS:  # What these will write is known, so no other writer can slip in.
        if foreseen := await anyio.to_thread.run_sync(_foreseen, root, paths, call, before):
            await store.write(_grant, foreseen)
        yield
        return
    yield
    were_unaccepted = {row.path for row in _unaccepted(before)}
    changed = [
        row for row in _unaccepted(await review()) if row.path not in were_unaccepted and under(Path(row.path), paths)
    ]
    if changed:
        await store.write(_grant, changed)


def _unaccepted(review: Review) -> list[VersionRow]:
    return [row for passed in review.passed_over.values() for row in passed.files]


def _foreseen(root: Path, named: list[Path], call: Call, before: Review) -> list[VersionRow]:
    """The version that the call will make, under each name by which it is loaded."""
    asked = root / str(call.arguments.get("path"))
    real = follow(asked)[0]
    names = [path for path in (asked, *(root / name for name in GUIDES), real) if follow(path)[0] == real]
    if not any(under(path, named) for path in names) or (data := _written(real, names, call, before)) is None:
        return []
    plain = {name_of(path) for path in names if ".." not in path.parts}
    return [VersionRow(name, digest_of(data), "granted", name_of(root)) for name in sorted(plain)]


def _written(real: Path, names: list[Path], call: Call, before: Review) -> bytes | None:
    """None for an edit of a version that is unaccepted, since the rest of that has passed no gate."""

    def text(argument: str) -> bytes:
        return str(call.arguments.get(argument)).encode(errors="replace").replace(b"\r\n", b"\n")

    if call.name == "fs__write":
        return text("content")
    with suppress(OSError):
        data = contents(real)
        if any((path, digest_of(data)) in before.loadable for path in names):
            return data.replace(b"\r\n", b"\n").replace(text("old"), text("new"))
    return None


def _grant(tx: Tx, rows: list[VersionRow]) -> None:
    for row in rows:
        grant(tx, row)
