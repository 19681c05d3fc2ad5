"""Reading a guide, an import or a skill's file: only within the project, never hidden, and only as it was reviewed."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from treadle.config.files import decode_text, read_bytes
from treadle.errors import TreadleError
from treadle.runtime.acceptance.review import Review
from treadle.runtime.acceptance.scanning import digest_of, name_of
from treadle_servers.instruction_files import PROSE, is_guide, is_linked, leads_to_a_dotfile
from treadle_servers.paths import follow, under
from treadle_servers.reach import Reach
from treadle_servers.settings import Confinement


@dataclass(frozen=True)
class Reader:
    confinement: Confinement
    config: Path
    review: Review

    @cached_property
    def reach(self) -> Reach:
        """Worked out only if there is something to read, since it follows many paths."""
        return Reach.of(self.confinement)

    @cached_property
    def workspace(self) -> Path:
        return follow(Path(self.confinement.workspace).absolute())[0]

    @property
    def top(self) -> Path:
        """Of the repository, if the workspace is a part of one."""
        return (*self.review.folders.above, self.workspace)[0]

    def name(self, path: Path) -> str:
        """For the system prompt, which holds no absolute path."""
        return name_of(Path(os.path.relpath(path, self.workspace)))

    def is_out_of_reach(self, path: Path) -> bool:
        """A link in a stranger's repository must not lift a file from elsewhere into the prompt."""
        real = follow(path)[0]
        return not under(real, [self.top]) or self.reach.hides(real)

    def is_private(self, path: Path) -> bool:
        """Above the workspace a task can read nothing, so a guide may bring it only prose from there: no key.pem."""
        real = follow(path)[0]
        return not (under(real, self.reach.readable) or real.suffix in PROSE or is_guide(real))

    def read(self, path: Path, skill: Path | None = None) -> str:
        """Raises TreadleError for a file that must not be loaded, or cannot be. `skill` is the one that it is in."""
        shared = self.config / "skills"
        is_operators = skill is not None and under(skill, [shared])
        if not is_operators:
            self._refuse_bad_link(path, is_of_skill=skill is not None)
        data = read_bytes(path)
        is_beyond_tasks = skill is not None and is_operators and not is_linked(skill, shared)
        if not is_beyond_tasks and (path, digest_of(data)) not in self.review.loadable:
            raise TreadleError(f"{name_of(path)} is left out: it has only just changed, or is no part of its skill.")
        return decode_text(data, path).replace("\r\n", "\n").replace("\r", "\n")

    def _refuse_bad_link(self, path: Path, is_of_skill: bool) -> None:
        if self.is_out_of_reach(path):
            raise TreadleError(f"{name_of(path)} links to a file outside the workspace, so it is left out. Copy it in.")
        if leads_to_a_dotfile(path, self.top) or (self.is_private(path) and not is_of_skill):
            raise TreadleError(f"{name_of(path)} links to a hidden file, so it is left out. Copy the text in.")
