"""The counters and histograms under their Prometheus names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from treadle.telemetry.counters import Counters, Durations, Totals


class Exposition(Collector):
    def __init__(self, counters: Counters) -> None:
        self._counters = counters

    def collect(self) -> Iterator[Metric]:
        now = self._counters
        yield _counter("task_stops", "Times that a task ended or began to wait for a person.", now.task_stops, "status")
        yield _counter("model_calls", "Attempts to call a model.", now.model_calls, "model", "outcome")
        yield _counter("tokens", "Tokens charged.", now.tokens, "agent", "model", "kind")
        yield _counter("cost_usd", "Dollars charged.", now.cost_usd, "agent", "model")
        yield _counter("tool_calls", "Tool calls that were answered.", now.tool_calls, "tool", "outcome")
        yield _histogram(
            "model_call_seconds", "From a model call's reservation to its end.", now.model_call_seconds, "model"
        )
        yield _histogram(
            "tool_write_seconds",
            "From the intent to call a tool that writes to its result.",
            now.tool_write_seconds,
            "tool",
        )


def _counter(name: str, about: str, totals: Totals, *labels: str) -> Metric:
    family = CounterMetricFamily(f"treadle_{name}", about, labels=labels)
    for values, total in totals.items():
        family.add_metric(values, total)
    return family


def _histogram(name: str, about: str, series: Mapping[str, Durations], label: str) -> Metric:
    family = HistogramMetricFamily(f"treadle_{name}", about, labels=[label])
    for value, durations in series.items():
        buckets = [(floatToGoString(bound), count) for bound, count in durations.up_to_each_bucket()]  # type: ignore[no-untyped-call]
        family.add_metric([value], buckets, durations.total_seconds)
    return family
