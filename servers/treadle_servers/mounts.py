"""The file tree that a sandboxed command sees, as arguments for bubblewrap."""

import os
from pathlib import Path

from treadle_servers.paths import follow, under
from treadle_servers.protection import Protected, Reach
from treadle_servers.virtualenv import Needs

SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store"]
SYSTEM += ["/etc/resolv.conf", "/sys/devices/system/cpu", "/sys/fs/cgroup"]
# A daemon that runs as root owns these, and needs no capability to read them.
SYSTEM_SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private", "credstore")

_SCRATCH, _MASK, _READ, _WRITE = "scratch", "mask", "--ro-bind", "--bind"


def arguments(reach: Reach, protected: Protected, venv: Needs, scratch_bytes: int | None) -> list[str]:
    plan, links = _plan(reach, protected, venv)
    size = ["--size", str(scratch_bytes)] if scratch_bytes else []
    argv: list[str] = []
    sealed = ["/dev"] if Path("/") in plan else ["/dev", "/"]
    devices = ["--proc", "/proc", "--dev", "/dev", *size, "--tmpfs", "/dev/shm"]
    for path, kind in sorted(plan.items()):  # Parents first, so that the most specific mount is on top.
        if path != Path("/"):
            argv, devices = argv + devices, []
        if kind == _SCRATCH:
            argv += [*size, "--tmpfs", str(path)]
        elif kind != _MASK:
            argv += [kind, str(path), str(path)]
        elif path.is_dir():
            argv += ["--tmpfs", str(path)]
            sealed.append(str(path))
        else:
            argv += [_READ, "/dev/null", str(path)]
    for link, text in links.items():
        if _kind_at(plan, link) in (None, _SCRATCH) and not under(link, [Path("/proc"), Path("/dev")]):
            argv += ["--symlink", text, str(link)]
    return argv + [word for path in sealed for word in ("--remount-ro", path)]


def _plan(reach: Reach, protected: Protected, venv: Needs) -> tuple[dict[Path, str], dict[Path, str]]:
    plan: dict[Path, str] = {}
    links = reach.aliases | venv.links
    for name in SYSTEM:
        real, passed = follow(Path(name))
        if real.exists() and not under(real, [*plan, *reach.writable]):
            plan[real] = _READ
        links |= passed
    for name in ("/tmp", "/var/tmp", "/run", os.environ.get("HOME", "/")):
        real, passed = follow(Path("/", name))
        in_system = _kind_at(plan, real) == _READ
        if real != Path("/") and real not in plan and not under(real, reach.readable):
            if real.is_dir() or not in_system:
                plan[real] = _SCRATCH
            links |= passed
    for path in (*venv.paths, *reach.readable):
        if path.exists() and (path in reach.readable or _kind_at(plan, path) in (None, _SCRATCH)):
            plan[path] = _WRITE if under(path, reach.writable) else _READ
    _protect(plan, reach, protected)
    return plan, links


def _protect(plan: dict[Path, str], reach: Reach, protected: Protected) -> None:
    for path in sorted((*reach.hidden, *(Path("/etc", name) for name in SYSTEM_SECRETS))):
        if _is_real(path) and _kind_at(plan, path) in (_READ, _WRITE):
            _pin_parents(plan, path)
            plan[path] = _MASK
    for wanted in sorted((*protected.git, *protected.instructions)):
        # A file where a parent folder should be could be swapped for one.
        path = next(path for path in (wanted, *wanted.parents) if os.path.lexists(path))
        if (path == wanted or not path.is_dir()) and _is_real(path) and _kind_at(plan, path) == _WRITE:
            _pin_parents(plan, path)
            plan[path] = _READ
    for link in protected.links:
        if _is_real(link.parent):
            _pin_parents(plan, link)
    for path in protected.exceptions:
        holds_more = any(under(other, [path]) or under(path, [other]) for other in (*protected.git, *reach.hidden))
        if _is_real(path) and _kind_at(plan, path) == _READ and not holds_more:
            plan[path] = _WRITE


def _pin_parents(plan: dict[Path, str], path: Path) -> None:
    """A mount point cannot be renamed, so the path cannot be moved away and made anew."""
    for parent in path.parents:
        if _kind_at(plan, parent) == _WRITE:
            plan[parent] = _WRITE


def _kind_at(plan: dict[Path, str], path: Path) -> str | None:
    return next((plan[place] for place in (path, *path.parents) if place in plan), None)


def _is_real(path: Path) -> bool:
    return os.path.lexists(path) and not follow(path)[1]
