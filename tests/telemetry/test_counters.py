"""The histograms, as Prometheus reads them."""

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from treadle.core import events as ev
from treadle.core.values import Result
from treadle.telemetry.counters import Counters
from treadle.telemetry.exposition import Exposition


def test_a_duration_counts_in_every_bucket_that_it_does_not_exceed():
    counters, started = Counters(), ev.ToolStarted(at=1000, call_id="c", tool="t")
    for seconds in (-5, 1, 1.5, 901):  # The first ends before it began, as when the clock is set back.
        finished = ev.ToolFinished(at=1000 + seconds, call_id="c", tool="t", result=Result(text="ok"))
        counters.count_tool_call("t", started, finished)

    families = text_string_to_metric_families(generate_latest(Exposition(counters)).decode())
    [writes] = [family for family in families if family.name == "treadle_tool_write_seconds"]
    seen = {sample.labels.get("le") or sample.name.rpartition("_")[2]: sample.value for sample in writes.samples}

    assert [seen[bound] for bound in ("0.01", "0.25", "1.0", "2.5", "900.0", "+Inf")] == [1, 1, 2, 3, 3, 4]
    assert (seen["count"], seen["sum"]) == (4, 903.5)
