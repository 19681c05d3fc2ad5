"""A command's layout and limits as arguments for bubblewrap."""

import os
from collections.abc import Iterable
from pathlib import Path

from treadle_servers.sandbox.availability import size_limit, supports
from treadle_servers.sandbox.launch import KILL_FIRST_FOR_MEMORY
from treadle_servers.sandbox.layout import FILES, Kind, Layout, Mount
from treadle_servers.settings import Confinement

ROOT = Path("/")
SHARED_MEMORY = Mount(Path("/dev/shm"), Kind.SCRATCH)
FILES_BYTES = 16 << 20
# In a namespace of its own, a command could get away from the mounts that pin protected files.
_NO_NESTING = ("--unshare-user", "--disable-userns")
# Set inside, where processes are counted for this command alone. The limit is on data, not address space, of which
# node and the JVM reserve far more than they use. dash spells the process limit -p.
_LIMITS = f"""{KILL_FIRST_FOR_MEMORY}
{{ ulimit -c 0; ulimit -d "$1"; ulimit -u "$2" || ulimit -p "$2"; }} 2> /dev/null
shift 2; exec "$@"
"""


def options(confinement: Confinement, layout: Layout) -> list[str]:
    """All but the namespaces. Variables are set this way so that none of them acts on a program outside."""
    words = list(_NO_NESTING) if supports(*_NO_NESTING) else []
    words += _mount_words(layout.mounts, scratch_bytes(confinement))
    for name, value in layout.env.items():
        words += ["--setenv", name, value]
    return [*words, "--chdir", str(layout.workspace)]


def limited(confinement: Confinement) -> list[str]:
    """The words before a program inside, which set its limits."""
    return ["/bin/sh", "-c", _LIMITS, "sandbox", str(_memory_bytes(confinement) >> 10), str(confinement.processes)]


def scratch_bytes(confinement: Confinement) -> int:
    return confinement.scratch_mb << 20 or _memory_bytes(confinement) // 2


def _memory_bytes(confinement: Confinement) -> int:
    machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return confinement.memory_mb << 20 or max(machine_bytes // 2, 2 << 30)


def _mount_words(mounts: Iterable[Mount], scratch_bytes: int) -> list[str]:
    """Parents come first, so that the most specific mount is on top."""
    ordered = sorted(mounts, key=lambda mount: mount.path)
    root = ordered.pop(0) if ordered[0].path == ROOT else None
    argv = _words(root, scratch_bytes) if root else []
    argv += ["--proc", "/proc", "--dev", "/dev", *size_limit(FILES_BYTES), "--tmpfs", str(FILES)]
    for mount in ordered:
        argv += _words(mount, scratch_bytes)
    # The folders that bubblewrap made to hold mounts become read-only, once all are in place.
    masks = [mount.path for mount in ordered if mount.kind == Kind.MASK and mount.path.is_dir()]
    for path in ("/dev", *([] if root else [ROOT]), *masks):
        argv += ["--remount-ro", str(path)]
    return argv


def _words(mount: Mount, scratch_bytes: int) -> list[str]:
    path = str(mount.path)
    match mount.kind:
        case Kind.SCRATCH:
            return [*size_limit(scratch_bytes), "--tmpfs", path]
        case Kind.MASK:
            return ["--tmpfs", path] if mount.path.is_dir() else ["--ro-bind", "/dev/null", path]
        case Kind.READ:
            return ["--ro-bind", mount.source or path, path]
        case Kind.WRITE:
            return ["--bind", mount.source or path, path]
        case Kind.LINK:
            return ["--symlink", mount.source or path, path]
