"""From the path that a model gave to a real one that it may use, or a refusal."""

import os
from pathlib import Path

from treadle_servers.git import repositories
from treadle_servers.paths import follow, under
from treadle_servers.protection import instructs, survey
from treadle_servers.reach import Reach
from treadle_servers.results import ToolError
from treadle_servers.settings import Confinement

MAX_PATH_CHARACTERS = 4096
LEAST_PAGE_BYTES = 400
NOTE_BYTES = 200  # Kept free on a page, for the note on how to go on.


class Workspace:
    """Made anew for each call, since links change."""

    def __init__(self, confinement: Confinement) -> None:
        self._reach = Reach.of(confinement)
        self.root = self._reach.workspace
        self.room = max(confinement.page_bytes, LEAST_PAGE_BYTES) - NOTE_BYTES

    def to_read(self, path: str) -> Path:
        if "\0" in path or len(path) > MAX_PATH_CHARACTERS:
            raise ToolError(f"A path may have {MAX_PATH_CHARACTERS} characters and no NUL.")
        if path.partition("/")[0] == "~":
            raise ToolError(f"~ is not expanded. Use a path inside {self.root}.")
        real = follow(self.root / path)[0]
        if not under(real, self._reach.readable):
            raise ToolError(f"{path} leads outside the workspace. Use a path inside {self.root}.")
        if not self.shows(real):
            raise ToolError(f"{path} is private to the operator, and out of reach.")
        return real

    def to_write(self, path: str) -> Path:
        real = self.to_read(path)
        if not self._reach.may_change(real):
            raise ToolError(f"{path} is in a read-only folder. Write inside {self.root}.")
        nearby = {folder / ".git" for folder in (*real.parents, *self._reach.writable)}
        protected = survey(self._reach, filter(os.path.lexists, nearby))
        if under(real, protected.git) or self._in_git_folder(real):
            raise ToolError(f"{path} is protected: git's own files, hooks and config cannot be written.")
        if instructs(self._reach, real):
            raise ToolError(f"{path} is protected: it instructs later tasks. Only the operator can allow a change.")
        return real

    def shows(self, real: Path) -> bool:
        # /proc holds other processes' environments.
        return under(real, self._reach.readable) and not self._reach.hides(real) and real.parts[1:2] != ("proc",)

    def name(self, real: Path) -> str:
        name = str(real.relative_to(self.root) if under(real, [self.root]) else real)
        return name if name.isprintable() else ascii(name)

    def _in_git_folder(self, real: Path) -> bool:
        """Also in one that this write would complete: git takes any folder with the right names in it."""
        for path in (real, *real.parents):
            if not under(path.parent, self._reach.writable):
                break
            present = [name for name in repositories.GIT_FOLDER_NAMES if os.path.lexists(path.parent / name)]
            if path.name.lower() == ".git" or repositories.is_git_folder([*present, path.name]):
                return True
        return False
