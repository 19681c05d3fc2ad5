"""The user's own git settings that decide what is committed and how, for a git that cannot see their home."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from treadle_servers.git import config
from treadle_servers.paths import follow, read_small
from treadle_servers.reach import Reach

# Not the rest, which may hold credentials, or name programs and files that are not in the sandbox.
CARRIED = re.compile(
    r"""user\.(name|email) | (author|committer)\.(name|email) | init\.defaultbranch
        | core\.(autocrlf|safecrlf|eol|filemode|symlinks|ignorecase|whitespace|quotepath|commentchar)
        | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags) | fetch\.(prune|prunetags)
        | merge\.(ff|conflictstyle|renames|renormalize|autostash) | rebase\.(autostash|autosquash|updaterefs)
        | branch\.(autosetupmerge|autosetuprebase) | rerere\.(enabled|autoupdate) | submodule\.recurse
        | diff\.(algorithm|renames) | apply\.whitespace | commit\.cleanup | status\.showuntrackedfiles
        | filter\.lfs\.(clean|smudge|process|required)""",
    re.VERBOSE,
)
DEFAULT_AUTHOR = {"user.name": "Treadle", "user.email": "treadle@localhost"}


@dataclass(frozen=True)
class UserSettings:
    settings: dict[str, str]
    ignore: bytes  # the global ignore file
    attributes: bytes


def user_settings(reach: Reach) -> UserSettings:
    """As git would find them for the workspace's repository."""
    found: dict[str, str] = {}
    for path in config.global_configs():
        found.update(_settings_in(path, reach.workspace))
    carried = {key: value for key, value in found.items() if CARRIED.fullmatch(key)}
    return UserSettings(
        DEFAULT_AUTHOR | carried,
        ignore=_contents(found.get("core.excludesfile"), "ignore", reach),
        attributes=_contents(found.get("core.attributesfile"), "attributes", reach),
    )


def _settings_in(path: Path, workspace: Path) -> config.Settings:
    if not (text := read_small(follow(path)[0])):
        return ()
    included = config.with_includes(path, workspace) if b"include" in text.lower() else None
    return included or config.parse(text) or ()


def _contents(named: str | None, usual_name: str, reach: Reach) -> bytes:
    """Nothing, if a command could have pointed the name at a file that it may not read."""
    path = config.user_folder() / usual_name if named is None else Path(os.path.expanduser(named))  # noqa: PTH111
    real, links = follow(reach.workspace / path)
    redirectable = any(map(reach.may_change, links)) and not reach.may_change(real)
    return b"" if redirectable or reach.hides(real) else read_small(real)
