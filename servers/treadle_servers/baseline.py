"""How a workspace was before its running commands began, and the undoing of what they may not change."""

import json
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from treadle_servers import placeholders
from treadle_servers.git import alternates
from treadle_servers.git.disarming import Inspection
from treadle_servers.git.finding import find
from treadle_servers.paths import follow, opened_folder, under
from treadle_servers.protection import Protected, instruction_paths, survey
from treadle_servers.reach import Reach
from treadle_servers.safe_writes import set_aside, unlock


@dataclass(frozen=True)
class Undone:
    paths: list[Path]
    repositories: set[Path]  # those that no mount protects


@dataclass(frozen=True)
class Baseline:
    reach: Reach
    found: frozenset[Path]  # The operator's repositories, which mounts protect.
    protected: Protected
    reserved: list[Path]  # Each needs a placeholder if it is missing.
    # The object stores outside that each repository may list, and under None those that any may. Format 1 has none.
    borrowed: dict[Path | None, list[Path]] | None
    absent: tuple[Path, ...] = ()  # Instruction files that do not exist, and that commands may not make.

    @classmethod
    def take(cls, reach: Reach, made: Collection[Path], own_git_folder: Path | None) -> "Baseline":
        """Repositories that commands `made` are left unprotected, unless a person has since added a hook or such."""
        present = find(reach.writable, _skipped(reach))
        found, protected = _protect_all_but_harmless(reach, present, present.intersection(made))
        hidden = [path for path in _skipped(reach) if reach.may_change(path.parent)]
        borrowed: dict[Path | None, list[Path]] = {folder: alternates.borrowed(folder, reach) for folder in present}
        borrowed[None] = alternates.borrowed(own_git_folder, reach) if own_git_folder else []
        return cls(reach, frozenset(found), protected, [*hidden, *protected.git], borrowed, _absent_instructions(reach))

    def with_what_is_protected_now(self, reach: Reach) -> "Baseline":
        """A job keeps a baseline for hours, in which the operator may name more hooks or config files."""
        then, now = self.protected, survey(reach, self.found)
        protected = Protected(sorted({*then.git, *now.git}), then.links, now.blanks | then.blanks)
        return replace(self, protected=protected, reserved=list(dict.fromkeys([*self.reserved, *now.git])))

    @property
    def shown_stores(self) -> list[Path]:
        """Only the workspace's own repository is believed. Any other could have come in a stranger's files."""
        return self.borrowed[None] if self.borrowed else []

    def undo(self) -> Undone:
        """Undo all that can be undone, and only then raise for anything that could not."""
        undone: list[Path] = []
        failures: list[OSError] = []

        def attempt(steps: Iterator[Path]) -> None:
            try:
                undone.extend(steps)
            except (FileNotFoundError, NotADirectoryError, FileExistsError):
                pass  # Another command changed it just now, and is checked when it ends.
            except OSError as error:
                failures.append(error)

        for link, text in self.protected.links.items():
            attempt(_restore_link(link, text))
        attempt(_keep_absent(self.absent))
        present = find(self.reach.writable, _skipped(self.reach))
        inspection, new = Inspection(self.reach, present, self.protected.git), present - self.found
        # Folders before the files that lead to them, and inner ones before an outer one's hooks are moved.
        for repository in sorted(new, key=lambda path: (os.path.isdir(path), path), reverse=True):  # noqa: PTH112
            attempt(inspection.disarm(repository))
        for repository in present:
            attempt(self._stop_borrowing(repository))
        placeholders.remove_unused(folder / "commondir" for folder in new)  # `cp` brings it along.
        if failures:
            raise failures[0]
        return Undone(undone, new)

    def _stop_borrowing(self, folder: Path) -> Iterator[Path]:
        if self.borrowed is None:
            return
        permitted = [*self.borrowed.get(folder, ()), *self.shown_stores]
        added = [store for store in alternates.borrowed(folder, self.reach) if store not in permitted]
        if not all(under(follow(store)[0], self.reach.readable) for store in added):
            yield set_aside(alternates.list_file(folder))

    def to_json(self) -> str:
        reach, protected = self.reach, self.protected
        paths = {"roots": reach.writable, "readable": reach.readable, "skip": _skipped(reach)}
        paths |= {"found": tuple(self.found), "git": tuple(protected.git), "hidden": tuple(self.reserved)}
        paths["absent"] = self.absent
        tables = (protected.links, protected.blanks, self.borrowed or {})
        return json.dumps([paths, *(list(table.items()) for table in tables)], default=str)

    @classmethod
    def from_json(cls, text: bytes) -> "Baseline":
        """Also reads format 1, which had placeholders for instruction files."""
        paths, links, blanks, *borrowed = json.loads(text)
        lists = {key: tuple(map(Path, items)) for key, items in paths.items()}
        roots = lists["roots"]
        return cls(
            reach=Reach(roots[0], roots, lists.get("readable", roots), lists["skip"]),
            found=frozenset(lists["found"]),
            protected=Protected(list(lists["git"]), _by_path(links), _by_path(blanks)),
            reserved=list(dict.fromkeys([*lists["hidden"], *lists["git"], *lists.get("instructions", ())])),
            borrowed=_stores_by_folder(*borrowed) if borrowed else None,
            absent=lists.get("absent", ()),
        )


def _by_path(pairs: list[tuple[str, str]]) -> dict[Path, str]:
    return {Path(key): text for key, text in pairs}


def _stores_by_folder(pairs: list[tuple[str | None, list[str]]]) -> dict[Path | None, list[Path]]:
    return {Path(folder) if folder else None: list(map(Path, stores)) for folder, stores in pairs}


def _skipped(reach: Reach) -> tuple[Path, ...]:
    return tuple(path for path in reach.hidden if path not in reach.workspace.parents)


def _protect_all_but_harmless(reach: Reach, present: set[Path], made: set[Path]) -> tuple[set[Path], Protected]:
    protected = survey(reach, present - made)
    harmless = set(filter(Inspection(reach, present, protected.git).is_harmless, made))
    return present - harmless, protected if harmless == made else survey(reach, present - harmless)


def _absent_instructions(reach: Reach) -> tuple[Path, ...]:
    paths = instruction_paths(reach).paths if reach.guards_instructions else []
    return tuple(path for path in paths if not os.path.lexists(path))


def _keep_absent(paths: Collection[Path]) -> Iterator[Path]:
    """A link on the way is set aside, and not what it leads to."""
    for path in paths:
        if (links := follow(path)[1]) or os.path.lexists(path):
            yield set_aside(next(iter(links), path))


def _restore_link(link: Path, text: str) -> Iterator[Path]:
    if follow(link)[1].get(link) == text:
        return
    with opened_folder(link.parent, create=True) as folder:
        unlock(link.parent)
        if os.path.lexists(link):
            set_aside(link)
        os.symlink(text, link.name, dir_fd=folder)
    yield link
