"""The path that was probably meant, when the one given does not exist."""

import difflib
import json
import os
import unicodedata
from pathlib import Path

from treadle_servers.fs.workspace import Workspace
from treadle_servers.paths import entries, follow

MAX_COMPARED_NAMES = 2000  # In a larger folder, only names that look the same are found, and not typos.
LEAST_LIKENESS = 0.8
_PLAIN_PUNCTUATION = str.maketrans("‘’“”‐‑–—", "''\"\"----")


def no_such_file(workspace: Workspace, path: str) -> str:
    """What to tell a model of a missing path. It names a near match, if there is one that the model may see."""
    return f"{path}: No such file or directory. {_suggestion(workspace, path) or 'Use list to see what exists.'}"


def _suggestion(workspace: Workspace, path: str) -> str | None:
    found = _nearest(workspace, workspace.to_read(path))
    if found is None:
        return None
    name = str(found.relative_to(workspace.root) if found.is_relative_to(workspace.root) else found)
    if name.isascii():
        return f"Did you mean {workspace.name(found)}?"
    # The difference may be one that nobody can see, so it is spelled out too.
    return f"Did you mean {json.dumps(name, ensure_ascii=False)}? With JSON escapes, that is {json.dumps(name)}."


def _nearest(workspace: Workspace, missing: Path) -> Path | None:
    """Mends each part of the path in turn, since a folder's name may be the wrong one."""
    found = Path(missing.anchor)
    for part in missing.parts[1:]:
        name = part if os.path.lexists(found / part) else _most_like(part, _visible_names(workspace, found))
        if name is None:
            return None
        found /= name
    return found if found.exists() and _is_visible(workspace, found) else None


def _visible_names(workspace: Workspace, folder: Path) -> list[str]:
    real = follow(folder)[0]
    try:
        names = [name for name, _ in entries(real)] if workspace.shows(real) else []
    except OSError:
        return []
    return sorted(name for name in names if workspace.shows(real / name))


def _is_visible(workspace: Workspace, path: Path) -> bool:
    return workspace.shows(path) and workspace.shows(follow(path)[0])


def _most_like(name: str, names: list[str]) -> str | None:
    by_looks, wanted = {_looks(each): each for each in names}, _looks(name)
    if wanted in by_looks or len(names) > MAX_COMPARED_NAMES:
        return by_looks.get(wanted)
    close = difflib.get_close_matches(wanted, by_looks, n=1, cutoff=LEAST_LIKENESS)
    return by_looks[close[0]] if close else None


def _looks(name: str) -> str:
    """The same for names that differ in case, accents, invisible characters, or the kind of space, quote or dash."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if unicodedata.category(c) not in ("Mn", "Cf"))
    return " ".join("".join(letters).translate(_PLAIN_PUNCTUATION).casefold().split())
