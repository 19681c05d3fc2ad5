"""Git's config files: where the user's are, and reading and writing their settings."""

import os
import re
import subprocess
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from treadle_servers.processes import minimal_env

Settings = tuple[tuple[str, str], ...]

# These say where the user's own git settings are. A host passes them on to its servers.
LOCATION_VARIABLES = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
GIT_SECONDS = 30


def global_configs() -> list[Path]:
    """The files that git may read for this user in any repository. A later one overrides an earlier."""
    paths = [Path("/etc/gitconfig"), home() / ".config/git/config", user_folder() / "config", home() / ".gitconfig"]
    if chosen := os.environ.get("GIT_CONFIG_GLOBAL"):
        paths.append(Path(chosen).absolute())
    return list(dict.fromkeys(paths))


def home() -> Path:
    return Path(os.path.expanduser("~")).absolute()  # noqa: PTH111 - Path.home raises for a user who has none


def user_folder() -> Path:
    """Where git looks for `ignore` and `attributes`, unless its config names other files."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or home() / ".config").absolute() / "git"


@lru_cache(maxsize=64)
def parse(config: bytes) -> Settings | None:
    """A config file's own settings as git reads them, or None if it cannot."""
    return _listed(["--file", "-", "--no-includes"], Path("/"), config)


def with_includes(config: Path, repository: Path) -> Settings | None:
    """A trusted file's settings, with those of the files that it includes for this repository."""
    return _listed(["--file", str(config), "--includes"], repository, b"")


def _listed(options: list[str], cwd: Path, given: bytes) -> Settings | None:
    argv = ["git", "config", *options, "--null", "--list"]
    try:
        done = subprocess.run(argv, input=given, env=git_env(), cwd=cwd, capture_output=True, timeout=GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if done.returncode:
        return None
    items = (os.fsdecode(item).partition("\n") for item in done.stdout.split(b"\0") if item)
    return tuple((key, value if has_value else "true") for key, has_value, value in items)


def git_env() -> dict[str, str]:
    """For a git that we run in a workspace, where a relative entry in PATH would find the task's programs."""
    env = minimal_env()
    return env | {"PATH": ":".join(entry for entry in env["PATH"].split(":") if entry.startswith("/"))}


def render(settings: Iterable[tuple[str, str]]) -> str:
    lines, last = [], None
    for key, value in settings:
        section, *middle, name = key.split(".")
        header = f"{section} {_quoted('.'.join(middle))}" if middle else section
        lines += [f"[{header}]\n" if header != last else "", f"\t{name} = {_quoted(value)}\n"]
        last = header
    return "".join(lines)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'
