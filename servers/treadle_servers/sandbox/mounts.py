"""The file tree that a sandboxed command sees."""

import os
from collections.abc import Iterable
from pathlib import Path

from treadle_servers.paths import follow, under
from treadle_servers.protection import InstructionPaths, Protected
from treadle_servers.reach import Reach
from treadle_servers.sandbox.layout import Kind, Mount
from treadle_servers.virtualenv import Needs

PROGRAMS = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store"]
SYSTEM = [*PROGRAMS, "/etc/resolv.conf", "/sys/devices/system/cpu", "/sys/fs/cgroup"]
# A daemon that runs as root owns these, and needs no capability to read them.
SYSTEM_SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private", "credstore")
ROOT = Path("/")


def planned(
    reach: Reach, protected: Protected, venv: Needs, stores: Iterable[Path], instructions: InstructionPaths
) -> list[Mount]:
    """`stores` are git's borrowed objects. They and the `instructions` are read-only."""
    plan = _Plan(reach.aliases | venv.links)
    plan.show_system(reach)
    plan.add_scratch_folders(reach)
    plan.show_granted_folders(reach, venv)
    plan.show_object_stores(reach, stores)
    plan.mask_secrets(reach)
    plan.make_read_only([*protected.git, *instructions.paths], protected.links)
    plan.allow_exceptions(instructions.exceptions, [*protected.git, *reach.hidden])
    return plan.mounts()


class _Plan:
    """What is mounted where. The mount nearest above a path decides what a command may do with it."""

    def __init__(self, links: dict[Path, str]) -> None:
        self._mounts: dict[Path, Kind] = {}
        self._links = links

    def show_system(self, reach: Reach) -> None:
        for name in SYSTEM:
            real, passed = follow(Path(name))
            if real.exists() and not under(real, [*self._mounts, *reach.writable]):
                self._mounts[real] = Kind.READ
            self._links |= passed

    def add_scratch_folders(self, reach: Reach) -> None:
        for name in ("/tmp", "/var/tmp", "/run", os.environ.get("HOME", "/")):
            real, passed = follow(ROOT / name)
            if real == ROOT or real in self._mounts or under(real, reach.readable):
                continue
            if real.is_dir() or self._kind_at(real) != Kind.READ:  # No mount point can be made in a read-only folder.
                self._mounts[real] = Kind.SCRATCH
            self._links |= passed

    def show_granted_folders(self, reach: Reach, venv: Needs) -> None:
        for path in (*venv.paths, *reach.readable):
            if path.exists() and (path in reach.readable or self._kind_at(path) in (None, Kind.SCRATCH)):
                self._mounts[path] = Kind.WRITE if under(path, reach.writable) else Kind.READ
        self._mounts |= dict.fromkeys(reach.skills, Kind.READ)
        self._mounts |= dict.fromkeys(filter(Path.is_dir, reach.attachments), Kind.READ)

    def show_object_stores(self, reach: Reach, stores: Iterable[Path]) -> None:
        for real, passed in map(follow, stores):
            is_store = (real / "pack").is_dir() and (real / "info").is_dir()
            if is_store and not reach.hides(real) and self._kind_at(real) in (None, Kind.SCRATCH):
                self._mounts[real] = Kind.READ
                self._links |= passed

    def mask_secrets(self, reach: Reach) -> None:
        for path in sorted((*reach.hidden, *(Path("/etc", name) for name in SYSTEM_SECRETS))):
            if _is_real(path) and self._kind_at(path) in (Kind.READ, Kind.WRITE):
                self._pin_parents(path)
                self._mounts[path] = Kind.READ if path in reach.skills else Kind.MASK

    def make_read_only(self, paths: Iterable[Path], links: Iterable[Path]) -> None:
        for wanted in sorted(paths):
            # A file where a parent folder should be could be swapped for one.
            path = next(filter(os.path.lexists, (wanted, *wanted.parents)))
            if (path == wanted or not path.is_dir()) and _is_real(path) and self._kind_at(path) == Kind.WRITE:
                self._pin_parents(path)
                self._mounts[path] = Kind.READ
        for link in links:
            if _is_real(link.parent):
                self._pin_parents(link)

    def allow_exceptions(self, exceptions: Iterable[Path], never: list[Path]) -> None:
        for path in exceptions:
            overlaps = any(under(other, [path]) or under(path, [other]) for other in never)
            if _is_real(path) and self._kind_at(path) == Kind.READ and not overlaps:
                self._mounts[path] = Kind.WRITE

    def mounts(self) -> list[Mount]:
        mounts = [Mount(path, kind) for path, kind in self._mounts.items()]
        for link, text in self._links.items():
            if self._kind_at(link) in (None, Kind.SCRATCH) and not under(link, [Path("/proc"), Path("/dev")]):
                mounts.append(Mount(link, Kind.LINK, text))
        return mounts

    def _pin_parents(self, path: Path) -> None:
        """A mount point cannot be renamed, so the path cannot be moved away and made anew."""
        for parent in path.parents:
            if self._kind_at(parent) == Kind.WRITE:
                self._mounts[parent] = Kind.WRITE

    def _kind_at(self, path: Path) -> Kind | None:
        return next((self._mounts[place] for place in (path, *path.parents) if place in self._mounts), None)


def _is_real(path: Path) -> bool:
    return os.path.lexists(path) and not follow(path)[1]
