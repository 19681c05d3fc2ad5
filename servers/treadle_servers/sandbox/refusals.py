"""Telling the model which guard refused a command, and why. The kernel says only "read-only" or "busy".

These notes are advice, and decide nothing. The kernel reports a refusal to the command alone, so its output is the
only sign that there was one.
"""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

from treadle_servers.paths import under
from treadle_servers.protection import Protected
from treadle_servers.reach import Reach

MAX_NAMES = 5
_REFUSED = tuple(os.strerror(code).lower() for code in (errno.EROFS, errno.EBUSY))

GIT_GUARD = (
    "[Refused by the sandbox's guard on git's hooks and config: {names}. They decide what git runs outside the "
    "sandbox, so they are read-only, and the folders that hold them cannot be moved or removed. No setting changes "
    "that. Use `git -c NAME=VALUE`, give a remote's URL in the command, or work in a clone of your own. "
    "Git may have stopped halfway: check `git status`.{more}]"
)
TRACKED_HOOKS = " If git could not update a tracked hook, its old version shows as your change: do not commit that."
UPSTREAMS = (
    " The sandbox records a branch's upstream for you only if git announces it. If a quiet command was to set one, "
    "run `git branch -u REMOTE/BRANCH`."
)
HALF_REMOVED = "[The remote is still there, but git has deleted its branches here. `git fetch` brings them back.]"
PRIVATE = "[Refused by the sandbox: {names} is private to the operator, and cannot be read, changed or moved.]"
INSTRUCTIONS = (
    "[Refused by the sandbox's guard on instruction files: {names}. They instruct later agents. The operator can allow "
    "one with --unprotect. If git stopped halfway, check `git status`, and do not commit the old version.]"
)
SKILLS = "[Refused by the sandbox: the skills in {names} are read-only. Have a script write in the workspace or /tmp.]"
ATTACHED = "[Refused by the sandbox: attachments are read-only. Copy one to the workspace or /tmp to change it.]"
READ_ONLY = (
    "[The sandbox may have refused this: only {names}, /tmp and the home folder can be written. "
    "The operator can add a folder to [sandbox] write.]"
)


def explain(output: str, reach: Reach, protected: Protected, instructions: Iterable[Path] = ()) -> str:
    """A note for a command's result, or nothing if no guard seems to have refused."""
    refusals = "\n".join(filter(_is_refusal, output[-20_000:].splitlines()))
    if not refusals:
        return ""
    note = _note_on(refusals, reach, protected, instructions)
    return f"{note}\n{HALF_REMOVED}" if "Could not remove config section 'remote." in output else note


def _note_on(refusals: str, reach: Reach, protected: Protected, instructions: Iterable[Path]) -> str:
    if skills := _mentioned(reach.skills, refusals, reach):
        return SKILLS.format(names=listed(skills, reach))
    if _mentioned(reach.attachments, refusals, reach):
        return ATTACHED
    if guides := _mentioned(instructions, refusals, reach):
        return INSTRUCTIONS.format(names=listed(guides, reach))
    if git := _mentioned(protected.git, refusals, reach):
        return _of_git(git, reach)
    if private := _mentioned((path for path in reach.hidden if under(path, reach.writable)), refusals, reach):
        return PRIVATE.format(names=listed(private, reach))
    if held := _inside_mentioned(protected.git, refusals, reach):
        return GIT_GUARD.format(names=listed(held, reach), more="")
    return READ_ONLY.format(names=", ".join(map(_printable, map(str, reach.writable))))


def _of_git(paths: list[Path], reach: Reach) -> str:
    in_work_tree = any(".git" not in path.parts for path in paths)
    is_config = any(path.name == "config" for path in paths)
    more = (TRACKED_HOOKS if in_work_tree else "") + (UPSTREAMS if is_config else "")
    return GIT_GUARD.format(names=listed(paths, reach), more=more)


def _is_refusal(line: str) -> bool:
    return any(words in line.lower() for words in _REFUSED)


def listed(paths: Iterable[Path], reach: Reach, most: int = MAX_NAMES) -> str:
    names = [str(path.relative_to(reach.workspace) if under(path, [reach.workspace]) else path) for path in paths]
    return named(names, most)


def named(names: list[str], most: int) -> str:
    return ", ".join(map(_printable, names[:most]))


def _mentioned(paths: Iterable[Path], text: str, reach: Reach) -> list[Path]:
    """A command names a path from any folder, so its last two parts have to do."""

    def ending(path: Path) -> str:
        return path.name if path.parent == reach.workspace else "/".join(path.parts[-2:])

    return [path for path in paths if ending(path) in text]


def _inside_mentioned(paths: Iterable[Path], text: str, reach: Reach) -> list[Path]:
    """Those in a folder that the command tried to move or remove."""
    if os.strerror(errno.EBUSY).lower() not in text.lower():
        return []
    pinned = {path: [folder for folder in path.parents if under(folder.parent, reach.writable)] for path in paths}
    return [path for path, folders in pinned.items() if any(folder.name in text for folder in folders)]


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)
