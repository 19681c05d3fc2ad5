"""The calls of `wait`, from when each begins until the model has its result. A question is among the approvals."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from treadle.core import events as ev

WakeCause = Literal["time", "message", "stop"]


@dataclass(frozen=True, slots=True)
class Sleep:
    call_id: str
    seconds: float
    began_at: float


@dataclass(frozen=True, slots=True)
class Waking:
    """How a `wait` ended."""

    call_id: str
    cause: WakeCause
    seconds: float  # that it lasted
    at: float


@dataclass(slots=True)
class Parking:
    sleep: Sleep | None = None  # the `wait` that is under way
    waking: Waking | None = None  # the end of the last one
    waited_in_full: set[str] = field(default_factory=set)  # the ids of the calls that nothing cut short

    def fall_asleep(self, held: ev.Held) -> None:
        assert held.call_id and held.seconds, "a wait without a call"
        self.sleep = Sleep(held.call_id, held.seconds, held.at)

    def wake(self, at: float, cause: WakeCause) -> Waking:
        """The queue says when the time is up, and not `at`: the clock may have been set in between."""
        sleep, self.sleep = self.sleep, None
        assert sleep
        passed = min(max(at - sleep.began_at, 0), sleep.seconds)
        if cause == "time" or passed == sleep.seconds:
            cause, passed = "time", sleep.seconds
            self.waited_in_full.add(sleep.call_id)
        self.waking = Waking(sleep.call_id, cause, passed, at)
        return self.waking
