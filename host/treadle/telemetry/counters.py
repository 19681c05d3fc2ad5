"""The counters and histograms, which a daemon's events add to. They are plain numbers until a scrape asks for them."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate

from treadle.core import events as ev
from treadle.core.budget.price import usd

BUCKETS = (0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, float("inf"))  # at most, in seconds

Totals = defaultdict[tuple[str, ...], float]  # by the values of the labels


class Durations:
    """One series of a histogram."""

    def __init__(self) -> None:
        self.total_seconds = 0.0
        self._counts = [0] * len(BUCKETS)

    def add(self, first: ev.Event, second: ev.Event) -> None:
        seconds = max(second.at - first.at, 0)  # The clock may have been set back.
        self.total_seconds += seconds
        self._counts[bisect_left(BUCKETS, seconds)] += 1

    def up_to_each_bucket(self) -> list[tuple[float, int]]:
        """Each bound, and how many took no longer."""
        return list(zip(BUCKETS, accumulate(self._counts), strict=True))


class Counters:
    """`exposition.py` names each of these, and its labels."""

    def __init__(self) -> None:
        # From zero, so that `increase` sees the first.
        self.task_stops: Totals = defaultdict(float, {(status,): 0 for status in (*ev.ENDED, "waiting")})
        self.model_calls: Totals = defaultdict(float)
        self.tokens: Totals = defaultdict(float)
        self.cost_usd: Totals = defaultdict(float)
        self.tool_calls: Totals = defaultdict(float)
        self.model_call_seconds: defaultdict[str, Durations] = defaultdict(Durations)
        self.tool_write_seconds: defaultdict[str, Durations] = defaultdict(Durations)

    def count_stop(self, status: str) -> None:
        self.task_stops[status,] += 1

    def count_model_call(self, agent: str, called: ev.ModelCalled, ended: ev.ModelReplied | ev.ModelFailed) -> None:
        """No figure from a provider may make a counter fall, which would look like a restart."""
        model, charge = called.model, ended.charge
        self.model_calls[model, ended.failure.kind if ended.type == "model_failed" else "ok"] += 1
        self.cost_usd[agent, model] += max(usd(charge.nano_usd), 0)
        for kind, tokens in vars(charge.usage).items():
            self.tokens[agent, model, kind] += max(tokens, 0)
        self.model_call_seconds[model].add(called, ended)

    def count_tool_call(self, tool: str, started: ev.Event | None, finished: ev.ToolFinished) -> None:
        """Only a write has an event for its start."""
        self.tool_calls[tool, _outcome(finished)] += 1
        if started:
            self.tool_write_seconds[tool].add(started, finished)


def _outcome(finished: ev.ToolFinished) -> str:
    if finished.source != "tool":
        return "refused"
    return "error" if finished.result.is_error else "ok"
