"""How up to date the operator's `sync` command has kept the task."""

from __future__ import annotations

from dataclasses import dataclass

from treadle.core import events as ev


@dataclass(slots=True)
class Syncs:
    count: int = 0  # that succeeded
    # How many messages and how many answers there had been at the last one. None if another is needed in any case.
    as_of: tuple[int, int] | None = None
    report: str = ""  # the last that the model was given
    conflicts: tuple[str, ...] = ()  # files that may still have conflict markers

    def succeed(self, synced: ev.Synced, messages: int, answers: int) -> None:
        self.count += 1
        self.as_of = (messages, answers)
        self.report = synced.report or self.report
        self.conflicts = synced.conflicts

    def expire(self) -> None:
        """Time has passed, in which others may have pushed."""
        self.as_of = None
