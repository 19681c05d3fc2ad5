"""A task's guides: the repository's above its workspace, its own, its subfolders', and all that they import."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from treadle.core.clip import fits, head_and_tail
from treadle.errors import TreadleError
from treadle.runtime.acceptance.folders import MAX_BELOW
from treadle.runtime.acceptance.scanning import name_of
from treadle.runtime.instruction_reader import Reader
from treadle_servers.instruction_files import (
    ADDED_GUIDES,
    MAIN_GUIDES,
    MARKDOWN,
    OTHER_GUIDES,
    guides_in,
    imports_in,
    may_be_imported,
)
from treadle_servers.paths import under

MAX_FILE_BYTES = 32_000
MAX_FOLDER_BYTES = 64_000  # of one folder's guides, with their imports
MAX_BELOW_BYTES = 16_000  # of subfolders' guides in the system prompt. The others are read on demand.
MAX_IMPORT_DEPTH = 5


@dataclass
class Guides:
    sections: list[str] = field(default_factory=list)  # of the system prompt
    on_demand: dict[str, str] = field(default_factory=dict)  # by subfolder
    wanted: set[str] = field(default_factory=set)  # the files that were loaded, or would have been
    warnings: list[str] = field(default_factory=list)


def load_guides(reader: Reader) -> Guides:
    guides, folders = Guides(), reader.review.folders
    loader = _Loader(reader, guides)
    for folder in folders.above:
        if text := loader.text_of(folder):
            guides.sections.append(f"# Instructions of the repository, from {reader.name(folder)}/\n\n{text}")
    if text := loader.text_of(reader.workspace):
        guides.sections.append(f"# This workspace's instructions\n\n{text}")
    _add_subfolders(guides, reader, loader)
    if folders.is_cut_short:
        guides.warnings.append(f"Only the guides of the first {MAX_BELOW} subfolders are loaded.")
    return guides


def _add_subfolders(guides: Guides, reader: Reader, loader: _Loader) -> None:
    room = MAX_BELOW_BYTES
    for folder in reader.review.folders.below:
        if reader.is_out_of_reach(folder) or not (text := loader.for_subfolder().text_of(folder)):
            continue
        name = f"{reader.name(folder)}/"
        if fits(text, room):
            room -= len(text.encode())
            guides.sections.append(f"# Instructions for the files under {name}\n\n{text}")
        else:
            guides.on_demand[name] = text


class _Loader:
    """Gives each text once, since projects link or copy one guide to another's name."""

    def __init__(self, reader: Reader, guides: Guides, given: Iterable[str] = ()) -> None:
        self._reader, self._review, self._guides = reader, reader.review, guides
        self._given, self._room = set(given), 0

    def for_subfolder(self) -> _Loader:
        """Two subfolders may well have the same rules, and each needs them."""
        return _Loader(self._reader, self._guides, self._given)

    def text_of(self, folder: Path) -> str:
        self._room = MAX_FOLDER_BYTES
        main = self._first_of(folder, MAIN_GUIDES)
        added = [path for name in ADDED_GUIDES for path in self._first_of(folder, [name])]
        paths = [*main, *added] or self._first_of(folder, OTHER_GUIDES)
        return "\n\n".join(part for path in paths for part in self._parts(path, has_heading=path not in main))

    def _first_of(self, folder: Path, names: Iterable[str]) -> list[Path]:
        """One that is passed over gives way to its last accepted text, or if it has none, to the next."""
        for name in names:
            if not self._review.passed_over and not os.path.lexists(f"{folder}/{name}"):
                continue  # Nothing can stand in for it, and there is nothing to report.
            paths = {
                *guides_in(folder, [name]),
                *(path for path in self._review.earlier if under(path, [folder / name])),
            }
            self._guides.wanted.update(map(name_of, (folder / name, *paths)))
            if usable := sorted(filter(self._is_usable, paths)):
                return usable
        return []

    def _is_usable(self, path: Path) -> bool:
        is_there = os.path.isfile(path)  # noqa: PTH113 - this one never raises
        return path in self._review.earlier or (is_there and name_of(path) not in self._review.passed_over)

    def _parts(self, path: Path, has_heading: bool, depth: int = 0) -> list[str]:
        """The file's text, and then that of each file that it imports."""
        text = self._read(path)
        if not text or text in self._given:
            return []
        self._given.add(text)
        if not (shown := self._fitted(path, text)):
            return []
        parts = [f"## {self._reader.name(path)}\n\n{shown}" if has_heading else shown]
        for imported, written in imports_in(text, path).items():
            if self._may_import(path, imported, written, depth):
                parts += self._parts(imported, True, depth + 1)
        return parts

    def _read(self, path: Path) -> str:
        try:
            earlier = None if self._reader.reach.hides(path) else self._review.earlier.get(path)
            return (earlier or self._reader.read(path)).strip()
        except TreadleError as error:
            self._warn(str(error))
            return ""

    def _fitted(self, path: Path, text: str) -> str:
        shown = head_and_tail(text, MAX_FILE_BYTES)
        if not fits(shown, self._room):
            self._warn(f"{name_of(path)} is left out: a folder's guides may have {MAX_FOLDER_BYTES:,} bytes in all.")
            return ""
        if shown != text:
            self._warn(f"{name_of(path)} is over {MAX_FILE_BYTES:,} bytes, so its middle is left out.")
        self._room -= len(shown.encode())
        return shown

    def _may_import(self, guide: Path, path: Path, written: str, depth: int) -> bool:
        is_there = path in self._review.earlier or os.path.isfile(path)  # noqa: PTH113
        if not (is_there or written.endswith(MARKDOWN) or written.startswith(("./", "../", "~/"))):
            return False  # It is a person, a package or a decorator.
        if why := self._fault_of_import(path, written, is_there, depth):
            self._warn(f"{name_of(guide)}: @{written} is not loaded: {why}.")
            return False
        self._guides.wanted.add(name_of(path))
        return self._is_usable(path)

    def _fault_of_import(self, path: Path, written: str, is_there: bool, depth: int) -> str | None:
        reader = self._reader
        if written.startswith("~") or reader.is_out_of_reach(path) or not may_be_imported(path, reader.top):
            return "it is hidden, or outside the project"
        if not is_there:
            return "there is no such file"
        if reader.is_private(path):
            return "from outside the workspace, only Markdown and .rst can be imported"
        return f"imports may nest {MAX_IMPORT_DEPTH} deep" if depth >= MAX_IMPORT_DEPTH else None

    def _warn(self, warning: str) -> None:
        if warning not in self._guides.warnings:
            self._guides.warnings.append(warning)
