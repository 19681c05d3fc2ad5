"""The folders that a task's commands share and that end with its sandbox: /tmp, home and their like.

Other mounts land inside them, as the workspace does when it is under home. If a command could swap a folder on the way
for a link, the next command's mounts would go astray. So each such folder is made a mount point too, which cannot be
renamed, and new ones are made only while nothing runs.
"""

import hashlib
import os
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from treadle_servers.paths import under
from treadle_servers.sandbox.layout import Kind, Mount
from treadle_servers.sandbox.namespaces import SCRATCH_ROOT, Holder


@dataclass(frozen=True)
class Arranged:
    mounts: list[Mount]  # with no SCRATCH among them
    places: frozenset[Mount]  # those in or of the shared folders
    left_out: list[Path]


class SharedFolders:
    def __init__(self, holder: Holder) -> None:
        self._holder = holder
        self._folders: set[Path] = set()  # as the holder sees them, like the next
        self._ours: set[Path] = set()  # what is in them for the sake of a mount

    def arrange(self, mounts: Iterable[Mount], running: Collection[frozenset[Mount]]) -> Arranged:
        """One command's mounts, given the `places` of the commands that are running. It blocks."""
        wanted = {mount.path: mount for mount in mounts}
        places = _places(wanted)
        if not running:
            for mount in sorted(places, key=lambda mount: mount.path):
                self._prepare(mount, places[mount], _location(mount.path.parent, wanted))
        held = frozenset(places).intersection(*running)
        left_out = [mount.path for mount in places.keys() - held]
        every = (places.get(mount, mount) for mount in {*wanted.values(), *held} if not _is_made_here(mount, places))
        shown = [mount for mount in every if not under(mount.path, left_out)]
        return Arranged(shown, held, sorted(wanted.keys() & left_out))

    def has_files(self) -> bool:
        for folder in self._folders:
            with suppress(OSError), os.scandir(self._holder.path(folder)) as entries:
                if any(folder / entry.name not in self._ours for entry in entries):
                    return True
        return False

    def _prepare(self, wanted: Mount, mounted: Mount, parent: Path | None) -> None:
        """Parents come first and nothing runs, so no path here leads through a link."""
        if parent:
            self._ours.add(parent / wanted.path.name)
            _make_way(self._holder.path(parent / wanted.path.name), wanted)
        if wanted.kind == Kind.SCRATCH:
            assert mounted.source
            self._folders.add(Path(mounted.source))
            folder = self._holder.path(Path(mounted.source))
            folder.mkdir(exist_ok=True)
            folder.chmod(folder.stat().st_mode | 0o700)


def _places(wanted: dict[Path, Mount]) -> dict[Mount, Mount]:
    """The shared folders, what is mounted in them, and the folders between; each with the mount that makes it."""
    places = {}
    for path, mount in wanted.items():
        if mount.kind == Kind.SCRATCH:
            places[mount] = Mount(path, Kind.WRITE, str(_location(path, wanted)))
        elif _location(path.parent, wanted):
            places[mount] = mount
        for parent in path.parents:
            if parent in wanted or not (location := _location(parent, wanted)):
                break
            places[Mount(parent, Kind.SCRATCH)] = Mount(parent, Kind.WRITE, str(location))
    return places


def _is_made_here(mount: Mount, places: dict[Mount, Mount]) -> bool:
    """bubblewrap would fail on a link that an earlier command's has left."""
    return mount.kind == Kind.LINK and mount in places


def _location(path: Path, wanted: dict[Path, Mount]) -> Path | None:
    """Where the holder sees a path that a command sees in a shared folder. None for any other."""
    nearest = next((wanted[place] for place in (path, *path.parents) if place in wanted), None)
    if nearest is None or nearest.kind != Kind.SCRATCH:
        return None
    name = hashlib.sha256(os.fsencode(nearest.path)).hexdigest()[:16]
    return SCRATCH_ROOT / name / path.relative_to(nearest.path)


def _make_way(path: Path, wanted: Mount) -> None:
    """Move aside whatever a command has put where a mount must go."""
    if os.path.lexists(path) and not _suits(path, wanted):
        path.rename(path.with_name(f"moved-{secrets.token_hex(4)}"))
    if wanted.kind == Kind.LINK and not os.path.lexists(path):
        path.symlink_to(wanted.source or wanted.path)


def _suits(path: Path, wanted: Mount) -> bool:
    if path.is_symlink():
        return wanted.kind == Kind.LINK and os.readlink(path) == wanted.source  # noqa: PTH115 - the text as written
    if wanted.kind == Kind.SCRATCH or Path(wanted.source or wanted.path).is_dir():
        return wanted.kind != Kind.LINK and path.is_dir()
    return wanted.kind != Kind.LINK and path.is_file()
