"""Keeps all the tasks of one provider away from it while it is down, but for one probe at a time."""

from __future__ import annotations

import random
import time
from collections.abc import Callable

from treadle.core.model import Failure, Reply

FAILURES_TO_OPEN = 3
LONGEST_PAUSE_SECONDS = 60
PROBE_SECONDS = 15  # a probe that has not reported by then may never, so another goes
RECHECK_SECONDS = 1


class Breaker:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures = 0  # in a row
        self._backoff_seconds = 0
        self._not_before = 0.0
        self._probing = False

    def pause_seconds(self) -> float:
        if self._failures < FAILURES_TO_OPEN:
            return 0
        left = self._not_before - self._clock()
        if left > 0:
            return min(left, RECHECK_SECONDS) if self._probing else left
        self._probing, self._not_before = True, self._clock() + PROBE_SECONDS
        return 0

    def record(self, outcome: Reply | Failure) -> None:
        if isinstance(outcome, Reply) or outcome.kind not in ("transient", "unreachable"):
            self._failures, self._backoff_seconds, self._probing = 0, 0, False  # even a refusal shows that it is up
            return
        self._failures += 1
        # Calls that were under way when it opened are the same outage, and do not lengthen the pause.
        if self._failures == FAILURES_TO_OPEN or self._probing:
            self._backoff_seconds = min(self._backoff_seconds * 2 or 1, LONGEST_PAUSE_SECONDS)
            pause = max(self._backoff_seconds * random.uniform(0.5, 1), outcome.retry_after or 0)
            self._probing, self._not_before = False, self._clock() + min(pause, LONGEST_PAUSE_SECONDS)
