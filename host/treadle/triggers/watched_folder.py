"""Which files of a folder a file trigger counts, and how they stand now."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from treadle.errors import TreadleError
from treadle.places import Places
from treadle_servers.placeholders import is_placeholder

MAX_FILES = 20_000
NEVER = (".git", "__pycache__/", "node_modules/", ".treadle-*.tmp")
UNFINISHED = ("*~", "*.sw[a-p]", "*.tmp", "*.part", "*.crdownload", "~$*", "[#]*#", ".#*")


class File(NamedTuple):
    stamp: str  # changes with the contents
    changed_at: float


class WatchedFolder:
    def __init__(self, path: Path, globs: Sequence[str], places: Places) -> None:
        self.path = path
        self._wanted = GitIgnoreSpec.from_lines(globs)
        names_dots = any(part.startswith(".") for glob in globs for part in glob.split("/"))
        unfinished = [junk for junk in UNFINISHED if junk not in globs]
        self._ignored = GitIgnoreSpec.from_lines([*NEVER, *unfinished, *([] if names_dots else [".*"])])
        self._our_folders = {str(folder.resolve()) for folder in (places.state, places.data)}

    def scan(self) -> dict[str, File]:
        """The files that count, by their paths within the folder."""
        files = {}
        for folder, folders, names in os.walk(self.path):
            prefix = f"{os.path.relpath(folder, self.path)}/".removeprefix("./")
            folders[:] = [
                name for name in folders if self._enters(prefix + name) and f"{folder}/{name}" not in self._our_folders
            ]
            for name in names:
                if self._counts(prefix + name) and (file := _regular_file(Path(folder, name))):
                    files[prefix + name] = file
            if len(files) > MAX_FILES:
                raise TreadleError(f"Over {MAX_FILES:,} files in {self.path} match. Narrow the path or the glob.")
        self.identity()  # A folder that has gone must not be taken for an empty one.
        return files

    def may_matter(self, changed: str) -> bool:
        """Whether a change that inotify reports at this path is worth a scan."""
        relative = os.path.relpath(changed, self.path)
        return relative == "." or self._counts(relative) or (self._enters(relative) and not Path(changed).is_file())

    def identity(self) -> tuple[int, int]:
        """Changes if the folder is replaced. Raises TreadleError if it cannot be read."""
        try:
            with os.scandir(self.path):
                about = self.path.stat()
        except OSError as error:
            raise TreadleError(f"Cannot watch {self.path}: {error.strerror}. It must be a readable folder.") from None
        return about.st_dev, about.st_ino

    def _counts(self, relative: str) -> bool:
        return self._wanted.match_file(relative) and not self._ignored.match_file(relative)

    def _enters(self, relative: str) -> bool:
        return not self._ignored.match_file(f"{relative}/")


def _regular_file(path: Path) -> File | None:
    """None for anything else, for a sandbox's placeholder, and for a file that has just gone."""
    with suppress(OSError):
        about = path.lstat()
        if stat.S_ISREG(about.st_mode) and not (about.st_size < 100 and is_placeholder(path)):
            return File(f"{about.st_size} {about.st_mtime_ns}", about.st_ctime)
    return None
