"""The gauges, which are read afresh for each scrape."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector

from treadle.core.values import Json


def gauges(status: Json, spend: Json, pending_notices: int, healthy: bool) -> CollectorRegistry:
    """A new registry each time, so that a server or cap that has left the config leaves the metrics too."""
    registry = CollectorRegistry()

    def gauge(name: str, about: str, *labels: str) -> Gauge:
        return Gauge(name, about, labels, namespace="treadle", registry=registry)

    gauge("info", "The version.", "version").labels(status["version"]).set(1)
    gauge("healthy", "Whether the dispatcher makes its rounds and the store takes writes.").set(healthy)
    gauge("problems", "Faults that `treadle status` lists.").set(len(status["problems"]))
    gauge("notifications_pending", "Notices in the outbox.").set(pending_notices)

    needs_you = gauge("needs_you", "What waits for a person, as `treadle status` counts it.", "kind")
    for kind, count in status["needs_you"]["counts"].items():
        needs_you.labels(kind).set(count)

    tasks = gauge("tasks", "Unfinished tasks.", "status")
    for name, count in status["tasks"].items():
        tasks.labels(name).set(count)

    server_up = gauge("server_up", "0 for a server that has failed.", "server")
    for server in status["servers"]:
        server_up.labels(server["name"]).set(server["status"] != "failed")

    limit = gauge("daily_cap_usd", "The cap on any 24 hours.", "agent", "trigger")
    spent = gauge("daily_spent_usd", "Spent in the last 24 hours.", "agent", "trigger")
    reserved = gauge("daily_reserved_usd", "Reserved for calls in flight.", "agent", "trigger")
    for cap in (spend, *spend["caps"]):
        scope = (cap.get("agent") or "", cap.get("trigger") or "")
        limit.labels(*scope).set(cap["daily_usd"])
        spent.labels(*scope).set(cap["usd"])
        reserved.labels(*scope).set(cap["reserved_usd"])

    ProcessCollector(registry=registry)
    return registry
