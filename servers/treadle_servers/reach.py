"""Which real paths an agent may see and change. The fs server asks; the sandbox turns the answer into mounts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from treadle_servers.instruction_files import skills_in
from treadle_servers.paths import follow, under
from treadle_servers.records import records_folder
from treadle_servers.settings import Confinement

Followed = tuple[Path, dict[Path, str]]  # A real path, and the links that led to it.


@dataclass(frozen=True)
class Reach:
    """A confinement with its links resolved."""

    workspace: Path
    writable: tuple[Path, ...]
    readable: tuple[Path, ...]  # The writable ones too.
    hidden: tuple[Path, ...]
    unprotected: tuple[Path, ...] = ()
    aliases: dict[Path, str] = field(default_factory=dict)  # The links through which readable folders were named.
    hidden_links: dict[Path, str] = field(default_factory=dict)
    skills: tuple[Path, ...] = ()  # Readable, even inside a hidden folder.
    attachments: tuple[Path, ...] = ()  # The same.
    guards_instructions: bool = False

    @classmethod
    def of(cls, confinement: Confinement) -> "Reach":
        workspace, aliases = follow(Path(confinement.workspace).absolute())
        secret = [follow(Path(path).absolute()) for path in (*confinement.hidden, str(records_folder()))]
        hidden = tuple(real for real, _ in secret)
        write = [follow(workspace / Path(path).expanduser()) for path in confinement.write]
        read = [follow(workspace / Path(path).expanduser()) for path in confinement.read]
        changeable = [workspace, *(real for real, _ in write)]
        more_writable = _granted(write, (workspace, *hidden), changeable)
        more_readable = _granted(read, (workspace, *hidden), changeable)
        writable = (workspace, *(real for real, _ in more_writable))
        reach = cls(
            workspace=workspace,
            writable=writable,
            readable=(*writable, *(real for real, _ in more_readable)),
            hidden=hidden,
            unprotected=tuple(Path(os.path.normpath(workspace / path)) for path in confinement.unprotected),
            aliases=aliases | _links_of([*more_writable, *more_readable]),
            hidden_links=_links_of(secret),
            guards_instructions=confinement.guards_instructions,
        )._with_attachments(confinement.attachments)
        return reach._with_skills(Path(confinement.skills)) if confinement.skills else reach

    def _with_attachments(self, folder: str) -> "Reach":
        if not folder:
            return self
        real = follow(Path(folder))[0]
        return replace(self, readable=(*self.readable, real), attachments=(real,))

    def _with_skills(self, folder: Path) -> "Reach":
        """A skill that is a link is shown where it leads. One that leads into a writable folder is there already."""
        linked = [skill for skill in skills_in(folder) if not under(follow(skill)[0], [follow(folder)[0]])]
        skills = tuple(
            real
            for real, links in map(follow, [folder, *linked])
            if real.is_dir() and not any(map(self.may_change, (real, *links)))
        )
        return replace(self, readable=(*self.readable, *skills), skills=skills)

    @property
    def shown_read_only(self) -> tuple[Path, ...]:
        """The folders that can be read and never changed, whatever folder they are in."""
        return (*self.skills, *self.attachments)

    def with_writable(self, folder: Path) -> "Reach":
        return replace(self, writable=(*self.writable, folder), readable=(*self.readable, folder))

    def hides(self, real: Path) -> bool:
        hiding = [path for path in self.hidden if under(real, [path])]
        if under(real, [self.workspace]):
            hiding = [path for path in hiding if path not in self.workspace.parents]
        shown = [folder for folder in self.shown_read_only if under(real, [folder])]
        return any(not any(under(folder, [path]) for folder in shown) for path in hiding)

    def may_change(self, real: Path) -> bool:
        return under(real, self.writable) and not self.hides(real) and not under(real, self.shown_read_only)


def _granted(folders: list[Followed], covered: Sequence[Path], changeable: Sequence[Path]) -> list[Followed]:
    """The folders that add something. A link that the agent could have made grants nothing."""
    return [
        (real, links)
        for real, links in folders
        if not under(real, covered) and not any(under(link, changeable) for link in links)
    ]


def _links_of(paths: list[Followed]) -> dict[Path, str]:
    return {link: text for _, links in paths for link, text in links.items()}
