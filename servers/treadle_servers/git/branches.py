"""Finishing what a command did to branches in a repository whose config it cannot write.

Git renames, copies, deletes or pushes a branch first, and only then finds that it cannot record that. So the sandbox
does. Reflogs and output are the command's to forge, and so they decide only what git would let anyone do: move or drop
a branch's settings, or have it track a branch of a remote that the operator has set up.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from treadle_servers.git.branch_config import Sections, replace_sections, sections_of
from treadle_servers.git.config import Settings, parse
from treadle_servers.git.enclosing import Checkout, ask_git
from treadle_servers.paths import open_file, read_small

MAX_LOG_BYTES = 100_000  # of the end of a reflog
_MOVED = re.compile(r"\tBranch: (renamed|copied) refs/heads/(\S+) to ")
_TRACKS = re.compile(r"branch '(\S+)' set up to track '([\w.+/@#=,-]+)'( by rebasing)?\.")


class Branches:
    """Make one before a command. The methods block, return the branches that they saw to, and raise OSError."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._config = checkout, checkout.common / "config"
        self._log_folder = checkout.common / "logs/refs/heads"
        self._logs, self._sections = _inodes_under(self._log_folder), sections_of(self._settings())
        self._later_names: dict[str, str] = {}  # of the branches that the command renamed

    def follow_moves(self) -> list[str]:
        """Have settings follow the branches that were renamed, copied or deleted."""
        logs = _inodes_under(self._log_folder)
        renamed, copied = self._moves(logs)
        gone = (self._logs.keys() - logs.keys()) & self._sections.keys()
        if not (renamed or copied or gone):
            return []
        existing, now = self._existing(), sections_of(self._settings())

        def is_as_before(branch: str) -> bool:
            """If not, the operator or another command has seen to it."""
            return now.get(branch) == self._sections.get(branch)

        moves = {
            new: old
            for new, old in (renamed | copied).items()
            if new in existing and all(map(is_as_before, (new, old)))
        }
        left = (gone - existing) | {old for new, old in moves.items() if new in renamed}
        wanted: Sections = {branch: () for branch in left if branch in now and is_as_before(branch)}
        wanted |= {new: now[old] for new, old in moves.items() if old in now}
        if wanted:
            replace_sections(self._config, now, wanted)
        return sorted({*moves, *wanted})

    def record_upstreams(self, output: str) -> list[str]:
        """Those that git announced in this output, although it could not write them."""
        if f"could not write config file {self._config}:" not in output or not (announced := _TRACKS.findall(output)):
            return []
        existing, settings = self._existing(), self._settings()
        now = sections_of(settings)
        wanted: Sections = {}
        for named, name, by_rebasing in announced:
            branch = named if named in existing else self._later_names.get(named, named)
            if branch in existing and (upstream := _upstream(name, settings, existing)):
                new = upstream | ({"rebase": "true"} if by_rebasing else {})
                wanted[branch] = (*new.items(), *(one for one in now.get(branch, ()) if one[0] not in new))
        if wanted:
            replace_sections(self._config, now, wanted)
        return sorted(wanted)

    def _moves(self, logs: dict[str, int]) -> tuple[dict[str, str], dict[str, str]]:
        """The renamed branches and the copied ones, each with its earlier name. A reflog moves with its branch."""
        earlier_names = {inode: branch for branch, inode in self._logs.items()}
        renamed, copied = {}, {}
        for branch, inode in logs.items():
            if self._logs.get(branch) == inode:
                continue
            moves = _MOVED.findall(_end_of(self._log_folder / branch))
            self._later_names |= {old: branch for how, old in moves if how == "renamed"}
            if ("renamed", earlier_names.get(inode)) in moves:
                renamed[branch] = earlier_names[inode]
            elif moves and moves[-1][0] == "copied" and branch not in self._logs:
                copied[branch] = moves[-1][1]
        return renamed, copied

    def _existing(self) -> set[str]:
        done = ask_git(self._checkout, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        if done.returncode:
            raise OSError("git cannot list the branches")
        return set(map(os.fsdecode, done.stdout.split()))

    def _settings(self) -> Settings:
        return parse(read_small(self._config)) or ()


def _upstream(name: str, settings: Settings, branches: set[str]) -> dict[str, str] | None:
    """The settings that git means by a name such as origin/main. The remote "." is the repository itself."""
    remotes = [found[1] for key, _ in settings if (found := re.fullmatch(r"remote\.(.+)\.url", key))]
    for remote in sorted(remotes, key=len, reverse=True):
        if name.startswith(f"{remote}/"):
            ref = name.removeprefix(f"{remote}/")
            return {"remote": remote, "merge": ref if ref.startswith("refs/") else f"refs/heads/{ref}"}
    return {"remote": ".", "merge": f"refs/heads/{name}"} if name in branches else None


def _inodes_under(top: Path) -> dict[str, int]:
    inodes, pending = {}, [""]
    while pending:
        prefix = pending.pop()
        with suppress(OSError), os.scandir(top / prefix) as listing:
            for entry in listing:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                else:
                    inodes[prefix + entry.name] = entry.inode()
    return inodes


def _end_of(log: Path) -> str:
    with suppress(OSError), open_file(log) as file:
        file.seek(max(os.fstat(file.fileno()).st_size - MAX_LOG_BYTES, 0))
        return os.fsdecode(file.read(MAX_LOG_BYTES))
    return ""
