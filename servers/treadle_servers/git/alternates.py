"""Object stores that a repository borrows from, as `git clone --shared` and `--reference` arrange.

The sandbox shows those of the workspace's own repository. A command can write the file that lists them, so the guard
sets aside a list that has come to name a store which the command was not given.
"""

import os
from pathlib import Path

from treadle_servers.paths import follow, read_small
from treadle_servers.reach import Reach

MAX_STORES = 50


def list_file(folder: Path) -> Path:
    return folder / "objects/info/alternates"


def borrowed(folder: Path, reach: Reach) -> list[Path]:
    """The stores that a git folder reads and that a command cannot change, with those that they read in turn."""
    stores: list[Path] = []
    pending = _listed_in(folder / "objects")
    while pending and len(stores) < MAX_STORES:
        store, links = follow(named := pending.pop())
        if named not in stores and not any(map(reach.may_change, (store, *links))):
            stores.append(named)
            pending += _listed_in(store)
    return stores


def _listed_in(store: Path) -> list[Path]:
    lines = os.fsdecode(read_small(store / "info/alternates", 100_000)).split("\n")
    return [Path(os.path.normpath(store / line)) for line in lines if line[:1] not in ("", "#") and "\0" not in line]
