"""A repository's config as a task may see it, when the repository is not the task's own: with no credential in it."""

import re
from pathlib import Path

from treadle_servers.git import config
from treadle_servers.git.disarming import HARMLESS_KEY
from treadle_servers.git.user_settings import CARRIED
from treadle_servers.paths import follow, read_small

# A list of what is kept, since a token can be under any key. These decide how the repository is read and written.
_NEEDED = re.compile(
    r"""extensions\.\w+ | core\.(worktree|hookspath|sharedrepository|splitindex) | index\.version
        | filter\..+\.(clean|smudge|process|required) | merge\..+\.driver | diff\..+\.(textconv|binary|xfuncname)
        | (remote|submodule)\..+\.(url|pushurl|fetch|active)""",
    re.VERBOSE,
)
_LOGIN = re.compile(r"(?i)(?<=://)(?:(?<=ssh://)([^/:@\s]*)(?::[^/\s]*)?|[^/\s]*)@")
_QUERY = re.compile(r"(://[^?\s]*)\?\S*")


def shown_config(path: Path, repository: Path) -> str:
    """With the settings of the files that it includes."""
    text = read_small(follow(path)[0])
    settings = (config.with_includes(path, repository) if b"include" in text.lower() else None) or config.parse(text)
    kept = [(key, _without_login(value)) for key, value in settings or () if _is_shown(key)]
    return config.render([*kept, ("gc.auto", "0"), ("maintenance.auto", "false")])  # Its packs are read-only.


def _is_shown(key: str) -> bool:
    return "://" not in key and any(known.fullmatch(key) for known in (HARMLESS_KEY, CARRIED, _NEEDED))


def _without_login(value: str) -> str:
    """Over ssh, a user's name is no secret."""
    return _QUERY.sub(r"\1", _LOGIN.sub(lambda login: f"{login[1]}@" if login[1] else "", value))
