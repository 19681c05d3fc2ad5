"""Noticing that a command has lost a mount that kept it from a file.

When someone outside replaces a file, as `git config` and most editors do, the kernel drops every mount on it. The
command could then read and write the new one. So it is stopped, and what it may have added to git's config is undone.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from treadle_servers.git.config import Settings, parse, render
from treadle_servers.git.disarming import is_harmless_setting
from treadle_servers.paths import read_small
from treadle_servers.safe_writes import create, set_aside

MAX_CONFIG_BYTES = 1_000_000  # as much as is read
_TURNED_OFF = (
    "# Treadle turned off the settings below, because a task's command could have written them. Turn on any that are\n"
    "# yours. The file as it was is beside this one, as {name}.refused-*\n"
)


class MountWatch:
    """Make one before the mounts are made, and `close` it once the command has ended."""

    def __init__(self, paths: Iterable[Path], configs: Iterable[Path]) -> None:
        """`configs` are those of the paths that git reads as config."""
        self._held: dict[Path, int] = {}  # Kept open, or a new file could be given the same inode.
        for path in paths:
            with suppress(OSError):
                self._held[path] = self._held.get(path) or os.open(path, os.O_PATH | os.O_NOFOLLOW)
        self._configs = {path: read_small(path) for path in configs}

    def replaced(self) -> list[Path]:
        return [path for path, descriptor in self._held.items() if not _is_still(path, descriptor)]

    def changed_configs(self) -> dict[Path, bytes]:
        now = {path: read_small(path) for path in self.replaced() if path in self._configs}
        return {path: contents for path, contents in now.items() if contents != self._configs[path]}

    def keep(self, contents: Mapping[Path, bytes]) -> None:
        """Count these as what was there before the command."""
        self._configs.update(contents)

    def undo(self) -> list[Path]:
        """The config files that were set aside. Who added a setting cannot be told, so only harmless ones stay."""
        return [path for path in self.replaced() if path in self._configs and _disarm(path, self._configs[path])]

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])


def _is_still(path: Path, descriptor: int) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.lstat(), os.fstat(descriptor))
    return False


def _disarm(config: Path, earlier: bytes) -> bool:
    if not os.path.lexists(config):
        return False
    before = parse(earlier) or ()
    now = _settings_in(config)
    kept: Settings = before if now is None else tuple(one for one in now if one in before or is_harmless_setting(*one))
    if kept == now:
        return False
    mode = config.lstat().st_mode & 0o644  # It may hold a token.
    set_aside(config)
    create(config, render(kept) + _as_comments(now or (), kept, config), mode)
    return True


def _settings_in(config: Path) -> Settings | None:
    """None unless it is a plain file that can be read whole."""
    return None if config.is_symlink() or config.lstat().st_size > MAX_CONFIG_BYTES else parse(read_small(config))


def _as_comments(settings: Settings, kept: Settings, config: Path) -> str:
    """So that a person who misses a setting finds it, and the reason, where they left it."""
    lines = render(one for one in settings if one not in kept).split("\n")[:-1]
    return _TURNED_OFF.format(name=config.name) + "".join(f"# {line}\n" for line in lines)
