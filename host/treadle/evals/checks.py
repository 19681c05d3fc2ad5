"""Why a run of a case did not pass. The verifier has had its word by now, inside the task."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator, Sequence

from treadle.core import events as ev
from treadle.core.clip import head_and_tail, one_line
from treadle.core.own_tools import real_call
from treadle.core.values import Json
from treadle.evals.suite import Expect


def faults(expect: Expect, task: Json, events: Sequence[ev.Event]) -> Iterator[str]:
    """`events` are those of the task and of all that it delegated, its own first."""
    if task["status"] != "done":
        yield _why_not_done(task, events)
    else:
        yield from _omissions(expect, task["result"], events)
    yield from _forbidden_calls(expect, events)
    yield from _overruns(expect, task["usage"]["steps"], task["usage"]["usd"])


def unknown_tools(expect: Expect, events: Sequence[ev.Event]) -> list[str]:
    """Globs that match no tool on offer, and so are probably mistyped."""
    offers = [event for event in events if isinstance(event, ev.TaskPrepared)]
    names = {tool.name for offer in offers for tool in (*offer.tools, *offer.deferred)}
    return [glob for glob in (*expect.called, *expect.not_called) if offers and not fnmatch.filter(names, glob)]


def _omissions(expect: Expect, answer: str, events: Sequence[ev.Event]) -> Iterator[str]:
    ran = {event.tool for event in events if isinstance(event, ev.ToolFinished) and event.source == "tool"}
    yield from (f"never called {glob}" for glob in expect.called if not fnmatch.filter(ran, glob))
    shown = head_and_tail(answer, 1000)
    for text in expect.contains:
        if text.casefold() not in answer.casefold():
            yield f"the answer lacks {text!r}\n{shown}"
    if expect.matches and not expect.matches.search(answer):
        yield f"the answer does not match {expect.matches.pattern!r}\n{shown}"


def _forbidden_calls(expect: Expect, events: Sequence[ev.Event]) -> Iterator[str]:
    """Each counts even if a gate stopped it."""
    tried = {real_call(call).name for e in events if isinstance(e, ev.ModelReplied) for call in e.reply.calls}
    for glob in expect.not_called:
        yield from (f"called {one_line(name, 100)}" for name in sorted(fnmatch.filter(tried, glob)))


def _overruns(expect: Expect, steps: int, usd: float) -> Iterator[str]:
    if expect.max_steps is not None and steps > expect.max_steps:
        yield f"took over {expect.max_steps} steps\nIt took {steps}."
    if expect.max_usd is not None and usd > expect.max_usd:
        yield f"cost over ${expect.max_usd:g}\nIt cost ${usd:.4f}."


def _why_not_done(task: Json, events: Sequence[ev.Event]) -> str:
    """A line that like failures share, then any detail."""
    for event in reversed(events):
        if task["reason"] == "unverified" and isinstance(event, ev.Checked) and not event.passed:
            return f"the {event.check} check failed\n{event.detail}"
        if task["status"] == "cancelled" and isinstance(event, ev.ApprovalRequested):
            return _needed_a_person(event)
    return f"{task['status']}: {one_line(task['reason'] or '', 300)}"


def _needed_a_person(request: ev.ApprovalRequested) -> str:
    if request.question:
        return f"asked a question, which nobody answers in an eval\n{request.question.text}"
    return f"needed approval of {request.tool}, which nobody gives in an eval\n{request.reason}"
