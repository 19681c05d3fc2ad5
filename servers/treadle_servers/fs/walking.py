"""The entries under a folder as git would see them, in order, and never through a link."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from treadle_servers.fs.passed_over import Reason
from treadle_servers.fs.workspace import Workspace
from treadle_servers.paths import entries, read_small

MAX_STARS = 6  # Matching backtracks once for each.

Rules = tuple[tuple[int, GitIgnoreSpec], ...]  # Innermost first, each with the length of its folder's path.
PassOver = Callable[[Path, str, Reason], None]  # Is told of each entry that is left out, with its kind.


def walk(workspace: Workspace, start: Path, pass_over: PassOver, *, deep: bool) -> Iterator[tuple[Path, str]]:
    """Each path with its kind: "folder", "link" or "file". A `start` that is itself ignored is shown in full."""
    rules: Rules = ()
    for folder in reversed(start.parents):
        if workspace.shows(folder):
            rules = _rules_in(workspace, folder, rules)
    ignored = any(_ignored(folder, "folder", rules) for folder in (start, *start.parents))
    pending = [_children(workspace, start, () if ignored else rules, pass_over)]
    while pending:
        for path, kind, rules in pending[-1]:
            yield path, kind
            if deep and kind == "folder":
                try:
                    pending.append(_children(workspace, path, rules, pass_over))
                    break
                except OSError:
                    pass_over(path, kind, Reason.UNREADABLE)
        else:
            pending.pop()


def patterns(lines: Iterable[str]) -> GitIgnoreSpec:
    """Like git, pass over a line that is not a pattern."""
    valid: list[Any] = []
    for line in lines:
        with suppress(ValueError, re.error):
            if line.replace("**", "*").count("*") <= MAX_STARS:
                # "logs/**" is what is inside. pathspec would match the folder too, and the walk would skip it.
                valid += GitIgnoreSpec.from_lines([f"{line}/*" if line.endswith("/**") else line]).patterns
    return GitIgnoreSpec(valid)


def _children(
    workspace: Workspace, folder: Path, outer: Rules, pass_over: PassOver
) -> Iterator[tuple[Path, str, Rules]]:
    found = sorted(entries(folder))
    rules = _rules_in(workspace, folder, outer) if any(name in (".git", ".gitignore") for name, _ in found) else outer

    def shown() -> Iterator[tuple[Path, str, Rules]]:
        for name, kind in found:
            if reason := _why_left_out(workspace, path := folder / name, kind, rules):
                pass_over(path, kind, reason)
            else:
                yield path, kind, rules

    return shown()  # An unreadable folder has raised by now, and a huge one is judged only as far as it is read.


def _why_left_out(workspace: Workspace, path: Path, kind: str, rules: Rules) -> Reason | None:
    if not workspace.shows(path):
        return Reason.PRIVATE
    if path.name == ".git":
        return Reason.GIT
    return Reason.IGNORED if _ignored(path, kind, rules) else None


def _rules_in(workspace: Workspace, folder: Path, outer: Rules) -> Rules:
    files = filter(workspace.shows, (folder / ".git/info/exclude", folder / ".gitignore"))
    lines = [line for file in files for line in read_small(file).decode("utf-8-sig", "replace").splitlines()]
    outer = () if os.path.lexists(folder / ".git") else outer  # A repository is not bound by the one around it.
    return ((len(str(folder).rstrip("/")) + 1, patterns(lines)), *outer) if lines else outer


def _ignored(path: Path, kind: str, rules: Rules) -> bool:
    name = f"{path}/" if kind == "folder" else str(path)
    for prefix, spec in rules:
        relative = name[prefix:]
        for rule in reversed(spec.patterns):
            # Only a match that reaches the end is about this entry: the walk has judged the folders above it.
            matches = rule.regex.finditer(relative) if rule.regex and rule.regex.search(relative) else None
            if matches and any(match.end() == len(relative) for match in matches):
                return bool(rule.include)
    return False
