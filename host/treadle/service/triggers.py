"""What can be done to a trigger from outside. `treadle.triggers` supplies it, in a daemon."""

from __future__ import annotations

from typing import Protocol

from treadle.core.values import Json
from treadle.errors import Conflict
from treadle.service.requests import TriggerInput


class TriggerControl(Protocol):
    async def fire_now(self, name: str, given: TriggerInput) -> Json:
        """Gives the `tasks` that it started or fed, and for a poll how many items it `skipped` and any `error`."""
        ...

    async def resume(self, name: str) -> Json:
        """End its pause, if it has one. Gives the trigger."""
        ...


def in_daemon(control: TriggerControl | None) -> TriggerControl:
    if control is None:
        raise Conflict("No daemon is running. Start one with `treadle serve`, or use `treadle triggers`.")
    return control
