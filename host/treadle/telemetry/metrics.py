"""Prometheus metrics. The client library is loaded by the first scrape, so a daemon that has none goes without."""

from __future__ import annotations

from collections.abc import Callable

from treadle.core import events as ev
from treadle.core.state import State
from treadle.service.reports import Reports
from treadle.store import outbox
from treadle.store.engine.database import Store
from treadle.telemetry.counters import Counters

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics:
    def __init__(self, store: Store, reports: Reports, healthy: Callable[[], bool]) -> None:
        self._store, self._reports, self._healthy = store, reports, healthy
        self._counters = Counters()
        self._in_flight: dict[str, ev.ModelCalled | ev.ToolStarted] = {}  # by task: it has one or the other
        store.listeners.append(self._on_change)

    def observe(self, state: State, event: ev.Event) -> None:
        """Count an event of a run in this process."""
        task = state.task
        if event.type == "model_called" or event.type == "tool_started":
            self._in_flight[task.id] = event
        elif event.type == "model_replied" or event.type == "model_failed":
            self._model_call_ended(task, event)
        elif event.type == "tool_finished":
            self._counters.count_tool_call(tool_label(state, event), self._in_flight.pop(task.id, None), event)
        elif event.type == "stopped" and event.status != "cancelled":
            self._counters.count_stop(event.status)

    def count_cancellation(self) -> None:
        """Apart from `observe`, since most cancellations happen outside a run."""
        self._counters.count_stop("cancelled")

    async def render(self) -> bytes:
        """The answer to a scrape."""
        from prometheus_client import generate_latest

        from treadle.telemetry.exposition import Exposition
        from treadle.telemetry.gauges import gauges

        status, spend = await self._reports.status(), await self._reports.spend(days=1)
        pending = sum(owed.notices for owed in await self._store.read(outbox.targets))
        healthy = self._healthy() and not await self._reports.store_problem()
        return generate_latest(Exposition(self._counters)) + generate_latest(gauges(status, spend, pending, healthy))

    def _model_call_ended(self, task: ev.TaskCreated, ended: ev.ModelReplied | ev.ModelFailed) -> None:
        if isinstance(called := self._in_flight.pop(task.id, None), ev.ModelCalled):
            self._counters.count_model_call(task.agent, called, ended)

    def _on_change(self, task_id: str, status: str) -> None:
        if status not in ("running", "cancelling"):  # Its run may have been cut in mid-call.
            self._in_flight.pop(task_id, None)


def tool_label(state: State, finished: ev.ToolFinished) -> str:
    """The tool's name, if there is such a tool: a model can invent names without end."""
    return finished.tool if finished.tool in state.tools else "unknown"
