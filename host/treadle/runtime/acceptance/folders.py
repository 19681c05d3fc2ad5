"""The folders whose guides apply to a workspace: itself, those above it in its repository, and its own subfolders."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from treadle_servers.git.config import home
from treadle_servers.git.enclosing import checkout_of
from treadle_servers.instruction_files import GUIDES
from treadle_servers.paths import follow, under
from treadle_servers.reach import Reach

MAX_SEARCHED = 2000  # folders, the shallowest first
MAX_BELOW = 100
# What is in these was written by others, or by a build, and is no instruction of the project's.
FOREIGN_NAMES = {"node_modules", "vendor", "third_party", "site-packages", "build", "dist", "target", "__pycache__"}
FOREIGN_MARKS = {".git", "pyvenv.cfg"}  # in the folder
_GUIDE_NAMES = {name.partition("/")[0] for name in GUIDES}


@dataclass(frozen=True)
class Folders:
    above: tuple[Path, ...] = ()  # from the repository's top down
    below: tuple[Path, ...] = ()
    is_cut_short: bool = False  # There may be more below.


def folders_above(workspace: Path) -> tuple[Path, ...]:
    checkout = checkout_of(Reach(workspace, (workspace,), (workspace,), ()))
    return tuple(folder for folder in reversed(workspace.parents) if checkout and under(folder, [checkout.top]))


def folders_of(workspace: Path, above: tuple[Path, ...], known: Iterable[Path]) -> Folders:
    """`known` have had guides, which a task may have removed."""
    if under(follow(home())[0], [workspace]):  # Its subfolders are not one project, and hold downloads.
        return Folders(above)
    found = list(_with_guides(workspace))
    below = sorted({*found, *(folder for folder in known if _is_own(folder, workspace))} - {workspace}, key=_by_depth)
    return Folders(above, tuple(below[:MAX_BELOW]), len(below) > MAX_BELOW)


def _with_guides(workspace: Path) -> Iterator[Path]:
    pending = [str(workspace)]
    for folder in islice(pending, MAX_SEARCHED):  # It grows meanwhile.
        with suppress(OSError), os.scandir(folder) as listing:
            entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
            if folder == pending[0] or FOREIGN_MARKS.isdisjoint(entries):
                pending += [f"{folder}/{name}" for name in sorted(entries) if entries[name] and _has_own_name(name)]
                if not _GUIDE_NAMES.isdisjoint(entries):
                    yield Path(folder)


def _has_own_name(name: str) -> bool:
    return not name.startswith(".") and name not in FOREIGN_NAMES


def _is_own(folder: Path, workspace: Path) -> bool:
    steps = [step for step in (folder, *folder.parents) if workspace in step.parents]
    is_marked = any(os.path.lexists(step / mark) for step in steps for mark in FOREIGN_MARKS)
    return bool(steps) and not is_marked and all(_has_own_name(step.name) for step in steps)


def _by_depth(folder: Path) -> tuple[int, Path]:
    return len(folder.parts), folder
