"""Finding files by name and lines by pattern, within a page and a deadline, and saying what was not looked at."""

import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from treadle_servers.fs.passed_over import UNEXPECTED, PassedOver, Reason
from treadle_servers.fs.searching import MAX_PATTERN_CHARACTERS, SEPARATOR, Late, Search, seconds_until
from treadle_servers.fs.walking import MAX_STARS, patterns, walk
from treadle_servers.fs.workspace import Workspace
from treadle_servers.paths import follow
from treadle_servers.placeholders import is_placeholder
from treadle_servers.results import ToolError

DEADLINE_SECONDS = 20.0
MAX_ALTERNATIVES = 100


def list_files(workspace: Workspace, seconds: float, path: str = ".", glob: str = "") -> str:
    tree = _Tree(workspace, path, glob, seconds, deep=bool(glob))
    names = (tree.name(found, kind) for found, kind in tree.entries())
    page = _page(names, workspace.room, "glob")
    if not page:
        return _lines(f"No files match {glob}." if glob else "(nothing to list)", tree.passed_over.note())
    # One folder's list is taken to be all that it holds.
    return _lines(page, tree.passed_over.note(UNEXPECTED if glob else (*UNEXPECTED, Reason.IGNORED)))


def search(
    workspace: Workspace, seconds: float, pattern: str, path: str = ".", glob: str = "", context: int = 0
) -> str:
    tree = _Tree(workspace, path, glob + "**" if glob.endswith("/") else glob, seconds, deep=True)
    wanted, searched = Search(pattern, int(context), tree.deadline), 0

    def lines() -> Iterator[str]:
        nonlocal searched
        for found, real in tree.files():
            searched += 1
            try:
                yield from wanted.lines_of(real, workspace.name(found), partial(tree.pass_over, found, "file"))
            except OSError:
                if found == tree.start:
                    raise
                tree.pass_over(found, "file", Reason.UNREADABLE)

    if page := _page(lines(), workspace.room, "pattern"):
        return _lines(page.removeprefix(f"{SEPARATOR}\n"), tree.passed_over.note(UNEXPECTED))
    nothing = f"No files match {glob}, so none was searched." if glob and not searched else "No matches."
    return _lines(nothing, tree.passed_over.note())


class _Tree:
    """What a glob selects under a path, with a record of what had to be passed over."""

    def __init__(self, workspace: Workspace, path: str, glob: str, seconds: float, *, deep: bool) -> None:
        self.start, self.deadline = workspace.to_read(path), time.monotonic() + seconds
        self.passed_over = PassedOver()
        self._workspace, self._glob, self._deep = workspace, glob, deep
        self._spec = patterns(_alternatives(glob.removeprefix(f"{self.start}/")))
        if glob and not len(self._spec):
            raise ToolError(f"{glob!r} is not a glob with at most {MAX_STARS} stars, such as src/**/*.py.")

    def entries(self) -> Iterator[tuple[Path, str]]:
        """Each path with its kind: "folder", "link" or "file"."""
        if not self.start.is_dir():
            self.start.lstat()  # Raises if there is nothing.
            yield self.start, "file"
            return
        for found, kind in walk(self._workspace, self.start, self.pass_over, deep=self._deep):
            seconds_until(self.deadline)
            if self._deep and kind == "link" and self._leads_to_folder(found):
                self.pass_over(found, "folder", Reason.LINKED_FOLDER)
            if self._selects(found, kind) and not (kind == "folder" and is_placeholder(found)):
                yield found, kind

    def files(self) -> Iterator[tuple[Path, Path]]:
        """Each file as it is named, and where it really is."""
        for found, kind in self.entries():
            if kind == "file":
                yield found, found
            elif kind == "link" and not self._leads_to_folder(found):
                real = follow(found)[0]
                if self._workspace.shows(real) and real.exists():
                    yield found, real
                else:
                    self.pass_over(found, kind, Reason.OUT_OF_REACH)

    def name(self, path: Path, kind: str) -> str:
        return self._workspace.name(path) + ("/" if kind == "folder" else "")

    def pass_over(self, path: Path, kind: str, reason: Reason) -> None:
        """A folder may hold anything. A private file is counted whatever the glob, which must not find out its name."""
        if kind == "folder" or reason is Reason.PRIVATE or path == self.start or self._selects(path, kind):
            self.passed_over.add(reason, self.name(path, kind))

    def _leads_to_folder(self, link: Path) -> bool:
        return self._workspace.shows(real := follow(link)[0]) and real.is_dir()

    def _selects(self, path: Path, kind: str) -> bool:
        """A glob finds folders if it ends in a slash, and otherwise files. It may start at `path` or the workspace."""
        if not self._glob:
            return True
        if (kind == "folder") != self._glob.endswith("/"):
            return False
        from_start = str(path.relative_to(self.start)) + ("/" if kind == "folder" else "")
        if self._spec.match_file(from_start):
            return True
        return "/" in self._glob.rstrip("/") and self._spec.match_file(self.name(path, kind))


def _lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def _page(lines: Iterator[str], room: int, argument: str) -> str:
    page: list[str] = []
    try:
        for line in lines:
            if (room := room - len(line.encode(errors="replace")) - 1) < 0:
                return "\n".join([*page, f"[More follow these {len(page)}. Narrow the path or the {argument}.]"])
            page.append(line)
    except Late:
        note = f"[Stopped after {DEADLINE_SECONDS:g} s, unfinished. Narrow the path, or simplify the {argument}.]"
        raise ToolError("\n".join([*page, note])) from None
    return "\n".join(page)


def _alternatives(glob: str) -> list[str]:
    """The gitignore patterns that a glob stands for, with {a,b} written out."""
    globs = [re.sub(r"^\./", "/", glob)] if glob else []
    for text in globs:
        if len(globs) > MAX_ALTERNATIVES or len(text) > MAX_PATTERN_CHARACTERS:
            raise ToolError("The glob is too long, or has too many alternatives. Simplify it.")
        if braces := re.search(r"\{([^{}]*)\}", text):
            globs += [text[: braces.start()] + part + text[braces.end() :] for part in braces[1].split(",")]
    return [re.sub(r"^[#!]", r"\\\g<0>", text) for text in globs]
