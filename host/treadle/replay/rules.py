"""Which gates and clipping a replay runs under: today's, or on a machine with no config, those on record."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from treadle.config.files import config_files, read_text
from treadle.config.folder import ConfigFolder
from treadle.config.variables import VARIABLE
from treadle.core.events import TaskCreated
from treadle.core.policy import Policy
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.replay.playback import Rules
from treadle.runtime.effective_config import effective_config_of

UNSET = "http://unset.invalid:1"  # passes for a key, a URL or an address


def todays(places: Places, task: TaskCreated, environ: Mapping[str, str]) -> Rules | None:
    """None if this machine has no config for the task's agent."""
    agents = places.config / "agents.d"
    files = [places.config / "treadle.toml", *config_files(agents, ".toml")]
    if not any(path.exists() for path in (files[0], agents / f"{task.agent}.toml")):
        return None
    try:
        # A replay needs no key, so a variable that is not set must not stop it.
        texts = (read_text(path) for path in files if path.is_file())
        needed = {use["name"] for text in texts for use in VARIABLE.finditer(text) if use["default"] is None}
        config = ConfigFolder(places.config, dict.fromkeys(needed - {None}, UNSET) | dict(environ)).load()
        now = effective_config_of(config, places, task).policy
    except TreadleError as error:
        raise TreadleError(f"{error} To replay without today's config, add --recorded-rules.") from None
    return partial(_under, now)


def _under(now: Policy, recorded: Policy) -> Policy:
    """A run whose reads had no room of their own, as in the first release, is given none."""
    read_tokens = now.read_tokens if recorded.read_tokens else 0
    return recorded.model_copy(update={"gates": now.gates, "clip_tokens": now.clip_tokens, "read_tokens": read_tokens})
