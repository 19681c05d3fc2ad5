"""When to give up on a reply. A model that is silent while its server sends keep-alives is thinking, not stalled."""

from __future__ import annotations

import asyncio
from typing import Literal

from treadle.config.providers import ProviderSettings

# A model that has begun to write text rarely stops to think for long, so there keep-alives alone are believed for only
# this many times idle_seconds.
IDLE_PERIODS_AFTER_TEXT = 4
LINGER_SECONDS = 1  # after the last event, for the end of the response, which lets its socket be used again


class Deadlines:
    """Keeps `timeout` at the nearest of one reply's limits."""

    def __init__(self, settings: ProviderSettings) -> None:
        self._settings = settings
        self.timeout = asyncio.timeout(min(settings.idle_seconds, settings.reply_seconds))
        self._now = asyncio.get_running_loop().time
        self._reply_due = self._progress_due = self._now() + settings.reply_seconds

    def heard(self) -> None:
        """Call this after each piece of the response. Any bytes are a sign of life, even a ping or a blank line."""
        idle_seconds = self._settings.idle_seconds
        due = min(self._now() + idle_seconds, self._progress_due, self._reply_due)
        if abs(due - (self.timeout.when() or 0)) > idle_seconds / 100:  # a new timer for each token would be dear
            self.timeout.reschedule(due)

    def progressed(self, wrote_text: bool) -> None:
        patience_seconds = IDLE_PERIODS_AFTER_TEXT * self._settings.idle_seconds
        self._progress_due = self._now() + patience_seconds if wrote_text else self._reply_due

    def ended(self) -> None:
        self._progress_due = self._now() + LINGER_SECONDS

    def passed(self) -> Literal["idle_seconds", "reply_seconds"]:
        """The setting that ran out."""
        nearly = min(self._settings.idle_seconds, self._settings.reply_seconds) / 50
        return "reply_seconds" if self._now() + nearly >= self._reply_due else "idle_seconds"
