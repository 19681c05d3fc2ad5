"""Whether bubblewrap works here, and with which options. That depends on its release, the kernel and any container."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from treadle_servers.paths import read_small
from treadle_servers.processes import minimal_env

APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")


@cache
def problem() -> str | None:
    """Why the sandbox cannot be used here, with the remedy."""
    otherwise = "Or turn the sandbox off by name, with enabled = false under [sandbox]."
    if not shutil.which("bwrap"):
        return f"bubblewrap (bwrap) is not on PATH. Install it (apt or dnf install bubblewrap). {otherwise}"
    if cause := _failure_with():
        return f"bubblewrap cannot run here ({cause}). {_remedy()} {otherwise}"
    return None


def _remedy() -> str:
    if read_small(APPARMOR_SWITCH, 10).strip() != b"1":
        return (
            "Allow it user namespaces: in a container, that takes the seccomp and /proc settings in docs/container.md."
        )
    profile = f"abi <abi/4.0>, profile bwrap {os.path.realpath(program())} flags=(unconfined) {{ userns, }}"
    return (
        "AppArmor denies it user namespaces, as Ubuntu does from 24.04. To allow them, run "
        f"`echo '{profile}' | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap`, "
        "and restart Treadle."
    )


def supports(*options: str) -> bool:
    return _failure_with(*options) is None


def size_limit(size_bytes: int) -> list[str]:
    """The words before --tmpfs that limit it, in a release that has them."""
    return ["--size", str(size_bytes)] if supports("--size", "4096", "--tmpfs", "/dev/shm") else []


@cache
def program() -> str:
    return shutil.which("bwrap") or "bwrap"


@cache
def _failure_with(*options: str) -> str | None:
    tree = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    argv = [program(), *ISOLATION, *tree, *options, "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(argv, env=minimal_env(), stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = " ".join(done.stderr.decode(errors="replace").split())
    return (said or f"exit code {done.returncode}") if done.returncode else None
