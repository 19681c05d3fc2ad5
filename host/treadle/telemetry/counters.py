"""The counters and histograms, which a daemon's events add to."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from treadle.core import events as ev
from treadle.core.budget.price import usd

BUCKETS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


class Counters:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]  # Else each series has a `_created` twin.
        self.registry = CollectorRegistry()
        self._task_stops = self._counter(
            "task_stops", "Times that a task ended or began to wait for a person.", "status"
        )
        self._model_calls = self._counter("model_calls", "Attempts to call a model.", "model", "outcome")
        self._tokens = self._counter("tokens", "Tokens charged.", "agent", "model", "kind")
        self._cost_usd = self._counter("cost_usd", "Dollars charged.", "agent", "model")
        self._tool_calls = self._counter("tool_calls", "Tool calls that were answered.", "tool", "outcome")
        self._model_call_seconds = self._histogram(
            "model_call_seconds", "From a model call's reservation to its end.", "model"
        )
        self._tool_write_seconds = self._histogram(
            "tool_write_seconds", "From the intent to call a tool that writes to its result.", "tool"
        )
        for status in (*ev.ENDED, "waiting"):  # From zero, so that `increase` sees the first.
            self._task_stops(status)

    def count_stop(self, status: str) -> None:
        self._task_stops(status).inc()

    def count_model_call(self, agent: str, called: ev.ModelCalled, ended: ev.ModelReplied | ev.ModelFailed) -> None:
        model = called.model
        self._model_calls(model, ended.failure.kind if ended.type == "model_failed" else "ok").inc()
        # A counter raises on a negative amount, and no figure from a provider may stop a run that way.
        self._cost_usd(agent, model).inc(max(usd(ended.charge.nano_usd), 0))
        for kind, tokens in vars(ended.charge.usage).items():
            series = self._tokens(agent, model, kind)  # It is shown even at zero.
            if tokens > 0:
                series.inc(tokens)
        self._model_call_seconds(model).observe(_seconds_between(called, ended))

    def count_tool_call(self, tool: str, started: ev.Event | None, finished: ev.ToolFinished) -> None:
        """Only a write has an event for its start."""
        self._tool_calls(tool, _outcome(finished)).inc()
        if started:
            self._tool_write_seconds(tool).observe(_seconds_between(started, finished))

    def _counter(self, name: str, about: str, *labels: str) -> Callable[..., Counter]:
        """Gives the series for some values of the labels."""
        return cache(Counter(name, about, labels, namespace="treadle", registry=self.registry).labels)

    def _histogram(self, name: str, about: str, *labels: str) -> Callable[..., Histogram]:
        return cache(
            Histogram(name, about, labels, namespace="treadle", registry=self.registry, buckets=BUCKETS).labels
        )


def _outcome(finished: ev.ToolFinished) -> str:
    if finished.source != "tool":
        return "refused"
    return "error" if finished.result.is_error else "ok"


def _seconds_between(first: ev.Event, second: ev.Event) -> float:
    return max(second.at - first.at, 0)  # The clock may have been set back.
